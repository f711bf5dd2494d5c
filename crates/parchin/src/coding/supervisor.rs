//! The process that holds a session's sandbox, between one hook and the next.
//!
//! The first hook that needs it starts it. It ends with the session, or when the agent's process has gone. Hooks
//! reach it through a socket in parchin's state, which nothing inside the sandbox can see.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use super::ticket::Tickets;
use super::{HookGuard, agent};
use crate::sandbox::Result;
use crate::sandbox::session::{
    HostFiles, SessionFolder, SessionSandbox, at_short_path, connect, lock,
};
use crate::{Guard, Store};

const SOCKET: &str = "socket";
const DESCRIPTION: &str = "session.json";
const PULSE: Duration = Duration::from_millis(200);
/// How long a hook waits for an answer, or for another hook to start the process.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the process needs to know of its session.
#[derive(Serialize, Deserialize)]
struct Description {
    state: PathBuf,
    policy: Option<PathBuf>,
    session: String,
    project: PathBuf,
    files: HostFiles,
}

/// What a hook says to the process.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// The session goes on for as long as this process lives, and the host may start the command of this ticket.
    Expect {
        agent: Option<agent::Process>,
        ticket: Option<(PathBuf, String)>,
    },
    /// The host's tool is about to work on files, for this call of this agent or sub-agent.
    Hold {
        call: String,
        agent: String,
    },
    /// It may write these.
    Edit {
        paths: Vec<PathBuf>,
    },
    /// That is over, or the agent has gone on to something else.
    Release {
        call: String,
        agent: String,
    },
    End,
}

impl HookGuard {
    /// Sends `message` if the session has a process. With `waits`, returns once that has acted on it.
    pub(super) fn tell(&self, message: &Message, waits: bool) -> io::Result<()> {
        connect(&self.folder.path.join(SOCKET))
            .map_or(Ok(()), |stream| send(&stream, message, waits))
    }

    /// Sends `message`, after starting the session's process if need be.
    pub(super) fn start_and_tell(&self, message: &Message) -> io::Result<()> {
        let (socket, began) = (self.folder.path.join(SOCKET), Instant::now());
        loop {
            match connect(&socket) {
                Ok(stream) => return send(&stream, message, false),
                Err(error) if began.elapsed() > PATIENCE => return Err(error),
                Err(_) => {}
            }
            let lock = self.folder.make()?;
            if lock.try_lock().is_err() {
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            let _ = fs::remove_file(&socket);
            // Listening begins here, so nobody has to wait for the process to start.
            let listener = OwnedFd::from(at_short_path(&socket, |path| UnixListener::bind(path))?);
            let (state, project) = (self.store().home().into(), self.project().into());
            let description = Description {
                state,
                policy: self.policy_file.clone(),
                session: self.session.clone(),
                project,
                files: self.host.files.clone(),
            };
            fs::write(self.folder.path.join(DESCRIPTION), serde_json::to_vec(&description)?)?;
            let mut process = Command::new(std::env::current_exe()?);
            process.args(["exec", "--session"]).arg(&self.folder.path).current_dir("/");
            process
                .stdin(listener)
                .stdout(lock)
                .stderr(File::create(self.folder.path.join("errors"))?)
                .spawn()?;
        }
    }
}

fn send(mut stream: &UnixStream, message: &Message, waits: bool) -> io::Result<()> {
    stream.write_all(&[serde_json::to_vec(message)?, b"\n".into()].concat())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    match waits.then(|| stream.read(&mut [0])) {
        // A process that has gone has taken its sandbox along.
        Some(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
        _ => Ok(()),
    }
}

/// Serves the session whose folder is `path`. Standard input is its socket, and standard output its lock.
pub fn supervise(path: &Path) -> Result<()> {
    // So that neither the terminal's signals nor its prompts reach the sandbox.
    let _ = rustix::process::setsid();
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: most.map(|it| it.min(1 << 16)), maximum: most },
    );
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let lock_file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)
        .and_then(|()| rustix::stdio::dup2_stdout(&nothing))
        .map_err(io::Error::from)?;

    let folder = SessionFolder::at(path.into());
    let Description { state, policy, session, project, files } =
        serde_json::from_slice(&fs::read(path.join(DESCRIPTION))?).map_err(io::Error::from)?;
    let store = Store::open_default_in(&state)?;
    let source = HookGuard::source(&store, policy.as_deref(), &session, &project)?;
    let guard = Arc::new(Guard::without_classifiers(store, &source)?);
    let sandbox =
        SessionSandbox::for_host(Arc::clone(&guard), &session, &project, files, lock_file);
    let tickets = Arc::new(Tickets { guard, sandbox, folder, project, waiting: Mutex::default() });
    let agents = Arc::new(Mutex::new(BTreeSet::new()));
    let end = |tickets: &Tickets| {
        let _ = fs::remove_file(tickets.folder.path.join(SOCKET));
        tickets.sandbox.end();
    };

    let (watched, known) = (Arc::clone(&tickets), Arc::clone(&agents));
    thread::Builder::new().spawn(move || {
        loop {
            thread::sleep(PULSE);
            watched.drop_lapsed();
            let agents = lock(&known);
            let have_gone = !agents.is_empty() && !agents.iter().any(agent::Process::is_alive);
            let is_orphan = !watched.folder.path.exists() || watched.guard.store().is_lost();
            if (have_gone && !watched.has_fresh()) || is_orphan {
                end(&watched);
                std::process::exit(0);
            }
        }
    })?;
    for stream in listener.incoming().flatten() {
        let mut line = String::new();
        let _ = stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| BufReader::new(&stream).read_line(&mut line));
        match serde_json::from_str(&line) {
            Ok(Message::Expect { agent, ticket }) => {
                lock(&agents).extend(agent);
                ticket.into_iter().for_each(|(folder, command)| tickets.expect(folder, command));
            }
            Ok(Message::Hold { call, agent }) => tickets.sandbox.hold(&call, &agent),
            Ok(Message::Edit { paths }) => tickets.sandbox.expect_edits(paths),
            Ok(Message::Release { call, agent }) => tickets.sandbox.release(&call, &agent),
            Ok(Message::End) => {
                end(&tickets);
                break;
            }
            Err(_) => {}
        }
    }
    Ok(())
}
