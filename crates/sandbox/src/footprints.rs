//! Where a command may have put a protected name, so that one which a person makes meanwhile is left alone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Workspace;
use crate::oversight::{Answer, Attempt, Overseer, Who};

/// Past this many, the command counts as having been everywhere.
const MAX_PATHS: usize = 200_000;

/// Notes a command's attempts on their way to its overseer.
pub(crate) struct Footprints {
    overseer: Arc<dyn Overseer>,
    workspace: Workspace,
    /// Where the command sees the workspace.
    place: PathBuf,
    /// Below the workspace, the paths that lead through a protected name, and those that something was moved to or from.
    paths: Mutex<BTreeSet<PathBuf>>,
}

impl Footprints {
    pub fn new(overseer: Arc<dyn Overseer>, workspace: Workspace, place: PathBuf) -> Self {
        Self { overseer, workspace, place, paths: Mutex::default() }
    }

    /// Whether the command has changed `path`, something in it, or a folder above it.
    pub fn lead_to(&self, path: &Path) -> bool {
        let paths = self.paths();
        path.ancestors().any(|it| paths.contains(it))
            || paths.range(path.to_owned()..).next().is_some_and(|it| it.starts_with(path))
    }

    /// Tells the overseer of a move that we make on the command's account.
    pub fn report_move(&self, from: &Path, to: &Path) {
        let (from, to) = (self.place.join(from), self.place.join(to));
        self.overseer.answer(Attempt::Rename { from, to, swaps: false }, Who(0));
    }

    fn paths(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.paths.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Overseer for Footprints {
    fn answer(&self, attempt: Attempt, who: Who) -> Answer {
        let is_move = matches!(attempt, Attempt::Rename { .. });
        let is_protected = |path: &Path| {
            path.iter().enumerate().any(|(depth, name)| self.workspace.protects(name, depth == 0))
        };
        let below = attempt.paths().into_iter().filter_map(|it| it.strip_prefix(&self.place).ok());
        for path in below.filter(|it| is_move || is_protected(it)) {
            let mut paths = self.paths();
            let noted = if paths.len() < MAX_PATHS { path.into() } else { PathBuf::new() };
            paths.insert(noted);
        }
        self.overseer.answer(attempt, who)
    }
}
