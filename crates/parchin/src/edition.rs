//! One version of a project's policy, with all that is built from it.
//!
//! An edition never changes, so one decision is never made under two policies. A
//! [`Guard`](crate::Guard) holds nothing that depends on the policy, so each of its methods has to
//! ask for the edition in force.

use std::path::PathBuf;
use std::sync::Arc;

use parchin_core::{Caller, Chain, Policy};
use parchin_text::detect::Detector;

use crate::store::Visit;
use crate::{Error, Result, Source, Store};

#[derive(Clone)]
pub(crate) struct Edition {
    pub store: Store,
    pub policy: Arc<Policy>,
    pub chain: Chain,
    pub detector: Arc<Detector>,
    pub version: String,
    pub project: String,
    /// Where relative paths start, for a tool that runs in this process.
    pub working_folder: PathBuf,
    /// parchin's own policy file and state.
    pub protected: Vec<PathBuf>,
}

impl Edition {
    pub fn new(store: Store, source: &Source) -> Result<Self> {
        let policy = source.parse()?;
        let linked = source.file.as_ref().and_then(|file| file.canonicalize().ok());
        let protected = [Some(store.home().to_owned()), source.file.clone(), linked];
        let detector = crate::load_detector(&policy.detect, &policy.folders.policy, &store, drop)?;
        Ok(Self {
            chain: Chain::default(),
            detector: Arc::new(detector),
            version: source.version(),
            project: source.project.to_string_lossy().into_owned(),
            working_folder: std::env::current_dir().map_err(Error::file("the working folder"))?,
            protected: protected.into_iter().flatten().collect(),
            policy: Arc::new(policy),
            store,
        })
    }

    /// The edition of `source`, with this one's gates and folders.
    pub fn succeeded_by(&self, source: &Source) -> Result<Self> {
        let mut next = Self::new(self.store.clone(), source)?;
        next.protected.extend(self.protected.iter().cloned());
        next.protected.sort();
        next.protected.dedup();
        Ok(Self { chain: self.chain.clone(), working_folder: self.working_folder.clone(), ..next })
    }

    pub fn visit<'a>(
        &'a self,
        caller: &'a Caller,
        session: &'a str,
        turn: Option<u64>,
    ) -> Visit<'a> {
        let token_limit = self.policy.session.observation_tokens;
        Visit { session, caller: &caller.name, project: &self.project, token_limit, turn }
    }
}
