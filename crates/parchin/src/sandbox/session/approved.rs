//! The openings that a person has approved for one use while their command was already running.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use parchin_core::coding::Opening;

use super::lock;

#[derive(Default)]
pub(super) struct Approved(Mutex<Vec<Entry>>);

struct Entry {
    opening: Opening,
    expires: Instant,
    /// When it was first used.
    used: Option<Instant>,
}

impl Entry {
    fn holds(&self) -> bool {
        self.used.is_some() || self.expires > Instant::now()
    }
}

impl Approved {
    pub fn add(&self, opening: Opening, lifetime: Duration) {
        lock(&self.0).push(Entry { opening, expires: Instant::now() + lifetime, used: None });
    }

    pub fn all(&self) -> Vec<Opening> {
        let mut entries = lock(&self.0);
        entries.retain(Entry::holds);
        entries.iter().map(|it| it.opening.clone()).collect()
    }

    /// Whether one of them covers `wanted`. That one then counts as used.
    pub fn use_for(&self, wanted: &Opening) -> bool {
        let mut entries = lock(&self.0);
        let found = entries.iter_mut().find(|it| it.holds() && it.opening.covers(wanted));
        found.map(|it| it.used.get_or_insert_with(Instant::now)).is_some()
    }

    /// When the first of them was used, if one has been.
    pub fn first_use(&self) -> Option<Instant> {
        lock(&self.0).iter().filter_map(|it| it.used).min()
    }

    pub fn drop_used(&self) {
        lock(&self.0).retain(|it| it.used.is_none());
    }
}
