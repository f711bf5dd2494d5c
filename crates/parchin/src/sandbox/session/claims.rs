//! Which command has said that it is about to change a path, so that the watcher's report can be put down to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parchin_sandbox::oversight::Deed;
use parchin_sandbox::watch::Changed;

use super::command::Command;

/// How long a claim lasts after its attempt, once its command has ended or the watcher has reported it.
const LASTS: Duration = Duration::from_secs(2);
/// What the watcher reports this soon after a claim is of that claim's making.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Claims(BTreeMap<PathBuf, Claim>);

struct Claim {
    command: Arc<Command>,
    at: Instant,
    /// Whether the command moved or linked something there that holds nothing of the person's.
    is_placed: bool,
    /// Whether a folder may have arrived there, whose files nobody has claimed.
    brings_more: bool,
    is_reported: bool,
    is_being_written: bool,
}

impl Claim {
    fn covers_what_is_under_it(&self) -> bool {
        self.brings_more && (!self.is_reported || self.at.elapsed() < LASTS)
    }
}

impl Claims {
    /// `command` is about to change `path`.
    pub fn add(&mut self, deed: Deed, path: &Path, command: &Arc<Command>, is_placed: bool) {
        let earlier = self.0.get(path);
        let claim = Claim {
            command: Arc::clone(command),
            at: Instant::now(),
            is_placed: is_placed
                || earlier.is_some_and(|it| it.is_placed && it.command.id == command.id),
            brings_more: deed == Deed::Place || earlier.is_some_and(Claim::covers_what_is_under_it),
            is_reported: false,
            is_being_written: deed == Deed::Write,
        };
        self.0.insert(path.into(), claim);
    }

    /// The command that has claimed `path`, or has just moved a folder above it into place.
    pub fn claimant(&self, path: &Path) -> Option<Arc<Command>> {
        let mut above = path.ancestors().skip(1).filter_map(|it| self.0.get(it));
        let claim = self.0.get(path).or_else(|| above.find(|it| it.covers_what_is_under_it()));
        claim.map(|claim| Arc::clone(&claim.command))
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
            running.iter().for_each(|command| self.add(Deed::Place, &path, command, true));
            if let Some(claim) = self.0.get_mut(&path) {
                (claim.is_reported, claim.is_being_written) = (true, is_being_written);
            }
        }
    }

    /// Drops the claims of the commands that have ended. With `spares_jobs`, their jobs keep the recent ones.
    pub fn lapse(&mut self, spares_jobs: bool) {
        self.0.retain(|_, claim| {
            let is_recent = claim.is_being_written || claim.at.elapsed() < LASTS;
            claim.command.is_running() || (is_recent && spares_jobs)
        });
    }

    /// Drops the claims of a command whose last process has ended.
    pub fn forget(&mut self, command: &Command) {
        self.0.retain(|_, claim| claim.command.id != command.id);
    }
}
