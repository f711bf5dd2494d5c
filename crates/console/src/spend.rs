//! The page of what model requests have cost.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use parchin::Result;
use parchin::store::{DailyUsage, UsageFilter, UsageGrouping, UsageRow, UsageSort};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;
use crate::list::{self, Order};

const USUAL_DAYS: i64 = 30;
const MOST_DAYS: i64 = 3_660;

/// Which requests to sum, and how.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SpendSearch {
    /// The first day, in UTC. By default the period has 30 days, and it has ten years at most.
    from: Option<Date>,
    /// The last day. By default, today.
    to: Option<Date>,
    /// Only this model.
    model: Option<String>,
    /// Only this session.
    session: Option<String>,
    /// Only this project.
    project: Option<String>,
    /// Words that the model, the session or the project must hold.
    q: Option<String>,
    #[serde(default)]
    by: UsageGrouping,
    #[serde(default)]
    sort: UsageSort,
    #[serde(default)]
    order: Order,
    /// How many rows to skip.
    offset: Option<u32>,
    /// How many rows, up to 200.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Spend {
    /// The days of the period, in UTC.
    days: Vec<Date>,
    /// All that matches, by day and model.
    usage: Vec<DailyUsage>,
    /// A page of the same, grouped as `by` says.
    rows: Vec<UsageRow>,
    /// How many such rows there are.
    total: u64,
}

impl Console {
    pub(crate) fn spend(&self, search: SpendSearch) -> Result<Spend> {
        let SpendSearch { from, to, model, session, project, q: text, by, sort, .. } = search;
        let to = to.unwrap_or_else(today);
        let from = from.unwrap_or_else(|| to.saturating_sub((USUAL_DAYS - 1).days()));
        let (from, to) = (from.min(to), from.max(to));
        let from = from.max(to.saturating_sub((MOST_DAYS - 1).days()));
        let filter = UsageFilter { days: (from, to), model, session, project, text };
        let page = list::page(search.order, search.offset, search.limit);
        let (rows, total) = self.store.usage(&filter, by, sort, page)?;
        let days = from.series(1.day()).take_while(|day| *day <= to).collect();
        Ok(Spend { days, usage: self.store.daily_usage(&filter)?, rows, total })
    }
}

pub(crate) fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}
