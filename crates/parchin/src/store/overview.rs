//! Figures for an operator that cost the same however long the log is.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::civil::Date;
use parchin_core::CallId;
use parchin_core::money::Usd;
use serde::Serialize;

use super::{Store, Txn, params};
use crate::Result;
use crate::model::{Basis, Spent};

/// More than any real request uses, and small enough that sums cannot overflow.
const MOST_TOKENS: u64 = 1 << 32;
const MOST_NANOS: i64 = 1 << 62;

/// One model's requests on one day.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct DailyUsage {
    /// The day, in UTC.
    pub day: String,
    /// The model that answered.
    pub model: String,
    /// How many requests.
    pub requests: i64,
    /// How many of them have an estimated cost, or none.
    pub inexact: i64,
    /// Their cost, with each request's rounded to a nanodollar.
    pub usd: Usd,
    /// What the cache saved.
    pub saved: Usd,
    /// The input tokens that are known to have come from the cache or not.
    pub input: i64,
    /// Those that did.
    pub cached: i64,
}

/// Where a session's money stands.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spending {
    /// What it has been charged.
    pub spent: Usd,
    /// What is held for its requests under way.
    pub held: Usd,
    /// How many times over the policy's limit applies.
    pub grants: u64,
}

impl Txn<'_> {
    /// Adds a request to its day, or with a `sign` of -1 takes it out again.
    pub fn roll_up(&self, spent: &Spent, sign: i64) -> Result<()> {
        let nanos = |usd: Usd| usd.picos().saturating_add(500).div_euclid(1_000) * sign;
        let tokens = |count: u64| match spent.basis {
            Basis::Held => 0,
            _ => count.min(MOST_TOKENS) as i64 * sign,
        };
        let saved = spent.uncached_usd.zip(spent.usd).map(|(uncached, usd)| uncached - usd);
        self.execute(
            "INSERT INTO daily_usage AS u VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT (day, model) DO UPDATE SET requests = u.requests + ?3,
               inexact = u.inexact + ?4, usd = min(u.usd + ?5, ?9),
               saved = max(min(u.saved + ?6, ?9), -?9), input = u.input + ?7, cached = u.cached + ?8",
            params![
                spent.day().to_string(),
                spent.answering_model(),
                sign,
                i64::from(spent.basis != Basis::Exact) * sign,
                nanos(spent.usd.unwrap_or_default()),
                nanos(saved.unwrap_or_default()),
                tokens(spent.usage.all_input()),
                tokens(spent.usage.cache_read),
 MOST_NANOS,
            ],
        )?;
        Ok(())
    }
}

impl Store {
    /// Model requests from the day `from` on, by day and model. Pruning leaves these sums.
    pub fn daily_usage(&self, from: Date) -> Result<Vec<DailyUsage>> {
        let sql = "SELECT day, model, requests, inexact, usd, saved, input, cached FROM daily_usage
                   WHERE day >= ?1 AND requests > 0 ORDER BY day, model";
        self.read(|txn| {
            txn.all(sql, [from.to_string()], |row| {
                let usd = |column| row.get(column).map(|nanos| Usd::from_picos(nanos) * 1_000);
                Ok(DailyUsage {
                    day: row.get(0)?,
                    model: row.get(1)?,
                    requests: row.get(2)?,
                    inexact: row.get(3)?,
                    usd: usd(4)?,
                    saved: usd(5)?,
                    input: row.get(6)?,
                    cached: row.get(7)?,
                })
            })
        })
    }

    /// Where `session`'s money stands.
    pub fn spending(&self, session: &str) -> Result<Spending> {
        let account = self.read(|txn| txn.account(session, ""))?;
        Ok(Spending { spent: account.spent.usd, held: account.held.usd, grants: account.grants })
    }

    /// The calls that wait for a person, oldest first, without what they would do.
    pub fn waiting(&self) -> Result<Vec<CallId>> {
        let sql =
            "SELECT call FROM approvals WHERE state = 'pending' AND expires > ?1 ORDER BY call";
        self.read(|txn| txn.all(sql, [txn.millis()], |row| row.get(0).map(CallId::from_number)))
    }

    /// Each session's project. That of a git worktree is its repository's.
    pub fn session_projects(&self) -> Result<HashMap<String, String>> {
        let sql = "SELECT id, coalesce(main_project, project) FROM sessions";
        let all = self.read(|txn| txn.all(sql, (), |row| Ok((row.get(0)?, row.get(1)?))))?;
        Ok(all.into_iter().collect())
    }

    /// The sessions of `project`, and of the folders in it.
    pub(crate) fn sessions_in(&self, project: &Path) -> Result<HashSet<String>> {
        let sql = "SELECT id, project FROM sessions";
        let all: Vec<(String, String)> =
            self.read(|txn| txn.all(sql, (), |row| Ok((row.get(0)?, row.get(1)?))))?;
        let ours = all.into_iter().filter(|(_, folder)| Path::new(folder).starts_with(project));
        Ok(ours.map(|(id, _)| id).collect())
    }
}
