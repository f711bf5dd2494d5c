//! Evaluations of an agent and of parchin's defences, and the page that reports them.

pub mod attacks;
pub mod cases;
pub mod layers;
mod markup;
pub mod report;
mod routing;
pub mod run;
pub mod saved;
