//! The readings of recent sentences, by digest. An agent meets the same page or footer many times.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::{Reading, Token};

/// When this many are kept, all are forgotten. They take under a megabyte.
const MOST: usize = 28_000;

/// The digest's key is random, so nobody can write a sentence that passes for another.
static DIGEST: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static READINGS: LazyLock<Mutex<HashMap<u64, Reading>>> = LazyLock::new(Mutex::default);

pub(crate) fn recall(sentence: &[Token]) -> Option<Reading> {
    let digest = DIGEST.hash_one(sentence);
    readings().get(&digest).copied()
}

pub(crate) fn keep(sentence: &[Token], reading: Reading) {
    let digest = DIGEST.hash_one(sentence);
    let mut readings = readings();
    if readings.len() >= MOST {
        readings.clear();
    }
    readings.insert(digest, reading);
}

fn readings() -> MutexGuard<'static, HashMap<u64, Reading>> {
    READINGS.lock().unwrap_or_else(PoisonError::into_inner)
}
