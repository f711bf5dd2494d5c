//! Sharing a process with Python: its interpreter lock, its threads and its forks.
//!
//! All work runs in [`released`], so no thread waits for the store while it holds the interpreter
//! lock that a gate inside the store's transaction needs.
//!
//! A database connection must not cross a fork: the child would believe that it holds the parent's
//! file locks. So a fork waits until no work is under way and closes every store, and each process
//! opens its own again on demand. Where that is impossible, the child refuses all work. The waiting
//! uses only atomics, because a lock that another thread holds at a fork stays held in the child.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::{InternalError, UsageError};
use crate::shared;

const POLL: Duration = Duration::from_micros(200);
/// How long a fork waits for other threads. One of them may be waiting for the forking thread.
const FORK_PATIENCE: Duration = Duration::from_secs(30);

static WORKING: AtomicUsize = AtomicUsize::new(0);
static HAS_WORKED: AtomicBool = AtomicBool::new(false);
static FORKING: AtomicBool = AtomicBool::new(false);
static UNSOUND: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// More than one while a gate calls back into this module.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Set while this thread holds `FORKING`: whether it has closed the stores.
    static FORK: Cell<Option<bool>> = const { Cell::new(None) };
    static INTERRUPT: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `work` without the interpreter lock. A panic becomes an exception.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    if is_unsound() || FORK.get().is_some() {
        return Err(UsageError::new_err(
            "this process was forked while parchin was at work, or without `os.fork`, so it cannot \
             use parchin. Start it with multiprocessing's `spawn` method, or fork first",
        ));
    }
    let result = py.detach(|| {
        enter();
        let result = catch_unwind(AssertUnwindSafe(work));
        DEPTH.set(DEPTH.get() - 1);
        WORKING.fetch_sub(1, SeqCst);
        result
    });
    let bug = |_| Err(InternalError::new_err("parchin failed inside; please report this as a bug"));
    INTERRUPT.take().map_or_else(|| result.unwrap_or_else(bug), Err)
}

fn enter() {
    HAS_WORKED.store(true, SeqCst);
    let is_nested = DEPTH.replace(DEPTH.get() + 1) > 0;
    WORKING.fetch_add(1, SeqCst);
    while !is_nested && FORKING.load(SeqCst) {
        WORKING.fetch_sub(1, SeqCst);
        std::thread::sleep(POLL);
        WORKING.fetch_add(1, SeqCst);
    }
}

/// Runs a gate. On a thread of the model proxy, [`released`] has not marked the work around it.
pub fn as_gate<T>(gate: impl FnOnce() -> T) -> T {
    let outer = DEPTH.replace(DEPTH.get().max(1));
    let answer = gate();
    DEPTH.set(outer);
    answer
}

/// Whether the work at hand was started by a gate, whose thread holds the store.
pub fn is_in_gate() -> bool {
    DEPTH.get() > 1
}

/// Whether this process has inherited connections and locks that it must not touch.
pub fn is_unsound() -> bool {
    UNSOUND.load(SeqCst)
}

/// Keeps an exception such as `KeyboardInterrupt`, to be raised when the work at hand has ended.
pub fn interrupt(error: PyErr) {
    INTERRUPT.set(Some(error));
}

/// Holds back new work, waits for the rest, and closes every store.
#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    if DEPTH.get() > 0 || is_unsound() || FORK.get().is_some() {
        return;
    }
    py.detach(|| {
        while FORKING.swap(true, SeqCst) {
            std::thread::sleep(POLL);
        }
        let start = Instant::now();
        FORK.set(Some(false));
        while WORKING.load(SeqCst) > 0 {
            if start.elapsed() > FORK_PATIENCE {
                return;
            }
            std::thread::sleep(POLL);
        }
        FORK.set(Some(shared::close_all()));
    });
}

/// Lets work go on, in the parent or in the child.
#[pyfunction]
pub fn after_fork(py: Python<'_>, is_child: bool) -> PyResult<()> {
    let closed = FORK.take();
    if is_child {
        WORKING.store(DEPTH.get(), SeqCst);
        UNSOUND.fetch_or(closed != Some(true) && HAS_WORKED.load(SeqCst), SeqCst);
    }
    if is_child || closed.is_some() {
        FORKING.store(false, SeqCst);
    }
    match (is_child, closed) {
        (true, Some(true)) => shared::leave_proxies(),
        // Merely forking must not count as work, and a process that has done none has no proxy.
        (false, Some(_)) if HAS_WORKED.load(SeqCst) => released(py, shared::resume_proxies)?,
        _ => {}
    }
    Ok(())
}
