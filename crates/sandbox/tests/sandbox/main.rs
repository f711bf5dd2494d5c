//! The sandbox, tried for real. Every file and listener that a test aims at is one that it made.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod bubblewrap;
mod history;
mod oversight;
mod rig;
mod table;
