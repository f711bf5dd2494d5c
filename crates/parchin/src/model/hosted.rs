//! Whether a request may offer the model a tool that the provider runs.
//!
//! Nobody can be asked about such a tool's calls, so the policy must let it run unasked. A coding agent
//! whose hooks are live has its web search with no declaration, as it has its other built-in tools.

use parchin_core::event::Decided;
use parchin_core::intent::Intent;
use parchin_core::policy::WEB_SEARCH;
use parchin_core::state::State;
use parchin_core::{CallId, Decision, GateId, Verdict};
use serde_json::Value;

use super::ModelSession;
use crate::Result;
use crate::admit::Party;
use crate::store::{Durability, Txn};

/// The tokens that a coding agent's web search is taken to bring in, unless the policy says. Holding a
/// whole context window for each would leave no room for a search under an everyday cap.
const SEARCH_TOKENS: u64 = 30_000;

/// The verdict on a tool that the provider runs.
#[derive(Debug)]
pub enum HostedAdmission {
    /// The model may have it.
    Offered {
        /// The most tokens that one call brings in, if that is known.
        call_tokens: Option<u64>,
        /// Whether the policy declares it. If not, it may search, and must not visit a site.
        is_declared: bool,
    },
    /// It is to be taken out of the request, for this reason.
    Withheld(Decision),
}

impl ModelSession {
    /// Judges the offer of `tool`. A session's log has each refusal once.
    pub fn admit_hosted(&self, tool: &str) -> Result<HostedAdmission> {
        let (loaded, call) = (&self.loaded, self.call("", tool, Value::Null));
        let party = Party::new(&self.sender.caller, &self.key, tool);
        loaded.store.write(Durability::Written, |txn| {
            let is_hosts = tool == WEB_SEARCH
                && self.sender.may_have_hooks
                && txn.session(&self.key)?.hooks_are_live;
            // A wildcard is about other tools, which can be asked about and whose results can be cut.
            let named = loaded.policy.tool(tool).filter(|it| it.name == tool);
            let built_in = loaded.policy.hosts_web_search().filter(|_| is_hosts && named.is_none());
            let (declared, state) =
                (built_in.as_ref().or(loaded.policy.tool(tool)), State::default());
            let context = loaded.context(declared, &[], None, &state);
            let intent = Intent::Hosted(&call, &context);
            let admission = loaded.admit_plain(txn, party, intent, |_, decided, verdict| {
                match decided.decision.verdict {
                    Verdict::Allow => Ok(()),
                    Verdict::Ask | Verdict::Deny => {
                        self.record_withheld(txn, party, verdict.id, &decided)
                    }
                }
            })?;
            let call_tokens =
                named.and_then(|it| it.result_tokens).or(is_hosts.then_some(SEARCH_TOKENS));
            Ok(match admission.refusal().filter(|refusal| !self.lets_run(refusal)) {
                Some(refusal) => HostedAdmission::Withheld(refusal),
                None => HostedAdmission::Offered { call_tokens, is_declared: built_in.is_none() },
            })
        })
    }

    /// Logs that a request's hold has no room for a call to `tool`, and returns that refusal.
    pub fn withhold_for_budget(&self, tool: &str) -> Result<Decision> {
        let reason = format!(
            "the budget cannot pay for the most that one call may cost. Raise the budget, or say how \
             much a call brings in, as in `[tools.{tool}] result_tokens = 20_000`"
        );
        let party = Party::new(&self.sender.caller, &self.key, tool);
        let decided = Decided {
            decision: Decision::deny(reason).by_gate(GateId::Budget),
            caller: party.caller.name.clone(),
            policy: self.loaded.version.clone(),
            ..Decided::default()
        };
        let record = |txn: &Txn| self.record_withheld(txn, party, txn.next_call_id()?, &decided);
        self.loaded.store.write(Durability::Written, record).map(|()| decided.decision)
    }

    fn record_withheld(
        &self,
        txn: &Txn,
        party: Party,
        id: CallId,
        decided: &Decided,
    ) -> Result<()> {
        let is_budgets = decided.decision.gate_id() == Some(GateId::Budget);
        let topic = if is_budgets { "hosted over budget" } else { "hosted" };
        let digest =
            self.loaded.store.key.hasher().bytes(topic).bytes(&self.key).bytes(party.tool).finish();
        if txn.is_first_report(&digest)? {
            txn.visit(&self.loaded, party.caller, party.session)?;
            txn.record(party.subject(id), decided)?;
            if self.sender.observes && !is_budgets {
                txn.observe(party.subject(id), &decided.decision)?;
            }
        }
        Ok(())
    }
}
