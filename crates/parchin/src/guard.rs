//! The guard: a store, and whichever edition of the policy is in force.
//!
//! It takes up an applied policy without a restart. A version that cannot be loaded is an error, so
//! no call runs under the old one.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use parchin_core::{Caller, Gate, Policy};
use parchin_text::detect::Detector;

use crate::edition::Edition;
use crate::{Error, Origin, Result, Source, Store};

const MAX_SESSION_BYTES: usize = 256;

/// Judges calls and screens their results. It can be shared between threads.
pub struct Guard {
    pub(crate) store: Store,
    latest: Mutex<Latest>,
    follows_applied: bool,
}

struct Latest {
    edition: Arc<Edition>,
    source: Source,
    /// The store's count of policies when it was last looked at.
    generation: Option<i64>,
}

impl Guard {
    /// A guard that enforces the policy from `source`, and, unless that was named, whatever is
    /// applied for the project later.
    pub fn new(store: Store, source: &Source) -> Result<Self> {
        Ok(Self::of(Edition::new(store, source)?, source))
    }

    pub(crate) fn of(edition: Edition, source: &Source) -> Self {
        let (store, edition) = (edition.store.clone(), Arc::new(edition));
        let latest = Mutex::new(Latest { edition, source: source.clone(), generation: None });
        Self { store, latest, follows_applied: source.origin != Origin::Named }
    }

    /// Adds a gate of your own, after the built-in ones and before `approval`.
    #[must_use]
    pub fn with_gate(self, gate: impl Gate + 'static) -> Self {
        self.amended(|edition| edition.chain.add(gate))
    }

    /// The policy in force as of the last call, or the last [`Guard::refresh`].
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.known().policy)
    }

    /// The detector of planted instructions, as the policy in force sets it.
    pub fn detector(&self) -> Result<Arc<Detector>> {
        Ok(Arc::clone(&self.current()?.detector))
    }

    /// The store, for approvals, sessions and the log.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// parchin's own policy file and state folder, which no tool may touch.
    pub fn protected(&self) -> Vec<PathBuf> {
        self.known().protected.clone()
    }

    /// The folder of the project that it guards.
    pub fn project(&self) -> PathBuf {
        self.known().project.clone().into()
    }

    /// Looks for a newly applied policy, as every call does, and returns the version in force.
    pub fn refresh(&self) -> Result<String> {
        Ok(self.current()?.version.clone())
    }

    /// Whether it takes up what is applied for its project. One with a named policy does not.
    pub fn follows_applied(&self) -> bool {
        self.follows_applied
    }

    /// Loads the tokenizer and the detector, which the first result would otherwise wait for.
    pub fn warm_up(&self) {
        self.known().detector.scan("Warm up.");
        parchin_text::tokens::warm_up();
    }

    /// The edition that is in force now.
    pub(crate) fn current(&self) -> Result<Arc<Edition>> {
        if !self.follows_applied {
            return Ok(self.known());
        }
        let generation = Some(self.store.policy_generation()?);
        let mut latest = self.latest();
        if latest.generation < generation {
            if let Some(source) = latest.source.superseded(&self.store)? {
                latest.edition = Arc::new(latest.edition.succeeded_by(&source)?);
                latest.source = source;
            }
            latest.generation = generation;
        }
        Ok(Arc::clone(&latest.edition))
    }

    /// The edition as of the last look at the store, for finishing what that one has permitted.
    pub(crate) fn known(&self) -> Arc<Edition> {
        Arc::clone(&self.latest().edition)
    }

    pub(crate) fn amended(self, change: impl FnOnce(&mut Edition)) -> Self {
        change(Arc::make_mut(&mut self.latest().edition));
        self
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The store's name for one of the caller's sessions.
pub(crate) fn session_key(caller: &Caller, session: &str) -> Result<String> {
    match session.len() <= MAX_SESSION_BYTES {
        true => Ok(caller.session_key(session)),
        false => Err(Error::TooLong { what: "the session id", limit: MAX_SESSION_BYTES }),
    }
}
