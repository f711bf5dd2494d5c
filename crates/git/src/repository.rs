//! Finds a repository and its work trees with plain file reads, as git would.
//!
//! The agent can write `.git` files and `worktrees/*`, so a pointer proves nothing by itself. A work
//! tree belongs to a git dir only if each names the other.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files;

/// A repository with a work tree. All three paths are canonical.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The folder that holds `.git`.
    pub work_tree: PathBuf,
    /// The folder with this work tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// The folder with the objects, refs, settings and hooks, which linked work trees share.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest real repository at or above `folder`, which must be canonical. An empty `.git`
    /// folder, or a `.git` file that leads nowhere, is none.
    ///
    /// A planted `.git` file can lead to any repository. Check [`Self::is_linked`] before giving
    /// access to a git dir outside the work tree.
    pub fn find(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// The repository whose work tree is exactly `folder`.
    pub(crate) fn at(folder: &Path) -> Option<Self> {
        let git_dir = git_dir_of(folder)?;
        let common_dir = common_dir_of(&git_dir)?;
        Some(Self { work_tree: folder.to_owned(), git_dir, common_dir })
    }

    /// Whether this is a linked work tree or a submodule whose git dir names it in turn.
    pub fn is_linked(&self) -> bool {
        if self.git_dir == self.work_tree.join(".git") {
            return false;
        }
        let named = if self.git_dir == self.common_dir {
            configured_work_tree(&self.git_dir)
        } else if self.git_dir.parent() == Some(&self.common_dir.join("worktrees")) {
            linked_work_tree(&self.git_dir)
        } else {
            None
        };
        named.as_ref() == Some(&self.work_tree)
    }

    /// For a linked work tree: the main one, or the repository's own folder if that is bare.
    pub fn main_work_tree(&self) -> Option<PathBuf> {
        (self.git_dir != self.common_dir && self.is_linked()).then(|| {
            let holder = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git"));
            let main = configured_work_tree(&self.common_dir).or(holder.map(Path::to_owned));
            main.unwrap_or_else(|| self.common_dir.clone())
        })
    }

    /// The repository's other work trees, main and linked, each checked in both directions.
    pub fn other_work_trees(&self) -> Vec<PathBuf> {
        if self.common_dir != self.work_tree.join(".git") && !self.is_linked() {
            return Vec::new();
        }
        let main = configured_work_tree(&self.common_dir)
            .or_else(|| self.common_dir.parent().map(Path::to_owned))
            .map(|tree| (tree, self.common_dir.clone()));
        let linked = files::children(&self.common_dir.join("worktrees"))
            .into_iter()
            .filter_map(|git_dir| Some((linked_work_tree(&git_dir)?, git_dir)));
        main.into_iter()
            .chain(linked)
            .filter(|(tree, git_dir)| {
                Self::at(tree).is_some_and(|other| {
                    other.git_dir == *git_dir && other.common_dir == self.common_dir
                })
            })
            .map(|(tree, _)| tree)
            .filter(|tree| *tree != self.work_tree)
            .collect()
    }
}

/// Where the `.git` in `folder` leads.
fn git_dir_of(folder: &Path) -> Option<PathBuf> {
    let entry = folder.join(".git");
    if entry.is_dir() { entry } else { files::pointer(&entry, "gitdir: ")? }.canonicalize().ok()
}

/// The common dir of `git_dir`, if git would take that folder for a git dir.
pub(crate) fn common_dir_of(git_dir: &Path) -> Option<PathBuf> {
    if !has_valid_head(git_dir) {
        return None;
    }
    let pointer = git_dir.join("commondir");
    let common_dir = if files::exists(&pointer) {
        files::pointer(&pointer, "")?.canonicalize().ok()?
    } else {
        git_dir.to_owned()
    };
    (common_dir.join("objects").is_dir() && common_dir.join("refs").is_dir()).then_some(common_dir)
}

/// Whether `HEAD` names a ref or an object, by the rule of git's `validate_headref`.
pub(crate) fn has_valid_head(git_dir: &Path) -> bool {
    let head = git_dir.join("HEAD");
    if let Ok(target) = head.read_link() {
        return target.as_os_str().as_bytes().starts_with(b"refs/");
    }
    files::read(&head, files::MAX_POINTER).is_ok_and(|content| {
        // git looks at the first 255 bytes, and has its own idea of white space.
        let content = content.get(..255).unwrap_or(&content);
        match content.strip_prefix(b"ref:") {
            Some(name) => {
                let spaces = name.iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
                name[spaces..].starts_with(b"refs/")
            }
            None => content.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)),
        }
    })
}

/// The work tree that `worktrees/NAME/gitdir` names.
pub(crate) fn linked_work_tree(git_dir: &Path) -> Option<PathBuf> {
    files::pointer(&git_dir.join("gitdir"), "")?.parent()?.canonicalize().ok()
}

/// The work tree that a submodule's `core.worktree` names, in the form in which git writes it.
pub(crate) fn configured_work_tree(git_dir: &Path) -> Option<PathBuf> {
    ["config.worktree", "config"].into_iter().find_map(|name| {
        let content = files::read(&git_dir.join(name), files::MAX_SETTINGS).ok()?;
        let mut in_core = false;
        let mut found = None;
        for line in content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            if line.starts_with(b"[") {
                in_core = line.eq_ignore_ascii_case(b"[core]");
            } else if in_core && let Some(value) = line.strip_prefix(b"worktree = ") {
                let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
                found = Some(unquoted.unwrap_or(value));
            }
        }
        git_dir.join(OsStr::from_bytes(found?)).canonicalize().ok()
    })
}
