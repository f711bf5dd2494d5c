//! The values of a project's own secret files, for redaction.
//!
//! They are read from the files, kept in memory, and written nowhere. Before each use, the files and the
//! folders nearest to the project's top are checked for changes. The rest of a large project is searched
//! once a minute, and the names of its secret files are kept on disk, so that a hook need not search it.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use parchin_text::secrets::{KnownValues, Redactor};
use parchin_text::settings;

use crate::digest::hex;
use crate::{Guard, LoadedPolicy, Result};

/// How far the search goes before each use, and once a minute.
const NEAR: Reach = Reach { folders: 16, names: 2_000 };
const FAR: Reach = Reach { folders: 20_000, names: 200_000 };
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// A file system's clock moves in steps, so a file this young may change again and keep its time.
const CLOCK_STEP: Duration = Duration::from_millis(20);

const MAX_FILES: usize = 100;
const MAX_BYTES: u64 = 1 << 20;
const MAX_VALUES: usize = 2_000;

/// Folders of other people's files, and the files that mark such a folder.
const FOREIGN_FOLDERS: [&str; 5] =
    [".git", "node_modules", "site-packages", "__pycache__", "vendor"];
const FOREIGN_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// The last reading of a project's secret files.
#[derive(Default)]
pub(crate) struct SecretValues(Mutex<Option<Arc<Reading>>>);

struct Reading {
    known: Arc<KnownValues>,
    files: Vec<Watched>,
    folders: Vec<Watched>,
    /// When it must be made again, even if none of those has changed.
    expires: Option<SystemTime>,
}

/// A path, with its size and its time when it was looked at.
#[derive(PartialEq)]
struct Watched {
    path: PathBuf,
    state: Option<(u64, SystemTime)>,
}

struct Reach {
    folders: usize,
    names: usize,
}

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    folders: Vec<Watched>,
    is_complete: bool,
}

impl Guard {
    /// What redacts text as results are redacted: with the values that the project's secret files have
    /// now, and the personal numbers that the policy names.
    pub fn redactor(&self) -> Result<Redactor> {
        Ok(self.current()?.redactor())
    }
}

impl LoadedPolicy {
    pub(crate) fn redactor(&self) -> Redactor {
        let slot = || self.secret_values.0.lock().unwrap_or_else(PoisonError::into_inner);
        let last = slot().clone();
        let reading = match last {
            Some(last) if last.is_current() => last,
            last => {
                let reading = Arc::new(self.read_secret_files(last.as_deref()));
                Arc::clone(slot().insert(reading))
            }
        };
        Redactor {
            known: Arc::clone(&reading.known),
            personal: self.policy.redact.personal.clone(),
        }
    }

    fn read_secret_files(&self, last: Option<&Reading>) -> Reading {
        let now = SystemTime::now();
        let Search { mut files, folders, is_complete } = self.search(&NEAR);
        let mut expires = None;
        if !is_complete {
            let (far, searched) = self.far_secret_files(now);
            files.extend(far.into_iter().filter(|path| self.holds_values(path)));
            expires = Some(searched + SEARCH_AGAIN_AFTER);
        }
        let files: Vec<_> = most_telling(files).into_iter().map(Watched::new).collect();
        let is_young = |it: &Watched| {
            let age = it.state.and_then(|(_, changed)| now.duration_since(changed).ok());
            age.is_some_and(|age| age < CLOCK_STEP)
        };
        if files.iter().chain(&folders).any(is_young) {
            expires = Some(SystemTime::UNIX_EPOCH);
        }
        let is_settled = |last: &&Reading| last.expires != Some(SystemTime::UNIX_EPOCH);
        let known = match last.filter(is_settled).filter(|last| last.files == files) {
            Some(last) => Arc::clone(&last.known),
            None => Arc::new(self.values_of(&files)),
        };
        Reading { known, files, folders, expires }
    }

    /// A file that cannot be read gives no values: the agent's tools run as the same user.
    fn values_of(&self, files: &[Watched]) -> KnownValues {
        let (mut values, mut room) = (Vec::new(), MAX_BYTES);
        for Watched { path, state } in files {
            let Some((size, _)) = state.filter(|(size, _)| (1..=room).contains(size)) else {
                continue;
            };
            // Closing the store's own file would drop this process's SQLite locks on it.
            let real = path.canonicalize().ok().filter(|real| !self.is_own(real));
            let Some(Ok(bytes)) = real.map(|real| read_plain(&real, size)) else { continue };
            room -= size;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            values.extend(settings::exact_values(&name, &bytes));
        }
        KnownValues::new(values.into_iter().take(MAX_VALUES))
    }

    /// The secret files of the whole project, and when they were searched for.
    fn far_secret_files(&self, now: SystemTime) -> (Vec<PathBuf>, SystemTime) {
        let folder = self.store.home().join("secret-files");
        let list = folder.join(hex(&self.store.key.digest(&self.project)));
        let kept = || {
            let searched = list.metadata().ok()?.modified().ok()?;
            (now.duration_since(searched).ok()? < SEARCH_AGAIN_AFTER).then_some(())?;
            Some((serde_json::from_slice(&fs::read(&list).ok()?).ok()?, searched))
        };
        kept().unwrap_or_else(|| {
            let files = most_telling(self.search(&FAR).files);
            let keep = || -> io::Result<()> {
                fs::create_dir_all(&folder)?;
                let mut file = tempfile::NamedTempFile::new_in(&folder)?;
                file.write_all(&serde_json::to_vec(&files)?)?;
                Ok(file.persist(&list).map(drop)?)
            };
            // Without the list, the next process only has to search again.
            let _ = keep();
            (files, now)
        })
    }

    /// Looks for secret files, from the project's top down. A git worktree has its main one's too.
    fn search(&self, reach: &Reach) -> Search {
        let mut waiting = VecDeque::from([PathBuf::from(&self.project)]);
        waiting
            .extend((self.main_project != self.project).then(|| self.main_project.clone().into()));
        let (mut search, mut names) = (Search::default(), 0);
        while let Some(folder) = waiting.pop_front() {
            if search.folders.len() >= reach.folders {
                return search;
            }
            // A program that was started in the home folder, or above it, has no project to search.
            let is_project =
                !self.policy.folders.home.as_ref().is_some_and(|it| it.starts_with(&folder));
            search.folders.push(Watched::new(folder.clone()));
            let Ok(entries) = fs::read_dir(&folder) else { continue };
            let entries: Vec<_> = entries.flatten().take(reach.names - names).collect();
            names += entries.len();
            let is_foreign =
                entries.iter().any(|it| FOREIGN_MARKS.iter().any(|mark| it.file_name() == *mark))
                    && folder != Path::new(&self.project);
            for entry in entries.iter().filter(|_| !is_foreign) {
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    search.files.extend(self.holds_values(&path).then_some(path));
                } else if is_project
                    && !FOREIGN_FOLDERS.iter().any(|name| entry.file_name() == *name)
                    && !self.is_own(&path)
                {
                    waiting.push_back(path);
                }
            }
            if names >= reach.names {
                return search;
            }
        }
        Search { is_complete: true, ..search }
    }

    /// Whether `path` is a secret file. One that is only in a hidden folder may be code or data.
    fn holds_values(&self, path: &Path) -> bool {
        self.policy.is_secret(path)
            && (!self.policy.hides(path)
                || self.policy.hidden().any(|hidden| hidden == path)
                || parchin_core::secret_files::is_secret(path, [""; 0]))
    }

    fn is_own(&self, path: &Path) -> bool {
        path.starts_with(self.store.home())
    }
}

impl Reading {
    fn is_current(&self) -> bool {
        self.expires.is_none_or(|expires| SystemTime::now() < expires)
            && self.files.iter().chain(&self.folders).all(|it| state(&it.path) == it.state)
    }
}

impl Watched {
    fn new(path: PathBuf) -> Self {
        Self { state: state(&path), path }
    }
}

fn state(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

/// As many of `files` as are read, each once. `.env` files come first, since a project may have
/// hundreds of keys for its tests.
fn most_telling(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    files.retain(|path| seen.insert(path.clone()));
    files.sort_by_key(|path| {
        !path.file_name().unwrap_or_default().to_string_lossy().contains(".env")
    });
    files.truncate(MAX_FILES);
    files
}

/// The first `most` bytes of an ordinary file. The agent may have put a pipe in its place.
fn read_plain(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let not_plain = || io::Error::from(io::ErrorKind::InvalidInput);
    path.is_file().then_some(()).ok_or_else(not_plain)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
    );
    let mut bytes = Vec::new();
    options.read(true).open(path)?.take(most).read_to_end(&mut bytes).map(|_| bytes)
}
