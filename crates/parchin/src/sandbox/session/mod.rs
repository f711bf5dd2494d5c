//! One sandbox for a whole session: its commands share their files, their processes and one loopback interface.
//!
//! It starts with the first command. If it dies, the next command gets a new one and is told what was lost. No
//! command ever runs without it. What each command may reach is in its [`Terms`], which the `coding` gate has set.

mod access;
mod agent_folders;
mod approved;
mod attempts;
mod audit;
mod base;
mod claims;
mod command;
mod covers;
mod environment;
mod explain;
mod files;
mod folder;
mod holds;
mod live;
mod obeyed;
mod output;
mod remotes;
mod run;
mod setting;
mod steps;
#[cfg(target_os = "linux")]
mod whole;

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use parchin_core::Caller;
use parchin_core::coding::{Confinement, Opening, Places, Terms};
use parchin_core::policy::{SHELL, Sandbox};
use parchin_git::Repository;
use parchin_sandbox::{Backend, Ending, Janitor, Limits, Stopper};
use serde::{Deserialize, Serialize};

pub(crate) use self::access::is_metadata;
pub use self::access::{Registries, is_listed};
pub(crate) use self::covers::stand_in;
pub use self::folder::{SessionFolder, real_tmp};
use self::holds::Holds;
use self::live::{Fixed, Live};
pub(crate) use self::obeyed::obeyed_indirectly;
pub(crate) use self::output::Opened;
pub(crate) use self::remotes::{at_short_path, connect, forge_opening, push_opening};
pub use self::setting::HostFiles;
pub(crate) use self::setting::{holder, kept_in_tmp, places, trusted_git};
#[cfg(target_os = "linux")]
pub use self::whole::{PROXY_PORT, RunningAgent, WholeAgent};
use super::{Author, Report, Result, SHELL_OUTPUT_MB, backend, happened, limits_over, text};
use crate::Guard;
use crate::LoadedPolicy;
use parchin_core::event::Sandboxed;

/// What the log and the approval queue call the sandbox of a whole agent, in place of a tool.
const AGENT_TOOL: &str = "sandbox";

/// The sandbox of one session. Dropping it ends all that runs in it, and removes its `/tmp`.
pub struct SessionSandbox {
    guard: Arc<Guard>,
    caller: Caller,
    author: Author,
    project: PathBuf,
    host: HostFiles,
    folder: SessionFolder,
    live: Mutex<Option<Arc<Live>>>,
    holds: Arc<Holds>,
    commands: AtomicU64,
    /// What each command has been refused before.
    refused: Mutex<HashSet<(blake3::Hash, String)>>,
    _lock: std::fs::File,
    /// For a session that nothing can resume once this process has gone.
    janitor: Option<Janitor>,
    /// For a session whose agent is itself inside.
    agent: Option<agent_folders::AgentFolders>,
}

/// A permitted command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    /// The command line.
    pub command: String,
    /// Where it starts.
    pub directory: PathBuf,
    /// The variables of the shell that it would have run in.
    pub env: Vec<(String, String)>,
    /// What the gate has set.
    pub terms: Terms,
    /// Whose doing it is.
    pub author: Author,
    /// Whether the host would have shown it the project read-only.
    pub is_host_read_only: bool,
    /// Whether the host was asked to run it outside its own sandbox.
    pub is_escalated: bool,
    /// Whether the folder that it ends in is wanted.
    pub keeps_folder: bool,
    /// The processes that it looks at, and that it sends a signal to.
    pub looked_at: BTreeSet<u32>,
    /// See `looked_at`.
    pub signalled: BTreeSet<u32>,
    /// Whether it lists sockets.
    pub looks_at_sockets: bool,
}

/// A sandbox that stands ready for one command.
pub struct Prepared {
    loaded: Arc<LoadedPolicy>,
    live: Arc<Live>,
    open: Vec<Opening>,
    notes: Vec<String>,
}

impl Order {
    fn is_read_only(&self) -> bool {
        self.is_host_read_only || self.terms.confinement == Confinement::ReadOnly
    }
}

impl SessionSandbox {
    /// The sandbox of a coding agent's session. `lock` is the locked file that [`SessionFolder::make`] returned.
    pub fn for_host(
        guard: Arc<Guard>,
        session: &str,
        project: &Path,
        host: HostFiles,
        lock: std::fs::File,
    ) -> Self {
        let caller = Caller::local();
        let author =
            Author { session: Some(caller.session_key(session)), call: None, tool: "Bash".into() };
        let folder = SessionFolder::of(guard.store(), &caller.session_key(session));
        let (live, holds, commands, refused) = Default::default();
        Self {
            guard,
            caller,
            author,
            project: project.into(),
            host,
            folder,
            live,
            holds,
            commands,
            refused,
            _lock: lock,
            janitor: None,
            agent: None,
        }
    }

    /// The sandbox of the gateway's shell tool, for one session in `workspace`.
    pub fn for_gateway(
        guard: Arc<Guard>,
        caller: &Caller,
        session: &str,
        workspace: &Path,
    ) -> Result<Self> {
        let key = caller.session_key(session);
        let folder = SessionFolder::of_gateway(guard.store(), &key);
        let (lock, project) =
            (folder.make()?, workspace.canonicalize().map_err(crate::Error::file(workspace))?);
        lock.try_lock().map_err(std::io::Error::from)?;
        let mut made = Self::for_host(guard, session, &project, HostFiles::default(), lock);
        made.janitor = Some(Janitor::removing(&[&folder.tmp, &folder.path])?);
        (made.caller, made.folder) = (caller.clone(), folder);
        made.author = Author { session: Some(key), call: None, tool: SHELL.into() };
        Ok(made)
    }

    /// The order for a permitted call of the gateway's shell tool. It gets none of the gateway's variables but those
    /// by which programs are found.
    pub fn order(&self, permit: &crate::Permit, author: Author) -> Order {
        let command = permit.args().value()["command"].as_str().unwrap_or_default().to_owned();
        self.folder.forget_wish(&command);
        let mut terms = permit.terms().clone();
        if terms.confinement == Confinement::None {
            terms.confinement = Confinement::Project;
        }
        let names = ["PATH", "LANG"].into_iter().chain(parchin_sandbox::toolchains::variables());
        let env = names.filter_map(|name| Some((name.into(), std::env::var(name).ok()?))).collect();
        Order { command, directory: self.project.clone(), env, terms, author, ..Order::default() }
    }

    /// Whether `folder` is its project.
    pub fn works_in(&self, folder: &Path) -> bool {
        folder.canonicalize().is_ok_and(|folder| folder == self.project)
    }

    /// Starts the sandbox or brings it up to date for `order`. If this fails, nothing has run.
    pub fn prepare(&self, order: &Order) -> Result<Prepared> {
        let (loaded, mut notes) = (self.guard.current()?, Vec::new());
        let (settings, mut slot) = (loaded.policy.sandbox.clone(), lock(&self.live));
        let is_container = backend(&settings) != Backend::Bubblewrap;
        let changes = order.terms.opened.iter().filter_map(|it| {
            if let Opening::Change(path) = it { Some(path.clone()) } else { None }
        });
        let fixed = Fixed {
            settings,
            is_read_only: is_container && order.is_read_only(),
            exempt: changes.filter(|_| is_container).collect(),
        };
        if let Some(live) = slot.clone() {
            if live.fixed.settings != fixed.settings {
                live.end("the policy's `[sandbox]` settings changed".into());
            } else if live.fixed != fixed {
                live.end(
                    "this command needs other mounts, which a running container does not allow"
                        .into(),
                );
            }
            drop(slot);
            if let Some(open) = live.prepare(self, order)? {
                return Ok(Prepared { loaded, live, open, notes });
            }
            slot = lock(&self.live);
        }
        let old = slot.take_if(|live| live.sandbox.health().is_err());
        let cause = old.and_then(|live| lock(&live.cause).clone());
        if slot.is_none() {
            if !self.folder.note_start() {
                notes.push(self.what_was_lost(cause));
            }
            self.folder.remove_abandoned();
            let started = Live::start(self, &loaded, fixed, &order.terms.opened)
                .inspect_err(|_| self.folder.forget_start())?;
            let (workspace, from) = (Some(text(&self.project)), Some(text(&loaded.working_folder)));
            loaded.store.record(
                self.author.subject(),
                &Sandboxed { workspace, from, ..happened("start", None) },
            )?;
            *slot = Some(started);
        }
        let live = slot.clone().ok_or(std::io::Error::from(std::io::ErrorKind::NotFound))?;
        drop(slot);
        let ended = || {
            std::io::Error::other(
                lock(&live.cause).clone().unwrap_or("the sandbox ended at once".into()),
            )
        };
        let open = live.prepare(self, order)?.ok_or_else(ended)?;
        Ok(Prepared { loaded, live, open, notes })
    }

    /// Runs a command, and passes its streams on until it ends or `stopper` ends it.
    pub fn run(
        &self,
        order: &Order,
        Prepared { loaded, live, open, mut notes }: Prepared,
        streams: (impl Read + Send + 'static, [&mut (dyn Write + Send); 2]),
        stopper: &Stopper,
    ) -> Result<Report> {
        let id = self.commands.fetch_add(1, Ordering::Relaxed) + 1;
        let run::Outcome { ending, news, directory, step } =
            live.run(id, order, &open, streams, stopper)?;
        notes.extend(super::explain(&ending, &live.limits));
        if live.sandbox.health().is_err() && !matches!(ending, Ending::Limit(_)) {
            let cause = lock(&live.cause).clone().unwrap_or("it was killed".into());
            notes.push(format!("the sandbox ended while this command ran: {cause}"));
        }
        let (has_failed, command) =
            (ending != Ending::Exited(0), blake3::hash(order.command.as_bytes()));
        // A command that works without something is not to raise the same question again and again.
        let may_ask = |opening: &Opening| {
            let is_first = lock(&self.refused).insert((command, opening.to_string()));
            (is_first || has_failed)
                && self.is_local()
                && !(self.is_gateway() && *opening == Opening::Outside)
        };
        let (told, wished) = explain::conclude(news, has_failed, may_ask);
        notes.extend(told);
        if !wished.is_empty() {
            self.folder.wish(&order.command, &wished)?;
        }
        loaded.note_end(&order.author, &ending, &self.project, step)?;
        Ok(Report { ending, notes, pending: None, directory })
    }

    /// Keeps the sandbox's processes from moving anything, while the host's tool of this `call` is at work.
    pub fn hold(&self, call: &str, agent: &str) {
        self.holds.hurry(agent);
        self.holds.begin(call, agent);
        if let Some(live) = self.standing() {
            live.hold_still();
            live.steps.iter().for_each(|steps| steps.recorder.give_way("/".as_ref()));
        }
    }

    /// Notes that the host's tool is about to write `paths`, so that the changes are not taken for a command's.
    pub fn expect_edits(&self, paths: Vec<PathBuf>) {
        self.standing().iter().for_each(|live| lock(&live.files).hosts.extend(paths.clone()));
    }

    /// Ends the hold of `call`, if there is one. `agent`'s other holds end soon.
    pub fn release(&self, call: &str, agent: &str) {
        let live = self.standing();
        // While the paths that the host has written are still known.
        live.iter().for_each(|live| _ = live.with_files(|files| files.sync(&live.sandbox, false)));
        self.holds.end(call);
        self.holds.hurry(agent);
        live.iter().for_each(|live| live.resume_if_due());
    }

    fn standing(&self) -> Option<Arc<Live>> {
        // While one is being started, nothing runs in it.
        self.live.try_lock().ok().and_then(|live| live.clone())
    }

    fn what_was_lost(&self, cause: Option<String>) -> String {
        let ports: Vec<_> = self.folder.ports().iter().map(u16::to_string).collect();
        self.folder.set_ports(&BTreeSet::new());
        let servers = if ports.is_empty() {
            String::new()
        } else {
            format!(", such as what listened on port {}", ports.join(" and "))
        };
        let cause = cause.unwrap_or("it was killed".into());
        format!(
            "the session's sandbox had ended ({cause}), so this ran in a new one. Whatever was running in the background \
             is gone{servers}. The project and /tmp are as they were"
        )
    }

    fn places(&self, loaded: &LoadedPolicy) -> (Places, Option<Repository>) {
        let mut found = places(&loaded.policy, &self.project, &self.folder, &self.host);
        self.agent.iter().for_each(|agent| agent.add_to(&mut found.0));
        found
    }

    /// A coding agent's host has a timeout of its own, and its builds may use the machine.
    fn limits(&self, settings: &Sandbox) -> Limits {
        let for_shell = Limits { output: u64::from(SHELL_OUTPUT_MB) << 20, ..Limits::default() };
        limits_over(settings, if self.is_gateway() { for_shell } else { Limits::NONE })
    }

    fn is_gateway(&self) -> bool {
        self.author.tool == SHELL
    }

    /// A remote caller gets neither this machine's ports nor its user's credentials.
    fn is_local(&self) -> bool {
        self.caller.name == Caller::local().name
    }

    /// Ends all that runs in it, saves what that has changed, and removes its `/tmp`.
    pub fn end(&self) {
        if let Some(live) = lock(&self.live).take() {
            live.end("the session ended".into());
            for command in live.access.commands.running() {
                command.is_running.store(false, Ordering::Relaxed);
            }
            live.with_files(|files| files.conclude(&live.sandbox, true));
            if let Some(steps) = &live.steps {
                steps.recorder.finish();
                let _ = steps.finish_jobs();
            }
        }
        self.folder.remove();
    }
}

impl Drop for SessionSandbox {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
