//! Following a workspace from one snapshot on, path by path, so that a command costs what it changes.
//!
//! The caller says which paths may have changed, and whose doing that was. As with any run, changes to the content of
//! an ignored file are not followed, but one that is deleted comes back from its spare copy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use ignore::gitignore::Gitignore;

use super::scan::{self, Entry, Snapshot, read_entry};
use super::{Change, History, State, spare};
use crate::Error;
use crate::error::Doing;

/// The most that is copied for one path just before it changes, which a command waits for.
const MAX_KEPT_BYTES: u64 = 256 << 20;

/// What is known of a workspace.
pub struct Tracker {
    history: History,
    dir: Dir,
    known: Snapshot,
    /// Whether `known` began as a snapshot of everything. If not, it has only what [`Tracker::look`] was shown.
    is_whole: bool,
    matchers: HashMap<PathBuf, Option<Gitignore>>,
    /// Held shared, so that no other process drops the contents that only we know of.
    _in_use: File,
}

/// What has happened to some paths.
#[derive(Default)]
pub struct Differences {
    changes: Vec<Change>,
    /// Paths that are gone, and had no copy.
    lost: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Followed,
    Ignored,
    Secret,
    Skipped,
}

impl History {
    /// Starts to follow the workspace. With `is_whole` that begins with a snapshot, unless the workspace is too large.
    pub fn track(&self, is_whole: bool) -> Result<Tracker, Error> {
        let (_lock, path) = (self.lock()?, &self.workspace.path);
        self.drop_unneeded_contents()?;
        let known = match is_whole.then(|| self.snapshot()) {
            None | Some(Err(Error::TooLarge(..))) => None,
            Some(snapshot) => Some(snapshot?),
        };
        let in_use = self.in_use()?;
        in_use.lock_shared().at("lock a file in", &self.folder)?;
        Ok(Tracker {
            history: self.clone(),
            dir: Dir::open_ambient_dir(path, cap_std::ambient_authority()).at("open", path)?,
            is_whole: known.is_some(),
            known: known.unwrap_or_else(|| Snapshot::with_rules_above(path)),
            matchers: HashMap::new(),
            _in_use: in_use,
        })
    }
}

impl Tracker {
    /// Whether it knows every path, or only those that it has been shown.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Looks at `path` and all that is under it, and adds what differs from last time to `found`. With `is_leaving`,
    /// ignored files there get a fresh spare copy.
    pub fn look(&mut self, path: &Path, is_leaving: bool, found: &mut Differences) {
        let root = self.history.workspace.path.clone();
        let Ok(top) = path.strip_prefix(&root) else { return };
        let mut gone = [&self.known.entries, &self.known.spares.saved].map(|entries| {
            under(
                entries.range(bounds(top)).map(|it| it.0),
                top,
                entries.contains_key(top.as_os_str()),
            )
        });
        let (mut waiting, mut room) = (vec![top.to_owned()], MAX_KEPT_BYTES);
        // A link on the way would lead elsewhere, so whatever was known there is gone.
        if !path.parent().is_some_and(|above| above.canonicalize().is_ok_and(|real| real == above))
        {
            waiting.clear();
        }
        while let Some(path) = waiting.pop() {
            let Ok(metadata) = root.join(&path).symlink_metadata() else { continue };
            gone.iter_mut().for_each(|gone| _ = gone.remove(path.as_os_str()));
            let standing = self.standing(&path, metadata.is_dir());
            if standing == Standing::Secret || (standing == Standing::Ignored && is_leaving) {
                self.known.spares.unsaved.insert(path.clone().into());
            }
            let entries = match standing {
                Standing::Followed => &mut self.known.entries,
                Standing::Ignored if is_leaving => &mut self.known.spares.saved,
                Standing::Ignored | Standing::Secret | Standing::Skipped => {
                    gone.iter_mut()
                        .for_each(|gone| gone.retain(|it| !Path::new(it).starts_with(&path)));
                    continue;
                }
            };
            if metadata.is_dir() {
                let names = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
                waiting.extend(names.map(|entry| path.join(entry.file_name())));
            }
            let is_rationed = standing == Standing::Ignored || !self.is_whole;
            let fits = !is_rationed || metadata.len() <= room;
            room = room.saturating_sub(metadata.len());
            let known = entries.get(path.as_os_str());
            let read =
                fits.then(|| read_entry(&self.dir, &path, &metadata, known, &self.history.objects));
            if path.as_os_str().is_empty() {
                continue;
            }
            let Some(Ok(Some(entry))) = read else {
                if !fits {
                    entries.remove(path.as_os_str());
                    self.known.spares.unsaved.insert(path.into());
                }
                continue;
            };
            let after = Some(entry.0.clone());
            let before = entries.insert(path.clone().into(), entry).map(|(content, _)| content);
            self.known.spares.unsaved.remove(path.as_os_str());
            if standing == Standing::Followed && before != after {
                found.changes.push(Change { path: path.into(), before, after });
            }
        }
        let (entries, spares) = (&mut self.known.entries, &mut self.known.spares);
        for (entries, gone) in [entries, &mut spares.saved].into_iter().zip(gone) {
            let deletion = |path| {
                let (before, _): Entry = entries.remove(&path)?;
                Some(Change { path, before: Some(before), after: None })
            };
            found.changes.extend(gone.into_iter().filter_map(deletion));
        }
        let has_top = spares.unsaved.contains(top.as_os_str());
        let mut lost = under(spares.unsaved.range(bounds(top)), top, has_top);
        lost.retain(|path| spare::is_gone(&root.join(path)) && spares.unsaved.remove(path));
        found.lost.extend(lost);
    }

    /// Takes up the ignore files as they are now. Until then, a command cannot hide its work by changing one.
    pub fn reread_rules(&mut self) {
        self.known.rules = Snapshot::with_rules_above(&self.history.workspace.path).rules;
        self.matchers.clear();
        if self.is_whole {
            self.look(&self.history.workspace.path.clone(), false, &mut Differences::default());
        }
    }

    /// Adds `found` to the run `id`, or to a new one. Returns the run's number, unless it now changes nothing.
    pub fn record(
        &self,
        id: Option<u64>,
        label: &str,
        state: State,
        found: Differences,
    ) -> Result<Option<u64>, Error> {
        if found.changes.is_empty() && found.lost.is_empty() {
            return Ok(id);
        }
        let (history, _lock) = (&self.history, self.history.lock()?);
        let earlier = id.and_then(|id| history.run(id).ok());
        let mut run = match earlier.filter(|run| run.state == state && run.label == label) {
            Some(run) => run,
            None => {
                history.prune().and_then(|()| history.new_run(label, state, Vec::new(), None))?
            }
        };
        let mut merged = BTreeMap::new();
        for change in run.changes.drain(..).chain(found.changes) {
            let after = change.after.clone();
            merged.entry(change.path.clone()).or_insert(change).after = after;
        }
        run.changes = merged.into_values().filter(|it| it.before != it.after).collect();
        run.lost.extend(found.lost);
        if run.changes.is_empty() && run.lost.is_empty() {
            history.forget(run.id);
            return Ok(None);
        }
        history.save(&run).map(|()| Some(run.id))
    }

    fn standing(&mut self, path: &Path, is_folder: bool) -> Standing {
        let root = self.history.workspace.path.clone();
        let absolute = root.join(path);
        if path.as_os_str().is_empty() || self.known.entries.contains_key(path.as_os_str()) {
            return Standing::Followed;
        } else if path.iter().any(|name| name == ".git")
            || self
                .history
                .hidden
                .iter()
                .any(|it| it.starts_with(&root) && *it != root && absolute.starts_with(it))
        {
            return Standing::Skipped;
        }
        let (mut here, mut is_ignored) = (root, false);
        for (depth, name) in path.iter().enumerate() {
            here.push(name);
            let is_folder = is_folder || depth + 1 < path.iter().count();
            is_ignored = is_ignored || self.is_ignored(&here, is_folder);
            if is_folder && (is_ignored && spare::is_rebuilt(&here) || crate::is_dependency(&here))
            {
                return Standing::Skipped;
            }
        }
        match () {
            () if (self.history.workspace.secret)(&absolute) => Standing::Secret,
            () if is_ignored || self.known.spares.saved.contains_key(path.as_os_str()) => {
                Standing::Ignored
            }
            () => Standing::Followed,
        }
    }

    /// Whether the nearest rule that matches `path` ignores it.
    fn is_ignored(&mut self, path: &Path, is_folder: bool) -> bool {
        let verdict = path.ancestors().skip(1).find_map(|folder| {
            let matcher = self.matchers.entry(folder.to_owned()).or_insert_with(|| {
                if folder.starts_with(&self.history.workspace.path) {
                    scan::add_rules(&mut self.known.rules, folder, &folder.join(".gitignore"));
                }
                scan::matcher(&self.known, folder)
            });
            let matched = matcher.as_ref()?.matched(path, is_folder);
            (!matched.is_none()).then(|| matched.is_ignore())
        });
        verdict == Some(true)
    }
}

impl Differences {
    /// Whether any of them replaced or removed something.
    pub fn destroy(&self) -> bool {
        self.changes.iter().any(|change| change.before.is_some())
    }
}

/// The range of the paths that are under `top`.
fn bounds(top: &Path) -> (std::ops::Bound<OsString>, std::ops::Bound<OsString>) {
    use std::ops::Bound::{Excluded, Unbounded};
    let with = |ending: &str| Excluded([top.as_os_str(), ending.as_ref()].into_iter().collect());
    // The character after the slash is the digit zero.
    if top.as_os_str().is_empty() { (Unbounded, Unbounded) } else { (with("/"), with("0")) }
}

fn under<'a>(
    below: impl Iterator<Item = &'a OsString>,
    top: &Path,
    has_top: bool,
) -> BTreeSet<OsString> {
    below.cloned().chain(has_top.then(|| top.into())).collect()
}
