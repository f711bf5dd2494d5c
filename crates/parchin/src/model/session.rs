//! The session of one model request, and the tool calls that its reply makes.
//!
//! Such a call is admitted like any other, and stays permitted until its result comes back in a
//! later request. A coding agent's calls are left to its hooks while those are live, because they see
//! what really runs, inside Codex's code mode too. So are an application's to the library that guards them.

use std::sync::Arc;

use parchin_core::event::Observed;
use parchin_core::intent::Intent;
use parchin_core::trace::TraceParent;
use parchin_core::{Call, Caller, Decision, Door, GateId, Via};
use serde_json::Value;

use super::carry_on::Carried;
use super::{AgentSandbox, Ending, GuardedTools, Hold, Pool, Settlement, Spent, sandboxed};
use crate::admit::Party;
use crate::guard::session_key;
use crate::store::{CallState, Durability, Past, Subject, Txn, host_id};
use crate::tool_call::ToolCall;
use crate::{Admission, Guard, LoadedPolicy, Pending, Result, Venue};

const OBSERVE: &str = " To see what an agent needs without stopping it, the user can run it with \
                       `parchin run --observe`.";

/// Who sends a model request, and how.
#[derive(Clone, Debug)]
pub struct Sender {
    /// Daily limits bind to this caller.
    pub caller: Caller,
    /// Whether it is the local user under another name, such as that of a provider's key. The
    /// sessions that it names are then the local user's, shared with the gateway and the hooks.
    pub is_local: bool,
    /// The session, if the host names one.
    pub session: Option<String>,
    /// The end user on whose behalf a service sends it.
    pub user: Option<String>,
    /// What tells its conversation from the caller's others, if the host names no session.
    pub opening: Option<String>,
    /// A cap that the session shares with others.
    pub pool: Option<Arc<Pool>>,
    /// The caller's trace context.
    pub trace: Option<TraceParent>,
    /// A flat-rate plan pays for the request, so no dollar limit applies to it.
    pub is_subscription: bool,
    /// The reply's calls are judged and recorded, and run whatever the verdict.
    pub observes: bool,
    /// The client is a coding agent, which may have hooks.
    pub may_have_hooks: bool,
    /// The sandbox that the client is in as a whole. Its tools then need no declaration.
    pub sandbox: Option<Arc<dyn AgentSandbox>>,
    /// What a library guards in the client's application, if the proxy is that library's.
    pub library: Option<Arc<GuardedTools>>,
}

/// One model request's session, under that session's policy.
pub struct ModelSession {
    /// The session's key.
    pub key: String,
    /// Its policy.
    pub loaded: Arc<LoadedPolicy>,
    pub(super) guard: Guard,
    pub(super) sender: Sender,
    /// The request that this one continues, if its own caller made that through parchin.
    pub(super) previous: Option<Past>,
    pub(super) carried: Carried,
    /// The caller's own session, if this one is only a conversation of it.
    pub(super) payer: Option<String>,
}

/// A call in a reply.
#[derive(Clone, Copy, Debug)]
pub struct ReplyCall<'a> {
    /// The model's id for it.
    pub id: &'a str,
    /// The tool's name on the wire.
    pub tool: &'a str,
    /// Its arguments. Anything but an object could not be read.
    pub args: &'a Value,
    /// The parameters that the request gives the tool.
    pub schema: Option<&'a crate::Schema>,
    /// Whether the request shows the tool to be a framework's own, for a hand-off or a typed answer.
    pub is_frameworks: bool,
}

/// What becomes of a call in a reply.
#[derive(Debug)]
#[must_use]
pub enum ReplyVerdict {
    /// It goes on to the client.
    Runs,
    /// It waits for a person. Have it admitted again once they have answered.
    Waits(Pending),
    /// It may not run, for this reason, and the model may find another way.
    Stopped(String),
    /// Only a person can let the agent go on, so the client gets this text in its place.
    Halted(String),
}

impl Sender {
    /// The local user, in the session that they name, if any.
    pub fn local(session: Option<String>) -> Self {
        let (caller, pool, trace) = (Caller::local(), None, None);
        Self {
            caller,
            is_local: true,
            session,
            user: None,
            opening: None,
            pool,
            trace,
            is_subscription: false,
            observes: false,
            may_have_hooks: false,
            sandbox: None,
            library: None,
        }
    }

    /// The key of the session that it names, if it names one.
    pub fn named_session(&self) -> Result<Option<String>> {
        let owner = if self.is_local { &Caller::local() } else { &self.caller };
        self.session.as_ref().map(|session| session_key(owner, session)).transpose()
    }
}

#[doc(hidden)]
impl Guard {
    /// The session that `sender` names, else that of the reply `previous`, else that of its conversation, else
    /// the caller's own.
    /// `loaded` is what [`Guard::policy_for`] gave for the named session, or for none.
    pub fn model_session(
        &self,
        mut loaded: Arc<LoadedPolicy>,
        sender: Sender,
        previous: Option<&str>,
    ) -> Result<Arc<ModelSession>> {
        let find =
            |id| self.store.read(|txn| txn.continued(&self.store.key, &sender.caller.name, id));
        let previous = previous.map(find).transpose()?.flatten();
        let own = || self.implicit_session(&sender.caller).map(|it| sender.caller.session_key(&it));
        let (key, payer) = match (sender.named_session()?, &previous, &sender.opening) {
            (Some(named), ..) => (named, None),
            (None, Some(previous), _) => {
                loaded = self.policy_for(&previous.session)?;
                (
                    previous.session.clone(),
                    previous.spent.payer.as_ref().map(|_| own()).transpose()?,
                )
            }
            (None, None, Some(opening)) => (self.conversation(&sender, opening)?, Some(own()?)),
            (None, None, None) => (own()?, None),
        };
        let (guard, carried) = (self.share(), Carried::default());
        Ok(Arc::new(ModelSession { key, loaded, guard, sender, previous, carried, payer }))
    }
}

impl LoadedPolicy {
    /// Why `caller` may not use `provider` at all, even where that costs nothing.
    pub fn provider_refusal(&self, caller: &Caller, provider: &str) -> Result<Option<Decision>> {
        let tool = format!("model.{provider}");
        let party = Party::new(caller, "", &tool);
        let admit = |txn: &Txn| self.admit_plain(txn, party, Intent::Provider, |_, _, _| Ok(()));
        Ok(self.store.read(admit)?.refusal())
    }
}

impl ModelSession {
    /// Notes the first message of a session, which is the only one that a person surely typed. In a
    /// sandbox any program may have sent it, and a library is told of prompts by its application.
    pub fn note_prompt(&self, text: &str) -> Result<()> {
        if self.sender.sandbox.is_some()
            || self.sender.library.is_some()
            || self.may_be_models_own()?
        {
            return Ok(());
        }
        let (caller, session) = Caller::of_key(&self.key);
        self.guard.prompt(&caller, &session, text)
    }

    /// The ids of the calls that were stopped in the reply that this request continues. The provider
    /// still expects results for those.
    pub fn stopped_calls(&self) -> Result<Vec<String>> {
        let Some(Past { session, calls, .. }) = &self.previous else { return Ok(Vec::new()) };
        let caller = Caller::of_key(session).0.name;
        self.loaded.store.read(|txn| {
            let mut stopped = Vec::new();
            for (id, _) in calls {
                let row = txn.call_named(session, &host_id(&caller, id))?;
                let was_stopped = row.is_some_and(|row| {
                    row.door == Door::Proxy
                        && matches!(row.state, CallState::Refused | CallState::Asked)
                });
                stopped.extend(was_stopped.then(|| id.clone()));
            }
            Ok(stopped)
        })
    }

    /// Admits the calls in a reply, in order. With `ended`, the same transaction settles the request.
    /// With `is_fetched`, the reply is a stored one, whose calls may have been admitted before.
    pub fn admit_reply_calls(
        &self,
        calls: &[ReplyCall],
        ended: Option<(Hold, Ending)>,
        is_fetched: bool,
    ) -> Result<(Vec<ReplyVerdict>, Option<Spent>)> {
        let mut ended = ended.map(|(hold, ending)| hold.close(ending));
        let admitted = self.admit_all(calls, &mut ended, is_fetched);
        // Whatever has kept its calls from being judged, the request has been paid for.
        if let Some(settlement) = ended {
            self.loaded.store.settle_later(settlement);
            // If the store is down, it stays in the backlog.
            let _ = self.loaded.store.with_budgets(|_| Ok(()));
        }
        if let (Some(sandbox), Ok((verdicts, _))) = (&self.sender.sandbox, &admitted) {
            let runs = calls.iter().zip(verdicts).filter(|it| matches!(it.1, ReplyVerdict::Runs));
            let label = sandboxed::label(runs.map(|it| it.0));
            Some(label).filter(|it| !it.is_empty()).inspect(|label| sandbox.begin_calls(label));
        }
        admitted
    }

    fn admit_all(
        &self,
        calls: &[ReplyCall],
        ended: &mut Option<Settlement>,
        is_fetched: bool,
    ) -> Result<(Vec<ReplyVerdict>, Option<Spent>)> {
        let loaded = &self.guard.policy_for(&self.key)?;
        let named =
            |it: &ReplyCall| self.call(it.id, &loaded.policy.name_of(it.tool), it.args.clone());
        let made: Vec<_> = calls.iter().map(named).collect();
        let of_sandbox = self.sender.sandbox.as_ref().map(|_| loaded.with_sandboxed_tools());
        let of_sandbox = of_sandbox.transpose()?;
        let loaded = of_sandbox.as_ref().unwrap_or(loaded);
        let is_implied = |(it, call): (&ReplyCall, &Call)| {
            it.is_frameworks
                && loaded.policy.session.framework_tools
                && loaded.policy.tool(&call.tool).is_none()
        };
        let implied: Vec<_> = calls.iter().zip(&made).map(is_implied).collect();
        let of_framework =
            implied.contains(&true).then(|| loaded.with_framework_tools()).transpose()?;
        let policy_of = |at: usize| of_framework.as_ref().filter(|_| implied[at]).unwrap_or(loaded);
        let applicants = made.iter().enumerate();
        let venue = |at: usize| Venue { schema: calls[at].schema, ..Venue::default() };
        let applicants =
            applicants.map(|(at, call)| ToolCall::new(policy_of(at), call, venue(at), None));
        let mut applicants: Vec<_> = applicants.collect::<Result<_>>()?;
        let must_sync = applicants.iter().any(|it| it.durability() == Durability::Synced);
        let durability = if must_sync { Durability::Synced } else { Durability::Written };

        let (mut verdicts, mut spent) = (Vec::new(), None);
        loop {
            let undecided = loaded.store.write(durability, |txn| {
                if let Some(settlement) = &ended {
                    spent = Some(settlement.write(txn)?);
                }
                let is_left_to_hooks =
                    self.sender.may_have_hooks && txn.session(&self.key)?.hooks_are_live;
                for (call, applicant) in calls.iter().zip(&mut applicants).skip(verdicts.len()) {
                    applicant.is_observed = self.sender.observes;
                    let is_left = is_left_to_hooks || self.guarded_name(call.tool).is_some();
                    // A permit is good for as long as its result has not come.
                    if is_left || (is_fetched && applicant.is_permitted(txn)?) {
                        verdicts.push(ReplyVerdict::Runs);
                        continue;
                    }
                    let is_first = !verdicts.iter().any(|it| matches!(it, ReplyVerdict::Runs));
                    applicant.reminders = if is_first { &self.carried.reminders } else { &[] };
                    applicant.unreadable = self.why_unreadable(call);
                    match policy_of(verdicts.len()).admit(txn, applicant)? {
                        Ok(admission) => verdicts.push(self.verdict_of(call, admission)),
                        Err(undecided) => return Ok(Some(undecided)),
                    }
                }
                Ok(None)
            })?;
            *ended = None;
            match undecided {
                Some(undecided) => applicants[verdicts.len()].prepare(loaded, undecided),
                None => return Ok((verdicts, spent)),
            }
        }
    }

    /// A call by the owner of the session, with the sender's scopes.
    pub(super) fn call(&self, id: &str, tool: &str, args: Value) -> Call {
        let (owner, session) = Caller::of_key(&self.key);
        Call {
            caller: Caller { scopes: self.sender.caller.scopes.clone(), ..owner },
            traceparent: self.sender.trace.map(|trace| trace.to_string()),
            via: Some(Via::new(Door::Proxy, Some(id.into()))),
            ..Call::new(session, tool, args)
        }
    }

    fn why_unreadable(&self, call: &ReplyCall) -> Option<&'static str> {
        match call.args {
            _ if self.is_script(call) => Some(
                "what a code-mode script calls cannot be seen here, and this session's hooks are not \
                 live. Ask the user to run `parchin install codex`",
            ),
            _ if self.carried.was_rejected(call) => {
                Some("a person has just rejected this very call. Do not send it again")
            }
            Value::Object(_) => None,
            _ => Some("its arguments are not a JSON object with each key once. Send them again"),
        }
    }

    fn is_script(&self, call: &ReplyCall) -> bool {
        self.sender.may_have_hooks && call.tool == "exec"
    }

    fn verdict_of<P>(&self, call: &ReplyCall, admission: Admission<P>) -> ReplyVerdict {
        match admission {
            Admission::Pending(pending) if !self.lets_run(&pending.decision) => {
                ReplyVerdict::Waits(pending)
            }
            Admission::Refusal(refusal) if !self.lets_run(&refusal.decision) => {
                let gate = refusal.decision.gate_id();
                let is_undeclared =
                    gate == Some(GateId::Tool) && self.why_unreadable(call).is_none();
                let note = refusal.message() + if is_undeclared { OBSERVE } else { "" };
                match gate == Some(GateId::Kill) || self.is_script(call) {
                    true => ReplyVerdict::Halted(note),
                    false => ReplyVerdict::Stopped(note),
                }
            }
            _ => ReplyVerdict::Runs,
        }
    }

    pub(super) fn lets_run(&self, objection: &Decision) -> bool {
        self.sender.observes && yields_to_observing(objection)
    }
}

impl Txn<'_> {
    /// Lets a call run against its `objection`, because its session is only observed. False if that
    /// objection holds all the same.
    pub(crate) fn observe(&self, subject: Subject, objection: &Decision) -> Result<bool> {
        if yields_to_observing(objection) {
            // Nobody is to be asked about a call that runs anyway.
            subject.call.iter().try_for_each(|call| self.remove_approval(*call))?;
            self.record(subject, &Observed { would: objection.verdict })?;
        }
        Ok(yields_to_observing(objection))
    }
}

/// A kill switch also stops a session that is only observed.
fn yields_to_observing(objection: &Decision) -> bool {
    objection.gate_id() != Some(GateId::Kill)
}
