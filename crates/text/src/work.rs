//! A count of the steps that this thread has spent on counting tokens and cutting.
//!
//! Tests read it to show that work grows no faster than its input, which a clock cannot show reliably.

use std::cell::Cell;

thread_local! {
    static STEPS: Cell<u64> = const { Cell::new(0) };
}

/// Notes `steps` more. Reading a byte is one step.
pub fn add(steps: usize) {
    STEPS.set(STEPS.get().wrapping_add(steps as u64));
}

/// The steps that `job` takes.
pub fn of(job: impl FnOnce()) -> u64 {
    let before = STEPS.get();
    job();
    STEPS.get().wrapping_sub(before)
}
