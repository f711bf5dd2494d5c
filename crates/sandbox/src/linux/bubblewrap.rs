//! The bubblewrap back end.
//!
//! The sandbox's first process is a few lines of shell. It says when the sandbox stands, runs the command when told
//! to, reports its status, and stays until we have taken a last reading. When it ends, or we do, the kernel kills
//! everything else in its process namespace. Nothing is written to the host's disk.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Read, Seek, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal};

use super::cgroup::Group;
use super::sys::{self, Listener, Prelude, Staged};
use super::{identity, sampler, seccomp, trap};
use crate::error::Doing;
use crate::layout::{self, Cover, Layout};
use crate::oversight::Overseer;
use crate::running::{Cell, Setup, Streams};
use crate::usage::Usage;
use crate::{Enforcement, Error, Limits, platform};

/// `$1` is a ceiling on processes, or empty. The option for it is `-u` in bash and `-p` in dash.
const FIRST_PROCESS: &str = r#"[ -z "$1" ] || ulimit -u "$1" 2>/dev/null || ulimit -p "$1" || exit; shift
echo >&9; read -r _ <&9 || exit; (exec "$@") 9>&-; echo $? >&9; read -r _ <&9"#;

/// What programs need from `/etc`, which as a whole also holds credentials.
const ETC_FOLDERS: &[&str] =
    &["alternatives", "ssl/certs", "pki/tls/certs", "pki/ca-trust", "ca-certificates/extracted"];
const ETC_FILES: &[&str] =
    &["ld.so.cache", "ssl/openssl.cnf", "localtime", "os-release", "protocols", "services"];

const REMEDY: &str = "It needs bubblewrap 0.8 or later, Linux 5.14 or later, and user namespaces. `parchin doctor` \
                      shows what works here";
const APPARMOR: &str =
    "AppArmor keeps bubblewrap from making user namespaces. As root, save these lines as \
/etc/apparmor.d/bwrap, then run `apparmor_parser -r /etc/apparmor.d/bwrap`:
abi <abi/4.0>,
include <tunables/global>
profile bwrap /usr/bin/bwrap flags=(unconfined) {
  userns,
}";
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Bubblewrap {
    child: Child,
    control: BufReader<UnixStream>,
    /// The first process, by its number on the host and by a handle that cannot come to mean another.
    first: Option<(u32, OwnedFd)>,
    /// The sandbox's temporary file systems.
    temporary: Vec<File>,
    limits: Limits,
    group: Option<Group>,
    /// The thread that answers the command's attempts.
    trap: Option<JoinHandle<()>>,
    /// The first process, once it has been told to run the command.
    released: Arc<OnceLock<u32>>,
}

/// What differs between the sandbox of one command and one that lasts.
pub(super) struct Plan<'a> {
    /// No program of ours is looked for in there.
    pub workspace: Option<&'a Path>,
    pub user: (u32, u32),
    pub staged: Vec<Staged>,
    pub options: Options,
    /// The first process, which writes a line to [`sys::CONTROL_FD`] once the sandbox stands.
    pub first: Vec<OsString>,
    pub limits: Limits,
    pub overseer: Option<Arc<dyn Overseer>>,
    pub group: Option<(Group, Vec<File>)>,
    pub streams: Streams,
}

pub(crate) fn set_up(setup: Setup<'_>, errors: &PipeReader) -> Result<Bubblewrap, Error> {
    let Setup { spec, layout, .. } = setup;
    let user = identity::user(layout.owned());
    let mut staged = Vec::new();
    let trees = layout.trees.iter();
    let roots = trees.map(|tree| lend(&tree.source, tree.writable, user, sys::STAGE, &mut staged));
    let roots = roots.collect::<Result<Vec<_>, _>>()?;
    let mut options = Options::default();
    options.describe(&setup, &roots, user).doing("describe the sandbox")?;
    // Bubblewrap itself and the first process are in the group too.
    let group = Group::create(&spec.limits, 2)?;
    // Above the limit, so that a reading can find the limit passed and name it.
    let ceiling =
        if group.is_some() { String::new() } else { (spec.limits.processes + 16).to_string() };
    let first = ["/bin/sh", "-c", FIRST_PROCESS, "sandbox", &ceiling].map(OsString::from);
    let plan = Plan {
        workspace: layout.place(),
        user,
        staged,
        options,
        first: first.into_iter().chain(spec.command.iter().cloned()).collect(),
        limits: spec.limits,
        overseer: spec.overseer.clone().filter(|_| trap::is_available()),
        group,
        streams: setup.streams,
    };
    let mut cell = plan.start(errors)?;
    let open = |folder| File::open(format!("/proc/{}/root{folder}", cell.pid()));
    let temporary = temporary_folders(layout).map(open).collect::<io::Result<_>>();
    cell.temporary = temporary.doing("find the sandbox's temporary folders")?;
    Ok(cell)
}

impl Plan<'_> {
    /// `errors` is the other end of the last of the streams. The sandbox ends with the thread that calls this.
    pub fn start(self, errors: &PipeReader) -> Result<Bubblewrap, Error> {
        let Self { workspace, user, staged, mut options, first, limits, overseer, group, streams } =
            self;
        let program = platform::find_tool("bwrap", workspace).ok_or_else(|| {
            Error::unavailable(
                "bubblewrap (bwrap) is not on the PATH",
                "Install the package `bubblewrap`",
            )
        })?;
        let (info, info_writer) = io::pipe().doing("make a pipe")?;
        let (control, their_control) = UnixStream::pair().doing("make a socket pair")?;
        let notifying = overseer.as_ref().map(|_| filter(seccomp::notifying(false))).transpose()?;
        let writes_as_root = identity::is_root() && workspace.is_some();
        let filter = filter(seccomp::program(writes_as_root, overseer.is_some()))?;
        let options_fd = options.finish(&filter, info_writer).doing("describe the sandbox")?;
        let mut command = Command::new(program);
        command.args(["--args", &options_fd]).args(first).env_clear().current_dir("/");
        give_streams(&mut command, streams, user)?;
        let (group, join_files) = group.unzip();
        let prelude = Prelude {
            groups: join_files.unwrap_or_default(),
            staged,
            user: identity::is_root().then_some(user),
            file_size: limits.disk,
            inherited: options.inherited,
            control: above_control(their_control).doing("copy a descriptor")?,
            notifying,
        };
        prelude.attach(&mut command);
        let child = platform::detach(&mut command).spawn();
        // It holds the child's ends of the pipes, which must close for us to see the child's end.
        drop(command);
        let child = child.map_err(|error| {
            Error::unavailable(format!("bubblewrap did not start: {error}"), remedy())
        })?;
        let control = BufReader::new(control);
        let mut cell = Bubblewrap {
            child,
            control,
            first: None,
            temporary: Vec::new(),
            limits,
            group,
            trap: None,
            released: Arc::default(),
        };
        let overseen = overseer.map_or(Ok(()), |overseer| cell.oversee(overseer));
        if let Err(error) = overseen.and_then(|()| cell.await_ready(info)) {
            drop(cell);
            let mut said = Vec::new();
            let _ = errors.take(4096).read_to_end(&mut said);
            let said = match said.is_empty() {
                true => error.to_string().into(),
                false => String::from_utf8_lossy(&said),
            };
            return Err(Error::unavailable(said, remedy()));
        }
        Ok(cell)
    }
}

pub(super) fn remedy() -> String {
    let switch = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    match fs::read(switch).is_ok_and(|value| value.starts_with(b"1")) {
        true => APPARMOR.into(),
        false => REMEDY.into(),
    }
}

pub(super) fn filter(program: Option<Vec<u8>>) -> Result<Vec<u8>, Error> {
    program.ok_or_else(|| {
        Error::unavailable("there is no seccomp filter for this processor", "Use Docker or Podman")
    })
}

pub(super) fn give_streams(
    command: &mut Command,
    (stdin, stdout, stderr): Streams,
    user: (u32, u32),
) -> Result<(), Error> {
    // Or the command could not open /dev/stdout.
    for pipe in
        [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].iter().filter(|_| identity::is_root())
    {
        std::os::unix::fs::fchown(pipe, Some(user.0), None).doing("hand over a pipe")?;
    }
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok(())
}

/// Where `user` finds `source`. For root that is a mount under `stage`, which is added to `staged`.
pub(super) fn lend(
    source: &Path,
    writable: bool,
    user: (u32, u32),
    stage: &CStr,
    staged: &mut Vec<Staged>,
) -> Result<PathBuf, Error> {
    if !identity::is_root() {
        return Ok(source.to_owned());
    }
    let place = format!("{}/{}", stage.to_string_lossy(), staged.len());
    let name = CString::new(place.clone()).doing("name a mount")?;
    staged.push((identity::mapped(source, writable, user)?, name, source.is_dir()));
    Ok(place.into())
}

fn above_control(fd: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, sys::CONTROL_FD + 1)?)
}

/// Bubblewrap's options. They travel in a descriptor, so that no variable's value shows in the process list.
#[derive(Default)]
pub(super) struct Options {
    bytes: Vec<u8>,
    inherited: Vec<OwnedFd>,
}

impl Options {
    /// Adds what every sandbox has, and returns the number of the descriptor that holds the options.
    fn finish(&mut self, filter: &[u8], info: impl AsFd) -> io::Result<String> {
        self.add(["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent"]);
        self.add(["--new-session", "--as-pid-1", "--cap-drop", "ALL"]);
        let (filter, info) = (self.data(filter)?, self.inherit(info)?);
        self.add(["--seccomp", &filter, "--info-fd", &info]);
        let bytes = std::mem::take(&mut self.bytes);
        self.data(&bytes)
    }

    fn describe(
        &mut self,
        setup: &Setup<'_>,
        roots: &[PathBuf],
        (uid, gid): (u32, u32),
    ) -> io::Result<()> {
        self.add(["--hostname", "sandbox"]);
        self.add(["--setenv", "PATH", crate::toolchains::SYSTEM_PATH]);
        for (name, value) in &setup.env {
            self.add([OsStr::new("--setenv"), name.as_ref(), value]);
        }
        self.system()?;
        for (path, text) in [
            ("/etc/passwd", format!("sandbox:x:{uid}:{gid}::{}:/bin/sh\n", layout::HOME)),
            ("/etc/group", format!("sandbox:x:{gid}:\n")),
            ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".to_owned()),
        ] {
            let fd = self.data(text.as_bytes())?;
            self.add(["--file", &fd, path]);
        }
        self.add(["--proc", "/proc", "--dev", "/dev"]);
        for folder in temporary_folders(setup.layout) {
            self.add(["--size", &setup.spec.limits.disk.to_string(), "--tmpfs", folder]);
        }
        self.add(["--dir", layout::HOME]);
        for mount in setup.layout.mounts() {
            let (source, target) = (mount.source(roots), mount.target.as_os_str());
            match mount.kind {
                Cover::Pinned => self.add([OsStr::new("--bind"), source.as_ref(), target]),
                Cover::ReadOnly => self.add([OsStr::new("--ro-bind"), source.as_ref(), target]),
                Cover::EmptyFolder => {
                    self.add([OsStr::new("--tmpfs"), target, "--remount-ro".as_ref(), target])
                }
                Cover::EmptyFile => {
                    let fd = self.data(b"")?;
                    self.add([OsStr::new("--ro-bind-data"), fd.as_ref(), target]);
                }
            }
        }
        // A read-only /proc also keeps the command from writing to the first process's memory.
        self.add(["--remount-ro", "/", "--remount-ro", "/dev", "--remount-ro", "/proc"]);
        self.add([OsStr::new("--chdir"), setup.layout.start().as_ref()]);
        Ok(())
    }

    fn system(&mut self) -> io::Result<()> {
        for &path in layout::SYSTEM {
            match fs::read_link(path) {
                Ok(target) => self.add([OsStr::new("--symlink"), target.as_ref(), path.as_ref()]),
                Err(_) => self.add(["--ro-bind-try", path, path]),
            }
        }
        // Debian keeps part of each Java runtime in /etc.
        let java = fs::read_dir("/etc")?
            .flatten()
            .filter(|entry| entry.file_name().as_bytes().starts_with(b"java"));
        for path in ETC_FOLDERS
            .iter()
            .map(|name| Path::new("/etc").join(name))
            .chain(java.map(|entry| entry.path()))
        {
            self.add([OsStr::new("--ro-bind-try"), path.as_ref(), path.as_ref()]);
        }
        // Copying a small file is quicker than mounting it.
        for path in ETC_FILES.iter().map(|name| format!("/etc/{name}")) {
            if let Ok(file) = File::open(&path) {
                let fd = self.inherit(file)?;
                self.add(["--file", &fd, &path]);
            }
        }
        Ok(())
    }

    pub fn add<T: AsRef<OsStr>>(&mut self, words: impl IntoIterator<Item = T>) {
        for word in words {
            self.bytes.extend(word.as_ref().as_bytes());
            self.bytes.push(0);
        }
    }

    fn data(&mut self, bytes: &[u8]) -> io::Result<String> {
        let mut file =
            File::from(rustix::fs::memfd_create(c"parchin", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        self.inherit(file)
    }

    fn inherit(&mut self, fd: impl AsFd) -> io::Result<String> {
        let fd = above_control(fd)?;
        let number = fd.as_raw_fd().to_string();
        self.inherited.push(fd);
        Ok(number)
    }
}

fn temporary_folders(layout: &Layout) -> impl Iterator<Item = &'static str> {
    ["/tmp", "/dev/shm"].into_iter().chain((!layout.named).then_some(layout::TEMPORARY_WORKSPACE))
}

impl Bubblewrap {
    /// Bubblewrap cannot make a listener for us, so it runs under the trap itself, and waits for this thread.
    fn oversee(&mut self, overseer: Arc<dyn Overseer>) -> io::Result<()> {
        let listener = Listener::receive(self.control.get_ref())?;
        let released = Arc::clone(&self.released);
        let serve = move || trap::serve(&listener, overseer.as_ref(), |_| released.get().copied());
        self.trap = Some(thread::Builder::new().name("trap".into()).spawn(serve)?);
        Ok(())
    }

    fn await_ready(&mut self, info: PipeReader) -> io::Result<()> {
        self.control.get_ref().set_read_timeout(Some(PATIENCE))?;
        if self.control.read_line(&mut String::new())? == 0 {
            return Err(io::Error::other("bubblewrap ended before the sandbox stood"));
        }
        let pid = BufReader::new(info).lines().map_while(Result::ok).find_map(|line| {
            Pid::from_raw(
                line.trim()
                    .strip_prefix("\"child-pid\":")?
                    .trim_matches([' ', ','])
                    .parse()
                    .ok()?,
            )
        });
        let pid = pid.ok_or_else(|| {
            io::Error::other("bubblewrap did not name the sandbox's first process")
        })?;
        let number = pid.as_raw_nonzero().get().unsigned_abs();
        self.first = Some((number, rustix::process::pidfd_open(pid, PidfdFlags::empty())?));
        Ok(())
    }

    pub(super) fn pid(&self) -> u32 {
        self.first.as_ref().map_or(0, |(pid, _)| *pid)
    }

    pub(super) fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// The files by which a process joins the sandbox's control groups.
    pub(super) fn join_files(&self) -> io::Result<Vec<File>> {
        self.group.as_ref().map_or(Ok(Vec::new()), Group::join_files)
    }
}

impl Cell for Bubblewrap {
    fn enforcement(&self) -> Enforcement {
        if self.group.is_some() { Enforcement::ControlGroups } else { Enforcement::Sampling }
    }

    fn listen(&self, port: u16) -> Result<TcpListener, Error> {
        sys::listen_inside(self.pid(), ([127, 0, 0, 1], port))
            .doing("connect the sandbox to the egress proxy")
    }

    fn release(&mut self) -> Result<(), Error> {
        self.released.get_or_init(|| self.pid());
        self.control.get_mut().write_all(b"\n").doing("start the command")
    }

    fn wait(&mut self, patience: Duration) -> Option<i32> {
        let mut line = String::new();
        match self
            .control
            .get_ref()
            .set_read_timeout(Some(patience))
            .and_then(|()| self.control.read_line(&mut line))
        {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            // With no status, the first process was killed, and the command with it.
            _ => Some(line.trim().parse().unwrap_or(128 + 9)),
        }
    }

    fn usage(&mut self, _: bool) -> Usage {
        let folders: Vec<_> =
            self.temporary.iter().filter_map(|folder| rustix::fs::fstatvfs(folder).ok()).collect();
        let usage = self.group.as_ref().map(Group::usage).unwrap_or_else(|| {
            let in_files = folders
                .iter()
                .map(|folder| (folder.f_blocks - folder.f_bfree) * folder.f_frsize)
                .sum();
            sampler::sample(
                format!("/proc/{}/root/proc", self.pid()).as_ref(),
                &self.limits,
                1,
                in_files,
            )
        });
        Usage { out_of_disk: folders.iter().any(|folder| folder.f_bavail == 0), ..usage }
    }
}

impl Drop for Bubblewrap {
    fn drop(&mut self) {
        self.temporary.clear();
        // Bubblewrap ends after the first process, and that one after all the others.
        if self.first.as_ref().is_none_or(|(_, first)| {
            rustix::process::pidfd_send_signal(first, Signal::KILL).is_err()
        }) {
            let _ = self.child.kill();
        }
        let _ = self.control.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
        if let Some(trap) = self.trap.take().filter(|_| self.released.get().is_some()) {
            let _ = trap.join();
        }
    }
}
