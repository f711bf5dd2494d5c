//! What stands for PostgreSQL in a build without the feature `postgres`.

use super::{IfMissing, Sqlite};
use crate::{Error, Result};

pub(in crate::store) const NAME: &str = "PostgreSQL";
const MISSING: Error = Error::MissingFeature { what: "a store in PostgreSQL", feature: "postgres" };

/// It always fails, since any other store would lack the shared budgets and kill switches.
pub(in crate::store) fn open(_: &str, _: IfMissing) -> Result<Sqlite> {
    Err(MISSING)
}

pub(in crate::store) fn address(_: &str) -> Result<String> {
    Err(MISSING)
}

pub(in crate::store) fn block_on_network<T>(work: impl FnOnce() -> T) -> T {
    work()
}
