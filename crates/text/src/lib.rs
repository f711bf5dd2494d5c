//! Everything that parchin does to text, with no I/O.

pub mod tokens;
