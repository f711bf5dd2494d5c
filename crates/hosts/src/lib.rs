//! Hooks, installation and policy drafts for the agent programs that parchin guards.

#![expect(missing_docs, reason = "only the `parchin` command uses this crate")]

pub mod clients;
pub mod draft;
pub mod hook;
pub mod install;
