//! Putting a reply's tool calls, and a request's provider-run tools, to the pipeline.

use std::time::{Duration, Instant};

use bytes::Bytes;
use parchin::model::{Hearing, Judgement};
use parchin::store::ApprovalState;
use parchin_core::policy::ToolCalls;
use parchin_core::visible;
use serde_json::Value;
use tokio::task::block_in_place;

use crate::door::Arrival;
use crate::problem::Problem;
use crate::wire::calls::{self, Notes};
use crate::wire::{Request, ToolCall};

/// How long a reply waits for approvals. Codex gives up on a silent stream after five minutes.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(100);

impl Arrival {
    pub fn observes(&self) -> bool {
        self.upstream.tools == ToolCalls::Observe
    }

    pub fn hearing(&self, session: &str) -> Hearing {
        Hearing {
            payer: self.payer.clone(),
            session: session.into(),
            trace: self.trace,
            observes: self.observes(),
            may_have_hooks: self.is_coding_agent,
            is_fetched: false,
        }
    }

    /// Takes out the provider-run tools that the policy does not allow, and answers for the calls
    /// that were stopped in the reply that the request continues.
    pub fn vet(&self, request: &mut Request) -> Result<(), Problem> {
        let (guard, hosted) = (&self.proxy.guard, request.hosted_tools());
        if hosted.is_empty() && request.previous().is_none() {
            return Ok(());
        }
        block_in_place(|| {
            let previous = request.previous().map(crate::wire::label);
            let (session, stopped) = guard.continuation(&self.payer, previous.as_deref())?;
            request.answer_calls(&stopped, "parchin did not let this call run.");
            for tool in hosted {
                if !guard.allows_hosted(&self.hearing(&session), &tool)? {
                    request.withhold(&tool);
                }
            }
            Ok(())
        })
    }

    /// What to show in place of each call that may not run. `is_gone` says that the client has
    /// hung up, so that an approval is not used up for nothing.
    pub async fn judge(
        &self,
        hearing: &Hearing,
        calls: &[ToolCall],
        is_gone: impl Fn() -> bool,
    ) -> Notes {
        let guard = &self.proxy.guard;
        let patience = guard
            .policy()
            .approvals
            .wait_seconds
            .map_or(PATIENCE, |seconds| Duration::from_secs(seconds.into()));
        let (deadline, mut notes) = (Instant::now() + patience, Notes::new());
        for call in calls {
            let heard =
                parchin::model::ToolCall { id: &call.id, tool: &call.name, args: &call.arguments };
            let note = loop {
                let pending = match block_in_place(|| guard.hear(hearing, heard)) {
                    Ok(Judgement::Runs) => break None,
                    Ok(Judgement::Stopped(note)) => break Some(note),
                    Ok(Judgement::Waits(pending)) => pending,
                    Err(error) => {
                        break Some(format!(
                            "parchin could not judge this call, so it has not run: {error}."
                        ));
                    }
                };
                let (tool, id) = (visible::line(&call.name), pending.call);
                eprintln!(
                    "parchin: `{tool}` waits for you. See `parchin approvals`, then `parchin approve {id}`."
                );
                let is_open = || {
                    matches!(
                        block_in_place(|| guard.store().approval_state(id)),
                        Ok(ApprovalState::Pending)
                    )
                };
                while Instant::now() < deadline && !is_gone() && is_open() {
                    tokio::time::sleep(POLL).await;
                }
                if Instant::now() >= deadline || is_gone() {
                    break Some(pending.message());
                }
            };
            notes.extend(note.map(|note| (call.id.clone(), note)));
        }
        notes
    }
}

/// An unstreamed reply, with its stopped calls replaced.
pub(crate) fn amend(body: Bytes, mut reply: Value, notes: &Notes) -> Bytes {
    if notes.is_empty() {
        return body;
    }
    calls::stop_in_reply(&mut reply, notes);
    reply.to_string().into()
}
