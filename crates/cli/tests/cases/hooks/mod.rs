//! Coding-agent hooks and installs, through the binary.

#![allow(clippy::panic, reason = "an unexpected reply should fail the test")]

mod built_in;
mod events;
mod install;
mod pack;
mod rig;
mod tables;
mod working_day;
