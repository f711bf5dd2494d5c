//! A command from its start until the last of its processes has ended, and what its author is to be told.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use parchin_core::coding::{Opening, Terms};
use parchin_sandbox::Stopper;
use parchin_sandbox::history::Watched;

use super::approved::Approved;
use super::lock;

/// The most that one command is told of each kind.
const MAX_TOLD: usize = 8;

pub(super) struct Command {
    pub id: u64,
    pub terms: Terms,
    /// What has been opened for it since it started.
    pub approved: Approved,
    /// When it last changed a file that undo follows.
    pub changed: Mutex<Option<Instant>>,
    /// Whether it sees the project read-only.
    pub is_read_only: bool,
    pub stopper: Stopper,
    /// The files that it has opened for writing, if their size is limited.
    pub written: Option<Mutex<BTreeSet<PathBuf>>>,
    /// Where its changes are recorded, if its attempts are reported.
    pub step: Option<Watched>,
    pub is_running: AtomicBool,
    /// What its jobs in the background have been refused. A later command is told of each once.
    pub refused_later: Mutex<Vec<Opening>>,
}

/// What the sandbox has refused or done, and has yet to tell.
#[derive(Default)]
pub(super) struct News {
    /// What a person could open.
    pub refused: Vec<Opening>,
    /// The same, each with a sentence or none. Programs try these in passing, so they count only if the command fails.
    pub missed: Vec<(Opening, String)>,
    /// Whole sentences.
    pub notes: Vec<String>,
}

/// The commands that are running, each with its news. What happens while none runs is kept for the next.
#[derive(Default)]
pub(super) struct Commands(Mutex<(Vec<Running>, News)>);

type Running = (Arc<Command>, News);

impl Command {
    pub fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }

    /// Whether it runs, and its terms include `opening`.
    pub fn has(&self, opening: &Opening) -> bool {
        self.is_running() && self.had(opening)
    }

    /// Whether its terms include `opening`, even if it has ended.
    pub fn had(&self, opening: &Opening) -> bool {
        self.terms.opened.iter().any(|open| open.covers(opening)) || self.approved.use_for(opening)
    }

    /// All that is open for it, besides the session's grants.
    pub fn opened(&self) -> Vec<Opening> {
        [self.terms.opened.clone(), self.approved.all()].concat()
    }
}

impl News {
    pub fn note(&mut self, note: impl Into<String>) {
        add(&mut self.notes, note.into());
    }

    pub fn miss(&mut self, opening: Opening, note: impl Into<String>) {
        add(&mut self.missed, (opening, note.into()));
    }
}

impl Commands {
    pub fn begin(&self, command: &Arc<Command>) {
        lock(&self.0).0.push((Arc::clone(command), News::default()));
    }

    pub fn end(&self, command: &Command) -> News {
        let (running, unclaimed) = &mut *lock(&self.0);
        let at = running.iter().position(|(other, _)| other.id == command.id);
        let mut news = at.map(|at| running.remove(at).1).unwrap_or_default();
        let News { refused, missed, notes } = std::mem::take(unclaimed);
        refused.into_iter().for_each(|it| add(&mut news.refused, it));
        missed.into_iter().for_each(|it| add(&mut news.missed, it));
        notes.into_iter().for_each(|it| add(&mut news.notes, it));
        news
    }

    /// The news so far of a `command` that goes on running.
    pub fn take(&self, command: &Command) -> News {
        let running = &mut lock(&self.0).0;
        let own = running.iter_mut().find(|(other, _)| other.id == command.id);
        own.map(|(_, news)| std::mem::take(news)).unwrap_or_default()
    }

    /// Oldest first.
    pub fn running(&self) -> Vec<Arc<Command>> {
        lock(&self.0).0.iter().map(|(command, _)| Arc::clone(command)).collect()
    }

    pub fn refuse(&self, to: Option<&Command>, opening: Opening) {
        if let Some(mut told) = to.filter(|it| !it.is_running()).map(|it| lock(&it.refused_later)) {
            if told.contains(&opening) {
                return;
            }
            add(&mut told, opening.clone());
        }
        self.tell(to, |news| add(&mut news.refused, opening.clone()));
    }

    pub fn miss(&self, to: Option<&Command>, opening: Opening, note: String) {
        self.tell(to, |news| news.miss(opening.clone(), &note));
    }

    pub fn note(&self, to: Option<&Command>, note: String) {
        self.tell(to, |news| news.note(&note));
    }

    /// Tells `to` if it still runs. With nobody named, any running command may be the cause, so each is told.
    fn tell(&self, to: Option<&Command>, change: impl Fn(&mut News)) {
        let (running, unclaimed) = &mut *lock(&self.0);
        let concerned =
            running.iter_mut().filter(|(command, _)| to.is_none_or(|to| to.id == command.id));
        if concerned.map(|(_, news)| change(news)).count() == 0 {
            change(unclaimed);
        }
    }
}

pub(super) fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_TOLD && !list.contains(&item) {
        list.push(item);
    }
}
