//! Tool calls that a model makes in its reply, and tools that a provider would run for it.
//!
//! Such a call goes through [`Guard::admit`] like any other. Its permit stays open until the
//! result comes back in a later request. A coding agent's calls are left to its hooks while those
//! are live, because they see what really runs, inside Codex's code mode too.

use parchin_core::policy::Approval;
use parchin_core::trace::TraceParent;
use parchin_core::{Call, CallId, Caller, Decision, Verdict};
use serde::Serialize;
use serde_json::{Map, Value};

use super::Payer;
use crate::digest::Digest;
use crate::edition::Edition;
use crate::store::{Durability, Event, Subject, Txn};
use crate::{Admission, Guard, Pending, Refusal, Result, Venue};

const OBSERVE: &str = "To see what an agent needs without stopping it, the user can run it with \
                       `parchin run --observe`.";

/// The session and the manner in which a reply's calls are judged.
#[derive(Clone, Debug)]
pub struct Hearing {
    /// Who asked the model.
    pub payer: Payer,
    /// The key of the session.
    pub session: String,
    /// The caller's trace context.
    pub trace: Option<TraceParent>,
    /// Calls are judged and recorded, and run whatever the verdict.
    pub observes: bool,
    /// The client is a coding agent, which may have hooks.
    pub may_have_hooks: bool,
    /// The reply is a stored one, whose calls may have been judged before.
    pub is_fetched: bool,
}

/// A call in a reply.
#[derive(Clone, Copy, Debug)]
pub struct ToolCall<'a> {
    /// The model's id for it.
    pub id: &'a str,
    /// The tool's name on the wire.
    pub tool: &'a str,
    /// Its arguments. Anything but an object could not be read.
    pub args: &'a Value,
}

/// What becomes of a call in a reply.
#[derive(Debug)]
#[must_use]
pub enum Judgement {
    /// It goes on to the client.
    Runs,
    /// It waits for a person. Have it heard again once they have answered.
    Waits(Pending),
    /// The client gets this text in its place.
    Stopped(String),
}

/// A call that ran only because its session is observed.
#[derive(Serialize)]
struct Observed {
    would: Verdict,
}

impl Event for Observed {
    const KIND: &'static str = "observed";
}

/// A denial that needs no gate chain.
#[derive(Serialize)]
struct Denied<'a> {
    #[serde(flatten)]
    decision: &'a Decision,
    caller: &'a str,
    policy: &'a str,
    args: Map<String, Value>,
}

impl Event for Denied<'_> {
    const KIND: &'static str = "decision";
}

#[doc(hidden)]
impl Guard {
    /// Judges a call in a model's reply.
    pub fn hear(&self, hearing: &Hearing, heard: ToolCall) -> Result<Judgement> {
        let edition = self.current()?;
        let (session, digest) = (&hearing.session, edition.tool_call_digest(heard.id));
        let (is_left_to_hooks, earlier) = self.store.read(|txn| {
            Ok((
                hearing.may_have_hooks && txn.hooks_are_live(session)?,
                txn.heard(session, &digest)?,
            ))
        })?;
        // A permit is good for as long as its result has not come.
        let is_open =
            |(call, _): (CallId, bool)| self.store.read(|txn| txn.ticket(session, call)).is_ok();
        if is_left_to_hooks || (hearing.is_fetched && earlier.is_some_and(is_open)) {
            return Ok(Judgement::Runs);
        }
        let tool = edition.policy_name(heard.tool);
        let unreadable = match heard.args {
            _ if hearing.may_have_hooks && heard.tool == "exec" => Some(
                "what a code-mode script calls cannot be seen here, and this session's hooks are not \
                 live. Ask the user to run `parchin install codex`",
            ),
            Value::Object(_) => None,
            _ => Some("its arguments are not a JSON object with each key once. Send them again"),
        };
        let admission = match unreadable {
            Some(why) => Admission::Refusal(edition.deny(hearing, &tool, why)?),
            None => self.admit(edition.call_of(hearing, &tool, heard.args.clone()))?,
        };
        let (call, verdict) = (admission.call(), admission.decision().verdict);
        // A kill switch also stops a session that is only observed.
        let observes = hearing.observes && admission.decision().gate.as_deref() != Some("kill");
        self.store.write(Durability::Written, |txn| {
            if observes && verdict != Verdict::Allow {
                // Nobody is to be asked about a call that runs anyway.
                txn.remove_approval(call)?;
                let subject =
                    Subject { session: Some(session), call: Some(call), tool: Some(&tool) };
                txn.record(subject, &Observed { would: verdict })?;
            }
            txn.note_heard(session, &digest, call, verdict == Verdict::Allow || observes)
        })?;
        Ok(match admission {
            Admission::Pending(pending) if !observes => Judgement::Waits(pending),
            Admission::Refusal(refusal) if !observes => {
                let hint =
                    if refusal.decision.gate.as_deref() == Some("tool") { OBSERVE } else { "" };
                Judgement::Stopped(format!("{} {hint}", refusal.message()).trim_end().into())
            }
            _ => Judgement::Runs,
        })
    }

    /// Whether a request may offer the model `tool`, which the provider runs. Nobody can be asked
    /// about such a call, so the policy must let it run unasked. A session's log says so once.
    pub fn allows_hosted(&self, hearing: &Hearing, tool: &str) -> Result<bool> {
        let edition = self.current()?;
        if self.store.read(|txn| edition.switched_off(txn, &hearing.payer.caller, tool))?.is_some()
        {
            return Ok(false);
        }
        let runs_unasked = edition
            .policy
            .tool(tool)
            .is_some_and(|tool| tool.approval == Some(Approval::Never) && !tool.needs_proposal());
        if runs_unasked
            && self.offers(&edition.call_of(hearing, tool, Value::Null), Venue::default())
        {
            return Ok(true);
        }
        let digest =
            self.store.key.hasher().bytes("hosted").bytes(&hearing.session).bytes(tool).finish();
        if self.store.write(Durability::Written, |txn| txn.is_first_report(&digest))? {
            let why = "the provider runs this tool, and the policy does not let it run unasked";
            let call = Some(edition.deny(hearing, tool, why)?.call);
            if hearing.observes {
                let subject = Subject { session: Some(&hearing.session), call, tool: Some(tool) };
                self.store.record(subject, &Observed { would: Verdict::Deny })?;
            }
        }
        Ok(hearing.observes)
    }

    /// Notes the first message of a session, which is the only one that a person surely typed.
    pub fn first_message(&self, hearing: &Hearing, text: &str) -> Result<()> {
        let edition = self.current()?;
        let call = edition.call_of(hearing, "", Value::Null);
        self.prompt(&call.caller, &call.session, text)
    }

    /// The key of the session of a request that `payer` makes about the reply `previous`, and the
    /// ids of that reply's calls that were stopped. The provider still expects results for those.
    pub fn continuation(
        &self,
        payer: &Payer,
        previous: Option<&str>,
    ) -> Result<(String, Vec<String>)> {
        let edition = self.current()?;
        self.store.write(Durability::Written, |txn| {
            let digest = previous.map(|id| edition.reply_digest(&payer.caller.name, id));
            let past = digest.map(|digest| txn.answered(&digest)).transpose()?.flatten();
            let session = edition.session_for(txn, payer, past.as_ref())?;
            txn.visit(&edition.visit(&payer.caller, &session, None), None)?;
            let mut stopped = Vec::new();
            for (past, (id, _)) in
                past.iter().flat_map(|past| past.calls.iter().map(move |call| (past, call)))
            {
                if matches!(
                    txn.heard(&past.session, &edition.tool_call_digest(id))?,
                    Some((_, false))
                ) {
                    stopped.push(id.clone());
                }
            }
            Ok((session, stopped))
        })
    }
}

impl Edition {
    /// Records the denial of a call that the gates cannot be shown.
    fn deny(&self, hearing: &Hearing, tool: &str, why: &'static str) -> Result<Refusal> {
        let decision = Decision::deny(why).at_gate("tool");
        let (caller, policy) = (&*hearing.payer.caller.name, &*self.version);
        let call = self.store.write(Durability::Written, |txn: &Txn| {
            let call = txn.next_call_id()?;
            let subject =
                Subject { session: Some(&hearing.session), call: Some(call), tool: Some(tool) };
            txn.record(subject, &Denied { decision: &decision, caller, policy, args: Map::new() })?;
            Ok(call)
        })?;
        Ok(Refusal { call, decision })
    }

    pub(super) fn tool_call_digest(&self, id: &str) -> Digest {
        self.store.key.hasher().bytes("tool call").bytes(id).finish()
    }

    /// A call whose caller and session make the key `hearing.session`.
    fn call_of(&self, hearing: &Hearing, tool: &str, args: Value) -> Call {
        let local = Caller::local().name;
        let (name, session) = hearing.session.split_once('/').unwrap_or((&local, &hearing.session));
        Call {
            caller: Caller { name: name.into(), scopes: hearing.payer.caller.scopes.clone() },
            traceparent: hearing.trace.map(|trace| trace.to_string()),
            via: Some(parchin_core::Via::new(parchin_core::Door::Proxy, None)),
            ..Call::new(session.replace("%2F", "/").replace("%25", "%"), tool, args)
        }
    }
}
