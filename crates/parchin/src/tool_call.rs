//! Admitting a call to a tool. A coding agent's command is one too, and comes with a survey.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use parchin_core::argument::{self, Argument, Place};
use parchin_core::event::Decided;
use parchin_core::flow::Reach;
use parchin_core::intent::Intent;
use parchin_core::observation::Genre;
use parchin_core::policy::{Approval, Effect, PAGER, Tool};
use parchin_core::state::{Answer, State};
use parchin_core::{Call, CallId, Chain, Context, Decision, Door, Schema, Verdict, json};
use parchin_text::secrets;
use rust_decimal::Decimal;
use serde_json::{Map, Value};

use crate::admit::{Admissible, Concluded, Judged, Party, Undecided};
use crate::digest::{Digest, Key, hex};
use crate::guard::session_key;
use crate::permit::OpenCall;
use crate::same_call::CallIdentity;
use crate::store::{CallRow, CallState, Durability, Txn};
use crate::surveyed::Surveyed;
use crate::{
    Admission, Error, Guard, LoadedPolicy, Pending, Permit, Refusal, Request, Result, page, paths,
    preview,
};

const MAX_TOOL_BYTES: usize = 512;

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
pub(crate) struct ToolCall<'a> {
    call: &'a Call,
    identity: CallIdentity,
    tool: Option<&'a Tool>,
    arguments: Vec<Argument<'a>>,
    schema: Option<&'a Schema>,
    /// Of the tool, the arguments, and the files that they lead to: what an approval is bound to.
    binding: Digest,
    guarded: Map<String, Value>,
    /// `None` until it has been looked at, which only a session that has met a secret needs.
    carries_secret: Option<bool>,
    /// `None` if the flow gate has no say in the call.
    reach: Option<Reach>,
    surveyed: Option<&'a Surveyed>,
    /// See [`LoadedPolicy::written`].
    written: Vec<PathBuf>,
    /// See [`LoadedPolicy::instruction_files`].
    instruction_files: Vec<String>,
    /// The arguments that say which document it reads.
    document: Map<String, Value>,
    request: Option<Request>,
    /// The same call, as an earlier door left it.
    earlier: Option<CallRow>,
    /// Whether it runs whatever the verdict, unless that is a kill switch's.
    pub is_observed: bool,
    /// Why the gates cannot be shown it, if they cannot.
    pub unreadable: Option<&'static str>,
    /// What the model is to be told with its result.
    pub reminders: &'a [String],
}

/// The permit of a call, before it has been given the arguments.
pub(crate) type Allowed = (Box<OpenCall>, Decision);

impl Guard {
    /// Judges a call to a tool that runs in this process's working folder.
    ///
    /// An error means that there is no decision, so the call must not run.
    pub fn admit(&self, call: Call) -> Result<Admission> {
        self.admit_at(call, Venue::default())
    }

    /// Judges a call to a tool that runs at `venue`.
    pub fn admit_at(&self, call: Call, venue: Venue) -> Result<Admission> {
        self.admit_surveyed(call, venue, None)
    }

    /// Whether a listing should show `call.tool` to `call.caller`. If `call.args` is not null,
    /// they are judged too, as the URI of a listed resource must be. Nothing is recorded.
    pub fn offers(&self, call: &Call, venue: Venue) -> bool {
        let Ok(loaded) = self.policy_for(&call.caller.session_key(&call.session)) else {
            return false;
        };
        let withheld = self.store.read(|txn| txn.is_withheld(&loaded.main_project, &call.tool));
        let state = State { withheld: withheld.unwrap_or(true), ..State::default() };
        let tool = loaded.policy.tool(&call.tool);
        let arguments = loaded.arguments(call, tool, venue);
        Chain::offers(call, &loaded.context(tool, &arguments, None, &state))
    }

    pub(crate) fn admit_surveyed(
        &self,
        call: Call,
        venue: Venue,
        surveyed: Option<&Surveyed>,
    ) -> Result<Admission> {
        let mut call = self.store.rejoin(call)?;
        // A door that names itself has already given the tool the policy's name.
        let spelled = (call.via.is_none() && call.tool.contains("__")).then(|| call.tool.clone());
        // The transaction itself shows whether this is still the session's policy, as it mostly is.
        let mut loaded = self.known();
        loop {
            if let Some(spelled) = &spelled {
                call.tool = loaded.policy.name_of(spelled);
            }
            let of_shell = Surveyed::of_shell(&loaded, &call)?;
            let surveyed = surveyed.or(of_shell.as_ref());
            let mut applicant = ToolCall::new(&loaded, &call, venue, surveyed)?;
            let admitted = loop {
                let admitted = self.store.write(applicant.durability(), |txn| {
                    let is_in_force =
                        self.is_in_force(&loaded, &*txn.session(applicant.session())?);
                    is_in_force.then(|| loaded.admit(txn, &mut applicant)).transpose()
                })?;
                match admitted {
                    Some(Err(undecided)) => applicant.prepare(&loaded, undecided),
                    admitted => break admitted.and_then(Result::ok),
                }
            };
            let Some(admission) = admitted else {
                loaded = self.policy_for(&session_key(&call.caller, &call.session)?)?;
                continue;
            };
            let terms = surveyed.map(|it| it.terms.clone()).unwrap_or_default();
            let written = std::mem::take(&mut applicant.written);
            let (args, is_elsewhere) = (call.args, loaded.elsewhere.is_some());
            return Ok(admission.map(|(open, decision)| Permit {
                open,
                args,
                decision,
                terms,
                written,
                is_elsewhere,
            }));
        }
    }
}

impl<'a> ToolCall<'a> {
    pub fn new(
        loaded: &'a LoadedPolicy,
        call: &'a Call,
        venue: Venue<'a>,
        surveyed: Option<&'a Surveyed>,
    ) -> Result<Self> {
        if call.tool.len() > MAX_TOOL_BYTES {
            return Err(Error::TooLong { what: "the tool's name", limit: MAX_TOOL_BYTES });
        }
        let (key, tool) = (&loaded.store.key, loaded.policy.tool(&call.tool));
        let (identity, arguments) =
            (CallIdentity::of(key, call)?, loaded.arguments(call, tool, venue));
        let mut binding = binding(key, &identity.digest, &arguments);
        let mut guarded = preview::guarded(&arguments);
        if let Some(surveyed) = surveyed {
            binding = surveyed.bind(key, &binding);
            surveyed.log(call, &mut guarded);
        }
        let reach = tool.filter(|tool| tool.is_flow_controlled());
        let reach =
            reach.map(|tool| Reach::of(call.args.value(), &arguments, tool, &loaded.policy));
        let read = surveyed.into_iter().flat_map(|it| it.survey.read_places());
        let read = read.chain(arguments.iter().filter_map(Argument::resolved));
        Ok(Self {
            instruction_files: loaded.instruction_files(read, call.args.value()),
            document: match tool.is_some_and(Tool::writes) {
                true => Map::new(),
                false => crate::passages::document(loaded, call.args.value()),
            },
            written: loaded.written(call, &arguments, surveyed),
            call,
            identity,
            tool,
            arguments,
            schema: venue.schema,
            binding,
            guarded,
            carries_secret: None,
            reach,
            surveyed,
            request: None,
            earlier: None,
            is_observed: false,
            unreadable: None,
            reminders: &[],
        })
    }

    pub fn session(&self) -> &str {
        &self.identity.session
    }

    /// The record of a write must outlive a power cut, and so must the use of its approval.
    pub fn durability(&self) -> Durability {
        let asks = |surveyed: &Surveyed| surveyed.decision.verdict == Verdict::Ask;
        let writes = |tool: &Tool| self.surveyed.map_or(tool.writes(), asks);
        match self.tool.is_some_and(|it| writes(it) || it.approval == Some(Approval::Always)) {
            true => Durability::Synced,
            false => Durability::Written,
        }
    }

    /// Whether a call with its id and its arguments has a permit, and no result yet.
    pub fn is_permitted(&self, txn: &Txn) -> Result<bool> {
        let row = self.identity.find(txn, || Ok(Vec::new()))?;
        Ok(row
            .is_some_and(|row| row.state == CallState::Permitted && self.identity.looks_like(&row)))
    }

    /// Does the work that a verdict was waiting for.
    pub fn prepare(&mut self, loaded: &LoadedPolicy, undecided: Undecided) {
        match undecided {
            Undecided::Request(ask) => {
                let request = self.request.insert(Request::new(self.call, &self.arguments, ask));
                self.surveyed.inspect(|surveyed| surveyed.show(self.call, request));
            }
            Undecided::Secrets(known) => {
                let args = self.call.args.value();
                self.carries_secret = Some(carries_secret(&loaded.store.key, &known, args));
            }
            Undecided::Budget(_) | Undecided::Results => unreachable!("only a model request waits"),
        }
    }

    /// What settling it needs, if it runs under the id `call`.
    pub fn open(&self, call: CallId, turn: u64) -> OpenCall {
        let tracked = self.arguments.iter().filter(|argument| argument.rule.tracked);
        let places = tracked.filter_map(Argument::resolved);
        OpenCall {
            files: places
                .map(|place| (secrets::redact(&place.path.to_string_lossy()).into(), place.stamp))
                .collect(),
            source: self.guarded.clone(),
            document: self.document.clone(),
            reminders: self.reminders.to_vec(),
            uses_network: self.surveyed.is_some_and(|it| it.survey.uses_network()),
            instruction_files: self.instruction_files.clone(),
            genre: Genre::of_call(&self.call.tool, self.call.args.value()),
            ..OpenCall::new(call, self.session(), &self.call.tool, turn)
        }
    }

    /// What it takes of the session's allowance for payments.
    fn spends(&self) -> Option<Decimal> {
        self.reach.as_ref()?.spends.clone()?.ok()
    }

    fn open_as(&self, verdict: &Concluded) -> OpenCall {
        let paged_tool = verdict.state.paged.as_ref().map(|paged| paged.tool.clone());
        OpenCall { paged_tool, ..self.open(verdict.id, verdict.state.turn) }
    }

    /// Whether an earlier door has used up a person's approval of this very call.
    fn was_approved_earlier(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.approved_as == Some(self.binding))
    }

    /// Whether this door only confirms an earlier door's permit, which is on record already.
    fn takes_over(&self, verdict: &Concluded) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.state == CallState::Permitted)
            && verdict.ruling.decision.verdict == Verdict::Allow
            && !verdict.was_queued
    }
}

impl Admissible for ToolCall<'_> {
    type Permit = Allowed;

    fn party(&self) -> Party<'_> {
        let permitted = self.earlier.as_ref().filter(|it| it.state == CallState::Permitted);
        Party {
            id: permitted.map(|earlier| earlier.id),
            // An approval that waits in the queue is then for another call like it.
            binding: Some(&self.binding).filter(|_| !self.was_approved_earlier()),
            request: self.request.as_ref(),
            host_asks: self.call.via.as_ref().is_some_and(|via| via.host_asks),
            ..Party::new(&self.call.caller, self.session(), &self.call.tool)
        }
    }

    fn judge(&mut self, loaded: &LoadedPolicy, txn: &Txn, state: &mut State) -> Result<Judged> {
        let (call, session) = (self.call, txn.session(self.session())?);
        if session.has.secrets && self.carries_secret.is_none() {
            return Ok(Err(Undecided::Secrets(txn.secrets(&session.key)?)));
        }
        self.earlier = self.identity.earlier_door(txn)?;
        if self.was_approved_earlier() {
            state.answer = Some(Answer::Approved);
        }
        (state.turn, state.observed) = (session.turn_of(call.turn), session.observed);
        // What an earlier door has counted for this very call must not count against it here.
        let counted = self.earlier.as_ref().filter(|earlier| earlier.state == CallState::Permitted);
        let polls =
            self.tool.is_some_and(|it| it.polls) || self.surveyed.is_some_and(|it| it.survey.polls);
        if !polls {
            state.repeats =
                session.repeats_of(&self.identity.digest).saturating_sub(counted.is_some().into());
        }
        state.is_attended = self.identity.door == Door::Hook || session.hooks_are_live;
        state.carries_secret = self.carries_secret == Some(true);
        state.too_large = self.written.iter().find(|path| loaded.is_too_large(path)).cloned();
        state.survey = self.surveyed.map(|surveyed| surveyed.decision.clone());
        state.withheld =
            session.has.changed_pins && txn.is_withheld(&loaded.main_project, &call.tool)?;
        if let Some((reach, tool)) = self.reach.clone().zip(self.tool) {
            let mut exposure = loaded.exposure(txn, &call.caller, &session, reach, tool)?;
            if let Some(own) =
                self.spends().filter(|_| counted.is_some_and(|it| it.approved_as.is_none()))
            {
                exposure.labels.spent = exposure.labels.spent.saturating_sub(own);
            }
            state.exposure = Some(exposure);
        }
        if let Some(cut) = page::target(call.args.value()).filter(|_| call.tool == PAGER) {
            state.paged = txn.paged(&session.key, cut)?;
        }
        let charged = state.paged.as_ref().map_or(&call.tool, |paged| &paged.tool);
        if loaded.policy.tool(charged).is_some_and(|tool| tool.observation_tokens.is_some()) {
            state.observed_by_tool = txn.tool_meter(&session.key, charged)?;
        }
        if self.tool.is_some_and(Tool::writes) {
            for place in self.arguments.iter().filter_map(Argument::resolved) {
                state.sightings.extend(txn.known_file(&session.key, &place.path)?);
            }
        }
        let context = loaded.context(self.tool, &self.arguments, self.schema, state);
        let intent = self.unreadable.map_or(Intent::Tool(call, &context), Intent::Unreadable);
        Ok(loaded.decide(intent, self.party(), state))
    }

    fn record(&mut self, loaded: &LoadedPolicy, txn: &Txn, verdict: &Concluded) -> Result<()> {
        let Concluded { id: call_id, ruling, state, .. } = verdict;
        let (call, party, decision) = (self.call, self.party(), &ruling.decision);
        if !verdict.is_repeat && !self.takes_over(verdict) {
            let runs =
                (decision.verdict == Verdict::Allow).then_some((&self.identity.digest, state.turn));
            let planted = txn.session(party.session)?.labels.planted.clone();
            txn.visit_at(loaded, &call.caller, party.session, call.turn, runs)?;
            let only_reads = self.surveyed.is_some_and(Surveyed::only_reads);
            let decided = Decided {
                effect: self.tool.map(|tool| if only_reads { Effect::Read } else { tool.effect }),
                read_back: loaded.policy.verify.contains_key(&call.tool),
                turn: state.turn,
                planted,
                args: self.guarded.clone(),
                digest: hex(&self.identity.digest),
                traceparent: call.traceparent.clone().filter(|text| is_traceparent(text)),
                proposal: call.proposal.as_ref().map(|proposal| proposal.link()),
                ..loaded.decided(party, verdict)
            };
            txn.record(party.subject(*call_id), &decided)?;
        }

        let (id, decision) = (*call_id, decision.clone());
        let (stands, told) = match decision.verdict {
            Verdict::Allow => (CallState::Permitted, String::new()),
            _ if self.is_observed && txn.observe(party.subject(id), &decision)? => {
                (CallState::Permitted, String::new())
            }
            Verdict::Ask if party.host_asks => (CallState::Prompted, String::new()),
            Verdict::Ask => {
                let pending = Pending { call: id, decision };
                (CallState::Asked, pending.message() + &pending.remembering())
            }
            Verdict::Deny => (CallState::Refused, Refusal { call: id, decision }.message()),
        };
        let mut row = self.identity.row(stands, id, &call.tool, self.earlier.as_ref());
        if verdict.was_queued && row.host_id.is_none() {
            // The hook that reports the result knows the call by the id that it had when it asked.
            let asked = txn.recent_calls(party.session, &[CallState::Asked])?;
            row.host_id = asked.into_iter().find(|it| it.id == id).and_then(|it| it.host_id);
        }
        let is_approved =
            ruling.decision.verdict == Verdict::Allow && state.answer == Some(Answer::Approved);
        row.approved_as = is_approved.then_some(self.binding);
        let may_run = matches!(stands, CallState::Permitted | CallState::Prompted);
        row.open_call = may_run.then(|| self.open_as(verdict));
        (row.turn, row.result.pieces) = (state.turn, loaded.store.key.pieces(&told));
        let replaced = self.earlier.as_ref().map(|earlier| earlier.id);
        for old in replaced.into_iter().chain(verdict.was_queued.then_some(id)) {
            txn.remove_call(party.session, old)?;
        }
        txn.add_call(&row)
    }

    fn permit(&mut self, txn: &Txn, verdict: &Concluded) -> Result<Allowed> {
        let is_new = verdict.state.answer.is_none() && !self.takes_over(verdict);
        if let Some(amount) = self.spends().filter(|_| is_new) {
            txn.use_allowance(self.session(), amount)?;
        }
        Ok((Box::new(self.open_as(verdict)), verdict.ruling.decision.clone()))
    }
}

impl LoadedPolicy {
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

    /// The files that a hook's or the gateway's call may write, and that undo follows. A command's are not known yet.
    pub(crate) fn written(
        &self,
        call: &Call,
        arguments: &[Argument],
        surveyed: Option<&Surveyed>,
    ) -> Vec<PathBuf> {
        let is_followed = self.policy.sandbox.snapshot != Some(false)
            && self.policy.tool(&call.tool).is_some_and(Tool::writes)
            && call.via.as_ref().is_some_and(|via| matches!(via.door, Door::Hook | Door::Gateway));
        let paths: BTreeSet<_> = match surveyed.map(|it| &it.survey) {
            _ if !is_followed => return Vec::new(),
            Some(survey) if survey.is_command => return Vec::new(),
            Some(survey) if survey.targets().next().is_some() => {
                let places = &survey.places;
                let is_work = |path: &&PathBuf| {
                    let mut scratch = places.temporary.iter().chain(&places.notes);
                    places.tree_of(path).is_some() || !scratch.any(|it| path.starts_with(it))
                };
                // A tool may remove or replace a link, and not what it leads to.
                let links =
                    survey.links().filter(|it| places.tree_of(it).is_some() && it.is_symlink());
                survey.targets().filter(is_work).chain(links).collect()
            }
            _ => {
                let places =
                    arguments.iter().filter_map(Argument::resolved).flat_map(Place::targets);
                places.filter(|path| path.starts_with(&self.project)).collect()
            }
        };
        paths.into_iter().cloned().collect()
    }

    fn is_too_large(&self, path: &Path) -> bool {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.len() > self.policy.sandbox.largest_undo_file())
    }

    pub(crate) fn context<'a>(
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
