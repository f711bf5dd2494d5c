//! Starts a sandbox, watches it, and ends it. The same loop serves both back ends.
//!
//! Whatever ends the command ends its whole process tree, and [`Running::wait`] returns only once that is gone.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::egress::proxy;
use crate::error::Doing;
use crate::layout::{self, Layout};
use crate::sweep::Sweeper;
use crate::usage::Usage;
use crate::{Backend, Egress, Error, Limit, Limits, Spec, container};

/// The status of a process that `SIGXFSZ` ended, for writing past the size limit.
pub(crate) const FILE_TOO_LARGE: i32 = 128 + 25;

/// Starts a command that is expected to finish. All limits bind it.
pub fn start(spec: Spec) -> Result<Command, Error> {
    let output = spec.limits.output;
    launch(spec, Role::Command).map(|(running, pipes)| Command { running, pipes, output })
}

/// Starts a server that talks over its pipes for as long as it is wanted.
///
/// Time, CPU and output are not limited. People work in the workspace meanwhile, so what changes there is not held
/// against the server: the folder's growth is not counted, and new protected names are not quarantined.
pub fn serve(spec: Spec) -> Result<(Running, Pipes), Error> {
    launch(spec, Role::Server)
}

/// A started command whose output is yet to be read.
pub struct Command {
    running: Running,
    pipes: Pipes,
    output: u64,
}

/// Our ends of a confined process's standard streams. It is never given one of the host's own files.
#[expect(missing_docs, reason = "the three standard streams")]
pub struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl Pipes {
    /// Makes three pipes, and also returns the ends that the process gets.
    pub(crate) fn open() -> Result<(Self, Streams), Error> {
        let pipe = || io::pipe().doing("make a pipe");
        let ((its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr)) =
            (pipe()?, pipe()?, pipe()?);
        Ok((Self { stdin, stdout, stderr }, (its_stdin, its_stdout, its_stderr)))
    }
}

/// A confined process's own ends of its standard streams.
pub(crate) type Streams = (PipeReader, PipeWriter, PipeWriter);

/// A live sandbox. Dropping it ends it.
pub struct Running {
    stopper: Stopper,
    enforcement: Enforcement,
    supervisor: Option<JoinHandle<Result<Outcome, Error>>>,
}

/// Ends a sandbox from any thread.
#[derive(Clone, Default)]
pub struct Stopper(Arc<OnceLock<Ending>>);

/// How a command ended, and what was done about its traces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Why it ended.
    pub ending: Ending,
    /// Protected files that it created, under the harmless names that they now have.
    pub quarantined: Vec<PathBuf>,
}

/// Why a sandbox ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command exited with this status; 128 plus the number, if a signal ended it.
    Exited(i32),
    /// It hit a limit.
    Limit(Limit),
    /// This masked or protected file was replaced, which took its cover off.
    Uncovered(PathBuf),
    /// A [`Stopper`] ended it.
    Stopped,
}

/// What holds the limits on memory, processes and CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    /// The kernel, through control groups.
    ControlGroups,
    /// Frequent readings of the process tree, which a command can overshoot between two readings.
    Sampling,
}

impl Command {
    /// A handle that ends the command.
    pub fn stopper(&self) -> Stopper {
        self.running.stopper()
    }

    /// What holds its limits.
    pub fn enforcement(&self) -> Enforcement {
        self.running.enforcement
    }

    /// Feeds it `input` and passes its output on as it comes, up to the limit, until it ends.
    pub fn relay(
        self,
        input: impl Read + Send + 'static,
        stdout: impl Write + Send,
        stderr: impl Write + Send,
    ) -> Result<Outcome, Error> {
        let Self { running, pipes: Pipes { stdin, stdout: out, stderr: err }, output } = self;
        feed(input, stdin)?;
        let (seen, stopper) = (AtomicU64::new(0), running.stopper());
        let allow = output_limit(output, &seen, &stopper);
        thread::scope(|scope| {
            scope.spawn(|| pass(err, stderr, allow));
            pass(out, stdout, allow);
        });
        let mut outcome = running.wait()?;
        if seen.load(Ordering::Relaxed) > output && matches!(outcome.ending, Ending::Exited(_)) {
            outcome.ending = Ending::Limit(Limit::Output);
        }
        Ok(outcome)
    }
}

/// Copies `input` to a command, on a thread that is never joined: a terminal may have nothing to read for ever.
pub(crate) fn feed(input: impl Read + Send + 'static, stdin: PipeWriter) -> Result<(), Error> {
    let copy = move || pass(input, stdin, |length| length);
    thread::Builder::new().spawn(copy).map(drop).doing("start a thread")
}

/// A function that adds a piece of output to `seen`, and says how much of it fits within `most` bytes. It ends the
/// command once a piece does not fit.
pub(crate) fn output_limit(
    most: u64,
    seen: &AtomicU64,
    stopper: &Stopper,
) -> impl Fn(usize) -> usize + Copy {
    move |length| {
        let room = most.saturating_sub(seen.fetch_add(length as u64, Ordering::Relaxed));
        if room < length as u64 {
            stopper.end(Ending::Limit(Limit::Output));
        }
        length.min(room.try_into().unwrap_or(usize::MAX))
    }
}

/// Copies until either side closes. `allow` says how much of each piece may pass.
pub(crate) fn pass(mut from: impl Read, mut to: impl Write, allow: impl Fn(usize) -> usize) {
    let mut buffer = [0; 32 << 10];
    loop {
        match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(length @ 1..)
                if to.write_all(&buffer[..allow(length)]).and_then(|()| to.flush()).is_ok() => {}
            _ => return,
        }
    }
}

impl Running {
    /// A handle that ends the sandbox.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Waits until every process in the sandbox is gone.
    pub fn wait(mut self) -> Result<Outcome, Error> {
        self.supervisor.take().and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(lost()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(thread) = self.supervisor.take() {
            self.stopper.stop();
            let _ = thread.join();
        }
    }
}

impl Stopper {
    /// Has every process in the sandbox killed. It does not wait for that.
    pub fn stop(&self) {
        self.end(Ending::Stopped);
    }

    /// The same, with the reason that the outcome is to give.
    pub fn end(&self, ending: Ending) {
        let _ = self.0.set(ending);
    }

    /// Why it was told to end, if it was.
    pub fn ending(&self) -> Option<Ending> {
        self.0.get().cloned()
    }
}

fn lost() -> Error {
    Error::Io {
        action: "watch the sandbox".into(),
        cause: io::Error::other("the watching thread failed"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Command,
    Server,
}

/// A back end's sandbox, which is set up but runs the command only when released. Dropping it kills all that is in it.
pub(crate) trait Cell {
    fn enforcement(&self) -> Enforcement;
    /// Listens on the sandbox's own loopback interface.
    fn listen(&self, port: u16) -> Result<TcpListener, Error>;
    fn release(&mut self) -> Result<(), Error>;
    /// The command's status, if it ends within `patience`.
    fn wait(&mut self, patience: Duration) -> Option<i32>;
    /// `last` asks for a reading that is up to date even if it takes a while.
    fn usage(&mut self, last: bool) -> Usage;
}

/// All that a back end needs to set up a [`Cell`].
pub(crate) struct Setup<'a> {
    pub spec: &'a Spec,
    pub layout: &'a Layout,
    pub env: BTreeMap<String, OsString>,
    pub streams: Streams,
}

fn launch(mut spec: Spec, role: Role) -> Result<(Running, Pipes), Error> {
    spec.check()?;
    let (stopper, (report, started)) = (Stopper::default(), mpsc::channel());
    let stop = stopper.clone();
    // The kernel kills bubblewrap when the thread that started it ends, so one thread both starts and watches it.
    let supervisor = thread::Builder::new().name("sandbox".into()).spawn(move || {
        let layout = Layout::plan(&spec)?;
        let sweeper = Sweeper::new(&layout, &mut spec);
        let (mut cell, pipes) = set_up(&spec, &layout)?;
        let start_proxy = |egress| proxy::start(egress, cell.listen(proxy::PORT)?);
        let proxy = spec.egress.clone().map(start_proxy).transpose()?;
        cell.release()?;
        let _ = report.send((pipes, cell.enforcement()));
        let ending = watch(cell.as_mut(), &spec.limits, role, &sweeper, &stop);
        drop((cell, proxy));
        conclude(ending, &spec.limits, role, &sweeper)
    });
    let supervisor = supervisor.doing("start a thread")?;
    match started.recv() {
        Ok((pipes, enforcement)) => {
            Ok((Running { stopper, enforcement, supervisor: Some(supervisor) }, pipes))
        }
        Err(_) => Err(supervisor.join().ok().and_then(Result::err).unwrap_or_else(lost)),
    }
}

fn set_up(spec: &Spec, layout: &Layout) -> Result<(Box<dyn Cell>, Pipes), Error> {
    let mut env = BTreeMap::from([("HOME".to_owned(), layout::HOME.into())]);
    env.extend(spec.env.clone());
    env.extend(spec.egress.iter().flat_map(Egress::variables));
    env.insert("PARCHIN_SANDBOX".into(), "1".into());
    let (pipes, streams) = Pipes::open()?;
    let setup = Setup { spec, layout, env, streams };
    let cell: Box<dyn Cell> = match &spec.backend {
        Backend::Container(container) => Box::new(container::set_up(container, setup)?),
        #[cfg(target_os = "linux")]
        Backend::Bubblewrap => Box::new(crate::linux::bubblewrap::set_up(setup, &pipes.stderr)?),
        #[cfg(not(target_os = "linux"))]
        Backend::Bubblewrap => {
            return Err(Error::unavailable("bubblewrap needs Linux", "Use Docker or Podman"));
        }
    };
    Ok((cell, pipes))
}

fn watch(
    cell: &mut dyn Cell,
    limits: &Limits,
    role: Role,
    sweeper: &Sweeper,
    stopper: &Stopper,
) -> Ending {
    let began = Instant::now();
    let timed = (role == Role::Command).then_some(limits);
    let slowest = Duration::from_millis(if timed.is_some() { 50 } else { 100 });
    let mut next_sweep = Duration::from_millis(200);
    loop {
        let status = cell.wait((began.elapsed() / 10).clamp(Duration::from_millis(10), slowest));
        if let Some(limit) = cell.usage(status.is_some()).exceeded(timed) {
            return Ending::Limit(limit);
        }
        if let Some(ending) = stopper.ending() {
            return ending;
        }
        match status {
            Some(FILE_TOO_LARGE) => return Ending::Limit(Limit::Disk),
            Some(status) => return Ending::Exited(status),
            None => {}
        }
        if let Some(path) = sweeper.uncovered() {
            return Ending::Uncovered(path);
        }
        let now = began.elapsed();
        if timed.is_some() && now >= limits.time {
            return Ending::Limit(Limit::Time);
        }
        if timed.is_some() && now >= next_sweep {
            if sweeper.sweep().written >= limits.disk {
                return Ending::Limit(Limit::Disk);
            }
            // However large the workspace, sweeping takes a tenth of one core at most.
            next_sweep = now + ((began.elapsed() - now) * 10).max(Duration::from_millis(200));
        }
    }
}

fn conclude(
    mut ending: Ending,
    limits: &Limits,
    role: Role,
    sweeper: &Sweeper,
) -> Result<Outcome, Error> {
    let sweep = sweeper.sweep();
    let disarmed = sweeper.disarm(&sweep);
    let mut quarantined = Vec::new();
    if role == Role::Command {
        quarantined = sweeper.quarantine(&sweep)?;
        if sweep.written >= limits.disk && matches!(ending, Ending::Exited(_)) {
            ending = Ending::Limit(Limit::Disk);
        }
    }
    disarmed.map(|()| Outcome { ending, quarantined })
}
