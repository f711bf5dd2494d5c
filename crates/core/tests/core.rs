//! The pure core, through its public interface.

#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

mod cases {
    mod cutting;
    mod gates;
    mod meaning;
    mod policies;
    mod proposals;
}
