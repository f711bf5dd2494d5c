//! The hosts: programs that run an agent, such as Codex or Cursor. The command line calls them clients.
//!
//! All that is particular to a host is in its own file under `hosts/`, as one [`Host`] value. The
//! other modules do one job for every host, and never test a host's name.

mod configs;
pub mod doctor;
mod document;
mod draft;
pub mod hook;
mod hook_groups;
mod hosts;
pub mod init;
pub mod install;
pub mod launch;
mod routing;
#[cfg(unix)]
pub mod suggest;

pub use hosts::{HOSTS, Host};
