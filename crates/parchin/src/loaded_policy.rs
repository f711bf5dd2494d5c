//! One version of a project's policy, with all that is built from it.
//!
//! It never changes, so one decision is never made under two policies. The steps of the pipeline
//! are its methods, and a [`Guard`](crate::Guard) only chooses which one is in force.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parchin_core::{Caller, Chain, Policy};
use parchin_text::detect::Detector;

use crate::digest::Digest;
use crate::secret_values::SecretValues;
use crate::store::PlacedBy;
use crate::{Error, Result, Source, Store};

/// The policy of a session, as a door holds it for the length of one request.
#[derive(Clone)]
pub struct LoadedPolicy {
    /// What it says.
    pub policy: Arc<Policy>,
    pub(crate) store: Store,
    pub(crate) source: Arc<Source>,
    pub(crate) chain: Chain,
    pub(crate) version: String,
    pub(crate) project: String,
    /// The project whose grants and pins it shares: itself, unless it is in a linked git worktree.
    pub(crate) main_project: String,
    /// Where relative paths start, for a tool that runs in this process.
    pub(crate) working_folder: PathBuf,
    /// parchin's own policy file and state.
    pub(crate) protected: Vec<PathBuf>,
    /// How well its door knows which project a session is in.
    pub(crate) placed_by: PlacedBy,
    /// The sessions that it is for, if they are not those of the door's own project.
    pub(crate) elsewhere: Option<Elsewhere>,
    /// The store's count of policies when this one was last found to be in force.
    pub(crate) epoch: i64,
    pub(crate) secret_values: Arc<SecretValues>,
    /// Whether a finding tightens its session. Only a drill without screening turns this off.
    pub(crate) tightens: bool,
    detector: Arc<OnceLock<Arc<Detector>>>,
    with_host_tools: Arc<OnceLock<Arc<Policy>>>,
    with_sandboxed_tools: Arc<OnceLock<Arc<Policy>>>,
    with_framework_tools: Arc<OnceLock<Arc<Policy>>>,
}

/// Sessions whose policy is not that of the folder in which a door was started.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elsewhere {
    pub project: String,
    /// The digest of the policy that was named for them, in place of the project's.
    pub named_policy: Option<Digest>,
}

impl LoadedPolicy {
    /// The store that its decisions are recorded in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn new(store: Store, source: &Source) -> Result<Self> {
        let linked = source.file.as_ref().and_then(|file| file.canonicalize().ok());
        let mark = store.outside_mark.as_deref().map(PathBuf::from);
        let protected = [Some(store.home().to_owned()), mark, source.file.clone(), linked];
        Ok(Self {
            policy: Arc::new(source.parse_for(&store)?),
            source: Arc::new(source.clone()),
            chain: Chain::default(),
            version: source.version(),
            project: source.project.to_string_lossy().into_owned(),
            main_project: source.main_project().to_string_lossy().into_owned(),
            working_folder: std::env::current_dir().map_err(Error::file("the working folder"))?,
            protected: protected.into_iter().flatten().collect(),
            placed_by: PlacedBy::Folder,
            elsewhere: None,
            epoch: -1,
            tightens: true,
            secret_values: Arc::default(),
            detector: Arc::default(),
            with_host_tools: Arc::default(),
            with_sandboxed_tools: Arc::default(),
            with_framework_tools: Arc::default(),
            store,
        })
    }

    /// The policy of `source`, with this one's gates and folders.
    pub(crate) fn succeeded_by(&self, source: &Source) -> Result<Self> {
        let mut next = Self::new(self.store.clone(), source)?;
        next.protected.extend(self.protected.iter().cloned());
        next.protected.sort();
        next.protected.dedup();
        let (chain, working_folder) = (self.chain.clone(), self.working_folder.clone());
        Ok(Self { chain, working_folder, placed_by: self.placed_by, ..next })
    }

    /// The detector. Its classifiers are loaded when it is first needed, which most hooks never do.
    pub(crate) fn detector(&self) -> Result<&Arc<Detector>> {
        if let Some(detector) = self.detector.get() {
            return Ok(detector);
        }
        let Policy { detect, folders, .. } = &*self.policy;
        let detector = crate::load_detector(detect, &folders.policy, &self.store, drop)?;
        Ok(self.detector.get_or_init(|| Arc::new(detector)))
    }

    /// The same policy as a coding agent's hooks have it, with the agent's built-in tools declared.
    pub(crate) fn with_host_tools(&self) -> Result<Self> {
        self.with_tools(&self.with_host_tools, Policy::add_coding_tools)
    }

    /// The same policy for an agent that is in the sandbox as a whole, with all its own tools declared.
    pub(crate) fn with_sandboxed_tools(&self) -> Result<Self> {
        self.with_tools(&self.with_sandboxed_tools, Policy::add_sandboxed_tools)
    }

    /// The same policy for one call that is a framework's hand-off or typed answer. It would declare any other too.
    pub(crate) fn with_framework_tools(&self) -> Result<Self> {
        self.with_tools(&self.with_framework_tools, Policy::add_framework_tools)
    }

    fn with_tools(&self, known: &OnceLock<Arc<Policy>>, add: fn(&mut Policy)) -> Result<Self> {
        if known.get().is_none() {
            let mut policy = self.source.parse_for(&self.store)?;
            add(&mut policy);
            let _ = known.set(Arc::new(policy));
        }
        let policy = known.get().unwrap_or(&self.policy);
        Ok(Self { policy: Arc::clone(policy), ..self.clone() })
    }

    /// The name under which `caller`'s grants for the whole project are kept.
    pub(crate) fn grant_holder(&self, caller: &Caller) -> String {
        format!("{} in {}", caller.name, self.main_project)
    }
}
