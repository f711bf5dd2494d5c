//! Recording what each command changed, for `parchin undo`, at the cost of the change and not of the project.
//!
//! A command claims a path just before it changes it. What was there is saved at that moment, and what the watcher
//! then reports for the path goes into that command's run.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parchin_sandbox::history::{Differences, History, State, Tracker};
use parchin_sandbox::watch::Changed;

use super::command::{Command, Commands};
use super::files::SUSPICIOUS;

/// How long the claim of a job in the background lasts after its last attempt.
const CLAIM_LASTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Journal {
    trackers: BTreeMap<PathBuf, Tracker>,
    claims: BTreeMap<PathBuf, Claim>,
    /// Paths that have changed and have not been read yet.
    changed: BTreeMap<PathBuf, Unread>,
    /// By workspace and command. The command 0 is whatever else changed files while the sandbox was busy.
    runs: BTreeMap<(PathBuf, u64), Run>,
    has_new_rules: bool,
}

struct Claim {
    command: Arc<Command>,
    at: Instant,
    /// Whether the command moved or linked something there.
    is_placed: bool,
}

#[derive(Default)]
struct Unread {
    is_being_written: bool,
    is_suspicious: bool,
}

#[derive(Default)]
struct Run {
    command: Option<Arc<Command>>,
    id: Option<u64>,
    unsaved: Differences,
}

impl Journal {
    pub fn tracks(&self, root: &Path) -> bool {
        self.trackers.contains_key(root)
    }

    pub fn track(
        &mut self,
        history: &History,
        is_whole: bool,
    ) -> Result<(), parchin_sandbox::Error> {
        self.trackers.insert(history.workspace().into(), history.track(is_whole)?);
        Ok(())
    }

    /// Takes up changed ignore files. Call it between commands.
    pub fn reread_rules(&mut self) {
        if std::mem::take(&mut self.has_new_rules) {
            self.trackers.values_mut().for_each(Tracker::reread_rules);
        }
    }

    /// `command` is about to change `path`.
    pub fn claim(
        &mut self,
        path: &Path,
        command: &Arc<Command>,
        is_removal: bool,
        is_placed: bool,
    ) {
        let earlier = self.claims.get(path).filter(|claim| claim.command.id == command.id);
        let is_placed = is_placed || earlier.is_some_and(|claim| claim.is_placed);
        if earlier.is_none() {
            let was_suspicious = self.changed.get(path).is_some_and(|it| it.is_suspicious);
            self.read(path, is_removal, was_suspicious);
        }
        self.claims.insert(
            path.into(),
            Claim { command: Arc::clone(command), at: Instant::now(), is_placed },
        );
    }

    /// The command that has claimed `path`, or a folder above it.
    pub fn claimant(&self, path: &Path) -> Option<Arc<Command>> {
        path.ancestors().find_map(|it| self.claims.get(it)).map(|claim| Arc::clone(&claim.command))
    }

    pub fn was_just_claimed(&self, path: &Path) -> bool {
        self.claims.get(path).is_some_and(|claim| claim.at.elapsed() < SUSPICIOUS * 4)
    }

    pub fn was_placed(&self, path: &Path) -> bool {
        self.claims.get(path).is_some_and(|claim| claim.is_placed)
    }

    /// Takes the watcher's report. Where commands make no claims, each change is the latest running command's.
    pub fn note(
        &mut self,
        changed: Changed,
        is_suspicious: bool,
        has_claims: bool,
        commands: &Commands,
    ) {
        let running = commands.running().pop().filter(|_| !has_claims);
        for (path, is_being_written) in changed {
            self.has_new_rules |= path.ends_with(".gitignore");
            if let Some(command) = running.clone() {
                self.claims
                    .insert(path.clone(), Claim { command, at: Instant::now(), is_placed: true });
            }
            let unread = self.changed.entry(path).or_default();
            *unread =
                Unread { is_being_written, is_suspicious: is_suspicious || unread.is_suspicious };
        }
    }

    /// Reads what has changed, and saves the runs. Without `is_thorough`, a file that is being written waits.
    pub fn fold(&mut self, is_thorough: bool, commands: &Commands) {
        let due: Vec<_> =
            self.changed.extract_if(.., |_, it| is_thorough || !it.is_being_written).collect();
        // What a folder holds goes first, since another command may have a claim on that.
        for (path, unread) in due.into_iter().rev() {
            let tracker = path.ancestors().find_map(|it| self.trackers.get(it));
            if tracker.is_some_and(Tracker::is_whole) || self.claimant(&path).is_some() {
                self.read(&path, false, unread.is_suspicious);
            }
        }
        for ((root, _), run) in &mut self.runs {
            let (Some(tracker), found) =
                (self.trackers.get(root), std::mem::take(&mut run.unsaved))
            else {
                continue;
            };
            let saved = match &run.command {
                Some(command) => tracker.record(run.id, &command.label, State::Applied, found),
                None if found.destroy() => {
                    tracker.record(run.id, "changes beside a command", State::Meanwhile, found)
                }
                None => continue,
            };
            match saved {
                Ok(id) => run.id = id,
                Err(error) => commands.note(
                    run.command.as_deref(),
                    format!("its changes could not be recorded: {error}"),
                ),
            }
        }
        let changed = &self.changed;
        self.claims.retain(|path, claim| {
            let is_fresh = !is_thorough && claim.at.elapsed() < CLAIM_LASTS;
            claim.command.is_running() || is_fresh || changed.contains_key(path)
        });
    }

    /// The workspace and the number of `command`'s run, if it has changed anything. Later changes make a new run.
    pub fn close(&mut self, command: &Command) -> Option<(PathBuf, u64)> {
        let runs = self.runs.extract_if(.., |(_, id), run| {
            *id == command.id || run.command.as_ref().is_none_or(|it| !it.is_running())
        });
        runs.filter(|((_, id), _)| *id == command.id)
            .filter_map(|((root, _), run)| Some((root, run.id?)))
            .last()
    }

    /// Records how `path` and all under it differ from last time. What is claimed in there is its claimant's doing,
    /// as when `rm -r` has emptied a folder and now claims the folder itself.
    fn read(&mut self, path: &Path, is_leaving: bool, is_suspicious: bool) {
        let below = self.claims.range::<Path, _>((Excluded(path), Unbounded)).map(|it| it.0);
        let below: Vec<_> = below.take_while(|it| it.starts_with(path)).cloned().collect();
        below.iter().rev().for_each(|claimed| self.look(claimed, false, false));
        self.look(path, is_leaving, is_suspicious);
    }

    fn look(&mut self, path: &Path, is_leaving: bool, is_suspicious: bool) {
        let claimant = self.claimant(path);
        let Some(root) = path.ancestors().find(|it| self.trackers.contains_key(*it)) else {
            return;
        };
        let Some(tracker) = self.trackers.get_mut(root) else { return };
        let mut nobodys = Differences::default();
        let found = match claimant {
            None if !is_suspicious || !tracker.is_whole() => &mut nobodys,
            command => {
                let key = (root.to_owned(), command.as_ref().map_or(0, |it| it.id));
                &mut self
                    .runs
                    .entry(key)
                    .or_insert_with(|| Run { command, ..Run::default() })
                    .unsaved
            }
        };
        tracker.look(path, is_leaving, found);
    }
}
