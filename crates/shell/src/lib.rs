//! Works out what a shell command or a patch would read, write and run. No I/O and no policy.
//!
//! [`analyse`] parses a command line and lists its [`Act`]s. The list is complete only if it has no
//! [`Act::Opaque`] and no [`Act::Outside`]: whatever is not understood, from an unknown program to an
//! unknown option, is opaque. Reading goes on past such a part, so that a plain attempt on a secret
//! file can be named, but what is found there is a best effort.
//!
//! A program is known by its name. An alias or a function from the user's own start-up files, or
//! another program of that name on the `PATH`, is not seen.

mod glob;
mod options;
pub mod patch;
mod programs;
mod script;
mod word;

use std::path::{Path, PathBuf};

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

/// One thing that a command does. Paths are absolute, with their links and `..` as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Act {
    /// It reads a file that it names.
    Read(PathBuf),
    /// It reads a file that a pattern happened to match.
    Sweep(PathBuf),
    /// It has a pattern, whose matches were looked up before any part of it ran.
    Expand,
    /// It reads the files under a folder.
    Search(Search),
    /// It runs git, which obeys the settings of whichever repository it finds from this folder.
    Repository(PathBuf),
    /// It shows content out of git's objects.
    History(Query),
    /// It shows content of the files that git tracks, as they are in the working tree.
    Tracked(Query),
    /// It creates or changes a file.
    Write(PathBuf),
    /// It removes or replaces a file, or a folder with all that is in it.
    Remove(PathBuf),
    /// It calls `apply_patch`, which only the host has.
    Patch,
    /// It destroys work in a way that is known, and described here.
    Destroy(&'static str),
    /// It does something that cannot be told from its text.
    Opaque(Step),
    /// It needs something that a sandbox withholds.
    Outside(Need, Step),
    /// It gives an existing file to a program that may do anything with it.
    Mention(PathBuf),
    /// It runs a command of parchin's that is for the operator.
    Operator,
}

/// A part of a command line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// A program's name, or a few words on a piece of syntax.
    pub what: String,
    /// The leading words by which a person could allow commands like it, such as `git push origin`.
    /// There are none if the rest of the command could make it do anything at all.
    pub prefix: Option<String>,
}

/// What a sandbox withholds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// A package registry.
    Registry,
    /// Any other host, usually with the user's credentials.
    Network,
    /// Writing in `.git`.
    Git,
    /// The machine's other processes, services or settings.
    Machine,
    /// Content in git's objects whose file cannot be told. A sandbox does not mask those.
    Objects,
}

/// A walk through a folder by a program that reads what it finds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Search {
    /// Where it starts.
    pub root: PathBuf,
    /// The folder that `globs` are relative to.
    pub from: PathBuf,
    /// Whether it reads names that start with a dot.
    pub hidden: bool,
    /// Whether it reads what `.gitignore` and the like leave out.
    pub ignored: bool,
    /// Whether it follows links.
    pub links: bool,
    /// Which files it picks and leaves, as in ripgrep's `--glob`.
    pub globs: Vec<String>,
}

/// A read-only git command that lists, each followed by NUL, the files that another would show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// Where to run it.
    pub folder: PathBuf,
    /// The arguments of `git`.
    pub args: Vec<String>,
}

/// What `command` would do if bash or zsh ran it in `folder`, in order and without repeats.
pub fn analyse(command: &str, folder: &Path, files: &dyn Files) -> Vec<Act> {
    let mut walk = script::Walk::new(files);
    walk.script(command, &[folder.to_owned()]);
    walk.finish()
}

/// `text` as one word of a shell command.
pub fn quote(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@+,".contains(&byte);
    match !text.is_empty() && text.bytes().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Empty;

    impl Files for Empty {
        fn home(&self) -> Option<&Path> {
            None
        }

        fn list(&self, _: &Path) -> Option<Vec<String>> {
            Some(Vec::new())
        }

        fn exists(&self, _: &Path) -> bool {
            false
        }

        fn is_folder(&self, _: &Path) -> bool {
            false
        }
    }

    fn is_understood(command: &str) -> bool {
        !analyse(command, Path::new("/p"), &Empty).iter().any(|act| matches!(act, Act::Opaque(_)))
    }

    #[test]
    fn a_redirection_takes_no_file_from_the_next_line() {
        assert!(is_understood("echo a 2> b\ncat c"));
        for command in ["echo a 2> \n\ncat c", "cat <\ncat c", "cat <<<\ncat c"] {
            assert!(!is_understood(command), "{command:?}");
        }
    }
}
