//! Finding sessions, and saying where one stands: what it has used, and what blocks it.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::query::Query;
use super::{Page, SessionSummary, Spending, Store, Txn, UsageSums, params};
use crate::{Error, Result};

/// The most callers, and the most projects, that are offered to filter by.
const MOST_CHOICES: u32 = 200;

/// Which sessions to list. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    /// Words in its key, its caller or its project.
    pub text: Option<String>,
    /// Only this caller's.
    pub caller: Option<String>,
    /// Only this project's.
    pub project: Option<String>,
    /// Only those that were active at or after this time.
    pub since: Option<Timestamp>,
    /// Only those in this state.
    pub state: Option<SessionState>,
}

/// Why a session needs a person.
#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionState {
    /// One of its calls waits for an answer.
    Waiting,
    /// A budget refuses its calls or its model requests.
    Blocked,
}

/// What sessions are sorted by.
#[derive(Clone, Copy, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each is a column")]
pub enum SessionSort {
    #[default]
    Seen,
    Name,
    Caller,
    Turns,
    Tokens,
    Usd,
}

/// How many sessions match, and what else there is to filter by.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct SessionCount {
    /// How many match.
    pub total: u64,
    /// Up to 200 of the callers that have any session.
    pub callers: Vec<String>,
    /// Up to 200 of the projects that have any.
    pub projects: Vec<String>,
}

/// Where a session stands.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[schemars(rename = "SessionStanding")]
pub struct Standing {
    /// The session itself.
    #[serde(flatten)]
    pub summary: SessionSummary,
    /// For a sub-agent: the session whose reading budgets it draws on.
    pub parent: Option<SessionSummary>,
    /// The session whose limits on model requests apply to it, if that is another.
    pub payer: Option<String>,
    /// Its model requests.
    pub usage: UsageSums,
    /// How many of its calls wait for a person.
    pub waiting: u64,
    /// The budgets that refuse it.
    pub blocks: Vec<Block>,
    /// The account that pays for it.
    #[serde(skip)]
    pub spending: Spending,
}

/// A budget that refuses a session's calls or model requests.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Block {
    /// The policy key that sets it, such as `daily.usd`.
    pub rule: String,
    /// The tool, if it is a tool's own budget.
    pub tool: Option<String>,
    /// Whether extending the session lifts it.
    pub extendable: bool,
}

impl Block {
    /// What to do about one that extending does not lift.
    pub(crate) fn remedy(&self) -> &'static str {
        match self.rule.split('.').next() {
            Some("daily") => "wait for midnight UTC, or raise that limit in the policy",
            Some("run") => "start the run again with a higher `--max-usd`",
            _ => "the request has no price or cannot be metered, which the agent's error explains",
        }
    }
}

impl Txn<'_> {
    /// The budgets that refuse `session`: those that are spent, and that which refused its last model request.
    pub fn blocks(&self, session: &str) -> Result<Vec<Block>> {
        let root = self.parent(session)?.map_or_else(|| self.summary(session), Ok)?;
        let reading = |rule: &str, tool| Block { rule: rule.into(), tool, extendable: true };
        let mut blocks = Vec::new();
        blocks.extend(root.budget.is_spent().then(|| reading("session.observation_tokens", None)));
        let spent = root.tools.into_iter().filter(|(_, budget)| budget.is_spent());
        blocks.extend(spent.map(|(tool, _)| reading("observation_tokens", Some(tool))));
        let sql = "SELECT refused_by, refused FROM spending WHERE owner = ?1 AND day = ''
                     AND refused_by IS NOT NULL AND (refused_by NOT LIKE 'daily.%' OR refused_at >= ?2)";
        let refusal = self.one(sql, params![self.payer_of(session)?, self.midnight()], |row| {
            let rule: String = row.get(0)?;
            let extendable = rule.starts_with("session.") && row.get::<bool>(1)?;
            Ok(Block { rule, tool: None, extendable })
        })?;
        blocks.extend(refusal);
        Ok(blocks)
    }

    /// The session that a sub-agent reads on the budgets of, unless that has been pruned.
    fn parent(&self, session: &str) -> Result<Option<SessionSummary>> {
        let root = self.root_of(session)?;
        match (root != session).then(|| self.summary(&root)) {
            Some(Err(Error::NoSession(_))) => Ok(None),
            parent => parent.transpose(),
        }
    }

    /// The start of the day in UTC, as the store keeps times.
    fn midnight(&self) -> i64 {
        let today = self.now.to_zoned(TimeZone::UTC).start_of_day();
        today.map_or(0, |today| today.timestamp().as_millisecond())
    }

    fn standing(&self, session: &str) -> Result<Standing> {
        let (summary, payer) = (self.summary(session)?, self.payer_of(session)?);
        let sql = "SELECT count(*) FROM approvals WHERE session = ?1 AND state = 'pending' AND expires > ?2";
        Ok(Standing {
            summary,
            parent: self.parent(session)?,
            spending: self.spending(&payer)?,
            payer: Some(payer).filter(|payer| payer != session),
            usage: self.usage_of(session)?,
            waiting: self.one(sql, params![session, self.millis()], |row| row.get(0))?.unwrap_or(0),
            blocks: self.blocks(session)?,
        })
    }

    fn session_query(&self, filter: &SessionFilter) -> Query {
        let mut query = Query::default();
        query.and_contains("id || ' ' || caller || ' ' || project", filter.text.as_deref());
        filter.caller.iter().for_each(|caller| query.and("caller = ?", caller.clone()));
        filter
            .project
            .iter()
            .for_each(|it| query.and("coalesce(main_project, project) = ?", it.clone()));
        filter.since.iter().for_each(|since| query.and("seen >= ?", since.as_millisecond()));
        match filter.state {
            Some(SessionState::Waiting) => query.and(
                "id IN (SELECT session FROM approvals WHERE state = 'pending' AND expires > ?)",
                self.millis(),
            ),
            Some(SessionState::Blocked) => query.and(
                "(coalesce(root, id) IN (
                    SELECT id FROM sessions WHERE root IS NULL AND observed >= token_limit + extension
                    UNION SELECT session FROM tool_budgets WHERE observed >= token_limit + extension)
                  OR id IN (SELECT owner FROM spending WHERE day = '' AND refused_by IS NOT NULL
                    AND (refused_by NOT LIKE 'daily.%' OR refused_at >= ?)))",
                self.midnight(),
            ),
            None => {}
        }
        query
    }
}

#[doc(hidden)]
impl Store {
    /// Where `session` stands.
    pub fn standing(&self, session: &str) -> Result<Standing> {
        self.read(|txn| txn.standing(session))
    }

    /// One page of the sessions that match.
    pub fn find_sessions(
        &self,
        filter: &SessionFilter,
        sort: SessionSort,
        page: Page,
    ) -> Result<Vec<Standing>> {
        let key = match sort {
            SessionSort::Seen => "seen",
            SessionSort::Name => "id",
            SessionSort::Caller => "caller",
            SessionSort::Turns => "turn",
            SessionSort::Tokens => "observed",
            SessionSort::Usd => {
                "(SELECT coalesce(sum(usd), 0) FROM model_usage WHERE session = id)"
            }
        };
        self.read(|txn| {
            let (query, end) = (txn.session_query(filter), page.clause(key, "id"));
            let sql = format!("SELECT id FROM sessions WHERE true{} {end}", query.sql);
            let keys = txn.all(&sql, &query.params()[..], |row| row.get::<String>(0))?;
            keys.iter().map(|session| txn.standing(session)).collect()
        })
    }

    /// How many sessions match.
    pub fn count_sessions(&self, filter: &SessionFilter) -> Result<SessionCount> {
        self.read(|txn| {
            let query = txn.session_query(filter);
            let sql = format!("SELECT count(*) FROM sessions WHERE true{}", query.sql);
            let choices = |column: &str| {
                let sql = format!("SELECT DISTINCT {column} FROM sessions ORDER BY 1 LIMIT ?1");
                txn.all(&sql, [MOST_CHOICES], |row| row.get(0))
            };
            Ok(SessionCount {
                total: txn.one(&sql, &query.params()[..], |row| row.get(0))?.unwrap_or(0),
                callers: choices("caller")?,
                projects: choices("coalesce(main_project, project)")?,
            })
        })
    }
}
