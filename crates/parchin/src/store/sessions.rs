//! Sessions: their turns, their observation budgets, and their runs of repeated calls.

use jiff::Timestamp;
use parchin_core::flow::FirstSeen;
use parchin_core::state::Meter;
use serde::Serialize;
use serde_json::json;

use super::session_row::MOST;
use super::{Durability, Store, Subject, Txn, params};
use crate::digest::Digest;
use crate::{Error, Result};

/// A session, for a person to read.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct SessionSummary {
    /// Its key.
    pub session: String,
    /// Whose it is.
    pub caller: String,
    /// Its project.
    pub project: String,
    /// The time of its first event.
    pub started: Timestamp,
    /// The time of its latest.
    pub seen: Timestamp,
    /// Its latest turn.
    pub turn: u64,
    /// Its budget for tool output.
    #[serde(flatten)]
    pub budget: Budget,
    /// The tools that have a budget of their own and have been used.
    pub tools: Vec<(String, Budget)>,
    /// The result whose planted instruction has tightened it, until a person releases it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planted: Option<FirstSeen>,
}

/// A budget for tool output.
#[derive(Clone, Copy, Debug, Serialize, schemars::JsonSchema)]
pub struct Budget {
    /// Tokens charged.
    pub tokens: u64,
    /// The policy's limit at the last call, with any extension.
    pub limit: u64,
}

impl Budget {
    /// Whether calls are refused for it.
    pub fn is_spent(self) -> bool {
        self.tokens >= self.limit
    }
}

/// The reading budgets that a result falls under.
#[derive(Clone, Debug)]
pub(crate) struct ReadingLimits {
    pub session: u64,
    /// The tool and its limit, if it has one.
    pub tool: Option<(String, u64)>,
}

impl Txn<'_> {
    pub fn tool_meter(&self, session: &str, tool: &str) -> Result<Meter> {
        let sql = "SELECT observed, extension FROM tool_budgets WHERE session = ?1 AND tool = ?2";
        let read = |row: &super::Row| Ok(Meter { used: row.get(0)?, extension: row.get(1)? });
        Ok(self.one(sql, [&self.root_of(session)?, tool], read)?.unwrap_or_default())
    }

    /// How many more tokens `session` may read under `limits`.
    pub fn room(&self, session: &str, limits: &ReadingLimits) -> Result<u64> {
        let left = self.session(session)?.observed.left(limits.session);
        let Some((tool, limit)) = &limits.tool else { return Ok(left) };
        Ok(left.min(self.tool_meter(session, tool)?.left(*limit)))
    }

    /// Charges for a result, and returns the session's new total. Its `outcome` ends a run of repeats
    /// if it differs from the last one. More of a result that is known has none.
    pub fn charge(
        &self,
        session: &str,
        limits: &ReadingLimits,
        tokens: u64,
        outcome: Option<&Digest>,
    ) -> Result<u64> {
        let row = self.session(session)?;
        if let Some((tool, limit)) = &limits.tool {
            self.execute(
                "INSERT INTO tool_budgets AS b VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (session, tool)
                 DO UPDATE SET observed = b.observed + ?3, token_limit = ?4",
                params![row.root, tool, tokens, limit.min(&MOST)],
            )?;
        }
        self.execute(
            "UPDATE sessions SET observed = observed + ?2, last_outcome = coalesce(?3, last_outcome),
               repeats = CASE WHEN ?3 IS NULL OR last_outcome = ?3 THEN repeats ELSE 1 END
             WHERE id = ?1",
            params![session, tokens, outcome],
        )?;
        if row.root != session {
            let sql = "UPDATE sessions SET observed = observed + ?2 WHERE id = ?1";
            self.execute(sql, params![row.root, tokens])?;
        }
        Ok(row.observed.used + tokens)
    }

    /// Ends a session's run of repeated calls.
    pub fn forget_repeats(&self, session: &str) -> Result<()> {
        self.execute("UPDATE sessions SET repeats = 0 WHERE id = ?1", [session]).map(drop)
    }

    /// Gives each of a session's spent reading budgets as much again as the policy allows. Those that
    /// have room stay as they are, so a yes to each of several calls that waited extends them once.
    pub fn extend_reading(&self, session: &str, author: &str) -> Result<()> {
        let (root, mut extended) = (self.root_of(session)?, 0);
        for (table, key) in [("tool_budgets", "session"), ("sessions", "id")] {
            let sql = format!(
                "UPDATE {table} SET extension = min(extension + token_limit, ?2)
                 WHERE {key} = ?1 AND observed >= token_limit + extension"
            );
            extended += self.execute(&sql, params![root, MOST])?;
        }
        if extended == 0 {
            return Ok(());
        }
        let limit = self.summary(&root)?.budget.limit;
        let fields = json!({"action": "extend", "author": author, "limit": limit});
        self.record_fields("session", Subject::of_session(&root), fields)
    }

    fn summaries(&self, session: Option<&str>, most: u32) -> Result<Vec<SessionSummary>> {
        let only = if session.is_some() { "id = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT id, caller, project, started, seen, turn, observed, token_limit + extension,
               (SELECT r.planted FROM sessions r WHERE r.id = coalesce(s.root, s.id))
             FROM sessions s WHERE {only} ORDER BY seen DESC LIMIT ?2"
        );
        let mut sessions = self.all(&sql, params![session, most], |row| {
            Ok(SessionSummary {
                session: row.get(0)?,
                caller: row.get(1)?,
                project: row.get(2)?,
                started: row.time(3)?,
                seen: row.time(4)?,
                turn: row.get(5)?,
                budget: Budget { tokens: row.get(6)?, limit: row.get(7)? },
                tools: Vec::new(),
                planted: row.json(8)?,
            })
        })?;
        let sql = "SELECT tool, observed, token_limit + extension FROM tool_budgets
                   WHERE session = ?1 ORDER BY tool";
        for summary in &mut sessions {
            summary.tools = self.all(sql, [&summary.session], |row| {
                Ok((row.get(0)?, Budget { tokens: row.get(1)?, limit: row.get(2)? }))
            })?;
        }
        Ok(sessions)
    }

    pub fn summary(&self, session: &str) -> Result<SessionSummary> {
        self.summaries(Some(session), 1)?.pop().ok_or_else(|| Error::NoSession(session.into()))
    }
}

impl Store {
    /// The `most` latest sessions, the latest first.
    pub fn sessions(&self, most: u32) -> Result<Vec<SessionSummary>> {
        self.read(|txn| txn.summaries(None, most))
    }

    /// One session.
    pub fn session(&self, session: &str) -> Result<SessionSummary> {
        self.read(|txn| txn.summary(session))
    }

    /// Gives more room to each of a session's spent budgets, or to its whole budget if none is
    /// spent: `tokens` more, or as much again as the policy allows. A sub-agent reads on its parent's
    /// budgets, so those are extended and returned. It is an error if only a limit that this cannot
    /// raise, such as the day's, blocks the session.
    pub fn extend_session(
        &self,
        session: &str,
        tokens: Option<u64>,
        author: &str,
    ) -> Result<SessionSummary> {
        let tokens = tokens.map(|tokens| tokens.min(MOST));
        self.change_session(session, "extend", author, |txn, root| {
            let blocks = txn.blocks(session)?;
            if let [only] = &blocks[..]
                && !only.extendable
                && tokens.is_none()
            {
                return Err(Error::NotExtendable {
                    rule: only.rule.clone(),
                    remedy: only.remedy(),
                });
            }
            let params = params![root, tokens, MOST];
            let spent_tools = txn.execute(
                "UPDATE tool_budgets SET extension = min(extension + coalesce(?2, token_limit), ?3)
                 WHERE session = ?1 AND observed >= token_limit + extension",
                params,
            )?;
            let spent_money = txn.extend_spending(&txn.payer_of(session)?)?;
            if (spent_tools == 0 && !spent_money) || txn.summary(root)?.budget.is_spent() {
                txn.execute(
                    "UPDATE sessions SET extension = min(extension + coalesce(?2, token_limit), ?3)
                     WHERE id = ?1",
                    params,
                )?;
            }
            Ok(())
        })
    }

    /// Starts a session's budgets afresh, and forgets the files and secrets that it has seen.
    pub fn reset_session(&self, session: &str, author: &str) -> Result<SessionSummary> {
        self.change_session(session, "reset", author, |txn, root| {
            txn.execute(
                "UPDATE sessions SET observed = 0, extension = 0 WHERE id IN (?1, ?2)",
                [session, root],
            )?;
            txn.execute("DELETE FROM tool_budgets WHERE session = ?1", [root])?;
            for table in ["sightings", "secrets"] {
                txn.execute(&format!("DELETE FROM {table} WHERE session = ?1"), [session])?;
            }
            txn.reset_spending(&txn.payer_of(session)?)?;
            txn.drop_pages(Some(session))
        })
    }

    fn change_session(
        &self,
        session: &str,
        action: &str,
        author: &str,
        change: impl FnOnce(&Txn, &str) -> Result<()>,
    ) -> Result<SessionSummary> {
        self.write(Durability::Synced, |txn| {
            let root = txn.root_of(session)?;
            change(txn, &root)?;
            txn.forget_repeats(session)?;
            let summary = txn.summary(&root)?;
            let fields = json!({"action": action, "author": author, "limit": summary.budget.limit});
            txn.record_fields("session", Subject::of_session(session), fields)?;
            Ok(summary)
        })
    }
}
