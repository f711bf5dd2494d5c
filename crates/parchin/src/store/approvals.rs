//! The approval queue.
//!
//! A pending approval is a row, so it survives a restart and any process can answer it. The answer
//! is deleted in the transaction that acts on it, which is what makes it single-use.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parchin_core::event::Answered;
use parchin_core::state::Answer;
use parchin_core::{CallId, GateId, json};
use serde::Serialize;

use super::{CallState, Durability, Row, Scope, Store, Subject, Txn, params};
use crate::digest::Digest;
use crate::{Error, Request, Result};

const COLUMNS: &str = "call, session, tool, asked, expires, request";
/// Who has answered, when a person did so in a coding agent.
const HOST: &str = "the host's own prompt";
const MAX_LOGGED_MESSAGE_BYTES: usize = 1_000;
const POLL: Duration = Duration::from_millis(50);

/// A call that waits for a person.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[schemars(rename = "Waiting")]
pub struct Approval {
    /// The id to approve or reject.
    pub call: CallId,
    /// The session that made the call.
    pub session: String,
    /// The tool.
    pub tool: String,
    /// When it was first made.
    pub asked: Timestamp,
    /// When it can no longer be approved.
    pub expires: Timestamp,
    /// What the call would do.
    #[serde(flatten)]
    pub request: Request,
}

/// How far an approval has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalState {
    /// Nobody has answered.
    Pending,
    /// It is answered, and sending the call again acts on the answer.
    Answered,
    /// It has expired, or its answer has been acted on.
    Gone,
}

/// The approval that a call matches.
pub(crate) struct Match {
    pub call: CallId,
    pub answer: Option<Answer>,
    pub approver: Option<String>,
}

enum Reply<'a> {
    Approve(Option<Scope>),
    Reject(Option<&'a str>),
}

impl Txn<'_> {
    pub fn matching_approval(&self, session: &str, digest: &Digest) -> Result<Option<Match>> {
        let sql = "SELECT call, state, approver, message FROM approvals
                   WHERE session = ?1 AND digest = ?2 AND expires > ?3";
        self.one(sql, params![session, digest, self.millis()], |row| {
            let answer = match row.text(1)? {
                "approved" => Some(Answer::Approved),
                "rejected" => Some(Answer::Rejected(row.get(3)?)),
                _ => None,
            };
            Ok(Match { call: CallId::from_number(row.get(0)?), answer, approver: row.get(2)? })
        })
    }

    /// Deletes every expired approval, and counts those of `session` that still wait.
    pub fn count_pending(&self, session: &str) -> Result<u64> {
        self.execute("DELETE FROM approvals WHERE expires <= ?1", [self.millis()])?;
        let sql = "SELECT count(*) FROM approvals WHERE session = ?1 AND state = 'pending'";
        Ok(self.one(sql, [session], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn add_approval(
        &self,
        subject: Subject,
        digest: &Digest,
        lifetime_seconds: u32,
        request: &Request,
    ) -> Result<()> {
        let Subject { session, call, tool } = subject;
        let (now, request) = (self.millis(), json::to_raw(request));
        let expires = now + i64::from(lifetime_seconds) * 1_000;
        self.execute(
            "INSERT INTO approvals VALUES (?1, ?2, ?3, ?4, 'pending', ?5, ?6, ?7, NULL, NULL)",
            params![call.map(CallId::number), session, tool, digest, now, expires, request.get()],
        )?;
        Ok(())
    }

    /// Records that a person has said yes to `call` in the host's own prompt.
    pub fn accept_host_answer(&self, call: CallId) -> Result<()> {
        // The host's question can outlast ours: a background sub-agent may ask after its parent's turn.
        let sql = "UPDATE approvals SET asked = ?2, expires = ?2 + 60000
                   WHERE call = ?1 AND state = 'pending' AND expires <= ?2";
        self.execute(sql, [call.number(), self.millis()])?;
        match self.answer(call, Reply::Approve(None), HOST) {
            // Someone has answered in a terminal too.
            Ok(_) | Err(Error::NotPending(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Ends the wait of each of a session's calls about which its host has asked. A later call like one of
    /// them asks afresh.
    pub fn withdraw_prompted(&self, session: &str) -> Result<()> {
        let sql = "UPDATE approvals SET expires = ?2
                   WHERE session = ?1 AND state = 'pending' AND expires > ?2
                     AND call IN (SELECT id FROM calls WHERE session = ?1 AND state = ?3)
                   RETURNING call, tool";
        let params = params![session, self.millis(), CallState::Prompted as u8];
        let read = |row: &Row| Ok((CallId::from_number(row.get(0)?), row.get::<String>(1)?));
        let withdrawn = Answered::new("withdrawn", HOST);
        for (call, tool) in self.all(sql, params, read)? {
            self.record(Subject::of_call(session, call, &tool), &withdrawn)?;
        }
        Ok(())
    }

    fn answer(&self, call: CallId, reply: Reply, approver: &str) -> Result<Approval> {
        let approval = pending(self, call)?;
        let (answer, message, granted, scope) = match reply {
            Reply::Approve(Some(_)) if approval.request.grants.is_empty() => {
                return Err(Error::NothingToRemember(call));
            }
            Reply::Approve(Some(scope)) => {
                ("approved", None, approval.request.grants.clone(), scope)
            }
            Reply::Approve(None) => {
                ("approved", None, approval.request.for_the_session(), Scope::Session)
            }
            Reply::Reject(message) => ("rejected", message, Vec::new(), Scope::Session),
        };
        // The answer gets as long as the question had, so that a late one can still be used.
        self.execute(
            "UPDATE approvals SET state = ?2, approver = ?3, message = ?4, request = '',
                   expires = ?5 + expires - asked
                 WHERE call = ?1",
            params![call.number(), answer, approver, message, self.millis()],
        )?;
        let subject = Subject::of_call(&approval.session, call, &approval.tool);
        let message =
            message.map(|it| it[..it.floor_char_boundary(MAX_LOGGED_MESSAGE_BYTES)].into());
        self.record(subject, &Answered { message, ..Answered::new(answer, approver) })?;
        granted.iter().try_for_each(|granted| self.grant(subject, scope, granted, approver))?;
        if answer == "approved"
            && approval.request.gate.as_deref().and_then(GateId::named) == Some(GateId::Budget)
        {
            self.extend_reading(&approval.session, approver)?;
        }
        Ok(approval)
    }

    pub fn remove_approval(&self, call: CallId) -> Result<()> {
        self.execute("DELETE FROM approvals WHERE call = ?1", [call.number()]).map(drop)
    }
}

impl Store {
    /// The calls that wait for a person, oldest first.
    pub fn approvals(&self) -> Result<Vec<Approval>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM approvals WHERE state = 'pending' AND expires > ?1 ORDER BY call"
        );
        self.read(|txn| txn.all(&sql, [txn.millis()], read_approval))
    }

    /// One call that waits for a person.
    pub fn approval(&self, call: CallId) -> Result<Approval> {
        self.read(|txn| pending(txn, call))
    }

    /// How far the approval of `call` has got.
    pub fn approval_state(&self, call: CallId) -> Result<ApprovalState> {
        let sql = "SELECT state = 'pending' FROM approvals WHERE call = ?1 AND expires > ?2";
        Ok(
            match self.read(|txn| txn.one(sql, [call.number(), txn.millis()], |row| row.get(0)))? {
                Some(true) => ApprovalState::Pending,
                Some(false) => ApprovalState::Answered,
                None => ApprovalState::Gone,
            },
        )
    }

    /// Waits until nobody has to answer `call` any more, or until `deadline`. False if it still waits.
    /// Between two looks it awaits `pause`, which is given the time to sleep and says whether to go on.
    #[doc(hidden)]
    pub async fn answered<F: Future<Output = bool>>(
        &self,
        call: CallId,
        deadline: Option<Instant>,
        mut pause: impl FnMut(Duration) -> F,
    ) -> Result<bool> {
        while self.approval_state(call)? == ApprovalState::Pending {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) || !pause(POLL).await {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// [`Store::answered`], for a thread that can block for as long as `patience`.
    #[doc(hidden)]
    pub fn wait_for_answer(&self, call: CallId, patience: Duration) -> Result<bool> {
        let answered = self.answered(call, Instant::now().checked_add(patience), async |time| {
            std::thread::sleep(time);
            true
        });
        match pin!(answered).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answered) => answered,
            Poll::Pending => unreachable!("its pause blocks the thread"),
        }
    }

    /// Lets `call` through once, when it is sent again with the same arguments. If it asked about
    /// new destinations or openings, they stay granted for the rest of its session.
    pub fn approve(&self, call: CallId, approver: &str) -> Result<Approval> {
        self.answer(call, Reply::Approve(None), approver)
    }

    /// Approves `call`, and grants what its [`Request::grants`] shows throughout `scope`.
    pub fn approve_and_remember(
        &self,
        call: CallId,
        approver: &str,
        scope: Scope,
    ) -> Result<Approval> {
        self.answer(call, Reply::Approve(Some(scope)), approver)
    }

    /// Refuses `call`, with a message for the model.
    pub fn reject(&self, call: CallId, approver: &str, message: Option<&str>) -> Result<Approval> {
        let message = message.filter(|it| !it.trim().is_empty()).map(parchin_text::secrets::redact);
        self.answer(call, Reply::Reject(message.as_deref()), approver)
    }

    /// The calls of `session`, with their tools, that wait for a person or have a yes that is not used yet.
    #[doc(hidden)]
    pub fn declinable(&self, session: &str) -> Result<Vec<(CallId, String)>> {
        let sql = "SELECT call, tool FROM approvals
                   WHERE session = ?1 AND state <> 'rejected' AND expires > ?2 ORDER BY call";
        let read = |row: &Row| Ok((CallId::from_number(row.get(0)?), row.get(1)?));
        self.read(|txn| txn.all(sql, params![session, txn.millis()], read))
    }

    /// Passes on a no that was given in an agent framework. If the console has said yes first, that is
    /// withdrawn, since the model's next try would otherwise use it.
    #[doc(hidden)]
    pub fn decline(&self, call: CallId, approver: &str, message: Option<&str>) -> Result<()> {
        match self.reject(call, approver, message) {
            Err(Error::NotPending(_)) => {}
            other => return other.map(drop),
        }
        self.write(Durability::Synced, |txn| {
            let sql = "DELETE FROM approvals WHERE call = ?1 AND state = 'approved'
                       RETURNING session, tool";
            let read = |row: &Row| Ok((row.get::<String>(0)?, row.get::<String>(1)?));
            let withdrawn = Answered::new("withdrawn", approver);
            for (session, tool) in txn.all(sql, [call.number()], read)? {
                txn.record(Subject::of_call(&session, call, &tool), &withdrawn)?;
            }
            Ok(())
        })
    }

    /// Records that a person has said yes to `call` in the host's own prompt.
    pub(crate) fn accept_host_answer(&self, call: CallId) -> Result<()> {
        self.write(Durability::Synced, |txn| txn.accept_host_answer(call))
    }

    fn answer(&self, call: CallId, reply: Reply, approver: &str) -> Result<Approval> {
        self.write(Durability::Synced, |txn| txn.answer(call, reply, approver))
    }
}

fn pending(txn: &Txn, call: CallId) -> Result<Approval> {
    let sql = format!(
        "SELECT {COLUMNS} FROM approvals WHERE call = ?1 AND state = 'pending' AND expires > ?2"
    );
    txn.one(&sql, [call.number(), txn.millis()], read_approval)?.ok_or(Error::NotPending(call))
}

fn read_approval(row: &Row) -> Result<Approval> {
    Ok(Approval {
        call: CallId::from_number(row.get(0)?),
        session: row.get(1)?,
        tool: row.get(2)?,
        asked: row.time(3)?,
        expires: row.time(4)?,
        request: row.json(5)?,
    })
}
