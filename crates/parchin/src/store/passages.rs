//! Recent calls as the last door left them, so that the next door can recognise them.

use parchin_core::{Call, CallId, Door, Verdict};

use super::{Row, Txn, params};
use crate::Result;
use crate::digest::Digest;
use crate::permit::Ticket;

const COLUMNS: &str = "id, session, call, digest, binding, door, standing";
/// How long a permit waits for the next door, in milliseconds. The host may be asking someone.
const JOINABLE: i64 = 3_600_000;
/// How long a call may run and still have its result recognised.
const KEPT: i64 = 7 * 24 * 3_600_000;

/// A call as the last door left it.
pub(crate) struct Passage {
    id: String,
    pub session: String,
    pub call: Option<CallId>,
    pub digest: Digest,
    binding: Digest,
    pub door: u8,
    standing: String,
}

impl Passage {
    pub fn is_approved(&self) -> bool {
        self.standing == "approved"
    }

    /// Whether a person approved it for the very files that `binding` stands for.
    pub fn is_approved_for(&self, binding: &Digest) -> bool {
        self.is_approved() && self.binding == *binding
    }

    /// Whether the host was putting it to a person.
    pub fn is_prompted(&self) -> bool {
        self.standing == "prompted"
    }

    pub fn is_permitted(&self) -> bool {
        self.call.is_some() && matches!(self.standing.as_str(), "allowed" | "approved")
    }
}

impl Txn<'_> {
    /// The sighting that has `call`'s id; failing that, one that only has the same `digest`.
    /// `before` is the first door that does not count.
    pub fn passage(&self, call: &Call, digest: &Digest, before: u8) -> Result<Option<Passage>> {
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
    pub fn permitted_earlier(&self, call: &Call, digest: &Digest) -> Result<Option<Passage>> {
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
    pub fn take_over(&self, call: &Call, earlier: &Passage, ticket: &Ticket) -> Result<()> {
        let door = call.via.as_ref().map(|via| via.door as u8);
        let sql = "UPDATE passages SET door = ?3 WHERE caller = ?1 AND id = ?2";
        self.execute(sql, params![call.caller.name, earlier.id, door])?;
        self.close_call(ticket.call)?;
        self.open_call(ticket)
    }

    /// Notes what a door has decided. `id` is `None` if it left that to a later door.
    pub fn note_passage(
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
