//! A step as a person reviews it, on the command line and in the console.

use jiff::Timestamp;
use parchin_core::Caller;
use parchin_sandbox::history::{Change, History, State, Step};
use serde::Serialize;

/// Counting the lines of more files would keep a list waiting.
const MAX_COUNTED: usize = 200;

/// One step. Its texts are the agent's: escape them.
#[derive(Serialize, schemars::JsonSchema)]
pub struct StepSummary {
    /// Its number.
    pub run: u64,
    /// When it began.
    pub time: Timestamp,
    /// Where it stands: `applied`, `partly-undone`, `undone`, `kept`, `undoing`, `unfinished`, `prepared` or `damaged`.
    #[schemars(with = "String")]
    pub state: State,
    /// The command or the tool.
    pub command: String,
    /// The session, by the name that its host gave it.
    pub session: Option<String>,
    /// How the prompt that led to it began.
    pub prompt: Option<String>,
    /// When that was typed, which tells two turns with the same prompt apart.
    pub prompt_time: Option<Timestamp>,
    /// Why some of its changes may be someone else's.
    pub doubt: Option<String>,
    /// What it changed.
    pub changes: Vec<ChangeSummary>,
}

/// One path that a step changed.
#[derive(Serialize, schemars::JsonSchema)]
pub struct ChangeSummary {
    /// The path, from the workspace if it lies in there.
    pub path: String,
    /// What a person calls it, such as `branch main`. Folders and git's bookkeeping have no name.
    pub name: Option<String>,
    /// `created`, `deleted` or `modified`.
    pub change: &'static str,
    /// The lines added to a text file.
    pub added: Option<usize>,
    /// The lines removed from it.
    pub removed: Option<usize>,
}

impl StepSummary {
    /// Sums up `step`, which is one of `history`'s.
    pub fn new(history: &History, step: &Step) -> Self {
        let (origin, time) = (&step.origin, |time| Timestamp::try_from(time).unwrap_or_default());
        Self {
            run: step.id,
            time: time(origin.time),
            state: step.state,
            command: origin.label.clone(),
            session: origin.session.as_deref().map(|key| Caller::of_key(key).1),
            prompt: origin.turn.as_ref().map(|it| it.prompt.clone()),
            prompt_time: origin.turn.as_ref().map(|it| time(it.time)),
            doubt: step.doubt().map(|it| it.to_string()),
            changes: ChangeSummary::of(history, &step.changes()),
        }
    }
}

impl ChangeSummary {
    /// Sums up `changes`, which are `history`'s.
    pub fn of(history: &History, changes: &[Change]) -> Vec<Self> {
        let summary = |(rank, change): (usize, &Change)| {
            let (added, removed) =
                (rank < MAX_COUNTED).then(|| history.lines(change)).flatten().unzip();
            let (path, name) =
                (super::text(change.path()), change.is_notable().then(|| change.name()));
            Self { path, name, change: change.verb(), added, removed }
        };
        changes.iter().enumerate().map(summary).collect()
    }
}
