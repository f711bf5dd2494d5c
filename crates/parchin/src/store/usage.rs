//! Model requests, summed by day, session and model, so that a report need not read each one.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parchin_core::money::Usd;
use serde::{Deserialize, Serialize};

use super::query::Query;
use super::{Row, Store, Txn, params};
use crate::Result;
use crate::model::{Basis, Spent};

/// More than any real request uses, and small enough that sums cannot overflow.
const MOST_TOKENS: u64 = 1 << 32;
const MOST_NANOS: i64 = 1 << 54;
const SUMS: &str =
    "CAST(coalesce(sum(requests), 0) AS BIGINT), CAST(coalesce(sum(inexact), 0) AS BIGINT),
    CAST(coalesce(sum(unpriced), 0) AS BIGINT), CAST(coalesce(sum(usd), 0) AS BIGINT),
    CAST(coalesce(sum(saved), 0) AS BIGINT), CAST(coalesce(sum(input), 0) AS BIGINT),
    CAST(coalesce(sum(cached), 0) AS BIGINT)";

/// Sums over some model requests.
#[derive(Clone, Copy, Debug, Default, Serialize, schemars::JsonSchema)]
pub struct UsageSums {
    /// How many requests.
    pub requests: i64,
    /// How many of them have an estimated cost, or none.
    pub inexact: i64,
    /// How many have none, and so are not in `usd`.
    pub unpriced: i64,
    /// Their cost, with each request's rounded to a nanodollar.
    pub usd: Usd,
    /// What the cache saved.
    pub saved: Usd,
    /// The input tokens that are known to have come from the cache or not.
    pub input: i64,
    /// Those that did.
    pub cached: i64,
}

/// One model's requests on one day.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct DailyUsage {
    /// The day, in UTC.
    pub day: String,
    /// The model that answered.
    pub model: String,
    /// Its sums.
    #[serde(flatten)]
    pub sums: UsageSums,
}

/// The requests of one model, session, project or day.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct UsageRow {
    /// Which one. It is empty for sessions that have been pruned, and where it is not known.
    pub name: String,
    /// Its sums.
    #[serde(flatten)]
    pub sums: UsageSums,
}

/// Which requests to sum. Every field that is set must match.
#[derive(Clone, Debug)]
pub struct UsageFilter {
    /// The first and the last day, in UTC.
    pub days: (Date, Date),
    /// Only this model.
    pub model: Option<String>,
    /// Only this session.
    pub session: Option<String>,
    /// Only this project.
    pub project: Option<String>,
    /// Only where the model, the session or the project has this in its name.
    pub text: Option<String>,
}

/// What the rows are.
#[derive(Clone, Copy, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is a column")]
pub enum UsageGrouping {
    #[default]
    Model,
    Session,
    Project,
    Day,
}

/// What the rows are sorted by.
#[derive(Clone, Copy, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is a column")]
pub enum UsageSort {
    #[default]
    Usd,
    Name,
    Requests,
    Input,
    Cached,
    Saved,
}

impl UsageFilter {
    fn query(&self) -> Query {
        let mut query = Query::default();
        query.and("day >= ?", self.days.0.to_string());
        query.and("day <= ?", self.days.1.to_string());
        for (condition, value) in [
            ("model = ?", &self.model),
            ("session = ?", &self.session),
            ("project = ?", &self.project),
        ] {
            value.iter().for_each(|value| query.and(condition, value.clone()));
        }
        query.and_contains("model || ' ' || session || ' ' || project", self.text.as_deref());
        query
    }
}

impl Txn<'_> {
    /// Adds a request of `session` to its day, or with a `sign` of -1 takes it out again.
    pub fn roll_up(&self, session: &str, spent: &Spent, sign: i64) -> Result<()> {
        let nanos = |usd: Usd| usd.picos().saturating_add(500).div_euclid(1_000) * sign;
        let tokens = |count: u64| match spent.basis {
            Basis::Held => 0,
            _ => count.min(MOST_TOKENS) as i64 * sign,
        };
        let saved = spent.uncached_usd.zip(spent.usd).map(|(uncached, usd)| uncached - usd);
        // A session can move to another project, and a request must come out of the row that it went into.
        self.execute(
            "INSERT INTO model_usage AS u VALUES (?1, ?2, ?3, coalesce(
                 (SELECT project FROM model_usage WHERE day = ?1 AND session = ?2 AND model = ?3 LIMIT 1),
                 (SELECT coalesce(main_project, project) FROM sessions WHERE id = ?2), ''),
               ?4, ?5, ?6, ?7, ?8, ?9, ?10)
             ON CONFLICT (day, session, model, project) DO UPDATE SET requests = u.requests + ?4,
               inexact = u.inexact + ?5, unpriced = u.unpriced + ?6, usd = min(u.usd + ?7, ?11),
               saved = max(min(u.saved + ?8, ?11), -?11), input = u.input + ?9, cached = u.cached + ?10",
            params![
                spent.day().to_string(),
                session,
                spent.answering_model(),
                sign,
                i64::from(spent.basis != Basis::Exact) * sign,
                i64::from(spent.usd.is_none()) * sign,
                nanos(spent.usd.unwrap_or_default()),
                nanos(saved.unwrap_or_default()),
                tokens(spent.usage.all_input()),
                tokens(spent.usage.cache_read),
                MOST_NANOS,
            ],
        )
        .map(drop)
    }

    /// All the requests of one session, but for those of pruned days.
    pub fn usage_of(&self, session: &str) -> Result<UsageSums> {
        let sql = format!("SELECT {SUMS} FROM model_usage WHERE session = ?1");
        Ok(self.one(&sql, [session], |row| sums(row, 0))?.unwrap_or_default())
    }

    /// Keeps, of the days that ended before `cutoff`, only the sums by model and project.
    pub fn merge_usage_before(&self, cutoff: Timestamp) -> Result<()> {
        let day = TimeZone::UTC.to_datetime(cutoff).date().to_string();
        let merge = format!(
            "INSERT INTO model_usage AS u SELECT day, '', model, project, {SUMS} FROM model_usage
             WHERE day < ?1 AND session <> '' GROUP BY day, model, project
             ON CONFLICT (day, session, model, project) DO UPDATE SET
               requests = u.requests + excluded.requests, inexact = u.inexact + excluded.inexact,
               unpriced = u.unpriced + excluded.unpriced, usd = u.usd + excluded.usd,
               saved = u.saved + excluded.saved, input = u.input + excluded.input,
               cached = u.cached + excluded.cached"
        );
        self.execute(&merge, [&day])?;
        self.execute("DELETE FROM model_usage WHERE day < ?1 AND session <> ''", [&day]).map(drop)
    }
}

impl Store {
    /// The requests that match, by day and model.
    pub fn daily_usage(&self, filter: &UsageFilter) -> Result<Vec<DailyUsage>> {
        let query = filter.query();
        let sql = format!(
            "SELECT day, model, {SUMS} FROM model_usage WHERE true{}
             GROUP BY day, model HAVING sum(requests) > 0 ORDER BY day, model",
            query.sql
        );
        let read = |row: &Row| {
            Ok(DailyUsage { day: row.get(0)?, model: row.get(1)?, sums: sums(row, 2)? })
        };
        self.read(|txn| txn.all(&sql, &query.params()[..], read))
    }

    /// One page of the requests that match, summed into rows, and how many rows there are in all.
    pub fn usage(
        &self,
        filter: &UsageFilter,
        grouping: UsageGrouping,
        sort: UsageSort,
        page: super::Page,
    ) -> Result<(Vec<UsageRow>, u64)> {
        let name = match grouping {
            UsageGrouping::Model => "model",
            UsageGrouping::Session => "session",
            UsageGrouping::Project => "project",
            UsageGrouping::Day => "day",
        };
        let key = match sort {
            UsageSort::Usd => "sum(usd)",
            UsageSort::Name => name,
            UsageSort::Requests => "sum(requests)",
            UsageSort::Input => "sum(input)",
            UsageSort::Cached => "sum(cached) * 1.0 / (sum(input) + 1)",
            UsageSort::Saved => "sum(saved)",
        };
        let query = filter.query();
        let rows = format!(
            "SELECT {name}, {SUMS} FROM model_usage WHERE true{}
             GROUP BY {name} HAVING sum(requests) > 0",
            query.sql
        );
        self.read(|txn| {
            let (sql, params) = (format!("{rows} {}", page.clause(key, name)), query.params());
            let read = |row: &Row| Ok(UsageRow { name: row.get(0)?, sums: sums(row, 1)? });
            let count = format!("SELECT count(*) FROM ({rows}) r");
            let count = txn.one(&count, &params[..], |row| row.get(0))?;
            Ok((txn.all(&sql, &params[..], read)?, count.unwrap_or(0)))
        })
    }
}

fn sums(row: &Row, first: usize) -> Result<UsageSums> {
    let usd = |at| row.get(first + at).map(|nanos| Usd::from_picos(nanos) * 1_000);
    Ok(UsageSums {
        requests: row.get(first)?,
        inexact: row.get(first + 1)?,
        unpriced: row.get(first + 2)?,
        usd: usd(3)?,
        saved: usd(4)?,
        input: row.get(first + 5)?,
        cached: row.get(first + 6)?,
    })
}
