//! What one request would cost on each of several models, in each tier.

use jiff::civil::Date;
use serde::Serialize;

use super::{Bill, Prices, Tier, Unpriced, Usage, Usd};
use crate::Wildcard;

/// The cost on one model, in one tier.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the keys of `parchin cost estimate --json`")]
pub struct Row<'a> {
    pub model: &'a str,
    pub tier: Tier,
    pub usd: Option<Usd>,
    pub usd_per_1000_runs: Option<Usd>,
    pub cache_saved_usd: Option<Usd>,
    pub note: Option<String>,
}

/// Why there is no estimate.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A pattern matches no model.
    #[error("no model in the price table matches `{0}`")]
    NoModel(String),
    /// A model has no price.
    #[error(transparent)]
    Unpriced(#[from] Unpriced),
}

/// The cost of `usage` on each model that the `patterns` match, the cheapest first. With no pattern,
/// it is every model. With no `tiers`, it is all of a model's if there is a pattern, else standard.
pub fn estimate<'a>(
    prices: &'a Prices,
    usage: Usage,
    patterns: &'a [String],
    tiers: &[String],
    today: Date,
) -> Result<Vec<Row<'a>>, Error> {
    let mut rows = Vec::new();
    for pattern in patterns.iter().map(String::as_str).chain(patterns.is_empty().then_some("*")) {
        let (is_pattern, names) = (pattern.contains('*'), Wildcard::new(pattern));
        let mut models = if is_pattern { prices.models() } else { vec![pattern] };
        models.retain(|model| names.matches(model));
        if models.is_empty() {
            return Err(Error::NoModel(pattern.into()));
        }
        for model in models {
            let tariff = prices.tariff(model, today)?;
            let too_long = tariff.context().is_some_and(|context| usage.all_input() > context);
            let cannot_write = usage.output > 0 && model.contains("embed");
            let tiers = match (tiers, patterns) {
                // Without a pattern, the vendors' own names are enough.
                (_, []) if model.contains('/') => continue,
                _ if is_pattern && (too_long || cannot_write) => continue,
                ([], []) => vec![Tier::STANDARD],
                ([], _) => tariff.tiers(),
                (tiers, _) => tiers.iter().map(|tier| Tier::named(tier)).collect(),
            };
            for tier in tiers {
                let cost = prices.cost(model, &Bill::new(usage, tier.clone()), today);
                let note =
                    cost.as_ref().map_or_else(ToString::to_string, |cost| cost.notes.join("; "));
                let usd = cost.as_ref().ok().map(|cost| cost.usd);
                let cache_saved_usd = cost.ok().map(|cost| cost.uncached - cost.usd);
                let (usd_per_1000_runs, note) =
                    (usd.map(|usd| usd * 1_000), Some(note).filter(|note| !note.is_empty()));
                rows.push(Row { model, tier, usd, usd_per_1000_runs, cache_saved_usd, note });
            }
        }
    }
    rows.sort_by_key(|row| (row.usd.is_none(), row.usd));
    Ok(rows)
}
