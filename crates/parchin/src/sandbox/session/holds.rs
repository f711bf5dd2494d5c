//! Keeping the sandbox's processes from moving anything while one of the host's tools is at work.
//!
//! The host reads and edits files outside the sandbox. Between our look at a path and its own, a job in the background
//! could put a link there. So from before the look until the host reports back, links and renames wait.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::lock;

/// The host may be asking a person about the call.
const LONGEST: Duration = Duration::from_secs(600);
/// A host does not report every call that failed or was declined. Once it has gone on to another, this is left.
const AFTER_THE_NEXT: Duration = Duration::from_millis(1_500);

/// When each hold ends at the latest, by the host's id for the call, with the agent that made the call.
#[derive(Default)]
pub(super) struct Holds {
    ends: Mutex<BTreeMap<String, (String, Instant)>>,
    changed: Condvar,
}

impl Holds {
    pub fn begin(&self, call: &str, agent: &str) {
        lock(&self.ends).insert(call.into(), (agent.into(), Instant::now() + LONGEST));
    }

    pub fn end(&self, call: &str) {
        lock(&self.ends).remove(call);
        self.changed.notify_all();
    }

    /// `agent` has gone on to something else.
    pub fn hurry(&self, agent: &str) {
        let soon = Instant::now() + AFTER_THE_NEXT;
        lock(&self.ends)
            .values_mut()
            .filter(|it| it.0 == agent)
            .for_each(|it| it.1 = it.1.min(soon));
        self.changed.notify_all();
    }

    pub fn are_over(&self) -> bool {
        let mut ends = lock(&self.ends);
        ends.retain(|_, (_, end)| *end > Instant::now());
        ends.is_empty()
    }

    /// Waits until there is no hold, and calls `then` before another can begin.
    pub fn wait(&self, then: impl FnOnce()) {
        let mut ends = lock(&self.ends);
        while let Some(left) =
            ends.values().filter_map(|it| it.1.checked_duration_since(Instant::now())).max()
        {
            ends = self.changed.wait_timeout(ends, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        then();
    }
}
