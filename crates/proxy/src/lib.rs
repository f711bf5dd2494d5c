//! The model proxy.

pub mod wire;
