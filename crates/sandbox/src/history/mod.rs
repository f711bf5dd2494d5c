//! Snapshots of a workspace, so that what a command changed can be shown, applied or undone.
//!
//! A snapshot holds the files that git does not ignore, without secrets and without `.git`, and [spare] copies of
//! ignored ones. Contents are stored once,
//! by digest, and a file whose size and change time are as last seen is not read again. A finished run keeps only
//! its differences. Undoing writes only those paths, refuses if one has changed since, and is itself a run that can
//! be undone.

mod diff;
mod restore;
mod scan;
mod spare;
mod tracker;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use self::scan::{Content, Objects, Snapshot};
pub use self::spare::is_rebuilt;
pub use self::tracker::{Differences, Tracker};
use crate::error::Doing;
use crate::janitor::Janitor;
use crate::platform::private_folder;
use crate::spec::StandIn;
use crate::{Error, Workspace, layout};

/// How many runs are kept at least. Older ones go in batches.
const KEPT: usize = 50;
/// Ignored folders that a command on a copy still needs to read.
const DEPENDENCIES: &[&str] = &["node_modules", ".venv", "venv", "vendor"];

/// The recorded runs of one workspace.
#[derive(Clone)]
pub struct History {
    folder: PathBuf,
    workspace: Workspace,
    objects: Objects,
    hidden: Vec<PathBuf>,
}

/// One command's effect on the workspace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// Its number in this workspace, rising from 1.
    pub id: u64,
    /// What the caller called it.
    pub label: String,
    /// When it began.
    pub time: SystemTime,
    /// Where it stands.
    pub state: State,
    /// What it changed, in the order of the paths.
    pub changes: Vec<Change>,
    /// The paths that it deleted or moved, and that had no copy.
    lost: Vec<OsString>,
    /// Kept until the run has finished.
    before: Option<Snapshot>,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It is still going, or parchin was killed before it could see what changed.
    Unfinished,
    /// It ran on a copy, and its changes have not been applied.
    Prepared,
    /// Its changes are in the workspace.
    Applied,
    /// Its changes were taken back.
    Undone,
    /// It is the undoing of another run.
    Undoing,
    /// Something else made its changes while a command was at work. It is taken back only by its number.
    Meanwhile,
}

/// One path that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    path: OsString,
    before: Option<Content>,
    after: Option<Content>,
}

impl Change {
    /// The path, below the workspace.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// `created`, `deleted` or `modified`.
    pub fn verb(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "modified",
        }
    }
}

impl Run {
    /// Names exactly these changes, so that an approval covers no others.
    pub fn digest(&self) -> String {
        blake3::hash(&postcard::to_stdvec(&self.changes).unwrap_or_default()).to_hex().to_string()
    }
}

/// A run that has begun. Give the command [`Recording::workspace`], then call [`Recording::finish`].
pub struct Recording {
    history: History,
    run: Run,
    copy: Option<(StandIn, Janitor)>,
    /// Locked while the run goes on, which tells it from one whose parchin was killed.
    _alive: File,
}

impl History {
    /// Opens the history of `workspace`, kept under `store`. What lies under `hide` is never recorded.
    pub fn open(store: &Path, workspace: &Workspace, hide: &[PathBuf]) -> Result<Self, Error> {
        let mut hidden = layout::resolved(hide);
        let path = workspace.path.canonicalize().at("use the workspace", &workspace.path)?;
        let folder = store.join(&blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..32]);
        for part in ["objects", "runs"] {
            private_folder(&folder.join(part))?;
        }
        let folder = folder.canonicalize().at("open", &folder)?;
        hidden
            .extend(folder.parent().map(Path::to_owned).into_iter().chain(crate::platform::home()));
        let objects = Objects(folder.join("objects"));
        Ok(Self { folder, workspace: Workspace { path, ..workspace.clone() }, objects, hidden })
    }

    /// Snapshots the workspace before a command that works in it directly.
    pub fn record(&self, label: &str) -> Result<Recording, Error> {
        layout::shown_path(&self.workspace.path, "workspace", &[])?;
        let _lock = self.lock()?;
        self.prune()?;
        let run = self.new_run(label, State::Unfinished, Vec::new(), Some(self.snapshot()?))?;
        let alive = File::create(self.run_path(run.id).with_extension("alive"))
            .at("write in", &self.folder)?;
        alive.lock().at("lock a file in", &self.folder)?;
        Ok(Recording { history: self.clone(), run, copy: None, _alive: alive })
    }

    /// Copies the workspace for a command whose changes are to be reviewed first.
    pub fn prepare(&self, label: &str) -> Result<Recording, Error> {
        let mut recording = self.record(label)?;
        let _lock = self.lock()?;
        recording.run.state = State::Prepared;
        self.save(&recording.run)?;
        let copy = self.run_path(recording.run.id).with_extension("copy");
        let janitor = Janitor::removing(&[&copy])?;
        let before = recording.run.before.clone().unwrap_or_default();
        let is_borrowed = |path: &&OsString| {
            let name = Path::new(path).file_name().unwrap_or_default();
            let wanted = self.workspace.protects(name, name == path.as_os_str())
                || name == ".git"
                || DEPENDENCIES.iter().any(|it| name == *it);
            wanted
                && self
                    .workspace
                    .path
                    .join(path)
                    .symlink_metadata()
                    .is_ok_and(|metadata| !metadata.is_symlink())
        };
        let borrowed: Vec<_> =
            before.left_out.iter().filter(is_borrowed).map(PathBuf::from).collect();
        private_folder(&copy)?;
        recording.copy =
            Some((StandIn { copy: copy.clone(), borrowed: borrowed.clone() }, janitor));
        restore::write(&copy, &Snapshot::default().changes_to(&before), &self.objects)?;
        for path in &borrowed {
            let place = copy.join(path);
            if self.workspace.path.join(path).is_dir() {
                fs::create_dir(&place)
            } else {
                fs::write(&place, "")
            }
            .at("create", &place)?;
        }
        Ok(recording)
    }

    /// The workspace's folder.
    pub fn workspace(&self) -> &Path {
        &self.workspace.path
    }

    /// The recorded runs, newest first.
    pub fn runs(&self) -> Result<Vec<Run>, Error> {
        let _lock = self.lock()?;
        self.ids()?.into_iter().rev().map(|id| self.run(id)).collect()
    }

    /// One recorded run.
    pub fn run(&self, id: u64) -> Result<Run, Error> {
        let path = self.run_path(id);
        if !path.exists() {
            return Err(Error::History(format!(
                "no run {id} is on record for {:?}",
                self.workspace.path
            )));
        }
        postcard::from_bytes(&fs::read(&path).at("read", &path)?)
            .map_err(|_| Error::History(format!("the record {path:?} is damaged: delete it")))
    }

    /// A run's changes as a unified diff, unless that is over `limit` bytes. It is the command's text: escape it before showing it.
    pub fn diff(&self, run: &Run, limit: usize) -> Result<Option<String>, Error> {
        diff::render(&run.changes, &self.objects, limit)
    }

    /// Writes a prepared run's changes to the workspace, unless a file that they touch has changed since.
    pub fn apply(&self, id: u64) -> Result<Run, Error> {
        let _lock = self.lock()?;
        let mut run = self.run(id)?;
        if run.state != State::Prepared || run.before.is_some() {
            return Err(Error::History(format!("run {id} is not waiting to be applied")));
        }
        let changes = restore::rebase(&self.workspace.path, &run.changes, &self.objects, false)?;
        // Saved first, so that a write that fails half-way can be undone.
        run.state = State::Applied;
        self.save(&run)?;
        restore::write(&self.workspace.path, &changes, &self.objects)?;
        Ok(run)
    }

    /// Takes back a run, by default the latest that is still in effect, and returns it with the run that undid it.
    ///
    /// A file that has changed since is a [conflict](Error::Conflict), and one that cannot be brought back is
    /// [an error](Error::Unsaved) too, unless `force` is given.
    pub fn undo(&self, id: Option<u64>, force: bool) -> Result<(Run, Run), Error> {
        let _lock = self.lock()?;
        let mut run = match id {
            Some(id) => self.run(id)?,
            None => self.latest_in_effect()?,
        };
        match run.state {
            State::Applied | State::Undoing | State::Meanwhile => {}
            State::Unfinished if self.is_alive(run.id) => {
                return Err(Error::History(format!(
                    "run {} is still going: wait for it, or end it",
                    run.id
                )));
            }
            State::Unfinished => self.conclude(&mut run, None)?,
            State::Prepared | State::Undone => {
                return Err(Error::History(format!(
                    "the changes of run {} are not in the workspace",
                    run.id
                )));
            }
        }
        let is_missing = |path: &PathBuf| spare::is_gone(&self.workspace.path.join(path));
        let lost: Vec<_> = run.lost.iter().map(PathBuf::from).filter(is_missing).collect();
        // Undoing a move would remove what it made, which may be the only copy.
        if !force && !lost.is_empty() {
            return Err(Error::Unsaved(run.id, lost));
        }
        let reverse = |it: &Change| Change {
            path: it.path.clone(),
            before: it.after.clone(),
            after: it.before.clone(),
        };
        let reversed: Vec<_> = run.changes.iter().map(reverse).collect();
        let changes = restore::rebase(&self.workspace.path, &reversed, &self.objects, force)?;
        let undoing = self.new_run(&format!("undo {}", run.id), State::Undoing, changes, None)?;
        restore::write(&self.workspace.path, &undoing.changes, &self.objects)?;
        run.state = State::Undone;
        self.save(&run)?;
        Ok((run, undoing))
    }

    fn latest_in_effect(&self) -> Result<Run, Error> {
        for id in self.ids()?.into_iter().rev() {
            let run = self.run(id)?;
            if matches!(run.state, State::Applied | State::Unfinished) {
                return Ok(run);
            }
        }
        Err(Error::History(format!("no sandboxed command has changed {:?}", self.workspace.path)))
    }

    fn snapshot(&self) -> Result<Snapshot, Error> {
        let (path, last) = (self.folder.join("index"), self.index());
        let snapshot = scan::scan(self, &self.workspace.path, &last, None)?;
        if snapshot != last {
            write_whole(&path, &snapshot)?;
            // A database that every command changes would otherwise be kept in every state.
            let kept: HashSet<_> = snapshot.spares.digests().collect();
            if last.spares.digests().any(|digest| !kept.contains(&digest)) {
                self.drop_unneeded_contents()?;
            }
        }
        Ok(snapshot)
    }

    /// The last snapshot. It only saves work, so one that cannot be read is as good as none.
    fn index(&self) -> Snapshot {
        fs::read(self.folder.join("index"))
            .ok()
            .and_then(|bytes| postcard::from_bytes(&bytes).ok())
            .unwrap_or_default()
    }

    /// Works out what `run` has done to the workspace, or to its `copy`.
    fn conclude(&self, run: &mut Run, copy: Option<&Path>) -> Result<(), Error> {
        let (before, place) = (run.before.take().unwrap_or_default(), &self.workspace.path);
        run.changes =
            before.changes_to(&scan::scan(self, copy.unwrap_or(place), &before, Some(&before))?);
        if copy.is_none() {
            run.changes.extend(before.spares.deleted(place));
            run.changes.sort_by(|a, b| a.path.cmp(&b.path));
            run.lost = before.spares.lost(place);
        }
        Ok(())
    }

    fn new_run(
        &self,
        label: &str,
        state: State,
        changes: Vec<Change>,
        before: Option<Snapshot>,
    ) -> Result<Run, Error> {
        let id = self.ids()?.last().map_or(1, |last| last + 1);
        let (label, time) = (label.to_owned(), SystemTime::now());
        let run = Run { id, label, time, state, changes, lost: Vec::new(), before };
        self.save(&run).map(|()| run)
    }

    /// Drops the oldest runs, and the contents that only they needed.
    fn prune(&self) -> Result<(), Error> {
        let ids = self.ids()?;
        if ids.len() < KEPT + KEPT / 2 {
            return Ok(());
        }
        ids.into_iter()
            .rev()
            .skip(KEPT)
            .filter(|&id| !self.is_alive(id))
            .for_each(|id| self.forget(id));
        self.drop_unneeded_contents()
    }

    fn drop_unneeded_contents(&self) -> Result<(), Error> {
        if self.in_use()?.try_lock().is_err() {
            return Ok(());
        }
        let mut needed: HashSet<_> = self.index().digests().collect();
        for id in self.ids()? {
            let run = self.run(id)?;
            needed.extend(run.before.iter().flat_map(Snapshot::digests));
            needed.extend(
                run.changes
                    .iter()
                    .flat_map(|it| [&it.before, &it.after])
                    .flatten()
                    .filter_map(Content::digest),
            );
        }
        self.objects.retain(&needed)
    }

    fn forget(&self, id: u64) {
        let path = self.run_path(id);
        remove_tree(&path.with_extension("copy"));
        let _ = fs::remove_file(path.with_extension("alive"));
        let _ = fs::remove_file(path);
    }

    fn is_alive(&self, id: u64) -> bool {
        File::open(self.run_path(id).with_extension("alive"))
            .is_ok_and(|file| file.try_lock().is_err())
    }

    fn ids(&self) -> Result<Vec<u64>, Error> {
        let entries = fs::read_dir(self.folder.join("runs")).at("read", &self.folder)?;
        let mut ids: Vec<u64> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        ids.sort_unstable();
        Ok(ids)
    }

    fn run_path(&self, id: u64) -> PathBuf {
        self.folder.join("runs").join(id.to_string())
    }

    fn save(&self, run: &Run) -> Result<(), Error> {
        write_whole(&self.run_path(run.id), run)
    }

    /// The file that each [`Tracker`] holds a shared lock on.
    fn in_use(&self) -> Result<File, Error> {
        File::create(self.folder.join("in-use")).at("write in", &self.folder)
    }

    fn lock(&self) -> Result<File, Error> {
        let path = self.folder.join("lock");
        File::create(&path).and_then(|file| file.lock().map(|()| file)).at("lock", &path)
    }
}

impl Recording {
    /// The workspace to give to the command.
    pub fn workspace(&self) -> Workspace {
        Workspace {
            stand_in: self.copy.as_ref().map(|(copy, _)| copy.clone()),
            ..self.history.workspace.clone()
        }
    }

    /// Drops the record, for a command that never started.
    pub fn discard(mut self) {
        let _lock = self.history.lock();
        self.history.forget(self.run.id);
        self.copy = None;
    }

    /// Records what the command changed. A run that changed nothing is not kept.
    pub fn finish(mut self) -> Result<Option<Run>, Error> {
        let history = self.history.clone();
        let _lock = history.lock()?;
        let copy = self.copy.as_ref().map(|(stand_in, _)| stand_in.copy.as_path());
        history.conclude(&mut self.run, copy)?;
        if self.run.changes.is_empty() && self.run.lost.is_empty() {
            history.forget(self.run.id);
            // Its number is free again, so nothing under that number is ours to remove later.
            self.copy = None;
            return Ok(None);
        }
        self.run.state = if copy.is_some() { State::Prepared } else { State::Applied };
        history.save(&self.run)?;
        let _ = fs::remove_file(history.run_path(self.run.id).with_extension("alive"));
        Ok(Some(self.run.clone()))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some((stand_in, _)) = &self.copy {
            remove_tree(&stand_in.copy);
        }
    }
}

/// Removes a folder, even one in which a command left folders that cannot be written.
pub fn remove_tree(path: &Path) {
    if fs::remove_dir_all(path).is_err() && path.exists() && cfg!(unix) {
        let _ = std::process::Command::new("/bin/chmod").args(["-R", "u+rwx"]).arg(path).output();
        let _ = fs::remove_dir_all(path);
    }
}

fn write_whole(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let bytes = postcard::to_stdvec(value).map_err(std::io::Error::other).at("write", path)?;
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at("write", path)?;
    file.write_all(&bytes).at("write", path)?;
    file.persist(path).map(drop).at("write", path)
}
