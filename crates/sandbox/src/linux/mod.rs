//! What only Linux has: bubblewrap, seccomp, control groups and namespaces.

pub(crate) mod bubblewrap;
mod cgroup;
pub(crate) mod identity;
pub(crate) mod lasting;
pub(crate) mod processes;
mod sampler;
mod seccomp;
pub(crate) mod sys;
pub(crate) mod trap;
