//! Opening the store for a process that lives for one call, as a hook does.

use std::sync::PoisonError;

use rusqlite::config::DbConfig;

use super::Store;
use crate::Result;

/// Each process that opens the store alone reads this much again.
const MAX_LOG_BYTES: u64 = 1 << 20;

impl Store {
    /// Leaves SQLite's write-ahead log in place on closing, while it is short. Otherwise the last
    /// process to close folds it into the database and waits for the disk twice, on every call.
    pub fn close_quickly(&self) -> Result<()> {
        let length = self.home.join("parchin.db-wal").metadata().map_or(0, |file| file.len());
        let connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, length < MAX_LOG_BYTES)?;
        Ok(())
    }
}
