//! Running commands and servers in the sandbox, as the policy sets it, and on the record.
//!
//! This is where the policy meets `parchin-sandbox`: secret files are masked, parchin's own state is
//! hidden, private addresses are refused, and each start, end and connection goes into the log.

mod file_diff;
mod ports;
mod review;
#[cfg(unix)]
pub mod session;
mod spec;
mod step;
mod summary;
mod undo;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use file_diff::FileDiff;
use parchin_core::event::Sandboxed;
use parchin_core::intent::Intent;
use parchin_core::policy::{Sandbox, Server};
use parchin_core::{CallId, Caller, Verdict};
use parchin_sandbox::history::{History, Settled, Step};
pub use parchin_sandbox::{Ending, Limit, Pipes, Running, Stopper};
use parchin_sandbox::{Limits, Spec};
use parchin_text::secrets;
pub use review::Review;
use serde::{Deserialize, Serialize};
use spec::limits_over;
pub use spec::{backend, limits};
use step::Recorded;
pub use summary::{ChangeSummary, StepSummary};

use crate::LoadedPolicy;
use crate::admit::Party;
use crate::store::{Durability, Subject};
use crate::{Guard, Pending, Permit};

/// Why something did not run in the sandbox, or its changes could not be recorded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The sandbox or a snapshot failed.
    #[error(transparent)]
    Sandbox(#[from] parchin_sandbox::Error),
    /// A kill switch covers the command.
    #[error("the command has not run: {0}")]
    Refused(String),
    /// The store failed.
    #[error(transparent)]
    Guard(#[from] crate::Error),
    /// The system refused something that a session's sandbox needs.
    #[error("the session's sandbox failed: {0}")]
    Session(#[from] std::io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// The output of the gateway's shell is held in memory and screened, and the model reads a small part.
pub const SHELL_OUTPUT_MB: u32 = 8;

/// A command to run in the sandbox.
#[derive(Clone, Debug)]
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// How it is confined: the policy's settings, as the door adjusted them.
    pub settings: Sandbox,
    /// Where it starts, if that is in its workspace.
    pub directory: Option<PathBuf>,
    /// Whose doing it is.
    pub author: Author,
}

/// What the log files a sandbox's records under.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Author {
    /// The session's key in the store.
    pub session: Option<String>,
    /// The call that it serves.
    pub call: Option<CallId>,
    /// The tool, command or server.
    pub tool: String,
}

/// A command that is running.
pub struct Started {
    loaded: Arc<LoadedPolicy>,
    job: Job,
    limits: Limits,
    command: parchin_sandbox::Command,
    recording: Option<(History, Recorded)>,
}

/// How a command ended, and what became of its changes.
pub struct Report {
    /// Why it ended.
    pub ending: Ending,
    /// What its author should be told besides its output, a sentence each.
    pub notes: Vec<String>,
    /// For a prepared command that changed something: the approval that its changes wait for.
    pub pending: Option<Pending>,
    /// The folder that it ended in, if that was wanted.
    pub directory: Option<PathBuf>,
}

/// The log's record of `event`, with the `step` that it is about.
fn happened(event: &str, step: Option<&Step>) -> Sandboxed {
    let (run, changed) = step.map(|step| (step.id, step.changes().len())).unzip();
    Sandboxed { event: event.into(), run, changed, ..Sandboxed::default() }
}

impl Author {
    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject { session: self.session.as_deref(), call: self.call, tool: Some(&self.tool) }
    }
}

#[doc(hidden)]
impl Guard {
    /// Admits and starts a command that the user has typed. Only a kill switch stops it, and only that is logged.
    pub fn exec(&self, job: Job) -> Result<Started> {
        let Author { session, tool, .. } = &job.author;
        let (session, caller) = (session.as_deref().unwrap_or_default(), Caller::local());
        let (loaded, party) = (self.known(), Party::new(&caller, session, tool));
        let admission = self.store.write(Durability::Written, |txn| {
            loaded.admit_plain(txn, party, Intent::Exec, |subject, decided, _| {
                let is_stopped = decided.decision.verdict != Verdict::Allow;
                is_stopped.then(|| txn.record(subject, &decided)).transpose().map(drop)
            })
        })?;
        match admission.refusal() {
            Some(refusal) => Err(Error::Refused(refusal.reason.into())),
            None => self.start(job),
        }
    }

    /// Starts the command of a call that has a permit.
    pub fn start_sandboxed(&self, permit: &Permit, mut job: Job) -> Result<Started> {
        job.author.call = Some(permit.call());
        self.start(job)
    }

    /// Starts a command in the sandbox, and records what it changes.
    fn start(&self, job: Job) -> Result<Started> {
        let loaded = self.current()?;
        let mut spec = loaded.job_spec(&job)?;
        let Sandbox { prepare, snapshot, read_only, .. } = job.settings;
        let recording = match spec.workspace.as_ref().filter(|_| !read_only) {
            Some(workspace) if prepare || snapshot != Some(false) => {
                let history =
                    self.store.history(workspace.clone(), &spec.hide, undo::room(&job.settings))?;
                Some((history.clone(), Recorded::begin(&history, &job, &mut spec)?))
            }
            None if prepare => {
                let problem = "there is nothing to prepare without a workspace that can be written";
                return Err(parchin_sandbox::Error::Spec(problem.into()).into());
            }
            _ => None,
        };
        let limits = spec.limits;
        let started = loaded.note_start(&spec, &job.author);
        match started.and_then(|()| Ok(parchin_sandbox::start(spec)?)) {
            Ok(command) => Ok(Started { loaded, job, limits, command, recording }),
            Err(error) => {
                recording.map(|(_, recorded)| recorded.finish(&mut Vec::new()));
                let _ = self.store.record(job.author.subject(), &happened("did not start", None));
                Err(error)
            }
        }
    }

    /// Starts a stdio server in the sandbox. `folder` is where it would start without one.
    pub fn serve_sandboxed(&self, server: &Server, folder: &Path) -> Result<(Running, Pipes)> {
        let loaded = self.current()?;
        let author = Author { tool: server.name.clone(), ..Author::default() };
        let spec = loaded.server_spec(server, folder, &author)?;
        loaded.note_start(&spec, &author)?;
        Ok(parchin_sandbox::serve(spec)?)
    }
}

impl LoadedPolicy {
    /// Logs the end of a session's command, with its step if it changed anything.
    pub(crate) fn note_end(
        &self,
        author: &Author,
        ending: &Ending,
        workspace: &Path,
        step: Option<u64>,
    ) -> Result<()> {
        let (run, workspace) = (step, step.map(|_| text(workspace)));
        let ended =
            Sandboxed { ending: Some(describe(ending)), run, workspace, ..happened("end", None) };
        Ok(self.store.write(Durability::Written, |txn| {
            // Not every host tells its hooks that a command has failed.
            if let Some(call) = author.session.as_deref().zip(author.call)
                && *ending != Ending::Exited(0)
            {
                txn.note_failure(call)?;
            }
            txn.record(author.subject(), &ended)
        })?)
    }

    fn note_start(&self, spec: &Spec, author: &Author) -> Result<()> {
        let program = spec.command.first().map(|word| word.to_string_lossy()).unwrap_or_default();
        let workspace = spec.workspace.as_ref().map(|workspace| text(&workspace.path));
        let started = Sandboxed {
            program: Some(parchin_core::visible::excerpt(&secrets::redact(&program))),
            from: workspace.as_ref().map(|_| text(&self.working_folder)),
            workspace,
            ..happened("start", None)
        };
        Ok(self.store.record(author.subject(), &started)?)
    }
}

impl Job {
    fn label(&self) -> String {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        secrets::redact(&words.join(" ")).into_owned()
    }
}

impl Started {
    /// A handle that ends the command.
    pub fn stopper(&self) -> Stopper {
        self.command.stopper()
    }

    /// Passes the command's streams on until it ends, then records what it did.
    pub fn relay(
        self,
        input: impl Read + Send + 'static,
        stdout: impl Write + Send,
        stderr: impl Write + Send,
    ) -> Result<Report> {
        let Self { loaded, job, limits, command, recording } = self;
        let step = recording.as_ref().and_then(|(_, recorded)| recorded.watched());
        let parchin_sandbox::Outcome { ending, quarantined } =
            command.relay(input, Settled(step, stdout), Settled(step, stderr))?;
        let mut notes = Vec::from_iter(explain(&ending, &limits));
        let quarantined: Vec<_> = quarantined.iter().take(20).map(|path| text(path)).collect();
        if !quarantined.is_empty() {
            notes.push(format!(
                "the command made files that programs outside the sandbox would obey, so they were \
                 renamed: {}",
                quarantined.join(", ")
            ));
        }
        let (history, recording) = recording.unzip();
        let run = recording.and_then(|recorded| recorded.finish(&mut notes));
        let ended = Sandboxed {
            ending: Some(describe(&ending)),
            quarantined,
            ..happened("end", run.as_ref())
        };
        loaded.store.record(job.author.subject(), &ended)?;
        let mut pending = None;
        match history.zip(run).filter(|_| job.settings.prepare) {
            Some((history, run)) if matches!(ending, Ending::Exited(_)) => {
                pending = Some(loaded.ask_to_apply(&job, &history, &run)?);
            }
            Some(_) => notes.push("it worked on a copy, so nothing was changed".into()),
            None => {}
        }
        Ok(Report { ending, notes, pending, directory: None })
    }
}

fn describe(ending: &Ending) -> String {
    match ending {
        Ending::Exited(status) => format!("exit {status}"),
        Ending::Limit(limit) => format!("{limit} limit"),
        Ending::Uncovered(_) => "uncovered".into(),
        Ending::Stopped => "stopped".into(),
    }
}

/// The status that stands for `ending`.
pub fn status(ending: &Ending) -> u8 {
    match ending {
        Ending::Exited(status) => u8::try_from(*status).unwrap_or(u8::MAX),
        Ending::Limit(Limit::Time) => 124,
        Ending::Limit(_) | Ending::Uncovered(_) | Ending::Stopped => 137,
    }
}

/// Why a sandbox was ended, and what to do about it, unless it ended by itself.
pub fn explain(ending: &Ending, limits: &Limits) -> Option<String> {
    match ending {
        Ending::Exited(_) | Ending::Stopped => None,
        Ending::Uncovered(path) => Some(format!(
            "the sandbox was ended because {path:?} was replaced, which took its cover off; start \
             it again"
        )),
        Ending::Limit(limit) => {
            let key = match limit {
                Limit::Time => "seconds",
                Limit::Cpu => "cpu_seconds",
                Limit::Memory => "memory_mb",
                Limit::Processes => "processes",
                Limit::Disk => "disk_mb",
                Limit::Output => "output_mb",
            };
            let value = limits.describe(*limit);
            Some(format!(
                "the sandbox was ended at its {limit} limit ({value}); the policy's \
                 `sandbox.{key}` sets it"
            ))
        }
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
