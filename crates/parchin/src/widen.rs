//! Asking a person before parchin's own token for a server is widened.

use parchin_core::intent::{Intent, Lack};
use parchin_core::state::Answer;
use parchin_core::{Call, CallId, Caller, Verdict};
use serde_json::json;

use crate::admit::Party;
use crate::store::Durability;
use crate::{Admission, Guard, Permit, Request, Result};

/// Where a request for more scopes stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepUp {
    /// It waits for a person, under this id.
    Pending(CallId),
    /// parchin may ask the authorization server for them.
    Approved,
    /// It may not, perhaps with a message for the model.
    Rejected(Option<String>),
}

#[doc(hidden)]
impl Guard {
    /// Puts to a person the scopes for whose lack a server refused the permitted call, unless this
    /// session has asked for them already. The answer is about the scopes: it approves no call.
    pub fn step_up(&self, permit: &Permit, lack: Lack) -> Result<StepUp> {
        let (open, scopes) = (&permit.open, lack.scopes.join(" "));
        let (loaded, (caller, _)) =
            (self.policy_for(&open.session)?, Caller::of_key(&open.session));
        let mut hasher = self.store.key.hasher();
        let binding = hasher.bytes("step-up").bytes(lack.login).bytes(&scopes).finish();
        let call = Call::new(&open.session, &open.tool, permit.args.clone());
        let request = Request::new(&call, &[], lack.question());
        let party = Party {
            id: Some(open.call),
            binding: Some(&binding),
            request: Some(&request),
            keeps_answer: true,
            ..Party::new(&caller, &open.session, &open.tool)
        };
        let mut message = None;
        let admission = self.store.write(Durability::Written, |txn| {
            loaded.admit_plain(txn, party, Intent::Widen(&lack), |subject, decided, verdict| {
                message = match &verdict.state.answer {
                    Some(Answer::Rejected(message)) => message.clone(),
                    _ => Some(decided.decision.reason.into_owned()),
                };
                if decided.decision.verdict == Verdict::Ask {
                    txn.add_step_up(open.call, lack.login, &scopes)?;
                    let fields = json!({"server": lack.server, "scopes": lack.scopes});
                    txn.record_fields("step_up", subject, fields)?;
                }
                Ok(())
            })
        })?;
        Ok(match admission {
            Admission::Permit(_) => StepUp::Approved,
            Admission::Pending(pending) => StepUp::Pending(pending.call),
            Admission::Refusal(_) => StepUp::Rejected(message),
        })
    }
}
