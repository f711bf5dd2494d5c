//! Everything that parchin does to text, with no I/O.

pub mod detect;
pub mod edits;
pub mod fingerprint;
pub mod normalise;
pub mod rag;
pub mod registries;
pub mod sanitise;
pub mod secrets;
pub mod settings;
pub mod tokens;
#[doc(hidden)]
pub mod work;

/// Whether `word` is in a space-separated `list`, in any letter case.
fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item.eq_ignore_ascii_case(word))
}
