//! Which paths undo keeps: all but dependencies, caches, build output and what git writes in passing.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::History;
use super::content::{Stamp, stamp};
use super::git::{self, InGit, Role};
use crate::platform;

/// Folders of installed packages. A command on a copy still needs to read them.
pub(super) const DEPENDENCIES: &[&str] = &["node_modules", ".venv", "venv", "vendor"];
/// Other folders that a build makes again, if git ignores them.
const OUTPUT: &[&str] = &[
    ".gradle",
    ".next",
    ".nox",
    ".nuxt",
    ".parcel-cache",
    ".svelte-kit",
    ".tox",
    ".turbo",
    "build",
    "coverage",
    "dist",
    "target",
];
/// These hold nobody's work, whatever git says.
const ALWAYS: &[&str] = &[
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    "__pycache__",
    "node_modules",
    "site-packages",
];
/// A tool tags its cache as it makes it. A tag that came later could be a way to have work left unkept.
const TAGGED_WITHIN: Duration = Duration::from_secs(60);

/// What git tracks, by work tree, with the stamp of the index that said so.
pub(super) type Tracked = Mutex<HashMap<PathBuf, (Option<Stamp>, Arc<HashSet<PathBuf>>)>>;

/// What a path is to undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Kept(Role),
    /// The top of what a build makes again.
    Rebuilt,
    Skipped,
}

/// The rules for one step. An ignore file is read once, so a command cannot hide its work by changing one.
pub(super) struct Scope {
    history: History,
    rules: HashMap<PathBuf, Gitignore>,
    /// What git tracks in the work tree of each folder that was asked about.
    tracked: HashMap<PathBuf, Arc<HashSet<PathBuf>>>,
    /// The folders that are known to be made again.
    rebuilt: HashSet<PathBuf>,
}

/// Whether `folder` is one that a build makes again, if git ignores it.
pub fn is_rebuilt(folder: &Path) -> bool {
    is_named(folder, &[OUTPUT, DEPENDENCIES, ALWAYS].concat()) || is_tagged(folder)
}

fn is_named(folder: &Path, names: &[&str]) -> bool {
    folder.file_name().is_some_and(|name| names.iter().any(|it| name == *it))
}

fn is_tagged(folder: &Path) -> bool {
    let mut tags =
        ["CACHEDIR.TAG", "pyvenv.cfg"].iter().flat_map(|it| folder.join(it).symlink_metadata());
    tags.any(|tag| {
        let made = folder.symlink_metadata().and_then(|it| it.created());
        made.is_ok_and(|made| platform::changed(&tag) <= made + TAGGED_WITHIN)
    })
}

impl Scope {
    pub fn new(history: &History) -> Self {
        let (rules, tracked, rebuilt) = Default::default();
        Self { history: history.clone(), rules, tracked, rebuilt }
    }

    pub fn standing(&mut self, path: &Path, is_folder: bool) -> Standing {
        let workspace = self.history.workspace.path.clone();
        if self.history.hidden.iter().any(|it| path.starts_with(it) && !workspace.starts_with(it)) {
            return Standing::Skipped;
        }
        let folders = path.ancestors().skip((!is_folder).into());
        let folders: Vec<_> = folders.take_while(|it| !workspace.starts_with(it)).collect();
        let in_git = InGit::find(path, self.history.common_git.as_deref());
        // A branch may be called `build`.
        let is_outside_git =
            |it: &&&Path| in_git.as_ref().is_none_or(|git| !it.starts_with(git.folder));
        let top = folders.iter().rev().filter(is_outside_git).find(|it| self.is_rebuilt(it));
        match (top, in_git.map_or(Role::Plain, |it| it.role(is_folder))) {
            (Some(top), _) if !self.is_tracked(path, top) => match *top == path {
                true => Standing::Rebuilt,
                false => Standing::Skipped,
            },
            (_, Role::Passing) => Standing::Skipped,
            (_, role) => Standing::Kept(role),
        }
    }

    /// `path` is about to be replaced or removed, so what it says of its folder is read now or forgotten.
    pub fn expect_change(&mut self, path: &Path) {
        let Some(folder) = path.parent() else { return };
        if path.ends_with(".gitignore") {
            self.rules_of(folder);
        }
        self.rebuilt.remove(path);
    }

    /// Whether git passes over `path`, which it does not if it tracks it.
    pub fn is_ignored(&mut self, path: &Path, is_folder: bool) -> bool {
        self.is_matched(path, is_folder) && !self.is_tracked(path, path)
    }

    fn is_rebuilt(&mut self, folder: &Path) -> bool {
        if self.rebuilt.contains(folder) {
            return true;
        }
        let is_rebuilt = is_named(folder, ALWAYS)
            || is_tagged(folder)
            || ((is_named(folder, OUTPUT) || is_named(folder, DEPENDENCIES))
                && self.is_matched(folder, true));
        self.rebuilt.extend(is_rebuilt.then(|| folder.to_owned()));
        is_rebuilt
    }

    /// Whether an ignore rule takes in `path`, or a folder above it.
    fn is_matched(&mut self, path: &Path, is_folder: bool) -> bool {
        let top = work_tree(path).unwrap_or(&self.history.workspace.path).to_owned();
        path.ancestors().take_while(|it| it.starts_with(&top) && *it != top).any(|it| {
            let above = it.ancestors().skip(1).take_while(|folder| folder.starts_with(&top));
            let mut verdicts = above.filter_map(|folder| {
                let matched = self.rules_of(folder).matched(it, is_folder || it != path);
                (!matched.is_none()).then(|| matched.is_ignore())
            });
            verdicts.next() == Some(true)
        })
    }

    fn rules_of(&mut self, folder: &Path) -> &Gitignore {
        self.rules.entry(folder.to_owned()).or_insert_with(|| {
            let mut builder = GitignoreBuilder::new(folder);
            for file in [".git/info/exclude", ".gitignore"].map(|name| folder.join(name)) {
                // Like git, follow no link here, and pass over a bad pattern.
                if file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20) {
                    let text =
                        String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
                    text.trim_start_matches('\u{feff}')
                        .lines()
                        .for_each(|it| _ = builder.add_line(None, it));
                }
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }

    /// Whether the repository that holds `within` tracks `path`, or something in it.
    fn is_tracked(&mut self, path: &Path, within: &Path) -> bool {
        if within.ends_with("__pycache__") {
            return false;
        }
        let shared = &self.history.tracked;
        let tracked = self.tracked.entry(within.to_owned()).or_insert_with(|| {
            let Some(top) = work_tree(within) else { return Arc::default() };
            let index = git::git_folder(top).join("index").metadata().ok().map(|it| stamp(&it));
            let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let (listed, tracked) = shared.entry(top.to_owned()).or_default();
            if *listed != index {
                (*listed, *tracked) = (index, Arc::new(git::tracked(top)));
            }
            Arc::clone(tracked)
        });
        tracked.contains(path)
    }
}

fn work_tree(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.join(".git").exists())
}
