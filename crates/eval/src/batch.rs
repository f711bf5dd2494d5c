//! One-shot cases through OpenAI's Batch API, within the budgets.
//!
//! A job is a saved run. It notes each step before it takes the next, so that any command can be
//! repeated after a crash, and nothing is sent, charged or lost twice.

mod collect;
mod job;
mod submit;

pub use collect::{Collected, collect};
pub use job::{Job, Part};
pub use submit::{Options, Submission};
