//! Coding-agent hooks and installs, through the binary.

mod events;
mod install;
mod pack;
mod rig;
mod tables;
