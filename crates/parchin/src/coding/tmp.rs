//! One `/tmp` for a session's commands and for the host's own tools.
//!
//! Inside the sandbox `/tmp` is a folder of the session's. The host's tools run outside, so a name that one of them
//! uses becomes a link into that folder. If the name is taken, the call's path is rewritten.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use parchin_core::coding::Places;
use parchin_core::path::normalise;
use parchin_shell::Files;

use super::look::MAX_NAMES;
use crate::sandbox::session::{kept_in_tmp, real_tmp};

/// The file system as a session's commands see it.
pub(super) struct Disk {
    home: Option<PathBuf>,
    /// The session's `/tmp`, if its commands have one.
    tmp: Option<PathBuf>,
    /// What is the same in there as in the real one.
    same: Vec<PathBuf>,
}

impl Disk {
    pub fn new(places: &Places, state: &Path, tmp: Option<PathBuf>) -> Self {
        let same = kept_in_tmp(places, state)
            .into_iter()
            .chain(places.temporary.iter().cloned())
            .collect();
        Self { home: places.home.clone(), tmp, same }
    }

    /// For a path in `/tmp` that is neither the project's nor the host's: its first name there, and the rest.
    pub fn in_tmp(&self, path: &Path) -> Option<(OsString, PathBuf)> {
        let path = normalise(path);
        let rest = path.strip_prefix("/tmp").or_else(|_| path.strip_prefix(real_tmp())).ok()?;
        let is_same = self.same.iter().any(|same| real_tmp().join(rest).starts_with(same));
        (!is_same).then(|| (rest.iter().next().unwrap_or_default().into(), rest.into()))
    }

    /// Where `path` is, for a command in the sandbox.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let moved = self.tmp.as_ref().zip(self.in_tmp(path)).map(|(tmp, (_, rest))| tmp.join(rest));
        moved.unwrap_or_else(|| path.into())
    }
}

impl Files for Disk {
    fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    fn list(&self, folder: &Path) -> Option<Vec<String>> {
        let entries =
            fs::read_dir(self.locate(folder)).into_iter().flatten().flatten().take(MAX_NAMES);
        entries.map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn exists(&self, path: &Path) -> bool {
        self.locate(path).symlink_metadata().is_ok()
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.locate(path).join(".").is_dir()
    }
}
