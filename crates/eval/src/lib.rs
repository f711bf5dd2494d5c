//! Evaluations of parchin's defences. They run the real guard, and do no I/O of their own.

pub mod layers;
