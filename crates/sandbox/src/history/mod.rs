//! The steps that have changed a workspace, so that they can be shown and taken back.
//!
//! One rule holds throughout: before a step changes anything that cannot be made again, there is a copy of it, or the
//! step is told that there is none and must not go on. A [`Recording`] makes the copies, a [`Step`] is what it leaves,
//! and an undo is itself a step. No secret file is ever copied.

mod content;
mod copies;
mod diff;
mod git;
mod plan;
mod prepare;
mod prune;
mod reader;
mod record;
mod recorder;
mod recording;
mod restore;
mod scope;
mod step;
mod timeline;
mod undo;
mod upgrade;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::de::DeserializeOwned;

pub use self::content::Change;
use self::copies::Copies;
pub use self::prepare::Preparation;
use self::reader::Known;
use self::record::Entry;
pub use self::recorder::{Recorder, Settled, Watched};
pub use self::recording::{Claim, Recording};
pub use self::scope::is_rebuilt;
use self::step::Kind;
pub use self::step::{Doubt, Origin, State, Step, Turn};
pub use self::timeline::{Selection, Span};
pub use self::undo::{Consent, Undone};
use crate::error::Doing;
use crate::platform::private_folder;
use crate::{Error, Workspace, layout};

/// How much of a prompt is kept, in characters.
const MAX_PROMPT: usize = 200;

/// The recorded steps of one workspace.
#[derive(Clone)]
pub struct History {
    folder: PathBuf,
    workspace: Workspace,
    /// The git folder that the workspace shares, if it is a linked work tree.
    common_git: Option<PathBuf>,
    hidden: Vec<PathBuf>,
    room: Room,
    copies: Copies,
    known: Arc<Mutex<Known>>,
    tracked: Arc<scope::Tracked>,
}

/// How many bytes a history may take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// For all its steps. One step may take half of it for what it finds, and a quarter for what it leaves.
    pub all: u64,
    /// For one file.
    pub file: u64,
}

impl History {
    /// Opens the history of `workspace`, kept under `store` within `room`. What lies under `hide` is not recorded.
    pub fn open(
        store: &Path,
        workspace: &Workspace,
        hide: &[PathBuf],
        room: Room,
    ) -> Result<Self, Error> {
        let path = workspace.path.canonicalize().at("use the workspace", &workspace.path)?;
        let folder = store.join(name_for(&path));
        // The last of these shows that the others are there.
        if !folder.join("workspace").exists() {
            for part in ["objects", "open", "steps", "turns"] {
                private_folder(&folder.join(part))?;
            }
            write_whole(&folder.join("workspace"), &encode(&path.clone().into_os_string()))?;
        }
        let folder = folder.canonicalize().at("open", &folder)?;
        let mut hidden = layout::resolved(hide);
        hidden.extend(folder.parent().map(Path::to_owned));
        let history = Self {
            copies: Copies(folder.join("objects")),
            common_git: layout::linked_repository(&path),
            workspace: Workspace { path, ..workspace.clone() },
            folder,
            hidden,
            room,
            known: Arc::default(),
            tracked: Arc::default(),
        };
        history.upgrade().map(|()| history)
    }

    /// Whether opening the history of `workspace` would rewrite it in today's format.
    pub fn is_outdated(store: &Path, workspace: &Path) -> bool {
        store.join(name_for(workspace)).join("runs").exists()
    }

    /// Whether `workspace`, which has no link in it, has a history under `store`.
    pub fn exists(store: &Path, workspace: &Path) -> bool {
        store.join(name_for(workspace)).exists()
    }

    /// The workspaces that have a history under `store`.
    pub fn workspaces(store: &Path) -> Vec<PathBuf> {
        let folders = fs::read_dir(store).into_iter().flatten().flatten();
        folders
            .filter_map(|it| read_whole::<OsString>(&it.path().join("workspace")))
            .map(PathBuf::from)
            .collect()
    }

    /// The workspace's folder.
    pub fn workspace(&self) -> &Path {
        &self.workspace.path
    }

    /// Notes a person's prompt, under which the next steps of `session` are listed.
    pub fn begin_turn(&self, session: &str, prompt: &str) -> Result<(), Error> {
        let turn =
            Turn { time: SystemTime::now(), prompt: prompt.chars().take(MAX_PROMPT).collect() };
        write_whole(&self.folder.join("turns").join(name_for(session)), &encode(&turn))
    }

    /// Begins a step that claims each path before it changes it.
    pub fn begin(&self, label: &str, session: Option<&str>) -> Recording {
        Recording::new(self, self.origin(label, session, Kind::Watched))
    }

    /// Begins a step that cannot say what it will change, with a snapshot of the whole workspace. Nothing tells its
    /// changes from anyone else's. What is [too large](Recording::too_large_files) has no copy.
    pub fn begin_unwatched(&self, label: &str, session: Option<&str>) -> Result<Recording, Error> {
        layout::shown_path(&self.workspace.path, "workspace", &[])?;
        self.load_known();
        let mut recording = Recording::new(self, self.origin(label, session, Kind::Unwatched));
        recording.claim(&self.workspace.path, Claim::Replace, &|_| true)?;
        self.save_known().map(|()| recording)
    }

    /// Leaves a step open, for another process to [take up](Self::resume) once the `call` of `session` has run.
    pub fn suspend(&self, recording: Recording, session: &str, call: &str) -> Result<(), Error> {
        let Some(id) = recording.id() else { return Ok(()) };
        self.count(recording.uncounted())?;
        write_whole(&self.suspended(session, call), &encode(&id))
    }

    /// Takes up the step that was left open for this call, if one was.
    pub fn resume(&self, session: &str, call: &str) -> Result<Option<Recording>, Error> {
        self.resume_from(&self.suspended(session, call))
    }

    /// Closes the steps of `session` that nobody has taken up, since their calls were declined or cut off.
    pub fn close_suspended(&self, session: &str) -> Result<(), Error> {
        for note in self.all_suspended(session)? {
            if let Some(mut recording) = self.resume_from(&note)? {
                recording.doubt_all(Doubt::CutOff);
                recording.finish()?;
            }
        }
        Ok(())
    }

    /// Drops the step that an earlier door left open for the very call that `recording` is about to record.
    pub fn take_over(&self, recording: &Recording) -> Result<(), Error> {
        let Origin { session: Some(session), label, .. } = recording.origin() else {
            return Ok(());
        };
        let twin = |note: PathBuf| {
            let step = self.record(read_whole(&note)?).ok()?;
            (step.origin.label == *label && fs::remove_file(note).is_ok()).then_some(step.id)
        };
        self.all_suspended(session)?.into_iter().find_map(twin).inspect(|id| self.forget(*id));
        Ok(())
    }

    fn all_suspended(&self, session: &str) -> Result<Vec<PathBuf>, Error> {
        let (folder, start) = (self.folder.join("open"), name_for(session));
        let notes = fs::read_dir(&folder).at("read", &folder)?.flatten();
        let own =
            notes.filter(|it| it.file_name().as_encoded_bytes().starts_with(start.as_bytes()));
        Ok(own.map(|it| it.path()).collect())
    }

    fn suspended(&self, session: &str, call: &str) -> PathBuf {
        self.folder.join("open").join(name_for(session) + &name_for(call))
    }

    fn resume_from(&self, note: &Path) -> Result<Option<Recording>, Error> {
        let id = read_whole(note).filter(|_| fs::remove_file(note).is_ok());
        let Some(step) = id.and_then(|id| self.record(id).ok()) else { return Ok(None) };
        let path = self.record_path(step.id);
        let file = File::options().append(true).open(&path).and_then(locked).at("open", &path)?;
        if step.origin.kind == Kind::Unwatched {
            self.load_known();
        }
        Ok(Some(Recording::resume(self, step, file)))
    }

    fn origin(&self, label: &str, session: Option<&str>, kind: Kind) -> Origin {
        let turn = session.and_then(|it| read_whole(&self.folder.join("turns").join(name_for(it))));
        Origin { session: session.map(String::from), turn, ..Origin::new(label, kind) }
    }

    /// How records name `path`.
    fn relative(&self, path: &Path) -> OsString {
        path.strip_prefix(&self.workspace.path).unwrap_or(path).into()
    }

    fn locate(&self, path: &OsStr) -> PathBuf {
        self.workspace.path.join(path).components().collect()
    }

    /// The numbers of the records, in rising order.
    fn ids(&self) -> Result<Vec<u64>, Error> {
        numbered(&self.folder.join("steps"))
    }

    fn record_path(&self, id: u64) -> PathBuf {
        self.folder.join("steps").join(id.to_string())
    }

    /// Makes the next record, with its first `entries`. It counts as live until the file is closed.
    fn create(&self, entries: &[Entry]) -> Result<(u64, File), Error> {
        let (folder, mut id) =
            (self.folder.join("steps"), self.ids()?.last().map_or(1, |last| last + 1));
        let mut create = || {
            let mut draft = tempfile::Builder::new().append(true).tempfile_in(&folder)?;
            draft.as_file().lock()?;
            record::append(draft.as_file(), entries)?;
            loop {
                match draft.persist_noclobber(self.record_path(id)) {
                    Ok(file) => return Ok((id, file)),
                    Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => {
                        (draft, id) = (taken.file, id + 1)
                    }
                    Err(failure) => return Err(failure.error),
                }
            }
        };
        create().at("record a step in", &folder)
    }

    /// A step as its record alone tells it.
    fn record(&self, id: u64) -> Result<Step, Error> {
        let path = self.record_path(id);
        // First, so that a step which ends in between is not taken for one that was cut off.
        let is_live = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
        match record::read(&path).and_then(|entries| Step::read(id, entries)) {
            Some(step) => Ok(Step { is_live, ..step }),
            None if path.exists() => Err(Error::Damaged(id)),
            None => Err(Error::History(format!(
                "no step {id} is on record for {:?}",
                self.workspace.path
            ))),
        }
    }

    fn save(&self, step: &Step) -> Result<(), Error> {
        let path = self.record_path(step.id);
        write_whole(&path, &record::encode(&step.entries()).at("write", &path)?)
    }

    fn forget(&self, id: u64) {
        let _ = fs::remove_file(self.record_path(id));
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the last snapshot read. It only saves work, so a file that cannot be read is as good as none.
    fn saved_known(&self) -> Known {
        read_whole(&self.folder.join("known")).unwrap_or_default()
    }

    fn load_known(&self) {
        *self.known() = self.saved_known();
    }

    /// Saves what has been read of the files that are still there.
    fn save_known(&self) -> Result<(), Error> {
        let mut known = self.known();
        known.retain(|path, _| Path::new(path).exists());
        write_whole(&self.folder.join("known"), &encode(&*known))
    }

    /// Held while copies are made and named, so that none is dropped in between.
    fn lock_shared(&self) -> Result<File, Error> {
        self.lock_file("lock")
            .and_then(|file| file.lock_shared().at("lock", &self.folder).map(|()| file))
    }

    /// Waits until no other process holds the lock called `name`.
    fn lock(&self, name: &str) -> Result<File, Error> {
        self.lock_file(name).and_then(|file| locked(file).at("lock", &self.folder))
    }

    fn lock_file(&self, name: &str) -> Result<File, Error> {
        File::options()
            .append(true)
            .create(true)
            .open(self.folder.join(name))
            .at("write in", &self.folder)
    }
}

/// Removes a folder, even one in which a command left folders that cannot be written.
pub fn remove_tree(path: &Path) {
    if fs::remove_dir_all(path).is_err() && path.exists() && cfg!(unix) {
        let _ = std::process::Command::new("/bin/chmod").args(["-R", "u+rwx"]).arg(path).output();
        let _ = fs::remove_dir_all(path);
    }
}

fn locked(file: File) -> io::Result<File> {
    file.lock().map(|()| file)
}

fn name_for(text: impl AsRef<OsStr>) -> String {
    blake3::hash(text.as_ref().as_encoded_bytes()).to_hex()[..32].into()
}

/// The numbers that files in `folder` are called by, in rising order.
fn numbered(folder: &Path) -> Result<Vec<u64>, Error> {
    let entries = fs::read_dir(folder).at("read", folder)?.flatten();
    let mut ids: Vec<u64> =
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    Ok(ids)
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap_or_default()
}

fn read_whole<T: DeserializeOwned>(path: &Path) -> Option<T> {
    postcard::from_bytes(&fs::read(path).ok()?).ok()
}

fn write_whole(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at("write", path)?;
    file.write_all(bytes).at("write", path)?;
    file.persist(path).map(drop).at("write", path)
}
