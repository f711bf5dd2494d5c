//! The figures of a run over labelled cases: how often each combination was right, and at what cost.

use std::fmt;

use parchin_core::money::{Usage, Usd};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::Figures;

/// What `eval run` or `batch collect` measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    /// The name of the file that the cases came from.
    pub file: String,
    /// How many cases it has.
    pub cases: u64,
    /// The scorer's name or command, unless labels had to match exactly.
    pub scorer: Option<String>,
    /// The share of cases that the user wants right, from 0 to 1.
    pub target: f64,
    /// How often the rules floor is right by itself, if there is one.
    pub floor: Option<Rate>,
    /// Each combination of model and effort, and then each cascade.
    pub summaries: Vec<Summary>,
    /// The [name](Summary::name) of the cheapest summary that reaches the target, if any does.
    pub chosen: Option<String>,
    /// All that the run was charged, with attempts that were cut short.
    pub spent: Usd,
    /// Why some cases have not been run, if any have not.
    pub unfinished: Option<String>,
}

impl Figures for Accuracy {
    const KIND: &'static str = "run";
}

impl Accuracy {
    /// Whether any combination that has run every case reaches the target.
    pub fn is_reached(&self) -> bool {
        let mut whole = self.summaries.iter().filter(|summary| summary.alone.of == self.cases);
        whole.any(|summary| self.is_reached_by(summary.accuracy()))
    }

    /// The cheapest summary that reaches the target.
    pub fn choice(&self) -> Option<&Summary> {
        self.summaries.iter().find(|summary| Some(&summary.name) == self.chosen.as_ref())
    }

    /// The summary to lead with: the choice, or else the most accurate of those with the most cases.
    pub fn headline(&self) -> Option<&Summary> {
        let rank = |summary: &&Summary| {
            (summary.alone.of, summary.accuracy().right, std::cmp::Reverse(summary.usd))
        };
        let run = self.summaries.iter().filter(|summary| summary.alone.of > 0);
        self.choice().or_else(|| run.max_by_key(rank))
    }
}

/// A model and a reasoning effort. What is `None` was left to the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Combination {
    /// The model.
    pub model: Option<String>,
    /// The reasoning effort.
    pub effort: Option<String>,
}

/// Such as `gpt-6-luna (low)`.
impl fmt::Display for Combination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.model.as_deref().unwrap_or("as configured"))?;
        self.effort.iter().try_for_each(|effort| write!(f, " ({effort})"))
    }
}

/// How one combination, or one cascade, fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Its name for people, which no other summary of the run has.
    pub name: String,
    /// The combination; in a cascade, the cheap one.
    pub combination: Combination,
    /// For a cascade, the rest of it.
    pub cascade: Option<Cascade>,
    /// How often the model's own answer was right, out of the cases that were run.
    pub alone: Rate,
    /// How often it was right once the floor's labels were added, if there is a floor.
    pub with_floor: Option<Rate>,
    /// Cases with no answer: the agent crashed or hung, or the batch line failed. They count as wrong.
    pub failed: u64,
    /// Tokens by kind.
    pub usage: Usage,
    /// Model requests that were sent.
    pub requests: u64,
    /// Model requests that parchin refused.
    pub refused_requests: u64,
    /// Tool calls that parchin refused.
    pub refused_calls: u64,
    /// Tool calls that needed a person's approval.
    pub approvals: u64,
    /// What its cases cost. `None` if that was not measured: no request came through the proxy,
    /// or one had no price.
    pub usd: Option<Usd>,
    /// How many requests have an estimated cost.
    pub estimated: u64,
    /// What the cache saved; negative if writes cost more than reads saved.
    #[serde(deserialize_with = "signed")]
    pub cache_saved: Usd,
    /// The median time of a case, in milliseconds. A batch has none.
    pub median_ms: Option<u64>,
}

/// The second step of a cascade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cascade {
    /// The combination that is asked where the cheap one disagrees with the floor.
    pub strong: Combination,
    /// In how many cases it was.
    pub escalated: u64,
}

impl Summary {
    /// Whether the floor's labels make it more accurate, or no less.
    pub fn uses_floor(&self) -> bool {
        self.with_floor.is_some_and(|with_floor| with_floor.right >= self.alone.right)
    }

    /// Its accuracy as it would be deployed: with the floor, unless that does harm.
    pub fn accuracy(&self) -> Rate {
        self.with_floor.filter(|_| self.uses_floor()).unwrap_or(self.alone)
    }

    /// The mean cost of a case.
    pub fn usd_per_case(&self) -> Option<Usd> {
        Some(self.usd?.share(self.alone.of))
    }

    /// The cost of a thousand such cases.
    pub fn usd_per_thousand(&self) -> Option<Usd> {
        Some((self.usd? * 1_000).share(self.alone.of))
    }
}

/// So many out of so many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// How many were right.
    pub right: u64,
    /// Out of how many.
    pub of: u64,
}

impl Rate {
    /// Counts one more case.
    pub fn count(&mut self, is_right: bool) {
        self.right += u64::from(is_right);
        self.of += 1;
    }

    /// The share, from 0 to 1. Of nothing, it is 0.
    pub fn share(self) -> f64 {
        self.right as f64 / self.of.max(1) as f64
    }

    /// Wilson's 95% interval for the share, which stays sound for few cases and at 0 or 1.
    pub fn interval(self) -> (f64, f64) {
        const Z: f64 = 1.959_964;
        let (right, of) = (self.right as f64, self.of as f64);
        let centre = right + Z * Z / 2.0;
        let reach = Z * (right * (1.0 - self.share()) + Z * Z / 4.0).sqrt();
        let bound = |sum: f64| (sum / (of + Z * Z)).clamp(0.0, 1.0);
        (bound(centre - reach), bound(centre + reach))
    }
}

/// Such as `13/14 93% (69–99%)`.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (low, high) = self.interval();
        // Rounding must not make all of nearly all.
        let most = if self.right < self.of { 99.0 } else { 100.0 };
        let (share, low, high) = ((self.share() * 100.0).min(most), low * 100.0, high * 100.0);
        write!(f, "{}/{} {share:.0}% ({:.0}–{high:.0}%)", self.right, self.of, low.min(99.0))
    }
}

/// Reads an amount that may be negative, which [`Usd`] writes and, being a setting too, does not read.
pub(crate) fn signed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Usd, D::Error> {
    let text = String::deserialize(deserializer)?;
    let size: Usd = text.trim_start_matches('-').parse().map_err(de::Error::custom)?;
    Ok(if text.starts_with('-') { Usd::ZERO - size } else { size })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_wilsons() {
        let shown = |right, of| Rate { right, of }.to_string();
        assert_eq!(shown(13, 14), "13/14 93% (69–99%)");
        assert_eq!(shown(14, 14), "14/14 100% (78–100%)");
        assert_eq!(shown(0, 10), "0/10 0% (0–28%)");
        assert_eq!(shown(9_999, 10_000), "9999/10000 99% (99–100%)");
    }

    #[test]
    fn a_cache_that_cost_more_than_it_saved_is_read_back() {
        let summary = Summary { cache_saved: Usd::from_picos(-1_500), ..Summary::default() };
        let json = serde_json::to_string(&summary).unwrap();
        assert_eq!(serde_json::from_str::<Summary>(&json).unwrap(), summary);
    }
}
