//! Why a session missed the provider's cache, and whether caching pays.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use parchin::Guard;
use parchin::model::{RequestId, Spent};
use parchin_core::money::cache::{self, Cause, Finding, Kind, Sample, Shape};
use parchin_core::money::{Lifetime, Prices, Tier, Unpriced, Usage, Usd};
use serde::Serialize;

use crate::session_logs::Logged;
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
    Ok(sum_up(session, &requests, cache::diagnose(&samples), &guard.policy().prices))
}

/// Looks at the latest session among the `replies` of session logs, if they have any.
pub fn diagnose_logged(prices: &Prices, mut replies: Vec<Logged>) -> Option<Diagnosis> {
    replies.retain(|logged| logged.client.is_some() && logged.reply.bill.is_ok());
    replies.sort_by_key(|logged| logged.reply.created);
    let session = replies.last()?.session.clone();
    let (mut requests, mut threads) = (Vec::new(), BTreeMap::<_, (Vec<_>, Vec<Sample>)>::new());
    for logged in replies.into_iter().filter(|logged| logged.session == session) {
        let (usage, at) = (logged.usage(), logged.reply.created.unwrap_or_else(Timestamp::now));
        let (model, tier) = (logged.reply.model.unwrap_or_default(), logged.reply.bill.ok()?.tier);
        let (places, samples) = threads.entry(logged.thread).or_default();
        // A request that writes nothing keeps the lifetime of what it reads.
        let lifetime = match samples.last().and_then(|sample| sample.lifetime) {
            _ if usage.cache_write_long > 0 => Lifetime::Long,
            Some((lifetime, _)) if usage.written() == 0 => lifetime,
            _ => Lifetime::Short,
        };
        let tariff = prices.tariff(&model, TimeZone::UTC.to_datetime(at).date());
        samples.push(Sample {
            rates: tariff.and_then(|tariff| tariff.rates(&tier, usage.all_input())).ok(),
            lifetime: Some((lifetime, Vendor::of_model(&model, None).keeps(lifetime))),
            model: model.clone(),
            started: at,
            answered: at,
            shape: Shape::default(),
            usage,
        });
        places.push(requests.len());
        requests.push(Spent { turn: requests.len() as u64 + 1, model, usage, ..Spent::default() });
    }
    let mut findings = Vec::new();
    for (places, samples) in threads.values() {
        findings.extend(cache::diagnose_counts(samples).into_iter().map(|finding| Finding {
            request: places[finding.request],
            earlier: finding.earlier.map(|earlier| places[earlier]),
            ..finding
        }));
    }
    findings.sort_by_key(|finding| finding.request);
    Some(sum_up(session, &requests, findings, prices))
}

fn sum_up(
    session: String,
    requests: &[Spent],
    findings: Vec<Finding>,
    prices: &Prices,
) -> Diagnosis {
    let found = |finding: Finding| {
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
    let findings: Vec<_> = findings.into_iter().map(found).collect();
    let mut usage = Usage::default();
    requests.iter().for_each(|spent| usage += spent.usage);
    let models: BTreeSet<_> = requests.iter().map(|spent| &spent.model).collect();
    Diagnosis {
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
    }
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
