//! Spare copies of the files that git ignores, for when a command deletes one.
//!
//! Such a file, a local database say, may be the only copy there is. Changes to its content are not followed: logs
//! and databases change between commands too, and would make every undo a conflict.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::scan::{Content, Digest, Entry, read_entry};
use super::{Change, DEPENDENCIES, History};

const MAX_PATHS: usize = 5_000;
const MAX_BYTES: u64 = 256 << 20;
/// Folders that a build makes again, besides dependencies and those that are tagged as caches.
const REBUILT: &[&str] = &[
    "__pycache__",
    ".gradle",
    ".next",
    ".nox",
    ".nuxt",
    ".tox",
    "build",
    "coverage",
    "dist",
    "target",
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Spares {
    pub saved: BTreeMap<OsString, Entry>,
    /// What is worth keeping and has no copy: secrets, repositories, and what there was no room for.
    pub unsaved: BTreeSet<OsString>,
}

impl Spares {
    /// Saves what it can of the paths that a snapshot has `left_out`, shallowest first. `known` spares reading the
    /// files that it has seen, and `linked` is what secret names lead to.
    pub fn save(
        history: &History,
        dir: &Dir,
        left_out: &BTreeSet<OsString>,
        mut linked: Vec<PathBuf>,
        known: &Self,
    ) -> Self {
        let place = &history.workspace.path;
        let mut waiting: VecDeque<PathBuf> = left_out.iter().map(PathBuf::from).collect();
        let (mut spares, mut found) = (Self::default(), Vec::new());
        while let Some(path) = waiting.pop_front() {
            let absolute = place.join(&path);
            let Ok(metadata) = absolute.symlink_metadata() else { continue };
            if (metadata.is_dir() && is_rebuilt(&absolute)) || history.hidden.contains(&absolute) {
                continue;
            }
            let is_secret = (history.workspace.secret)(&absolute);
            linked.extend(is_secret.then(|| absolute.canonicalize().ok()).flatten());
            let room = MAX_PATHS.saturating_sub(found.len() + waiting.len());
            let is_wanted = !is_secret && !path.ends_with(".git") && found.len() < MAX_PATHS;
            let inside =
                (is_wanted && metadata.is_dir()).then(|| fs::read_dir(&absolute).ok()).flatten();
            let inside: Vec<_> = inside.into_iter().flatten().flatten().take(room + 1).collect();
            if !is_wanted || inside.len() > room {
                spares.unsaved.insert(path.into());
                continue;
            }
            waiting.extend(inside.iter().map(|entry| path.join(entry.file_name())));
            found.push((path, metadata));
        }
        found.sort_by_key(|(_, metadata)| metadata.len());
        let mut bytes = 0_u64;
        for (path, metadata) in found {
            bytes = bytes.saturating_add(if metadata.is_file() { metadata.len() } else { 0 });
            let is_secret = linked.iter().any(|secret| place.join(&path).starts_with(secret));
            let known = known.saved.get(path.as_os_str());
            let read = || read_entry(dir, &path, &metadata, known, &history.objects).ok();
            match (bytes <= MAX_BYTES && !is_secret).then(read).flatten() {
                Some(entry) => spares.saved.extend(entry.map(|entry| (path.into(), entry))),
                None => drop(spares.unsaved.insert(path.into())),
            }
        }
        spares
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.saved.values().filter_map(|(content, _)| content.digest())
    }

    /// The saved paths that are no longer in `place`.
    pub fn deleted(&self, place: &Path) -> impl Iterator<Item = Change> {
        let deletion = |(path, (content, _)): (&OsString, &(Content, _))| Change {
            path: path.clone(),
            before: Some(content.clone()),
            after: None,
        };
        self.saved.iter().filter(|(path, _)| is_gone(&place.join(path))).map(deletion)
    }

    /// The paths with no copy that are no longer in `place`.
    pub fn lost(&self, place: &Path) -> Vec<OsString> {
        self.unsaved.iter().filter(|path| is_gone(&place.join(path))).cloned().collect()
    }
}

/// Whether `folder` is one that a build makes again, if git ignores it.
pub fn is_rebuilt(folder: &Path) -> bool {
    REBUILT.iter().chain(DEPENDENCIES).any(|name| folder.ends_with(name))
        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|tag| folder.join(tag).exists())
}

pub(super) fn is_gone(path: &Path) -> bool {
    let kind = path.symlink_metadata().err().map(|error| error.kind());
    matches!(kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory))
}
