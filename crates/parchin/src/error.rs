//! The ways in which parchin can fail to decide. A refusal is not one of them.

use std::path::PathBuf;

use parchin_core::CallId;
use parchin_core::policy::PolicyError;

/// A result whose error means that parchin could not decide, so the call must not run.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why parchin could not do something.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("{file}, {problem}")]
    Policy { file: String, problem: PolicyError },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{} is not UTF-8 text; save it as UTF-8", path.display())]
    NotText { path: PathBuf },
    #[error("{0}")]
    Detector(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Actions(#[from] parchin_core::proposal::BadActions),
    #[error("{what} needs the Cargo feature `{feature}` of parchin; turn it on and build again")]
    MissingFeature { what: &'static str, feature: &'static str },
    #[error("there is no folder for parchin's state; set PARCHIN_HOME to one")]
    NoHome,
    #[error("the database's URL, from PARCHIN_STORE or `store.url`, cannot be used: {0}")]
    StoreUrl(String),
    #[error("parchin's store failed: {0}")]
    Store(crate::store::StoreError),
    #[error(
        "parchin's store in {place} {loss}. No call runs without its policies and kill switches. A \
         person can put it back, go on with what is there (`parchin store accept`) or start an empty \
         one (`parchin store new`), and must then restart what was running"
    )]
    StoreLost { place: String, loss: crate::store::Loss },
    #[error("the store is in order, so it stays as it is")]
    StoreNotLost,
    #[error("there is no store to accept; restore a backup, or run `parchin store new`")]
    NothingToAccept,
    #[error(
        "the store's files do not make a sound database. If you have restored `parchin.db` alone, \
         move `parchin.db-wal` and `parchin.db-shm` away and try again; or run `parchin store new`"
    )]
    StoreUnsound,
    #[error(
        "the database holds a store. Go on with it (`parchin store accept`), or drop its schema \
         `parchin` first"
    )]
    StoreInTheWay,
    #[error("this store was opened only to be read")]
    ReadOnlyStore,
    #[error("cannot write the bundle: {0}")]
    Export(std::io::Error),
    #[error("the store has lost its key, so no digest in it can be matched; restore a backup")]
    NoKey,
    #[error("the store has format {found}, and this parchin reads up to {known}; upgrade parchin")]
    NewerStore { found: usize, known: usize },
    #[error("the system has no random numbers to give: {0}")]
    Random(getrandom::Error),
    #[error("{what} has more than {limit} bytes; use a shorter one")]
    TooLong { what: &'static str, limit: usize },
    #[error("{0} is not an open call of this session; send one result for each allowed call")]
    NotOpen(CallId),
    #[error("{0} is not waiting for an answer; `parchin approvals` lists the calls that are")]
    NotPending(CallId),
    #[error("there is no session `{0}`; `parchin session list` shows them")]
    NoSession(String),
    #[error("the session is stopped by `{rule}`, which extending it cannot lift; {remedy}")]
    NotExtendable { rule: String, remedy: &'static str },
    #[error("{0}")]
    NotExcusable(String),
    #[error("the name is empty; name a tool, a server or a caller")]
    NoTarget,
    #[error("the policy fails its own examples, so the one in force stays:\n{}", .0.join("\n"))]
    Examples(Vec<String>),
    #[error("this project has no version `{0}`; `parchin policy history` shows them")]
    NoVersion(String),
    #[error("this project has no earlier policy to go back to; see `parchin policy history`")]
    NoEarlierVersion,
    #[error("no session in the log matches; `parchin session list` shows them")]
    NothingToExport,
    #[error("pruning stopped, because the log is not intact: {0}. Keep the store as evidence")]
    Tampered(String),
    #[error("the token {token} does not have the scope `{scope}`; make a new token for that")]
    NotHeld { token: String, scope: String },
    #[error("there is no grant {0}; `parchin grants` shows them")]
    NoGrant(i64),
    #[error("no change has the id `{0}`, or not any more; `parchin pins` shows the current ones")]
    NoPinChange(String),
    #[error("{0} has nothing to remember: it asks every time. Approve it without --remember")]
    NothingToRemember(CallId),
    #[error(
        "a caller's name has up to 64 letters, digits and `-_.@`, and is not `local` or `key-…`"
    )]
    CallerName,
    #[error("{0}; `parchin undo --list` shows what is on record")]
    NotInHistory(String),
    #[error("the history for undo failed: {0}")]
    History(String),
    #[error("the process of the session's sandbox did not answer: {0}")]
    Sandbox(std::io::Error),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }
}

impl From<getrandom::Error> for Error {
    fn from(error: getrandom::Error) -> Self {
        Self::Random(error)
    }
}
