//! What a session's sandbox keeps on disk, where hooks can see it without asking its process.
//!
//! One folder is in parchin's state, which nothing inside can reach. The other is the session's `/tmp`. It lies in the
//! real one, since a host's own sandbox lets its edit tools write nowhere else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parchin_core::coding::Opening;
use parchin_sandbox::remove_tree;

use crate::Store;
use crate::digest::hex;

const PREFIX: &str = "parchin-";
/// How long the files of a session that was not ended wait for it to be resumed.
const KEPT: Duration = Duration::from_secs(24 * 3_600);

/// The folders of one session.
#[derive(Clone, Debug)]
pub struct SessionFolder {
    /// The one in parchin's state.
    pub path: PathBuf,
    /// The one that is `/tmp` inside.
    pub tmp: PathBuf,
}

impl SessionFolder {
    /// Those of the session with this key. They may not exist.
    pub fn of(store: &Store, session: &str) -> Self {
        let name = hex(&store.key.hasher().bytes("sandbox").bytes(session).finish());
        Self::at(store.home().join("sessions").join(&name[..16]))
    }

    /// Those of the gateway's shell tool in this process, which a coding agent's own shell does not share.
    pub fn of_gateway(store: &Store, session: &str) -> Self {
        Self::of(store, &format!("{session}\n{}", std::process::id()))
    }

    /// Those of the session whose folder in parchin's state is `path`.
    pub fn at(path: PathBuf) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self { tmp: real_tmp().join(format!("{PREFIX}{name}")), path }
    }

    /// Makes both, and the file whose lock says that the session's sandbox has a process.
    pub fn make(&self) -> io::Result<File> {
        for folder in [&self.path.join("wishes"), &self.path.join("last"), &self.tmp] {
            parchin_sandbox::private_folder(folder).map_err(io::Error::other)?;
        }
        let found = self.tmp.symlink_metadata()?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("{} is someone else's", self.tmp.display())));
        }
        // So that a path which the host reports means the same file inside.
        let _ = symlink(".", self.tmp.join(self.tmp.file_name().unwrap_or_default()));
        File::options().create(true).append(true).open(self.path.join("lock"))
    }

    /// Whether the session's sandbox has a process.
    pub fn is_served(&self) -> bool {
        File::open(self.path.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Removes both, and the links that lead into the session's `/tmp`.
    pub fn remove(&self) {
        for entry in fs::read_dir(real_tmp()).into_iter().flatten().flatten() {
            if fs::read_link(entry.path()).is_ok_and(|target| target.starts_with(&self.tmp)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        remove_tree(&self.tmp);
        remove_tree(&self.path);
    }

    /// Removes the folders of other sessions whose process died long ago.
    pub fn remove_abandoned(&self) {
        for entry in self.path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let age = entry.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            let other = Self::at(entry.path());
            if age > Some(KEPT) && !other.is_served() {
                other.remove();
            }
        }
    }

    /// Whether `/tmp/NAME` leads to the session's file of that name.
    pub fn is_linked(&self, name: &OsStr) -> bool {
        fs::read_link(real_tmp().join(name)).is_ok_and(|target| target == self.tmp.join(name))
    }

    /// Whether it does, or could: the name is free, and is not one that another program may come to want.
    pub fn can_link(&self, name: &OsStr) -> bool {
        let (text, link) = (name.to_string_lossy(), real_tmp().join(name));
        let is_reserved = text.starts_with('.')
            || text.starts_with("claude")
            || text.ends_with(&format!("-{}", rustix::process::geteuid().as_raw()));
        let is_free = link.symlink_metadata().is_err()
            || (is_abandoned(&link) && fs::remove_file(&link).is_ok());
        self.is_linked(name) || (is_free && !is_reserved)
    }

    /// Makes that link, for the host's tools, which run outside. Says whether it is there now.
    pub fn link(&self, name: &OsStr) -> bool {
        let _ = self.can_link(name).then(|| symlink(self.tmp.join(name), real_tmp().join(name)));
        self.is_linked(name)
    }

    /// Notes what the sandbox refused to `command`, so that sending it again asks.
    pub fn wish(&self, command: &str, openings: &[Opening]) -> io::Result<()> {
        fs::write(self.wish_file(command), serde_json::to_vec(openings)?)
    }

    /// What the sandbox refused to `command` the last time, unless that has been asked about.
    pub fn wished(&self, command: &str) -> Vec<Opening> {
        read_json(&self.wish_file(command))
    }

    /// Notes that a person has been asked about what `command` wished for.
    pub fn forget_wish(&self, command: &str) {
        let _ = fs::remove_file(self.wish_file(command));
    }

    /// The ports that the session's own servers listen on.
    pub fn ports(&self) -> BTreeSet<u16> {
        read_json(&self.path.join("ports"))
    }

    pub(super) fn set_ports(&self, ports: &BTreeSet<u16>) {
        let _ = serde_json::to_vec(ports).map(|text| fs::write(self.path.join("ports"), text));
    }

    /// Notes that a sandbox has been started, and says whether it is the session's first.
    pub(super) fn note_start(&self) -> bool {
        File::create_new(self.path.join("started")).is_ok()
    }

    pub(super) fn forget_start(&self) {
        let _ = fs::remove_file(self.path.join("started"));
    }

    fn wish_file(&self, command: &str) -> PathBuf {
        self.path.join("wishes").join(&blake3::hash(command.trim().as_bytes()).to_hex()[..32])
    }
}

/// The machine's own `/tmp`, with its links resolved.
pub fn real_tmp() -> &'static Path {
    Path::new(if cfg!(target_os = "macos") { "/private/tmp" } else { "/tmp" })
}

/// Whether `link` leads into the `/tmp` of a session that is over.
fn is_abandoned(link: &Path) -> bool {
    let target = fs::read_link(link).unwrap_or_default();
    let folder =
        target.parent().filter(|folder| folder.parent() == Some(real_tmp()) && !folder.exists());
    folder.and_then(Path::file_name).is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

fn read_json<T: serde::de::DeserializeOwned + Default>(file: &Path) -> T {
    fs::read(file).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
}
