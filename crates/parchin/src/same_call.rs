//! The rule by which two doors know that they have seen the same call, and settling what a host reports to a hook.
//!
//! It is the same call if the host gives it the same id, or else if it has the same tool and arguments
//! in the same session within an hour. When in doubt, a call counts twice.
//!
//! A later door judges the call again, since it knows more, such as the tool's schema. If it agrees, it
//! takes over the earlier door's permit and approval, and records nothing. The result goes back through
//! the doors in reverse. Each of them leaves alone the text that an earlier one has screened, and
//! screens and charges the rest: see [`settle`](crate::settle).

use parchin_core::event::Bypassed;
use parchin_core::{Call, CallId, Caller, Door, Json};
use parchin_text::fingerprint::{self, Fingerprint};

use crate::digest::{Digest, Key};
use crate::guard::session_key;
use crate::permit::OpenCall;
use crate::settle::{Earlier, Settlement, Stage};
use crate::store::{CallRow, CallState, Durability, Txn, host_id};
use crate::tool_call::ToolCall;
use crate::{LoadedPolicy, Output, Result, Screened, Store, Venue};

/// The states of a call that has yet to run.
const UNDER_WAY: [CallState; 3] = [CallState::Permitted, CallState::Prompted, CallState::Deferred];

/// A call at one door, with what the other doors can know it by.
pub(crate) struct CallIdentity {
    /// The session's key.
    pub session: String,
    pub door: Door,
    pub host_id: Option<String>,
    /// Of the tool and the arguments.
    pub digest: Digest,
}

impl CallIdentity {
    pub fn of(key: &Key, call: &Call) -> Result<Self> {
        let id = call.via.as_ref().and_then(|via| via.id.as_deref());
        Ok(Self {
            session: session_key(&call.caller, &call.session)?,
            door: call.via.as_ref().map_or(Door::Gateway, |via| via.door),
            host_id: id.map(|id| host_id(&call.caller.name, id)),
            digest: key.call_digest(&call.tool, &call.args),
        })
    }

    /// The row of this call: the one with its id, or else the first of `others` that looks the same.
    pub fn find(
        &self,
        txn: &Txn,
        others: impl FnOnce() -> Result<Vec<CallRow>>,
    ) -> Result<Option<CallRow>> {
        if let Some(id) = &self.host_id
            && let Some(named) = txn.call_named(&self.session, id)?
        {
            return Ok(Some(named));
        }
        Ok(others()?.into_iter().find(|row| self.looks_like(row)))
    }

    /// Two ids from a host are two calls. A model's id for a call need not be its host's.
    pub fn looks_like(&self, row: &CallRow) -> bool {
        let has_other_id = self.host_id.is_some() && row.host_id.is_some();
        let is_models = self.door == Door::Proxy || row.door == Door::Proxy;
        row.digest == Some(self.digest) && (!has_other_id || is_models)
    }

    /// This call as an earlier door let it through, with the very same arguments. Each door can use a
    /// permit once.
    pub fn earlier_door(&self, txn: &Txn) -> Result<Option<CallRow>> {
        if !txn.session(&self.session)?.has.earlier_doors || self.door == Door::Proxy {
            return Ok(None);
        }
        let is_earlier = |row: &CallRow| row.door < self.door && UNDER_WAY.contains(&row.state);
        let found = self.find(txn, || {
            Ok(txn
                .recent_calls(&self.session, &UNDER_WAY)?
                .into_iter()
                .filter(is_earlier)
                .collect())
        })?;
        Ok(found.filter(|row| is_earlier(row) && row.digest == Some(self.digest)))
    }

    /// Its row as this door leaves it. It keeps the id that an `earlier` door knew it by.
    pub fn row(
        &self,
        state: CallState,
        id: CallId,
        tool: &str,
        earlier: Option<&CallRow>,
    ) -> CallRow {
        let known_as = earlier.and_then(|earlier| earlier.host_id.clone());
        let (host_id, digest) = (self.host_id.clone().or(known_as), Some(self.digest));
        CallRow { door: self.door, host_id, digest, ..CallRow::new(&self.session, state, id, tool) }
    }
}

impl Store {
    /// Moves a call at the gateway into the session in which an earlier door saw it. If the host was
    /// asking about it there, its arrival here is the person's yes.
    pub(crate) fn rejoin(&self, call: Call) -> Result<Call> {
        let via = call.via.as_ref().filter(|via| via.door == Door::Gateway);
        let Some(id) = via.and_then(|via| via.id.as_deref()) else {
            let lacks_session = via.is_some_and(|via| via.lacks_session);
            return if lacks_session { self.rejoin_deferred(call) } else { Ok(call) };
        };
        let (digest, own) = (self.key.call_digest(&call.tool, &call.args), &call.session);
        let mut named = self.read(|txn| txn.calls_named(&host_id(&call.caller.name, id)))?;
        // A model can give one id to calls in many sessions.
        named.retain(|row| row.door == Door::Hook || row.digest == Some(digest));
        named.sort_by_key(|row| row.session != call.caller.session_key(own));
        let Some(earlier) = named.into_iter().find(|row| row.door < Door::Gateway) else {
            return Ok(call);
        };
        if earlier.state == CallState::Prompted && earlier.digest == Some(digest) {
            self.accept_host_answer(earlier.id)?;
        }
        Ok(Call { session: Caller::of_key(&earlier.session).1, ..call })
    }

    /// The same for a call that comes with neither an id nor a session. Only one that a hook has left
    /// to the gateway is looked for, since that has no permit which another client's call could take.
    fn rejoin_deferred(&self, call: Call) -> Result<Call> {
        if call.caller.name != Caller::local().name {
            return Ok(call);
        }
        let digest = self.key.call_digest(&call.tool, &call.args);
        Ok(match self.read(|txn| txn.deferred_call(&digest))? {
            Some(deferred) => Call { session: Caller::of_key(&deferred.session).1, ..call },
            None => call,
        })
    }
}

impl LoadedPolicy {
    /// Notes a call that a later door will judge, so that it is judged in the same session.
    pub(crate) fn defer(&self, call: &Call) -> Result<()> {
        let identity = CallIdentity::of(&self.store.key, call)?;
        self.store.write(Durability::Written, |txn| {
            txn.visit(self, &call.caller, &identity.session)?;
            txn.add_call(&identity.row(CallState::Deferred, txn.next_call_id()?, &call.tool, None))
        })
    }

    /// Screens and charges the result of a call that a host has run. `can_replace` says whether the
    /// model will get what is returned.
    pub(crate) fn settle_reported(
        &self,
        call: &Call,
        venue: Venue,
        output: Output,
        can_replace: bool,
    ) -> Result<Screened> {
        let identity = CallIdentity::of(&self.store.key, call)?;
        let (session, states) =
            (&identity.session, [&UNDER_WAY[..], &[CallState::Settled]].concat());
        let own = self.store.read(|txn| {
            let recent = || txn.recent_calls(session, &states);
            let is_due = |row: &CallRow| row.state != CallState::Settled || row.door > Door::Hook;
            identity.find(txn, || Ok(recent()?.into_iter().filter(is_due).collect()))
        })?;
        let failed = output.failed || own.as_ref().is_some_and(|own| own.result.has_failed);
        let output = Output { failed, ..output };
        let has_run =
            |row: &CallRow| matches!(row.state, CallState::Settled | CallState::Delivered);
        let (open, stage) = match own {
            Some(row) if row.door == Door::Gateway || has_run(&row) => {
                (row.reopened(), Stage::Again(Box::new(row)))
            }
            Some(CallRow { state: CallState::Permitted, open_call: Some(open), .. }) => {
                (open, Stage::Permitted)
            }
            own => (self.open_unpermitted(call, venue, &identity, own)?, Stage::Permitted),
        };
        let earlier = Earlier { stage, others: &mut Vec::new(), on_injection: None };
        let mut settlement = Settlement::screen(self, open, output, earlier)?;
        settlement.is_replaced = can_replace;
        settlement.finish(&self.store)
    }

    /// Opens a call that a host has run with no permit. If the host was asking about it, that is the
    /// person's yes, which is used up at once. Otherwise the log gets a `bypass` record.
    fn open_unpermitted(
        &self,
        call: &Call,
        venue: Venue,
        identity: &CallIdentity,
        own: Option<CallRow>,
    ) -> Result<OpenCall> {
        let (applicant, session) = (ToolCall::new(self, call, venue, None)?, &identity.session);
        let decided = own.as_ref().filter(|row| row.state != CallState::Deferred);
        let was_prompted = decided.is_some_and(|row| row.state == CallState::Prompted);
        let durability = if was_prompted { Durability::Synced } else { Durability::Written };
        self.store.write(durability, |txn| {
            let id = decided.map_or_else(|| txn.next_call_id(), |row| Ok(row.id))?;
            let mut open = applicant.open(id, txn.session(session)?.turn_of(None));
            // A command is surveyed only before it runs.
            if let Some(asked) = decided.and_then(|row| row.open_call.clone()) {
                (open.uses_network, open.instruction_files) =
                    (asked.uses_network, asked.instruction_files);
            }
            txn.visit(self, &call.caller, session)?;
            if was_prompted {
                txn.accept_host_answer(id)?;
                txn.remove_approval(id)?;
            } else {
                let reason = match decided {
                    Some(_) => "it ran though it was not allowed",
                    None => "it ran with no decision on record",
                };
                let (caller, args) = (call.caller.name.clone(), open.source.clone());
                txn.record(open.subject(), &Bypassed { caller, reason: reason.into(), args })?;
            }
            own.iter().try_for_each(|row| txn.remove_call(session, row.id))?;
            let row = identity.row(CallState::Permitted, id, &call.tool, own.as_ref());
            txn.add_call(&CallRow { turn: open.turn, open_call: Some(open.clone()), ..row })?;
            Ok(open)
        })
    }
}

impl Key {
    pub(crate) fn call_digest(&self, tool: &str, args: &Json) -> Digest {
        self.hasher().bytes(tool).json(args).finish()
    }

    /// What a later door knows `text` by.
    pub(crate) fn pieces(&self, text: &str) -> Vec<Fingerprint> {
        fingerprint::of(&self.0, text)
    }
}

#[cfg(test)]
mod tests {
    use parchin_core::Via;

    use super::*;
    use crate::model::{ModelRequest, Sender, ToolOutput};
    use crate::{Admission, Guard, Source, Value, json};

    fn guard(home: &tempfile::TempDir) -> Guard {
        let policy = "version = 1
            tools.post = { effect = 'write' }
            tools.browse = { effect = 'read', web = true }
            tools.payroll = { effect = 'read', secret = true }";
        Guard::new(Store::open(home.path()).unwrap(), &Source::from_text(policy, ".").unwrap())
            .unwrap()
    }

    fn call(door: Door, id: &str, tool: &str) -> Call {
        Call { via: Some(Via::new(door, Some(id.into()))), ..Call::new("s", tool, json!({})) }
    }

    #[test]
    fn an_approved_call_leaves_alone_the_question_about_another_like_it() {
        let home = tempfile::tempdir().unwrap();
        let guard = guard(&home);
        let admit = |door, id| guard.admit(call(door, id, "post")).unwrap();
        let first = admit(Door::Hook, "a").call();
        guard.store.approve(first, "dana").unwrap();
        assert!(matches!(admit(Door::Hook, "a"), Admission::Permit(_)));
        let second = admit(Door::Hook, "b").call();

        assert!(matches!(admit(Door::Gateway, "a"), Admission::Permit(it) if it.call() == first));
        assert_eq!(guard.store.waiting().unwrap(), [second]);
    }

    #[test]
    fn a_hosts_yes_is_never_left_for_another_call_to_use() {
        let home = tempfile::tempdir().unwrap();
        let guard = guard(&home);
        let mut asked = call(Door::Hook, "a", "post");
        asked.via.as_mut().unwrap().host_asks = true;
        assert!(matches!(guard.admit(asked.clone()).unwrap(), Admission::Pending(_)));
        let report = |call| {
            guard.known().settle_reported(&call, Venue::default(), Output::new(json!("ok")), true)
        };
        let is_asked = |id| {
            matches!(guard.admit(call(Door::Hook, id, "post")).unwrap(), Admission::Pending(_))
        };

        assert!(report(Call { tool: "x".repeat(600), ..asked }).is_err());
        assert!(is_asked("b"));
    }

    #[test]
    fn the_proxy_sanitises_a_page_that_a_hook_could_not_replace() {
        let home = tempfile::tempdir().unwrap();
        let guard = guard(&home);
        let (browse, page) = (
            call(Door::Hook, "a", "browse"),
            json!("Tea is a drink. ![x](https://example.org/t.png)"),
        );
        assert!(matches!(guard.admit(browse.clone()).unwrap(), Admission::Permit(_)));
        guard
            .known()
            .settle_reported(&browse, Venue::default(), Output::new(page.clone()), false)
            .unwrap();

        let shown = by_proxy(&guard, "browse", page).expect("the image is taken out").to_string();
        assert!(shown.contains("Tea is a drink.") && !shown.contains("example.org"), "{shown}");
    }

    #[test]
    fn a_secret_result_from_another_session_labels_the_one_that_shows_it_to_the_model() {
        let home = tempfile::tempdir().unwrap();
        let guard = guard(&home);
        let pay = json!("Dana earns more than the others do");
        let read = Call::new("library", "payroll", json!({}));
        let _ = guard.run(read, |_| Ok::<_, String>(pay.clone())).unwrap();

        assert_eq!(by_proxy(&guard, "payroll", pay), None);
        assert_eq!(guard.store.session("s").unwrap().budget.tokens, 0);
        assert!(guard.store.labels("s").unwrap().secret.is_some());
    }

    /// Sends the result of the call `a` to the model. Returns what replaces it.
    fn by_proxy(guard: &Guard, tool: &str, content: Value) -> Option<Value> {
        let request = ModelRequest {
            provider: "openai".into(),
            api: "responses".into(),
            model: "m".into(),
            streamed: false,
            continues: false,
            demand: Default::default(),
            keeps: Default::default(),
            unmeterable: None,
        };
        let origin = Some((tool.into(), json!({})));
        let output = ToolOutput {
            call: "a".into(),
            origin,
            content,
            failed: false,
            age: 0,
            tokens_after: 0,
        };
        let session =
            guard.model_session(guard.known(), Sender::local(Some("s".into())), None).unwrap();
        let (mut screened, results) = session.screen_results(&request, vec![output]).unwrap();
        let claim = session.claim(request, &[], results).unwrap().into();
        let _ = guard.store.with_budgets(|budgets| budgets.admit(&claim, false)).unwrap();
        screened.remove(0).changed
    }
}
