//! Keeps one command from moving a file under another's path, between the overseer's answer and the change.
//!
//! A command's own calls are answered one at a time, but each command has its own thread. No lock is held while an
//! overseer answers, since that may take long. Instead, a change whose paths have been moved meanwhile is asked about
//! again.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

/// How many paths are remembered. A change that has missed more of them is asked about again.
const REMEMBERED: usize = 1024;

/// The paths that this process's commands have renamed or linked.
static MOVES: RwLock<Moves> = RwLock::new(Moves { count: 0, latest: VecDeque::new() });

struct Moves {
    count: usize,
    /// The newest comes first.
    latest: VecDeque<PathBuf>,
}

/// How many paths have been moved so far.
pub(super) fn count() -> usize {
    MOVES.read().unwrap_or_else(PoisonError::into_inner).count
}

/// Makes a `change` to `paths`, unless a move has touched them since there had been `count`. If the change itself
/// `is_move`, no other is made at the same time.
pub(super) fn unless_moved<T>(
    count: usize,
    paths: &[PathBuf],
    is_move: bool,
    change: impl FnOnce() -> io::Result<T>,
) -> Option<io::Result<T>> {
    if !is_move {
        let moves = MOVES.read().unwrap_or_else(PoisonError::into_inner);
        return (!moves.touch(count, paths)).then(change);
    }
    let mut moves = MOVES.write().unwrap_or_else(PoisonError::into_inner);
    let result = (!moves.touch(count, paths)).then(change)?;
    if result.is_ok() {
        moves.count = moves.count.wrapping_add(paths.len());
        paths.iter().for_each(|path| moves.latest.push_front(path.clone()));
        moves.latest.truncate(REMEMBERED);
    }
    Some(result)
}

impl Moves {
    fn touch(&self, count: usize, paths: &[PathBuf]) -> bool {
        let new = self.count.wrapping_sub(count);
        let touches =
            |moved: &PathBuf| paths.iter().any(|it| it.starts_with(moved) || moved.starts_with(it));
        new > self.latest.len() || self.latest.iter().take(new).any(touches)
    }
}
