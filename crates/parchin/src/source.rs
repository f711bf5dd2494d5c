//! Finding the policy that is in force.
//!
//! A file that merely lies in the project has no effect, because whoever can write to the project,
//! the agent included, could write it. A person names it, or applies it to the store.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parchin_core::Policy;
use parchin_core::policy::{self, ExtraServer, Folders};

use crate::store::AppliedPolicy;
use crate::{Error, Result, Store};

const FILE_NAME: &str = "parchin.toml";
const MAX_POLICY_BYTES: usize = 4 * 1024 * 1024;

/// A policy's text, and where it came from.
#[derive(Clone, Debug)]
pub struct Source {
    /// How it came to be in force.
    pub origin: Origin,
    /// The file that it was read from.
    pub file: Option<PathBuf>,
    /// The project that it governs.
    pub project: PathBuf,
    /// A server that the command line adds to it.
    pub extra_server: Option<ExtraServer>,
    folder: PathBuf,
    text: String,
}

/// How a policy came to be in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The caller named it.
    Named,
    /// A person applied it for the project.
    Applied,
    /// There is no other.
    BuiltIn,
}

impl Source {
    /// The policy in force in `folder`: `file` if one is named, else the one applied for the
    /// project, else the built-in one.
    pub fn find(store: &Store, file: Option<&Path>, folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(Error::file(folder))?;
        let applied = store.applied_policy(&folder)?;
        #[cfg(unix)]
        let repository = parchin_git::Repository::find(&folder).map(|it| it.work_tree);
        #[cfg(not(unix))]
        let repository = folder.ancestors().find(|it| it.join(".git").exists()).map(Path::to_owned);
        // A repository of the user's settings is not the project of each folder under their home.
        let git_root = repository.as_deref().filter(|root| Some(*root) != home().as_deref());
        let project = applied.as_ref().map(|applied| applied.project.as_path());
        let project = project.or(git_root).unwrap_or(&folder).to_owned();
        let source = match (file, applied) {
            (Some(file), _) => Self::from_file(file)?,
            (None, Some(applied)) => Self::from(applied),
            (None, None) => {
                Self { origin: Origin::BuiltIn, ..Self::from_text(policy::BUILT_IN, folder)? }
            }
        };
        Ok(Self { project, ..source })
    }

    /// The policy in `file`, as it stands.
    pub fn from_file(file: impl AsRef<Path>) -> Result<Self> {
        let file = std::path::absolute(&file).map_err(Error::file(file.as_ref()))?;
        let text = read_text(&file, MAX_POLICY_BYTES)?.replace("\r\n", "\n");
        let folder = file.parent().unwrap_or(&file).canonicalize().map_err(Error::file(&file))?;
        Ok(Self::new(Origin::Named, text, folder.join(file.file_name().unwrap_or_default())))
    }

    /// A policy whose relative paths start at `folder`.
    pub fn from_text(text: impl Into<String>, folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().canonicalize().map_err(Error::file(folder.as_ref()))?;
        Ok(Self { file: None, ..Self::new(Origin::Named, text.into(), folder.join(FILE_NAME)) })
    }

    fn new(origin: Origin, text: String, file: PathBuf) -> Self {
        let folder = file.parent().unwrap_or(&file).to_owned();
        Self { origin, project: folder.clone(), folder, file: Some(file), extra_server: None, text }
    }

    /// The nearest `parchin.toml` from `folder` up to the project's root.
    pub fn draft(&self, folder: &Path) -> Option<PathBuf> {
        let folders = folder.ancestors().take_while(|folder| folder.starts_with(&self.project));
        folders.map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file())
    }

    /// A policy file that a person might think is in force in `folder`, but is not.
    pub fn unapplied_draft(&self, folder: &Path) -> Option<PathBuf> {
        let file = match self.origin {
            Origin::Named => return None,
            Origin::Applied => self.draft(folder).or_else(|| self.file.clone()),
            Origin::BuiltIn => self.draft(folder),
        };
        file.filter(|file| Self::from_file(file).is_ok_and(|draft| draft.text != self.text))
    }

    /// Makes `file` the policy of the project that `folder` is in. A `parchin.toml` in or above
    /// `folder` makes its own folder the project. A policy that fails its examples is refused.
    pub fn apply(store: &Store, file: &Path, folder: &Path, author: &str) -> Result<Self> {
        let mut source = Self::find(store, Some(file), folder)?;
        let failed = source.test(store)?.into_iter().filter(|example| !example.ok);
        let failed: Vec<_> = failed.map(|example| example.to_string()).collect();
        if !failed.is_empty() {
            return Err(Error::Examples(failed));
        }
        let folder = folder.canonicalize().map_err(Error::file(folder))?;
        if file.ends_with(FILE_NAME) && folder.starts_with(&source.folder) {
            source.project = source.folder.clone();
        }
        let file = source.file.as_deref().unwrap_or(file);
        store.add_policy(&source.project, file, &source.text, None, author)?;
        Ok(Self { origin: Origin::Applied, ..source })
    }

    /// The applied version of `project`'s policy that has this number or digest.
    pub fn applied(store: &Store, project: &Path, version: &str) -> Result<AppliedPolicy> {
        let (history, wanted) = (store.policy_history(project)?, version.trim().to_lowercase());
        let numbered = history
            .iter()
            .find(|old| wanted.trim_start_matches(['v', '#']).parse() == Ok(old.number));
        let named =
            || history.iter().find(|old| wanted.len() >= 4 && old.version.starts_with(&wanted));
        numbered.or_else(named).cloned().ok_or(Error::NoVersion(wanted))
    }

    /// Puts an earlier version of `project`'s policy back in force, and returns it. With no
    /// `version` that is the one before; each further rollback goes one more back.
    pub fn roll_back(
        store: &Store,
        project: &Path,
        version: Option<&str>,
        author: &str,
    ) -> Result<AppliedPolicy> {
        let earlier = match version {
            Some(version) => Self::applied(store, project, version)?,
            None => {
                let history = store.policy_history(project)?;
                let now = history.first().ok_or(Error::NoEarlierVersion)?;
                let from = now.restores.unwrap_or(now.number);
                let earlier = history.iter().find(|old| old.number < from && old.text != now.text);
                earlier.ok_or(Error::NoEarlierVersion)?.clone()
            }
        };
        Self::from(earlier.clone()).parse()?;
        let restores = earlier.restores.or(Some(earlier.number));
        store.add_policy(project, &earlier.file, &earlier.text, restores, author)?;
        Ok(earlier)
    }

    /// What has taken this policy's place in its project, if anything has.
    pub(crate) fn superseded(&self, store: &Store) -> Result<Option<Self>> {
        let start = if self.origin == Origin::BuiltIn { &self.folder } else { &self.project };
        let applied = store.applied_policy(start)?.map(Self::from);
        let applied = applied.filter(|new| (&new.text, &new.file) != (&self.text, &self.file));
        Ok(applied.map(|Self { origin, file, project, folder, text, .. }| {
            let mut next = self.clone();
            (next.origin, next.file, next.project) = (origin, file, project);
            (next.folder, next.text) = (folder, text);
            next
        }))
    }

    /// The same policy, for a guard that must keep it whatever is applied.
    pub(crate) fn fixed(&self) -> Self {
        Self { origin: Origin::Named, ..self.clone() }
    }

    /// The policy as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A short digest of the text, which the log records with each decision.
    pub fn version(&self) -> String {
        version_of(&self.text)
    }

    /// Checks the policy and makes it ready for use.
    pub fn parse(&self) -> Result<Policy> {
        let folders = Folders { policy: self.folder.clone(), home: home() };
        Policy::parse(&self.text, folders, self.extra_server.as_ref()).map_err(|problem| {
            let file = self.file.as_ref().map(|file| file.display().to_string());
            Error::Policy { file: file.unwrap_or_else(|| "the policy".into()), problem }
        })
    }
}

impl From<AppliedPolicy> for Source {
    fn from(applied: AppliedPolicy) -> Self {
        Self { project: applied.project, ..Self::new(Origin::Applied, applied.text, applied.file) }
    }
}

pub(crate) fn version_of(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..12].into()
}

/// The change from one policy's text to another's, as a unified diff. Empty if there is none.
pub fn policy_diff(old: &str, new: &str) -> String {
    let mut diff = similar::TextDiff::configure();
    diff.timeout(Duration::from_secs(1)).diff_lines(old, new).unified_diff().to_string()
}

/// Reads a text file of at most `limit` bytes, in UTF-8 or whatever its byte-order mark says.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let file = std::fs::File::open(path).map_err(Error::file(path))?;
    match file.metadata().is_ok_and(|it| it.len() > limit as u64) {
        true => Err(too_large(path, limit)),
        false => read_text_from(file, path, limit),
    }
}

fn too_large(path: &Path, limit: usize) -> Error {
    let cause = std::io::Error::other(format!("it is larger than the limit of {limit} bytes"));
    Error::file(path)(cause)
}

/// Like [`read_text`], from a stream that messages call `path`.
pub fn read_text_from(file: impl Read, path: &Path, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(Error::file(path))?;
    if bytes.len() > limit {
        return Err(too_large(path, limit));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Error::NotText { path: path.into() }),
    }
}

/// The user's home folder, with its links resolved.
pub(crate) fn home() -> Option<PathBuf> {
    dirs::home_dir().map(|home| home.canonicalize().unwrap_or(home))
}
