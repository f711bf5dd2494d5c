//! Changing a client's files, so that the guard is in its path.

pub mod document;
pub mod hooks;
pub mod models;
pub mod plan;
pub mod servers;

pub use hooks::hook_files;
pub use servers::is_behind_gateway;
