//! Confining a command when the host runs it inside a sandbox of its own.
//!
//! In there, parchin can neither write its state nor make a second sandbox, and Codex's also forbids
//! connecting to any socket. The hook runs outside, so it leaves a process waiting with the one
//! command that it permitted. When the host runs the rewritten command, that opens a named pipe,
//! which needs only the right to read. The waiting process then runs the command in parchin's
//! sandbox and passes its streams and status through.
//!
//! Nothing runs unless the host starts the command, it ends when the host ends it, and the project
//! stays read-only if it is so in the host's sandbox. Files that the host's sandbox hides within the
//! project are not known out here; the policy's `sandbox.hide` is for those.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parchin::coding::Confinement;
use parchin::sandbox::Stopper;
use rustix::fs::{Access, Mode, OFlags};

use super::confined::Ticket;

/// Opening either starts the command, and gives its status.
const WRITABLE: &str = "start";
const READ_ONLY: &str = "start-read-only";
const PIPES: [&str; 5] = [WRITABLE, READ_ONLY, "stdin", "stdout", "stderr"];
/// How long the host may take to start a command: by itself, and when it asks a person first.
const PATIENCE_SECONDS: [u64; 2] = [120, 1_800];
const START_DEADLINE: Duration = Duration::from_secs(10);
const PULSE: Duration = Duration::from_millis(200);

/// Leaves a process waiting to run `command`.
pub fn start(program: &Path, folder: &Path, command: &[&str], is_asked: bool) -> io::Result<()> {
    for name in PIPES {
        make_pipe(&folder.join(name))?;
    }
    let seconds = PATIENCE_SECONDS[usize::from(is_asked)].to_string();
    let mut waiting = Command::new(program);
    waiting.args(["exec", "--relay", &seconds, "--ticket"]).arg(folder).arg("--").args(command);
    waiting.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    waiting.process_group(0).spawn().map(drop)
}

#[cfg(not(target_vendor = "apple"))]
fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(target_vendor = "apple")]
fn make_pipe(path: &Path) -> io::Result<()> {
    let status = Command::new("/usr/bin/mkfifo").arg(path).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other("mkfifo failed"))
}

/// The waiting process.
pub fn serve(
    mut ticket: Ticket,
    folder: &Path,
    command: Vec<OsString>,
    patience: Duration,
) -> Result<ExitCode> {
    let (sender, receiver) = mpsc::channel();
    for name in [WRITABLE, READ_ONLY] {
        let (sender, pipe) = (sender.clone(), folder.join(name));
        thread::spawn(move || sender.send((name, File::options().write(true).open(pipe))).is_ok());
    }
    let deadline = Instant::now() + patience;
    let (name, status) = loop {
        match receiver.recv_timeout(PULSE) {
            Ok(started) => break started,
            Err(_) if Instant::now() < deadline && folder.join(WRITABLE).exists() => {}
            Err(_) => return Ok(close(folder)),
        }
    };
    let Ok(mut status) = status else { return Ok(ExitCode::SUCCESS) };
    if name == READ_ONLY {
        ticket.confinement = Confinement::ReadOnly;
    }
    // If the other side could not open this for writing, the input is empty.
    let input =
        rustix::fs::open(folder.join("stdin"), OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&input, OFlags::empty())?;
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| open_soon(&folder.join(name), true));
    close(folder);
    let (stdout, mut stderr, mut pulse) = (stdout?, stderr?, status.try_clone()?);
    let watch = move |stopper: Stopper| {
        thread::spawn(move || {
            while pulse.write_all(b"\n").is_ok() {
                thread::sleep(PULSE);
            }
            stopper.stop();
        });
        Ok(())
    };
    let ended =
        ticket.run(command, File::from(input), stdout, &stderr, watch).unwrap_or_else(|error| {
            let _ = writeln!(
                stderr,
                "parchin: {}",
                parchin_core::visible::block(&format!("{error:#}"))
            );
            2
        });
    status.write_all(ended.to_string().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Has the waiting process run the command, if this one is in a sandbox, and returns its status.
pub fn join(ticket: &Ticket, folder: &Path) -> Result<Option<u8>> {
    let is_writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
    let is_restricted = is_restricted();
    if is_writable(folder) && !(is_restricted && folder.join(WRITABLE).exists()) {
        close(folder);
        return Ok(None);
    }
    let input = File::options().read(true).write(true).open(folder.join("stdin"));
    let start = if is_writable(&ticket.project) { WRITABLE } else { READ_ONLY };
    let [status, stdout, stderr] =
        [start, "stdout", "stderr"].map(|name| open_soon(&folder.join(name), false));
    let lapsed = "this command waited too long to be started; send it again";
    let (mut status, mut stdout, mut stderr) = (status.context(lapsed)?, stdout?, stderr?);
    thread::spawn(move || io::copy(&mut io::stdin(), &mut input?));
    let mut ended = String::new();
    thread::scope(|scope| {
        scope.spawn(|| pass(&mut stdout, io::stdout()));
        scope.spawn(|| pass(&mut stderr, io::stderr()));
        status.read_to_string(&mut ended)
    })?;
    Ok(Some(ended.trim().parse().context("the command's sandbox ended without a status")?))
}

/// Copies without holding back part of a line, such as a prompt.
fn pass(from: &mut File, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => drop(to.write_all(&buffer[..count]).and_then(|()| to.flush())),
        }
    }
}

/// Opens a named pipe, unless its other end is not opened soon.
fn open_soon(pipe: &Path, for_writing: bool) -> io::Result<File> {
    let ((sender, receiver), pipe) = (mpsc::channel(), pipe.to_owned());
    thread::spawn(move || {
        sender.send(File::options().read(!for_writing).write(for_writing).open(pipe)).is_ok()
    });
    receiver.recv_timeout(START_DEADLINE).map_err(|_| io::ErrorKind::TimedOut)?
}

/// Removes the pipes, which also ends a process that still waits.
fn close(folder: &Path) -> ExitCode {
    PIPES.iter().for_each(|name| drop(fs::remove_file(folder.join(name))));
    ExitCode::SUCCESS
}

/// A sandbox may leave parchin's state writable, but on Linux it always sets this flag.
fn is_restricted() -> bool {
    fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("NoNewPrivs:\t1"))
}
