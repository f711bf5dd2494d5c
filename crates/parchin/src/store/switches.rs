//! Kill switches. They are read in the transaction that decides a call, so one holds from the very
//! next call in every process.

use parchin_core::event::Answered;
use parchin_core::policy::Server;
use parchin_core::state::State;
use parchin_core::switch::{Switch, Target};
use parchin_core::{Caller, Decision, Policy, json};
use parchin_text::secrets;
use serde::Serialize;

use super::{Durability, Event, Store, Subject, Txn, params};
use crate::{Error, Result};

const MAX_TEXT_BYTES: usize = 1_024;

/// What turning something off did.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Disabled {
    /// The switch.
    #[serde(flatten)]
    pub switch: Switch,
    /// How many approvals, given or pending, it has withdrawn.
    pub withdrawn: usize,
}

#[derive(Serialize)]
struct Flipped<'a> {
    action: &'a str,
    #[serde(flatten)]
    target: &'a Target,
    author: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
}

impl Event for Flipped<'_> {
    const KIND: &'static str = "switch";
}

impl Txn<'_> {
    pub fn switches(&self) -> Result<Vec<Switch>> {
        Ok(self.numbered_switches()?.into_iter().map(|(_, switch)| switch).collect())
    }

    /// The refusal of `caller`'s use of `tool` from now on, for something that is permitted already.
    pub fn switched_off(
        &self,
        caller: &Caller,
        tool: &str,
        policy: &Policy,
    ) -> Result<Option<Decision>> {
        Ok(State { switches: self.switches()?, ..State::default() }
            .switched_off(caller, tool, policy))
    }

    fn numbered_switches(&self) -> Result<Vec<(i64, Switch)>> {
        self.all("SELECT id, target, reason, author, at FROM switches ORDER BY id", (), |row| {
            let (target, at) = (row.json(1)?, row.time(4)?);
            Ok((row.get(0)?, Switch { target, reason: row.get(2)?, author: row.get(3)?, at }))
        })
    }

    fn remove_switch(&self, target: &Target) -> Result<bool> {
        let found = self.numbered_switches()?.into_iter().find(|(_, set)| set.target.is(target));
        let Some((id, _)) = found else { return Ok(false) };
        self.execute("DELETE FROM switches WHERE id = ?1", [id]).map(|_| true)
    }

    /// What was approved before an incident must not run when the switch is lifted.
    fn withdraw_approvals(&self, switch: &Switch, servers: &[Server]) -> Result<usize> {
        let sql = "SELECT call, session, tool, caller FROM approvals
                   JOIN sessions ON sessions.id = session WHERE state != 'rejected' AND expires > ?1";
        let mut open: Vec<(i64, String, String, String)> =
            self.all(sql, [self.millis()], |row| {
                Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?))
            })?;
        open.retain(|(.., tool, caller)| switch.target.covers(caller, tool, servers));
        for (call, session, tool, _) in &open {
            let call = crate::CallId::from_number(*call);
            self.remove_approval(call)?;
            let withdrawn = Answered::new("withdrawn", &switch.author);
            self.record(Subject::of_call(session, call, tool), &withdrawn)?;
        }
        Ok(open.len())
    }
}

impl Store {
    /// What is turned off, the oldest first.
    pub fn switches(&self) -> Result<Vec<Switch>> {
        self.read(|txn| txn.switches())
    }

    /// Turns `target` off, and withdraws the approvals that it covers. `servers` are those of the
    /// policy in force.
    pub fn disable(
        &self,
        target: Target,
        reason: &str,
        author: &str,
        servers: &[Server],
    ) -> Result<Disabled> {
        if target.name().is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::NoTarget);
        }
        if target.name().unwrap_or_default().len().max(reason.len()) > MAX_TEXT_BYTES {
            return Err(Error::TooLong { what: "the name or the reason", limit: MAX_TEXT_BYTES });
        }
        let reason = &secrets::redact(reason.trim());
        self.write(Durability::Synced, |txn| {
            txn.remove_switch(&target)?;
            let (id, text) = (txn.head()?.seq + 1, json::to_raw(&target));
            txn.execute(
                "INSERT INTO switches VALUES (?1, ?2, ?3, ?4, ?5)",
                params![id, text.get(), reason, author, txn.millis()],
            )?;
            let event = Flipped { action: "disable", target: &target, author, reason };
            txn.record(Subject::default(), &event)?;
            let switch =
                Switch { target, reason: reason.to_string(), author: author.into(), at: txn.now };
            Ok(Disabled { withdrawn: txn.withdraw_approvals(&switch, servers)?, switch })
        })
    }

    /// Lifts the switch on exactly `target`, and no other. False if there is none.
    pub fn enable(&self, target: &Target, author: &str) -> Result<bool> {
        self.write(Durability::Synced, |txn| {
            let was_set = txn.remove_switch(target)?;
            if was_set {
                let event = Flipped { action: "enable", target, author, reason: "" };
                txn.record(Subject::default(), &event)?;
            }
            Ok(was_set)
        })
    }
}
