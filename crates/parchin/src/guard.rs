//! The guard: a policy, a chain of gates and a store, ready to judge calls.

use std::path::PathBuf;
use std::sync::Arc;

use parchin_core::{Caller, Chain, Gate, Policy};
use parchin_text::detect::Detector;

use crate::store::Visit;
use crate::succession::Succession;
use crate::{Error, Result, Source, Store};

const MAX_SESSION_BYTES: usize = 256;

/// Judges calls and screens their results. It can be shared between threads.
pub struct Guard {
    pub(crate) store: Store,
    pub(crate) policy: Arc<Policy>,
    pub(crate) chain: Chain,
    pub(crate) detector: Detector,
    pub(crate) version: String,
    pub(crate) project: String,
    /// Where relative paths start, for a tool that runs in this process.
    pub(crate) working_folder: PathBuf,
    /// parchin's own policy file and state.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) succession: Succession,
}

impl Guard {
    /// A guard that enforces the policy from `source`, and, unless that was named, whatever is
    /// applied for the project later.
    pub fn new(store: Store, source: &Source) -> Result<Self> {
        let policy = source.parse()?;
        let linked = source.file.as_ref().and_then(|file| file.canonicalize().ok());
        let protected = [Some(store.home().to_owned()), source.file.clone(), linked];
        Ok(Self {
            chain: Chain::default(),
            detector: crate::load_detector(&policy.detect, &policy.folders.policy, &store, drop)?,
            version: source.version(),
            project: source.project.to_string_lossy().into_owned(),
            working_folder: std::env::current_dir().map_err(Error::file("the working folder"))?,
            protected: protected.into_iter().flatten().collect(),
            succession: Succession::new(source),
            policy: Arc::new(policy),
            store,
        })
    }

    /// Adds a gate of your own, after the built-in ones and before `approval`.
    #[must_use]
    pub fn with_gate(mut self, gate: impl Gate + 'static) -> Self {
        let gate: Arc<dyn Gate> = Arc::new(gate);
        self.succession.add_gate(&gate);
        self.chain.add(gate);
        self
    }

    /// The policy in force as of the last call, or the last [`Guard::refresh`].
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.succession.known().as_deref().unwrap_or(self).policy)
    }

    /// The detector of planted instructions, as the policy sets it.
    pub fn detector(&self) -> &Detector {
        &self.detector
    }

    /// The store, for approvals, sessions and the log.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// parchin's own policy file and state folder, which no tool may touch.
    pub fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    /// Loads the tokenizer and the detector, which the first result would otherwise wait for.
    pub fn warm_up(&self) {
        self.detector.scan("Warm up.");
        parchin_text::tokens::warm_up();
    }

    pub(crate) fn visit<'a>(
        &'a self,
        caller: &'a Caller,
        session: &'a str,
        turn: Option<u64>,
    ) -> Visit<'a> {
        let token_limit = self.policy.session.observation_tokens;
        Visit { session, caller: &caller.name, project: &self.project, token_limit, turn }
    }
}

/// The store's name for one of the caller's sessions.
pub(crate) fn session_key(caller: &Caller, session: &str) -> Result<String> {
    match session.len() <= MAX_SESSION_BYTES {
        true => Ok(caller.session_key(session)),
        false => Err(Error::TooLong { what: "the session id", limit: MAX_SESSION_BYTES }),
    }
}
