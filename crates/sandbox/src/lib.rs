//! A confinement spec in, a confined process out.
//!
//! No parser can tell what a build or a script will do, so it runs where it can do little: a read-only system, one
//! writable workspace, no inherited variables, no network, no privileges, and [`Limits`]. A [`Spec`] says all of
//! that once, and either [`Backend`] enforces it. What a back end cannot enforce is an [`Error`]; nothing ever falls
//! back to the host.
//!
//! ```no_run
//! use parchin_sandbox::{Ending, Spec, Workspace};
//!
//! let mut spec = Spec::new(["cargo", "test"]);
//! spec.workspace = Some(Workspace::new("."));
//! let outcome = parchin_sandbox::start(spec)?.relay(std::io::empty(), std::io::stdout(), std::io::stderr())?;
//! assert_eq!(outcome.ending, Ending::Exited(0));
//! # Ok::<(), parchin_sandbox::Error>(())
//! ```
//!
//! This crate knows no policy: the caller says which files are secret and which addresses may be reached.
//! A [`lasting`] sandbox runs many commands, as a coding agent's session needs.
//! [`history`] records what commands change, so that it can be reviewed and taken back.
//!
//! The sandbox shares the host's kernel, so it does not stop a kernel exploit.

mod container;
mod egress;
mod error;
mod footprints;
pub mod history;
mod janitor;
#[cfg(unix)]
pub mod lasting;
mod layout;
#[cfg(target_os = "linux")]
mod linux;
pub mod oversight;
mod platform;
mod probe;
mod running;
mod spec;
mod sweep;
pub mod toolchains;
mod usage;
pub mod watch;

pub use egress::{Egress, EgressDecision, HostRule, Upstream};
pub use error::Error;
pub use history::remove_tree;
pub use janitor::Janitor;
pub use layout::shown_path;
pub use platform::{
    find_tool, is_dependency, may_be_planted, private_folder, system_program, trusted_path,
};
pub use probe::{Probe, probe, probe_lasting};
pub use running::{Command, Ending, Enforcement, Outcome, Pipes, Running, Stopper, serve, start};
pub use spec::{Backend, Container, Limit, Limits, PROTECTED, SecretTest, Spec, Workspace};
