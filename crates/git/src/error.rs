//! Why a question about a repository could not be answered. No message holds a file's content.

use std::io;
use std::path::{Path, PathBuf};

/// A failure to read a repository's files or to run git on them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot use {}: {source}. Check that it is an ordinary file that you may change.", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// git could not be started, took too long or printed too much.
    #[error("cannot run git: {0}. Check that `git --version` works.")]
    Program(#[source] io::Error),
    /// git could not read or change a file of settings.
    #[error("git cannot read the settings in {}. `git config --list --file` shows the line to correct.", .0.display())]
    Settings(PathBuf),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}
