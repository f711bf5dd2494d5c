//! One call, one record: joining the sightings of a call at the proxy, a hook and the gateway.
//!
//! A later door judges the call again, since it knows more, such as the tool's schema. If it agrees,
//! it takes over the earlier door's permit and approval, and records nothing. Sightings are joined by
//! the host's id, else by session, tool and arguments; either way the arguments must be the same, and
//! each door can use a permit once. When in doubt a call counts twice.

use parchin_core::state::Stamp;
use parchin_core::{Call, CallId, Door, Verdict};
use serde::Serialize;
use serde_json::Map;

use crate::digest::{Digest, Key};
use crate::guard::session_key;
use crate::permit::Ticket;
use crate::store::{Durability, Event, Passage};
use crate::{Error, Guard, Output, Result, Screened, Store, Unscreened, Venue, preview};

const HOST: &str = "the host's own prompt";

/// A call that ran though no decision let it.
#[derive(Serialize)]
struct Bypass<'a> {
    caller: &'a str,
    reason: &'static str,
    args: &'a Map<String, serde_json::Value>,
}

impl Event for Bypass<'_> {
    const KIND: &'static str = "bypass";
}

#[doc(hidden)]
impl Guard {
    /// Notes a call that a later door will judge, so that it is judged in the same session.
    pub fn defer(&self, call: &Call) -> Result<()> {
        let digest = self.store.key.call_digest(call);
        self.store.write(Durability::Written, |txn| {
            txn.note_passage(call, None, [&digest; 2], Verdict::Allow, false)
        })
    }

    /// Screens and charges the result of a call that a host has run. `None` if the gateway has
    /// done that already. If nothing permitted the call, the log gets a `bypass` record.
    pub fn settle_reported(
        &self,
        call: &Call,
        venue: Venue,
        output: Output,
    ) -> Result<Option<Screened>> {
        let edition = self.current()?;
        let (session, digest) =
            (session_key(&call.caller, &call.session)?, self.store.key.call_digest(call));
        let passage = self.store.read(|txn| txn.passage(call, &digest, u8::MAX))?;
        if passage.as_ref().is_some_and(|passage| passage.door == Door::Gateway as u8) {
            return Ok(None);
        }
        let was_prompted =
            passage.as_ref().map_or(Ok(false), |passage| self.store.accept_prompt(passage))?;
        let arguments = edition.arguments(call, edition.policy.tool(&call.tool), venue);
        let places = arguments.iter().filter(|it| it.rule.tracked).filter_map(|it| it.resolved());
        let files: Vec<(String, Option<Stamp>)> =
            places.map(|place| (place.path.to_string_lossy().into(), place.stamp)).collect();
        let ticket = self.store.write(Durability::Written, |txn| {
            let known = passage.as_ref().and_then(|passage| passage.call);
            match known.map(|id| txn.ticket(&session, id)) {
                None | Some(Err(Error::NotOpen(_))) => {}
                Some(open) => return open,
            }
            let visit = edition.visit(&call.caller, &session, None);
            txn.visit(&visit, None)?;
            let ticket = Ticket {
                call: known.map_or_else(|| txn.next_call_id(), Ok)?,
                session: session.clone(),
                tool: call.tool.clone(),
                turn: txn.session_state(&visit, &digest)?.turn,
                files,
                source: preview::guarded(&arguments),
                paged_tool: None,
            };
            if was_prompted {
                txn.remove_approval(ticket.call)?;
            } else if !passage.as_ref().is_some_and(Passage::is_permitted) {
                let reason = match known {
                    Some(_) => "it ran though it was not allowed",
                    None => "it ran with no decision on record",
                };
                let event = Bypass { caller: &call.caller.name, reason, args: &ticket.source };
                txn.record(ticket.subject(), &event)?;
            }
            txn.open_call(&ticket)?;
            Ok(ticket)
        })?;
        edition.settle(Unscreened { ticket: Box::new(ticket), output }).map(Some)
    }
}

impl Store {
    /// Moves `call` into the session in which an earlier door saw it. If the host was asking about
    /// it there, its arrival here is the person's yes.
    pub(crate) fn rejoin(&self, mut call: Call) -> Result<Call> {
        let Some(door) = call.via.as_ref().filter(|via| via.id.is_some()).map(|via| via.door as u8)
        else {
            return Ok(call);
        };
        let digest = self.key.call_digest(&call);
        let earlier = self.read(|txn| txn.passage(&call, &digest, 0))?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.door < door) {
            if earlier.digest == digest {
                self.accept_prompt(&earlier)?;
            }
            call.session = earlier.session;
        }
        Ok(call)
    }

    /// Records the approval of a call that the host asked about, and says whether it is one.
    fn accept_prompt(&self, passage: &Passage) -> Result<bool> {
        let Some(id) = passage.call.filter(|_| passage.is_prompted()) else {
            return Ok(false);
        };
        self.accept_host_answer(id).map(|()| true)
    }

    /// Records that a person has said yes to `call` in the host's own prompt.
    pub(crate) fn accept_host_answer(&self, call: CallId) -> Result<()> {
        match self.approve(call, HOST) {
            // Someone has answered in a terminal too.
            Ok(_) | Err(Error::NotPending(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Key {
    pub(crate) fn call_digest(&self, call: &Call) -> Digest {
        self.hasher().bytes(&call.tool).json(&call.args).finish()
    }
}
