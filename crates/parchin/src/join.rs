//! One call, one record: joining the sightings of a call at the proxy, a hook and the gateway.
//!
//! A later door judges the call again, since it knows more, such as the tool's schema. If it agrees,
//! it takes over the earlier door's permit and approval, and records nothing. Sightings are joined by
//! the host's id, else by session, tool and arguments; either way the arguments must be the same, and
//! each door can use a permit once. When in doubt a call counts twice.

use parchin_core::state::Stamp;
use parchin_core::{Call, CallId, Door, Verdict};
use serde::Serialize;
use serde_json::Map;

use crate::digest::Digest;
use crate::edition::Edition;
use crate::guard::session_key;
use crate::permit::Ticket;
use crate::store::{Durability, Event, Row, Txn, params};
use crate::{Error, Guard, Output, Result, Screened, Unscreened, Venue, preview};

const COLUMNS: &str = "id, session, call, digest, binding, door, standing";
/// How long a permit waits for the next door, in milliseconds. The host may be asking someone.
const JOINABLE: i64 = 3_600_000;
/// How long a call may run and still have its result recognised.
const KEPT: i64 = 7 * 24 * 3_600_000;
const HOST: &str = "the host's own prompt";

/// A call as the last door left it.
pub(crate) struct Passage {
    id: String,
    session: String,
    pub call: Option<CallId>,
    digest: Digest,
    binding: Digest,
    door: u8,
    standing: String,
}

/// A call that ran though no decision let it.
#[derive(Serialize)]
struct Bypass<'a> {
    caller: &'a str,
    reason: &'static str,
    args: &'a Map<String, serde_json::Value>,
}

impl Event for Bypass<'_> {
    const KIND: &'static str = "bypass";
}

impl Passage {
    pub fn is_approved(&self) -> bool {
        self.standing == "approved"
    }

    /// Whether a person approved it for the very files that `binding` stands for.
    pub fn is_approved_for(&self, binding: &Digest) -> bool {
        self.is_approved() && self.binding == *binding
    }

    fn is_permitted(&self) -> bool {
        self.call.is_some() && matches!(self.standing.as_str(), "allowed" | "approved")
    }
}

impl Txn<'_> {
    /// The sighting that has `call`'s id; failing that, one that only has the same `digest`.
    /// `before` is the first door that does not count.
    fn passage(&self, call: &Call, digest: &Digest, before: u8) -> Result<Option<Passage>> {
        let id = call.via.as_ref().and_then(|via| via.id.as_deref());
        let sql =
            format!("SELECT {COLUMNS} FROM passages WHERE caller = ?1 AND id = ?2 AND has_id = 1");
        if let Some(named) = self.one(&sql, params![call.caller.name, id], read_passage)? {
            return Ok(Some(named));
        }
        let sql = format!(
            "SELECT {COLUMNS} FROM passages
             WHERE digest = ?1 AND at > ?2 AND caller = ?3 AND session = ?4 AND door < ?5
               AND has_id + ?6 < 2 AND standing <> 'stopped'
             ORDER BY at DESC LIMIT 1"
        );
        let (since, has_id) = (self.millis() - JOINABLE, i64::from(id.is_some()));
        let params = params![digest, since, call.caller.name, call.session, before, has_id];
        self.one(&sql, params, read_passage)
    }

    /// The open call that an earlier door permitted, if `call` is that one.
    pub(crate) fn permitted_earlier(
        &self,
        call: &Call,
        digest: &Digest,
    ) -> Result<Option<Passage>> {
        let Some(door) = call.via.as_ref().map(|via| via.door as u8) else { return Ok(None) };
        let found = self.passage(call, digest, door)?.filter(|passage| {
            passage.is_permitted()
                && passage.door < door
                && passage.digest == *digest
                && passage.session == call.session
        });
        let Some(id) = found.as_ref().and_then(|passage| passage.call) else { return Ok(None) };
        let is_open =
            self.one("SELECT 1 FROM open_calls WHERE id = ?1", [id.number()], |_| Ok(()))?;
        Ok(is_open.and(found))
    }

    /// Hands an earlier door's permit to this one, whose `ticket` knows the files better.
    pub(crate) fn take_over(&self, call: &Call, earlier: &Passage, ticket: &Ticket) -> Result<()> {
        let door = call.via.as_ref().map(|via| via.door as u8);
        let sql = "UPDATE passages SET door = ?3 WHERE caller = ?1 AND id = ?2";
        self.execute(sql, params![call.caller.name, earlier.id, door])?;
        self.close_call(ticket.call)?;
        self.open_call(ticket)
    }

    /// Notes what a door has decided. `id` is `None` if it left that to a later door.
    pub(crate) fn note_passage(
        &self,
        call: &Call,
        id: Option<CallId>,
        [digest, binding]: [&Digest; 2],
        verdict: Verdict,
        is_approved: bool,
    ) -> Result<()> {
        // Nothing comes after the gateway, unless a host names the call again with its result.
        let Some(via) =
            call.via.as_ref().filter(|via| via.door < Door::Gateway || via.id.is_some())
        else {
            return Ok(());
        };
        // The last digits of an id are random.
        if id.is_some_and(|id| id.number() % 256 == 0) {
            self.prune_passages()?;
        }
        let standing = match verdict {
            Verdict::Allow if is_approved => "approved",
            Verdict::Allow => "allowed",
            Verdict::Ask if via.host_asks => "prompted",
            Verdict::Ask | Verdict::Deny => "stopped",
        };
        let Some(name) = via.id.clone().or_else(|| id.map(|id| id.to_string())) else {
            return Ok(());
        };
        let (now, number, has_id) =
            (self.millis(), id.map(CallId::number), i64::from(via.id.is_some()));
        self.execute(
            "INSERT INTO passages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
             ON CONFLICT (caller, id) DO UPDATE SET
               session = ?4, call = ?5, digest = ?6, binding = ?7, door = ?8, standing = ?9, at = ?10",
            params![call.caller.name, name, has_id, call.session, number, digest, binding, via.door as u8, standing, now],
        )?;
        Ok(())
    }

    /// Forgets old passages, and their calls whose results never came.
    fn prune_passages(&self) -> Result<()> {
        let cutoff = [self.millis() - KEPT];
        self.execute(
            "DELETE FROM open_calls WHERE id IN (SELECT call FROM passages WHERE at < ?1)",
            cutoff,
        )?;
        self.execute("DELETE FROM passages WHERE at < ?1", cutoff).map(drop)
    }
}

#[doc(hidden)]
impl Guard {
    /// Notes a call that a later door will judge, so that it is judged in the same session.
    pub fn defer(&self, call: &Call) -> Result<()> {
        let edition = self.current()?;
        let digest = edition.call_digest(call);
        self.store.write(Durability::Written, |txn| {
            txn.note_passage(call, None, [&digest; 2], Verdict::Allow, false)
        })
    }

    /// Screens and charges the result of a call that a host has run. `None` if the gateway has
    /// done that already. If nothing permitted the call, the log gets a `bypass` record.
    pub fn settle_reported(
        &self,
        call: &Call,
        venue: Venue,
        output: Output,
    ) -> Result<Option<Screened>> {
        let edition = self.current()?;
        let (session, digest) =
            (session_key(&call.caller, &call.session)?, edition.call_digest(call));
        let passage = self.store.read(|txn| txn.passage(call, &digest, u8::MAX))?;
        if passage.as_ref().is_some_and(|passage| passage.door == Door::Gateway as u8) {
            return Ok(None);
        }
        let was_prompted =
            passage.as_ref().map_or(Ok(false), |passage| edition.accept_prompt(passage))?;
        let arguments = edition.arguments(call, edition.policy.tool(&call.tool), venue);
        let places = arguments.iter().filter(|it| it.rule.tracked).filter_map(|it| it.resolved());
        let files: Vec<(String, Option<Stamp>)> =
            places.map(|place| (place.path.to_string_lossy().into(), place.stamp)).collect();
        let ticket = self.store.write(Durability::Written, |txn| {
            let known = passage.as_ref().and_then(|passage| passage.call);
            match known.map(|id| txn.ticket(&session, id)) {
                None | Some(Err(Error::NotOpen(_))) => {}
                Some(open) => return open,
            }
            let visit = edition.visit(&call.caller, &session, None);
            txn.visit(&visit, None)?;
            let ticket = Ticket {
                call: known.map_or_else(|| txn.next_call_id(), Ok)?,
                session: session.clone(),
                tool: call.tool.clone(),
                turn: txn.session_state(&visit, &digest)?.turn,
                files,
                source: preview::guarded(&arguments),
                paged_tool: None,
            };
            if was_prompted {
                txn.remove_approval(ticket.call)?;
            } else if !passage.as_ref().is_some_and(Passage::is_permitted) {
                let reason = match known {
                    Some(_) => "it ran though it was not allowed",
                    None => "it ran with no decision on record",
                };
                let event = Bypass { caller: &call.caller.name, reason, args: &ticket.source };
                txn.record(ticket.subject(), &event)?;
            }
            txn.open_call(&ticket)?;
            Ok(ticket)
        })?;
        edition.settle(Unscreened { ticket: Box::new(ticket), output }).map(Some)
    }
}

impl Edition {
    /// Moves `call` into the session in which an earlier door saw it. If the host was asking about
    /// it there, its arrival here is the person's yes.
    pub(crate) fn rejoin(&self, mut call: Call) -> Result<Call> {
        let Some(door) = call.via.as_ref().filter(|via| via.id.is_some()).map(|via| via.door as u8)
        else {
            return Ok(call);
        };
        let digest = self.call_digest(&call);
        let earlier = self.store.read(|txn| txn.passage(&call, &digest, 0))?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.door < door) {
            if earlier.digest == digest {
                self.accept_prompt(&earlier)?;
            }
            call.session = earlier.session;
        }
        Ok(call)
    }

    /// Records the approval of a call that the host asked about, and says whether it is one.
    fn accept_prompt(&self, passage: &Passage) -> Result<bool> {
        let Some(id) = passage.call.filter(|_| passage.standing == "prompted") else {
            return Ok(false);
        };
        match self.store.approve(id, HOST) {
            // Someone has answered in a terminal too.
            Ok(_) | Err(Error::NotPending(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn call_digest(&self, call: &Call) -> Digest {
        self.store.key.hasher().bytes(&call.tool).json(&call.args).finish()
    }
}

fn read_passage(row: &Row) -> Result<Passage> {
    Ok(Passage {
        id: row.get(0)?,
        session: row.get(1)?,
        call: row.get::<Option<i64>>(2)?.map(CallId::from_number),
        digest: row.get(3)?,
        binding: row.get(4)?,
        door: row.get(5)?,
        standing: row.get(6)?,
    })
}
