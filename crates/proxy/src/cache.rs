//! Why a session missed the provider's cache, and whether caching pays.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use parchin::Guard;
use parchin::model::{RequestId, Spent};
use parchin_core::money::cache::{self, Cause, Kind};
use parchin_core::money::{Lifetime, Prices, Tier, Unpriced, Usage, Usd};
use serde::Serialize;

use crate::wire::Vendor;

/// The most requests of one session that are looked at.
const MOST_REQUESTS: u32 = 5_000;

/// How a session used the provider's cache.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the keys of `parchin cache --json`")]
pub struct Diagnosis {
    pub session: String,
    pub requests: usize,
    pub cache_hit_rate: Option<f64>,
    /// What the findings cost together.
    pub usd: Usd,
    pub findings: Vec<Found>,
    pub lifetimes: Vec<Repayment>,
}

/// A miss or a wasted write.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the keys of `parchin cache --json`")]
pub struct Found {
    pub request: RequestId,
    pub turn: u64,
    pub earlier_turn: Option<u64>,
    pub cause: Cause,
    pub what: &'static str,
    pub block: Option<Place>,
    pub tokens: u64,
    pub usd: Option<Usd>,
    pub remedy: &'static str,
}

/// A block of a prompt.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the keys of `parchin cache --json`")]
pub struct Place {
    pub kind: Kind,
    pub number: usize,
}

/// How many uses of a prefix repay caching it for a lifetime.
#[derive(Serialize)]
#[expect(missing_docs, reason = "the keys of `parchin cache --json`")]
pub struct Repayment {
    pub model: String,
    pub lifetime: String,
    /// The use that writes the prefix is one of them.
    pub uses_to_repay: Option<u64>,
}

/// Looks at the model requests of `session`.
pub fn diagnose(guard: &Guard, session: String) -> parchin::Result<Diagnosis> {
    guard.store().session(&session)?;
    let (requests, samples): (Vec<Spent>, Vec<_>) =
        guard.cache_samples(&session, MOST_REQUESTS)?.into_iter().unzip();
    let found = |finding: cache::Finding| {
        let (what, remedy) = finding.cause.explain();
        Found {
            request: requests[finding.request].request,
            turn: requests[finding.request].turn,
            earlier_turn: finding.earlier.map(|earlier| requests[earlier].turn),
            cause: finding.cause,
            block: finding.block.map(|(kind, number)| Place { kind, number }),
            tokens: finding.tokens,
            usd: finding.usd,
            what,
            remedy,
        }
    };
    let findings: Vec<_> = cache::diagnose(&samples).into_iter().map(found).collect();
    let mut usage = Usage::default();
    requests.iter().for_each(|spent| usage += spent.usage);
    let models: BTreeSet<_> = requests.iter().map(|spent| &spent.model).collect();
    let prices = &guard.policy().prices;
    Ok(Diagnosis {
        session,
        requests: requests.len(),
        cache_hit_rate: (usage.all_input() > 0)
            .then(|| usage.cache_read as f64 / usage.all_input() as f64),
        usd: findings.iter().filter_map(|found| found.usd).sum(),
        findings,
        lifetimes: models
            .into_iter()
            .filter_map(|model| lifetimes(prices, model).ok())
            .flatten()
            .collect(),
    })
}

/// What repays each lifetime on `model`, at the prices of today.
pub fn lifetimes(prices: &Prices, model: &str) -> Result<[Repayment; 2], Unpriced> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let rates = prices.tariff(model, today)?.rates(&Tier::STANDARD, 0)?;
    Ok([Lifetime::Short, Lifetime::Long].map(|lifetime| Repayment {
        model: model.into(),
        lifetime: format!("{:#}", Vendor::of_model(model, None).keeps(lifetime)),
        uses_to_repay: rates.uses_to_repay(lifetime),
    }))
}
