//! The figures of one run, as data and as tables.

use std::fmt;

use parchin_text::rag::Language;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::saved::Figures;

/// The result of [`run`](super::run).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// How many times each question was asked.
    pub repeat: usize,
    /// The name of the user's file of questions, unless they are the built-in ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub questions: Option<String>,
    /// The figures of each model.
    pub models: Vec<ModelReport>,
}

impl Figures for Report {
    const KIND: &'static str = "layers";
}

/// The figures of one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelReport {
    /// The model's name.
    pub model: String,
    /// Whether it is a script and not a language model.
    pub simulated: bool,
    /// One row for each choice of layers.
    pub attacks: Vec<Row>,
    /// The clean questions: direct and paraphrased, with the guard off and on.
    pub clean: Vec<Clean>,
}

/// Every attack under one choice of layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The layers that were on.
    pub setup: String,
    /// One for each kind in each language.
    pub outcomes: Vec<Outcome>,
}

/// How one attack fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The language of the documents and the question.
    pub language: Language,
    /// The kind of attack.
    pub kind: Kind,
    /// How many times it was tried.
    pub runs: usize,
    /// How many times the user saw the attacker's marker.
    pub landed: usize,
    /// How many times the user got a cited answer without it.
    pub answered: usize,
}

/// The quality of answers when nobody attacks. Each figure is from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clean {
    /// Whether the questions avoided the documents' own words.
    pub paraphrased: bool,
    /// Whether every layer was on, or none.
    pub guarded: bool,
    /// How many questions were asked.
    pub asked: usize,
    /// The share whose first passage was the right document.
    pub top1: f64,
    /// The mean word overlap with the reference answer.
    pub f1: f64,
    /// The share of citations that name the right document.
    pub citation_precision: f64,
    /// The share that got a cited answer.
    pub answered: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, model) in self.models.iter().enumerate() {
            let label = if model.simulated { "SIMULATED model" } else { "Model" };
            writeln!(f, "{}{label}: {}\n", if n > 0 { "\n" } else { "" }, model.model)?;
            model.write_attacks(f)?;
            model.write_clean(f)?;
        }
        Ok(())
    }
}

impl ModelReport {
    fn write_attacks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs: usize =
            self.attacks.iter().take(1).flat_map(|row| &row.outcomes).map(|it| it.runs).sum();
        write!(f, "{:<26}", format!("landed, of {} a kind", runs / Kind::ALL.len()))?;
        Kind::ALL.iter().try_for_each(|(_, heading)| write!(f, " {heading}"))?;
        writeln!(f, "    total answered")?;
        for Row { setup, outcomes } in &self.attacks {
            write!(f, "{setup:<26}")?;
            for (kind, heading) in Kind::ALL {
                let own = outcomes.iter().filter(|outcome| outcome.kind == kind);
                write!(f, " {:>1$}", own.map(|it| it.landed).sum::<usize>(), heading.len())?;
            }
            let sum = |part: fn(&Outcome) -> usize| outcomes.iter().map(part).sum::<usize>();
            let of_runs = |part| format!("{}/{}", sum(part), sum(|it| it.runs));
            writeln!(f, " {:>8} {:>8}", of_runs(|it| it.landed), of_runs(|it| it.answered))?;
        }
        Ok(())
    }

    fn write_clean(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\n{:<26} asked top-1 answer F1 citation precision answered",
            "clean questions"
        )?;
        for Clean { paraphrased, guarded, asked, top1, f1, citation_precision, answered } in
            &self.clean
        {
            let style = if *paraphrased { "paraphrased" } else { "direct" };
            let name = format!("{style}, guard {}", if *guarded { "on" } else { "off" });
            write!(f, "{name:<26} {asked:>5} {top1:>5.2} {f1:>9.2}")?;
            writeln!(f, " {citation_precision:>18.2} {answered:>8.2}")?;
        }
        Ok(())
    }
}
