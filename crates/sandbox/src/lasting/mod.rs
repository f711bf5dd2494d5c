//! A sandbox that stands for as long as it is wanted, and runs many commands.
//!
//! Its commands share their files, their processes and one loopback interface, and what one leaves running lives on.
//! It starts with an empty root folder, and the caller says what to [mount](Mount) there, at the start and later.
//! Dropping it ends every process in it, and so does the death of this process.

#[cfg(target_os = "linux")]
mod dns;
#[cfg_attr(not(target_os = "linux"), path = "no_network.rs")]
mod network;
mod process;
#[cfg(target_os = "linux")]
mod terminal;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, Mutex, PoisonError};

pub use self::network::Network;
pub use self::process::Process;
#[cfg(target_os = "linux")]
pub use self::terminal::{Attached, Controls};
use crate::error::Doing;
use crate::oversight::Overseer;
use crate::running::Streams;
use crate::usage::Usage;
use crate::{Backend, Error, Limit, Limits, container, platform};

/// What stands at a path in the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// The host's own folder, as far as any user may read it. A container has its image's instead.
    System,
    /// A file or folder of the user's. Its path has no link in it.
    #[expect(missing_docs, reason = "they are what they say")]
    Shown { source: PathBuf, writable: bool },
    /// What is there already, which can then be neither renamed nor removed.
    #[expect(missing_docs, reason = "it is what it says")]
    Cover { writable: bool },
    /// A read-only folder with nothing in it but other mounts.
    Empty,
    /// A writable folder that was made for the sandbox.
    Private(PathBuf),
    /// A folder of the user's, under a layer that takes all writes and is kept in `layer`. Where the system cannot
    /// do that, the layer stands alone.
    #[expect(missing_docs, reason = "described above")]
    Layered { source: PathBuf, layer: PathBuf },
}

/// Mounts by their place, so that a folder comes before what it holds.
pub type Mounts = BTreeMap<PathBuf, Mount>;

/// How a lasting sandbox is made.
pub struct Plan {
    /// What enforces it.
    pub backend: Backend,
    /// A private folder, which becomes its root. It may hold files and links already.
    pub root: PathBuf,
    /// The folder that it is for. When root starts it, its commands run as that folder's owner, unless that is root.
    pub workspace: PathBuf,
    /// Memory and processes bound the whole sandbox, and the others each command.
    pub limits: Limits,
}

/// A command to start.
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// All its variables.
    pub env: BTreeMap<String, OsString>,
    /// Where it starts.
    pub directory: PathBuf,
    /// What it sees.
    pub view: View,
    /// Who answers for its attempts. It is dropped when the last of the command's processes has ended.
    pub overseer: Arc<dyn Overseer>,
}

/// What a command sees. A sandbox that is not [overseen](Lasting::is_overseen) can only show itself as it is.
pub enum View {
    /// The sandbox, with these mounts read-only.
    Inside(Vec<PathBuf>),
    /// The whole machine and its processes, read-only and with no network, and with the first of each pair of folders
    /// in the place of the second. Each file that it opens is an [`Read`](crate::oversight::Attempt::Read). This is only for programs that
    /// the sandbox cannot have written, since they can reach the machine's Unix sockets.
    Around(Vec<(PathBuf, PathBuf)>),
}

/// Decides which of the sandbox's ports the machine may see.
pub trait Publisher: Send + Sync {
    /// Whether `port` may be published. It is asked again from time to time.
    fn allows(&self, port: u16) -> bool;
    /// The ports that are published now, and those that are listened on inside and are not.
    fn changed(&self, published: &BTreeSet<u16>, withheld: &BTreeSet<u16>);
}

/// A change to the mounts of a sandbox that stands.
pub enum Change {
    /// Adds a mount.
    Mount(PathBuf, Mount),
    /// Takes one away, with all that are under it.
    Unmount(PathBuf),
    /// Makes one writable or read-only, and leaves those under it as they are.
    Access(PathBuf, bool),
}

/// A back end's lasting sandbox.
pub(crate) trait LastingBackend: Send + Sync {
    /// Its first process, if that is on this machine and in our reach.
    fn pid(&self) -> Option<u32>;
    fn change(&self, changes: &[Change]) -> Result<(), Error>;
    /// Returns the child that ends with the command, and what kills all that the command has started.
    fn spawn(&self, launch: Launch, streams: Streams) -> Result<(Child, Killer), Error>;
    /// Stops or resumes every process, where their attempts cannot be held up one by one.
    fn pause(&self, _is_paused: bool) -> Result<(), Error> {
        Ok(())
    }
    /// `None` once it has ended.
    fn usage(&self) -> Option<Usage>;
    fn end(&self);
}

pub(crate) type Killer = Box<dyn Fn() + Send>;

/// A sandbox that stands.
pub struct Lasting {
    backend: Box<dyn LastingBackend>,
    plan: Plan,
    mounts: Mutex<Mounts>,
}

impl Lasting {
    /// Starts one with `mounts`.
    pub fn start(plan: Plan, mounts: Mounts) -> Result<Self, Error> {
        plan.limits.check()?;
        platform::private_folder(&plan.root)?;
        for (place, mount) in &mounts {
            make_place(&plan.root, &mounts, place, mount)?;
        }
        let backend: Box<dyn LastingBackend> = match &plan.backend {
            Backend::Container(it) => Box::new(container::lasting::start(it, &plan, &mounts)?),
            #[cfg(target_os = "linux")]
            Backend::Bubblewrap => Box::new(crate::linux::lasting::start(&plan, &mounts)?),
            #[cfg(not(target_os = "linux"))]
            Backend::Bubblewrap => {
                return Err(Error::unavailable("bubblewrap needs Linux", "Use Docker or Podman"));
            }
        };
        Ok(Self { backend, plan, mounts: Mutex::new(mounts) })
    }

    /// Whether its commands' attempts reach their [`Overseer`], and its mounts can change. In a container neither
    /// holds.
    pub fn is_overseen(&self) -> bool {
        self.plan.backend == Backend::Bubblewrap
    }

    /// Makes `changes`, in order. One whose place has gone is passed over. After an error, end the sandbox: it may
    /// show what it should not.
    pub fn change(&self, changes: &[Change]) -> Result<(), Error> {
        let mut mounts = self.mounts.lock().unwrap_or_else(PoisonError::into_inner);
        for change in changes {
            match change {
                Change::Mount(place, mount) => {
                    make_place(&self.plan.root, &mounts, place, mount)?;
                    mounts.insert(place.clone(), mount.clone());
                }
                Change::Unmount(place) => mounts.retain(|other, _| !other.starts_with(place)),
                Change::Access(..) => {}
            }
        }
        if changes.is_empty() { Ok(()) } else { self.backend.change(changes) }
    }

    /// Whether a mount still stands at `place`. One falls off when the host replaces or removes what it covers, and
    /// moves along when a folder above it is renamed. `None` if that cannot be told.
    pub fn is_mounted(&self, place: &Path) -> Option<bool> {
        #[cfg(target_os = "linux")]
        if self.is_overseen() {
            return crate::linux::lasting::is_mounted(self.backend.pid()?, place);
        }
        let _ = place;
        None
    }

    /// Starts a command.
    pub fn spawn(self: &Arc<Self>, launch: Launch) -> Result<Process, Error> {
        Process::start(self, launch)
    }

    /// Stops or resumes every process of a sandbox that is not overseen.
    pub fn pause(&self, is_paused: bool) -> Result<(), Error> {
        self.backend.pause(is_paused)
    }

    /// Whether it has a process that it calls `pid`.
    pub fn has_process(&self, pid: u32) -> bool {
        let inside = |first| Path::new(&format!("/proc/{first}/root/proc/{pid}")).exists();
        self.backend.pid().is_some_and(inside)
    }

    /// Whether anything but its first process is running. `None` if that cannot be told.
    pub fn has_jobs(&self) -> Option<bool> {
        let is_process =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
        let entries = self
            .backend
            .pid()
            .and_then(|first| fs::read_dir(format!("/proc/{first}/root/proc")).ok());
        entries.map(|entries| entries.flatten().filter(is_process).count() > 1)
    }

    /// Whether anything stands at `path` in it. `None` if that cannot be told.
    pub fn has_path(&self, path: &Path) -> Option<bool> {
        let root = format!("/proc/{}/root", self.backend.pid()?);
        Some(in_root(root.as_ref(), path).symlink_metadata().is_ok())
    }

    /// What it calls the process that the machine calls `pid`, if that is one of its own.
    pub fn number_inside(&self, pid: u32) -> Option<u32> {
        #[cfg(target_os = "linux")]
        return crate::linux::processes::number_inside(self.backend.pid()?, pid);
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// Whether it still stands. If it has hit a limit that bounds all of it, that limit.
    pub fn health(&self) -> Result<(), Option<Limit>> {
        self.backend.usage().ok_or(None)?.exceeded(None).map_or(Ok(()), |limit| Err(Some(limit)))
    }

    /// Kills every process in it, and waits until they are gone.
    pub fn end(&self) {
        self.backend.end();
    }

    /// The user and group that its commands run as.
    pub fn user(workspace: &Path) -> (u32, u32) {
        #[cfg(target_os = "linux")]
        return crate::linux::identity::user(Some(workspace));
        #[cfg(not(target_os = "linux"))]
        workspace.metadata().map_or((0, 0), |metadata| platform::owner(&metadata))
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        self.end();
    }
}

/// Where `place` is in the root folder `root`, on the host.
pub fn in_root(root: &Path, place: &Path) -> PathBuf {
    root.join(place.strip_prefix("/").unwrap_or(place))
}

/// Makes the folders that `mount` needs, and its mount point if that lies in a folder of ours.
fn make_place(root: &Path, mounts: &Mounts, place: &Path, mount: &Mount) -> Result<(), Error> {
    let is_folder = match mount {
        Mount::Cover { .. } => return Ok(()),
        Mount::System => place.is_dir(),
        Mount::Shown { source, .. } => source.is_dir(),
        Mount::Empty => platform::private_folder(&in_root(root, place)).map(|()| true)?,
        Mount::Private(folder) => platform::private_folder(folder).map(|()| true)?,
        Mount::Layered { layer, .. } => {
            platform::private_folder(&layer.join("upper"))?;
            platform::private_folder(&layer.join("work")).map(|()| true)?
        }
    };
    let above = place.ancestors().skip(1).find_map(|folder| mounts.get_key_value(folder));
    let (base, top) = match above {
        None | Some((_, Mount::Empty)) => (root, Path::new("/")),
        Some((top, Mount::Private(folder))) => (folder.as_path(), top.as_path()),
        Some(_) => return Ok(()),
    };
    // Commands write in a private folder, and may have left links there.
    let make = || {
        let base = cap_std::fs::Dir::open_ambient_dir(base, cap_std::ambient_authority())?;
        let rest = place.strip_prefix(top).unwrap_or(place);
        base.create_dir_all(if is_folder { rest } else { rest.parent().unwrap_or(rest) })?;
        if base.exists(rest) { Ok(()) } else { base.write(rest, "") }
    };
    make().at("make a place in the sandbox for", place)
}
