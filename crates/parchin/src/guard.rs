//! The guard: a store, and the choice of the policy that is in force for each session.
//!
//! It takes up an applied policy without a restart. A version that cannot be loaded is an error, so
//! no call runs under the old one. A session that its host has placed in another project is judged by
//! that project's policy, unless the guard's own was named.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use parchin_core::{Caller, Gate, Policy};
use parchin_text::detect::{Depth, Detector};

use crate::loaded_policy::Elsewhere;
use crate::store::{Durability, PlacedBy, SessionRow};
use crate::{Error, LoadedPolicy, Origin, Result, Source, Store};

const MAX_SESSION_BYTES: usize = 256;
/// How many policies of other projects are kept loaded.
const MAX_OTHERS: usize = 64;
/// How the ids of unnamed sessions start, whichever door they began at.
pub(crate) const IMPLICIT: &str = "auto-";

/// Judges calls and screens their results. It can be shared between threads.
pub struct Guard {
    pub(crate) store: Store,
    policies: Arc<Mutex<Policies>>,
    follows_applied: bool,
}

struct Policies {
    own: Arc<LoadedPolicy>,
    others: HashMap<Elsewhere, Arc<LoadedPolicy>>,
}

impl Guard {
    /// A guard that enforces the policy from `source`, and, unless that was named, whatever is
    /// applied for the project later.
    pub fn new(store: Store, source: &Source) -> Result<Self> {
        let guard = Self::without_classifiers(store, source)?;
        guard.known().detector()?;
        Ok(guard)
    }

    /// Like [`Guard::new`], but the policy's classifiers are not loaded until something is screened.
    #[doc(hidden)]
    pub fn without_classifiers(store: Store, source: &Source) -> Result<Self> {
        let guard = Self::fixed(LoadedPolicy::new(store, source)?);
        Ok(Self { follows_applied: source.origin != Origin::Named, ..guard })
    }

    /// A guard that keeps this policy, whatever is applied.
    pub(crate) fn fixed(loaded: LoadedPolicy) -> Self {
        let (store, own) = (loaded.store.clone(), Arc::new(loaded));
        let policies = Arc::new(Mutex::new(Policies { own, others: HashMap::new() }));
        Self { store, policies, follows_applied: false }
    }

    /// Adds a gate of your own, after the built-in ones and before `approval`.
    #[must_use]
    pub fn with_gate(self, gate: impl Gate + 'static) -> Self {
        self.amended(|loaded| loaded.chain.add(gate))
    }

    /// Makes it the guard of a server, whose own folder counts only for sessions that have no other.
    #[doc(hidden)]
    #[must_use]
    pub fn for_all_projects(self) -> Self {
        self.amended(|loaded| loaded.placed_by = PlacedBy::Server)
    }

    /// Starts the local user's `session` in this guard's project and under its policy, which every
    /// other door then follows. An agent cannot move a session that is under way, such as its own.
    #[doc(hidden)]
    pub fn place_session(&self, session: &str) -> Result<()> {
        let (own, caller) = (self.current()?, Caller::local());
        let session = session_key(&caller, session)?;
        let named = own.source.file.as_deref().filter(|_| !self.follows_applied);
        let mut as_host = LoadedPolicy::clone(&own);
        as_host.placed_by = PlacedBy::Host;
        self.store.write(Durability::Written, |txn| {
            if txn.session(&session)?.project.is_some() && crate::agent::is_under_agent() {
                return Ok(());
            }
            txn.unplace(&session)?;
            txn.visit(&as_host, &caller, &session)?;
            txn.set_session_policy(&session, named.map(|file| (file, own.source.text())))
        })
    }

    /// The session of a caller who names none. It ends after an idle hour.
    #[doc(hidden)]
    pub fn implicit_session(&self, caller: &Caller) -> Result<String> {
        self.session_by_prefix(caller, IMPLICIT)
    }

    /// The session of `caller` whose name is `prefix` and the time at which it began. An idle hour ends it.
    pub(crate) fn session_by_prefix(&self, caller: &Caller, prefix: &str) -> Result<String> {
        let prefix = caller.session_key(prefix);
        let key = match self.store.read(|txn| txn.live_session(&prefix))? {
            Some(key) => key,
            // It is started under the lock, so that parallel first requests share one budget.
            None => self.store.write(Durability::Written, |txn| {
                let fresh = || format!("{prefix}{}", txn.now.strftime("%Y%m%d-%H%M%S"));
                let key = txn.live_session(&prefix)?.unwrap_or_else(fresh);
                txn.visit(&self.known(), caller, &key).map(|()| key)
            })?,
        };
        Ok(Caller::of_key(&key).1)
    }

    /// The policy in force as of the last call, or the last [`Guard::refresh`].
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.known().policy)
    }

    /// The detector of planted instructions, as the policy in force sets it.
    pub fn detector(&self) -> Result<Arc<Detector>> {
        self.current()?.detector().cloned()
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

    /// Loads the detector, which the first result would otherwise wait for.
    pub fn warm_up(&self) {
        // If the detector cannot be loaded, the first result says so.
        let _ = self.known().detector().map(|detector| detector.at(Depth::Quick).scan("Warm up."));
    }

    /// The policy that is in force now for the session with this key.
    #[doc(hidden)]
    pub fn policy_for(&self, session: &str) -> Result<Arc<LoadedPolicy>> {
        if !self.follows_applied {
            return Ok(self.known());
        }
        let row = self.store.read(|txn| txn.session(session))?;
        let mut policies = self.policies();
        if policies.own.epoch < row.policy_epoch {
            let next = policies.own.source.superseded(&self.store)?;
            let next = next.map(|source| policies.own.succeeded_by(&source)).transpose()?;
            policies.own = next.map_or_else(|| Arc::clone(&policies.own), Arc::new);
            Arc::make_mut(&mut policies.own).epoch = row.policy_epoch;
        }
        let Some(elsewhere) = policies.own.elsewhere_for(&row) else {
            return Ok(Arc::clone(&policies.own));
        };
        let known = policies.others.get(&elsewhere);
        if let Some(loaded) = known.filter(|known| known.epoch >= row.policy_epoch) {
            return Ok(Arc::clone(loaded));
        }
        let mut source = Source::of_session(&self.store, &elsewhere)?;
        source.extra_server.clone_from(&policies.own.source.extra_server);
        let mut loaded = match known.filter(|known| known.source.is_like(&source)) {
            Some(known) => LoadedPolicy::clone(known),
            None => policies.own.succeeded_by(&source)?,
        };
        if loaded.placed_by == PlacedBy::Server {
            loaded.working_folder = source.project;
        }
        (loaded.epoch, loaded.elsewhere) = (row.policy_epoch, Some(elsewhere.clone()));
        if policies.others.len() >= MAX_OTHERS {
            policies.others.clear();
        }
        Ok(Arc::clone(policies.others.entry(elsewhere).insert_entry(Arc::new(loaded)).get()))
    }

    /// Whether `loaded` is what [`Guard::policy_for`] would give for this session.
    pub(crate) fn is_in_force(&self, loaded: &LoadedPolicy, session: &SessionRow) -> bool {
        let is_its_own = || match &loaded.elsewhere {
            Some(elsewhere) => session.elsewhere().as_ref() == Some(elsewhere),
            None => loaded.elsewhere_for(session).is_none(),
        };
        !self.follows_applied || (loaded.epoch >= session.policy_epoch && is_its_own())
    }

    /// The policy that is in force now for the guard's own project.
    pub(crate) fn current(&self) -> Result<Arc<LoadedPolicy>> {
        self.policy_for("")
    }

    /// That policy as of the last look at the store.
    pub(crate) fn known(&self) -> Arc<LoadedPolicy> {
        Arc::clone(&self.policies().own)
    }

    /// Another handle on the same guard.
    pub(crate) fn share(&self) -> Self {
        let (store, policies) = (self.store.clone(), Arc::clone(&self.policies));
        Self { store, policies, follows_applied: self.follows_applied }
    }

    pub(crate) fn amended(self, change: impl FnOnce(&mut LoadedPolicy)) -> Self {
        let mut policies = self.policies();
        change(Arc::make_mut(&mut policies.own));
        policies.others.clear();
        drop(policies);
        self
    }

    fn policies(&self) -> MutexGuard<'_, Policies> {
        self.policies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LoadedPolicy {
    /// Where a session's policy is, if someone who knows better has placed it outside this one's.
    fn elsewhere_for(&self, session: &SessionRow) -> Option<Elsewhere> {
        let is_other =
            session.named_policy.is_some() || session.project.as_ref() != Some(&self.project);
        (session.placed_by > self.placed_by && is_other).then(|| session.elsewhere())?
    }
}

impl SessionRow {
    pub(crate) fn elsewhere(&self) -> Option<Elsewhere> {
        Some(Elsewhere { project: self.project.clone()?, named_policy: self.named_policy })
    }
}

/// The store's name for one of the caller's sessions.
pub(crate) fn session_key(caller: &Caller, session: &str) -> Result<String> {
    match session.len() <= MAX_SESSION_BYTES {
        true => Ok(caller.session_key(session)),
        false => Err(Error::TooLong { what: "the session id", limit: MAX_SESSION_BYTES }),
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;

    #[test]
    fn an_implicit_session_ends_after_an_idle_hour() {
        let home = tempfile::tempdir().unwrap();
        let (start, source) = (Timestamp::now(), Source::from_text("version = 1", ".").unwrap());
        let session_after = |minutes| {
            let now = start + SignedDuration::from_mins(minutes);
            let store = Store::open(home.path()).unwrap().with_clock(move || now);
            let caller = Caller { name: "ann".into(), scopes: None };
            Guard::new(store, &source).unwrap().implicit_session(&caller).unwrap()
        };
        let first = session_after(0);
        assert_eq!(session_after(59), first);
        assert_ne!(session_after(61), first);
    }

    /// A server's guard on the built-in policy, and a way to start the session `s` under a named one.
    fn server(home: &std::path::Path) -> (Guard, impl Fn(&str)) {
        let store = Store::open(home).unwrap();
        let source = Source::find(&store, None, home).unwrap();
        let server = Guard::new(store.clone(), &source).unwrap().for_all_projects();
        let file = home.join("named.toml");
        (server, move |tool| {
            std::fs::write(&file, format!("version = 1\n[tools.{tool}]\neffect = 'read'")).unwrap();
            let run = Guard::new(store.clone(), &Source::from_file(&file).unwrap()).unwrap();
            run.place_session("s").unwrap();
        })
    }

    fn allows(guard: &Guard, session: &str, tool: &str) -> bool {
        let call = crate::Call::new(session, tool, crate::json!({}));
        guard.admit(call).unwrap().refusal().is_none()
    }

    #[test]
    fn a_server_follows_a_session_to_the_policy_of_its_next_run() {
        let home = tempfile::tempdir().unwrap();
        let (server, run_allowing) = server(home.path());
        run_allowing("first");
        assert!(allows(&server, "s", "first"));
        // The session ends first, because the tests may run under an agent, which cannot move one.
        server.store.write(Durability::Written, |txn| txn.forget_session("s")).unwrap();
        run_allowing("second");
        assert!(!allows(&server, "s", "first") && allows(&server, "s", "second"));
    }

    #[test]
    fn a_sub_agent_starts_under_its_parents_policy() {
        let home = tempfile::tempdir().unwrap();
        let (server, run_allowing) = server(home.path());
        run_allowing("search");
        server.adopt(&Caller::local(), "child", "s").unwrap();
        assert!(allows(&server, "child", "search") && !allows(&server, "stranger", "search"));
    }
}
