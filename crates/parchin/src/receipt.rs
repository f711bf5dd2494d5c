//! A session's receipt: how each call ended, and so how the run did.
//!
//! It is made from the log and undo's steps, so nothing that the model said has a part in it. It tells
//! whether the changes that the agent attempted took place, and cannot tell whether they were the right ones.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use jiff::Timestamp;
use parchin_core::event::{Exit, Logged, Outcome};
use parchin_core::money::Usd;
use parchin_core::policy::Effect;
use parchin_core::{CallId, GateId, Verdict, visible};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Basis, Spent};
use crate::store::{Durability, Event, Filter, Record, SessionSummary, Spill, Subject};
use crate::work::WorkReader;
use crate::{Error, Result, Store, Work};

/// How a run ended, and what it did.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Receipt {
    /// The session.
    pub session: String,
    /// How it ended.
    pub status: Status,
    /// Why it is not verified.
    pub cause: Option<String>,
    /// `Waiting` or `Running`, if the run goes on and only such a call keeps it from being verified.
    #[doc(hidden)]
    #[serde(skip)]
    pub under_way: Option<Fate>,
    /// How many calls ended in each way.
    pub outcomes: BTreeMap<Fate, u64>,
    /// How many changes succeeded.
    pub changes: u64,
    /// How many of those a read-back has confirmed.
    pub read_back: u64,
    /// How many things screening found.
    pub findings: u64,
    /// Tokens of tool output.
    pub tokens: u64,
    /// What its model requests were charged.
    pub usd: Usd,
    /// What those under a subscription, which are not charged, would cost at list prices.
    pub subscription_usd: Usd,
    /// Its files, sites and questions.
    #[serde(flatten)]
    pub work: Work,
    /// What its calls were aimed at.
    pub resources: Vec<Resource>,
    /// Every call, in order.
    pub calls: Vec<Ended>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Every change that it attempted was seen to succeed, and every read-back agrees.
    Verified,
    /// It was cut short, something that it did has no known end, or its calls were not judged.
    Interrupted,
    /// The agent failed, or a change that it attempted did not take place.
    Failed,
}

/// How a call ended, or that it has not yet.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// The tool returned a result, and no read-back contradicts it.
    Succeeded,
    /// The tool returned an error, or a read-back shows that it had no effect.
    Failed,
    /// It never ran.
    Refused,
    /// It was cancelled while it ran.
    Interrupted,
    /// It was let through, and no result came.
    Unknown,
    /// It waits for a person, or to be sent again.
    Waiting,
    /// It is under way.
    Running,
}

/// One call on a receipt.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Ended {
    /// Its id.
    pub call: CallId,
    /// When it was made.
    pub at: Timestamp,
    /// The tool.
    pub tool: String,
    /// Its guarded arguments.
    pub args: Value,
    /// Whether it changes something, or might: it is not declared, or is a command that can write.
    pub changes: bool,
    /// How it ended.
    pub outcome: Fate,
    /// Why, if it did not succeed.
    pub cause: Option<String>,
    /// For a write with a read-back: whether that confirmed it.
    pub verified: Option<bool>,
    /// The record of its last decision. An approved call runs later than its id says.
    #[serde(skip)]
    pub(crate) decided: i64,
}

impl Ended {
    /// Whether it succeeded, and was read back if it had to be.
    pub(crate) fn is_sound(&self) -> bool {
        self.outcome == Fate::Succeeded && self.verified != Some(false)
    }
}

/// A file, address or other guarded value, and the calls that were aimed at it.
#[derive(Clone, Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Resource {
    /// The value.
    pub resource: String,
    /// Calls that ran and only read.
    pub reads: u64,
    /// Calls that ran and may have changed it.
    pub writes: u64,
    /// Calls that did not run.
    pub refused: u64,
}

/// The counts of a receipt.
#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<Fate, u64>,
    changes: u64,
    read_back: u64,
}

/// What the log says of a session, as far as it has been read.
#[derive(Default)]
struct Reading {
    calls: BTreeMap<CallId, Ended>,
    findings: u64,
    subscription_usd: Usd,
    work: WorkReader,
    /// Whether any call has had a verdict.
    has_judged: bool,
    /// Whether its agent has ended.
    has_exited: bool,
    /// What has gone by with no verdict.
    unjudged: Option<String>,
    /// What the last exit or refused model request says of the run, until something else happens.
    ending: Option<(Status, String)>,
}

impl Store {
    /// Records that the agent of `session` has ended, so that calls with no result never will have
    /// one, and returns the receipt.
    pub fn end_run(&self, session: &str, exit: Exit) -> Result<Receipt> {
        self.write(Durability::Synced, |txn| {
            txn.give_up_on(session, "the agent ended before a result came")?;
            txn.record(Subject::of_session(session), &exit)
        })?;
        self.receipt(session)
    }

    /// The receipt of `session`, as of now.
    pub fn receipt(&self, session: &str) -> Result<Receipt> {
        self.read_receipt(session, None)
    }

    /// With a `spill`, the receipt's calls and resources go there, and its own lists are not whole.
    pub(crate) fn read_receipt(&self, session: &str, spill: Option<&Spill>) -> Result<Receipt> {
        self.close_abandoned(Some(session))?;
        let (mut reading, mut first) = (Reading::default(), None);
        self.scan(&Filter { session: Some(session.into()), ..Filter::default() }, |record| {
            first = first.or(Some(record.at));
            if let Some((spill, call)) = spill.zip(record.call) {
                spill.make_ready(&mut reading.calls, call)?;
            }
            reading.take(record);
            Ok::<_, Error>(())
        })?;
        let summary = match self.session(session) {
            Err(Error::NoSession(_)) if first.is_some() => None,
            summary => Some(summary?),
        };
        let subscription_usd = reading.subscription_usd;
        let Reading { calls, findings, work, has_judged, has_exited, unjudged, ending, .. } =
            reading;
        let mut calls: Vec<_> = calls.into_values().collect();
        let mut tally = Tally::default();
        match spill {
            Some(spill) => calls = self.count_spilled(spill, &calls, &mut tally)?,
            None => self.count_calls(&mut calls, &mut tally)?,
        }
        let kept_since = self.kept_since()?;
        let is_cut = kept_since.is_some_and(|at| summary.as_ref().is_some_and(|s| s.started < at));
        let cut = is_cut.then(|| (Status::Interrupted, "part of its log may be pruned".into()));
        // `parchin run` starts a session itself, before any door has seen it.
        let is_only_started =
            |it: &SessionSummary| has_exited && !has_judged && it.seen == it.started;
        let unjudged = match summary.as_ref().is_none_or(is_only_started) {
            true => Some("nothing of it was seen".into()),
            false => unjudged.or((!has_judged).then(|| "no tool call of it was judged".into())),
        };
        let unseen = unjudged.map(|cause| (Status::Interrupted, cause));
        let (fate, trouble) = trouble(&calls).unzip();
        let goes_on = ending.is_none() && !has_exited;
        let under_way =
            fate.filter(|fate| goes_on && matches!(fate, Fate::Waiting | Fate::Running));
        let (status, cause) = ending.or(trouble).or(cut).or(unseen).unzip();

        let Tally { outcomes, changes, read_back } = tally;
        Ok(Receipt {
            session: session.into(),
            status: status.unwrap_or(Status::Verified),
            cause,
            under_way,
            outcomes,
            changes,
            read_back,
            findings,
            work: work.finish(self, session, summary.as_ref().map(|it| it.project.as_str())),
            tokens: summary.map_or(0, |summary| summary.budget.tokens),
            usd: self.spending(session)?.spent,
            subscription_usd,
            resources: resources(&calls),
            calls,
        })
    }

    /// Counts `calls`, once those whose approval has lapsed are refused.
    fn count_calls(&self, calls: &mut [Ended], tally: &mut Tally) -> Result<()> {
        for call in calls {
            if call.outcome == Fate::Waiting
                && self.approval_state(call.call)? == crate::store::ApprovalState::Gone
            {
                (call.outcome, call.cause) = (Fate::Refused, Some("its approval lapsed".into()));
            }
            let is_done = call.changes && call.outcome == Fate::Succeeded;
            *tally.outcomes.entry(call.outcome).or_default() += 1;
            tally.changes += u64::from(is_done);
            tally.read_back += u64::from(is_done && call.verified == Some(true));
        }
        Ok(())
    }

    /// Counts the calls in `spill` and the `recent` ones. Returns the few that can decide the run's
    /// status: for each way of ending, the first that no later call has made good.
    fn count_spilled(
        &self,
        spill: &Spill,
        recent: &[Ended],
        tally: &mut Tally,
    ) -> Result<Vec<Ended>> {
        spill.put(recent)?;
        let mut first: Vec<Ended> = Vec::new();
        spill.calls(|mut calls| {
            let waiting = calls.iter().any(|call| call.outcome == Fate::Waiting);
            self.count_calls(&mut calls, tally)?;
            if waiting {
                spill.put(&calls)?;
            }
            spill.count(&resources(&calls))?;
            calls.retain(|call| {
                !call.is_sound() && first.iter().all(|it| it.outcome != call.outcome)
            });
            let later = calls.iter().map(|call| spill.last_sound_like(call));
            let later = later.collect::<Result<Vec<_>>>()?;
            calls.extend(later.into_iter().flatten());
            for call in not_made_good(&calls) {
                if first.iter().all(|it| it.outcome != call.outcome) {
                    first.push(call.clone());
                }
            }
            Ok(())
        })?;
        Ok(first)
    }
}

impl Reading {
    fn take(&mut self, record: Record) {
        let found = record.details.get("findings").and_then(Value::as_array);
        self.findings += found.map_or(0, |found| found.len() as u64);
        let event = record.event();
        self.work.take(&record, event.as_ref());
        match (event, record.call) {
            (Some(Logged::Exit(exit)), _) => self.take_exit(exit),
            (Some(event), Some(call)) => self.take_step(call, event, record),
            (None, _) if record.kind == Spent::KIND => {
                Spent::deserialize(&record.details)
                    .into_iter()
                    .for_each(|it| self.take_request(it));
            }
            _ => {}
        }
    }

    fn take_step(&mut self, call: CallId, event: Logged, Record { seq, at, tool, .. }: Record) {
        let ended = self.calls.entry(call).or_insert_with(|| Ended {
            call,
            at,
            tool: tool.unwrap_or_default(),
            args: Value::Null,
            changes: false,
            outcome: Fate::Running,
            cause: None,
            verified: None,
            decided: seq,
        });
        (ended.outcome, ended.cause) = match event {
            Logged::Decided(decided) => {
                ended.changes = !matches!(decided.effect, Some(Effect::Read | Effect::Fetch));
                (ended.args, ended.decided, self.has_judged) = (decided.args.into(), seq, true);
                let decision = decided.decision;
                match decision.verdict {
                    Verdict::Allow => {
                        (self.ending, ended.verified) = (None, decided.read_back.then_some(false));
                        (Fate::Running, None)
                    }
                    Verdict::Ask => (Fate::Waiting, None),
                    Verdict::Deny => {
                        let stopped = stopped_by(decision.gate_id(), decision.rule);
                        self.ending = stopped.or(self.ending.take());
                        (Fate::Refused, Some(decision.reason.into()))
                    }
                }
            }
            Logged::Answered(answered) if answered.answer != "approved" => {
                (Fate::Refused, Some(format!("{} by {}", answered.answer, answered.approver)))
            }
            Logged::Bypassed(bypassed) => {
                let tool = visible::excerpt(&ended.tool);
                self.unjudged.get_or_insert(format!("{tool} ({call}): {}", bypassed.reason));
                ended.args = bypassed.args.into();
                (Fate::Running, None)
            }
            Logged::Settled(settled) => match settled.outcome {
                Outcome::Succeeded => (Fate::Succeeded, None),
                Outcome::Failed => (Fate::Failed, settled.cause.or(ended.cause.take())),
                Outcome::Interrupted => (Fate::Interrupted, settled.cause),
                Outcome::Unknown => (Fate::Unknown, settled.cause),
            },
            Logged::Observed(_) => {
                self.ending = None;
                (Fate::Unknown, Some("it was let through only to observe it".into()))
            }
            Logged::Sandboxed(sandboxed) => match (sandboxed.event.as_str(), sandboxed.ending) {
                ("apply", _) => (Fate::Succeeded, None),
                // A command in the background ends after its host has reported it.
                ("end", Some(ending)) if ending != "exit 0" => (Fate::Failed, Some(ending)),
                _ => return,
            },
            Logged::ReadBack(read) => {
                ended.verified = Some(read.verified == Some(true));
                (
                    if read.verified == Some(false) { Fate::Failed } else { ended.outcome },
                    read.cause,
                )
            }
            Logged::Answered(_) | Logged::Unjudged(_) | Logged::Exit(_) => return,
        };
    }

    fn take_request(&mut self, spent: Spent) {
        self.subscription_usd += spent.usd.filter(|_| spent.subscription).unwrap_or_default();
        // Only an endpoint that parchin cannot read names no model. Its reply may hold calls.
        if spent.basis == Basis::Unpriced && spent.model.is_empty() {
            let api = visible::excerpt(&spent.api);
            self.unjudged.get_or_insert(format!("parchin cannot read the replies of `{api}`"));
        }
        self.ending = stopped_by(spent.gate.as_deref().and_then(GateId::named), spent.rule);
    }

    fn take_exit(&mut self, exit: Exit) {
        self.has_exited = true;
        self.ending = Some(match exit {
            Exit::Signal(signal) => {
                (Status::Interrupted, format!("the agent was stopped by signal {signal}"))
            }
            Exit::Status(status) if status != 0 && self.ending.is_none() => {
                (Status::Failed, format!("the agent exited with status {status}"))
            }
            Exit::Status(_) => return,
        });
    }
}

/// What it means for a run that a refusal by this gate and rule is the last thing that happened in it.
fn stopped_by(gate: Option<GateId>, rule: Option<String>) -> Option<(Status, String)> {
    match gate? {
        GateId::Kill => Some((Status::Interrupted, "a kill switch stopped it".into())),
        GateId::Budget => {
            let rule = rule.as_deref().unwrap_or("its budget");
            Some((Status::Failed, format!("it was stopped by {rule}")))
        }
        _ => None,
    }
}

/// The calls that went wrong or have not ended, and that no later call has made good.
fn not_made_good(calls: &[Ended]) -> Vec<&Ended> {
    let is_sound = |call: &&Ended| call.is_sound();
    let (mut last_of_tool, mut last_alike) = (HashMap::new(), HashMap::new());
    let mut sound: Vec<_> = calls.iter().filter(is_sound).collect();
    sound.sort_by_key(|call| call.decided);
    for call in sound {
        last_of_tool.insert(&call.tool, call.decided);
        last_alike.insert((&call.tool, call.args.to_string()), call.decided);
    }
    // A refusal is put right by other arguments; what ran and went wrong, only by the same.
    let is_made_good = |call: &Ended| {
        Some(&call.decided)
            < match call.outcome {
                Fate::Refused => last_of_tool.get(&call.tool),
                Fate::Waiting | Fate::Running => None,
                _ => last_alike.get(&(&call.tool, call.args.to_string())),
            }
    };
    let matters =
        |call: &&Ended| call.changes || matches!(call.outcome, Fate::Waiting | Fate::Running);
    calls.iter().filter(matters).filter(|call| !is_sound(call) && !is_made_good(call)).collect()
}

/// The gravest thing among `calls` that no later call has made good: how that call ended, and what it means
/// for the run.
fn trouble(calls: &[Ended]) -> Option<(Fate, (Status, String))> {
    let open = not_made_good(calls).into_iter();
    let has_failed = |call: &&Ended| matches!(call.outcome, Fate::Failed | Fate::Refused);
    let is_over = |call: &&Ended| !matches!(call.outcome, Fate::Waiting | Fate::Running);
    let worst =
        open.clone().find(has_failed).or(open.clone().find(is_over)).or(open.clone().next())?;
    let what = match worst.outcome {
        Fate::Succeeded => "was not read back",
        Fate::Failed => "failed",
        Fate::Refused => "was refused",
        Fate::Interrupted => "was interrupted",
        Fate::Unknown => "has no known outcome",
        Fate::Waiting => "still waits",
        Fate::Running => "has not ended",
    };
    // What follows the first sentence of a refusal is advice to the model.
    let why = worst.cause.as_deref().and_then(|cause| cause.split(". ").next());
    let why = why.map(|cause| format!(": {cause}")).unwrap_or_default();
    let status = if has_failed(&worst) { Status::Failed } else { Status::Interrupted };
    let cause = format!("{} ({}) {what}{why}", visible::excerpt(&worst.tool), worst.call);
    Some((worst.outcome, (status, cause)))
}

fn resources(calls: &[Ended]) -> Vec<Resource> {
    let mut found = BTreeMap::<&str, Resource>::new();
    for call in calls {
        let values = call.args.as_object().into_iter().flatten();
        // How a command was confined is not something that it was aimed at.
        let values = values.filter(|(name, _)| *name != "sandbox").map(|(_, value)| value);
        let values =
            values.flat_map(|v| v.as_array().map_or(std::slice::from_ref(v), Vec::as_slice));
        for name in values.filter_map(Value::as_str) {
            let new = || Resource { resource: name.into(), ..Resource::default() };
            let resource = found.entry(name).or_insert_with(new);
            *match call.outcome {
                Fate::Refused | Fate::Waiting => &mut resource.refused,
                _ if call.changes => &mut resource.writes,
                _ => &mut resource.reads,
            } += 1;
        }
    }
    found.into_values().collect()
}

/// A few lines for a person.
impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MOST_LISTED: usize = 10;
        let word = |value: &dyn fmt::Debug| format!("{value:?}").to_lowercase();
        let cause = self.cause.as_ref().map(|cause| format!(": {}", visible::line(cause)));
        let status = self.under_way.map_or_else(|| word(&self.status), |fate| word(&fate));
        let session = visible::line(&self.session);
        writeln!(f, "session {session} is {status}{}", cause.unwrap_or_default())?;
        let counts = self.outcomes.iter().map(|(fate, count)| format!("{count} {}", word(fate)));
        let counts = counts.reduce(|all, next| format!("{all}, {next}"));
        writeln!(f, "  calls     {}", counts.as_deref().unwrap_or("none seen"))?;
        write!(f, "  changes   {}, of which {} read back", self.changes, self.read_back)?;
        // Where undo has the files, they say more than the commands and paths that were aimed at.
        let has_files = self.work.files.as_ref().is_some_and(|files| !files.is_empty());
        let written: Vec<_> =
            self.resources.iter().filter(|it| it.writes > 0 && !has_files).collect();
        for found in written.iter().take(MOST_LISTED) {
            write!(f, "\n            {}", visible::excerpt(&found.resource))?;
        }
        if written.len() > MOST_LISTED {
            write!(f, "\n            and {} more", written.len() - MOST_LISTED)?;
        }
        writeln!(f, "{}", self.work.lines(10))?;
        writeln!(f, "  findings  {}", self.findings)?;
        write!(f, "  used      {} tokens of tool output, {}", self.tokens, self.usd.pretty())?;
        if self.subscription_usd > Usd::ZERO {
            let covered = self.subscription_usd.pretty();
            write!(f, ", and {covered} at list prices under a subscription")?;
        }
        Ok(())
    }
}
