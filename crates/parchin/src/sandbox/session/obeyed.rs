//! What programs outside the sandbox obey although its name does not say so: what git's settings name, and what a
//! link with an obeyed name leads to.

use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};
use parchin_core::coding::{Places, may_be_obeyed};
use parchin_git::{Git, Repository, guard};

/// The most names that are looked at in one obeyed folder.
const MAX_NAMES: usize = 5_000;

/// All such files and folders that the repositories and the folders above `path` know of.
pub fn obeyed_indirectly(places: &Places, git: Option<&Git>, path: &Path) -> Vec<PathBuf> {
    let Some(tree) = places.tree_of(path) else { return Vec::new() };
    let mut found = Vec::new();
    for folder in path.ancestors().skip(1).take_while(|it| it.starts_with(tree)) {
        let is_top = folder == tree || folder.join(".git").exists();
        let is_guarded = is_top && !places.unprotected.iter().any(|name| name == ".git");
        if let Some((git, repository)) =
            git.zip(is_guarded.then(|| Repository::find(folder)).flatten())
        {
            found.extend(guard::obeyed(git, &repository));
            found.extend(guard::closed(git, &repository));
        }
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let links = entries.filter(|it| may_be_obeyed(it)).flat_map(|it| links_in(&it));
        let counts = |link: &PathBuf| {
            let obeyed =
                places.obeyed(link, tree).is_some_and(|it| it.is_at_top || it.counts_below);
            obeyed || link.ends_with(".claude")
        };
        found.extend(links.filter(counts).filter_map(|link| target_of(&link)));
    }
    found.retain(|it| !tree.starts_with(it));
    found
}

/// The links at and under `top`.
pub(super) fn links_in(top: &Path) -> Vec<PathBuf> {
    if top.is_symlink() {
        return vec![top.into()];
    } else if !top.is_dir() || top.ends_with(".git") {
        return Vec::new();
    }
    let is_own = |it: &DirEntry| {
        !it.path().ends_with(".claude/worktrees") && !parchin_sandbox::is_dependency(it.path())
    };
    let walk = WalkBuilder::new(top).standard_filters(false).filter_entry(is_own).build();
    walk.take(MAX_NAMES)
        .flatten()
        .filter(DirEntry::path_is_symlink)
        .map(DirEntry::into_path)
        .collect()
}

/// Where `link` leads, also if no file is there yet.
fn target_of(link: &Path) -> Option<PathBuf> {
    link.canonicalize().ok().or_else(|| {
        let named = link.parent()?.join(link.read_link().ok()?);
        Some(named.parent()?.canonicalize().ok()?.join(named.file_name()?))
    })
}
