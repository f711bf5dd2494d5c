//! Figures for an operator that cost the same however long the log is.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use parchin_core::CallId;
use parchin_core::money::Usd;
use serde::Serialize;

use super::query::Query;
use super::{Store, Txn};
use crate::Result;

/// A call that waits for a person, without what it would do.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct WaitingCall {
    /// The id to approve or reject.
    pub call: CallId,
    /// The session that made the call.
    pub session: String,
    /// The session's parent, if it is a sub-agent.
    pub parent: Option<String>,
    /// The tool.
    pub tool: String,
    /// When it can no longer be approved.
    pub expires: Timestamp,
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
    pub fn spending(&self, session: &str) -> Result<Spending> {
        let account = self.account(session, "")?;
        Ok(Spending { spent: account.spent.usd, held: account.held.usd, grants: account.grants })
    }

    /// The time of the oldest record, if older ones have been pruned.
    pub fn kept_since(&self) -> Result<Option<Timestamp>> {
        match self.anchor()?.seq {
            0 => Ok(None),
            last => Ok(self.record_at(last + 1)?.map(|oldest| oldest.at)),
        }
    }
}

impl Store {
    /// Where `session`'s money stands.
    pub fn spending(&self, session: &str) -> Result<Spending> {
        self.read(|txn| txn.spending(session))
    }

    /// The time of the log's oldest record, if older ones have been pruned.
    #[doc(hidden)]
    pub fn kept_since(&self) -> Result<Option<Timestamp>> {
        self.read(|txn| txn.kept_since())
    }

    /// The waiting calls, oldest first, that have each word of `text` in their session, tool, reason or arguments.
    #[doc(hidden)]
    pub fn find_waiting(&self, text: Option<&str>) -> Result<Vec<WaitingCall>> {
        self.read(|txn| {
            let mut query = Query::default();
            query.and("expires > ?", txn.millis());
            query.and_contains("session || ' ' || tool || ' ' || request", text);
            let sql = format!(
                "SELECT call, session, root, tool, expires FROM approvals LEFT JOIN sessions ON id = session
                 WHERE state = 'pending'{} ORDER BY call",
                query.sql
            );
            txn.all(&sql, &query.params()[..], |row| {
                Ok(WaitingCall {
                    call: CallId::from_number(row.get(0)?),
                    session: row.get(1)?,
                    parent: row.get(2)?,
                    tool: row.get(3)?,
                    expires: row.time(4)?,
                })
            })
        })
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
