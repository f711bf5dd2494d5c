//! The store: the one authority on sessions, approvals and the log, shared by every process.
//!
//! Nothing is cached and nothing is written behind. A transaction holds the write lock from its
//! first read to its commit, so two processes never both spend the same token or approval.
//! Only this module can run SQL.

mod announce;
mod approvals;
mod audit;
mod calls;
mod cursors;
mod files;
mod grants;
mod labels;
mod logins;

mod overview;
mod pages;
mod pins;
mod policies;
mod retention;
mod search;
mod session_row;
mod sessions;
mod shown;
mod spending;
mod sql;
mod switches;
mod tokens;
mod tracing;

use std::cell::{Cell, RefCell};
use std::fs::DirBuilder;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

pub use approvals::{Approval, ApprovalState};
pub use audit::{Head, Record, Subject, Verification};
pub(crate) use calls::{CallRow, CallState, ResultSummary, host_id};
#[doc(hidden)]
pub use cursors::Cursor;
pub use grants::{Grant, Scope};
use jiff::Timestamp;
#[doc(hidden)]
pub use logins::{Login, StoredLogin};

#[doc(hidden)]
pub use overview::{DailyUsage, Spending};
pub use parchin_core::event::Event;

#[doc(hidden)]
pub use pins::PinChange;
pub use policies::AppliedPolicy;
pub use retention::Pruning;
pub use search::Filter;
pub(crate) use session_row::{PlacedBy, SessionRow};
pub(crate) use sessions::ReadingLimits;
pub use sessions::{Budget, SessionSummary};
pub(crate) use shown::Shown;
pub(crate) use spending::{Account, Past, Retained};
pub(crate) use sql::Durability;
pub use sql::StoreError;
use sql::{Access, Database, Param, Params, Row, Sqlite, Workload, params, postgres};
pub use switches::Disabled;
#[doc(hidden)]
pub use tokens::OPERATOR_SCOPE;
pub use tokens::{TOKEN_PREFIX, Token};

use crate::digest::Key;
use crate::model::Backlog;
use crate::{Error, Result};

/// The file in parchin's home that names a database, for processes that are given no environment.
pub const URL_FILE: &str = "store.url";
const MAX_URL_BYTES: usize = 64 * 1024;

/// A connection to parchin's state. Clones share it.
#[derive(Clone)]
pub struct Store {
    database: Arc<Mutex<dyn Database>>,
    /// Whether the database is a server, and so each statement waits for the network.
    is_remote: bool,
    clock: Option<Arc<dyn Fn() -> Timestamp + Send + Sync>>,
    home: PathBuf,
    /// False for a dry run.
    commits: bool,
    pub(crate) key: Key,
    pub(crate) backlog: Arc<Backlog>,
}

/// One open transaction. Dropping it rolls it back.
pub(crate) struct Txn<'a> {
    database: &'a dyn Database,
    is_open: bool,
    /// The end of the log, once it has been read.
    head: Cell<Option<Head>>,
    /// The session that was last read, until something is written.
    session: RefCell<Option<Rc<SessionRow>>>,
    /// The latest question that it has added, and that the host does not ask itself.
    announced: Cell<Option<parchin_core::CallId>>,
    pub now: Timestamp,
}

impl Store {
    /// Opens the store that the `parchin` command uses: the database that `$PARCHIN_STORE` names,
    /// or else the one in `$PARCHIN_HOME`, or in the platform's folder for state.
    pub fn open_default() -> Result<Self> {
        let named = std::env::var_os("PARCHIN_HOME").filter(|home| !home.is_empty());
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("parchin"));
        Self::open_default_in(named.map(PathBuf::from).or_else(usual).ok_or(Error::NoHome)?)
    }

    /// As [`Store::open_default`], with `home` for `$PARCHIN_HOME`.
    pub fn open_default_in(home: impl AsRef<Path>) -> Result<Self> {
        match std::env::var_os("PARCHIN_STORE").filter(|url| !url.is_empty()) {
            Some(url) => Self::connect(&url.to_string_lossy(), home),
            None => Self::open(home),
        }
    }

    /// Opens the store in the folder `home`, creating or upgrading it as needed. That is a SQLite
    /// file, unless the folder has a [`URL_FILE`].
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        let named = home.as_ref().join(URL_FILE);
        if named.try_exists().map_err(Error::file(&named))? {
            return Self::connect(&crate::read_text(&named, MAX_URL_BYTES)?, home);
        }
        let home = create_private(home.as_ref())?;
        Self::new(Sqlite::open(&home)?, false, home)
    }

    /// Opens the store in the PostgreSQL database at `url`, creating or upgrading it as needed.
    /// The folder `home` is for what stays on this machine, such as the sandbox's snapshots.
    pub fn connect(url: &str, home: impl AsRef<Path>) -> Result<Self> {
        Self::new(postgres::open(url.trim())?, true, create_private(home.as_ref())?)
    }

    fn new(database: impl Database + 'static, is_remote: bool, home: PathBuf) -> Result<Self> {
        let database = Arc::new(Mutex::new(database));
        let (key, backlog) = (Key([0; 32]), Arc::default());
        let store = Self { database, is_remote, clock: None, home, commits: true, key, backlog };
        let sql = "SELECT value FROM meta WHERE name = 'key'";
        let key = store.read(|txn| txn.one(sql, (), |row| row.get(0)))?;
        Ok(Self { key: Key(key.ok_or(Error::NoKey)?), ..store })
    }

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
        let sql =
            "INSERT INTO meta VALUES ('probe', ?1) ON CONFLICT (name) DO UPDATE SET value = ?1";
        self.write(Durability::Written, |txn| {
            txn.execute(sql, [txn.now.as_nanosecond().to_le_bytes()]).map(drop)
        })
    }

    /// Tunes the store for a process that lives for one call, as a hook does.
    pub fn close_quickly(&self) -> Result<()> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner).expect(Workload::OneCall)
    }

    /// Tunes the store for a process that serves many calls.
    pub fn expect_traffic(&self) -> Result<()> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner).expect(Workload::Traffic)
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
        self.transact(Access::Write(durability), work)
    }

    fn transact<T>(&self, access: Access, work: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        let run = || {
            let mut database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
            let shared = database.begin(access).inspect_err(|_| database.roll_back())?;
            let now = self.clock.as_ref().map(|clock| clock()).or(shared);
            let now = now.unwrap_or_else(Timestamp::now);
            let (head, session, announced) = Default::default();
            let mut txn =
                Txn { database: &*database, is_open: true, head, session, announced, now };
            let value = work(&txn)?;
            if self.commits {
                txn.database.commit()?;
                txn.is_open = false;
            }
            Ok::<_, Error>((value, txn.announced.get().filter(|_| self.commits)))
        };
        let (value, announced) =
            if self.is_remote { postgres::block_on_network(run) } else { run() }?;
        self.tell_listener(announced);
        Ok(value)
    }
}

impl Txn<'_> {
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

/// Makes the folder, for the user alone, and resolves its links.
fn create_private(home: &Path) -> Result<PathBuf> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder
        .recursive(true)
        .create(home)
        .and_then(|()| home.canonicalize())
        .map_err(Error::file(home))
}
