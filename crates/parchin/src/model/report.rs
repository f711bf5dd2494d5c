//! Reports on model requests: what they cost, and what the cache did for them.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use parchin_core::money::cache::Sample;
use parchin_core::money::{Usage, Usd};
use serde::Serialize;

use super::{Basis, Spent};
use crate::store::Past;
use crate::{Guard, Result, Store};

/// Requests read in one transaction.
const BATCH: u32 = 5_000;

/// What the rows of a report are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Sessions.
    Session,
    /// The models that answered.
    Model,
    /// Tools, each with the input that went on carrying its results.
    Tool,
    /// Days, in UTC.
    Day,
    /// Callers.
    Caller,
    /// Projects. A git worktree counts with its repository.
    Project,
}

/// Which requests a report covers.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Only this session.
    pub session: Option<String>,
    /// Only those sent at or after this time.
    pub since: Option<Timestamp>,
}

/// Sums over some requests.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// How many there are.
    pub requests: u64,
    /// How many of them have an estimated cost.
    pub estimated: u64,
    /// How many have no price, and so are not in `usd`.
    pub unpriced: u64,
    /// What they used.
    pub usage: Usage,
    /// What they cost.
    pub usd: Usd,
    /// The part of `usd` that nobody is billed: the list price of requests under a flat-rate plan.
    pub subscription_usd: Usd,
    /// What the cache saved them; negative if writes cost more than reads saved.
    pub cache_saved: Usd,
    /// The input that is known to have been read from the cache or not.
    counted_input: u64,
    sessions: HashSet<String>,
}

/// Totals, overall and by row.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Over all requests.
    pub total: Totals,
    /// By the name of each row.
    pub rows: BTreeMap<String, Totals>,
    /// Why some costs are not exact, with the number of requests for each reason.
    pub notes: BTreeMap<String, u64>,
    /// What is held for requests under way.
    pub held: Usd,
    /// Each session's project, if the rows are projects.
    projects: HashMap<String, String>,
}

impl Totals {
    /// How many runs the requests are from. A run is a session.
    pub fn runs(&self) -> u64 {
        self.sessions.len() as u64
    }

    /// The share of input that was read from the cache.
    pub fn hit_rate(&self) -> Option<f64> {
        (self.counted_input > 0).then(|| self.usage.cache_read as f64 / self.counted_input as f64)
    }

    fn add(&mut self, session: &str, spent: &Spent) {
        self.requests += 1;
        self.estimated += u64::from(spent.usd.is_some() && spent.basis != Basis::Exact);
        self.unpriced += u64::from(spent.usd.is_none());
        self.usage += spent.usage;
        self.usd += spent.usd.unwrap_or_default();
        self.subscription_usd += spent.usd.filter(|_| spent.subscription).unwrap_or_default();
        if spent.basis != Basis::Held {
            self.counted_input = self.counted_input.saturating_add(spent.usage.all_input());
        }
        if let (Some(usd), Some(uncached)) = (spent.usd, spent.uncached_usd) {
            self.cache_saved += uncached - usd;
        }
        if !self.sessions.contains(session) {
            self.sessions.insert(session.into());
        }
    }
}

impl Serialize for Totals {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({
            "usd": self.usd,
            "subscription_usd": self.subscription_usd,
            "requests": self.requests,
            "estimated": self.estimated,
            "unpriced": self.unpriced,
            "runs": self.runs(),
            "usd_per_run": self.usd.share(self.runs()),
            "usd_per_1000_runs": (self.usd * 1_000).share(self.runs()),
            "usage": self.usage,
            "cache_hit_rate": self.hit_rate(),
            "cache_saved_usd": self.cache_saved,
        })
        .serialize(serializer)
    }
}

impl Report {
    /// Counts `session` for `project`, unless it has been placed already.
    pub fn place(&mut self, session: &str, project: String) {
        self.projects.entry(session.into()).or_insert(project);
    }

    /// Adds one request of `session`.
    pub fn add(&mut self, grouping: Grouping, session: &str, spent: &Spent) {
        self.total.add(session, spent);
        if let Some(note) = &spent.note {
            *self.notes.entry(note.clone()).or_default() += 1;
        }
        let name = match grouping {
            Grouping::Session => session.into(),
            Grouping::Model if spent.model.is_empty() => format!("/v1/{}", spent.api),
            Grouping::Model => spent.answering_model().into(),
            Grouping::Day => spent.day().to_string(),
            Grouping::Caller => spent.caller.clone(),
            Grouping::Project => {
                self.projects.get(session).map_or("unknown", String::as_str).into()
            }
            Grouping::Tool => {
                for (tool, (input, usd)) in &spent.carried {
                    let usage = Usage { input: *input, ..Usage::default() };
                    // `Held` keeps it out of the hit rate, which is not known for part of a prompt.
                    let part = Spent {
                        usage,
                        usd: spent.usd.map(|_| *usd),
                        subscription: spent.subscription,
                        basis: Basis::Held,
                        ..Spent::default()
                    };
                    self.rows.entry(tool.clone()).or_default().add(session, &part);
                }
                return;
            }
        };
        self.rows.entry(name).or_default().add(session, spent);
    }
}

#[doc(hidden)]
impl Store {
    /// What model requests have cost.
    pub fn cost_report(&self, scope: &Scope, grouping: Grouping) -> Result<Report> {
        let session = scope.session.as_deref();
        self.adopt_backlog();
        let held = self.write_after_backlog(|txn| {
            txn.settle_lapsed_holds()?;
            txn.held(session)
        })?;
        let projects =
            if grouping == Grouping::Project { self.session_projects()? } else { HashMap::new() };
        let (mut report, mut after) = (Report { held, projects, ..Report::default() }, 0);
        loop {
            let batch = self.read(|txn| txn.requests(session, after, BATCH))?;
            let Some(last) = batch.last() else { return Ok(report) };
            after = last.seq;
            for past in batch.iter().filter(|past| Some(past.spent.started) >= scope.since) {
                report.add(grouping, &past.session, &past.spent);
            }
        }
    }
}

#[doc(hidden)]
impl Guard {
    /// A session's `most` latest requests whose usage the provider reported, in the order of
    /// sending, each as a cache diagnosis needs it.
    pub fn cache_samples(&self, session: &str, most: u32) -> Result<Vec<(Spent, Sample)>> {
        let loaded = self.current()?;
        let mut requests = self.store.read(|txn| txn.latest_requests(session, most))?;
        requests.retain(|past| {
            let was_counted = past.spent.error.is_none() && past.spent.basis != Basis::Held;
            was_counted && past.spent.usage.all_input() > 0 && !past.shape.0.is_empty()
        });
        requests.sort_by_key(|past| (past.spent.started, past.spent.turn));
        let sample = |Past { spent, shape, .. }| {
            let tariff = loaded.policy.prices.tariff(loaded.priced_model(&spent), spent.day());
            let rates =
                tariff.and_then(|tariff| tariff.rates(&spent.tier, spent.usage.all_input())).ok();
            let waited = SignedDuration::from_millis(spent.first_ms.unwrap_or(spent.ms) as i64);
            let sample = Sample {
                model: spent.model.clone(),
                started: spent.started,
                answered: spent.started.saturating_add(waited).unwrap_or(spent.started),
                lifetime: spent
                    .cache
                    .map(|(lifetime, seconds)| (lifetime, SignedDuration::from_secs(seconds))),
                shape,
                usage: spent.usage,
                rates,
            };
            (spent, sample)
        };
        Ok(requests.into_iter().map(sample).collect())
    }
}
