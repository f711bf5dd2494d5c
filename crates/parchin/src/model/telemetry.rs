//! What an agent's own telemetry says it did, kept in the session's timeline.
//!
//! It is only the agent's word: nothing here is judged, and tool results are not charged to the
//! ledger. A model request is charged only if the proxy has not seen one with the same usage.

use jiff::Timestamp;
use parchin_core::money::{Bill, Tier, Usage};
use parchin_core::{Caller, Verdict};
use serde::Serialize;

use super::{RequestId, Spent};
use crate::LoadedPolicy;
use crate::guard::session_key;
use crate::store::{Durability, Event, Retained, Subject, Txn};
use crate::{Guard, Result};

/// One event of an agent's telemetry, with no content.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reported {
    /// The agent, such as `codex`.
    pub agent: &'static str,
    /// The session, as the agent names it.
    #[serde(skip)]
    pub session: String,
    /// Whether the agent says that a flat-rate plan pays for its requests.
    #[serde(skip)]
    pub is_subscription: bool,
    /// When the agent says it happened.
    pub time: Timestamp,
    /// The tool concerned.
    #[serde(skip)]
    pub tool: Option<String>,
    /// The agent's id for the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// What happened.
    #[serde(flatten)]
    pub told: Told,
}

/// What an agent tells of. Each string is a word from its own vocabulary.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields are named as the agent names them")]
pub enum Told {
    /// It decided whether a tool may run.
    ToolDecision { decision: Option<String>, source: Option<String> },
    /// A tool ran.
    ToolResult { success: Option<bool>, duration_ms: Option<u64>, output_bytes: Option<u64> },
    /// Its reviewing model judged an action.
    Review { decision: Option<String>, risk: Option<String> },
    /// A model answered.
    Response { model: String, usage: Usage },
}

impl Event for Reported {
    const KIND: &'static str = "telemetry";
}

#[doc(hidden)]
impl Guard {
    /// Adds events to the timelines of the caller's sessions. One that has come before is dropped.
    pub fn record_telemetry(&self, caller: &Caller, events: &[Reported]) -> Result<()> {
        let loaded = self.current()?;
        self.store.write(Durability::Written, |txn| {
            events.iter().try_for_each(|event| loaded.note(txn, caller, event))
        })
    }
}

impl LoadedPolicy {
    fn note(&self, txn: &Txn, caller: &Caller, event: &Reported) -> Result<()> {
        let session = session_key(caller, &event.session)?;
        let mut hasher = self.store.key.hasher();
        hasher.bytes(&session).bytes(event.tool.as_deref().unwrap_or_default());
        if !txn.is_first_report(&hasher.bytes(parchin_core::json::to_raw(event).get()).finish())? {
            return Ok(());
        }
        txn.visit(self, caller, &session)?;
        match &event.told {
            Told::Response { model, usage }
                if !txn.match_report(usage.all_input(), usage.output)? =>
            {
                let mut spent = Spent {
                    request: RequestId::random()?,
                    verdict: Some(Verdict::Allow),
                    caller: caller.name.clone(),
                    policy: self.version.clone(),
                    turn: txn.session(&session)?.turn,
                    provider: event.agent.into(),
                    api: "responses".into(),
                    model: model.clone(),
                    reported: true,
                    subscription: event.is_subscription,
                    started: event.time,
                    ..Spent::default()
                };
                let notes =
                    vec!["known from the agent's telemetry, which names no tier or cache lifetime"];
                self.price(&mut spent, &Bill { notes, ..Bill::new(*usage, Tier::STANDARD) });
                txn.spend(&session, &spent, &Retained::default())
            }
            _ => txn.record(
                Subject { session: Some(&session), call: None, tool: event.tool.as_deref() },
                event,
            ),
        }
    }
}
