//! OpenAI's Batch API: the lines that go in and come out, and the calls that carry them.
//!
//! It translates, and keeps no books. No call is ever repeated, since a batch that is created twice
//! is billed twice.

mod client;
mod lines;

pub use client::{Client, Counts, Error, Remote};
pub use lines::{Line, Outcome, read_result, split};
