//! A permitted command on its way from the hook, through the host's shell, to the session's sandbox.
//!
//! The hook writes a ticket with the command and its terms, and has the host run `parchin exec --ticket` in its place.
//! That may run inside the host's own sandbox, where it can neither write parchin's state nor connect to a socket. So
//! it only opens the ticket's named pipes. The session's process, which waits at their other ends, then runs the
//! command. Nothing runs unless the host starts it, and it ends when the host ends it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use parchin_core::coding::Confinement;
use parchin_core::{CallId, visible};
use parchin_sandbox::{Ending, Stopper};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::Guard;
use crate::sandbox::Result;
use crate::sandbox::session::{Order, SessionFolder, SessionSandbox, lock};

pub(super) const FILE: &str = "ticket.json";
/// The client reads these. A line on the first says that the command has started, and the next is its status.
pub(super) const STATUS: &str = "status";
pub(super) const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// The client writes its variables as one line of JSON, and then its input. If it may not, both are empty.
pub(super) const INPUT: &str = "input";
/// The client says yes by having one of these open, which needs no right to write.
pub(super) const MAY_WRITE: &str = "may-write";
pub(super) const NOT_CONFINED: &str = "not-confined";
/// Left by the hook if the host is asked to run the command outside its own sandbox.
pub(super) const ESCALATED: &str = "escalated";
/// Left by the hook if a person has just said yes. Another file is named by the [`digest`] of the host's whole line.
pub(super) const APPROVED: &str = "approved";

/// The host may be waiting for a person.
const LASTS: Duration = Duration::from_secs(12 * 3_600);
/// The most that wait at a time. The oldest lapse first.
const MAX_WAITING: usize = 128;
/// How long a ticket keeps the sandbox although the process that started its hook has gone.
const FRESH: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    /// With the [`digest`] in place of its command, which may hold a secret and so is never written down.
    pub order: Order,
    /// If the host is asking a person, who has said yes once it starts the command.
    pub asked: Option<CallId>,
    pub project: PathBuf,
}

/// The tickets of one session.
pub(super) struct Tickets {
    pub guard: Arc<Guard>,
    pub sandbox: SessionSandbox,
    pub folder: SessionFolder,
    pub project: PathBuf,
    /// The folders of those whose command the host has yet to start, and since when.
    pub waiting: Mutex<BTreeMap<PathBuf, Instant>>,
}

impl Ticket {
    /// Writes it into a new folder in `session`, with its pipes.
    pub fn save(&self, session: &SessionFolder) -> io::Result<PathBuf> {
        let folder = tempfile::Builder::new().prefix("t").tempdir_in(&session.path)?.keep();
        for name in [STATUS, INPUT, MAY_WRITE, NOT_CONFINED].iter().chain(&STREAMS) {
            make_pipe(&folder.join(name))?;
        }
        fs::write(folder.join(FILE), serde_json::to_vec(self)?).map(|()| folder)
    }

    pub fn read(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(FILE))?)?)
    }
}

impl Tickets {
    /// Waits for the host to start `command`, whose ticket is in `folder`, and then runs it.
    pub fn expect(self: &Arc<Self>, folder: PathBuf, command: String) {
        lock(&self.waiting).insert(folder.clone(), Instant::now());
        let tickets = Arc::clone(self);
        let _ = thread::Builder::new().spawn(move || {
            let status = File::options().write(true).open(folder.join(STATUS));
            let is_wanted = lock(&tickets.waiting).remove(&folder).is_some();
            let _ = status
                .ok()
                .filter(|_| is_wanted)
                .map(|status| tickets.serve(&folder, command, status));
            let _ = fs::remove_dir_all(&folder);
        });
    }

    pub fn has_fresh(&self) -> bool {
        lock(&self.waiting).values().any(|since| since.elapsed() < FRESH)
    }

    pub fn drop_lapsed(&self) {
        let mut waiting = lock(&self.waiting);
        let mut by_age: Vec<_> =
            waiting.iter().map(|(folder, since)| (since.elapsed(), folder.clone())).collect();
        by_age.sort();
        for (_, (_, folder)) in
            by_age.into_iter().enumerate().filter(|(rank, it)| *rank >= MAX_WAITING || it.0 > LASTS)
        {
            waiting.remove(&folder);
            // This wakes the thread that waits for it.
            let _ = open(&folder.join(STATUS), OFlags::RDONLY);
        }
    }

    fn serve(&self, folder: &Path, command: String, mut status: File) -> io::Result<()> {
        let Ticket { order, asked, .. } = Ticket::read(folder)?;
        let mut order = Order { command, ..order };
        let [stdout, stderr] = STREAMS.map(|name| open(&folder.join(name), OFlags::WRONLY));
        let (mut stdout, mut stderr, input) =
            (stdout?, stderr?, open(&folder.join(INPUT), OFlags::RDONLY)?);
        // A ticket is good for one start.
        fs::remove_file(folder.join(FILE))?;
        order.is_host_read_only = !is_open(&folder.join(MAY_WRITE));
        order.is_escalated |= folder.join(ESCALATED).exists();
        let mut run = || {
            asked.map_or(Ok(()), |call| self.guard.store.accept_host_answer(call))?;
            if order.terms.confinement == Confinement::Host {
                return self.leave_to_host(&order, folder, [&status, &stdout, &input]).map(|()| 0);
            }
            writeln!(&status, "0")?;
            let (mut input, mut line) = (BufReader::new(input.try_clone()?), String::new());
            input.read_line(&mut line)?;
            order.env = serde_json::from_str(&line).unwrap_or_else(|_| variables());
            let prepared = self.sandbox.prepare(&order)?;
            let (stopper, (ended, is_ended)) = (Stopper::default(), io::pipe()?);
            let report = thread::scope(|scope| {
                scope.spawn(|| wait_for_hang_up(&status, Some(&ended)).then(|| stopper.stop()));
                let report = self.sandbox.run(
                    &order,
                    prepared,
                    (input, [&mut stdout, &mut stderr]),
                    &stopper,
                );
                drop(is_ended);
                report
            })?;
            report.notes.iter().for_each(|note| say(&stderr, note));
            if let Some(directory) = report.directory.filter(|it| it.is_dir()) {
                fs::write(
                    self.folder.path.join("last").join(folder.file_name().unwrap_or_default()),
                    directory.as_os_str().as_encoded_bytes(),
                )?;
            }
            Ok::<_, crate::sandbox::Error>(crate::sandbox::status(&report.ending))
        };
        let ended = run().unwrap_or_else(|error| {
            say(&stderr, &format!("the command has not run, or not to its end: {error}"));
            2
        });
        writeln!(status, "ended {ended}")
    }

    /// Saves the project, and records what has changed once the client has run the command in the host's sandbox.
    fn leave_to_host(
        &self,
        order: &Order,
        folder: &Path,
        [mut status, stdout, input]: [&File; 3],
    ) -> Result<()> {
        let loaded = self.guard.current()?;
        let label = parchin_text::secrets::redact(&order.command);
        let recording = loaded.history_of(&self.project)?.map(|history| {
            let recording = history.begin_unwatched(&label, order.author.session.as_deref())?;
            // The host's sandbox cannot be told to keep such a file read-only.
            match recording.too_large_files().pop() {
                Some(file) => recording.finish().and(Err(parchin_sandbox::Error::TooLarge(file))),
                None => Ok(recording),
            }
        });
        let recording = recording
            .transpose()
            .inspect_err(|_| _ = fs::write(self.folder.path.join(super::UNCONFINED), ""))?;
        // The client shows that it has no network by failing to reach this.
        let listener = TcpListener::bind("127.0.0.1:0")?;
        writeln!(status, "{}", listener.local_addr()?.port())?;
        wait_for_hang_up(stdout, None);
        if is_open(&folder.join(NOT_CONFINED)) {
            fs::write(self.folder.path.join(super::UNCONFINED), "")?;
        }
        let step = recording.map(|recording| recording.finish()).transpose()?.flatten();
        // The client has written the command's status before it hung up, unless it was stopped.
        let mut code = String::new();
        rustix::fs::fcntl_setfl(input, OFlags::NONBLOCK).map_err(io::Error::from)?;
        let _ = BufReader::new(input).read_line(&mut code);
        loaded.note_end(
            &order.author,
            &code.trim().parse().map_or(Ending::Stopped, Ending::Exited),
            &self.project,
            step.map(|step| step.id),
        )
    }
}

pub(super) fn digest(text: impl AsRef<OsStr>) -> String {
    blake3::hash(text.as_ref().as_encoded_bytes()).to_string()
}

/// This process's variables.
pub(crate) fn variables() -> Vec<(String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

fn say(mut stderr: &File, note: &str) {
    let _ = writeln!(
        stderr,
        "parchin: {}.",
        visible::line(&parchin_text::secrets::redact(note)).trim_end_matches('.')
    );
}

/// Opens one end of a named pipe without waiting for the other.
pub(super) fn open(pipe: &Path, access: OFlags) -> io::Result<File> {
    let fd = rustix::fs::open(pipe, access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&fd, OFlags::empty())?;
    Ok(fd.into())
}

/// Whether someone has a named pipe open for reading.
fn is_open(pipe: &Path) -> bool {
    open(pipe, OFlags::WRONLY).is_ok()
}

/// Waits until the reader of `pipe` has closed it, or until `other` closes. Says whether it was the former.
fn wait_for_hang_up(pipe: &File, other: Option<&io::PipeReader>) -> bool {
    let mut watched: Vec<_> = [PollFd::new(pipe, PollFlags::ERR)]
        .into_iter()
        .chain(other.map(|it| PollFd::new(it, PollFlags::IN)))
        .collect();
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None));
    !watched[0].revents().is_empty()
}

#[cfg(not(target_vendor = "apple"))]
fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(target_vendor = "apple")]
fn make_pipe(path: &Path) -> io::Result<()> {
    let status = std::process::Command::new("/usr/bin/mkfifo").arg(path).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other("mkfifo failed"))
}
