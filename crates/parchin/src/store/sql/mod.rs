//! The two databases, behind one way of running statements.
//!
//! Statements and migrations are written once, in the SQL that both accept: parameters are `?1`,
//! a truth is the integer 0 or 1, and an upsert names its key and qualifies the old row's columns.

#[cfg_attr(not(feature = "postgres"), path = "no_postgres.rs")]
pub(super) mod postgres;
mod sqlite;
mod value;

use jiff::Timestamp;
pub(crate) use value::{Param, Params, Row, Value, params};

pub(super) use self::sqlite::Sqlite;
use super::Head;
use crate::{Error, Result};

/// Each entry takes the store one format further. A released entry never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/001_pipeline.sql"),
    include_str!("../../../migrations/002_flow.sql"),
    include_str!("../../../migrations/003_models.sql"),
    include_str!("../../../migrations/004_hooks.sql"),
    include_str!("../../../migrations/005_logins.sql"),
    include_str!("../../../migrations/006_operations.sql"),
    include_str!("../../../migrations/007_calls.sql"),
    include_str!("../../../migrations/008_planted.sql"),
    include_str!("../../../migrations/009_retention.sql"),
    include_str!("../../../migrations/010_console.sql"),
];
/// How long a writer waits for its turn: less than any known client waits for a call.
const LOCK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(4);

/// One connection, which runs one transaction at a time.
pub(super) trait Database: Send {
    /// Starts a transaction. Returns the time, if the database has a clock that its users share.
    fn begin(&mut self, access: Access) -> Result<Option<Timestamp>>;

    /// Runs a statement, and returns how many rows it changed.
    fn execute(&self, sql: &str, params: &[&dyn Param]) -> Result<usize>;

    /// Shows `visit` each row of a query, until it returns false.
    fn query(
        &self,
        sql: &str,
        params: &[&dyn Param],
        visit: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()>;

    /// Ends the transaction, and keeps its changes.
    fn commit(&self) -> Result<()>;

    /// Ends the transaction, if there is one, and drops its changes.
    fn roll_back(&self);

    /// The stamp as of the last `begin`.
    fn stamp(&self) -> Stamp;

    /// The key, and the head of the last synced commit, in SQLite's main file without its write-ahead
    /// log. `None` if they cannot be read, as during a checkpoint.
    fn file_alone(&self) -> Option<([u8; 32], Head)> {
        None
    }

    /// Says whether this is the store that it should be. If not, closing it changes none of its files.
    fn trust(&mut self, _: bool) {}

    /// Gives some of the space of deleted rows back to the system. Returns whether there is more.
    /// No transaction may be open.
    fn shrink(&self) -> Result<bool>;

    /// Adapts to how long the process will live.
    fn expect(&self, _: Workload) -> Result<()> {
        Ok(())
    }
}

/// Numbers that are quick to get, and that change if the store may have been swapped.
pub(super) type Stamp = [i64; 2];

/// What to do where there is no store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfMissing {
    Create,
    Fail,
}

/// What a transaction may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// It sees one state of the store, and locks nothing.
    Read,
    /// No other process can write until it ends.
    Write(Durability),
}

/// How far a commit must at least have got before it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// To the operating system, which survives the death of any process.
    Written,
    /// To the disk, which survives a power cut.
    Synced,
}

/// What a process will ask of the store.
#[derive(Clone, Copy)]
pub(super) enum Workload {
    OneCall,
    Traffic,
}

/// Why the database did not do what it was asked, and what to check.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}. {advice}")]
pub struct StoreError {
    cause: String,
    advice: &'static str,
}

/// The error of a temporary database.
pub(super) fn temporary_failed(error: rusqlite::Error) -> Error {
    let advice = "Check that the folder for temporary files has room (see TMPDIR)";
    Error::Store(StoreError { cause: error.to_string(), advice })
}

/// The migrations that a store of the format `found` lacks.
fn missing(found: usize) -> Result<&'static [&'static str]> {
    MIGRATIONS.get(found..).ok_or(Error::NewerStore { found, known: MIGRATIONS.len() })
}

/// Gives a new store the key of its digests.
fn add_key(database: &impl Database) -> Result<()> {
    let mut key = [0; 32];
    getrandom::fill(&mut key)?;
    let sql = "INSERT INTO meta VALUES ('key', ?1) ON CONFLICT DO NOTHING";
    database.execute(sql, &[&key]).map(drop)
}
