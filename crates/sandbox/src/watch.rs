//! Learning which paths in some folders have changed, without looking at the others.
//!
//! Where the system will not watch a folder, that folder counts as changed whenever the caller needs to be sure, so
//! the answer is slower to act on and still complete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Watches folders, each without those in it.
pub struct Watcher {
    #[cfg(target_os = "linux")]
    inotify: Option<std::sync::Arc<std::os::fd::OwnedFd>>,
    folders: HashMap<i32, PathBuf>,
    unwatched: BTreeSet<PathBuf>,
}

/// Paths that may have changed, with all that is under them, and whether each is still being written.
pub type Changed = BTreeMap<PathBuf, bool>;

impl Default for Watcher {
    fn default() -> Self {
        Self {
            #[cfg(target_os = "linux")]
            inotify: {
                use rustix::fs::inotify::{CreateFlags, init};
                init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Into::into)
            },
            folders: HashMap::new(),
            unwatched: BTreeSet::new(),
        }
    }
}

impl Watcher {
    /// Watches `folder`. Call it before reading the folder, and again if it is moved.
    pub fn add(&mut self, folder: &Path) {
        match self.watch(folder) {
            Some(id) => drop(self.folders.insert(id, folder.to_owned())),
            None if folder.ancestors().any(|above| self.unwatched.contains(above)) => {}
            None => drop(self.unwatched.insert(folder.to_owned())),
        }
    }

    /// What has changed since the last time. With `is_thorough`, also the folders that are not watched.
    pub fn take(&mut self, is_thorough: bool) -> Changed {
        let mut changed = self.events();
        if is_thorough {
            changed.extend(self.unwatched.iter().map(|folder| (folder.clone(), false)));
        }
        changed
    }

    /// A function that waits until something has changed, but no longer than it is told to.
    pub fn waiter(&self) -> impl Fn(Duration) + Send + use<> {
        #[cfg(target_os = "linux")]
        let inotify = self.inotify.clone();
        move |patience| {
            #[cfg(target_os = "linux")]
            if let Some(inotify) = &inotify {
                use rustix::event::{PollFd, PollFlags, poll};
                let _ = poll(
                    &mut [PollFd::new(inotify, PollFlags::IN)],
                    patience.try_into().ok().as_ref(),
                );
                return;
            }
            std::thread::sleep(patience);
        }
    }
}

#[cfg(target_os = "linux")]
impl Watcher {
    fn watch(&self, folder: &Path) -> Option<i32> {
        use rustix::fs::inotify::{WatchFlags as On, add_watch};
        let names = On::CREATE | On::DELETE | On::MOVED_FROM | On::MOVED_TO;
        let content = On::MODIFY | On::CLOSE_WRITE | On::ATTRIB;
        let manner = On::ONLYDIR | On::DONT_FOLLOW | On::EXCL_UNLINK;
        match add_watch(self.inotify.as_ref()?, folder, names | content | manner) {
            // Its parent's watch tells of that.
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => Some(-1),
            id => id.ok(),
        }
    }

    fn events(&mut self) -> Changed {
        use std::os::unix::ffi::OsStrExt;

        use rustix::fs::inotify::{ReadFlags, Reader};
        let (mut changed, mut buffer) =
            (Changed::new(), [std::mem::MaybeUninit::uninit(); 16 << 10]);
        let Some(inotify) = &self.inotify else { return changed };
        let mut reader = Reader::new(inotify, &mut buffer);
        // Bounded, since a busy writer would otherwise keep us here.
        for _ in 0..100_000 {
            let Ok(event) = reader.next() else { break };
            let (what, folder) = (event.events(), self.folders.get(&event.wd()));
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                let all: BTreeSet<_> = self.folders.values().map(PathBuf::as_path).collect();
                let tops =
                    all.iter().filter(|it| !it.parent().is_some_and(|above| all.contains(above)));
                changed.extend(tops.map(|top| (top.to_path_buf(), false)));
            } else if what.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some((folder, name)) = folder.zip(event.file_name()) {
                let path = folder.join(std::ffi::OsStr::from_bytes(name.to_bytes()));
                changed.insert(path, what.contains(ReadFlags::MODIFY));
            }
        }
        changed
    }
}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    fn watch(&self, _: &Path) -> Option<i32> {
        None
    }

    fn events(&mut self) -> Changed {
        Changed::new()
    }
}
