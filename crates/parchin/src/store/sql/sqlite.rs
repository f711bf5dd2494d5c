//! The store as one SQLite file, for the processes of one machine.

use std::cell::Cell;
use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use super::{
    Access, Database, Durability, LOCK_TIMEOUT, MIGRATIONS, Param, Row, StoreError, Value,
    Workload, add_key, missing,
};
use crate::{Error, Result};

/// Each process that opens the store alone reads this much of the write-ahead log again.
const MAX_KEPT_LOG_BYTES: u64 = 256 << 10;

pub(in crate::store) struct Sqlite {
    connection: Connection,
    file: PathBuf,
    durability: Cell<Durability>,
}

impl Sqlite {
    /// Opens the database in the folder `home`, creating or upgrading it as needed.
    pub fn open(home: &Path) -> Result<Self> {
        let file = home.join("parchin.db");
        create_private(&file).map_err(Error::file(&file))?;
        let connection = Connection::open(&file).map_err(failed)?;
        connection.busy_timeout(LOCK_TIMEOUT).map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(128);
        let this = Self { connection, file, durability: Durability::Written.into() };
        this.batch(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA case_sensitive_like = ON",
        )?;
        if !missing(this.format()?)?.is_empty() {
            this.migrate()?;
        }
        Ok(this)
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(failed)
    }

    fn format(&self) -> Result<usize> {
        self.connection.query_row("PRAGMA user_version", [], |row| row.get(0)).map_err(failed)
    }

    fn migrate(&self) -> Result<()> {
        // SQLite does not wait its turn when two processes change the journal mode at once.
        let lock = self.file.with_extension("lock");
        let turn = std::fs::File::create(&lock).map_err(Error::file(&lock))?;
        turn.lock().map_err(Error::file(&lock))?;
        // Each commit writes every page that it touched, and most touch a few bytes of several.
        self.batch("PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
        missing(self.format()?)?.iter().try_for_each(|migration| self.batch(migration))?;
        add_key(self)?;
        self.batch(&format!("PRAGMA user_version = {}; COMMIT", MIGRATIONS.len()))
    }
}

impl Database for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Option<Timestamp>> {
        let Access::Write(durability) = access else {
            return self.execute("BEGIN", &[]).map(|_| None);
        };
        if durability != self.durability.get() {
            self.batch(match durability {
                Durability::Written => "PRAGMA synchronous = NORMAL",
                Durability::Synced => "PRAGMA synchronous = FULL",
            })?;
            self.durability.set(durability);
        }
        self.execute("BEGIN IMMEDIATE", &[]).map(|_| None)
    }

    fn execute(&self, sql: &str, params: &[&dyn Param]) -> Result<usize> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        statement
            .execute(params_from_iter(params.iter().map(|param| param.value())))
            .map_err(failed)
    }

    fn query(
        &self,
        sql: &str,
        params: &[&dyn Param],
        visit: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        let mut rows = statement
            .query(params_from_iter(params.iter().map(|param| param.value())))
            .map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)?
            && visit(&Row::Sqlite(row))?
        {}
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            // If this fails too, the next BEGIN reports it.
            let _ = self.batch("ROLLBACK");
        }
    }

    fn expect(&self, workload: Workload) -> Result<()> {
        match workload {
            // The last process to close would fold the write-ahead log into the database, and wait
            // for the disk twice, on every call.
            Workload::OneCall => {
                let log = self.file.with_extension("db-wal").metadata().map_or(0, |it| it.len());
                let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
                let kept = self.connection.set_db_config(keep_log, log < MAX_KEPT_LOG_BYTES);
                kept.map(drop).map_err(failed)
            }
            // Each checkpoint waits for the disk, so let the log grow to 16 MB between two.
            Workload::Traffic => self.batch("PRAGMA wal_autocheckpoint = 8000"),
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Integer(number) => number.map(ValueRef::Integer),
            Self::Text(text) => text.map(ValueRef::from),
            Self::Blob(bytes) => bytes.map(ValueRef::Blob),
        };
        value.unwrap_or(ValueRef::Null).to_sql(to)
    }
}

fn failed(error: rusqlite::Error) -> Error {
    let advice = "Check its disk and permissions (see PARCHIN_HOME)";
    Error::Store(StoreError { cause: error.to_string(), advice })
}

/// Makes the file, readable by the user alone.
fn create_private(file: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Never open an existing file: closing it would drop this process's SQLite locks on it.
    match options.write(true).create_new(true).open(file) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
