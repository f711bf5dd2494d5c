//! Picking up an applied policy without a restart.
//!
//! A guard never changes its policy, so one call is never judged by two. Instead it keeps a
//! successor, built when the store has another version for its project, and its entry points hand
//! over to that. A version that cannot be loaded is an error, so no call runs under the old one.

use std::sync::{Arc, Mutex, PoisonError};

use parchin_core::Gate;

use crate::{Guard, Origin, Result, Source};

/// What a guard needs in order to follow its project's policy.
pub(crate) struct Succession {
    /// `None` for a guard that keeps its policy.
    state: Option<Mutex<Followed>>,
    /// The user's own gates, which each successor gets too.
    gates: Vec<Arc<dyn Gate>>,
}

struct Followed {
    source: Source,
    /// The store's count of policies when it was last looked at.
    generation: Option<i64>,
    successor: Option<Arc<Guard>>,
}

impl Succession {
    pub fn new(source: &Source) -> Self {
        let followed = || Followed { source: source.clone(), generation: None, successor: None };
        let state = (source.origin != Origin::Named).then(|| Mutex::new(followed()));
        Self { state, gates: Vec::new() }
    }

    /// A successor that was built without `gate` is dropped, to be built again.
    pub fn add_gate(&mut self, gate: &Arc<dyn Gate>) {
        self.gates.push(Arc::clone(gate));
        if let Some(state) = &mut self.state {
            let state = state.get_mut().unwrap_or_else(PoisonError::into_inner);
            (state.generation, state.successor) = (None, None);
        }
    }

    /// The successor as of the last look at the store.
    pub fn known(&self) -> Option<Arc<Guard>> {
        self.state.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).successor.clone()
    }
}

impl Guard {
    /// The guard for the version that is in force now, if that is not this guard's own.
    pub(crate) fn successor(&self) -> Result<Option<Arc<Self>>> {
        let Some(state) = &self.succession.state else { return Ok(None) };
        let generation = Some(self.store.policy_generation()?);
        let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.generation < generation {
            // Having no successor and a source that is not our own means that one was dropped.
            let dropped = state.successor.is_none() && state.source.version() != self.version;
            let source = state.source.superseded(&self.store)?;
            if let Some(source) = source.or_else(|| dropped.then(|| state.source.clone())) {
                let mut next = Self::new(self.store.clone(), &source)?;
                (next.succession.state, next.working_folder) = (None, self.working_folder.clone());
                next.protected.extend(self.protected.iter().cloned());
                self.succession.gates.iter().for_each(|gate| next.chain.add(Arc::clone(gate)));
                (state.source, state.successor) = (source, Some(Arc::new(next)));
            }
            state.generation = generation;
        }
        Ok(state.successor.clone())
    }

    /// Looks for a newly applied policy, as every call does, and returns the version in force.
    pub fn refresh(&self) -> Result<String> {
        Ok(self.successor()?.as_deref().unwrap_or(self).version.clone())
    }

    /// Whether it takes up what is applied for its project. One with a named policy does not.
    pub fn follows_applied(&self) -> bool {
        self.succession.state.is_some()
    }

    /// The folder of the project that it guards.
    pub fn project(&self) -> std::path::PathBuf {
        self.succession.known().as_deref().unwrap_or(self).project.clone().into()
    }
}
