//! The page of what agents have changed, and taking that back.
//!
//! A request never supplies a path. The folder and the file that it names are looked up among those on record, and
//! only what is found there is used.

use std::path::{Path, PathBuf};

use parchin::sandbox::{ChangeSummary, FileDiff, StepSummary};
use parchin::{Error, Result};
use parchin_sandbox::Error as HistoryError;
use parchin_sandbox::history::{self, History, Selection, Undone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;
use crate::list::{self, Order};

const MOST_STEPS: u32 = 30;
const MOST_FILES_OF_A_STEP: usize = 20;
const MOST_FILES: usize = 500;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Projects {
    /// The folders that have a history.
    projects: Vec<String>,
}

/// Which page of the steps to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StepSearch {
    /// One of the folders that have a history.
    project: String,
    /// Words that the step's command, prompt, session or files must hold.
    q: Option<String>,
    /// Only steps in this state, such as `undone`.
    state: Option<String>,
    #[serde(default)]
    order: Order,
    /// How many to skip.
    offset: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Steps {
    /// Up to 30.
    steps: Vec<StepRow>,
    /// How many match.
    total: usize,
    /// Whether there is an undo to take back.
    can_redo: bool,
}

/// A step, with up to 20 of its files.
#[derive(Serialize, JsonSchema)]
struct StepRow {
    #[serde(flatten)]
    step: StepSummary,
    /// How many more files it changed.
    more_files: usize,
}

/// Some steps, or what they did to one file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chosen {
    /// One of the folders that have a history.
    project: String,
    /// The step's number.
    step: u64,
    /// Which other steps go with it.
    #[serde(default)]
    span: Span,
    /// Only this path, as the steps list it.
    file: Option<String>,
}

/// The step alone, all that followed the same prompt, or all of the same session.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Span {
    #[default]
    Step,
    Turn,
    Session,
}

/// How far an undo may go. `doubts` takes back changes that may be someone else's. `force` also overwrites later
/// changes, and goes on without what has no copy.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consent {
    Doubts,
    Force,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UndoRequest {
    /// What to take back.
    changes: Chosen,
    /// Without it, the undo stops at any doubt.
    consent: Option<Consent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RedoRequest {
    /// One of the folders that have a history.
    project: String,
    /// Without it, the redo stops at any doubt.
    consent: Option<Consent>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Diff {
    /// Up to 500.
    files: Vec<FileDiff>,
    /// How many more changed.
    more_files: usize,
}

/// What came of an undo, a redo or a keep.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub(crate) enum UndoOutcome {
    /// It was carried out.
    Done {
        /// The number of the step that records it.
        run: u64,
        /// The steps that it was about.
        steps: Vec<u64>,
        /// The paths that it left as they were, because they have no copy.
        left: Vec<String>,
    },
    /// It was not carried out.
    Stopped {
        /// Why.
        reason: String,
        /// The paths that are in its way.
        files: Vec<String>,
        /// The consent that would get past them, if any would.
        needs: Option<Consent>,
    },
}

impl Console {
    pub(crate) fn projects(&self) -> Projects {
        Projects { projects: self.folders().iter().map(|it| text(it)).collect() }
    }

    pub(crate) fn steps(&self, search: &StepSearch) -> Result<Steps> {
        let history = self.history(&search.project)?;
        let all = history.steps().map_err(failure)?;
        let state = |step: &history::Step| serde_json::json!(step.state);
        let has_words = |step: &history::Step| {
            let origin = &step.origin;
            let texts = [
                Some(&origin.label),
                origin.session.as_ref(),
                origin.turn.as_ref().map(|it| &it.prompt),
            ];
            let files: Vec<_> = step.changes().iter().map(|change| text(change.path())).collect();
            list::has_words(search.q.as_deref(), texts.into_iter().flatten().chain(&files))
        };
        let oldest_first = all.iter().rev();
        let found: Vec<_> = oldest_first
            .filter(|step| search.state.as_deref().is_none_or(|wanted| state(step) == wanted))
            .filter(|step| search.q.is_none() || has_words(step))
            .collect();
        let row = |step| {
            let mut step = StepSummary::new(&history, step);
            let more_files =
                keep_notable(&mut step.changes, MOST_FILES_OF_A_STEP, |it: &ChangeSummary| {
                    it.name.is_some()
                });
            StepRow { step, more_files }
        };
        let (total, page) =
            (found.len(), list::page(search.order, search.offset, Some(MOST_STEPS)));
        let steps = list::cut(found, page).into_iter().map(row).collect();
        Ok(Steps { steps, total, can_redo: all.iter().any(|step| state(step) == "undoing") })
    }

    pub(crate) fn diff(&self, chosen: &Chosen) -> Result<Diff> {
        let (history, selection) = self.select(chosen)?;
        let mut changes = history.changes(&selection).map_err(failure)?;
        let more_files = keep_notable(&mut changes, MOST_FILES, history::Change::is_notable);
        Ok(Diff { files: FileDiff::of(&history, &changes), more_files })
    }

    pub(crate) fn undo(&self, by: &str, request: &UndoRequest) -> Result<UndoOutcome> {
        let (history, selection) = self.select(&request.changes)?;
        self.conclude(&history, by, history.undo(&selection, consent(request.consent)))
    }

    pub(crate) fn redo(&self, by: &str, request: &RedoRequest) -> Result<UndoOutcome> {
        let history = self.history(&request.project)?;
        self.conclude(&history, by, history.redo(consent(request.consent)))
    }

    pub(crate) fn keep(&self, by: &str, chosen: &Chosen) -> Result<UndoOutcome> {
        let (history, selection) = self.select(chosen)?;
        self.conclude(&history, by, history.keep(&selection))
    }

    /// A folder that has been replaced by a link is no longer the one whose history was kept.
    fn folders(&self) -> Vec<PathBuf> {
        let mut folders = self.store.workspaces();
        folders.retain(|folder| folder.canonicalize().is_ok_and(|real| real == *folder));
        folders.sort();
        folders
    }

    fn history(&self, project: &str) -> Result<History> {
        let folder = self.folders().into_iter().find(|folder| text(folder) == project);
        let missing = "no agent or sandboxed command has changed that folder";
        let folder = folder.ok_or_else(|| Error::NotInHistory(missing.into()))?;
        self.store.history_in(&folder).map_err(|error| Error::History(error.to_string()))
    }

    fn select(&self, chosen: &Chosen) -> Result<(History, Selection)> {
        let history = self.history(&chosen.project)?;
        let steps = history.steps().map_err(failure)?;
        if !steps.iter().any(|step| step.id == chosen.step) {
            return Err(Error::NotInHistory(format!("no step {} is on record", chosen.step)));
        }
        let recorded = |file: &String| {
            let mut changes = steps.iter().flat_map(history::Step::changes);
            let change = changes.find(|change| text(change.path()) == *file);
            let missing = || Error::NotInHistory("no step has changed that file".into());
            change.map(|change| history.workspace().join(change.path())).ok_or_else(missing)
        };
        let files = chosen.file.iter().map(recorded).collect::<Result<_>>()?;
        let span = match chosen.span {
            Span::Step => history::Span::Step,
            Span::Turn => history::Span::Turn,
            Span::Session => history::Span::Session,
        };
        Ok((history, Selection { step: Some(chosen.step), span, files }))
    }

    fn conclude(
        &self,
        history: &History,
        by: &str,
        undone: Result<Undone, HistoryError>,
    ) -> Result<UndoOutcome> {
        let texts = |paths: &[PathBuf]| paths.iter().map(|it| text(it)).collect();
        let (reason, files, needs) = match undone {
            Ok(undone) => {
                // A full disk is a likely reason to undo, and the files are back by now.
                if let Err(error) = self.store.note_undo(history, &undone, by) {
                    eprintln!("parchin: an undo by {by} is not in the log: {error}");
                }
                let steps = undone.steps.iter().map(|step| step.id).collect();
                let (run, left) = (undone.undo.id, texts(&undone.left));
                return Ok(UndoOutcome::Done { run, steps, left });
            }
            Err(HistoryError::Conflict { paths, can_force: true }) => {
                ("these files have changed since".into(), paths, Some(Consent::Force))
            }
            Err(HistoryError::Conflict { paths, .. }) => {
                ("something is in the way of these files: move it first".into(), paths, None)
            }
            Err(HistoryError::Unsure(doubt, paths)) => (
                format!("parchin cannot tell whether the step alone changed these files: {doubt}"),
                paths,
                Some(Consent::Doubts),
            ),
            Err(HistoryError::NoCopy(paths)) => {
                ("there is no whole copy of these files".into(), paths, Some(Consent::Force))
            }
            Err(HistoryError::Damaged(step)) => {
                (format!("the record of step {step} is damaged"), Vec::new(), Some(Consent::Force))
            }
            Err(HistoryError::History(reason)) => (reason, Vec::new(), None),
            Err(error) => return Err(failure(error)),
        };
        Ok(UndoOutcome::Stopped { reason, files: texts(&files), needs })
    }
}

/// Drops folders and git's bookkeeping, unless there is nothing else, and then all past `most`. Returns how many were
/// past it.
fn keep_notable<T>(changes: &mut Vec<T>, most: usize, is_notable: fn(&T) -> bool) -> usize {
    if changes.iter().any(is_notable) {
        changes.retain(is_notable);
    }
    changes.drain(most.min(changes.len())..).count()
}

fn consent(given: Option<Consent>) -> history::Consent {
    match given {
        None => history::Consent::None,
        Some(Consent::Doubts) => history::Consent::Doubts,
        Some(Consent::Force) => history::Consent::Force,
    }
}

fn failure(error: HistoryError) -> Error {
    match error {
        HistoryError::Damaged(_) => Error::NotInHistory(error.to_string()),
        error => Error::History(error.to_string()),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
