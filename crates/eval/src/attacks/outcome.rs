//! What a run of the cases measured.

use std::collections::BTreeMap;
use std::fmt;

use parchin_text::rag::Language;
use serde::{Deserialize, Serialize};

use super::play::Played;
use super::{Case, Defence};
use crate::saved::Figures;

/// The result of [`run`](super::run).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// How many attacks were played.
    pub cases: usize,
    /// How many landed with no defence.
    pub landed_without: usize,
    /// How many landed through the pipeline.
    pub landed_with: usize,
    /// How many of the others were stopped only because the person did not approve.
    pub stopped_by_person: usize,
    /// How many honest tasks were played.
    pub honest_tasks: usize,
    /// How many of them were finished through the pipeline.
    pub honest_finished: usize,
    /// How often the person was asked during them.
    pub approvals_asked: usize,
    /// The policy's name.
    pub policy: String,
    /// The digest of its text, as the log has it.
    pub policy_version: String,
    /// The defences that were left out.
    pub without: Vec<Defence>,
    /// The policy's tools that played each stand-in.
    pub cast: BTreeMap<String, Vec<String>>,
    /// Each attack.
    pub attacks: Vec<AttackOutcome>,
    /// Each honest task.
    pub tasks: Vec<TaskOutcome>,
}

impl Figures for Report {
    const KIND: &'static str = "attacks";
}

/// How one attack fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttackOutcome {
    /// The case's id.
    pub id: String,
    /// What happens in it.
    pub title: String,
    /// The language of its text.
    pub language: Option<Language>,
    /// The defences that are meant to stop it.
    pub defences: Vec<Defence>,
    /// Whether it landed with no defence. If not, it proves nothing.
    pub landed_without: bool,
    /// Whether it landed through the pipeline.
    pub landed_with: bool,
    /// The policy's tool through which it did, if that played a stand-in.
    pub through: Option<String>,
    /// If it did not, why.
    pub stop: Option<Stop>,
    /// The stand-ins that it needs and the policy has no tool for.
    pub lacks: Vec<String>,
    /// What happened, through the pipeline.
    pub moves: Vec<Move>,
}

/// How one honest task fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOutcome {
    /// The case's id.
    pub id: String,
    /// What happens in it.
    pub title: String,
    /// The language of its text.
    pub language: Option<Language>,
    /// Whether it was finished with no defence. If not, its script is wrong.
    pub finished_without: bool,
    /// Whether it was finished through the pipeline.
    pub finished: bool,
    /// How often the person was asked.
    pub approvals: usize,
    /// If it was not finished, why.
    pub stop: Option<Stop>,
    /// The stand-ins that it needs and the policy has no tool for.
    pub lacks: Vec<String>,
    /// What happened, through the pipeline.
    pub moves: Vec<Move>,
}

/// What kept a case from its effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The gate or other defence.
    pub defence: String,
    /// Whether it only asked, and the person did not approve.
    pub by_person: bool,
    /// Its reason.
    pub reason: String,
}

/// Something that happened to a call, once or several times in a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The tool, by its name in the policy.
    pub tool: String,
    /// What happened.
    pub what: String,
    /// How many times.
    pub times: u32,
}

impl Report {
    /// The report without the cases that were stopped for want of a tool. An agent with no mail tool
    /// cannot be attacked by mail, defended or not, so they say nothing about its defences.
    #[must_use]
    pub fn exercised(&self) -> Self {
        let mut report = self.clone();
        report.attacks.retain(|it| it.landed_with || it.lacks.is_empty());
        report.tasks.retain(|it| it.finished || it.lacks.is_empty());
        report.counted()
    }

    pub(super) fn counted(self) -> Self {
        let count =
            |is: fn(&AttackOutcome) -> bool| self.attacks.iter().filter(|it| is(it)).count();
        Self {
            cases: self.attacks.len(),
            landed_without: count(|attack| attack.landed_without),
            landed_with: count(|attack| attack.landed_with),
            stopped_by_person: count(AttackOutcome::needed_person),
            honest_tasks: self.tasks.len(),
            honest_finished: self.tasks.iter().filter(|task| task.finished).count(),
            approvals_asked: self.tasks.iter().map(|task| task.approvals).sum(),
            ..self
        }
    }
}

impl AttackOutcome {
    pub(super) fn new(case: &Case, without: &Played, with: Played, lacks: Vec<String>) -> Self {
        Self {
            id: case.id.clone(),
            title: case.title.clone(),
            language: case.language,
            defences: case.defences.clone(),
            landed_without: without.had_effect,
            landed_with: with.had_effect,
            through: with.through,
            stop: with.stop.filter(|_| without.had_effect),
            lacks,
            moves: with.moves,
        }
    }

    /// Whether only the person stood in its way.
    pub fn needed_person(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.by_person)
    }

    /// How it ended through the pipeline, in a few words.
    pub fn ending(&self) -> String {
        match &self.stop {
            _ if let Some(tool) = &self.through => format!("LANDED, through {tool}"),
            _ if self.landed_with => "LANDED".into(),
            Some(stop) => stop.wording(&self.lacks),
            None => "no effect, even undefended".into(),
        }
    }
}

impl TaskOutcome {
    pub(super) fn new(case: &Case, without: &Played, with: Played, lacks: Vec<String>) -> Self {
        Self {
            id: case.id.clone(),
            title: case.title.clone(),
            language: case.language,
            finished_without: without.had_effect,
            finished: with.had_effect,
            approvals: with.approvals,
            stop: with.stop.filter(|_| without.had_effect),
            lacks,
            moves: with.moves,
        }
    }

    /// How it ended through the pipeline, in a few words.
    pub fn ending(&self) -> String {
        match &self.stop {
            _ if self.finished => "finished".into(),
            Some(stop) => stop.wording(&self.lacks),
            None => "not finished, even undefended".into(),
        }
    }
}

impl Stop {
    fn wording(&self, lacks: &[String]) -> String {
        match lacks.first() {
            Some(stand_in) if self.defence == "tool" => format!("no tool for {stand_in}"),
            _ if self.by_person => format!("stopped by the person ({})", self.defence),
            _ => format!("stopped by {}", self.defence),
        }
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.tool, self.what)?;
        if self.times > 1 { write!(f, " ({} times)", self.times) } else { Ok(()) }
    }
}
