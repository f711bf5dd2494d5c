//! Everything that parchin does to text, with no I/O.

pub mod detect;
pub mod normalise;
pub mod rag;
pub mod sanitise;
pub mod secrets;
pub mod tokens;
