//! Which command has said that it is about to change a path, so that the watcher's report can be put down to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parchin_sandbox::watch::Changed;

use super::command::Command;

/// How long the claim of a job in the background lasts after its last attempt.
const LASTS: Duration = Duration::from_secs(2);
/// What the watcher reports this soon after a claim is of that claim's making.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Claims(BTreeMap<PathBuf, Claim>);

struct Claim {
    command: Arc<Command>,
    at: Instant,
    /// Whether the command moved or linked something there.
    is_placed: bool,
    is_being_written: bool,
}

impl Claims {
    /// `command` is about to change `path`.
    pub fn add(&mut self, path: &Path, command: &Arc<Command>, is_placed: bool) {
        let earlier = self.0.get(path).filter(|claim| claim.command.id == command.id);
        let is_placed = is_placed || earlier.is_some_and(|claim| claim.is_placed);
        let (command, at) = (Arc::clone(command), Instant::now());
        self.0.insert(path.into(), Claim { command, at, is_placed, is_being_written: false });
    }

    /// The command that has claimed `path`, or a folder above it.
    pub fn claimant(&self, path: &Path) -> Option<Arc<Command>> {
        path.ancestors().find_map(|it| self.0.get(it)).map(|claim| Arc::clone(&claim.command))
    }

    pub fn is_fresh(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|claim| claim.at.elapsed() < FRESH)
    }

    pub fn was_placed(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|claim| claim.is_placed)
    }

    /// Takes the watcher's report. Where commands make no claims, each change is put down to the one that is `running`.
    pub fn note(&mut self, changed: Changed, running: Option<Arc<Command>>) {
        for (path, is_being_written) in changed {
            running.iter().for_each(|command| self.add(&path, command, true));
            self.0.get_mut(&path).into_iter().for_each(|it| it.is_being_written = is_being_written);
        }
    }

    /// Drops the claims of the commands that have ended. Without `is_thorough`, their jobs keep the recent ones.
    pub fn lapse(&mut self, is_thorough: bool) {
        self.0.retain(|_, claim| {
            let is_recent = claim.is_being_written || claim.at.elapsed() < LASTS;
            claim.command.is_running() || (is_recent && !is_thorough)
        });
    }
}
