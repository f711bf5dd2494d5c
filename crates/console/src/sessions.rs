//! The list of sessions, and one session's budgets and receipt.

use std::path::Path;

use jiff::Timestamp;
use parchin::store::{SessionFilter, SessionSort, SessionState, Standing};
use parchin::{Fate, Receipt, Result};
use parchin_core::money::Usd;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;
use crate::list::{self, Order};

const MOST_RESOURCES: usize = 200;

/// Which sessions to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SessionSearch {
    /// Words that its key, caller or project must hold.
    q: Option<String>,
    /// Only this caller's.
    caller: Option<String>,
    /// Only this project's.
    project: Option<String>,
    /// Only those that were active at or after this time.
    since: Option<Timestamp>,
    /// Only those in this state.
    state: Option<SessionState>,
    #[serde(default)]
    sort: SessionSort,
    #[serde(default)]
    order: Order,
    /// How many to skip.
    offset: Option<u32>,
    /// How many, up to 200.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Session {
    #[serde(flatten)]
    standing: Standing,
    money: Money,
}

/// Where the money of the session that pays stands.
#[derive(Serialize, JsonSchema)]
struct Money {
    spent: Usd,
    /// For its requests under way.
    held: Usd,
    /// Null if there is none. In a list, also for a session of another project.
    limit: Option<Usd>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ShortReceipt {
    #[serde(flatten)]
    receipt: Receipt,
    /// `waiting` or `running`, if the run goes on and only such a call keeps it from being verified.
    under_way: Option<Fate>,
    /// How many resources are left out.
    more_resources: usize,
    /// How many files are.
    more_files: usize,
}

impl SessionSearch {
    pub fn filter(&self) -> SessionFilter {
        let (text, caller, project) = (self.q.clone(), self.caller.clone(), self.project.clone());
        SessionFilter { text, caller, project, since: self.since, state: self.state }
    }
}

impl Session {
    fn new(standing: Standing, limit: Option<Usd>) -> Self {
        let spending = standing.spending;
        let limit = limit.map(|usd| usd * spending.grants);
        Self { standing, money: Money { spent: spending.spent, held: spending.held, limit } }
    }
}

impl Console {
    pub(crate) fn sessions(&self, search: &SessionSearch) -> Result<Vec<Session>> {
        let page = list::page(search.order, search.offset, search.limit);
        let (project, limit) = (self.guard.project(), self.guard.policy().session.usd);
        let row = |standing: Standing| {
            let is_ours = project == Path::new(&standing.summary.project);
            Session::new(standing, limit.filter(|_| is_ours))
        };
        Ok(self
            .store
            .find_sessions(&search.filter(), search.sort, page)?
            .into_iter()
            .map(row)
            .collect())
    }

    pub(crate) fn session(&self, session: &str) -> Result<Session> {
        // A policy that cannot be loaded must not hide the session.
        let limit = self.guard.policy_for(session).ok().and_then(|it| it.policy.session.usd);
        Ok(Session::new(self.store.standing(session)?, limit))
    }

    pub(crate) fn receipt(&self, session: &str) -> Result<ShortReceipt> {
        let mut receipt = self.store.receipt(session)?;
        let more_resources = receipt.resources.len().saturating_sub(MOST_RESOURCES);
        let more_files =
            receipt.work.files.as_ref().map_or(0, Vec::len).saturating_sub(MOST_RESOURCES);
        receipt.calls.clear();
        // The timeline and the Changes page show all of these.
        receipt.work.files.iter_mut().for_each(|files| files.truncate(MOST_RESOURCES));
        receipt.work.questions.truncate(MOST_RESOURCES);
        receipt.resources.sort_by_key(|resource| (resource.writes == 0, resource.refused == 0));
        receipt.resources.truncate(MOST_RESOURCES);
        Ok(ShortReceipt { under_way: receipt.under_way, receipt, more_resources, more_files })
    }
}
