//! Evaluations of an agent and of parchin's defences, and the page that reports them.

pub mod attacks;
pub mod layers;
mod markup;
pub mod report;
pub mod saved;
