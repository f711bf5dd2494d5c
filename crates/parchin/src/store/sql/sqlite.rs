//! The store as one SQLite file, for the processes of one machine.

use std::cell::Cell;
use std::fs::{Metadata, OpenOptions};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::{
    Access, Database, Durability, IfMissing, LOCK_TIMEOUT, MIGRATIONS, Param, Row, Stamp,
    StoreError, Value, Workload, add_key, missing,
};
use crate::store::{Head, Loss};
use crate::{Error, Result};

/// Each process that opens the store alone reads this much of the write-ahead log again.
const MAX_KEPT_LOG_BYTES: u64 = 256 << 10;
/// How many free pages one step of shrinking gives back, while it holds the lock.
const PAGES_AT_ONCE: u32 = 8_192;

pub(in crate::store) struct Sqlite {
    connection: Connection,
    file: PathBuf,
    /// Its write-ahead log.
    log: PathBuf,
    /// Which files those two were when they were opened.
    opened: [Option<FileId>; 2],
    stamp: Stamp,
    is_trusted: bool,
    durability: Cell<Durability>,
}

/// A device and an inode.
type FileId = (u64, u64);

impl Sqlite {
    /// Opens the database `file`, upgrading it as needed.
    pub fn open(file: &Path, if_missing: IfMissing) -> Result<Self> {
        match if_missing {
            IfMissing::Create => create_private(file).map_err(Error::file(file))?,
            // SQLite would take an empty file for a new database, and delete its write-ahead log.
            IfMissing::Fail => _ = look_at(file)?,
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(file, flags).map_err(failed(file))?;
        connection.busy_timeout(LOCK_TIMEOUT).map_err(failed(file))?;
        connection.set_prepared_statement_cache_capacity(128);
        let mut this = Self {
            connection,
            file: file.into(),
            log: file.with_extension("db-wal"),
            opened: [None; 2],
            stamp: Stamp::default(),
            is_trusted: false,
            durability: Durability::Written.into(),
        };
        this.batch(
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA case_sensitive_like = ON",
        )?;
        match this.format()? {
            0 if if_missing == IfMissing::Fail => return Err(lost(file, Loss::Emptied)),
            format if missing(format)?.is_empty() => {}
            _ => this.migrate()?,
        }
        let found = look_at(file)?;
        (this.opened, this.stamp) = (this.ids(&found), stamp_of(&found));
        Ok(this)
    }

    fn ids(&self, found: &Metadata) -> [Option<FileId>; 2] {
        [id_of(found), self.log.metadata().ok().as_ref().and_then(id_of)]
    }

    /// The file's stamp. Fails unless its name still leads to what this connection has open.
    fn look(&self) -> Result<Stamp> {
        let found = look_at(&self.file)?;
        match self.ids(&found) == self.opened {
            true => Ok(stamp_of(&found)),
            false => Err(lost(&self.file, Loss::Replaced)),
        }
    }

    fn number(&self, pragma: &str) -> Result<usize> {
        self.connection.query_row(pragma, [], |row| row.get(0)).map_err(failed(&self.file))
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(failed(&self.file))
    }

    fn format(&self) -> Result<usize> {
        self.number("PRAGMA user_version")
    }

    fn migrate(&self) -> Result<()> {
        // SQLite does not wait its turn when two processes change the journal mode at once.
        let lock = self.file.with_extension("lock");
        let turn = std::fs::File::create(&lock).map_err(Error::file(&lock))?;
        turn.lock().map_err(Error::file(&lock))?;
        // Each commit writes every page that it touched, and most touch a few bytes of several.
        self.batch("PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL")?;
        self.batch("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")?;
        missing(self.format()?)?.iter().try_for_each(|migration| self.batch(migration))?;
        add_key(self)?;
        self.batch(&format!("PRAGMA user_version = {}; COMMIT", MIGRATIONS.len()))?;
        // A store must be on the disk before a mark says that there is one.
        self.number("PRAGMA wal_checkpoint(PASSIVE)").map(drop)
    }
}

impl Database for Sqlite {
    fn begin(&mut self, access: Access) -> Result<Option<Timestamp>> {
        let stamp = self.look()?;
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            // SQLite would not notice that its cached pages are those of an overwritten file.
            self.batch("PRAGMA shrink_memory")?;
        }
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
        let mut statement = self.connection.prepare_cached(sql).map_err(failed(&self.file))?;
        statement
            .execute(params_from_iter(params.iter().map(|param| param.value())))
            .map_err(failed(&self.file))
    }

    fn query(
        &self,
        sql: &str,
        params: &[&dyn Param],
        visit: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed(&self.file))?;
        let mut rows = statement
            .query(params_from_iter(params.iter().map(|param| param.value())))
            .map_err(failed(&self.file))?;
        while let Some(row) = rows.next().map_err(failed(&self.file))?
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

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn file_alone(&self) -> Option<([u8; 32], Head)> {
        let mut address = url::Url::from_file_path(&self.file).ok()?;
        address.set_query(Some("immutable=1"));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let alone = Connection::open_with_flags(address.as_str(), flags).ok()?;
        let sql = "SELECT value, (SELECT CAST(value AS TEXT) FROM meta WHERE name = 'synced')
                   FROM meta WHERE name = 'key'";
        let (key, synced): (_, Option<String>) =
            alone.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).ok()?;
        Some((key, synced.map_or(Ok(Head::default()), |head| head.parse()).ok()?))
    }

    fn trust(&mut self, is_trusted: bool) {
        self.is_trusted = is_trusted;
    }

    fn shrink(&self) -> Result<bool> {
        let free = self.number("PRAGMA freelist_count")?;
        if free > 0 && self.number("PRAGMA auto_vacuum")? == 0 {
            // A store that an earlier parchin made has to be rewritten once, to shrink in steps.
            self.batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
        } else if free > 0 {
            let sql = format!("PRAGMA incremental_vacuum({PAGES_AT_ONCE})");
            self.query(&sql, &[], &mut |_| Ok(true))?;
        }
        let has_more = free > PAGES_AT_ONCE as usize;
        if !has_more {
            self.number("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(has_more)
    }

    fn expect(&self, workload: Workload) -> Result<()> {
        match workload {
            // The last process to close would fold the write-ahead log into the database, and wait
            // for the disk twice, on every call.
            Workload::OneCall => {
                let log = self.log.metadata().map_or(0, |it| it.len());
                let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
                let kept = self.connection.set_db_config(keep_log, log < MAX_KEPT_LOG_BYTES);
                kept.map(drop).map_err(failed(&self.file))
            }
            // Each checkpoint waits for the disk, so let the log grow to 16 MB between two.
            Workload::Traffic => self.batch("PRAGMA wal_autocheckpoint = 8000"),
        }
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        // Folding the write-ahead log into a file that is not its own would hide the swap.
        if !self.is_trusted || self.look().ok() != Some(self.stamp) {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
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

fn failed(file: &Path) -> impl FnOnce(rusqlite::Error) -> Error {
    move |error| match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => lost(file, Loss::Damaged),
        _ => {
            let advice = "Check its disk and permissions (see PARCHIN_HOME)";
            Error::Store(StoreError { cause: error.to_string(), advice })
        }
    }
}

fn lost(file: &Path, loss: Loss) -> Error {
    loss.at(file.parent().unwrap_or(file).display())
}

/// Fails if the file is missing or empty.
fn look_at(file: &Path) -> Result<Metadata> {
    match file.metadata() {
        Ok(found) if found.len() == 0 => Err(lost(file, Loss::Emptied)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(lost(file, Loss::Deleted))
        }
        found => found.map_err(Error::file(file)),
    }
}

/// Only a checkpoint writes to the file, so this seldom changes.
fn stamp_of(file: &Metadata) -> Stamp {
    let changed = file.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
    [file.len() as i64, changed.map_or(0, |time| time.as_nanosecond() as i64)]
}

#[cfg(unix)]
fn id_of(file: &Metadata) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    Some((file.dev(), file.ino()))
}

/// Elsewhere a file that is open can be neither deleted nor replaced.
#[cfg(not(unix))]
fn id_of(_: &Metadata) -> Option<FileId> {
    None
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
