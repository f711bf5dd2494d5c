//! Evaluations of an agent and of parchin's defences, and the page that reports them.

pub mod attacks;
pub mod batch;
pub mod cases;
pub mod demo;
pub mod layers;
mod markup;
pub mod report;
mod routing;
pub mod run;
pub mod runner;
pub mod saved;
pub mod scoring;

/// Hears how long work is going.
pub trait Progress {
    /// Hears how far the work has come. It is told often, so the text is made only on demand.
    fn update(&mut self, text: &dyn Fn() -> String);
    /// Hears of something that the user must know now.
    fn warn(&mut self, text: &str);
}
