//! One module for each command, or family of commands.

pub mod approvals;
pub mod cache;
pub mod check;
pub mod cost;
pub mod demo;
pub mod doctor;
pub mod eval;
pub mod exec;
pub mod grants;
pub mod init;
pub mod log;
pub mod login;
pub mod mcp;
pub mod pins;
pub mod policy;
pub mod rag;
pub mod run;
pub mod scan;
pub mod serve;
pub mod session;
pub mod switch;
pub mod token;
pub mod trace;
pub mod trial;
pub mod undo;
