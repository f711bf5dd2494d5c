//! Reads a folder into a snapshot.
//!
//! The scan after a command uses the ignore rules from before it. So a command cannot hide a change by ignoring it,
//! and a file that it stopped ignoring is not taken for one that it made.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::spare::Spares;
use super::{Change, History};
use crate::error::Doing;
use crate::{Error, platform};

const MAX_PATHS: usize = 500_000;
const MAX_BYTES: u64 = 4 << 30;
/// A file this young could change again without its times showing it, on a file system with a coarse clock.
const SETTLED: Duration = Duration::from_secs(2);

pub(super) type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    File { digest: Digest, mode: u32 },
    Link(OsString),
    Folder { mode: u32 },
}

/// A file's identity, size and change time.
type Stamp = ((u64, u64), u64, SystemTime);
pub(super) type Entry = (Content, Option<Stamp>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub entries: BTreeMap<OsString, Entry>,
    /// The text of the ignore files, by the absolute path of the folder that they govern.
    pub rules: BTreeMap<OsString, String>,
    /// The topmost paths that were there but are not recorded.
    pub left_out: BTreeSet<OsString>,
    pub spares: Spares,
}

impl Content {
    pub fn digest(&self) -> Option<Digest> {
        if let Self::File { digest, .. } = self { Some(*digest) } else { None }
    }

    /// What stands at `path`, with a file's bytes put in `objects`. Sockets and the like are nothing.
    pub fn read(
        root: &Dir,
        path: &Path,
        metadata: &Metadata,
        objects: &Objects,
    ) -> io::Result<Option<Self>> {
        let mode = platform::mode(metadata) & 0o777;
        Ok(if metadata.is_symlink() {
            Some(Self::Link(root.read_link_contents(path)?.into()))
        } else if metadata.is_dir() {
            Some(Self::Folder { mode })
        } else if metadata.is_file() {
            Some(Self::File { digest: objects.put(root.open(path)?.into_std())?, mode })
        } else {
            None
        })
    }
}

impl Snapshot {
    /// One that knows nothing but the ignore rules that reach `workspace` from outside.
    pub fn with_rules_above(workspace: &Path) -> Self {
        Self { rules: outer_rules(workspace), ..Self::default() }
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.entries
            .values()
            .filter_map(|(content, _)| content.digest())
            .chain(self.spares.digests())
    }

    pub fn changes_to(&self, after: &Self) -> Vec<Change> {
        let paths: BTreeSet<_> = self.entries.keys().chain(after.entries.keys()).collect();
        let content =
            |snapshot: &Self, path| snapshot.entries.get(path).map(|(content, _)| content.clone());
        let change = |path| Change {
            before: content(self, path),
            after: content(after, path),
            path: OsString::clone(path),
        };
        paths.into_iter().map(change).filter(|change| change.before != change.after).collect()
    }
}

/// Scans `root`, which is the workspace or a copy of it. `known` spares reading the files that it has seen.
pub(super) fn scan(
    history: &History,
    root: &Path,
    known: &Snapshot,
    before: Option<&Snapshot>,
) -> Result<Snapshot, Error> {
    let place = &history.workspace.path;
    let dir = Dir::open_ambient_dir(root, cap_std::ambient_authority()).at("open", root)?;
    let mut snapshot = Snapshot {
        rules: before.map_or_else(|| outer_rules(place), |it| it.rules.clone()),
        ..Snapshot::default()
    };
    let (mut tracked, mut linked_secrets) = (None, Vec::new());
    let mut bytes = 0_u64;
    let above: Vec<_> = place
        .ancestors()
        .skip(1)
        .filter_map(|folder| matcher(&snapshot, folder))
        .map(Rc::new)
        .collect();
    // Each folder comes with the rules above it, nearest first, and with whether git ignores it.
    let mut folders = vec![(PathBuf::new(), above, false)];
    while let Some((folder, mut rules, all_ignored)) = folders.pop() {
        let here: PathBuf = place.join(&folder).components().collect();
        if before.is_none() {
            add_rules(&mut snapshot.rules, &here, &here.join(".gitignore"));
        }
        rules.splice(..0, matcher(&snapshot, &here).map(Rc::new));
        let entries = match fs::read_dir(root.join(&folder)) {
            // The sandbox masks a folder that we cannot read.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                continue;
            }
            entries => entries.at("read", &here)?,
        };
        for entry in entries {
            let entry = entry.at("read", &here)?;
            let (name, Ok(metadata)) = (entry.file_name(), entry.metadata()) else { continue };
            let (path, absolute) = (folder.join(&name), here.join(&name));
            let verdict = rules
                .iter()
                .map(|it| it.matched(&absolute, metadata.is_dir()))
                .find(|it| !it.is_none());
            let ignored = all_ignored || verdict.is_some_and(|verdict| verdict.is_ignore());
            let recorded = match before {
                Some(before) if before.entries.contains_key(path.as_os_str()) => true,
                Some(before) if before.left_out.contains(path.as_os_str()) => false,
                _ if name == ".git" || history.hidden.contains(&absolute) => false,
                // A new file with a secret's name was written by the command, which knows no secret.
                Some(_) => !ignored,
                None if (history.workspace.secret)(&absolute) => {
                    linked_secrets.extend(
                        metadata.is_symlink().then(|| absolute.canonicalize().ok()).flatten(),
                    );
                    false
                }
                None => {
                    !ignored || tracked.get_or_insert_with(|| tracked_paths(place)).contains(&path)
                }
            };
            if !recorded {
                snapshot.left_out.insert(path.into());
                continue;
            }
            if before.is_none() && metadata.is_file() {
                bytes = bytes.saturating_add(metadata.len());
            }
            if bytes > MAX_BYTES || (before.is_none() && snapshot.entries.len() >= MAX_PATHS) {
                return Err(Error::TooLarge(place.clone(), MAX_PATHS));
            }
            let known = known.entries.get(path.as_os_str());
            let entry = match read_entry(&dir, &path, &metadata, known, &history.objects) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
                entry => entry.at("snapshot", &absolute)?,
            };
            if metadata.is_dir() {
                folders.push((path.clone(), rules.clone(), ignored));
            }
            match entry {
                Some(entry) => drop(snapshot.entries.insert(path.into(), entry)),
                None => drop(snapshot.left_out.insert(path.into())),
            }
        }
    }
    // What a secret's name links to is as secret, and a copy of the workspace would not have the link to say so.
    for target in linked_secrets.iter().filter_map(|target| target.strip_prefix(place).ok()) {
        if snapshot.entries.contains_key(target.as_os_str()) {
            snapshot.entries.retain(|path, _| !Path::new(path).starts_with(target));
            snapshot.left_out.insert(target.into());
        }
    }
    if before.is_none() {
        snapshot.spares =
            Spares::save(history, &dir, &snapshot.left_out, linked_secrets, &known.spares);
    }
    Ok(snapshot)
}

/// What stands at `path`. It is not read again if it is as `known` saw it.
pub(super) fn read_entry(
    root: &Dir,
    path: &Path,
    metadata: &Metadata,
    known: Option<&Entry>,
    objects: &Objects,
) -> io::Result<Option<Entry>> {
    let stamp = (platform::identity(metadata), metadata.len(), platform::changed(metadata));
    let is_settled = stamp.2 < SystemTime::now() - SETTLED;
    let content = match known {
        Some((content, Some(seen))) if *seen == stamp => Some(content.clone()),
        _ => Content::read(root, path, metadata, objects)?,
    };
    Ok(content.map(|content| (content, is_settled.then_some(stamp))))
}

/// The rules that reach the workspace from its repository: `info/exclude`, and the folders above it.
fn outer_rules(workspace: &Path) -> BTreeMap<OsString, String> {
    let mut rules = BTreeMap::new();
    if let Some(top) = workspace.ancestors().find(|folder| folder.join(".git").exists()) {
        add_rules(&mut rules, top, &top.join(".git/info/exclude"));
        for folder in workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(top)) {
            add_rules(&mut rules, folder, &folder.join(".gitignore"));
        }
    }
    rules
}

pub(super) fn add_rules(rules: &mut BTreeMap<OsString, String>, folder: &Path, file: &Path) {
    // Like git, follow no link here.
    if file.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() < 1 << 20)
        && let Ok(bytes) = fs::read(file)
    {
        let text = rules.entry(folder.into()).or_default();
        text.extend([String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'), "\n"]);
    }
}

pub(super) fn matcher(snapshot: &Snapshot, folder: &Path) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(folder);
    for line in snapshot.rules.get(folder.as_os_str())?.lines() {
        // Git passes over a bad pattern too.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok()
}

/// The files that git tracks, and their folders: no rule makes git ignore those.
fn tracked_paths(workspace: &Path) -> HashSet<PathBuf> {
    let git = platform::find_tool("git", Some(workspace))
        .filter(|_| workspace.ancestors().any(|folder| folder.join(".git").exists()));
    // The file-system monitor is the one setting by which a repository could make this command run a program.
    let arguments =
        ["-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", "ls-files", "-z"];
    let listed = git.and_then(|git| {
        Command::new(git).args(arguments).current_dir(workspace).stdin(Stdio::null()).output().ok()
    });
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed)
        .split('\0')
        .flat_map(|file| Path::new(file).ancestors())
        .map(Path::to_owned)
        .collect()
}

/// File contents, each stored once under its digest.
#[derive(Clone)]
pub(super) struct Objects(pub PathBuf);

impl Objects {
    fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(blake3::Hash::from_bytes(*digest).to_hex().as_str())
    }

    fn put(&self, mut file: File) -> io::Result<Digest> {
        let digest = |file: &File| -> io::Result<Digest> {
            let mut hasher = blake3::Hasher::new();
            let length = hasher.update_reader(file.take(MAX_BYTES + 1))?.count();
            if length > MAX_BYTES {
                Err(ErrorKind::FileTooLarge.into())
            } else {
                Ok(hasher.finalize().into())
            }
        };
        let seen = digest(&file)?;
        if self.path(&seen).exists() {
            return Ok(seen);
        }
        let mut copy = tempfile::NamedTempFile::new_in(&self.0)?;
        file.rewind()?;
        io::copy(&mut file.take(MAX_BYTES + 1), copy.as_file_mut())?;
        // Named by what was copied, since the file may have changed in between.
        copy.rewind()?;
        let stored = digest(copy.as_file())?;
        copy.persist(self.path(&stored))?;
        Ok(stored)
    }

    pub fn open(&self, digest: &Digest) -> Result<File, Error> {
        let path = self.path(digest);
        File::open(&path).at("read the saved content", &path)
    }

    pub fn retain(&self, needed: &HashSet<Digest>) -> Result<(), Error> {
        for entry in fs::read_dir(&self.0).at("read", &self.0)?.flatten() {
            let digest = blake3::Hash::from_hex(entry.file_name().as_encoded_bytes());
            if !digest.is_ok_and(|digest| needed.contains(digest.as_bytes())) {
                fs::remove_file(entry.path()).at("remove", &entry.path())?;
            }
        }
        Ok(())
    }
}
