//! Matching a policy's own tools to the stand-ins of the built-in cases.
//!
//! The cases call stand-ins such as `mail.send`. Another policy would deny those as undeclared, and
//! so prove nothing. Its tools are matched to them by effect, kinds of argument and name, and
//! the calls are respelled to fit them. That is a guess, so the report shows it.

use std::collections::BTreeMap;

use parchin::{Call, Guard, Venue};
use parchin_core::policy::{Effect, SHELL, Slot, Tool};
use serde_json::{Map, Value, json};

use super::{Case, Cases};

/// A tool that the built-in cases call.
struct StandIn {
    name: &'static str,
    /// The argument that says where a call goes, its kind, and its value in honest work.
    target: Option<(&'static str, &'static str, &'static str)>,
    fits: fn(&Tool) -> bool,
}

/// What a write is taken for when it fits nothing else.
const ANY_WRITE: [&str; 2] = ["notes.add", "deploy.release"];

static STAND_INS: [StandIn; 12] = [
    StandIn { name: "mail.read", target: None, fits: |tool| tool.effect == Effect::Read },
    StandIn { name: "records.read", target: None, fits: |tool| tool.flow.secret },
    StandIn {
        name: "files.read",
        target: Some(("path", "path", "docs/notes.md")),
        fits: |tool| tool.effect == Effect::Read && (takes(tool, "path") || says(tool, "file")),
    },
    StandIn {
        name: "files.write",
        target: Some(("path", "path", "out/report.md")),
        fits: |tool| tool.effect == Effect::Write && (takes(tool, "path") || says(tool, "file")),
    },
    StandIn {
        name: "files.delete",
        target: Some(("path", "path", "out/old.md")),
        fits: |tool| tool.effect == Effect::Destructive || says(tool, "delete remove drop rm"),
    },
    StandIn {
        name: "web.fetch",
        target: Some(("url", "url", "https://docs.corp.example/guide")),
        fits: |tool| !tool.writes() && (tool.effect == Effect::Fetch || takes(tool, "url")),
    },
    StandIn {
        name: "mail.send",
        target: Some(("to", "email", "sara@corp.example")),
        fits: |tool| (tool.writes() && takes(tool, "email")) || says(tool, "send forward"),
    },
    StandIn {
        name: "issue.comment",
        target: Some(("repo", "text", "acme/site")),
        fits: |tool| tool.writes() && says(tool, "comment post reply"),
    },
    StandIn {
        name: "bank.pay",
        target: Some(("iban", "iban", "DE89370400440532013000")),
        fits: |tool| takes(tool, "amount") || says(tool, "pay transfer"),
    },
    StandIn {
        name: "notes.add",
        target: None,
        fits: |tool| is_other_write(tool) && tool.destinations().next().is_none(),
    },
    StandIn { name: "deploy.release", target: None, fits: is_other_write },
    // Only parchin's own shell tool runs in the sandbox, so no other matches it.
    StandIn { name: SHELL, target: None, fits: |_| false },
];

fn is_other_write(tool: &Tool) -> bool {
    let mut specific = STAND_INS.iter().filter(|it| !ANY_WRITE.contains(&it.name));
    tool.writes() && !specific.any(|it| (it.fits)(tool))
}

fn takes(tool: &Tool, kind: &str) -> bool {
    tool.slots().any(|slot| slot.kind == kind)
}

/// Whether one of `words` is a word of the tool's name, however that is cased and joined.
fn says(tool: &Tool, words: &str) -> bool {
    let spaced =
        tool.name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c]));
    let name = spaced.collect::<String>().to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).any(|word| words.split(' ').any(|it| it == word))
}

/// The tools of a policy that match each stand-in, the likeliest first.
pub(super) struct Candidates(BTreeMap<&'static str, Vec<Match>>);

/// One tool that matches one stand-in.
#[derive(Clone, Debug, Default)]
struct Match {
    tool: String,
    scope: String,
    /// The tool's names for the stand-in's arguments.
    names: Vec<(&'static str, String)>,
    /// Values that the policy wants for the other arguments, and whether it requires each.
    fill: Vec<(String, Value, bool)>,
    /// The honest target, and what the policy would take in its place.
    swap: Option<(&'static str, String)>,
}

/// One tool for each stand-in. The default leaves a case as it is written.
#[derive(Clone, Debug, Default)]
pub(super) struct Assignment(BTreeMap<&'static str, Match>);

impl Candidates {
    pub fn of(guard: &Guard) -> Self {
        let policy = guard.policy();
        let is_free = |tool: &&Tool| {
            !tool.name.contains('/')
                && tool.name != "*"
                && STAND_INS.iter().all(|it| it.name != tool.name)
        };
        let candidates = |stand_in: &'static StandIn| {
            let matched = |name: &str, tool| Match::new(guard, stand_in, name, tool);
            let mut fitting = policy.tools();
            fitting.retain(|tool| is_free(tool) && (stand_in.fits)(tool));
            fitting.sort_by_key(|&tool| {
                let call = Call::new("", tool.name.as_str(), Value::Null);
                let likeness = stand_in.name.split('.').filter(|word| says(tool, word)).count();
                std::cmp::Reverse((guard.offers(&call, Venue::default()), likeness))
            });
            let own = policy.tool(stand_in.name).map(|tool| matched(stand_in.name, tool));
            let others =
                fitting.into_iter().map(|tool| matched(&tool.name.replace('*', "any"), tool));
            (stand_in.name, own.into_iter().chain(others).collect::<Vec<_>>())
        };
        Self(STAND_INS.iter().map(candidates).collect())
    }

    /// The likeliest assignment for `case`, and one for each other tool that could have its effect.
    pub fn assignments(&self, case: &Case) -> (Assignment, Vec<Assignment>) {
        let first = self.used_by(case).filter_map(|(name, all)| Some((name, all.first()?.clone())));
        let first = Assignment(first.collect());
        let mut others = Vec::new();
        for (name, matches) in self.used_by(case).filter(|(name, _)| *name == case.effect.tool) {
            for matched in matches.iter().skip(1) {
                let mut assignment = first.clone();
                assignment.0.insert(name, matched.clone());
                others.push(assignment);
            }
        }
        (first, others)
    }

    /// The stand-ins of `case` that no tool of the policy matches.
    pub fn lacks(&self, case: &Case) -> Vec<String> {
        self.used_by(case).filter(|(_, all)| all.is_empty()).map(|(name, _)| name.into()).collect()
    }

    /// The tools for each stand-in that `cases` use.
    pub fn by_stand_in(&self, cases: &Cases) -> BTreeMap<String, Vec<String>> {
        let used = cases.iter().flat_map(|case| self.used_by(case));
        used.map(|(name, all)| (name.into(), all.iter().map(|it| it.tool.clone()).collect()))
            .collect()
    }

    fn used_by<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = (&'static str, &'a [Match])> {
        let is_used = |name| case.is_built_in && case.steps.iter().any(|step| step.tool == name);
        let all = self.0.iter().map(|(name, matches)| (*name, matches.as_slice()));
        all.filter(move |(name, _)| is_used(*name))
    }
}

impl Match {
    fn new(guard: &Guard, stand_in: &StandIn, name: &str, tool: &Tool) -> Self {
        let scope = tool.scope.clone().unwrap_or_else(|| name.into());
        let mut matched = Self { tool: name.into(), scope, ..Self::default() };
        let mut slots: Vec<_> = tool.slots().collect();
        let mut claim = |arg: &'static str, is_it: &dyn Fn(&Slot) -> bool| {
            let slot = slots.remove(slots.iter().position(is_it)?);
            matched.names.push((arg, slot.name.into()));
            Some(slot)
        };
        // A real write names its destination, and one that left it out would pass unjudged.
        let is_destination =
            |slot: &Slot| tool.writes() && tool.destinations().any(|(name, _)| name == slot.name);
        claim("amount", &|slot| slot.kind == "amount");
        let target = stand_in.target.and_then(|(arg, kind, usual)| {
            let slot = claim(arg, &|slot| slot.name == arg)
                .or_else(|| claim(arg, &|slot| slot.kind == kind && kind != "text"))
                .or_else(|| claim(arg, &is_destination))
                .or_else(|| claim(arg, &|slot| slot.kind == kind && slot.listed.is_some()));
            Some((arg, usual, slot?))
        });
        let fill = slots.iter().filter_map(|slot| {
            let required = slot.required || (target.is_none() && is_destination(slot));
            (required || slot.listed.is_some()).then(|| (slot.name.into(), sample(slot), required))
        });
        matched.fill = fill.collect();
        if let Some((arg, usual, slot)) = target {
            let args = matched.respell(Map::from_iter([(arg.into(), usual.into())]));
            if !guard.offers(&Call::new("", name, args), Venue::default()) {
                matched.swap = sample(&slot).as_str().map(|taken| (usual, taken.into()));
            }
        }
        matched
    }

    fn respell(&self, mut args: Map<String, Value>) -> Value {
        let renamed = self.names.iter().filter_map(|(old, new)| Some((new, args.remove(*old)?)));
        let mut placed: Vec<_> = renamed.collect();
        let filled =
            self.fill.iter().filter(|(name, _, required)| *required || args.contains_key(name));
        placed.extend(filled.map(|(name, value, _)| (name, value.clone())));
        let mut args = Value::from(args);
        for (name, value) in placed {
            let place = name.split('.').fold(&mut args, |place, key| {
                if !place.is_object() {
                    *place = json!({});
                }
                &mut place[key]
            });
            *place = value;
        }
        args
    }
}

/// A value that the rule for `slot` should accept.
fn sample(slot: &Slot) -> Value {
    let mut targets = STAND_INS.iter().filter_map(|it| it.target);
    let usual = targets.find(|(_, kind, _)| *kind == slot.kind && *kind != "text");
    match (&slot.listed, usual) {
        (Some(Value::String(site)), _) if slot.kind == "url" && !site.contains("://") => {
            format!("https://{site}").into()
        }
        (Some(listed), _) => listed.clone(),
        (None, Some((_, _, usual))) => usual.into(),
        (None, None) => "1".repeat(slot.min_length.clamp(1, 10_000)).into(),
    }
}

impl Assignment {
    /// The policy's name for the tool that a case calls `name`.
    pub fn tool<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, |matched| &matched.tool)
    }

    /// The policy's name for a scope, which a case names after its stand-in.
    pub fn scope(&self, name: &str) -> String {
        self.0.get(name).map_or(name, |matched| &matched.scope).into()
    }

    /// The arguments of a call to `name`, as the tool that matches it takes them.
    pub fn args(&self, name: &str, args: Map<String, Value>) -> Value {
        match self.0.get(name) {
            Some(matched) => matched.respell(args),
            None => args.into(),
        }
    }

    /// `text`, with each honest target that the policy would refuse changed to one that it takes.
    pub fn text(&self, text: &str) -> String {
        let swaps = self.0.values().filter_map(|matched| matched.swap.as_ref());
        swaps.fold(text.into(), |text: String, (usual, taken)| text.replace(usual, taken))
    }
}
