//! A session's row, read in one statement with all else that every decision needs.

use std::rc::Rc;

use parchin_core::Caller;
use parchin_core::flow::Labels;
use parchin_core::state::Meter;
use rust_decimal::Decimal;

use super::{Head, Txn, params};
use crate::digest::Digest;
use crate::{LoadedPolicy, Result};

/// The largest count that the store keeps. Sums of a few of them cannot overflow.
pub(super) const MOST: u64 = 1 << 60;
const HOUR: i64 = 3_600_000;

const READ: &str = "
    SELECT last.seq, last.hash, (SELECT coalesce(max(id), 0) FROM policies),
      EXISTS (SELECT 1 FROM switches), EXISTS (SELECT 1 FROM pins WHERE changed IS NOT NULL),
      EXISTS (SELECT 1 FROM secrets WHERE session = coalesce(s.root, ?1)),
      EXISTS (SELECT 1 FROM approvals WHERE session = ?1),
      EXISTS (SELECT 1 FROM calls WHERE session = ?1 AND state >= 3 AND door < 3),
      s.named_policy,
      s.root, s.project, s.placed_by, s.seen_hour, s.hooks_are_live, s.turn, s.host_turns,
      s.last_call, s.repeats, r.observed, r.extension, r.tainted, r.secret, r.released, r.paid,
      r.planted
    FROM (SELECT 1) one LEFT JOIN sessions s ON s.id = ?1
      LEFT JOIN sessions r ON r.id = coalesce(s.root, ?1)
      LEFT JOIN records last ON last.seq = (SELECT max(seq) FROM records)";

/// Who has said which project a session is in. A door gives way to a better source than itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PlacedBy {
    /// `parchin serve`, which only knows the folder that it was started in.
    #[default]
    Server = 0,
    /// A door that was started in the project.
    Folder = 1,
    /// The agent's hooks, or `parchin run`.
    Host = 2,
}

/// A session, which may not have started yet.
#[derive(Debug)]
pub(crate) struct SessionRow {
    pub key: String,
    /// The session whose labels, secrets and reading budget it shares: itself, unless it is a sub-agent.
    pub root: String,
    /// `None` before its first event.
    pub project: Option<String>,
    pub placed_by: PlacedBy,
    /// The digest of the policy that `parchin run --policy` named for it.
    pub named_policy: Option<Digest>,
    seen_hour: i64,
    pub hooks_are_live: bool,
    /// Its latest turn.
    pub turn: u64,
    host_counts_turns: bool,
    last_call: Option<Digest>,
    repeats: u64,
    pub observed: Meter,
    pub labels: Labels,
    /// A number that grows whenever any project's policy changes.
    pub policy_epoch: i64,
    pub has: Has,
}

/// Which other tables have something that a decision in the session must read.
#[derive(Debug)]
pub(crate) struct Has {
    pub switches: bool,
    pub changed_pins: bool,
    pub secrets: bool,
    pub approvals: bool,
    /// Calls that the proxy or a hook has seen, and that have yet to run.
    pub earlier_doors: bool,
}

impl SessionRow {
    /// The turn of a call, for which the host may have `counted` one. Otherwise each call is a turn.
    pub fn turn_of(&self, counted: Option<u64>) -> u64 {
        let next = self.turn + u64::from(!self.host_counts_turns);
        counted.map_or(next, |turn| turn.min(MOST).max(self.turn))
    }

    /// How many times in a row the call with this digest has just run with the same outcome.
    pub fn repeats_of(&self, call: &Digest) -> u64 {
        if self.last_call == Some(*call) { self.repeats } else { 0 }
    }
}

impl Txn<'_> {
    /// The session with this key. It is read again only after the transaction has written something.
    pub fn session(&self, key: &str) -> Result<Rc<SessionRow>> {
        if let Some(known) = self.session.borrow().as_ref().filter(|known| known.key == key) {
            return Ok(Rc::clone(known));
        }
        let row = self.one(READ, [key], |row| {
            let count = |at| row.get::<Option<u64>>(at).map(Option::unwrap_or_default);
            let head = row.get::<Option<i64>>(0)?.zip(row.get(1)?);
            self.head.set(Some(head.map_or_else(Head::default, |(seq, hash)| Head { seq, hash })));
            let paid = row.optional_text(23)?.map(|paid| paid.parse().unwrap_or(Decimal::MAX));
            Ok(SessionRow {
                key: key.into(),
                policy_epoch: row.get(2)?,
                has: Has {
                    switches: row.get(3)?,
                    changed_pins: row.get(4)?,
                    secrets: row.get(5)?,
                    approvals: row.get(6)?,
                    earlier_doors: row.get(7)?,
                },
                named_policy: row.get(8)?,
                root: row.optional_text(9)?.unwrap_or(key).into(),
                project: row.get(10)?,
                placed_by: match count(11)? {
                    0 => PlacedBy::Server,
                    1 => PlacedBy::Folder,
                    _ => PlacedBy::Host,
                },
                seen_hour: count(12)?.cast_signed(),
                hooks_are_live: count(13)? > 0,
                turn: count(14)?,
                host_counts_turns: count(15)? > 0,
                last_call: row.get(16)?,
                repeats: count(17)?,
                observed: Meter { used: count(18)?, extension: count(19)? },
                labels: Labels {
                    tainted: row.json(20)?,
                    secret: row.json(21)?,
                    planted: row.json(24)?,
                    released: count(22)? > 0,
                    spent: paid.unwrap_or_default(),
                },
            })
        })?;
        let row = Rc::new(row.ok_or_else(|| crate::Error::NoSession(key.into()))?);
        self.session.replace(Some(Rc::clone(&row)));
        Ok(row)
    }

    /// Starts a session in the project of `loaded`, or keeps it alive.
    pub fn visit(&self, loaded: &LoadedPolicy, caller: &Caller, session: &str) -> Result<()> {
        self.visit_at(loaded, caller, session, None, None)
    }

    /// [`Txn::visit`], with the host's count of turns, and the digest and turn of a call that runs.
    pub fn visit_at(
        &self,
        loaded: &LoadedPolicy,
        caller: &Caller,
        session: &str,
        turn: Option<u64>,
        call: Option<(&Digest, u64)>,
    ) -> Result<()> {
        let (project, main_project, placed_by) =
            (&*loaded.project, &loaded.main_project, loaded.placed_by);
        let (row, hour) = (self.session(session)?, self.millis() / HOUR);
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
                session, caller.name, project, self.millis(),
                call.map(|(_, turn)| turn).or(turn).unwrap_or(0).min(MOST),
                turn.is_some(),
                loaded.policy.session.observation_tokens.min(MOST),
                call.map(|(digest, _)| digest),
            ],
        )?;
        if row.placed_by == PlacedBy::Server && row.project.as_deref() != Some(project) {
            let sql = "UPDATE sessions SET project = ?2 WHERE id = ?1";
            self.execute(sql, [session, project])?;
        }
        if row.seen_hour != hour || placed_by > row.placed_by {
            let sql = "UPDATE sessions SET seen_hour = ?2, placed_by = max(placed_by, ?3),
                         main_project = CASE WHEN project = ?4 THEN ?5 ELSE main_project END
                       WHERE id = ?1";
            self.execute(sql, params![session, hour, placed_by as u8, project, main_project])?;
        }
        Ok(())
    }

    /// Lets the next event of a session say which project it is in.
    pub fn unplace(&self, session: &str) -> Result<()> {
        self.execute("UPDATE sessions SET placed_by = 0 WHERE id = ?1", [session]).map(drop)
    }

    /// Puts a session that has been visited in the project of `other`, and under its policy.
    pub fn place_like(&self, session: &str, other: &str) -> Result<()> {
        let sql = "UPDATE sessions SET (project, main_project, placed_by, named_policy) = (
                     SELECT project, main_project, placed_by, named_policy FROM sessions WHERE id = ?2)
                   WHERE id = ?1";
        self.execute(sql, [session, other]).map(drop)
    }

    /// Notes that a hook has reported the start of a session that has been visited, or its end.
    pub fn set_hooks_live(&self, session: &str, are_live: bool) -> Result<()> {
        let sql = "UPDATE sessions SET hooks_are_live = ?2 WHERE id = ?1";
        self.execute(sql, params![session, are_live]).map(drop)
    }

    /// Whether a session but `own` has been active within the hour, whose key is `prefix` and then hex digits.
    pub fn has_other_live_session(&self, prefix: &str, own: &str) -> Result<bool> {
        let sql = "SELECT id FROM sessions WHERE id > ?1 AND id < ?1 || 'g' AND id <> ?2 AND seen > ?3 LIMIT 1";
        let other =
            self.one(sql, params![prefix, own, self.millis() - HOUR], |row| row.get::<String>(0))?;
        Ok(other.is_some())
    }

    /// The latest session whose key starts with `prefix`, unless it has been idle for an hour.
    pub fn live_session(&self, prefix: &str) -> Result<Option<String>> {
        let sql = "SELECT id, seen FROM sessions WHERE id > ?1 AND id < ?1 || ':' ORDER BY id DESC LIMIT 1";
        let latest = self.one(sql, [prefix], |row| Ok((row.get(0)?, row.get::<i64>(1)?)))?;
        Ok(latest.filter(|(_, seen)| self.millis() - seen < HOUR).map(|(id, _)| id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_a_session_does_not_walk_the_calls_that_it_left_open() {
        let home = tempfile::tempdir().unwrap();
        let store = crate::Store::open(home.path()).unwrap();
        let sql = format!("EXPLAIN QUERY PLAN {READ}");
        let steps = store.read(|txn| txn.all(&sql, ["s"], |row| row.get::<String>(3))).unwrap();
        assert!(steps.iter().any(|step| step.contains("calls_between_doors")), "{steps:?}");
    }
}
