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
    /// A step cannot be recorded, found or taken back.
    #[error("{0}")]
    History(String),
    /// No copy can be kept of this file or folder.
    #[error("{0:?} is too large for undo to keep a copy of it, or cannot be read")]
    TooLarge(PathBuf),
    /// This step's record cannot be read.
    #[error(
        "the record of step {0} is damaged, so it cannot be taken back. `parchin undo --keep {0}` passes over it"
    )]
    Damaged(u64),
    /// These paths have changed since, so nothing was written.
    #[error("nothing was written, because these files have changed since: {}", list(.paths))]
    Conflict {
        /// The paths.
        paths: Vec<PathBuf>,
        /// Whether a person's consent would get past all of them.
        can_force: bool,
    },
    /// The changes to these paths may be someone else's, so nothing was written.
    #[error(
        "nothing was written, because parchin cannot tell whether the step alone changed these files ({0}): {paths}",
        paths = list(.1)
    )]
    Unsure(crate::history::Doubt, Vec<PathBuf>),
    /// These paths cannot be brought back, so nothing was written.
    #[error("nothing was written, because there is no whole copy of these files: {}", list(.0))]
    NoCopy(Vec<PathBuf>),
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
