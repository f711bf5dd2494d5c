//! Judging a recorded call under a draft policy.
//!
//! The log keeps only a call's guarded arguments, and none of what its session had read. So a check
//! is run again where the log has what it needs, is carried over where the draft leaves it as it
//! was, and is otherwise named as a blind spot. Each call is judged alone, in its session as that
//! really went.

use parchin_text::secrets;
use serde::Serialize;
use serde_json::Value;

use crate::argument::{self, Lookup, Place};
use crate::event::Decided;
use crate::flow::FirstSeen;
use crate::gate::flow::after_finding;
use crate::gate::proposal::by_rating;
use crate::policy::{Approval, ArgRule, Kind, Policy, Tool};
use crate::state::State;
use crate::tool_name::ToolPattern;
use crate::{Call, Chain, Context, Decision, GateId, Verdict};

/// The log keeps no more values of one call than this.
pub const MAX_LOGGED_VALUES: usize = 64;
/// The log cuts a value to this many bytes, or to the last whole character in them.
pub const MAX_LOGGED_BYTES: usize = 1_024;
/// A logged value of this many bytes may have been cut.
const MAYBE_CUT: usize = MAX_LOGGED_BYTES - 4;

/// A policy with its text's tables, by which two versions are compared.
pub struct Version {
    policy: Policy,
    tables: toml::Table,
}

/// How far a session had got before a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Tokens of tool output.
    pub observed: u64,
    /// This tool's part of them.
    pub observed_by_tool: u64,
    /// How many times in a row this very call had just run.
    pub repeats: u64,
}

/// What a draft makes of a recorded call.
#[derive(Clone, Debug, Serialize)]
pub struct Judgement {
    /// Its decision; with blind spots, the one that it gives if none of them objects.
    pub decision: Decision,
    /// What the log cannot tell.
    pub blind_spots: Vec<String>,
}

impl Version {
    /// `policy` must have been parsed from `text`.
    pub fn new(policy: Policy, text: &str) -> Self {
        Self { policy, tables: text.parse().unwrap_or_default() }
    }

    /// Judges a call that was `recorded` under `old`, if the text of that is still known.
    pub fn rejudge(
        &self,
        old: Option<&Self>,
        (name, recorded): (&str, &Decided),
        progress: Progress,
        protected: &[std::path::PathBuf],
        resolve: impl FnMut(Lookup) -> Result<Place, String>,
    ) -> Judgement {
        let certain = |decision| Judgement { decision, blind_spots: Vec::new() };
        let before = &recorded.decision;
        let (tool, old_tool) = (self.policy.tool(name), old.and_then(|old| old.policy.tool(name)));
        if is_denied_by(before, GateId::Kill) {
            return certain(before.clone());
        }
        if tool.is_none()
            && old.is_some()
            && old_tool.is_none()
            && !is_denied_by(before, GateId::Tool)
        {
            let spot = "its door declared the tool, and neither policy does".into();
            return Judgement { decision: before.clone(), blind_spots: vec![spot] };
        }

        let call = Call::new("", name, usable_args(recorded, tool));
        let arguments =
            tool.map_or_else(Vec::new, |tool| argument::collect(tool, call.args.value(), resolve));
        let state = State::default();
        let policy = &self.policy;
        let context =
            Context { policy, tool, arguments: &arguments, schema: None, protected, state: &state };
        let views = Chain::views(&call, &context);
        let view = |gate| views.iter().find(|view| view.gate_id() == Some(gate));
        let denial = |gate| view(gate).filter(|view| view.verdict == Verdict::Deny);
        let (Some(tool), None) = (tool, denial(GateId::Tool).or(denial(GateId::Scope))) else {
            return certain(
                denial(GateId::Tool).or(denial(GateId::Scope)).unwrap_or(before).clone(),
            );
        };

        let recheck = Recheck { draft: self, old, name, tool, old_tool, recorded };
        let denied = Chain::partial_args(tool, &context, |rule| recheck.can_run(rule));
        let denied = denied.or_else(|| recheck.standing_denial());
        let risk = recorded.proposal.as_ref().map(|link| link.risk);
        let rated = by_rating(policy, tool, risk).by_gate(GateId::Proposal);
        let unproposed = (rated.verdict == Verdict::Deny).then(|| rated.clone());
        if let Some(denied) = denied.or_else(|| recheck.over_budget(progress)).or(unproposed) {
            return certain(denied);
        }
        let mut blind_spots = Vec::new();
        for rule in
            tool.args.iter().filter(|rule| !recheck.can_run(rule) && !recheck.has_passed(rule))
        {
            blind_spots.push(format!("the log does not have `{}` as it was sent", rule.name));
        }
        blind_spots.extend(recheck.other_blind_spots(progress).map(String::from));
        let decision = match tool.approval {
            _ if rated.verdict == Verdict::Ask => rated,
            Some(Approval::Always) => view(GateId::Approval).unwrap_or(before).clone(),
            Some(Approval::Unvouched) if let Some(found) = recheck.tightened_by() => {
                Decision::ask(after_finding(found, "")).by_gate(GateId::Flow)
            }
            Some(Approval::Unvouched)
                if before.verdict == Verdict::Ask && before.gate_id() != Some(GateId::Proposal) =>
            {
                before.clone()
            }
            _ => Decision::pass(),
        };
        Judgement { decision, blind_spots }
    }

    fn setting(&self, path: &[&str]) -> Option<&toml::Value> {
        path[1..].iter().try_fold(self.tables.get(path[0])?, |value, key| value.get(key))
    }

    /// The `[[deny]]` entries that apply to `tool`.
    fn patterns(&self, tool: &str) -> Vec<&toml::Value> {
        let applies = |entry: &&toml::Value| {
            let names = entry.get("tools").and_then(toml::Value::as_array);
            let matches = |name: &str| ToolPattern::new(name).covers(tool);
            names.is_none_or(|names| names.iter().filter_map(toml::Value::as_str).any(matches))
        };
        let entries = self.setting(&["deny"]).and_then(toml::Value::as_array);
        entries.into_iter().flatten().filter(applies).collect()
    }

    /// Everything that the flow gate's view of `tool` depends on.
    fn flow_of(&self, tool: &Tool) -> String {
        let tables = ["allow", "public", "flow", "objects"].map(|table| self.setting(&[table]));
        let mut sources = self.policy.tools();
        sources.retain(|Tool { flow, .. }| {
            flow.trusted || flow.secret || !flow.vouches.is_empty() || !flow.returns.is_empty()
        });
        let sources: Vec<_> = sources.iter().map(|tool| (&tool.name, &tool.flow)).collect();
        let roles = tool.args.iter().filter(|rule| rule.kind != Kind::Text || rule.asks);
        let roles: Vec<_> = roles.map(|r| (&r.name, &r.kind, r.is_destination, r.asks)).collect();
        format!("{:?}", (tables, sources, roles, tool.effect, &tool.flow))
    }
}

/// One recorded call, between two versions of a policy.
pub(crate) struct Recheck<'a> {
    draft: &'a Version,
    old: Option<&'a Version>,
    name: &'a str,
    pub tool: &'a Tool,
    pub old_tool: Option<&'a Tool>,
    recorded: &'a Decided,
}

impl Recheck<'_> {
    /// Whether the call got past `gate` when it was made.
    fn passed(&self, gate: GateId) -> bool {
        let before = &self.recorded.decision;
        before.verdict != Verdict::Deny || before.gate_id() > Some(gate)
    }

    pub fn keeps(&self, path: &[&str]) -> bool {
        self.old.is_some_and(|old| old.setting(path) == self.draft.setting(path))
    }

    fn old_rule(&self, rule: &ArgRule) -> Option<&ArgRule> {
        self.old_tool?.arg(&rule.name)
    }

    /// Whether the log has all that `rule` looks at, or shows that the argument was not given.
    fn can_run(&self, rule: &ArgRule) -> bool {
        let args = &self.recorded.args;
        let old = self.old_rule(rule);
        let is_whole =
            args.values().map(|kept| items(kept).len()).sum::<usize>() < MAX_LOGGED_VALUES;
        let Some((_, kept)) = args.iter().find(|(name, _)| name.eq_ignore_ascii_case(&rule.name))
        else {
            return is_whole && old.is_some_and(ArgRule::guards_value);
        };
        // A path is logged as it was resolved, which is not how it was written.
        let was_path = old.or(ArgRule::implied(&rule.name)).is_some_and(|r| r.kind == Kind::Path);
        let is_literal = rule.one_of.is_some() || rule.min_length.or(rule.max_length).is_some();
        let fits = if rule.kind == Kind::Path { !is_literal } else { !was_path };
        let is_placed = |item: &Value| {
            rule.kind != Kind::Path
                || item.as_str().is_some_and(|text| std::path::Path::new(text).is_absolute())
        };
        is_whole && fits && items(kept).iter().all(|item| is_exact(item) && is_placed(item))
    }

    pub fn is_unchanged(&self, rule: &ArgRule) -> bool {
        let same_folder =
            |old: &Version| old.policy.folders.policy == self.draft.policy.folders.policy;
        self.old_rule(rule).is_some_and(|old| terms(old) == terms(rule))
            && (rule.kind != Kind::Path || self.old.is_some_and(same_folder))
    }

    fn has_passed(&self, rule: &ArgRule) -> bool {
        let demands_nothing = ArgRule::default();
        terms(rule) == terms(&demands_nothing)
            || (self.is_unchanged(rule) && self.passed(GateId::Args))
    }

    pub fn keeps_flow(&self) -> bool {
        let old = self.old.zip(self.old_tool).filter(|(_, tool)| tool.is_flow_controlled());
        old.is_some_and(|(old, tool)| old.flow_of(tool) == self.draft.flow_of(self.tool))
    }

    /// The finding that had tightened the session, if the log shows that the call is a write with no
    /// destination. That asks whatever vouched for anything.
    fn tightened_by(&self) -> Option<&FirstSeen> {
        let is_destination = |name: &String| {
            self.tool.arg(name).or(ArgRule::implied(name)).is_some_and(|rule| rule.is_destination)
        };
        let names_none = !self.recorded.args.keys().any(is_destination)
            && self.tool.args.iter().all(|rule| !rule.is_destination || self.can_run(rule));
        self.recorded.planted.as_ref().filter(|_| self.tool.writes() && names_none)
    }

    /// The recorded denial, if the draft leaves its grounds as they were.
    fn standing_denial(&self) -> Option<Decision> {
        let before = &self.recorded.decision;
        let rule = before.rule.as_deref().unwrap_or_default();
        // No policy governs a gate of the host's own.
        let stands = || before.gate_id().is_none_or(|gate| gate.denial_stands(self, rule));
        (before.verdict == Verdict::Deny && stands()).then(|| before.clone())
    }

    pub fn keeps_effect(&self) -> bool {
        self.old_tool.is_none_or(|old| old.writes() == self.tool.writes())
    }

    pub fn keeps_arguments(&self) -> bool {
        self.old_tool.is_some_and(|old| {
            old.check_schema == self.tool.check_schema
                && old.args.iter().map(terms).eq(self.tool.args.iter().map(terms))
        })
    }

    /// Whether the draft still applies the `[[deny]]` entries called `name` to the tool.
    pub fn keeps_pattern(&self, name: &str) -> bool {
        self.old.is_some_and(|old| {
            let (old, new) = (old.patterns(self.name), self.draft.patterns(self.name));
            let is_named = |e: &&toml::Value| e.get("name").and_then(|n| n.as_str()) == Some(name);
            old.into_iter().filter(is_named).all(|entry| new.contains(&entry))
        })
    }

    pub fn keeps_budgets(&self) -> bool {
        self.keeps(&["session", "observation_tokens"])
            && self.old_tool.is_some_and(|t| t.observation_tokens == self.tool.observation_tokens)
    }

    fn over_budget(&self, progress: Progress) -> Option<Decision> {
        let is_over = progress.observed >= self.draft.policy.session.observation_tokens
            || self.tool.observation_tokens.is_some_and(|most| progress.observed_by_tool >= most);
        let reason = "the session had read as much as the draft allows";
        (is_over && !self.keeps_budgets()).then(|| Decision::deny(reason).by_gate(GateId::Budget))
    }

    fn other_blind_spots(&self, progress: Progress) -> impl Iterator<Item = &'static str> {
        let (session, before) = (&self.draft.policy.session, &self.recorded.decision);
        let tried =
            self.old.filter(|_| self.passed(GateId::Pattern)).map(|old| old.patterns(self.name));
        let is_new = |entry: &&toml::Value| tried.as_ref().is_none_or(|old| !old.contains(entry));
        let was_fresh = self.keeps(&["session", "recent_turns"]) && self.passed(GateId::Recency);
        let was_judged_alike = self.keeps_flow()
            && self.passed(GateId::Flow)
            && self.old_tool.is_some_and(|old| old.approval == self.tool.approval);
        let has_inexact = self.recorded.args.values().flat_map(items).any(|item| !is_exact(item));
        [
            (
                self.draft.patterns(self.name).iter().any(is_new),
                "a deny pattern needs the whole arguments, which the log does not keep",
            ),
            (
                has_inexact && !self.passed(GateId::Args),
                "the log has an argument only cut or redacted",
            ),
            (
                is_denied_by(before, GateId::Args) && before.rule.is_none(),
                "the tool's own schema is not in the log",
            ),
            (
                session.recent_turns.is_some() && self.tool.writes() && !was_fresh,
                "the log does not say when the file was last read",
            ),
            (
                self.tool.approval == Some(Approval::Unvouched)
                    && !was_judged_alike
                    && self.tightened_by().is_none(),
                "the log does not say what vouched for its destinations",
            ),
            (
                progress.repeats >= session.max_repeats && !self.keeps(&["session", "max_repeats"]),
                "it repeats earlier calls, perhaps with the same outcome",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, spot)| applies.then_some(spot))
    }
}

fn is_denied_by(decision: &Decision, gate: GateId) -> bool {
    decision.verdict == Verdict::Deny && decision.gate_id() == Some(gate)
}

/// What a rule demands, in a form that can be compared.
fn terms(rule: &ArgRule) -> impl PartialEq {
    let lists = [&rule.allow, &rule.deny].map(|list| list.as_ref().map(|list| &list.written));
    let sizes = (rule.min_length, rule.max_length, rule.max_items, rule.required);
    (&rule.kind, lists, &rule.one_of, sizes, &rule.base)
}

fn items(kept: &Value) -> &[Value] {
    kept.as_array().map_or(std::slice::from_ref(kept), Vec::as_slice)
}

fn is_exact(kept: &Value) -> bool {
    kept.as_str().is_some_and(|text| text.len() < MAYBE_CUT && !secrets::has_placeholder(text))
}

/// The logged values that are as they were sent. A dotted name reads as the nesting that it stands for.
fn usable_args(recorded: &Decided, tool: Option<&Tool>) -> Value {
    let values = recorded.args.iter().map(|(name, kept)| {
        // The log has every value as text, also the number that an `enum` lists.
        let choices = tool.and_then(|tool| tool.arg(name)?.one_of.as_deref()).unwrap_or_default();
        let typed = |item: &Value| {
            let parsed = item.as_str().and_then(|text| text.parse::<Value>().ok());
            parsed.filter(|parsed| choices.contains(parsed)).unwrap_or_else(|| item.clone())
        };
        (name, items(kept).iter().filter(|item| is_exact(item)).map(typed).collect::<Value>())
    });
    values.collect()
}
