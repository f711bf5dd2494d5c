//! Recording each command of a session as a step, for `parchin undo`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parchin_core::coding::Opening;
use parchin_sandbox::Error;
use parchin_sandbox::history::{Claim, History, Recorder, Recording, Watched};
use parchin_sandbox::lasting::Lasting;
use parchin_sandbox::oversight::{Answer, Attempt, Failure};

use super::command::Command;
use super::covers::Laid;
use super::files::Files;
use super::lock;

/// What a container's jobs change between two commands is recorded under this name.
const JOBS: &str = "jobs in the background";

/// The project's history, as one session writes to it.
pub(super) struct Steps {
    history: History,
    session: String,
    pub recorder: Recorder,
}

impl Steps {
    pub fn new(history: History, session: String) -> Result<Self, Error> {
        Ok(Self { history, session, recorder: Recorder::start()? })
    }

    /// Begins the step of a command whose attempts are reported.
    pub fn watch(&self, label: &str) -> Watched {
        self.recorder.watch(self.history.begin(label, Some(&self.session)))
    }

    /// Has a command's further attempts recorded in a new step, and returns the `step` so far.
    pub fn split(&self, step: &Watched, label: &str) -> Watched {
        step.split(self.history.begin(label, Some(&self.session)))
    }

    /// Lists the steps that begin from now on under `prompt`.
    pub fn begin_turn(&self, prompt: &str) -> Result<(), Error> {
        self.history.begin_turn(&self.session, prompt)
    }

    /// Begins the step of a command in a container, which shows the project and may show other writable `roots`.
    pub fn begin_unwatched(&self, label: &str, roots: &[PathBuf]) -> Result<Recording, Error> {
        self.finish_jobs()?;
        let mut recording = self.history.begin_unwatched(label, Some(&self.session))?;
        let mut others = roots.iter().filter(|it| !it.starts_with(self.history.workspace()));
        others
            .try_for_each(|root| recording.claim(root, Claim::Replace, &|_| true))
            .map(|()| recording)
    }

    /// Until the next command, what changes may be the doing of a container's jobs.
    pub fn begin_jobs(&self, sandbox: &Lasting, roots: &[PathBuf]) -> Result<(), Error> {
        match sandbox.has_jobs() {
            Some(true) => {
                self.history.suspend(self.begin_unwatched(JOBS, roots)?, &self.session, JOBS)
            }
            _ => Ok(()),
        }
    }

    pub fn finish_jobs(&self) -> Result<(), Error> {
        self.history.resume(&self.session, JOBS)?.map(Recording::finish).transpose().map(drop)
    }

    /// The files of which no copy can be kept. A container has to be given them read-only.
    pub fn too_large_files(&self, roots: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
        let recording = self.begin_unwatched(JOBS, roots)?;
        let files = recording.too_large_files();
        recording.finish().map(|_| files)
    }
}

impl Files {
    pub fn writable_roots(&self) -> Vec<PathBuf> {
        self.covers
            .roots
            .iter()
            .filter(|(_, writable)| **writable)
            .map(|(root, _)| root.clone())
            .collect()
    }

    /// Saves what a permitted `attempt` is about to change, and refuses it if that cannot be done.
    pub fn keep(&self, attempt: &Attempt, command: &Arc<Command>) -> Answer {
        let is_work = |path: &&PathBuf| {
            let is_writable = self.covers.root_of(path).is_some_and(|(_, writable)| writable);
            (is_writable || self.awaited.contains(*path))
                && !matches!(self.covers.over(path), Some((_, Laid::Layer)))
        };
        let paths = attempt.paths();
        let Some(step) = command.step.as_ref().filter(|_| paths.iter().all(is_work)) else {
            return Answer::Proceed;
        };
        *lock(&command.changed) = Some(Instant::now());
        let covers = paths.iter().flat_map(|path| self.covers.under(path));
        let secrets =
            covers.filter(|(_, laid)| matches!(laid, Laid::Mask(..) | Laid::Hidden | Laid::Itself));
        secrets.for_each(|(path, _)| step.note_secret(path));
        let may_lose = |path: &Path| command.had(&Opening::Discard(path.into()));
        step.allow(attempt, may_lose).unwrap_or_else(|error| {
            let (path, answer) = match error {
                Error::TooLarge(path) => (path, Answer::Refuse),
                error => {
                    self.commands
                        .note(Some(command), format!("undo could not keep a copy: {error}"));
                    (paths[0].clone(), Answer::Fail(Failure::NoSpace))
                }
            };
            self.commands.refuse(Some(command), Opening::Discard(path));
            answer
        })
    }
}
