//! Runs as they are kept: one folder each under `$PARCHIN_HOME/evals`, which only the user can read.
//!
//! A folder holds `run.json`, and whatever else its kind of run keeps beside it. Files are replaced
//! whole, so a reader never sees half of one. A run in another version of the format is an error,
//! and is never guessed at.

mod summary;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub(crate) use summary::signed;
pub use summary::{Accuracy, Cascade, Combination, Rate, Summary};

const VERSION: u32 = 1;
const RUN_FILE: &str = "run.json";

/// The figures of one kind of run.
pub trait Figures: Serialize + DeserializeOwned {
    /// One word in lower case, with which the ids of such runs start.
    const KIND: &'static str;
}

/// One run of an evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run<T> {
    version: u32,
    /// Its name, such as `run-20260301-093000-4f2a`.
    pub id: String,
    /// When it began.
    pub at: Timestamp,
    /// The folder in which it was started.
    pub folder: String,
    /// The agent that was measured.
    pub agent: String,
    /// A digest of its cases. Runs with the same one can be compared.
    pub case_set: String,
    /// Whether a script stood in for the model.
    pub simulated: bool,
    /// How its requests were sent.
    pub mode: Mode,
    /// The digest of the policy that its agent ran under, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_version: Option<String>,
    /// What it measured.
    pub figures: T,
}

/// How a run's requests were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Each was answered at once.
    Sync,
    /// Through a provider's Batch API.
    Batch,
}

impl<T: Figures> Run<T> {
    /// A synchronous run that begins now, with a new id.
    pub fn new(agent: &str, case_set: &str, simulated: bool, figures: T) -> Self {
        let (at, mode) = (Timestamp::now(), Mode::Sync);
        let (id, agent, case_set) = (new_id(T::KIND, at), agent.into(), case_set.into());
        let folder = std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
        Self {
            version: VERSION,
            id,
            at,
            folder,
            agent,
            case_set,
            simulated,
            mode,
            policy_version: None,
            figures,
        }
    }
}

fn new_id(kind: &str, at: Timestamp) -> String {
    let salt = digest(format!("{} {}", at.as_nanosecond(), std::process::id()));
    format!("{kind}-{}-{}", at.strftime("%Y%m%d-%H%M%S"), &salt[..4])
}

/// A short digest, as for [`Run::case_set`].
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..16].into()
}

/// Why a run cannot be saved or read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged ({cause}); delete its folder", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("{} is in format {found}, and this parchin reads format {VERSION}; upgrade it", path.display())]
    Version { path: PathBuf, found: u32 },
    #[error("there is no saved run `{0}`")]
    Unknown(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

/// The saved runs of one user.
#[derive(Clone, Debug)]
pub struct SavedRuns(PathBuf);

impl SavedRuns {
    /// The runs under `home`, which is `$PARCHIN_HOME`. Nothing is created until one is saved.
    pub fn new(home: &Path) -> Self {
        Self(home.join("evals"))
    }

    /// Saves `run`, in place of any earlier state of it.
    pub fn save<T: Figures>(&self, run: &Run<T>) -> Result<(), Error> {
        let path = self.folder(&run.id)?.join(RUN_FILE);
        let json =
            serde_json::to_vec_pretty(run).map_err(|cause| Error::Damaged { path, cause })?;
        self.write(&run.id, RUN_FILE, &json).map(drop)
    }

    /// Writes the file `name` beside the run `id`, and returns its path.
    pub fn write(&self, id: &str, name: &str, bytes: &[u8]) -> Result<PathBuf, Error> {
        let folder = self.folder(id)?;
        let path = folder.join(name);
        let write = || {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(&folder)?;
            // A temporary file is private from the start.
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(Error::at(&path))?;
        Ok(path)
    }

    /// The folder of the run `id`, whether or not there is one.
    pub fn folder(&self, id: &str) -> Result<PathBuf, Error> {
        let is_plain = !id.is_empty() && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        if is_plain { Ok(self.0.join(id)) } else { Err(Error::Unknown(id.into())) }
    }

    /// The run `id`.
    pub fn load<T: Figures>(&self, id: &str) -> Result<Run<T>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.folder(id)?.join(RUN_FILE);
        if !is_of::<T>(id) || !path.exists() {
            return Err(Error::Unknown(id.into()));
        }
        let json = fs::read(&path).map_err(Error::at(&path))?;
        let damaged = |cause| Error::Damaged { path: path.clone(), cause };
        match serde_json::from_slice::<Versioned>(&json).map_err(damaged)?.version {
            VERSION => serde_json::from_slice(&json).map_err(damaged),
            found => Err(Error::Version { path: path.clone(), found }),
        }
    }

    /// Every run of one kind, the latest first, and why any others of that kind cannot be read.
    pub fn all<T: Figures>(&self) -> Result<(Vec<Run<T>>, Vec<Error>), Error> {
        let (mut runs, mut unread) = (Vec::new(), Vec::new());
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((runs, unread)),
            entries => entries.map_err(Error::at(&self.0))?,
        };
        for entry in entries {
            let name = entry.map_err(Error::at(&self.0))?.file_name();
            match self.load::<T>(&name.to_string_lossy()) {
                Ok(run) => runs.push(run),
                Err(Error::Unknown(_)) => {}
                Err(error) => unread.push(error),
            }
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.at));
        Ok((runs, unread))
    }
}

fn is_of<T: Figures>(id: &str) -> bool {
    id.split('-').next() == Some(T::KIND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_come_back_latest_first_and_bad_ones_are_named() {
        let home = tempfile::tempdir().unwrap();
        let saved_runs = SavedRuns::new(home.path());
        assert!(saved_runs.all::<Accuracy>().unwrap().0.is_empty());

        let [mut old, new] = ["a", "b"].map(|agent| Run::new(agent, "", true, Accuracy::default()));
        (old.at, old.id) = (Timestamp::UNIX_EPOCH, "run-old".into());
        saved_runs.save(&new).unwrap();
        saved_runs.save(&old).unwrap();
        saved_runs.write("run-cut", RUN_FILE, b"{").unwrap();
        saved_runs.write("run-later", RUN_FILE, br#"{"version":2}"#).unwrap();
        saved_runs.write("attacks-1", RUN_FILE, b"{").unwrap();

        let (runs, unread) = saved_runs.all::<Accuracy>().unwrap();
        assert_eq!(runs, [new, old]);
        assert_eq!(unread.len(), 2);
        assert!(unread.iter().any(|error| error.to_string().contains("format 2")));
        assert!(matches!(
            saved_runs.load::<Accuracy>("run-old/../run-old"),
            Err(Error::Unknown(_))
        ));
    }

    #[cfg(unix)]
    #[test]
    fn only_the_user_can_read_a_run() {
        use std::os::unix::fs::PermissionsExt;
        let home = tempfile::tempdir().unwrap();
        let file = SavedRuns::new(home.path()).write("run-1", "rows.csv", b"").unwrap();
        for path in file.ancestors().take(3) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}
