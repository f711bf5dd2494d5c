//! A lasting sandbox under bubblewrap.
//!
//! Bubblewrap makes the namespaces and shows the system. The first process is a shell that only waits, and reaps the
//! orphans. We make the other mounts, and start each command, from outside.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

use super::bubblewrap::{self, Bubblewrap, Options, lend};
use super::cgroup::Group;
use super::sys::{self, Entry, Namespaces, Operation, Staged};
use super::{identity, processes, seccomp, trap};
use crate::error::Doing;
use crate::janitor::Janitor;
use crate::lasting::{Change, Killer, LastingBackend, Launch, Mount, Mounts, Plan, View, in_root};
use crate::running::{Cell, Streams};
use crate::usage::Usage;
use crate::{Error, Limits, Pipes, layout, platform};

/// Each needs a descriptor until it is made.
const MOUNTS_AT_A_TIME: usize = 200;

pub(crate) struct Shared {
    /// `None` once it has been ended.
    bubblewrap: Mutex<Option<Bubblewrap>>,
    /// Dropping it ends the thread that bubblewrap dies with.
    _lifeline: mpsc::Sender<()>,
    pid: u32,
    namespaces: Arc<Namespaces>,
    root: PathBuf,
    user: (u32, u32),
    limits: Limits,
}

pub(crate) fn start(plan: &Plan, mounts: &Mounts) -> Result<Shared, Error> {
    let (user, limits) = (identity::user(Some(&plan.workspace)), plan.limits);
    let (root, workspace) = (plan.root.clone(), plan.workspace.clone());
    let ((tell, started), (_lifeline, ended)) = (mpsc::channel(), mpsc::channel());
    let hold = move || {
        let _ = tell.send(set_up(&root, &workspace, user, limits));
        let _ = ended.recv();
    };
    thread::Builder::new().name("sandbox".into()).spawn(hold).doing("start a thread")?;
    let bubblewrap = started.recv().map_err(io::Error::other).doing("start bubblewrap")??;
    let (pid, stand_in) = (bubblewrap.pid(), identity::is_root().then_some(user));
    let namespaces = Arc::new(Namespaces::of(pid, stand_in).doing("reach the sandbox")?);
    let shared =
        namespaces.change(&[], &[Operation::Share]).and_then(|it| it.into_iter().collect());
    let () = shared.map_err(|error| {
        Error::unavailable(format!("its mounts cannot be changed ({error})"), bubblewrap::remedy())
    })?;
    let (bubblewrap, root) = (Mutex::new(Some(bubblewrap)), plan.root.clone());
    let sandbox = Shared { bubblewrap, _lifeline, pid, namespaces, root, user, limits };
    let changes = mounts.iter().map(|(place, mount)| Change::Mount(place.clone(), mount.clone()));
    sandbox.change(&changes.collect::<Vec<_>>()).map(|()| sandbox)
}

fn set_up(
    root: &Path,
    workspace: &Path,
    user: (u32, u32),
    limits: Limits,
) -> Result<Bubblewrap, Error> {
    let shell = platform::system_program("bash").ok_or_else(|| {
        Error::unavailable("the system has no bash", "Install the package `bash`")
    })?;
    let (mut options, mut staged) = (Options::default(), Vec::new());
    let source = lend(root, false, user, sys::STAGE, &mut staged)?;
    options.add([OsStr::new("--ro-bind"), source.as_ref(), "/".as_ref()]);
    for path in layout::SYSTEM.iter().chain(&["/proc", "/dev"]).map(Path::new) {
        let place = in_root(root, path);
        match fs::read_link(path) {
            Ok(target) => std::os::unix::fs::symlink(target, &place).at("create", &place)?,
            Err(_) if path.exists() => platform::private_folder(&place)?,
            Err(_) => {}
        }
        if layout::in_system(path) && !path.is_symlink() {
            options.add([OsStr::new("--ro-bind-try"), path.as_ref(), path.as_ref()]);
        }
    }
    options.add(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"]);
    // A read-only /proc also keeps a command from writing to the first process's memory.
    options.add(["--remount-ro", "/dev", "--remount-ro", "/proc", "--chdir", "/"]);
    let (Pipes { stdin, stdout, stderr: errors }, streams) = Pipes::open()?;
    drop((stdin, stdout));
    let plan = bubblewrap::Plan {
        workspace: Some(workspace),
        user,
        staged,
        options,
        first: vec![shell.into(), "-c".into(), "echo >&9; read -r _ <&9".into()],
        limits,
        overseer: None,
        group: if limits.are_measured() { Group::create(&limits, 2)? } else { None },
        streams,
    };
    plan.start(&errors)
}

pub(crate) fn is_mounted(pid: u32, place: &Path) -> Option<bool> {
    let place = in_root(format!("/proc/{pid}/root").as_ref(), place);
    let found = rustix::fs::statx(CWD, &place, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    Some(found.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)))
}

fn text(path: impl AsRef<OsStr>) -> Result<CString, Error> {
    CString::new(path.as_ref().as_bytes()).doing("name a path")
}

impl Shared {
    fn bubblewrap(&self) -> MutexGuard<'_, Option<Bubblewrap>> {
        self.bubblewrap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn operation(&self, change: &Change, staged: &mut Vec<Staged>) -> Result<Operation, Error> {
        let mut lent = |path: &Path, writable| match path.exists() {
            true => lend(path, writable, self.user, sys::STAGE_FOR_MOUNTS, staged),
            false => Ok(path.to_owned()),
        };
        let (place, mount) = match change {
            Change::Mount(place, mount) => (place, mount),
            Change::Unmount(place) => return Ok(Operation::Detach { target: text(place)? }),
            Change::Access(place, writable) => {
                return Ok(Operation::Access { target: text(place)?, writable: *writable });
            }
        };
        let (target, mut overlay) = (text(place)?, None);
        let (source, writable) = match mount {
            Mount::Cover { writable } => {
                return Ok(Operation::Cover { target, writable: *writable });
            }
            Mount::System => (place.canonicalize().unwrap_or_else(|_| place.clone()), false),
            Mount::Shown { source, writable } => (lent(source, *writable)?, *writable),
            Mount::Empty => (lent(&in_root(&self.root, place), false)?, false),
            Mount::Private(folder) => (lent(folder, true)?, true),
            Mount::Layered { source, layer } => {
                let (source, layer) = (lent(source, false)?, lent(layer, true)?);
                let [lower, layer] = [&source, &layer].map(|path| {
                    let path = path.to_string_lossy().replace('\\', r"\\");
                    path.replace(',', r"\,").replace(':', r"\:")
                });
                let options = format!(
                    "lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,userxattr"
                );
                overlay = Some(text(options)?);
                (source, true)
            }
        };
        Ok(Operation::Show { source: text(source)?, overlay, target, writable })
    }
}

impl LastingBackend for Shared {
    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn change(&self, changes: &[Change]) -> Result<(), Error> {
        for changes in changes.chunks(MOUNTS_AT_A_TIME) {
            let mut staged = Vec::new();
            let operations = changes.iter().map(|change| self.operation(change, &mut staged));
            let operations = operations.collect::<Result<Vec<_>, _>>()?;
            let results = self.namespaces.change(&staged, &operations);
            for (change, result) in
                changes.iter().zip(results.doing("change the sandbox's mounts")?)
            {
                let Err(error) = result else { continue };
                let has_gone = matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
                );
                match change {
                    Change::Mount(place, Mount::Layered { layer, .. }) => {
                        self.change(&[Change::Mount(
                            place.clone(),
                            Mount::Private(layer.join("upper")),
                        )])?;
                    }
                    // Without it the sandbox shows less, and not more.
                    Change::Mount(_, Mount::System)
                    | Change::Unmount(_)
                    | Change::Access(_, true) => {}
                    _ if has_gone => {}
                    Change::Mount(place, _) | Change::Access(place, _) => {
                        return Err(error).at("mount, in the sandbox,", place);
                    }
                }
            }
        }
        Ok(())
    }

    fn spawn(&self, launch: Launch, streams: Streams) -> Result<(Child, Killer), Error> {
        let Launch { command: words, env, directory, view, overseer } = launch;
        let (program, arguments) =
            words.split_first().ok_or(Error::Spec("there is no command".into()))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(env);
        let looks_around = matches!(view, View::Around(_));
        let owner = if looks_around { (0, 0) } else { self.user };
        bubblewrap::give_streams(&mut command, streams, owner)?;
        let groups = self.bubblewrap().as_ref().map_or(Ok(Vec::new()), Bubblewrap::join_files);
        let groups: Vec<File> = groups.doing("join the sandbox's control group")?;
        let is_bounded =
            groups.is_empty() && !looks_around && self.limits.processes < Limits::NONE.processes;
        let entry = Entry {
            namespaces: Arc::clone(&self.namespaces),
            view: match view {
                View::Inside(folders) => {
                    sys::View::Inside(folders.iter().map(text).collect::<Result<_, _>>()?)
                }
                View::Around(moved) => {
                    let moved = moved.iter().map(|(from, to)| Ok((text(from)?, text(to)?)));
                    sys::View::Around(moved.collect::<Result<_, Error>>()?)
                }
            },
            // Above the limit, so that a reading can find the limit passed and name it.
            processes: is_bounded.then(|| u64::from(self.limits.processes) + 16),
            groups,
            directory: text(&directory)?,
            file_size: self.limits.disk,
            filters: [
                bubblewrap::filter(seccomp::program(identity::is_root(), true))?,
                bubblewrap::filter(seccomp::notifying(looks_around))?,
            ],
        };
        let (child, listener, family) =
            entry.spawn(command).at("start a command in", &directory)?;
        // It is in no process namespace that would end with us.
        let janitor = looks_around.then(|| Janitor::killing(child.id()));
        let kill = move || processes::kill_all(&family);
        let serve = move || {
            trap::serve(&listener, overseer.as_ref(), Some);
            drop(janitor);
        };
        thread::Builder::new().name("trap".into()).spawn(serve).doing("start a thread")?;
        Ok((child, Box::new(kill)))
    }

    fn usage(&self) -> Option<Usage> {
        let mut bubblewrap = self.bubblewrap();
        let bubblewrap = bubblewrap.as_mut()?;
        let is_alive = bubblewrap.is_alive();
        is_alive.then(|| {
            if self.limits.are_measured() { bubblewrap.usage(false) } else { Usage::default() }
        })
    }

    fn end(&self) {
        self.bubblewrap().take();
    }
}
