//! Why a command did not run, or why its changes could not be recorded or reversed.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the sandbox itself. A command that fails or hits a limit is an [`Outcome`](crate::Outcome).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The spec asks for something contradictory or unsafe.
    #[error("{0}")]
    Spec(String),
    /// The back end is missing, did not start, or cannot enforce part of the spec.
    #[error("the sandbox cannot start: {cause}. {remedy}")]
    Unavailable {
        /// What went wrong.
        cause: String,
        /// What to do about it.
        remedy: String,
    },
    /// A snapshot cannot be taken, found or used.
    #[error("{0}")]
    History(String),
    /// This workspace has more bytes or files than a snapshot takes.
    #[error(
        "{0:?} is too large to snapshot (over 4 GiB or {1} files): add its large folders to .gitignore, or name a \
         smaller workspace"
    )]
    TooLarge(PathBuf, usize),
    /// These files changed since the run, so nothing was written.
    #[error("nothing was written, because these files have changed since: {}", list(.0))]
    Conflict(Vec<PathBuf>),
    /// This run deleted or moved these paths, which had no copy, so it was not undone.
    #[error("nothing was written, because run {0} deleted or moved what had no copy: {paths}", paths = list(.1))]
    Unsaved(u64, Vec<PathBuf>),
    /// The operating system refused.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn unavailable(cause: impl AsRef<str>, remedy: impl Into<String>) -> Self {
        Self::Unavailable {
            cause: cause.as_ref().trim().trim_end_matches('.').to_owned(),
            remedy: remedy.into(),
        }
    }
}

fn list(paths: &[PathBuf]) -> String {
    let mut names: Vec<_> = paths.iter().take(10).map(|path| format!("{path:?}")).collect();
    if paths.len() > names.len() {
        names.push(format!("and {} more", paths.len() - names.len()));
    }
    names.join(", ")
}

/// Says what was being done when the system refused.
pub(crate) trait Doing<T>: Sized {
    fn doing(self, action: &str) -> Result<T, Error>;
    fn at(self, verb: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.to_owned(), cause: cause.into() })
    }

    fn at(self, verb: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: format!("{verb} {path:?}"), cause: cause.into() })
    }
}
