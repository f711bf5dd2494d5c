//! Asking a person about what the sandbox has refused to a whole agent.
//!
//! Nothing waits for the answer: the attempt fails, and the model is told that it may try again. An opening that
//! a grant can hold takes effect through that grant. Any other is given to the agent for one use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parchin_core::coding::{Fact, Opening, Survey};
use parchin_core::intent::Intent;
use parchin_core::{Call, CallId, Verdict};
use serde_json::json;

use super::super::AGENT_TOOL;
use super::super::command::{News, add};
use super::WholeAgent;
use crate::admit::Party;
use crate::store::{ApprovalState, Durability};
use crate::surveyed::Surveyed;
use crate::{Admission, Request};

#[derive(Default)]
pub(super) struct Questions {
    waiting: BTreeMap<Opening, CallId>,
    /// What a person has said no to, and how the model is told so. It is not asked about again.
    rejected: BTreeMap<Opening, String>,
    /// The waiting questions that the model has heard of.
    told: BTreeSet<CallId>,
    /// What the model has yet to be told.
    notes: Vec<String>,
}

impl Questions {
    /// Asks about what has been refused, and keeps the notes for the model.
    pub fn take_in(&mut self, News { refused, missed, notes }: News, agent: &WholeAgent) {
        notes.into_iter().for_each(|note| add(&mut self.notes, note));
        // Programs try the others in passing. Nothing can leave this sandbox, or keep a secret from the model.
        let unseen = missed.into_iter().map(|it| it.0).filter(|it| matches!(it, Opening::Read(_)));
        for opening in refused.into_iter().chain(unseen) {
            let refusal = format!("the sandbox did not let the agent {opening}");
            let outcome = match self.rejected.get(&opening) {
                Some(reason) => Some(reason.clone()),
                None if agent.live.access.is_provider(&opening) => Some(
                    "a model is reached only through the address in OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
                        .into(),
                ),
                None if !agent.command.is_running() => Some("the run is over".into()),
                None if self.waiting.contains_key(&opening) => {
                    self.told.remove(&self.waiting[&opening]);
                    None
                }
                None => self.ask(opening, agent),
            };
            outcome.into_iter().for_each(|why| add(&mut self.notes, format!("{refusal}: {why}")));
        }
    }

    /// Acts on the answers that have been given.
    pub fn take_answers(&mut self, agent: &WholeAgent) {
        let store = agent.live.access.loaded.store();
        for (opening, id) in self.waiting.clone() {
            match store.approval_state(id) {
                Ok(ApprovalState::Pending) | Err(_) => continue,
                Ok(ApprovalState::Gone) => _ = self.waiting.remove(&opening),
                Ok(ApprovalState::Answered) => {
                    self.waiting.remove(&opening);
                    let note = match self.ask(opening.clone(), agent) {
                        Some(why) => {
                            self.rejected.insert(opening.clone(), why.clone());
                            format!("the agent may not {opening}: {why}")
                        }
                        None => format!("the user has allowed the agent to {opening}"),
                    };
                    add(&mut self.notes, note);
                }
            }
            self.told.remove(&id);
        }
    }

    /// Puts `opening` to the pipeline. Returns why it stays closed, unless it is open now or a person is being asked.
    fn ask(&mut self, opening: Opening, agent: &WholeAgent) -> Option<String> {
        match admit(&opening, agent) {
            Ok(Admission::Permit(_)) if opening.grant().is_none() => {
                let seconds = agent.live.access.loaded.policy.approvals.expire_seconds;
                agent.command.approved.add(opening, Duration::from_secs(seconds.into()));
            }
            Ok(Admission::Permit(_)) => {}
            Ok(Admission::Pending(pending)) => _ = self.waiting.insert(opening, pending.call),
            Ok(Admission::Refusal(refusal)) => {
                return Some(refusal.decision.reason.trim_end_matches('.').into());
            }
            Err(error) => return Some(format!("the user could not be asked ({error})")),
        }
        None
    }

    /// The questions that nobody has answered yet.
    pub fn waiting(&self) -> Vec<(CallId, Opening)> {
        self.waiting.iter().map(|(opening, id)| (*id, opening.clone())).collect()
    }

    /// What the model has not heard yet.
    pub fn tell_model(&mut self) -> Vec<String> {
        let new = self.waiting.iter().filter(|(_, id)| self.told.insert(**id));
        let asked = new.map(|(opening, id)| {
            format!(
                "the sandbox did not let the agent {opening}. If that is needed, ask the user to run \
                 `parchin approve {id}` in another terminal, and then try again"
            )
        });
        std::mem::take(&mut self.notes).into_iter().chain(asked).collect()
    }

    /// What the person is told when the agent has ended.
    pub fn close(&mut self) -> Vec<String> {
        let unanswered = self.waiting.iter().map(|(opening, id)| match opening.grant() {
            Some(_) => format!(
                "the sandbox did not let the agent {opening}. To allow that in later runs, run \
                 `parchin approve --remember {id}`"
            ),
            None => format!("the sandbox did not let the agent {opening}"),
        });
        std::mem::take(&mut self.notes).into_iter().chain(unanswered).collect()
    }
}

/// The verdict on `opening`, which the `coding` gate gives as it would for a command that needs it.
fn admit(opening: &Opening, agent: &WholeAgent) -> crate::Result<Admission<CallId>> {
    let (caller, key) = (&agent.session.caller, agent.order.author.session.as_deref());
    let key = key.unwrap_or_default();
    let loaded = agent.session.guard.policy_for(key)?;
    let args =
        json!({"agent": agent.session.agent.as_ref().map(|it| &it.name), "opening": opening});
    let call = Call::new(parchin_core::Caller::of_key(key).1, AGENT_TOOL, args);
    let survey = Survey {
        facts: vec![Fact::Need(opening.clone(), None)],
        folder: agent.project().into(),
        is_command: true,
        ..Survey::default()
    };
    let decision = Surveyed::new(&loaded, &call, survey)?.decision;
    let decision = decision.by_gate(parchin_core::GateId::Coding);
    let binding = loaded.store.key.hasher().bytes("opening").parsed(call.args.value()).finish();
    let request = Request::new(&call, &[], decision.clone());
    let party = Party {
        binding: Some(&binding),
        request: Some(&request),
        ..Party::new(caller, key, AGENT_TOOL)
    };
    loaded.store.write(Durability::Synced, |txn| {
        // A yes has made a grant by now, so only the answer's own verdict uses the answer up.
        let is_answered =
            txn.matching_approval(key, &binding)?.is_some_and(|it| it.answer.is_some());
        let decision = match decision.verdict {
            Verdict::Allow if is_answered => parchin_core::Decision::ask(opening.to_string()),
            _ => decision.clone(),
        };
        loaded.admit_plain(txn, party, Intent::Open(&decision), |subject, decided, _| {
            txn.record(subject, &decided)
        })
    })
}
