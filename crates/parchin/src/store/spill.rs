//! A session's calls in a temporary database, so that a receipt of any length fits in memory.

use std::collections::BTreeMap;

use parchin_core::{CallId, json};
use rusqlite::{Connection, OptionalExtension, params};

use super::Row;
use super::sql::temporary_failed as failed;
use crate::{Ended, Resource, Result};

/// How many calls are in memory at a time.
const BATCH: usize = 500;
const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    BEGIN;
    CREATE TABLE calls (
        id INTEGER PRIMARY KEY, decided INTEGER, call TEXT, tool TEXT, args TEXT, is_sound INTEGER
    );
    CREATE INDEX sound_by_tool ON calls (tool, decided) WHERE is_sound;
    CREATE INDEX sound_by_args ON calls (tool, args, decided) WHERE is_sound;
    CREATE TABLE resources (name TEXT PRIMARY KEY, reads INTEGER, writes INTEGER, refused INTEGER);";

/// The calls and the resources of one receipt.
pub(crate) struct Spill(Connection);

impl Spill {
    /// SQLite keeps a database with no name in its cache, and the rest in a file that it deletes.
    pub fn new() -> Result<Self> {
        let connection = Connection::open("").map_err(failed)?;
        connection.execute_batch(TABLES).map_err(failed)?;
        Ok(Self(connection))
    }

    pub fn clear(&self) -> Result<()> {
        self.0.execute_batch("DELETE FROM calls; DELETE FROM resources").map_err(failed)
    }

    /// Makes room in `recent`, and brings `call` back there if it has been put away.
    pub fn make_ready(&self, recent: &mut BTreeMap<CallId, Ended>, call: CallId) -> Result<()> {
        if recent.len() >= BATCH {
            self.put(std::mem::take(recent).values())?;
        }
        if !recent.contains_key(&call) {
            let found = self.find("id = ?1", [call.number()])?;
            recent.extend(found.map(|found| (call, found)));
        }
        Ok(())
    }

    /// Adds calls, or replaces them.
    pub fn put<'a>(&self, calls: impl IntoIterator<Item = &'a Ended>) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        let mut insert = self.0.prepare_cached(sql).map_err(failed)?;
        calls.into_iter().try_for_each(|it| {
            let (text, args) = (json::to_raw(it), it.args.to_string());
            let row =
                params![it.call.number(), it.decided, text.get(), it.tool, args, it.is_sound()];
            insert.execute(row).map(drop).map_err(failed)
        })
    }

    /// Visits every call, in order, a batch at a time.
    pub fn calls(&self, mut visit: impl FnMut(Vec<Ended>) -> Result<()>) -> Result<()> {
        let sql = "SELECT decided, call FROM calls WHERE id > ?1 ORDER BY id LIMIT ?2";
        let mut after = i64::MIN;
        loop {
            let mut select = self.0.prepare_cached(sql).map_err(failed)?;
            let rows = select.query_map(params![after, BATCH], |row| Ok(read_call(row)));
            let batch = rows.map_err(failed)?.map(|call| call.map_err(failed)?);
            let batch = batch.collect::<Result<Vec<_>>>()?;
            let Some(last) = batch.last() else { return Ok(()) };
            after = last.call.number();
            visit(batch)?;
        }
    }

    /// The last sound call of the same tool as `call`, and the last with its arguments too.
    pub fn last_sound_like(&self, call: &Ended) -> Result<impl Iterator<Item = Ended> + use<>> {
        let of_tool = self.find("is_sound AND tool = ?1", [&call.tool])?;
        let alike = "is_sound AND tool = ?1 AND args = ?2";
        Ok(of_tool.into_iter().chain(self.find(alike, [&call.tool, &call.args.to_string()])?))
    }

    /// Adds to the counts of each resource.
    pub fn count(&self, resources: &[Resource]) -> Result<()> {
        let sql = "INSERT INTO resources VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
                   SET reads = reads + ?2, writes = writes + ?3, refused = refused + ?4";
        let mut add = self.0.prepare_cached(sql).map_err(failed)?;
        resources.iter().try_for_each(|it| {
            add.execute(params![it.resource, it.reads, it.writes, it.refused])
                .map(drop)
                .map_err(failed)
        })
    }

    /// Visits every resource, by name.
    pub fn resources(&self, mut visit: impl FnMut(Resource) -> Result<()>) -> Result<()> {
        let sql = "SELECT name, reads, writes, refused FROM resources ORDER BY name";
        let mut select = self.0.prepare_cached(sql).map_err(failed)?;
        let rows = select.query_map([], |row| {
            let (resource, reads, writes, refused) = row.try_into()?;
            Ok(Resource { resource, reads, writes, refused })
        });
        rows.map_err(failed)?.try_for_each(|resource| visit(resource.map_err(failed)?))
    }

    /// The call that was decided last among those that meet `condition`.
    fn find(&self, condition: &str, values: impl rusqlite::Params) -> Result<Option<Ended>> {
        let sql = format!(
            "SELECT decided, call FROM calls WHERE {condition} ORDER BY decided DESC LIMIT 1"
        );
        let mut select = self.0.prepare_cached(&sql).map_err(failed)?;
        select.query_row(values, |row| Ok(read_call(row))).optional().map_err(failed)?.transpose()
    }
}

fn read_call(row: &rusqlite::Row) -> Result<Ended> {
    let row = Row::Sqlite(row);
    let mut call: Ended = row.json(1)?;
    call.decided = row.get(0)?;
    Ok(call)
}
