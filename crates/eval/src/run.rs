//! The rows of a run over labelled cases, and the figures that are made from them.
//!
//! A row is one case under one combination. Whoever runs the agent fills it in; nothing here
//! starts a process or calls a model.

mod journal;
mod sheet;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use journal::{Journal, Past, lock};
use parchin_core::json;
use parchin_core::money::{Usage, Usd};
use serde::{Deserialize, Serialize};
pub use sheet::{csv_text, to_csv};

use crate::cases::Labels;
use crate::routing;
use crate::saved::{Accuracy, Combination, Error, Rate, Run, SavedRuns, Summary};

/// Saves the run and its rows, and returns the path of those that are for a spreadsheet.
pub(crate) fn save(
    saved_runs: &SavedRuns,
    run: &Run<Accuracy>,
    rows: &[Row],
) -> Result<PathBuf, Error> {
    let lines: String = rows.iter().map(|row| format!("{}\n", json::to_raw(row))).collect();
    saved_runs.write(&run.id, "rows.jsonl", lines.as_bytes())?;
    let sheet = saved_runs.write(&run.id, "rows.csv", to_csv(rows).as_bytes())?;
    saved_runs.save(run)?;
    Ok(sheet)
}

/// One case under one combination.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The case's id.
    pub id: String,
    /// The model and effort.
    pub combination: Combination,
    /// Its session in the log.
    pub session: String,
    /// The case's labels.
    pub expected: Option<Labels>,
    /// The labels in the answer.
    pub labels: Labels,
    /// The floor's labels.
    pub floor: Option<Labels>,
    /// Whether the answer is right. `None` until it is scored.
    pub right: Option<bool>,
    /// Whether it is right with the floor's labels added.
    pub right_with_floor: Option<bool>,
    /// Why there is no answer.
    pub failure: Option<String>,
    /// The answer.
    pub output: String,
    /// How long it took, in milliseconds.
    pub ms: Option<u64>,
    /// The models that were asked.
    pub models: BTreeSet<String>,
    /// Whether a script stood in for any of them.
    pub simulated: bool,
    /// What it used.
    pub used: Used,
}

/// What a case used. The fields are those of a [`Summary`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "documented in `Summary`")]
pub struct Used {
    pub usage: Usage,
    pub requests: u64,
    pub refused_requests: u64,
    pub refused_calls: u64,
    pub approvals: u64,
    pub usd: Usd,
    pub estimated: u64,
    /// Requests that have no price, and so are not in `usd`.
    pub unpriced: u64,
    #[serde(deserialize_with = "crate::saved::signed")]
    pub cache_saved: Usd,
}

impl std::ops::AddAssign for Used {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.requests += other.requests;
        self.refused_requests += other.refused_requests;
        self.refused_calls += other.refused_calls;
        self.approvals += other.approvals;
        self.usd += other.usd;
        self.estimated += other.estimated;
        self.unpriced += other.unpriced;
        self.cache_saved += other.cache_saved;
    }
}

impl Accuracy {
    /// Makes the summaries, the cascades and the choice from the rows that are scored.
    pub fn sum_up(&mut self, combinations: &[Combination], rows: &[Row]) {
        let names_models = combinations.iter().any(|combination| combination.model.is_some());
        let tried = combinations.iter().map(|combination| {
            let is_own = |row: &&Row| row.combination == *combination && row.right.is_some();
            let rows: Vec<_> = rows.iter().filter(is_own).collect();
            let asked: BTreeSet<_> = rows.iter().flat_map(|row| &row.models).cloned().collect();
            let mut combination = combination.clone();
            if !names_models && !asked.is_empty() {
                combination.model = Some(Vec::from_iter(asked).join(" + "));
            }
            (summary(combination, rows.iter().copied()), rows)
        });
        let tried: Vec<_> = tried.filter(|(_, rows)| !rows.is_empty()).collect();
        let is_whole = |summary: &Summary| summary.alone.of == self.cases;
        let whole: Vec<_> = tried.iter().filter(|(summary, _)| is_whole(summary)).collect();
        let cascades = if self.floor.is_some() { routing::cascades(&whole) } else { Vec::new() };

        let summaries: Vec<_> = tried.into_iter().map(|(own, _)| own).chain(cascades).collect();
        let good = summaries.iter().filter(|summary| {
            is_whole(summary) && summary.usd.is_some() && self.is_reached_by(summary.accuracy())
        });
        let rank = |summary: &&Summary| {
            (summary.usd, std::cmp::Reverse(summary.accuracy().right), summary.median_ms)
        };
        self.chosen = good.min_by_key(rank).map(|summary| summary.name.clone());
        self.summaries = summaries;
    }

    /// Whether `rate` reaches the target.
    pub fn is_reached_by(&self, rate: Rate) -> bool {
        // A target of 57% is a little over or under 57 of 100, as a float.
        rate.share() >= self.target - 1e-9
    }
}

pub(crate) fn summary<'a>(
    combination: Combination,
    rows: impl Iterator<Item = &'a Row>,
) -> Summary {
    let (mut alone, mut with_floor) = (Rate::default(), None::<Rate>);
    let (mut used, mut failed, mut times) = (Used::default(), 0, Vec::new());
    for row in rows {
        alone.count(row.right == Some(true));
        if let Some(is_right) = row.right_with_floor {
            with_floor.get_or_insert_default().count(is_right);
        }
        failed += u64::from(row.failure.is_some());
        times.extend(row.ms);
        used += row.used;
    }
    times.sort_unstable();
    let middle = [times.len().saturating_sub(1) / 2, times.len() / 2].map(|at| times.get(at));
    Summary {
        name: combination.to_string(),
        combination,
        cascade: None,
        alone,
        with_floor,
        failed,
        usage: used.usage,
        requests: used.requests,
        refused_requests: used.refused_requests,
        refused_calls: used.refused_calls,
        approvals: used.approvals,
        usd: (used.requests > 0 && used.unpriced == 0).then_some(used.usd),
        estimated: used.estimated,
        cache_saved: used.cache_saved,
        median_ms: middle[0].zip(middle[1]).map(|(low, high)| low.midpoint(*high)),
    }
}
