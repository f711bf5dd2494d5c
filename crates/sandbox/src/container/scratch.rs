//! What a container needs on the host, and its removal however we end.

use std::path::PathBuf;

use crate::Error;
use crate::error::Doing;
use crate::janitor::Janitor;
use crate::layout::Layout;
use crate::platform::{self, UNPRIVILEGED};

/// A private folder on the host: the empty file and folder that mask secrets and, for root, id-mapped mounts of the
/// trees until the engine has taken them. It is never removed recursively, since a workspace may be mounted in it.
pub(super) struct Scratch {
    pub folder: PathBuf,
    staged: Vec<PathBuf>,
    _janitor: Janitor,
}

impl Scratch {
    const CLEAN_UP: &str = r#"for t in "$1"/tree-*; do umount -l "$t"; done; for t in "$1"/*; do rmdir "$t" || rm -f "$t"; done; rmdir "$1""#;

    pub fn new(name: &str) -> Result<Self, Error> {
        let folder = std::env::temp_dir().join(name);
        let scratch = Self {
            _janitor: Janitor::hire(Self::CLEAN_UP, [&folder])?,
            folder,
            staged: Vec::new(),
        };
        platform::private_folder(&scratch.folder)?;
        std::fs::write(scratch.folder.join("file"), "").at("write in", &scratch.folder)?;
        std::fs::create_dir(scratch.folder.join("folder")).at("write in", &scratch.folder)?;
        Ok(scratch)
    }

    pub fn rootless(&self) -> bool {
        self.folder.metadata().is_ok_and(|metadata| platform::owner(&metadata).0 != 0)
    }

    /// Returns the user to run as, and where the engine finds each tree.
    pub fn stage(&mut self, layout: &Layout) -> Result<((u32, u32), Vec<PathBuf>), Error> {
        #[cfg(target_os = "linux")]
        if crate::linux::identity::is_root() {
            use rustix::mount::{MoveMountFlags, move_mount};
            let user = crate::linux::identity::user(layout.owned());
            for (index, tree) in layout.trees.iter().enumerate() {
                let (mount, place) = (
                    crate::linux::identity::mapped(&tree.source, tree.writable, user)?,
                    self.folder.join(format!("tree-{index}")),
                );
                if tree.source.is_dir() {
                    std::fs::create_dir(&place)
                } else {
                    std::fs::write(&place, "")
                }
                .at("create", &place)?;
                self.staged.push(place.clone());
                move_mount(
                    &mount,
                    "",
                    rustix::fs::CWD,
                    &place,
                    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
                )
                .at("mount", &place)?;
            }
            return Ok((user, self.staged.clone()));
        }
        let user = platform::owner(&self.folder.metadata().at("inspect", &self.folder)?);
        let user = if user.0 == 0 { (UNPRIVILEGED, UNPRIVILEGED) } else { user };
        Ok((user, layout.trees.iter().map(|tree| tree.source.clone()).collect()))
    }

    pub fn unstage(&mut self) {
        #[cfg(target_os = "linux")]
        for place in self.staged.drain(..) {
            let _ = rustix::mount::unmount(&place, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.unstage();
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let _ =
                std::fs::remove_dir(entry.path()).or_else(|_| std::fs::remove_file(entry.path()));
        }
        let _ = std::fs::remove_dir(&self.folder);
    }
}
