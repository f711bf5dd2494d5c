//! The Docker and Podman back end.
//!
//! The container's first process is a keeper: a shell, under a user of its own, that answers each line from us with a
//! reading of the container's control group. When our pipe closes, however we ended, it exits and the engine removes
//! the container. The command is run beside it with `exec`, and only after the first reading has shown that the
//! limits and the seccomp profile are in force, since engines drop with a mere warning what they cannot enforce.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::Doing;
use crate::janitor::Janitor;
use crate::layout::{self, Cover, Layout};
use crate::running::{Cell, Setup};
use crate::usage::Usage;
use crate::{Container, Enforcement, Error, Limits, platform};

/// Reads the control files without forking, so that it can still report when no process can be made. Waiting for `df`
/// also reaps the command's orphans.
const KEEPER: &str = r#"report() {
  for f in memory.max memory.events pids.max pids.events cpu.stat memory/memory.limit_in_bytes \
      memory/memory.oom_control pids/pids.max pids/pids.events cpuacct/cpuacct.usage ../../../proc/1/status; do
    [ -r "/sys/fs/cgroup/$f" ] && while read -r line; do echo "${f##*/} $line"; done <"/sys/fs/cgroup/$f"
  done
  echo end
}
trap report EXIT
while read -r _; do df -Pk "$@"; report; done"#;

const KEEPER_USER: &str = "65522:65522";
/// The keeper, its `df`, and the shell that waits for the command.
const OWN_PROCESSES: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(120);
/// Engines copy these from the host or from their own settings, and they may hold passwords.
const PROXY_VARIABLES: &str = "http_proxy https_proxy ftp_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY FTP_PROXY ALL_PROXY NO_PROXY";

pub(crate) struct Keeper {
    engine: PathBuf,
    name: String,
    client: Child,
    readings: Receiver<Reading>,
    asked: Option<Instant>,
    answered: Instant,
    usage: Usage,
    waiting: Option<Command>,
    command: Option<Child>,
    scratch: Scratch,
}

#[derive(Default)]
struct Reading {
    usage: Usage,
    /// The limits and protections that were found in force.
    facts: BTreeMap<&'static str, u64>,
}

pub(crate) fn unique_name() -> String {
    format!("parchin-{}-{:016x}", std::process::id(), RandomState::new().hash_one(()))
}

fn find_engine(container: &Container, layout: &Layout) -> Result<PathBuf, Error> {
    let find = |name: &str| platform::find_tool(name, layout.place());
    let found = match &container.engine {
        Some(path) if path.components().count() > 1 => {
            std::path::absolute(path).ok().filter(|path| path.is_file())
        }
        Some(name) => find(&name.to_string_lossy()),
        None => find("podman").or_else(|| find("docker")),
    };
    let wanted = container
        .engine
        .as_ref()
        .map_or("podman or docker".into(), |engine| engine.to_string_lossy());
    found.ok_or_else(|| {
        Error::unavailable(format!("{wanted} was not found"), "Install Podman or Docker")
    })
}

pub(crate) fn set_up(container: &Container, setup: Setup<'_>) -> Result<Keeper, Error> {
    let (engine, name) = (find_engine(container, setup.layout)?, unique_name());
    if container.image.is_empty() || container.image.starts_with('-') {
        return Err(Error::Spec(format!("{:?} is not the name of an image", container.image)));
    }
    let mut scratch = Scratch::new(&name)?;
    let (user, roots) = scratch.stage(setup.layout)?;
    let mut run = Command::new(&engine);
    run.args([
        "run",
        "--interactive",
        "--rm",
        "--name",
        &name,
        "--pull",
        "never",
        "--log-driver",
        "none",
    ]);
    if engine.file_stem().is_some_and(|stem| stem.to_string_lossy().starts_with("podman")) {
        run.args(["--read-only-tmpfs=false", "--http-proxy=false", "--image-volume=ignore"]);
        run.args(scratch.rootless().then_some("--userns=keep-id"));
    }
    let temporary = confine(&mut run, &setup.spec.limits, setup.layout);
    mount(&mut run, setup.layout, &roots, &scratch)?;
    run.args(["--entrypoint", "sh", &container.image, "-c", KEEPER, "keeper"]).args(temporary);
    // Podman leaves a file in its working folder when memory runs out.
    run.current_dir(&scratch.folder);
    run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut client = platform::detach(&mut run).spawn().at("start", &engine)?;
    let (readings, complaint) =
        (read_readings(client.stdout.take()), read_complaint(client.stderr.take()));
    let limits = setup.spec.limits;
    let mut waiting = exec(&engine, &name, user, setup);
    waiting.current_dir(&scratch.folder);
    let waiting = Some(waiting);
    let (asked, answered, usage) = (None, Instant::now(), Usage::default());
    let mut keeper = Keeper {
        engine,
        name,
        client,
        readings,
        asked,
        answered,
        usage,
        waiting,
        command: None,
        scratch,
    };
    keeper.ask();
    let Ok(first) = keeper.readings.recv_timeout(PATIENCE) else {
        let engine = keeper.engine.display().to_string();
        drop(keeper);
        let said = complaint
            .recv_timeout(Duration::from_secs(1))
            .unwrap_or_else(|_| "it did not answer".into());
        let remedy = format!(
            "Check that the engine runs and has the image: `{engine} pull {}`",
            container.image
        );
        return Err(Error::unavailable(format!("{engine} failed: {said}"), remedy));
    };
    keeper.asked = None;
    keeper.scratch.unstage();
    first.verify(&limits).map(|()| keeper)
}

/// Adds the limits and restrictions, and returns the temporary folders.
fn confine(run: &mut Command, limits: &Limits, layout: &Layout) -> Vec<&'static str> {
    let (memory, disk) = (limits.memory.to_string(), limits.disk);
    run.args([
        "--network",
        "none",
        "--read-only",
        "--cap-drop",
        "ALL",
        "--security-opt",
        "no-new-privileges",
    ]);
    run.args([
        "--user",
        KEEPER_USER,
        "--hostname",
        "sandbox",
        "--workdir",
        "/",
        "--no-healthcheck",
    ]);
    run.args(["--memory", &memory, "--memory-swap", &memory, "--shm-size", &disk.to_string()]);
    run.args(["--pids-limit", &(limits.processes + OWN_PROCESSES).to_string()]);
    run.args(["--ulimit", &format!("fsize={disk}:{disk}"), "--ulimit", "core=0:0"]);
    // Naming one such limit makes Podman ask for its highest in these two, which it may not be allowed to set.
    #[cfg(target_os = "linux")]
    for (name, resource) in
        [("nofile", rustix::process::Resource::Nofile), ("nproc", rustix::process::Resource::Nproc)]
    {
        let most = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX).min(1 << 15);
        run.args(["--ulimit", &format!("{name}={most}:{most}")]);
    }
    let mut temporary = vec!["/tmp"];
    temporary.extend((!layout.named).then_some(layout::TEMPORARY_WORKSPACE));
    for folder in &temporary {
        run.args(["--tmpfs", &format!("{folder}:rw,exec,nosuid,nodev,mode=1777,size={disk}")]);
    }
    temporary.push("/dev/shm");
    temporary
}

fn mount(
    run: &mut Command,
    layout: &Layout,
    roots: &[PathBuf],
    scratch: &Scratch,
) -> Result<(), Error> {
    // The option is one line of CSV.
    let field =
        |key: &str, path: &Path| match path.to_str().map(|path| path.trim_start_matches(r"\\?\")) {
            Some(path) if !path.contains(['\n', '\r']) => {
                Ok(format!("\"{key}={}\"", path.replace('"', "\"\"")))
            }
            _ => Err(Error::Spec(format!("a container engine cannot mount {path:?}: rename it"))),
        };
    for mount in layout.mounts() {
        let source = match mount.kind {
            Cover::Pinned | Cover::ReadOnly => mount.source(roots),
            Cover::EmptyFile => scratch.folder.join("file"),
            Cover::EmptyFolder => scratch.folder.join("folder"),
        };
        let access = if mount.kind == Cover::Pinned { "" } else { ",readonly" };
        let (source, target) = (field("source", &source)?, field("target", &mount.target)?);
        run.args(["--mount", &format!("type=bind,{source},{target}{access}")]);
    }
    Ok(())
}

/// The call that runs the command. Values travel in the client's environment, not in the process list, and under
/// other names, so that they do not steer the client itself.
fn exec(engine: &Path, name: &str, (uid, gid): (u32, u32), setup: Setup<'_>) -> Command {
    let mut exec = Command::new(engine);
    exec.args(["exec", "--interactive", "--user", &format!("{uid}:{gid}")]);
    let mut script = format!(
        "unset {PROXY_VARIABLES}; mkdir -p {} && cd \"$1\" || exit 125; shift\n",
        layout::HOME
    );
    for (index, (name, value)) in setup.env.iter().enumerate() {
        let carrier = format!("PARCHIN_CARRIED_{index}");
        exec.args(["--env", &carrier]).env(&carrier, value);
        script.push_str(&format!("export {name}=\"${carrier}\"; unset {carrier}\n"));
    }
    // Engines disagree on how to report a signal, and a shell does it one way.
    script.push_str("unset OLDPWD; (exec \"$@\"); exit $?");
    exec.args([name, "sh", "-c", &script, "sandbox"])
        .arg(setup.layout.start())
        .args(&setup.spec.command);
    platform::detach(&mut exec).stdin(setup.stdin).stdout(setup.stdout).stderr(setup.stderr);
    exec
}

fn read_readings(pipe: Option<impl Read + Send + 'static>) -> Receiver<Reading> {
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        let mut reading = Reading::default();
        for line in
            pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).lines()).map_while(Result::ok)
        {
            if line != "end" {
                reading.note(&line);
            } else if send.send(std::mem::take(&mut reading)).is_err() {
                return;
            }
        }
    });
    receive
}

fn read_complaint(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        let (Some(mut pipe), mut said) = (pipe, Vec::new()) else { return };
        let _ = pipe.by_ref().take(4096).read_to_end(&mut said);
        let _ = send.send(String::from_utf8_lossy(&said).into_owned());
        let _ = std::io::copy(&mut pipe, &mut std::io::sink());
    });
    receive
}

impl Reading {
    fn note(&mut self, line: &str) {
        let (fact, value) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["memory.max" | "memory.limit_in_bytes", value] => ("memory", value),
            ["pids.max", value] => ("processes", value),
            ["status", "Seccomp:", value] => ("seccomp", value),
            ["cpuacct.usage", value] | ["cpu.stat", "usage_usec", value] => ("cpu", value),
            [_, _, _, available, _, "/tmp" | "/dev/shm" | layout::TEMPORARY_WORKSPACE] => {
                self.usage.out_of_disk |= available == "0";
                ("disk", available)
            }
            _ => ("", ""),
        };
        self.facts.extend(value.parse().ok().map(|value| (fact, value)));
        if let Some((file, line)) = line.split_once(' ') {
            self.usage.note(file, line);
        }
    }

    fn verify(&self, limits: &Limits) -> Result<(), Error> {
        const GROUPS: &str =
            "Rootless engines need control groups of version 2, with memory and pids delegated";
        let at_most = |fact, most| self.facts.get(fact).is_some_and(|&value| value <= most);
        let checks = [
            (at_most("memory", limits.memory), "the memory limit", GROUPS),
            (
                at_most("processes", (limits.processes + OWN_PROCESSES).into()),
                "the process limit",
                GROUPS,
            ),
            (self.facts.contains_key("cpu"), "the CPU limit", GROUPS),
            (self.facts.contains_key("disk"), "the disk limit", "Use an image that has `df`"),
            (
                self.facts.get("seccomp") == Some(&2),
                "a seccomp profile",
                "Turn the engine's default profile back on",
            ),
        ];
        match checks.into_iter().find(|(holds, ..)| !holds) {
            Some((_, what, remedy)) => {
                Err(Error::unavailable(format!("the container does not enforce {what}"), remedy))
            }
            None => Ok(()),
        }
    }
}

impl Keeper {
    fn ask(&mut self) {
        if let Some(pipe) = &mut self.client.stdin {
            let _ = pipe.write_all(b"\n");
        }
        self.asked = Some(Instant::now());
    }

    fn hear(&mut self, patience: Duration) {
        if let Ok(reading) = self.readings.recv_timeout(patience) {
            (self.usage, self.asked, self.answered) = (reading.usage, None, Instant::now());
        }
    }

    fn engine(&self, arguments: &[&str]) -> std::io::Result<std::process::Output> {
        Command::new(&self.engine).args(arguments).arg(&self.name).stdin(Stdio::null()).output()
    }
}

impl Cell for Keeper {
    fn enforcement(&self) -> Enforcement {
        Enforcement::ControlGroups
    }

    fn listen(&self, port: u16) -> Result<TcpListener, Error> {
        let attempt = || -> std::io::Result<TcpListener> {
            #[cfg(target_os = "linux")]
            {
                let said = self.engine(&["inspect", "--format", "{{.State.Pid}}"])?.stdout;
                let pid: u32 =
                    String::from_utf8_lossy(&said).trim().parse().map_err(std::io::Error::other)?;
                // On an engine in a virtual machine, the number means some other process here.
                if std::fs::read(format!("/proc/{pid}/cmdline"))?
                    .windows(KEEPER.len())
                    .any(|it| it == KEEPER.as_bytes())
                {
                    return crate::linux::sys::listen_inside(pid, port);
                }
            }
            Err(std::io::Error::other(format!("port {port} would be on another kernel")))
        };
        attempt().map_err(|error| {
            Error::unavailable(
                format!("the egress proxy cannot reach into this engine's containers ({error})"),
                "A host allow-list needs bubblewrap, rootless Podman on Linux, or root on the engine's own machine",
            )
        })
    }

    fn release(&mut self) -> Result<(), Error> {
        self.command = self
            .waiting
            .take()
            .map(|mut exec| exec.spawn())
            .transpose()
            .at("start", &self.engine)?;
        Ok(())
    }

    fn wait(&mut self, patience: Duration) -> Option<i32> {
        thread::sleep(patience);
        self.command
            .as_mut()?
            .try_wait()
            .map_or(Some(128 + 9), |status| status.map(|it| it.code().unwrap_or(128 + 9)))
    }

    fn usage(&mut self, last: bool) -> Usage {
        let patience = if last { Duration::from_secs(10) } else { Duration::ZERO };
        if self.asked.is_some() {
            self.hear(patience);
        }
        if self.asked.is_none() && (last || self.answered.elapsed() > Duration::from_millis(200)) {
            self.ask();
            self.hear(patience);
        }
        self.usage
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // The keeper exits at the end of its input, and the kernel then kills the rest.
        drop(self.client.stdin.take());
        if !ends_soon(&mut self.client) {
            let _ = self.engine(&["rm", "--force"]);
        }
        for client in self.command.iter_mut().chain([&mut self.client]) {
            if !ends_soon(client) {
                let _ = client.kill();
                let _ = client.wait();
            }
        }
    }
}

fn ends_soon(child: &mut Child) -> bool {
    (0..1000).any(|_| {
        let ended = !matches!(child.try_wait(), Ok(None));
        if !ended {
            thread::sleep(Duration::from_millis(10));
        }
        ended
    })
}

/// A private folder on the host: the empty file and folder that mask secrets and, for root, id-mapped mounts of the
/// trees until the engine has taken them. It is never removed recursively, since a workspace may be mounted in it.
struct Scratch {
    folder: PathBuf,
    staged: Vec<PathBuf>,
    _janitor: Janitor,
}

impl Scratch {
    const CLEAN_UP: &str = r#"for t in "$1"/tree-*; do umount -l "$t"; done; for t in "$1"/*; do rmdir "$t" || rm -f "$t"; done; rmdir "$1""#;

    fn new(name: &str) -> Result<Self, Error> {
        let folder = std::env::temp_dir().join(name);
        let scratch = Self {
            _janitor: Janitor::hire(Self::CLEAN_UP, [&folder])?,
            folder,
            staged: Vec::new(),
        };
        crate::history::private_folder(&scratch.folder)?;
        std::fs::write(scratch.folder.join("file"), "").at("write in", &scratch.folder)?;
        std::fs::create_dir(scratch.folder.join("folder")).at("write in", &scratch.folder)?;
        Ok(scratch)
    }

    fn rootless(&self) -> bool {
        self.folder.metadata().is_ok_and(|metadata| platform::owner(&metadata).0 != 0)
    }

    /// Returns the user to run as, and where the engine finds each tree.
    fn stage(&mut self, layout: &Layout) -> Result<((u32, u32), Vec<PathBuf>), Error> {
        #[cfg(target_os = "linux")]
        if crate::linux::identity::is_root() {
            use rustix::mount::{MoveMountFlags, move_mount};
            let user = crate::linux::identity::user(layout);
            for (index, tree) in layout.trees.iter().enumerate() {
                let (mount, place) = (
                    crate::linux::identity::mapped(tree, user)?,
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
        let user = if user.0 == 0 { (65521, 65521) } else { user };
        Ok((user, layout.trees.iter().map(|tree| tree.source.clone()).collect()))
    }

    fn unstage(&mut self) {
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
