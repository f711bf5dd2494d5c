//! Recorded changes as a diff for each file, with secrets redacted as they are in a question.

use std::time::{Duration, Instant};

use parchin_sandbox::history::{Change, History};
use parchin_text::secrets;
use serde::Serialize;
use similar::TextDiff;

use super::ChangeSummary;

/// Past either of these, the remaining files are only named.
const MAX_BYTES: usize = 4 << 20;
const MAX_TIME: Duration = Duration::from_secs(5);

/// What became of one path. Its texts are the agent's: escape them.
#[derive(Serialize, schemars::JsonSchema)]
pub struct FileDiff {
    /// The path, and its line counts.
    #[serde(flatten)]
    pub summary: ChangeSummary,
    /// What it was and is, such as `file 644 -> file 755`.
    pub kind: Option<String>,
    /// The hunks of a unified diff, without secrets.
    pub diff: Option<String>,
    /// Why its lines are not shown.
    pub not_shown: Option<&'static str>,
}

impl FileDiff {
    /// The diffs of `changes`, which are `history`'s.
    pub fn of(history: &History, changes: &[Change]) -> Vec<Self> {
        let (deadline, mut bytes) = (Instant::now() + MAX_TIME, 0);
        let describe = |(change, summary): (&Change, ChangeSummary)| {
            if bytes > MAX_BYTES || Instant::now() > deadline {
                let not_shown = Some("the diff is too long: open this file by itself");
                return Self { summary, kind: None, diff: None, not_shown };
            }
            let hunks = history.texts(change).and_then(|texts| hunks(&texts, deadline));
            let (not_shown, diff) = (hunks.as_ref().err().copied(), hunks.ok());
            bytes += diff.as_ref().map_or(0, String::len);
            Self { summary, kind: kind(history, change), diff, not_shown }
        };
        changes.iter().zip(ChangeSummary::of(history, changes)).map(describe).collect()
    }
}

/// Both texts are redacted whole, because a hunk may show only the middle of a key.
fn hunks([before, after]: &[String; 2], deadline: Instant) -> Result<String, &'static str> {
    let (old, new) = (secrets::redact(before), secrets::redact_for_review(after, before));
    if old == new && before != after {
        return Err("only a secret in it has changed");
    }
    Ok(TextDiff::configure().deadline(deadline).diff_lines(&old, &new).unified_diff().to_string())
}

/// The history's own diff gives this in brackets, after the verb and the escaped name.
fn kind(history: &History, change: &Change) -> Option<String> {
    let diff = history.diff(std::slice::from_ref(change), usize::MAX)?;
    let start = format!("{} {} (", change.verb(), change.path().to_string_lossy().escape_debug());
    let kind = diff.lines().next()?.strip_prefix(&start)?.strip_suffix(')')?;
    Some(secrets::redact(kind).into())
}
