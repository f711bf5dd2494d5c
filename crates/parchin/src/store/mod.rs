//! The store: the one authority on sessions, approvals and the log, shared by every process.
//!
//! Nothing is cached and nothing is written behind. A transaction holds the write lock from its
//! first read to its commit, so two processes never both spend the same token or approval.
//! Only this module can run SQL.

mod announce;
mod approvals;
mod audit;
mod calls;
mod continuity;
mod cursors;
mod files;
mod finding_notes;
mod grants;
mod labels;
mod logins;
mod marks;
mod opening;
mod overview;
mod pages;
mod pins;
mod policies;
mod query;
mod retention;
mod search;
mod session_row;
mod sessions;
mod shown;
mod spending;
mod spill;
mod sql;
mod standing;
mod switches;
mod tokens;
mod tracing;
mod usage;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use approvals::{Approval, ApprovalState};
pub use audit::{Head, Record, Subject, Verification};
pub(crate) use calls::{CallRow, CallState, ResultSummary, host_id};
use continuity::Continuity;
pub use continuity::Loss;
#[doc(hidden)]
pub use cursors::Cursor;
#[doc(hidden)]
pub use finding_notes::FindingNotes;
pub use grants::{Grant, Scope};
use jiff::Timestamp;
#[doc(hidden)]
pub use logins::{Login, StoredLogin};
use marks::Slot;
pub use opening::URL_FILE;

#[doc(hidden)]
pub use overview::{Spending, WaitingCall};
pub use parchin_core::event::Event;

#[doc(hidden)]
pub use pins::PinChange;
pub use policies::AppliedPolicy;
#[doc(hidden)]
pub use query::Page;
pub use retention::Pruning;
pub use search::Filter;
pub(crate) use session_row::{PlacedBy, SessionRow};
pub(crate) use sessions::ReadingLimits;
pub use sessions::{Budget, SessionSummary};
pub(crate) use shown::Shown;
pub(crate) use spending::{Account, Past, Retained};
pub(crate) use spill::Spill;
pub(crate) use sql::Durability;
pub use sql::StoreError;
use sql::{Access, Database, Param, Params, Row, Workload, params, postgres};
#[doc(hidden)]
pub use standing::{Block, SessionCount, SessionFilter, SessionSort, SessionState, Standing};
pub use switches::Disabled;
#[doc(hidden)]
pub use tokens::OPERATOR_SCOPE;
pub use tokens::{TOKEN_PREFIX, Token};
#[doc(hidden)]
pub use usage::{DailyUsage, UsageFilter, UsageGrouping, UsageRow, UsageSort, UsageSums};

use crate::digest::Key;
use crate::model::Backlog;
use crate::{Error, Result};

/// A connection to parchin's state. Clones share it.
#[derive(Clone)]
pub struct Store {
    database: Arc<Mutex<dyn Database>>,
    /// Locked only while `database` is.
    continuity: Arc<Mutex<Continuity>>,
    /// The mark beside the state folder, which an agent must leave alone too.
    pub(crate) outside_mark: Option<Arc<Path>>,
    /// Whether the database is a server, and so each statement waits for the network.
    is_remote: bool,
    clock: Option<Arc<dyn Fn() -> Timestamp + Send + Sync>>,
    home: PathBuf,
    /// False for a dry run.
    commits: bool,
    /// Whether it is a copy or the remains of a store, and so is only read.
    pub(crate) is_evidence: bool,
    /// For such remains: what has become of the store.
    loss: Option<String>,
    /// The folder of a temporary copy, which goes when the last clone does.
    _copy: Option<Arc<tempfile::TempDir>>,
    pub(crate) key: Key,
    pub(crate) backlog: Arc<Backlog>,
}

/// One open transaction. Dropping it rolls it back.
pub(crate) struct Txn<'a> {
    database: &'a dyn Database,
    is_open: bool,
    /// The end of the log, once it has been read.
    head: Cell<Option<Head>>,
    /// How many records it has added to the log.
    appended: Cell<i64>,
    /// The session that was last read, until something is written.
    session: RefCell<Option<Rc<SessionRow>>>,
    /// The latest question that it has added, and that the host does not ask itself.
    announced: Cell<Option<parchin_core::CallId>>,
    pub now: Timestamp,
}

impl Store {
    /// Takes the time from `clock`, so that a test need not wait for something to expire.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// The same store, on which every transaction is rolled back.
    pub(crate) fn dry_run(&self) -> Self {
        Self { commits: false, backlog: Arc::default(), ..self.clone() }
    }

    /// parchin's folder on this machine, with its links resolved.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Whether the store is in PostgreSQL, and not in [`Store::home`].
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Checks that a decision could be recorded now, by writing a row.
    pub fn probe(&self) -> Result<()> {
        self.write(Durability::Written, |txn| {
            txn.set_meta("probe", &txn.now.as_nanosecond().to_le_bytes())
        })
    }

    /// What has become of the store, if these are only its remains.
    #[doc(hidden)]
    pub fn loss(&self) -> Option<&str> {
        self.loss.as_deref()
    }

    /// Tunes the store for a process that lives for one call, as a hook does.
    pub fn close_quickly(&self) -> Result<()> {
        self.lock_database().expect(Workload::OneCall)
    }

    /// Tunes the store for a process that serves many calls.
    pub fn expect_traffic(&self) -> Result<()> {
        self.lock_database().expect(Workload::Traffic)
    }

    /// Runs `work` on one consistent view of the store, without locking it.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        self.transact(Access::Read, work)
    }

    /// Runs `work` while no other process can write, and commits unless it fails.
    pub(crate) fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Txn) -> Result<T>,
    ) -> Result<T> {
        if self.is_evidence {
            return Err(Error::ReadOnlyStore);
        }
        self.transact(Access::Write(durability), work)
    }

    fn lock_database(&self) -> MutexGuard<'_, dyn Database + 'static> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn transact<T>(&self, access: Access, work: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        let run = || {
            let mut database = self.lock_database();
            let mut continuity = self.continuity.lock().unwrap_or_else(PoisonError::into_inner);
            let mut shared = database.begin(access).inspect_err(|_| database.roll_back())?;
            if continuity.is_due(database.stamp()) {
                database.roll_back();
                continuity.check(&mut *database)?;
                shared = database.begin(access).inspect_err(|_| database.roll_back())?;
            }
            let now = self.clock.as_ref().map(|clock| clock()).or(shared);
            let mut txn = Txn::new(&*database, now.unwrap_or_else(Timestamp::now));
            let value = work(&txn)?;
            let (head, appended) = (txn.head.get(), txn.appended.get());
            head.map_or(Ok(()), |head| continuity.check_length(head.seq - appended))?;
            if self.commits {
                let grown = head.filter(|_| appended > 0);
                let is_synced = self.is_remote || access == Access::Write(Durability::Synced);
                if let Some(head) = grown.filter(|_| is_synced && !self.is_remote) {
                    // For `Database::file_alone`.
                    txn.set_meta("synced", head.to_string().as_bytes())?;
                }
                txn.database.commit()?;
                txn.is_open = false;
                let slot = if is_synced { Slot::Synced } else { Slot::Written };
                grown.into_iter().for_each(|head| continuity.advance(head, txn.millis(), slot));
            }
            Ok::<_, Error>((value, txn.announced.get().filter(|_| self.commits)))
        };
        let (value, announced) =
            if self.is_remote { postgres::block_on_network(run) } else { run() }?;
        self.tell_listener(announced);
        Ok(value)
    }
}

impl<'a> Txn<'a> {
    /// For a transaction that `database` has begun.
    fn new(database: &'a dyn Database, now: Timestamp) -> Self {
        let (head, appended, session, announced) = Default::default();
        Self { database, is_open: true, head, appended, session, announced, now }
    }

    /// Runs a statement, and returns how many rows it changed.
    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.session.take();
        params.with(|params| self.database.execute(sql, params))
    }

    /// The first row of a query, if it has one.
    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut first = None;
        let mut visit = |row: &Row| read(row).map(|row| first = Some(row)).map(|()| false);
        params.with(|params| self.database.query(sql, params, &mut visit))?;
        Ok(first)
    }

    /// Every row of a query.
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut visit = |row: &Row| read(row).map(|row| all.push(row)).map(|()| true);
        params.with(|params| self.database.query(sql, params, &mut visit))?;
        Ok(all)
    }

    /// The time of the transaction, as the store keeps times.
    pub fn millis(&self) -> i64 {
        self.now.as_millisecond()
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.database.roll_back();
        }
    }
}
