//! One module for each command, or family of commands.

pub mod approvals;
pub mod check;
pub mod demo;
pub mod log;
pub mod mcp;
pub mod policy;
pub mod session;
