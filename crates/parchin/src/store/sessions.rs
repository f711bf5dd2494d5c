//! Sessions: their turns, their observation budgets, and their runs of repeated calls.

use jiff::Timestamp;
use parchin_core::state::{Meter, State};
use serde::Serialize;

use super::{Durability, Event, Row, Store, Subject, Txn, params};
use crate::digest::Digest;
use crate::{Error, Result};

/// The largest count that the store keeps. Sums of a few of them cannot overflow.
const MOST: u64 = 1 << 60;

/// A session, for a person to read.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct SessionSummary {
    /// Its key.
    pub session: String,
    /// Whose it is.
    pub caller: String,
    /// The project of its first event.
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

/// An event in a session, which starts the session if it is the first.
pub(crate) struct Visit<'a> {
    pub session: &'a str,
    pub caller: &'a str,
    pub project: &'a str,
    pub token_limit: u64,
    /// The host's count of turns.
    pub turn: Option<u64>,
}

/// A result's claim on the budgets.
pub(crate) struct Charge<'a> {
    pub session: &'a str,
    pub session_limit: u64,
    /// The tool and its limit, if it has one.
    pub tool: Option<(&'a str, u64)>,
    pub tokens: u64,
}

#[derive(Serialize)]
struct Changed<'a> {
    action: &'a str,
    author: &'a str,
    limit: u64,
}

impl Event for Changed<'_> {
    const KIND: &'static str = "session";
}

impl Txn<'_> {
    /// The session's turn, budget and repeats as the call with the digest `call` finds them.
    pub fn session_state(&self, visit: &Visit, call: &Digest) -> Result<State> {
        let sql = "SELECT turn + 1 - host_turns, turn,
                     CASE WHEN last_call = ?2 THEN repeats ELSE 0 END, observed, extension
                   FROM sessions WHERE id = ?1";
        let row = self.one(sql, params![visit.session, call], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?, meter_at(row, 3)?))
        })?;
        let (next, current, repeats, own) = row.unwrap_or((1, 0, 0, Meter::default()));
        let turn = visit.turn.map_or(next, |turn| turn.min(MOST).max(current));
        let root = self.root_of(visit.session)?;
        let observed = if root == visit.session { own } else { self.meter(&root)? };
        Ok(State { turn, observed, repeats, ..State::default() })
    }

    /// Starts the session or keeps it alive. `call` is the digest and turn of a call that runs.
    pub fn visit(&self, visit: &Visit, call: Option<(&Digest, u64)>) -> Result<()> {
        let Visit { session, caller, project, token_limit, turn } = *visit;
        self.execute(
            "INSERT INTO sessions AS s
               (id, caller, project, started, seen, turn, host_turns, token_limit, last_call, repeats)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, ?8, CAST(?8 IS NOT NULL AS INTEGER))
             ON CONFLICT (id) DO UPDATE SET
               seen = ?4, turn = max(s.turn, ?5), host_turns = max(s.host_turns, ?6),
               token_limit = ?7, last_call = coalesce(?8, s.last_call),
               repeats = CASE WHEN ?8 IS NULL THEN s.repeats
                              WHEN ?8 = s.last_call THEN s.repeats + 1 ELSE 1 END",
            params![
                session,
                caller,
                project,
                self.millis(),
                call.map(|(_, turn)| turn).or(turn).unwrap_or(0).min(MOST),
                turn.is_some(),
                token_limit.min(MOST),
                call.map(|(digest, _)| digest),
            ],
        )?;
        Ok(())
    }

    /// The project of a session's first event.
    pub fn project_of(&self, session: &str) -> Result<Option<String>> {
        self.one("SELECT project FROM sessions WHERE id = ?1", [session], |row| row.get(0))
    }

    /// A root session's budget, which its sub-agents draw on too.
    fn meter(&self, root: &str) -> Result<Meter> {
        let sql = "SELECT observed, extension FROM sessions WHERE id = ?1";
        Ok(self.one(sql, [root], |row| meter_at(row, 0))?.unwrap_or_default())
    }

    pub fn tool_meter(&self, session: &str, tool: &str) -> Result<Meter> {
        let sql = "SELECT observed, extension FROM tool_budgets WHERE session = ?1 AND tool = ?2";
        Ok(self
            .one(sql, [&self.root_of(session)?, tool], |row| meter_at(row, 0))?
            .unwrap_or_default())
    }

    /// Charges as much of the claim as the budgets have left. Returns what was charged, and the
    /// session's new total. `outcome` ends a run of repeats if it differs from the last one.
    pub fn charge(&self, charge: &Charge, outcome: &Digest) -> Result<(u64, u64)> {
        let (session, root) = (charge.session, self.root_of(charge.session)?);
        let meter = self.meter(&root)?;
        let mut tokens = charge.tokens.min(meter.left(charge.session_limit));
        if let Some((tool, limit)) = charge.tool {
            tokens = tokens.min(self.tool_meter(session, tool)?.left(limit));
            self.execute(
                "INSERT INTO tool_budgets AS b VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (session, tool)
                 DO UPDATE SET observed = b.observed + ?3, token_limit = ?4",
                params![root, tool, tokens, limit.min(MOST)],
            )?;
        }
        self.execute(
            "UPDATE sessions SET observed = observed + ?2, last_outcome = ?3,
               repeats = CASE WHEN last_outcome = ?3 THEN repeats ELSE 1 END
             WHERE id = ?1",
            params![session, tokens, outcome],
        )?;
        if root != session {
            self.execute(
                "UPDATE sessions SET observed = observed + ?2 WHERE id = ?1",
                params![root, tokens],
            )?;
        }
        Ok((tokens, meter.used + tokens))
    }

    fn summaries(&self, session: Option<&str>, most: u32) -> Result<Vec<SessionSummary>> {
        let sql =
            "SELECT id, caller, project, started, seen, turn, observed, token_limit + extension
                   FROM sessions WHERE ?1 IS NULL OR id = ?1 ORDER BY seen DESC LIMIT ?2";
        let mut sessions = self.all(sql, params![session, most], |row| {
            Ok(SessionSummary {
                session: row.get(0)?,
                caller: row.get(1)?,
                project: row.get(2)?,
                started: row.time(3)?,
                seen: row.time(4)?,
                turn: row.get(5)?,
                budget: Budget { tokens: row.get(6)?, limit: row.get(7)? },
                tools: Vec::new(),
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

    fn summary(&self, session: &str) -> Result<SessionSummary> {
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
    /// spent: `tokens` more, or as much again as the policy allows.
    pub fn extend_session(
        &self,
        session: &str,
        tokens: Option<u64>,
        author: &str,
    ) -> Result<SessionSummary> {
        let tokens = tokens.map(|tokens| tokens.min(MOST));
        let params = params![session, tokens, MOST];
        self.change_session(session, "extend", author, |txn| {
            let spent_tools = txn.execute(
                "UPDATE tool_budgets SET extension = min(extension + coalesce(?2, token_limit), ?3)
                 WHERE session = ?1 AND observed >= token_limit + extension",
                params,
            )?;
            let spent_money = txn.extend_spending(session)?;
            if (spent_tools == 0 && !spent_money) || txn.summary(session)?.budget.is_spent() {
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
        self.change_session(session, "reset", author, |txn| {
            txn.execute(
                "UPDATE sessions SET observed = 0, extension = 0 WHERE id = ?1",
                [session],
            )?;
            for table in ["tool_budgets", "sightings", "secrets"] {
                txn.execute(&format!("DELETE FROM {table} WHERE session = ?1"), [session])?;
            }
            txn.reset_spending(session)?;
            txn.drop_pages(Some(session))
        })
    }

    fn change_session(
        &self,
        session: &str,
        action: &str,
        author: &str,
        change: impl FnOnce(&Txn) -> Result<()>,
    ) -> Result<SessionSummary> {
        self.write(Durability::Synced, |txn| {
            change(txn)?;
            txn.execute("UPDATE sessions SET repeats = 0 WHERE id = ?1", [session])?;
            let summary = txn.summary(session)?;
            let subject = Subject { session: Some(session), ..Subject::default() };
            txn.record(subject, &Changed { action, author, limit: summary.budget.limit })?;
            Ok(summary)
        })
    }
}

fn meter_at(row: &Row, index: usize) -> Result<Meter> {
    Ok(Meter { used: row.get(index)?, extension: row.get(index + 1)? })
}
