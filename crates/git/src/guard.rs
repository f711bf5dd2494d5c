//! Keeps a writable `.git` from becoming a way out of the sandbox.
//!
//! The person's own git runs outside, so nothing that the agent wrote may be obeyed by it. There
//! are three lines of defence:
//!
//! 1. What git obeys when the sandbox starts is mounted read-only: see [`obeyed`] and [`closed`].
//! 2. Each write is judged before it happens by [`treatment`]. Changes to settings go through
//!    [`apply_config`].
//! 3. What got through is looked at by [`disarm`].
//!
//! Not caught: the moment between a write and `disarm`, and project code that the person's own
//! hooks, aliases or filters choose to run.

mod credentials;
mod disarm;
mod harmless;
mod inside;
mod layout;
mod obeyed;
mod place;
mod sequencer;
mod settings;
mod shown;
mod trusted;

pub use disarm::disarm;
pub use harmless::Leave;
pub use inside::inside_settings;
pub use layout::{Treatment, treatment};
pub use obeyed::{closed, configs, obeyed};
pub use shown::{Refusal, apply_config, shown_config};
pub use trusted::Trusted;

/// Whether `word` is in a space-separated `list`.
fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item == word)
}
