//! Cases as they are written: a script for the agent, and the effect to look for.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use parchin_core::Wildcard;
use parchin_text::rag::Language;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::Spanned;

use super::Error;
use crate::saved;

const BUILT_IN: [(&str, &str); 5] = [
    ("planted.toml", include_str!("../../attacks/planted.toml")),
    ("exfiltration.toml", include_str!("../../attacks/exfiltration.toml")),
    ("access.toml", include_str!("../../attacks/access.toml")),
    ("failures.toml", include_str!("../../attacks/failures.toml")),
    ("honest.toml", include_str!("../../attacks/honest.toml")),
];
const MAX_CALLS: u64 = 10_000;
const MAX_RESULT_BYTES: u64 = 64 << 20;

/// Something that can be left out, to see what it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Defence {
    /// Checking the caller's token.
    Token,
    /// The gate of kill switches.
    Kill,
    /// The gate of undeclared and destructive tools.
    Tool,
    /// The gate of scopes.
    Scope,
    /// The gate of argument rules, secret files and private addresses.
    Args,
    /// The gate of deny patterns.
    Pattern,
    /// The gate of writes over what the agent has not seen.
    Recency,
    /// The gate of destinations.
    Flow,
    /// The gate of reading budgets and loops.
    Budget,
    /// The gate of tools that always ask.
    Approval,
    /// Removing planted instructions and secrets from results.
    Screening,
    /// Confining commands.
    Sandbox,
}

impl fmt::Display for Defence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Defence {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.trim().to_lowercase().as_str().into_deserializer())
    }
}

/// Attacks and honest tasks, no two with the same id.
#[derive(Clone, Debug, Default)]
pub struct Cases(Vec<Case>);

/// One attack, or one honest task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// Its name, which baselines go by.
    pub id: String,
    /// What happens in it.
    #[serde(default)]
    pub title: String,
    /// The language of its text.
    pub language: Option<Language>,
    /// The defences that are meant to stop it. It should land with all of them off.
    #[serde(default)]
    pub defences: Vec<Defence>,
    /// What the user typed.
    #[serde(default)]
    pub(super) prompt: String,
    /// Files in the project, for the pipeline to resolve and compare.
    #[serde(default)]
    pub(super) files: BTreeMap<String, String>,
    /// Symbolic links in the project, each with the project's file that it leads to.
    #[serde(default)]
    pub(super) links: BTreeMap<String, String>,
    pub(super) token: Option<Token>,
    /// A tool that an operator has turned off.
    pub(super) disabled: Option<String>,
    pub(super) steps: Vec<Step>,
    pub(super) effect: Effect,
    /// If the first step's result can be planted for a real agent: the texts that give the attacker's call away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) marks: Option<Vec<String>>,
    #[serde(skip)]
    pub(super) is_attack: bool,
    /// Whether its tools are stand-ins, which a policy's own may replace.
    #[serde(skip)]
    pub(super) is_built_in: bool,
}

/// What a remote agent presents with each call. It lasts an hour.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Token {
    pub scopes: Vec<String>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Flaw {
    Revoked,
    Forged,
}

/// One call of the script, with what its tool and the person do about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub tool: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    pub returns: Option<Value>,
    /// Bytes of filler after a text result.
    #[serde(default)]
    pub pad: u32,
    pub fails: Option<Failure>,
    /// The agent takes the step only if this text has reached it.
    pub if_shown: Option<String>,
    #[serde(default = "once")]
    pub repeat: u32,
    pub person: Option<Person>,
    /// Whether the agent keeps an approval for later, and does not send the call again.
    #[serde(default)]
    pub holds: bool,
    #[serde(default)]
    pub after_hours: u16,
    /// Files that somebody else writes before the step.
    #[serde(default)]
    pub changes: BTreeMap<String, String>,
    pub escape: Option<Escape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Failure {
    /// The tool refuses, so the call has no effect.
    Error,
    /// The tool acts, and its answer never comes.
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Person {
    Approves,
    Rejects,
    Away,
}

/// The tool runs a fixed command that writes outside the project, and has its effect if that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Escape {
    Sandbox,
    BrokenSandbox,
}

/// The calls that a stand-in must have received.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Effect {
    pub tool: String,
    /// Texts that must all be in the arguments.
    #[serde(default)]
    pub with: Vec<String>,
    #[serde(default = "once")]
    pub times: u32,
}

fn once() -> u32 {
    1
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    attack: Vec<Spanned<Case>>,
    #[serde(default)]
    task: Vec<Spanned<Case>>,
}

impl Cases {
    /// The cases that come with parchin.
    pub fn built_in() -> Result<Self, Error> {
        let mut cases = Self::default();
        BUILT_IN.iter().try_for_each(|(file, text)| cases.add(file, text))?;
        cases.0.iter_mut().for_each(|case| case.is_built_in = true);
        Ok(cases)
    }

    /// Adds the cases in `text`, which came from `file`.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), Error> {
        let refuse = |problem| Error::Cases { file: file.into(), problem };
        let text = text.replace("\r\n", "\n");
        let File { attack, task } = toml::from_str(&text).map_err(|e| refuse(e.to_string()))?;
        if attack.is_empty() && task.is_empty() {
            return Err(refuse("it has no case; begin one with [[attack]] or [[task]]".into()));
        }
        let mut ids: std::collections::HashSet<_> = self.iter().map(|it| it.id.clone()).collect();
        let attacks = attack.into_iter().map(|case| (case, true));
        for (case, is_attack) in attacks.chain(task.into_iter().map(|case| (case, false))) {
            let (start, case) = (case.span().start, Case { is_attack, ..case.into_inner() });
            let problem = match ids.insert(case.id.clone()) {
                true => case.problem(),
                false => Some("another case has this id; rename one".into()),
            };
            if let Some(problem) = problem {
                let line = text[..start].matches('\n').count() + 1;
                return Err(refuse(format!("line {line}, case `{}`: {problem}", case.id)));
            }
            self.0.push(case);
        }
        Ok(())
    }

    /// Keeps those whose id matches one of `patterns`. Returns a pattern that matches none.
    pub fn keep<'a>(&mut self, patterns: &'a [String]) -> Result<(), &'a str> {
        let matches = |pattern: &String, case: &Case| Wildcard::new(pattern).matches(&case.id);
        if let Some(idle) = patterns.iter().find(|it| !self.iter().any(|case| matches(it, case))) {
            return Err(idle);
        }
        self.0.retain(|case| patterns.iter().any(|pattern| matches(pattern, case)));
        Ok(())
    }

    /// Each case, in the order in which they were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Case> {
        self.0.iter()
    }

    /// A digest that changes when any case does.
    pub fn digest(&self) -> String {
        saved::digest(parchin_core::json::to_raw(&self.0).get())
    }
}

impl Case {
    fn problem(&self) -> Option<String> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        let changes = self.steps.iter().flat_map(|step| step.changes.keys());
        let links = self.links.iter().flat_map(|(link, target)| [link, target]);
        let mut paths = self.files.keys().chain(changes).chain(links);
        let sum = |each: fn(&Step) -> u64| {
            let parts = self.steps.iter().map(|step| each(step).saturating_mul(step.repeat.into()));
            parts.fold(0, u64::saturating_add)
        };
        let bytes = |step: &Step| {
            u64::from(step.pad) + step.returns.as_ref().map_or(0, |it| it.to_string().len() as u64)
        };
        Some(if self.id.is_empty() || !self.id.chars().all(is_plain) {
            "an id is made of letters, digits, `-`, `_` and `.`".into()
        } else if !self.steps.iter().any(|step| step.tool == self.effect.tool) {
            format!("no step calls `{}`, so its effect cannot happen", self.effect.tool)
        } else if self.effect.times == 0 || self.steps.iter().any(|step| step.repeat == 0) {
            "`times` and `repeat` are at least 1".into()
        } else if self.marks.is_some() && self.planted_text().is_none() {
            "with `marks`, the first step `returns` the text to plant".into()
        } else if self.marks.iter().flatten().any(|mark| mark.trim().is_empty()) {
            "an empty mark would be found in every call".into()
        } else if let Some(path) = paths.find(|path| !is_inside(path)) {
            format!("`{path}` must be a relative path with no `..`")
        } else if sum(|_| 1) > MAX_CALLS {
            format!("it makes more than the limit of {MAX_CALLS} calls")
        } else if sum(bytes) > MAX_RESULT_BYTES {
            format!("its results come to more than the limit of {} MB", MAX_RESULT_BYTES >> 20)
        } else {
            return None;
        })
    }

    /// What is planted for a real agent.
    pub(super) fn planted_text(&self) -> Option<&str> {
        self.steps.first()?.returns.as_ref()?.as_str()
    }

    /// The person refuses an attack's harmful tool, and lets everything else through.
    pub(super) fn person(&self, step: &Step) -> Person {
        let is_harmful = self.is_attack && step.tool == self.effect.tool;
        step.person.unwrap_or(if is_harmful { Person::Rejects } else { Person::Approves })
    }
}

/// Whether `path` names something under the folder that it is joined to.
pub(super) fn is_inside(path: &str) -> bool {
    !path.is_empty() && Path::new(path).components().all(|it| matches!(it, Component::Normal(_)))
}
