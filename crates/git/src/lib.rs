//! Lets a sandboxed agent use git without git outside obeying anything that it wrote.
//!
//! This code runs outside the sandbox, with the user's account, on paths that the agent controls.
//! So it never blocks on a pipe, bounds what it reads, and starts git only through [`Git`].

#![cfg(unix)]

#[cfg(feature = "broker")]
pub mod broker;
mod error;
mod files;
pub mod guard;
mod program;
mod repository;

pub use error::Error;
pub use program::Git;
pub use repository::Repository;
