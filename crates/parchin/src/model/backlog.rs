//! Settlements that the store could not take, kept until it can.
//!
//! Each is kept in memory, and in a file if the disk allows, so that it outlives its process. The
//! backlog is written before any request is admitted. Writing a settlement twice charges it once.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::Spent;
use crate::digest::{Digest, hex};
use crate::store::{Durability, Retained, Txn};
use crate::{Result, Store};

/// A request that has ended and been priced, and is yet to be written to the store.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub(super) session: String,
    /// Its record.
    pub spent: Spent,
    pub(super) reply: Option<Digest>,
    pub(super) shape: Vec<u8>,
    pub(super) calls: Vec<(String, String)>,
}

/// The settlements that wait for a store.
#[derive(Default)]
pub(crate) struct Backlog(Mutex<Vec<Settlement>>);

impl Settlement {
    /// Releases its hold, or takes back the charge for a hold that has lapsed, and charges it.
    pub(super) fn write(&self, txn: &Txn) -> Result<Spent> {
        let mut spent = self.spent.clone();
        if !txn.remove_hold(spent.request)? {
            spent.corrects = txn.withdraw(spent.request)?.map(|past| past.seq);
            // A commit can succeed although its answer is lost.
            if spent.corrects.is_none() && txn.is_charged(&self.session, spent.request)? {
                return Ok(spent);
            }
        }
        self.charge(txn, spent)
    }

    pub(super) fn charge(&self, txn: &Txn, spent: Spent) -> Result<Spent> {
        let retained =
            Retained { reply: self.reply, shape: self.shape.clone(), calls: &self.calls };
        txn.spend(&self.session, &spent, &retained).map(|()| spent)
    }
}

#[doc(hidden)]
impl Store {
    /// Keeps a settlement that could not be written, for the next transaction on the budgets.
    pub fn settle_later(&self, settlement: Settlement) {
        // The disk may be what has failed. Memory must do then.
        let _ = fs::create_dir_all(self.backlog_folder()).and_then(|()| {
            fs::write(self.backlog_file(&settlement), serde_json::to_vec(&settlement)?)
        });
        self.waiting_settlements().push(settlement);
    }

    /// Whether any settlement waits to be written.
    pub fn has_backlog(&self) -> bool {
        !self.waiting_settlements().is_empty()
    }

    /// Takes on the settlements that other processes have left in files.
    pub fn adopt_backlog(&self) {
        let files = fs::read_dir(self.backlog_folder()).into_iter().flatten().flatten();
        let left =
            files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok());
        let left: Vec<Settlement> = left.collect();
        self.waiting_settlements().extend(left);
    }

    /// Writes the backlog and runs `work`, in one transaction.
    pub(super) fn write_after_backlog<T>(&self, work: impl FnOnce(&Txn) -> Result<T>) -> Result<T> {
        let backlog = std::mem::take(&mut *self.waiting_settlements());
        let written = self.write(Durability::Written, |txn| {
            backlog.iter().try_for_each(|settlement| settlement.write(txn).map(drop))?;
            work(txn)
        });
        match written {
            Ok(_) => backlog.iter().for_each(|it| _ = fs::remove_file(self.backlog_file(it))),
            Err(_) => self.waiting_settlements().extend(backlog),
        }
        written
    }

    fn waiting_settlements(&self) -> MutexGuard<'_, Vec<Settlement>> {
        self.backlog.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One home may be used with several databases, so each has its own folder.
    fn backlog_folder(&self) -> PathBuf {
        self.home().join("unsettled").join(hex(&self.key.digest("backlog")))
    }

    fn backlog_file(&self, settlement: &Settlement) -> PathBuf {
        self.backlog_folder().join(format!("{}.json", settlement.spent.request))
    }
}
