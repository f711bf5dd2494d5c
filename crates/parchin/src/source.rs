//! Finding the policy that is in force.
//!
//! A file that merely lies in the project has no effect, because whoever can write to the project,
//! the agent included, could write it. A person names it, or applies it to the store.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parchin_core::Policy;
use parchin_core::money::TableFile;
use parchin_core::policy::{self, ExtraServer, Folders};

use crate::loaded_policy::Elsewhere;
use crate::store::AppliedPolicy;
use crate::{Error, Result, Store};

const FILE_NAME: &str = "parchin.toml";
const MAX_TABLE_BYTES: usize = 16 * 1024 * 1024;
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
    /// In a linked git worktree: the same project in the main one.
    main_project: Option<PathBuf>,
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
    /// project, else the built-in one. A git worktree has its repository's, unless one was applied in it.
    pub fn find(store: &Store, file: Option<&Path>, folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(Error::file(folder))?;
        let (git_root, main_root) = git_roots(&folder);
        let mut applied = store.applied_policy(&folder)?.map(Self::from);
        let moved = |path: &Path, from: &Path, to: &Path| {
            path.strip_prefix(from)
                .ok()
                .map(|rest| to.components().chain(rest.components()).collect::<PathBuf>())
        };
        // A worktree inside the main one is simply a part of that project.
        let linked = git_root
            .as_deref()
            .zip(main_root.as_deref())
            .filter(|(own, main)| !own.starts_with(main) || applied.is_none());
        if let Some((own, main)) = linked
            && !applied.as_ref().is_some_and(|applied| applied.project.starts_with(own))
            && let Some(shared) =
                store.applied_policy(&moved(&folder, own, main).unwrap_or_default())?
            && applied.as_ref().is_none_or(|applied| applied.project != shared.project)
        {
            // Its relative paths start at the same place in this worktree.
            let shared = Self::from(shared);
            let project = moved(&shared.project, main, own).unwrap_or_else(|| own.into());
            let folder = moved(&shared.folder, main, own).unwrap_or_else(|| shared.folder.clone());
            applied = Some(Self { project, folder, ..shared });
        }
        let project = applied.as_ref().map(|applied| &applied.project);
        let project = project.or(git_root.as_ref()).unwrap_or(&folder).clone();
        let main_project = linked.and_then(|(own, main)| moved(&project, own, main));
        let source = match (file, applied) {
            (Some(file), _) => Self::from_file(file)?,
            (None, Some(applied)) => applied,
            (None, None) => {
                Self { origin: Origin::BuiltIn, ..Self::from_text(policy::BUILT_IN, folder)? }
            }
        };
        Ok(Self { project, main_project, ..source })
    }

    /// The policy of the sessions that a host has placed `elsewhere`.
    pub(crate) fn of_session(store: &Store, elsewhere: &Elsewhere) -> Result<Self> {
        let found = Self::find(store, None, elsewhere.project.as_ref())?;
        let named = elsewhere.named_policy.map(|it| store.named_policy(&it)).transpose()?;
        let (project, main_project) =
            (elsewhere.project.clone().into(), found.main_project.clone());
        let source = match named.flatten() {
            Some((file, text)) => Self::new(Origin::Named, text, file.into()),
            None => found,
        };
        Ok(Self { project, main_project, ..source })
    }

    /// The project whose grants and pins it shares, and whose policy unless it has its own: itself, or
    /// for a linked git worktree the same folder in the main one.
    #[doc(hidden)]
    pub fn main_project(&self) -> &Path {
        self.main_project.as_deref().unwrap_or(&self.project)
    }

    /// Every version of `project`'s policy, the latest first. In a git worktree that has none of its own,
    /// they are its repository's.
    #[doc(hidden)]
    pub fn history(store: &Store, project: &Path) -> Result<Vec<AppliedPolicy>> {
        match store.policy_history(project)? {
            own if own.is_empty() && project.exists() => {
                store.policy_history(Self::find(store, None, project)?.main_project())
            }
            own => Ok(own),
        }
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
        let (project, main_project, extra_server) = (folder.clone(), None, None);
        Self { origin, project, main_project, folder, file: Some(file), extra_server, text }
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
        let (history, wanted) = (Self::history(store, project)?, version.trim().to_lowercase());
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
                let history = Self::history(store, project)?;
                let now = history.first().ok_or(Error::NoEarlierVersion)?;
                let from = now.restores.unwrap_or(now.number);
                let earlier = history.iter().find(|old| old.number < from && old.text != now.text);
                earlier.ok_or(Error::NoEarlierVersion)?.clone()
            }
        };
        Self::from(earlier.clone()).parse()?;
        let restores = earlier.restores.or(Some(earlier.number));
        store.add_policy(&earlier.project, &earlier.file, &earlier.text, restores, author)?;
        Ok(earlier)
    }

    /// Applies `text` as the next version after `current`, which must still be the one in force.
    #[doc(hidden)]
    pub fn amend(store: &Store, current: &AppliedPolicy, text: &str, author: &str) -> Result<()> {
        Self::from(AppliedPolicy { text: text.into(), ..current.clone() }).parse()?;
        if store.applied_policy(&current.project)?.is_none_or(|it| it.number != current.number) {
            return Err(Error::NotExcusable("the policy has just changed; try again".into()));
        }
        store.add_policy(&current.project, &current.file, text, None, author)
    }

    /// What has taken this policy's place in its project, if anything has.
    pub(crate) fn superseded(&self, store: &Store) -> Result<Option<Self>> {
        let start = if self.origin == Origin::BuiltIn { &self.folder } else { &self.project };
        // A folder that is gone has no worktree to look for.
        let found = match start.exists() {
            true => Some(Self::find(store, None, start)?),
            false => store.applied_policy(start)?.map(Self::from),
        };
        let applied = found.filter(|found| found.origin == Origin::Applied && !found.is_like(self));
        Ok(applied.map(|applied| Self { extra_server: self.extra_server.clone(), ..applied }))
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.text, &self.file) == (&other.text, &other.file)
    }

    /// The policy as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A short digest of the text, which the log records with each decision.
    pub fn version(&self) -> String {
        version_of(&self.text)
    }

    /// Checks the policy and makes it ready for use. One that is already applied may have [`Source::dead_rules`].
    pub fn parse(&self) -> Result<Policy> {
        let folders = Folders { policy: self.folder.clone(), home: home() };
        let parse =
            if self.origin == Origin::Applied { Policy::parse_applied } else { Policy::parse };
        parse(&self.text, folders, self.extra_server.as_ref()).map_err(|problem| {
            let file = self.file.as_ref().map(|file| file.display().to_string());
            Error::Policy { file: file.unwrap_or_else(|| "the policy".into()), problem }
        })
    }

    /// The rules of an applied policy that can match nothing. A policy with one cannot be applied today.
    pub fn dead_rules(&self) -> Vec<policy::PolicyError> {
        let applied = (self.origin == Origin::Applied).then(|| self.parse().ok()).flatten();
        applied.map(|policy| policy.dead_rules(&self.text)).unwrap_or_default()
    }

    /// As [`Source::parse`], with the price table in the folder of `store` if it has a newer one.
    pub fn parse_for(&self, store: &Store) -> Result<Policy> {
        let read = |file: &Path| match file.try_exists() {
            Ok(false) => Ok(None),
            _ => read_text(file, MAX_TABLE_BYTES).map(Some).map_err(|error| error.to_string()),
        };
        let mut policy = self.parse()?;
        policy.prices.prefer(TableFile::new(store.home().join("prices.toml"), read));
        Ok(policy)
    }
}

impl From<AppliedPolicy> for Source {
    fn from(applied: AppliedPolicy) -> Self {
        Self { project: applied.project, ..Self::new(Origin::Applied, applied.text, applied.file) }
    }
}

/// The root of the git worktree that `folder` is in, and that of the main one if it is a linked one.
fn git_roots(folder: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
    #[cfg(unix)]
    let (root, main) = parchin_git::Repository::find(folder)
        .map_or((None, None), |found| (Some(found.work_tree.clone()), found.main_work_tree()));
    #[cfg(not(unix))]
    let (root, main) =
        (folder.ancestors().find(|it| it.join(".git").exists()).map(Path::to_owned), None);
    // A repository of the user's settings is not the project of each folder under their home.
    (root.filter(|root| Some(root) != home().as_ref()), main)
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
