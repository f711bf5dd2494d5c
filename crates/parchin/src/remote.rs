//! What the pipeline does for remote parties: the session of a caller who names none, and asking a
//! person before parchin's own token for a server is widened.

use parchin_core::state::Answer;
use parchin_core::{Call, CallId, Caller, Decision};
use serde::Serialize;

use crate::admit::MAX_PENDING;
use crate::store::{Durability, Event, Txn};
use crate::{Guard, Permit, Request, Result};

/// How the ids of unnamed sessions start, whichever door they began at.
const IMPLICIT: &str = "auto-";

/// Scopes that a server wants and parchin's token for it lacks.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Lack<'a> {
    /// The server's name in the policy.
    pub server: &'a str,
    /// The scopes.
    pub scopes: &'a [String],
    /// The key of the server's login in the store.
    #[serde(skip)]
    pub login: &'a str,
    /// Whether a wider token can be had with no browser.
    #[serde(skip)]
    pub is_unattended: bool,
}

impl Event for Lack<'_> {
    const KIND: &'static str = "step_up";
}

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
    /// The session of a remote caller who names none. It ends after an idle hour.
    pub fn implicit_session(&self, caller: &Caller) -> Result<String> {
        let edition = self.current()?;
        let prefix = caller.session_key(IMPLICIT);
        let live = |txn: &Txn| {
            let key = txn.live_session(&prefix)?;
            Ok(key.and_then(|key| Some(format!("{IMPLICIT}{}", key.strip_prefix(&prefix)?))))
        };
        if let Some(session) = self.store.read(live)? {
            return Ok(session);
        }
        // It is started under the lock, so that parallel first requests share one budget.
        self.store.write(Durability::Written, |txn| {
            let fresh = || format!("{IMPLICIT}{}", txn.now.strftime("%Y%m%d-%H%M%S"));
            let session = live(txn)?.unwrap_or_else(fresh);
            txn.visit(&edition.visit(caller, &caller.session_key(&session), None), None)?;
            Ok(session)
        })
    }

    /// Puts to a person the scopes for whose lack a server refused the permitted call, unless this
    /// session has asked for them already. The answer is about the scopes: it approves no call.
    pub fn step_up(&self, permit: &Permit, lack: Lack) -> Result<StepUp> {
        let edition = self.current()?;
        let (ticket, server, scopes) = (&permit.ticket, lack.server, lack.scopes.join(" "));
        let mut hasher = self.store.key.hasher();
        let digest = hasher.bytes("step-up").bytes(lack.login).bytes(&scopes).finish();
        let then = match lack.is_unattended {
            true => String::new(),
            false => format!(". After approving, run `parchin login {server}`"),
        };
        let ask = Decision::ask(format!(
            "the server `{server}` refused this call, because parchin's token lacks the scope \
             `{scopes}`. Approving widens the token, for later calls too{then}"
        ));
        let call = Call::new(&ticket.session, &ticket.tool, permit.args.clone());
        let request = Request::new(&call, &[], ask.at_gate("scope"));
        self.store.write(Durability::Written, |txn| {
            if let Some(earlier) = txn.matching_approval(&ticket.session, &digest)? {
                return Ok(match earlier.answer {
                    None => StepUp::Pending(earlier.call),
                    Some(Answer::Approved) => StepUp::Approved,
                    Some(Answer::Rejected(message)) => StepUp::Rejected(message),
                });
            } else if txn.count_pending(&ticket.session)? >= MAX_PENDING {
                return Ok(StepUp::Rejected(Some("too many calls wait for the user".into())));
            }
            let lifetime = edition.policy.approvals.expire_seconds;
            txn.add_step_up(ticket.call, lack.login, &scopes)?;
            txn.add_approval(ticket.subject(), &digest, lifetime, &request)?;
            txn.record(ticket.subject(), &lack)?;
            Ok(StepUp::Pending(ticket.call))
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;
    use crate::{Source, Store};

    #[test]
    fn an_implicit_session_ends_after_an_idle_hour() {
        let home = tempfile::tempdir().unwrap();
        let (start, source) = (Timestamp::now(), Source::from_text("version = 1", ".").unwrap());
        let session_after = |minutes| {
            let now = start + SignedDuration::from_mins(minutes);
            let store = Store::open(home.path()).unwrap().with_clock(move || now);
            let caller = Caller { name: "ann".into(), scopes: None };
            Guard::new(store, &source).unwrap().implicit_session(&caller).unwrap()
        };
        let first = session_after(0);
        assert_eq!(session_after(59), first);
        assert_ne!(session_after(61), first);
    }
}
