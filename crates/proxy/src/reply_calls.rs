//! Putting a reply's tool calls to the pipeline, and waiting for a person where it asks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parchin::model::{Ending, Hold, ModelSession, ReplyCall, ReplyVerdict, Spent};
use parchin_core::visible;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::Planting;
use crate::wire::ToolCall;
use crate::wire::calls::Notes;
use crate::wire::framework_tools::{FrameworkTools, Purpose};

/// How long a reply waits for approvals. Codex gives up on a silent stream after five minutes.
const PATIENCE: Duration = Duration::from_secs(240);

const NOT_PAGED: &str = "parchin did not run `parchin__more`. It must be the only tool called, at most 8 times in a row.";

/// What has become of a reply's calls.
#[derive(Default)]
pub(crate) struct Judged {
    /// Why each call that may not run was stopped.
    pub notes: Notes,
    /// The tool and the arguments of those that were stopped once a person had answered.
    pub rejected: Vec<(String, Value)>,
    /// The request's record, if it has been settled.
    pub spent: Option<Spent>,
    /// Calls were refused, and the agent is left with nothing to run or to wait for.
    pub is_dead_end: bool,
    /// The calls to the paging tool, which the proxy answers itself if it asks the model again.
    pub pages: Vec<ToolCall>,
}

impl Judged {
    /// Adds the reply's calls to the paging tool, which never reach the client. They may be its only calls.
    pub fn with_pages(mut self, pages: Vec<ToolCall>, are_all: bool) -> Self {
        self.notes.extend(pages.iter().map(|call| (call.id.clone(), NOT_PAGED.into())));
        // With no record, the store has failed.
        Self { is_dead_end: self.is_dead_end || (are_all && self.spent.is_some()), pages, ..self }
    }
}

/// Admits `calls`, and settles their request as `ended` says. `is_gone` says that the client has hung up, so that no
/// approval is used for nothing.
pub(crate) async fn admit(
    session: &Arc<ModelSession>,
    calls: &[ToolCall],
    framework_tools: &FrameworkTools,
    planting: Option<&Planting>,
    ended: Option<(Hold, Ending)>,
    is_gone: impl Fn() -> bool + Sync,
) -> Judged {
    let chosen = session.loaded.policy.approvals.wait_seconds;
    let patience = chosen.map_or(PATIENCE, |seconds| Duration::from_secs(seconds.into()));
    let (deadline, is_fetched) = (Instant::now() + patience, ended.is_none());
    let admit = |calls: &[ToolCall], ended| {
        let each = calls.iter().map(|it| ReplyCall {
            id: &it.id,
            tool: &it.name,
            args: &it.arguments,
            schema: framework_tools.schema_of(it),
            is_frameworks: framework_tools.purpose_of(it).is_some(),
        });
        let each: Vec<_> = each.collect();
        block_in_place(|| session.admit_reply_calls(&each, ended, is_fetched)).unwrap_or_else(
            |error| {
                let note =
                    format!("parchin could not judge this call, so it has not run: {error}.");
                (calls.iter().map(|_| ReplyVerdict::Halted(note.clone())).collect(), None)
            },
        )
    };
    let ((verdicts, spent), mut notes) = (admit(calls, ended), Notes::new());
    let (mut goes_on, mut is_halted, mut rejected) = (false, false, Vec::new());
    for (call, mut verdict) in calls.iter().zip(verdicts) {
        if let Some(planting) = planting {
            let purpose = framework_tools.purpose_of(call);
            verdict = block_in_place(|| planting.overrule(session, call, purpose, verdict));
        }
        while let ReplyVerdict::Waits(pending) = &verdict {
            let (tool, id) = (visible::line(&call.name), pending.call);
            eprintln!(
                "parchin: `{tool}` waits for you. See `parchin approvals`, then `parchin approve {id}`."
            );
            let is_gone = &is_gone;
            let pause = |time| async move {
                tokio::time::sleep(time).await;
                !is_gone()
            };
            verdict = match session.loaded.store().answered(id, Some(deadline), pause).await {
                Ok(true) if !is_gone() => admit(std::slice::from_ref(call), None).0.remove(0),
                _ => ReplyVerdict::Halted(pending.message()),
            };
            if matches!(verdict, ReplyVerdict::Stopped(_)) {
                rejected.push((call.name.clone(), call.arguments.clone()));
            }
        }
        is_halted |= matches!(verdict, ReplyVerdict::Halted(_));
        match verdict {
            ReplyVerdict::Stopped(note) | ReplyVerdict::Halted(note) => {
                drop(notes.insert(call.id.clone(), note))
            }
            // An answer beside a stopped call was written in the belief that the call would run.
            _ => goes_on |= framework_tools.purpose_of(call) != Some(Purpose::Answer),
        }
    }
    if goes_on {
        // The note takes the call's place among others, so it must say which call that was.
        for call in calls {
            notes
                .entry(call.id.clone())
                .and_modify(|note| note.insert_str(0, &format!("`{}`: ", call.name)));
        }
    }
    Judged {
        is_dead_end: !goes_on && !is_halted && !notes.is_empty(),
        notes,
        rejected,
        spent,
        pages: Vec::new(),
    }
}
