//! What stands for PostgreSQL in a build without the feature `postgres`.

use super::Sqlite;
use crate::{Error, Result};

/// It always fails, since any other store would lack the shared budgets and kill switches.
pub(in crate::store) fn open(_: &str) -> Result<Sqlite> {
    Err(Error::MissingFeature { what: "a store in PostgreSQL", feature: "postgres" })
}

pub(in crate::store) fn block_on_network<T>(work: impl FnOnce() -> T) -> T {
    work()
}
