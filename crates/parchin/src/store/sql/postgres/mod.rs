//! The store in PostgreSQL, for replicas. It lives in the schema `parchin`.
//!
//! Writers take turns on one lock, as they do in SQLite: the log is one chain, so they would have
//! to anyway. Every commit is synced, since the database can crash while a call goes on. Times come
//! from the database, so that replicas whose clocks differ agree on what has expired.

mod address;
mod dialect;
mod link;

use std::cell::Cell;
use std::time::{Duration, Instant};

use address::Address;
use jiff::Timestamp;
use link::Link;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{
    Access, Database, IfMissing, LOCK_TIMEOUT, MIGRATIONS, Param, Row, Stamp, StoreError, add_key,
    missing,
};
use crate::store::Loss;
use crate::{Error, Result};

/// Where errors say that the store is.
pub(in crate::store) const NAME: &str = "PostgreSQL";
/// Rewriting a table locks it, so only one with at most this many rows is rewritten to save space.
const MOST_ROWS_REWRITTEN: i64 = 20_000;
/// The tables that grow with every call.
const LARGE_TABLES: [&str; 5] = ["records", "calls", "model_requests", "shown", "pages"];
/// After a failed attempt to connect, calls fail at once for this long, and do not each try.
const PAUSE: Duration = Duration::from_millis(250);
const ADVICE: &str = "Check the database that PARCHIN_STORE names; parchin reconnects by itself";
/// Each transaction reads the format, so that a replica stops when a newer one has upgraded it.
/// The file of `meta` changes when the schema is emptied, or is restored from a dump.
const STATE: &str = "SELECT version, (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
                       pg_relation_filenode('meta') FROM format";
/// The key of the advisory lock under which one process at a time migrates: "parchin" in ASCII.
const MIGRATING: i64 = 0x0070_6172_6368_696e;

pub(in crate::store) struct Postgres {
    address: Address,
    link: Result<Link, (StoreError, Instant)>,
    /// How often it has connected again, and the file of `meta`.
    stamp: Cell<Stamp>,
}

/// Connects to the database at `url`, upgrading the schema as needed.
pub(in crate::store) fn open(url: &str, if_missing: IfMissing) -> Result<Postgres> {
    let address = Address::parse(url).map_err(Error::StoreUrl)?;
    let link = Ok(connect(&address).map_err(Error::Store)?);
    let this = Postgres { link, address, stamp: Cell::default() };
    match this.format()? {
        0 if if_missing == IfMissing::Fail => return Err(Loss::Deleted.at(NAME)),
        format if missing(format)?.is_empty() => {}
        _ => this.migrate()?,
    }
    Ok(this)
}

/// What tells the database at `url` from others, whoever connects to it and how.
pub(in crate::store) fn address(url: &str) -> Result<String> {
    Address::name(url).map_err(Error::StoreUrl)
}

/// Runs `work`, which waits for the database, without holding up a door's other tasks.
pub(in crate::store) fn block_on_network<T>(work: impl FnOnce() -> T) -> T {
    let has_workers = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    match Handle::try_current().is_ok_and(has_workers) {
        true => tokio::task::block_in_place(work),
        false => work(),
    }
}

impl Postgres {
    fn link(&self) -> Result<&Link> {
        self.link.as_ref().map_err(|(error, _)| Error::Store(error.clone()))
    }

    /// Runs statements that have no parameters, and returns the numbers in their last row.
    fn batch(&self, sql: &str) -> Result<Vec<i64>> {
        self.link()?.batch(sql).map_err(Error::Store)
    }

    fn format(&self) -> Result<usize> {
        let sql =
            "SELECT count(*) FROM pg_tables WHERE schemaname = 'parchin' AND tablename = 'format'";
        match self.batch(sql)?[..] {
            [0] => Ok(0),
            _ => Ok(state(&self.batch(STATE)?)?.0),
        }
    }

    fn migrate(&self) -> Result<()> {
        self.batch(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0;
             SELECT pg_advisory_xact_lock({MIGRATING})"
        ))?;
        let found = self.format()?;
        if found == 0 {
            // `IF NOT EXISTS` would need the right to create schemas even where it does exist.
            if self.batch("SELECT count(*) FROM pg_namespace WHERE nspname = 'parchin'")? == [0] {
                self.batch("CREATE SCHEMA parchin")?;
            }
            self.batch(dialect::PRELUDE)?;
        }
        self.batch("LOCK TABLE format IN EXCLUSIVE MODE")?;
        for migration in missing(found)? {
            self.batch(&dialect::migration(migration))?;
        }
        add_key(self)?;
        self.batch(&format!("UPDATE format SET version = {}; COMMIT", MIGRATIONS.len())).map(drop)
    }

    fn start(&self, access: Access) -> Result<Option<Timestamp>> {
        let begin = match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Access::Write(_) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; LOCK TABLE format IN EXCLUSIVE MODE"
            }
        };
        let (format, now, file) = state(&self.batch(&format!("{begin}; {STATE}"))?)?;
        self.stamp.update(|[connections, _]| [connections, file]);
        missing(format).map(|_| Some(now))
    }
}

impl Database for Postgres {
    fn begin(&mut self, access: Access) -> Result<Option<Timestamp>> {
        match &self.link {
            Err((_, failed)) if failed.elapsed() < PAUSE => return self.start(access),
            Ok(link) if link.is_open() => {
                // A restart shows only when the connection is next used, and nothing is lost yet.
                let started = self.start(access);
                if started.is_ok() || link.is_open() {
                    return started;
                }
            }
            _ => {}
        }
        self.link = connect(&self.address).map_err(|error| (error, Instant::now()));
        self.stamp.update(|[connections, file]| [connections + 1, file]);
        self.start(access)
    }

    fn execute(&self, sql: &str, params: &[&dyn Param]) -> Result<usize> {
        self.link()?.execute(sql, params).map_err(Error::Store)
    }

    fn query(
        &self,
        sql: &str,
        params: &[&dyn Param],
        visit: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        for row in self.link()?.query(sql, params).map_err(Error::Store)? {
            if !visit(&Row::Fetched(&row))? {
                break;
            }
        }
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        // After a failed statement, a bare COMMIT would roll back and report success.
        self.batch("SELECT; COMMIT").map(drop)
    }

    fn stamp(&self) -> Stamp {
        self.stamp.get()
    }

    /// In a table that is too large to rewrite, PostgreSQL's own vacuum frees the space for new rows.
    fn shrink(&self) -> Result<bool> {
        for table in LARGE_TABLES {
            let rows = format!("SELECT 1 FROM {table} LIMIT {}", MOST_ROWS_REWRITTEN + 1);
            let count = self.batch(&format!("SELECT count(*) FROM ({rows}) kept"))?;
            if count.iter().all(|count| *count <= MOST_ROWS_REWRITTEN) {
                self.batch(&format!("VACUUM (FULL, SKIP_LOCKED) {table}"))?;
            }
        }
        Ok(false)
    }

    fn roll_back(&self) {
        // A connection that fails here is closed, which rolls back too.
        if let Ok(link) = &self.link
            && link.is_open()
            && link.batch("ROLLBACK").is_err()
        {
            link.close();
        }
    }
}

fn connect(address: &Address) -> Result<Link, StoreError> {
    let link = Link::open(address)?;
    // A replica that hangs in a transaction loses the lock. A plan that was made while a table
    // was small must not go on scanning it once it is large.
    link.batch(&format!(
        "SET search_path = parchin; SET lock_timeout = {}; SET jit = off;
         SET idle_in_transaction_session_timeout = {}; SET enable_seqscan = off;
         SELECT set_config('synchronous_commit', 'on', false)
         WHERE current_setting('synchronous_commit') = 'off'",
        LOCK_TIMEOUT.as_millis(),
        LOCK_TIMEOUT.as_millis() * 2,
    ))?;
    Ok(link)
}

/// The format, the time and the file of `meta`, from the row of [`STATE`].
fn state(row: &[i64]) -> Result<(usize, Timestamp, i64)> {
    let read = |&[format, millis, file]: &[i64; 3]| {
        Some((format.try_into().ok()?, Timestamp::from_millisecond(millis).ok()?, file))
    };
    let cause = || "the table `parchin.format` has no version".into();
    let state = row.as_array().and_then(read);
    state.ok_or_else(|| Error::Store(StoreError { cause: cause(), advice: ADVICE }))
}
