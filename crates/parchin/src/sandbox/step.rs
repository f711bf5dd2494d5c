//! How the changes of a single command are recorded, which depends on what its sandbox can tell.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use parchin_sandbox::history::{History, Preparation, Recorder, Recording, Step, Watched};
use parchin_sandbox::oversight::{Answer, Attempt, Overseer, Who, is_overseen};
use parchin_sandbox::{Error, Spec};

use super::Job;

pub(super) enum Recorded {
    Watched(Arc<Keeper>),
    Unwatched(Box<Recording>),
    Prepared(Box<Preparation>),
}

/// Lets a command change the workspace only as far as that can be taken back.
pub(super) struct Keeper {
    step: Watched,
    workspace: PathBuf,
    /// Why the first change was refused.
    refusal: Mutex<Option<Error>>,
}

impl Recorded {
    /// Begins the step of `job` in `history`, and sets up `spec` for that.
    pub fn begin(history: &History, job: &Job, spec: &mut Spec) -> Result<Self, Error> {
        let (label, session) = (job.label(), job.author.session.as_deref());
        Ok(if job.settings.prepare {
            let preparation = history.prepare(&label, session)?;
            spec.workspace = Some(preparation.workspace());
            Self::Prepared(preparation.into())
        } else if is_overseen(&spec.backend) {
            let step = Recorder::start()?.watch(history.begin(&label, session));
            let keeper = Arc::new(Keeper {
                step,
                workspace: history.workspace().into(),
                refusal: Mutex::default(),
            });
            spec.overseer = Some(Arc::clone(&keeper) as _);
            Self::Watched(keeper)
        } else {
            let recording = history.begin_unwatched(&label, session)?;
            spec.read.extend(recording.too_large_files());
            Self::Unwatched(recording.into())
        })
    }

    pub fn watched(&self) -> Option<&Watched> {
        if let Self::Watched(keeper) = self { Some(&keeper.step) } else { None }
    }

    /// Returns the step, if it has changed anything, and adds what its author should know to `notes`.
    pub fn finish(self, notes: &mut Vec<String>) -> Option<Step> {
        let finished = match self {
            Self::Watched(keeper) => {
                let refusal = keeper.refusal.lock().unwrap_or_else(PoisonError::into_inner).take();
                notes.extend(refusal.map(|error| {
                    format!(
                        "a change was refused, since it could not have been taken back: {error}. Raise \
                         `sandbox.undo_mb`, or do without undo with `--no-snapshot`"
                    )
                }));
                keeper.step.finish()
            }
            Self::Unwatched(recording) => recording.finish(),
            Self::Prepared(preparation) => preparation.finish(),
        };
        finished.unwrap_or_else(|error| {
            notes.push(format!(
                "the command ran, but not all its changes could be recorded: {error}"
            ));
            None
        })
    }
}

impl Overseer for Keeper {
    fn answer(&self, attempt: Attempt, _: Who) -> Answer {
        let is_inside = |path: &&PathBuf| path.starts_with(&self.workspace);
        // The workspace is a mount of its own, so the kernel refuses to move or link a file across its edge.
        if !attempt.paths().iter().all(is_inside) {
            return Answer::Proceed;
        }
        self.step.allow(&attempt, |_| false).unwrap_or_else(|error| {
            self.refusal.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            Answer::Refuse
        })
    }
}
