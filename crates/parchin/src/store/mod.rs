//! The store: the one authority on sessions, approvals and the log, shared by every process.
//!
//! Nothing is cached and nothing is written behind. A transaction holds SQLite's write lock from
//! its first read to its commit, so two processes never both spend the same token or approval.

mod approvals;
mod audit;
mod brief;
mod calls;
mod grants;
mod labels;
mod logins;
mod operators;
mod overview;
mod pages;
mod policies;
mod retention;
mod search;
mod sessions;
mod shown;
mod spending;
mod switches;
mod tokens;
mod tracing;
mod watches;

use std::fs::{DirBuilder, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

pub use approvals::{Approval, ApprovalState};
pub use audit::{Event, Head, Record, Subject, Verification};
pub use grants::{Grant, Scope};
use jiff::Timestamp;
pub use logins::{Login, StoredLogin};
pub use operators::OPERATOR_SCOPE;
pub use overview::{DailyUsage, Purse};
pub use policies::AppliedPolicy;
pub use retention::Pruning;
use rusqlite::{Connection, OptionalExtension, Params, Row};
pub use search::Filter;
pub use sessions::{Budget, SessionSummary};
pub(crate) use sessions::{Charge, Visit};
pub(crate) use shown::Shown;
pub(crate) use spending::{Account, Past, Remains};
pub use switches::Disabled;
pub use tokens::{TOKEN_PREFIX, Token};

use crate::digest::Key;
use crate::{Error, Result};

/// Each entry takes the store one format further. A released entry never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/001_pipeline.sql"),
    include_str!("../../migrations/002_flow.sql"),
    include_str!("../../migrations/003_models.sql"),
    include_str!("../../migrations/004_hooks.sql"),
    include_str!("../../migrations/005_logins.sql"),
    include_str!("../../migrations/006_operations.sql"),
];
/// Less than the shortest time that a known client waits for a call.
const LOCK_TIMEOUT: Duration = Duration::from_secs(4);

/// A connection to parchin's state. Clones share it.
#[derive(Clone)]
pub struct Store {
    connection: Arc<Mutex<Connection>>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    home: PathBuf,
    /// False for a rehearsal.
    commits: bool,
    pub(crate) key: Key,
}

/// How far a commit must have got before it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// To the operating system, which survives the death of any process.
    Written,
    /// To the disk, which survives a power cut.
    Synced,
}

/// One open transaction. Dropping it rolls it back.
pub(crate) struct Txn<'a> {
    connection: &'a Connection,
    pub now: Timestamp,
}

impl Store {
    /// Opens the store in `$PARCHIN_HOME`, or in the platform's folder for state.
    pub fn open_default() -> Result<Self> {
        let named = std::env::var_os("PARCHIN_HOME").filter(|home| !home.is_empty());
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("parchin"));
        Self::open(named.map(PathBuf::from).or_else(usual).ok_or(Error::NoHome)?)
    }

    /// Opens the store in the folder `home`, creating or upgrading it as needed.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        let file = create_private(home.as_ref()).map_err(Error::file(home.as_ref()))?;
        let connection = Connection::open(&file)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")?;
        if format(&connection)? < MIGRATIONS.len() {
            migrate(&connection, &file)?;
        }
        let key = connection
            .query_row("SELECT value FROM meta WHERE name = 'key'", [], |row| row.get(0))?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            clock: Arc::new(Timestamp::now),
            home: file.parent().unwrap_or(&file).to_owned(),
            commits: true,
            key: Key(key),
        })
    }

    /// Takes the time from `clock`, so that a test need not wait for something to expire.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// The same store, on which every transaction is rolled back.
    pub(crate) fn rehearsal(&self) -> Self {
        Self { commits: false, ..self.clone() }
    }

    /// The folder that holds the store, with its links resolved.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Runs `work` on one consistent view of the store, without locking it.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        self.transact(&connection, "BEGIN", work)
    }

    /// Runs `work` while no other process can write, and commits unless it fails.
    pub(crate) fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Txn) -> Result<T>,
    ) -> Result<T> {
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        if durability == Durability::Written {
            return self.transact(&connection, "BEGIN IMMEDIATE", work);
        }
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        let result = self.transact(&connection, "BEGIN IMMEDIATE", work);
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        result
    }

    fn transact<T>(
        &self,
        connection: &Connection,
        begin: &str,
        work: impl FnOnce(&Txn) -> Result<T>,
    ) -> Result<T> {
        connection.prepare_cached(begin)?.execute([])?;
        let txn = Txn { connection, now: (self.clock)() };
        let value = work(&txn)?;
        txn.execute(if self.commits { "COMMIT" } else { "ROLLBACK" }, [])?;
        Ok(value)
    }
}

impl Txn<'_> {
    /// Runs a statement, and returns how many rows it changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    /// The first row of a query, if it has one.
    pub fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    /// Every row of a query.
    pub fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    /// The time of the transaction, as the store keeps times.
    pub fn millis(&self) -> i64 {
        self.now.as_millisecond()
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit() {
            // If this fails too, the next BEGIN reports it.
            let _ = self.connection.execute_batch("ROLLBACK");
        }
    }
}

/// The time in column `index`.
pub(crate) fn time_at(row: &Row, index: usize) -> rusqlite::Result<Timestamp> {
    let millis = row.get(index)?;
    Timestamp::from_millisecond(millis)
        .map_err(|_| rusqlite::Error::IntegralValueOutOfRange(index, millis))
}

/// The JSON in column `index`.
pub(crate) fn json_at<T: serde::de::DeserializeOwned>(
    row: &Row,
    index: usize,
) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(index)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(index, rusqlite::types::Type::Text, error.into())
    })
}

/// Makes the folder and the database file, readable by the user alone, and returns the file.
fn create_private(home: &Path) -> std::io::Result<PathBuf> {
    let (mut folder, mut options) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    folder.recursive(true).create(home)?;
    let file = home.canonicalize()?.join("parchin.db");
    // Never open an existing file: closing it would drop this process's SQLite locks on it.
    match options.write(true).create_new(true).open(&file) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(file),
    }
}

fn format(connection: &Connection) -> Result<usize> {
    match connection.query_row("PRAGMA user_version", [], |row| row.get(0))? {
        found if found > MIGRATIONS.len() => {
            Err(Error::NewerStore { found, known: MIGRATIONS.len() })
        }
        found => Ok(found),
    }
}

fn migrate(connection: &Connection, file: &Path) -> Result<()> {
    // SQLite does not wait its turn when two processes change the journal mode at once.
    let lock = file.with_extension("lock");
    let turn = std::fs::File::create(&lock).map_err(Error::file(&lock))?;
    turn.lock().map_err(Error::file(&lock))?;
    // Each commit writes every page that it touched, and most touch a few bytes of several.
    connection
        .execute_batch("PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
    let txn = Txn { connection, now: Timestamp::now() };
    for migration in &MIGRATIONS[format(connection)?..] {
        connection.execute_batch(migration)?;
    }
    let mut key = [0; 32];
    getrandom::fill(&mut key)?;
    txn.execute("INSERT INTO meta VALUES ('key', ?1) ON CONFLICT DO NOTHING", [key])?;
    Ok(connection.execute_batch(&format!("PRAGMA user_version = {}; COMMIT", MIGRATIONS.len()))?)
}
