//! The first half of the pipeline: deciding whether a call may run.
//!
//! Whatever is slow (resolving paths, hashing, building a diff) happens first. Then one transaction
//! reads the session's state, runs the gates, uses up any approval and records the decision.

use std::collections::HashSet;
use std::path::PathBuf;

use parchin_core::argument::{self, Argument};
use parchin_core::flow::Reach;
use parchin_core::policy::{Approval, Effect, PAGER, Tool};
use parchin_core::state::{Answer, State};
use parchin_core::{Call, CallId, Chain, Context, Decision, Schema, Verdict, json};
use parchin_text::secrets;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::digest::{Digest, Key, hex};
use crate::edition::Edition;
use crate::guard::session_key;
use crate::permit::Ticket;
use crate::store::{Durability, Event, Subject, Txn};
use crate::surveyed::Surveyed;
use crate::{
    Admission, Error, Guard, Pending, Permit, Refusal, Request, Result, page, paths, preview,
};

const MAX_TOOL_BYTES: usize = 512;
/// More questions than this from one session would only wear the person down.
pub(crate) const MAX_PENDING: u64 = 100;

/// What a door knows about where a call will run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Venue<'a> {
    /// The tool's own input schema.
    pub schema: Option<&'a Schema>,
    /// The folder that the tool reads relative paths from, then any others that it might use
    /// instead. Empty for this process's working folder.
    pub folders: &'a [PathBuf],
}

/// A call, with everything worked out that does not need the store's lock.
struct Case<'a> {
    call: &'a Call,
    session: &'a str,
    tool: Option<&'a Tool>,
    arguments: &'a [Argument<'a>],
    schema: Option<&'a Schema>,
    /// Of the tool and the arguments.
    digest: Digest,
    /// Of those, and of the files that they lead to: what an approval is bound to.
    binding: Digest,
    guarded: Map<String, Value>,
    /// `None` until it has been looked at, which only a session that has met a secret needs.
    carries_secret: Option<bool>,
    /// `None` if the flow gate has no say in the call.
    reach: Option<Reach>,
    surveyed: Option<&'a Surveyed>,
}

/// How the transaction ended.
enum Ruling {
    Permit(Box<Ticket>, Decision),
    Pending(Pending),
    Refusal(Refusal),
    /// A person must be asked, and nothing has been decided, because their view is not built yet.
    NeedsRequest(Decision),
    /// Nothing has been decided, because the arguments must first be searched for these secrets.
    NeedsSearch(HashSet<Digest>),
}

#[derive(Serialize)]
struct Decided<'a> {
    #[serde(flatten)]
    decision: &'a Decision,
    caller: &'a str,
    policy: &'a str,
    effect: Option<Effect>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    read_back: bool,
    turn: u64,
    args: &'a Map<String, Value>,
    digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    approver: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proposal: Option<parchin_core::proposal::Link>,
}

impl Event for Decided<'_> {
    const KIND: &'static str = "decision";
}

impl Guard {
    /// Judges a call to a tool that runs in this process's working folder.
    ///
    /// An error means that there is no decision, so the call must not run.
    pub fn admit(&self, call: Call) -> Result<Admission> {
        self.admit_at(call, Venue::default())
    }

    /// Judges a call to a tool that runs at `venue`.
    pub fn admit_at(&self, call: Call, venue: Venue) -> Result<Admission> {
        self.current()?.admit_surveyed(call, venue, None)
    }

    /// Whether a listing should show `call.tool` to `call.caller`. If `call.args` is not null,
    /// they are judged too, as the URI of a listed resource must be. Nothing is recorded.
    pub fn offers(&self, call: &Call, venue: Venue) -> bool {
        let Ok(edition) = self.current() else { return false };
        let withheld = self.store.read(|txn| txn.is_withheld(&edition.project, &call.tool));
        let state = State { withheld: withheld.unwrap_or(true), ..State::default() };
        let tool = edition.policy.tool(&call.tool);
        let arguments = edition.arguments(call, tool, venue);
        let context = edition.context(tool, &arguments, None, &state);
        match call.args.value() {
            Value::Null => Chain::offers(call, &context),
            _ => Chain::offers_with_arguments(call, &context),
        }
    }
}

impl Edition {
    pub(crate) fn admit_surveyed(
        &self,
        call: Call,
        venue: Venue,
        surveyed: Option<&Surveyed>,
    ) -> Result<Admission> {
        let call = self.store.rejoin(call)?;
        if call.tool.len() > MAX_TOOL_BYTES {
            return Err(Error::TooLong { what: "the tool's name", limit: MAX_TOOL_BYTES });
        }
        let session = session_key(&call.caller, &call.session)?;
        let tool = self.policy.tool(&call.tool);
        let of_shell = Surveyed::of_shell(self, &call)?;
        let surveyed = surveyed.or(of_shell.as_ref());
        let arguments = self.arguments(&call, tool, venue);
        let digest = self.store.key.call_digest(&call);
        let mut case = Case {
            call: &call,
            session: &session,
            tool,
            arguments: &arguments,
            schema: venue.schema,
            digest,
            binding: binding(&self.store.key, &digest, &arguments),
            guarded: preview::guarded(&arguments),
            carries_secret: None,
            reach: tool
                .filter(|tool| tool.is_flow_controlled())
                .map(|tool| Reach::of(call.args.value(), &arguments, tool, &self.policy)),
            surveyed,
        };
        if let Some(surveyed) = surveyed {
            case.binding = surveyed.bind(&self.store.key, &case.binding);
            surveyed.log(&call, &mut case.guarded);
        }
        // The record of a write must outlive a power cut, and so must the use of its approval.
        let writes = |tool: &Tool| surveyed.map_or(tool.writes(), |surveyed| surveyed.asks);
        let matters = tool.is_some_and(|t| writes(t) || t.approval == Some(Approval::Always));
        let durability = if matters { Durability::Synced } else { Durability::Written };
        let mut request = None;
        loop {
            match self.store.write(durability, |txn| self.rule(txn, &case, request.as_ref()))? {
                Ruling::NeedsRequest(ask) => {
                    let request = request.insert(Request::new(&call, &arguments, ask));
                    surveyed.inspect(|surveyed| surveyed.show(&call, request));
                }
                Ruling::NeedsSearch(known) => {
                    case.carries_secret =
                        Some(carries_secret(&self.store.key, &known, call.args.value()));
                }
                Ruling::Pending(pending) => return Ok(Admission::Pending(pending)),
                Ruling::Refusal(refusal) => return Ok(Admission::Refusal(refusal)),
                Ruling::Permit(ticket, decision) => {
                    let terms = surveyed.map(|it| it.terms.clone()).unwrap_or_default();
                    return Ok(Admission::Permit(Permit {
                        ticket,
                        args: call.args,
                        decision,
                        terms,
                    }));
                }
            }
        }
    }

    fn rule(&self, txn: &Txn, case: &Case, request: Option<&Request>) -> Result<Ruling> {
        let Case { call, session, .. } = *case;
        if case.carries_secret.is_none() {
            let known = txn.secrets(session)?;
            if !known.is_empty() {
                return Ok(Ruling::NeedsSearch(known));
            }
        }
        let visit = self.visit(&call.caller, session, call.turn);
        let approval = txn.matching_approval(session, &case.binding)?;
        let mut state = txn.session_state(&visit, &case.digest)?;
        state.answer = approval.as_ref().and_then(|approval| approval.answer.clone());
        let earlier = txn.permitted_earlier(call, &case.digest)?;
        if earlier.as_ref().is_some_and(|earlier| earlier.is_approved_for(&case.binding)) {
            state.answer = Some(Answer::Approved);
        }
        self.complete(txn, case, &mut state)?;

        let context = self.context(case.tool, case.arguments, case.schema, &state);
        let mut decision = self.chain.decide(call, &context);
        decision.reason = secrets::redact(&decision.reason).into_owned().into();
        decision.grants.retain(|grant| secrets::find(&grant.value).is_empty());

        if let Some(earlier) =
            earlier.filter(|_| decision.verdict == Verdict::Allow && approval.is_none())
            && let Some(id) = earlier.call
        {
            let ticket = Box::new(ticket(id, case, state));
            txn.take_over(call, &earlier, &ticket)?;
            return Ok(Ruling::Permit(ticket, decision));
        }
        let digests = [&case.digest, &case.binding];
        if decision.verdict == Verdict::Ask {
            if let Some(waiting) = &approval {
                txn.note_passage(call, Some(waiting.call), digests, Verdict::Ask, false)?;
                return Ok(Ruling::Pending(Pending { call: waiting.call, decision }));
            } else if txn.count_pending(session)? >= MAX_PENDING {
                let reason =
                    format!("{MAX_PENDING} calls already wait for the user. Wait for them");
                decision = Decision::deny(reason).at_gate("approval");
            } else if request.is_none() {
                return Ok(Ruling::NeedsRequest(decision));
            }
        }
        // An approval outlives a denial by another gate, such as a budget that is then extended.
        let acts_on = |_: &_| decision.gate.as_deref().is_none_or(|gate| gate == "approval");
        let approval = approval.filter(acts_on);
        let id = match &approval {
            Some(approval) => txn.remove_approval(approval.call).map(|()| approval.call)?,
            None => txn.next_call_id()?,
        };
        let subject = Subject { session: Some(session), call: Some(id), tool: Some(&call.tool) };
        let event = Decided {
            decision: &decision,
            caller: &call.caller.name,
            policy: &self.version,
            effect: case.tool.map(|tool| tool.effect),
            read_back: self.policy.verify.contains_key(&call.tool),
            turn: state.turn,
            args: &case.guarded,
            digest: hex(&case.digest),
            traceparent: call.traceparent.as_deref().filter(|text| is_traceparent(text)),
            proposal: call.proposal.as_ref().map(|proposal| proposal.link()),
            approver: approval.as_ref().and_then(|approval| approval.approver.as_deref()),
        };
        txn.record(subject, &event)?;
        txn.note_passage(call, Some(id), digests, decision.verdict, state.answer.is_some())?;
        let runs = decision.verdict == Verdict::Allow;
        txn.visit(&visit, runs.then_some((&case.digest, state.turn)))?;
        match (decision.verdict, request) {
            (Verdict::Allow, _) => {
                let spends = case.reach.as_ref().and_then(|reach| reach.spends.clone()?.ok());
                if let Some(amount) = spends.filter(|_| state.answer.is_none()) {
                    txn.use_allowance(&txn.root_of(session)?, amount)?;
                }
                let ticket = Box::new(ticket(id, case, state));
                txn.open_call(&ticket)?;
                Ok(Ruling::Permit(ticket, decision))
            }
            (Verdict::Ask, Some(request)) => {
                let lifetime = self.policy.approvals.expire_seconds;
                txn.add_approval(subject, &case.binding, lifetime, request)?;
                Ok(Ruling::Pending(Pending { call: id, decision }))
            }
            (Verdict::Ask | Verdict::Deny, _) => {
                Ok(Ruling::Refusal(Refusal { call: id, decision }))
            }
        }
    }

    /// Adds to `state` the parts that only some calls need.
    fn complete(&self, txn: &Txn, case: &Case, state: &mut State) -> Result<()> {
        state.switches = txn.switches()?;
        state.carries_secret = case.carries_secret == Some(true);
        state.survey = case.surveyed.map(|surveyed| surveyed.survey.clone());
        state.withheld = txn.is_withheld(&self.project, &case.call.tool)?;
        if let Some((reach, tool)) = case.reach.as_ref().zip(case.tool) {
            // A project's grants are found through the session, so its first call must start it.
            txn.visit(&self.visit(&case.call.caller, case.session, None), None)?;
            state.exposure = Some(self.exposure(txn, case.session, reach.clone(), tool)?);
        }
        if case.call.tool == PAGER
            && let Some(cut) = page::target(case.call.args.value())
        {
            state.paged = txn.paged(case.session, cut)?;
        }
        let charged = state.paged.as_ref().map_or(&case.call.tool, |paged| &paged.tool);
        if self.policy.tool(charged).is_some_and(|tool| tool.observation_tokens.is_some()) {
            state.observed_by_tool = txn.tool_meter(case.session, charged)?;
        }
        if case.tool.is_some_and(Tool::writes) {
            for place in case.arguments.iter().filter_map(Argument::resolved) {
                state.sightings.extend(txn.sighting(case.session, &place.path)?);
            }
        }
        Ok(())
    }

    pub(crate) fn arguments<'a>(
        &self,
        call: &'a Call,
        tool: Option<&'a Tool>,
        venue: Venue,
    ) -> Vec<Argument<'a>> {
        let here = std::slice::from_ref(&self.working_folder);
        let folders = if venue.folders.is_empty() { here } else { venue.folders };
        let home = self.policy.folders.home.as_deref();
        tool.map_or_else(Vec::new, |tool| {
            argument::collect(tool, call.args.value(), |path| paths::resolve(&path, folders, home))
        })
    }

    fn context<'a>(
        &'a self,
        tool: Option<&'a Tool>,
        arguments: &'a [Argument<'a>],
        schema: Option<&'a Schema>,
        state: &'a State,
    ) -> Context<'a> {
        Context { policy: &self.policy, tool, arguments, schema, protected: &self.protected, state }
    }
}

/// The log keeps no content, so it keeps nothing else under this name.
fn is_traceparent(text: &str) -> bool {
    text.len() == 55 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn ticket(call: CallId, case: &Case, state: State) -> Ticket {
    let tracked = case.arguments.iter().filter(|argument| argument.rule.tracked);
    let places = tracked.filter_map(Argument::resolved);
    Ticket {
        call,
        session: case.session.into(),
        tool: case.call.tool.clone(),
        turn: state.turn,
        files: places
            .map(|place| (secrets::redact(&place.path.to_string_lossy()).into(), place.stamp))
            .collect(),
        source: case.guarded.clone(),
        paged_tool: state.paged.map(|paged| paged.tool),
    }
}

/// The person approved a change to the file that they saw, not to whatever has its name later.
fn binding(key: &Key, digest: &Digest, arguments: &[Argument]) -> Digest {
    let mut hasher = key.hasher();
    hasher.bytes(digest);
    for place in arguments.iter().filter_map(Argument::resolved) {
        place.targets().for_each(|path| _ = hasher.bytes(path.as_os_str().as_encoded_bytes()));
        hasher.bytes(place.stamp.unwrap_or_default());
    }
    hasher.finish()
}

fn carries_secret(key: &Key, known: &HashSet<Digest>, args: &Value) -> bool {
    let is_known = |candidate: &String| known.contains(&key.digest(candidate));
    let mut found = false;
    json::each_string(args, &mut |text| {
        found = found || secrets::candidates(text).iter().any(is_known);
    });
    found
}
