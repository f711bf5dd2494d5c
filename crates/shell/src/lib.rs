//! Works out what a shell command or a patch would read, write and run. No I/O and no policy.
//!
//! [`analyse`] parses a command line and lists its [`Act`]s, for three uses: to prove that a line
//! only reads, to foresee what it will need from outside a sandbox, and to spot destructive commands
//! and plain attempts on secrets. Only the proof must be sound. The rest is a best effort, which
//! would rather miss a need than raise a needless question.
//!
//! The list is complete only if no act in it has a [`Step`]: whatever is not understood, from an
//! unknown program to an unknown option, is opaque. Reading goes on past such a part.
//!
//! A program is known by its name, which [`Act::Program`] hands to the caller to check. An alias or
//! a function from the user's own start-up files is not seen.

mod act;
mod address;
mod glob;
mod options;
mod own_commands;
pub mod patch;
mod programs;
mod script;
#[cfg(test)]
mod tests;
mod word;

use std::path::Path;

pub use act::{Act, Outside, Query, Search, Step};
pub use own_commands::Audience;

/// The longest command that is read. A confined command must fit into one argument of a process.
pub const MAX_BYTES: usize = 100 * 1024;

/// The look-ups that reading a command needs.
pub trait Files {
    /// The folder that `~` stands for.
    fn home(&self) -> Option<&Path>;
    /// The names in a folder; none if it cannot be read, and `None` if one is not Unicode.
    fn list(&self, folder: &Path) -> Option<Vec<String>>;
    /// Whether there is anything at `path`.
    fn exists(&self, path: &Path) -> bool;
    /// Whether `path` leads to a folder that can be entered.
    fn is_folder(&self, path: &Path) -> bool;
}

/// What `command` would do if bash or zsh ran it in `folder`, in order and without repeats.
pub fn analyse(command: &str, folder: &Path, files: &dyn Files) -> Vec<Act> {
    let mut walk = script::Walk::new(files, folder);
    walk.script(command, &[folder.to_owned()]);
    walk.finish()
}

/// Whether the shell may be in another folder after `command`. It errs towards yes.
pub fn changes_folder(command: &str) -> bool {
    let bare = command.replace("\\\n", "").replace(['\\', '\'', '"'], "");
    let mut words = bare.split(|c: char| c.is_whitespace() || ";&|(){}<>`=".contains(c));
    // A dot is the shell's `source` only where a command starts.
    let is_sourced = |part: &str| {
        let is_keyword =
            |word: &&str| options::among("! builtin command do elif else if then", word);
        part.split_whitespace().find(|word| !is_keyword(word)) == Some(".")
    };
    words.any(|word| options::among("cd chdir eval popd pushd source", word))
        || bare.split(['\n', ';', '&', '|', '{', ')']).any(is_sourced)
}

/// `text` as one word of a shell command.
pub fn quote(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@+,".contains(&byte);
    match !text.is_empty() && text.bytes().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
