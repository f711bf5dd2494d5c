//! The Docker and Podman back end.
//!
//! The container's first process is a keeper: a shell, under a user of its own, that answers each line from us with a
//! reading of the container's control group. When our pipe closes, however we ended, it exits and the engine removes
//! the container. The command is run beside it with `exec`, and only after the first reading has shown that the
//! limits and the seccomp profile are in force, since engines drop with a mere warning what they cannot enforce.

#[cfg(unix)]
pub(crate) mod lasting;
mod reading;
mod scratch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use self::reading::{Reading, read_readings};
use self::scratch::Scratch;
use crate::error::Doing;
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
    /// Who commands run as.
    user: (u32, u32),
    client: Child,
    readings: Receiver<Reading>,
    asked: Option<Instant>,
    answered: Instant,
    usage: Usage,
    waiting: Option<Command>,
    command: Option<Child>,
    scratch: Scratch,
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
    let mut keeper = Keeper::start(container, &setup.spec.limits, setup.layout)?;
    let mut waiting = keeper.exec(&setup.env, &setup.layout.start(), &setup.spec.command);
    let (stdin, stdout, stderr) = setup.streams;
    waiting.stdin(stdin).stdout(stdout).stderr(stderr);
    keeper.waiting = Some(waiting);
    Ok(keeper)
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
    let has_tmp = layout.trees.iter().any(|tree| tree.place == Path::new("/tmp"));
    let mut temporary = Vec::from_iter((!has_tmp).then_some("/tmp"));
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

impl Keeper {
    fn start(container: &Container, limits: &Limits, layout: &Layout) -> Result<Keeper, Error> {
        let (engine, name) = (find_engine(container, layout)?, platform::unique_name());
        if container.image.is_empty() || container.image.starts_with('-') {
            return Err(Error::Spec(format!("{:?} is not the name of an image", container.image)));
        }
        let mut scratch = Scratch::new(&name)?;
        let (user, roots) = scratch.stage(layout)?;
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
        let temporary = confine(&mut run, limits, layout);
        mount(&mut run, layout, &roots, &scratch)?;
        run.args(["--entrypoint", "sh", &container.image, "-c", KEEPER, "keeper"]).args(temporary);
        // Podman leaves a file in its working folder when memory runs out.
        run.current_dir(&scratch.folder);
        run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut client = platform::detach(&mut run).spawn().at("start", &engine)?;
        let (readings, complaint) =
            (read_readings(client.stdout.take()), read_complaint(client.stderr.take()));
        let (asked, answered, usage) = (None, Instant::now(), Usage::default());
        let mut keeper = Keeper {
            engine,
            name,
            user,
            client,
            readings,
            asked,
            answered,
            usage,
            waiting: None,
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
        first.verify(limits).map(|()| keeper)
    }

    /// The call that runs a command. Values travel in the client's environment, not in the process list, and under
    /// other names, so that they do not steer the client itself.
    fn exec(
        &self,
        env: &BTreeMap<String, OsString>,
        directory: &Path,
        command: &[OsString],
    ) -> Command {
        let (mut exec, (uid, gid)) = (Command::new(&self.engine), self.user);
        exec.args(["exec", "--interactive", "--user", &format!("{uid}:{gid}")]);
        let mut script = format!("unset {PROXY_VARIABLES}\n");
        for (index, (name, value)) in env.iter().enumerate() {
            let carrier = format!("PARCHIN_CARRIED_{index}");
            exec.args(["--env", &carrier]).env(&carrier, value);
            script.push_str(&format!("export {name}=\"${carrier}\"; unset {carrier}\n"));
        }
        script.push_str("mkdir -p \"$HOME\" 2>/dev/null; cd \"$1\" || exit 125; shift\n");
        // Engines disagree on how to report a signal, and a shell does it one way.
        script.push_str("unset OLDPWD; (exec \"$@\"); exit $?");
        exec.args([&self.name, "sh", "-c", &script, "sandbox"]).arg(directory).args(command);
        platform::detach(&mut exec).current_dir(&self.scratch.folder);
        exec
    }

    /// The keeper's number on this machine.
    fn pid(&self) -> std::io::Result<u32> {
        let said = self.engine(&["inspect", "--format", "{{.State.Pid}}"])?.stdout;
        let pid = String::from_utf8_lossy(&said).trim().parse().map_err(std::io::Error::other)?;
        // On an engine in a virtual machine, the number means some other process here.
        let line = std::fs::read(format!("/proc/{pid}/cmdline"))?;
        match line.windows(KEEPER.len()).any(|it| it == KEEPER.as_bytes()) {
            true => std::fs::read_link(format!("/proc/{pid}/ns/net")).map(|_| pid),
            false => Err(std::io::Error::other("they run on another kernel")),
        }
    }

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
        #[cfg(target_os = "linux")]
        let listen = |pid| crate::linux::sys::listen_inside(pid, ([127, 0, 0, 1], port));
        #[cfg(not(target_os = "linux"))]
        let listen =
            |_| Err(std::io::Error::other(format!("port {port} would be on another kernel")));
        self.pid().and_then(listen).map_err(|error| {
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
