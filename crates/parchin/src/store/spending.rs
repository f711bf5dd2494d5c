//! Model requests: what is held for them, what was spent on them, and what later ones need to know.

use parchin_core::json;
use parchin_core::money::Usd;
use parchin_core::money::cache::Shape;
use parchin_core::money::reserve::Amount;

use super::{Row, Subject, Txn, params};
use crate::Result;
use crate::digest::Digest;
use crate::model::{Basis, RequestId, Spent};

/// How long a hold stands without being renewed, in milliseconds.
const LEASE: i64 = 5_000;
const MOST_TOKENS: u64 = 1 << 50;
const PAST: &str = "SELECT seq, session, details, shape, calls FROM model_requests";

/// The state of one budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Account {
    pub spent: Amount,
    pub held: Amount,
    /// How many times over the policy's limits apply.
    pub grants: u64,
}

/// A settled request.
pub(crate) struct Past {
    pub seq: i64,
    pub session: String,
    pub spent: Spent,
    pub shape: Shape,
    /// The id and the tool of each call that its reply made.
    pub calls: Vec<(String, String)>,
}

/// What is kept of a request beside its record.
#[derive(Default)]
pub(crate) struct Retained<'a> {
    pub reply: Option<Digest>,
    pub shape: Vec<u8>,
    pub calls: &'a [(String, String)],
}

impl Txn<'_> {
    /// The account of a session if `day` is empty, and else of a caller on that day.
    pub fn account(&self, owner: &str, day: &str) -> Result<Account> {
        let sql =
            "SELECT usd, tokens, requests, grants FROM spending WHERE owner = ?1 AND day = ?2";
        let row = self.one(sql, [owner, day], |row| Ok((amount(row)?, row.get(3)?)))?;
        let (spent, grants) = row.unwrap_or((Amount::default(), 1));
        let sql = match day {
            "" => "SELECT usd, tokens, 1 FROM holds WHERE session = ?1",
            _ => "SELECT usd, tokens, 1 FROM holds WHERE caller = ?1",
        };
        let held =
            self.all(sql, [owner], amount)?.into_iter().fold(Amount::default(), |a, b| a + b);
        Ok(Account { spent, held, grants })
    }

    /// The account of one of a caller's end users on a day.
    pub fn user_account(&self, caller: &str, user: &str, day: &str) -> Result<Account> {
        let sql = "SELECT usd, tokens, 1 FROM holds WHERE caller = ?1 AND draft LIKE ?2";
        let holds = self.all(sql, [caller, &format!(r#"%"user":"{user}"%"#)], amount)?;
        let held = holds.into_iter().fold(Amount::default(), |a, b| a + b);
        Ok(Account { held, ..self.account(&format!("{caller}/{user}"), day)? })
    }

    /// The dollars held for one session's requests, or for all.
    pub fn held(&self, session: Option<&str>) -> Result<Usd> {
        let sql = "SELECT usd FROM holds WHERE ?1 IS NULL OR session = ?1";
        Ok(self.all(sql, [session], |row| row.get(0))?.into_iter().map(Usd::from_picos).sum())
    }

    /// Notes that the budget `rule` refused a request. If the session's own limits `are_spent`, extending
    /// it raises them.
    pub fn note_refusal(&self, session: &str, rule: &str, are_spent: bool) -> Result<()> {
        let sql = "INSERT INTO spending AS s (owner, day, refused, refused_by, refused_at)
                   VALUES (?1, '', ?2, ?3, ?4) ON CONFLICT (owner, day)
                   DO UPDATE SET refused = max(s.refused, ?2), refused_by = ?3, refused_at = ?4";
        self.execute(sql, params![session, are_spent, rule, self.millis()]).map(drop)
    }

    /// Grants a session its limits once more, if they have refused a request.
    pub fn extend_spending(&self, session: &str) -> Result<bool> {
        let sql = "UPDATE spending SET grants = grants + 1, refused = 0,
                     refused_by = CASE WHEN refused_by LIKE 'session.%' THEN NULL ELSE refused_by END
                   WHERE owner = ?1 AND day = '' AND refused = 1";
        Ok(self.execute(sql, [session])? > 0)
    }

    /// Starts a session's spending afresh. Its caller's day is not touched.
    pub fn reset_spending(&self, session: &str) -> Result<()> {
        self.execute("UPDATE provisional SET session = NULL WHERE session = ?1", [session])?;
        self.execute("DELETE FROM spending WHERE owner = ?1 AND day = ''", [session]).map(drop)
    }

    pub fn add_hold(&self, session: &str, draft: &Spent) -> Result<()> {
        let (usd, tokens) = (draft.charged.picos(), draft.usage.tokens().min(MOST_TOKENS));
        let (lease, text) = (self.millis() + LEASE, json::to_raw(draft));
        let params =
            params![draft.request.0, session, draft.caller, usd, tokens, lease, text.get()];
        self.execute("INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", params).map(drop)
    }

    pub fn renew_hold(&self, request: RequestId) -> Result<()> {
        self.lease_hold(request, LEASE)
    }

    /// Lets a hold stand for `millis` from now.
    pub fn lease_hold(&self, request: RequestId, millis: i64) -> Result<()> {
        let sql = "UPDATE holds SET lease = ?2 WHERE request = ?1";
        self.execute(sql, [request.0, self.millis() + millis]).map(drop)
    }

    /// Whether a session and its caller hold something, and all of it under long leases, as batches do.
    pub fn only_batches_hold(&self, session: &str, caller: &str) -> Result<bool> {
        let sql = "SELECT min(lease) FROM holds WHERE session = ?1 OR caller = ?2";
        let first: Option<i64> = self.one(sql, [session, caller], |row| row.get(0))?.flatten();
        Ok(first.is_some_and(|lease| lease > self.millis() + 3_600_000))
    }

    /// False if there is no such hold any more.
    pub fn remove_hold(&self, request: RequestId) -> Result<bool> {
        Ok(self.execute("DELETE FROM holds WHERE request = ?1", [request.0])? > 0)
    }

    /// Charges each hold that nobody has renewed: its request may well have been billed.
    pub fn settle_lapsed_holds(&self) -> Result<()> {
        let sql = "SELECT session, draft FROM holds WHERE lease < ?1";
        let lapsed = self
            .all(sql, [self.millis()], |row| Ok((row.get::<String>(0)?, row.json::<Spent>(1)?)))?;
        for (session, draft) in lapsed {
            self.remove_hold(draft.request)?;
            self.spend(&session, &draft, &Retained::default())?;
        }
        Ok(())
    }

    /// Records a request and charges it to its session and its caller's day.
    pub fn spend(&self, session: &str, spent: &Spent, retained: &Retained) -> Result<()> {
        self.record(Subject::of_session(session), spent)?;
        let seq = self.head()?.seq;
        let (input, output) =
            (spent.usage.all_input().min(MOST_TOKENS), spent.usage.output.min(MOST_TOKENS));
        self.execute(
            "INSERT INTO model_requests VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            params![
                seq,
                retained.reply,
                input,
                output,
                retained.shape,
                json::to_raw(&retained.calls).get(),
                spent.reported,
                session,
                json::to_raw(spent).get()
            ],
        )?;
        self.roll_up(session, spent, 1)?;
        let session = spent.payer.as_deref().unwrap_or(session);
        if spent.basis == Basis::Held {
            self.execute(
                "INSERT INTO provisional VALUES (?1, ?2, ?3)",
                params![spent.request.0, seq, session],
            )?;
        }
        self.add_spending(Some(session), spent, 1)
    }

    /// Whether a request of this session has been charged.
    pub fn is_charged(&self, session: &str, request: RequestId) -> Result<bool> {
        let sql = "SELECT seq FROM model_requests WHERE session = ?1 AND details LIKE ?2 LIMIT 1";
        let pattern = format!("%\"request\":\"{request}\"%");
        Ok(self.one(sql, [session, &pattern], |row| row.get::<i64>(0))?.is_some())
    }

    /// Takes back the charge of a request that was charged its whole hold, and returns it.
    pub fn withdraw(&self, request: RequestId) -> Result<Option<Past>> {
        let sql = format!("{PAST} WHERE seq = (SELECT seq FROM provisional WHERE request = ?1)");
        let Some(past) = self.one(&sql, [request.0], past)? else { return Ok(None) };
        let sql = "DELETE FROM provisional WHERE request = ?1 RETURNING session";
        let session: Option<String> = self.one(sql, [request.0], |row| row.get(0))?.flatten();
        self.execute("DELETE FROM model_requests WHERE seq = ?1", [past.seq])?;
        self.roll_up(&past.session, &past.spent, -1)?;
        self.add_spending(session.as_deref(), &past.spent, -1)?;
        Ok(Some(past))
    }

    fn add_spending(&self, session: Option<&str>, spent: &Spent, sign: i64) -> Result<()> {
        // Each sum stays between 0 and the largest integer. A request that was sent after a refusal ends it.
        let sql = "INSERT INTO spending AS s (owner, day, usd, tokens, requests)
                   VALUES (?1, ?2, max(?3, 0), max(?4, 0), max(?5, 0))
                   ON CONFLICT (owner, day) DO UPDATE SET requests = max(s.requests + ?5, 0),
                     usd = max(s.usd + min(?3, 9223372036854775807 - s.usd), 0),
                     tokens = max(s.tokens + min(?4, 9223372036854775807 - s.tokens), 0),
                     refused_by = CASE WHEN s.refused_at < ?6 THEN NULL ELSE s.refused_by END";
        let sent = spent.started.as_millisecond();
        let (usd, tokens) =
            (spent.charged.picos() * sign, spent.usage.tokens().min(MOST_TOKENS) as i64 * sign);
        if let Some(session) = session {
            self.execute(sql, params![session, "", usd, tokens, sign, sent])?;
        }
        let day = spent.day().to_string();
        if let Some(user) = &spent.user {
            self.execute(
                sql,
                params![format!("{}/{user}", spent.caller), day, usd, tokens, sign, sent],
            )?;
        }
        self.execute(sql, params![spent.caller, day, usd, tokens, sign, sent]).map(drop)
    }

    /// The request whose reply has this digest.
    pub fn answered(&self, reply: &Digest) -> Result<Option<Past>> {
        self.one(&format!("{PAST} WHERE reply = ?1 ORDER BY seq DESC LIMIT 1"), [reply], past)
    }

    /// A session's `most` latest requests, the latest first.
    pub fn latest_requests(&self, session: &str, most: u32) -> Result<Vec<Past>> {
        self.all(
            &format!("{PAST} WHERE session = ?1 ORDER BY seq DESC LIMIT ?2"),
            params![session, most],
            past,
        )
    }

    /// The `most` requests after the record `after`, without their shapes.
    pub fn requests(&self, session: Option<&str>, after: i64, most: u32) -> Result<Vec<Past>> {
        let only = if session.is_some() { "session = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT seq, session, details, ?4, '[]' FROM model_requests
             WHERE {only} AND seq > ?2 ORDER BY seq LIMIT ?3"
        );
        self.all(&sql, params![session, after, most, Vec::new()], past)
    }

    /// Marks a recent request with this usage as the one that an agent's telemetry tells of.
    pub fn match_report(&self, input: u64, output: u64) -> Result<bool> {
        let sql = "UPDATE model_requests SET reported = 1 WHERE seq = (
                     SELECT seq FROM (SELECT * FROM model_requests ORDER BY seq DESC LIMIT 10000) r
                     WHERE input = ?1 AND output = ?2 AND reported = 0 LIMIT 1)";
        Ok(self.execute(sql, [input.min(MOST_TOKENS), output.min(MOST_TOKENS)])? > 0)
    }

    /// False if the telemetry event with this digest has come before.
    pub fn is_first_report(&self, digest: &Digest) -> Result<bool> {
        let sql = "INSERT INTO reported VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.execute(sql, params![digest, self.millis()])? > 0)
    }
}

fn amount(row: &Row) -> Result<Amount> {
    Ok(Amount { usd: Usd::from_picos(row.get(0)?), tokens: row.get(1)?, requests: row.get(2)? })
}

fn past(row: &Row) -> Result<Past> {
    Ok(Past {
        seq: row.get(0)?,
        session: row.get(1)?,
        spent: row.json(2)?,
        shape: Shape::from_bytes(row.blob(3)?),
        calls: row.json(4)?,
    })
}

impl super::Store {
    /// The session of the latest model request.
    #[doc(hidden)]
    pub fn latest_model_session(&self) -> Result<Option<String>> {
        let sql = "SELECT session FROM model_requests ORDER BY seq DESC LIMIT 1";
        self.read(|txn| txn.one(sql, (), |row| row.get(0)))
    }
}
