//! Runs real git and `gh` through the shims, against remotes that only the broker can reach.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a failed step of the set-up should fail the test")]

#[path = "broker/fetch.rs"]
mod fetch;
#[path = "broker/forge.rs"]
mod forge;
#[path = "broker/plan.rs"]
mod plan;
#[path = "broker/push.rs"]
mod push;
#[path = "broker/servers.rs"]
mod servers;
#[path = "broker/world.rs"]
mod world;
