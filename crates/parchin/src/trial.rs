//! Trying a policy out: on its own examples, on one call, and on the calls in the log.
//!
//! None of it leaves a record, uses an approval or spends a budget.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parchin_core::argument::Lookup;
use parchin_core::event::{Decided, Logged, Settled};
use parchin_core::policy::{self, Example, PAGER};
use parchin_core::replay::{Judgement, Progress, Version};
use parchin_core::{Call, CallId, Caller, Chain, Decision, Json, Verdict, Wildcard, visible};
use serde::Serialize;
use serde_json::Value;

use crate::LoadedPolicy;
use crate::store::{Filter, Record};
use crate::{Error, Guard, Result, Source, Store, Venue, paths};

/// How one of a policy's examples fared.
#[derive(Clone, Debug, Serialize)]
pub struct Tested {
    /// Its name, or its tool and arguments.
    pub name: String,
    /// The verdict that it expects, and the gate if it names one.
    pub expected: String,
    /// What the policy decided.
    pub decision: Decision,
    /// Whether the two agree.
    pub ok: bool,
}

/// Why a call gets its verdict.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// What the chain decides.
    #[serde(flatten)]
    pub decision: Decision,
    /// What each gate says, also those after a denial.
    pub gates: Vec<Decision>,
}

/// What a draft makes of the recorded calls.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replay {
    /// How many calls were looked at.
    pub calls: u64,
    /// How many it decides as before.
    pub same: u64,
    /// Those that it decides differently.
    pub changed: Vec<Replayed>,
    /// Those for which the log does not keep enough.
    pub unjudged: Vec<Replayed>,
}

/// Calls to one tool that fare alike under a draft.
#[derive(Clone, Debug, Serialize)]
pub struct Replayed {
    /// The first of them.
    pub call: CallId,
    /// How many there are.
    pub count: u64,
    /// The tool.
    pub tool: String,
    /// The guarded arguments.
    pub args: Value,
    /// The recorded verdict.
    pub before: Verdict,
    /// The draft's.
    #[serde(flatten)]
    pub after: Judgement,
}

#[doc(hidden)]
impl Source {
    /// Runs the policy's examples, each in a new session of a scratch store, so that no switch,
    /// grant or budget in `store` has a say.
    pub fn test(&self, store: &Store) -> Result<Vec<Tested>> {
        if self.parse()?.examples.is_empty() {
            return Ok(Vec::new());
        }
        let scratch = tempfile::tempdir().map_err(Error::file(std::env::temp_dir()))?;
        let mut loaded = LoadedPolicy::new(Store::open(scratch.path())?, self)?;
        loaded.protected.push(store.home().into());
        loaded.working_folder = loaded.policy.folders.policy.clone();
        let (policy, guard) = (loaded.policy.clone(), Guard::fixed(loaded));
        let examples = policy.examples.iter().enumerate();
        examples.map(|(index, example)| guard.try_example(&index.to_string(), example)).collect()
    }

    /// A guard for a drill: this policy as if it lay in `folder`, on the store `scratch`, and less
    /// the defences named in `off`. It is for stand-in tools only. `store` lends its downloaded
    /// classifiers, and is not written to.
    pub fn drill(
        &self,
        store: &Store,
        scratch: Store,
        folder: &Path,
        off: &[&str],
    ) -> Result<Guard> {
        let mut loaded = LoadedPolicy::new(store.clone(), self)?;
        let mut moved = Self::from_text(self.text(), folder)?;
        moved.origin = self.origin;
        // Its classifiers are in the real store's folder.
        loaded.detector()?;
        loaded.policy = moved.parse()?.into();
        loaded.chain = Chain::without(off);
        loaded.tightens = !off.contains(&"screening");
        loaded.project = moved.project.to_string_lossy().into_owned();
        (loaded.main_project, loaded.working_folder) = (loaded.project.clone(), moved.project);
        loaded.protected.push(scratch.home().into());
        loaded.store = scratch;
        Ok(Guard::fixed(loaded))
    }

    /// Judges `call` against the real state of its session, and undoes whatever that wrote.
    pub fn explain(&self, store: &Store, mut call: Call) -> Result<Explanation> {
        let (listener, views) = std::sync::mpsc::channel();
        let mut loaded = LoadedPolicy::new(store.dry_run(), self)?;
        call.tool = loaded.policy.meant_by(&call.tool);
        loaded.chain = Chain::reporting_to(listener);
        let decision = Guard::fixed(loaded).admit(call)?.decision().clone();
        Ok(Explanation { decision, gates: views.try_iter().last().unwrap_or_default() })
    }

    /// Judges the project's recorded calls under this policy. `progress` is told now and then how far
    /// through the log it is.
    pub fn replay(
        &self,
        store: &Store,
        session: Option<String>,
        since: Option<Timestamp>,
        mut progress: impl FnMut(i64),
    ) -> Result<Replay> {
        let mut replayer = Replayer::new(self, store)?;
        let only_ours = session.is_none();
        let ours = store.sessions_in(&self.project)?;
        store.scan(&Filter { session, ..Filter::default() }, |record| {
            if record.seq % 4_096 == 0 {
                progress(record.seq);
            }
            if !only_ours || record.session.as_ref().is_some_and(|id| ours.contains(id)) {
                replayer.take(record, since);
            }
            Ok::<_, Error>(())
        })?;
        Ok(replayer.report)
    }
}

impl Guard {
    fn try_example(&self, session: &str, example: &Example) -> Result<Tested> {
        let Example { name, tool, args, prompt, scopes, cwd, risk, verdict, gate } =
            example.clone();
        let scopes = scopes.map(|scopes| scopes.into_iter().map(Wildcard::new).collect());
        let (caller, args) = (Caller { scopes, ..Caller::local() }, Value::from(args));
        prompt.iter().try_for_each(|prompt| self.prompt(&caller, session, prompt))?;
        let name = name.unwrap_or_else(|| visible::excerpt(&format!("{tool} {args}")));
        let tool = self.known().policy.meant_by(&tool);
        let folders = [self.known().working_folder.join(cwd.unwrap_or_default())];
        let proposal = risk.map(|risk| Box::new(crate::Proposal::assumed(&tool, risk)));
        let call = Call { caller, proposal, ..Call::new(session, tool, args) };
        let admission = self.admit_at(call, Venue { folders: &folders, ..Venue::default() })?;
        let decision = admission.decision().clone();
        let ok = decision.verdict == verdict && (gate.is_none() || gate == decision.gate);
        Ok(Tested { name, expected: wording(verdict, gate.as_deref()), decision, ok })
    }
}

/// A call by `caller`, with the scopes of its latest token, or else by the local user. `key` is
/// the store's name for the session.
pub fn call_by(
    store: &Store,
    caller: Option<&str>,
    key: &str,
    tool: &str,
    args: Json,
) -> Result<Call> {
    let caller = match caller {
        None => Caller::local(),
        Some(name) => {
            let token = store.tokens()?.into_iter().rfind(|token| token.caller == name);
            let scopes = token.map(|token| token.scopes.iter().map(Wildcard::new).collect());
            Caller { name: name.into(), scopes }
        }
    };
    let id = key.strip_prefix(&caller.session_key("")).unwrap_or(key);
    let session = id.replace("%2F", "/").replace("%25", "%");
    Ok(Call { caller, ..Call::new(session, tool, args) })
}

/// A call of the log as far as that has it, and the details of the first decision on it.
pub fn recorded_call(store: &Store, id: CallId) -> Result<Option<(Call, Value)>> {
    let Some(record) = store.first_decision(id)? else { return Ok(None) };
    let details = Value::from(record.details);
    let (key, tool) = (record.session.unwrap_or_default(), record.tool.unwrap_or_default());
    let caller = details["caller"].as_str().unwrap_or_default();
    Ok(Some((call_by(store, Some(caller), &key, &tool, details["args"].clone().into())?, details)))
}

/// A verdict and its gate, as in `deny (args)`.
pub fn wording(verdict: Verdict, gate: Option<&str>) -> String {
    let verdict = format!("{verdict:?}").to_lowercase();
    gate.map_or_else(|| verdict.clone(), |gate| format!("{verdict} ({gate})"))
}

impl std::fmt::Display for Tested {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Decision { verdict, gate, reason, .. } = &self.decision;
        let (name, got) = (visible::line(&self.name), wording(*verdict, gate.as_deref()));
        match self.ok {
            true => write!(f, "ok      {name}: {got}"),
            false => write!(f, "FAILED  {name}: expected {}, got {got}: {reason}", self.expected),
        }
    }
}

struct Replayer {
    draft: Version,
    draft_version: String,
    /// The versions whose text is known, by digest.
    earlier: HashMap<String, Version>,
    protected: Vec<PathBuf>,
    folders: policy::Folders,
    sessions: HashMap<String, SessionSoFar>,
    /// Where in the report each kind of call is.
    places: HashMap<String, usize>,
    report: Replay,
}

/// How far the replay has got in one session.
#[derive(Default)]
struct SessionSoFar {
    observed: u64,
    by_tool: HashMap<String, u64>,
    last_call: String,
    repeats: u64,
}

impl Replayer {
    fn new(draft: &Source, store: &Store) -> Result<Self> {
        let history = Source::history(store, &draft.project)?;
        let built_in = Source::from_text(policy::BUILT_IN, &draft.project)?;
        let earlier =
            history.into_iter().map(Source::from).chain([built_in]).filter_map(|old| {
                Some((old.version(), Version::new(old.parse().ok()?, old.text())))
            });
        let policy = draft.parse()?;
        Ok(Self {
            folders: policy.folders.clone(),
            draft: Version::new(policy, draft.text()),
            draft_version: draft.version(),
            earlier: earlier.collect(),
            protected: draft.file.iter().cloned().chain([store.home().into()]).collect(),
            sessions: HashMap::new(),
            places: HashMap::new(),
            report: Replay::default(),
        })
    }

    fn take(&mut self, record: Record, since: Option<Timestamp>) {
        let event = record.event();
        let Record { seq, at, kind, session: Some(session), tool, call, details } = record else {
            return;
        };
        let (so_far, tool) = (self.sessions.entry(session).or_default(), tool.unwrap_or_default());
        match event {
            Some(Logged::Settled(Settled { charge: Some(charge), .. })) => {
                so_far.observed = charge.total;
                *so_far.by_tool.entry(tool).or_default() += charge.tokens;
            }
            Some(Logged::Decided(decided)) => {
                let repeats = if so_far.last_call == decided.digest { so_far.repeats } else { 0 };
                if decided.decision.verdict == Verdict::Allow {
                    (so_far.last_call, so_far.repeats) = (decided.digest.clone(), repeats + 1);
                }
                let observed_by_tool = so_far.by_tool.get(&tool).copied().unwrap_or(0);
                let progress = Progress { observed: so_far.observed, observed_by_tool, repeats };
                // A later decision on the same call acts on a person's answer, not on the policy.
                let first = call.filter(|call| call.first_record() == seq);
                let is_a_call = tool != PAGER && decided.run.is_none();
                if let Some(call) = first.filter(|_| Some(at) >= since && is_a_call) {
                    self.judge(call, tool, decided, progress);
                }
            }
            _ if kind == "session" && details.get("action").is_some_and(|it| it == "reset") => {
                *so_far = SessionSoFar::default();
            }
            _ => {}
        }
    }

    fn judge(&mut self, call: CallId, tool: String, recorded: Decided, progress: Progress) {
        let (version, before) = (&recorded.policy, recorded.decision.verdict);
        self.report.calls += 1;
        if *version == self.draft_version {
            self.report.same += 1;
            return;
        }
        let (folder, home) = (&self.folders.policy, self.folders.home.as_deref());
        let old = self.earlier.get(version);
        let after =
            self.draft.rejudge(old, (&tool, &recorded), progress, &self.protected, |path| {
                resolve(path, folder, home)
            });
        let list = match after.blind_spots.is_empty() {
            true if after.decision.verdict == before => return self.report.same += 1,
            true => &mut self.report.changed,
            false => &mut self.report.unjudged,
        };
        let (args, Decision { verdict, gate, .. }) = (Value::from(recorded.args), &after.decision);
        let key =
            format!("{:?}", (&tool, args.to_string(), before, verdict, gate, &after.blind_spots));
        let place = *self.places.entry(key).or_insert(list.len());
        match list.get_mut(place) {
            Some(alike) => alike.count += 1,
            None => list.push(Replayed { call, count: 1, tool, args, before, after }),
        }
    }
}

fn resolve(
    lookup: Lookup,
    folder: &Path,
    home: Option<&Path>,
) -> Result<parchin_core::argument::Place, String> {
    paths::resolve(&Lookup { tracked: false, ..lookup }, &[folder.into()], home)
}
