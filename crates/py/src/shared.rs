//! A guard that can be closed and opened again, as a fork and a new gate both need.
//!
//! The policy's text is read once, so a file that an agent has edited since changes nothing.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use parchin::{Guard, Source, Store};
use pyo3::prelude::*;

use crate::cap::Cap;
use crate::error::{UsageError, failed};
use crate::gate::PythonGate;
use crate::process::{is_in_gate, is_unsound, released};

static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What a Python guard and its permits have in common.
pub struct Shared {
    home: PathBuf,
    /// The database that the environment named when the guard was made.
    url: Option<OsString>,
    pub source: Source,
    pub cap: Cap,
    state: Mutex<State>,
}

struct State {
    gates: Vec<PythonGate>,
    open: Option<Arc<Guard>>,
}

impl Shared {
    /// Opens the store in `home`, or the user's, and loads the policy that `find` gives.
    pub fn new(
        home: Option<PathBuf>,
        find: impl FnOnce(&Store) -> PyResult<Source>,
    ) -> PyResult<Arc<Self>> {
        refuse_in_gate()?;
        let url = std::env::var_os("PARCHIN_STORE").filter(|url| home.is_none() && !url.is_empty());
        let store = home.map_or_else(Store::open_default, Store::open).map_err(failed)?;
        let home = store.home().to_owned();
        let source = find(&store)?;
        let open = Some(Arc::new(Guard::new(store, &source).map_err(failed)?));
        let state = Mutex::new(State { gates: Vec::new(), open });
        let shared = Arc::new(Self { home, url, source, cap: Cap::default(), state });
        let mut all = lock(&ALL);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Ok(shared)
    }

    /// Runs `work` on the guard, without the interpreter lock.
    pub fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Guard) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        released(py, || work(&*self.guard()?))
    }

    /// The guard, opened if need be. Call it only within [`released`].
    pub fn guard(&self) -> PyResult<Arc<Guard>> {
        refuse_in_gate()?;
        let mut state = lock(&self.state);
        if let Some(open) = &state.open {
            return Ok(Arc::clone(open));
        }
        let store = match &self.url {
            Some(url) => Store::connect(&url.to_string_lossy(), &self.home),
            None => Store::open(&self.home),
        };
        let guard = store.and_then(|store| Guard::new(store, &self.source)).map_err(failed)?;
        let guard = state.gates.iter().cloned().fold(guard, |guard, gate| guard.with_gate(gate));
        Ok(Arc::clone(state.open.insert(Arc::new(guard))))
    }

    /// Adds a gate for the calls that start from now on.
    pub fn add_gate(&self, gate: PythonGate) -> PyResult<()> {
        refuse_in_gate()?;
        lock(&self.state).gates.push(gate);
        self.release_store();
        self.cap.retire();
        self.cap.resume(|| self.guard())
    }

    /// Ends the model proxy, and lets go of the store until it is needed again.
    pub fn close(&self) -> PyResult<()> {
        refuse_in_gate()?;
        self.cap.close();
        self.release_store();
        Ok(())
    }

    fn release_store(&self) {
        lock(&self.state).open = None;
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if is_unsound() {
            let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
            std::mem::forget(state.open.take());
            std::mem::forget(std::mem::take(&mut self.cap));
        }
    }
}

/// Closes every guard's store for a fork. False if a model request still uses one.
pub fn close_all() -> bool {
    let mut are_closed = true;
    for shared in all() {
        are_closed &= shared.cap.pause_for_fork();
        shared.release_store();
    }
    are_closed
}

/// In the parent of a fork, serves every capped client again.
pub fn resume_proxies() -> PyResult<()> {
    let resumed: Vec<_> = all().iter().map(|it| it.cap.resume(|| it.guard())).collect();
    resumed.into_iter().collect()
}

/// In the child of a fork, lets go of the ports, which the parent goes on serving.
pub fn leave_proxies() {
    all().iter().for_each(|shared| shared.cap.close());
}

fn all() -> Vec<Arc<Shared>> {
    lock(&ALL).iter().filter_map(Weak::upgrade).collect()
}

/// Nothing that these locks protect is left half changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refuse_in_gate() -> PyResult<()> {
    match is_in_gate() {
        true => Err(UsageError::new_err(
            "a gate runs inside the store's transaction, so it cannot use a guard or a guarded \
             tool. Decide from the call that it is given",
        )),
        false => Ok(()),
    }
}
