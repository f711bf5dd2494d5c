//! The real binary, needing nothing but Rust. Tests with real clients are in the root's `tests/`.

#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

mod cases {
    mod approvals;
    mod attacks;
    mod check;
    mod demo;
    mod evidence;
    mod flow;
    #[cfg(unix)]
    mod hooks;
    mod init;
    mod injection;
    mod log;
    mod manual;
    mod policy;
    mod proposals;
    mod races;
    mod report;
    mod sandbox;
    pub mod support;
    mod switch;
    mod trial;
}
