//! Lists what git obeys in a repository when the sandbox starts, so that it can be made read-only.
//!
//! An include counts whatever its condition, because the agent chooses the branch. Scripts that a
//! hook or a setting goes on to run are not found.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::layout::HOOKS;
use super::settings::{self, Setting};
use crate::files::{self, MAX_SETTINGS};
use crate::{Git, Repository, repository};

/// As deep as git follows includes.
const MAX_INCLUDE_DEPTH: usize = 10;
/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// The existing files and folders that git obeys, other than [`configs`]. Each is canonical, and
/// none is inside another.
///
/// They may be anywhere, and an included file may hold credentials. Mount only those that the
/// sandbox could otherwise write, and refuse to rename the folders above them.
pub fn obeyed(git: &Git, repository: &Repository) -> Vec<PathBuf> {
    let configs = configs(repository);
    let real: BTreeSet<_> = named(git, repository)
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| (path.is_file() || path.is_dir()) && !configs.contains(path))
        .collect();
    let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|it| real.contains(it));
    real.iter().filter(is_outermost).cloned().collect()
}

/// What git obeys and no mount can protect: the paths that the settings name but that do not exist,
/// and the links on the way to what is obeyed. Treat these and all below them as closed.
pub fn closed(git: &Git, repository: &Repository) -> Vec<PathBuf> {
    let mut closed = BTreeSet::new();
    for path in named(git, repository) {
        let real = trace(&path, &mut closed, &mut 0);
        // A git dir's own parts are judged by their names, and `git init` may make them again.
        let is_judged = real.starts_with(&repository.common_dir)
            && super::treatment(&real) != super::Treatment::Free;
        if !files::exists(&real) && !is_judged {
            closed.insert(real);
        }
    }
    closed.into_iter().collect()
}

/// The existing `config` and `config.worktree` files of the repository, its submodules and its
/// work trees. Each is canonical.
pub fn configs(repository: &Repository) -> Vec<PathBuf> {
    let git_dirs = git_dirs(repository);
    let files = git_dirs.iter().flat_map(|git_dir| config_files(git_dir));
    files.filter_map(|file| file.canonicalize().ok()).filter(|file| file.is_file()).collect()
}

fn config_files(git_dir: &Path) -> [PathBuf; 2] {
    ["config", "config.worktree"].map(|name| git_dir.join(name))
}

/// The common dir, and every git dir under its `modules` and `worktrees`.
fn git_dirs(repository: &Repository) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::from([repository.git_dir.clone(), repository.common_dir.clone()]);
    let held = |git_dir: &Path| {
        ["modules", "worktrees"].map(|holder| files::children(&git_dir.join(holder))).concat()
    };
    let mut pending = held(&repository.common_dir);
    while let Some(folder) = pending.pop() {
        if files::is_folder(&folder) && files::exists(&folder.join("HEAD")) {
            pending.extend(held(&folder));
            found.insert(folder);
        } else {
            // A submodule's name may have slashes in it.
            pending.extend(files::children(&folder));
        }
    }
    found
}

/// Every path that git would obey, as it is named. Some may not exist.
fn named(git: &Git, repository: &Repository) -> BTreeSet<PathBuf> {
    let mut named = BTreeSet::new();
    let dot_git = repository.work_tree.join(".git");
    if dot_git.is_file() {
        named.insert(dot_git);
    }
    let mut shared = Vec::new();
    for file in shared_files(git) {
        read_with_includes(git, &file, 0, &mut shared, &mut named);
        named.insert(file);
    }
    for git_dir in git_dirs(repository) {
        let is_linked = git_dir.parent().is_some_and(|holder| holder.ends_with("worktrees"));
        let common_dir = repository::common_dir_of(&git_dir).unwrap_or_else(|| git_dir.clone());
        let mut settings = shared.clone();
        for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
            read_with_includes(git, &file, 0, &mut settings, &mut named);
        }
        let work_tree = work_tree_of(&git_dir, is_linked, repository);
        if !is_linked {
            let fixed = "commondir remotes branches objects/info/alternates \
                objects/info/http-alternates";
            named.extend(fixed.split(' ').map(|name| git_dir.join(name)));
            add_hooks(&git_dir.join("hooks"), &work_tree, &mut named);
        } else if git_dir == repository.git_dir {
            named.insert(git_dir.join("commondir"));
        }
        for setting in &settings {
            match (setting.pattern().as_str(), setting.path(git, &work_tree)) {
                ("core.hookspath", Some(folder)) => add_hooks(&folder, &work_tree, &mut named),
                ("core.fsmonitor", Some(program)) if program.is_file() => {
                    named.insert(program);
                }
                _ => {}
            }
        }
    }
    named
}

/// The folder from which git runs the hooks of `git_dir`.
fn work_tree_of(git_dir: &Path, is_linked: bool, repository: &Repository) -> PathBuf {
    let found = if git_dir == repository.git_dir {
        Some(repository.work_tree.clone())
    } else if is_linked {
        repository::linked_work_tree(git_dir)
    } else if git_dir.ends_with(".git") {
        git_dir.parent().map(Path::to_owned)
    } else {
        repository::configured_work_tree(git_dir)
    };
    found.unwrap_or_else(|| git_dir.to_owned())
}

/// The system's and the user's files of settings.
fn shared_files(git: &Git) -> Vec<PathBuf> {
    let variable = |name| git.variable(name).map(PathBuf::from);
    let files = [
        variable("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into())),
        git.user_folder().map(|folder| folder.join("config")),
        variable("HOME").map(|home| home.join(".gitconfig")),
        variable("GIT_CONFIG_GLOBAL"),
    ];
    files.into_iter().flatten().collect()
}

fn read_with_includes(
    git: &Git,
    file: &Path,
    depth: usize,
    settings: &mut Vec<Setting>,
    named: &mut BTreeSet<PathBuf>,
) {
    let content = file.canonicalize().and_then(|real| files::read(&real, MAX_SETTINGS));
    // Starting git takes longer than a whole hook, and few files have one of the keys that matter.
    let content = content.ok().filter(|content| {
        let text = String::from_utf8_lossy(content).to_ascii_lowercase();
        ["include", "hookspath", "fsmonitor"].iter().any(|key| text.contains(key))
    });
    // git refuses to run at all with settings that it cannot read.
    let own = content.and_then(|it| settings::parse(git, &it, file).ok()).unwrap_or_default();
    if file.is_symlink() {
        named.insert(file.to_owned());
    }
    for setting in own {
        if matches!(setting.pattern().as_str(), "include.path" | "includeif.*.path")
            && depth < MAX_INCLUDE_DEPTH
            && let Some(included) = file.parent().and_then(|folder| setting.path(git, folder))
            && (named.insert(included.clone()) || depth == 0)
        {
            read_with_includes(git, &included, depth + 1, settings, named);
        }
        settings.push(setting);
    }
}

fn add_hooks(folder: &Path, work_tree: &Path, named: &mut BTreeSet<PathBuf>) {
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    if work_tree.starts_with(&real) {
        // The whole project cannot be read-only.
        named.extend(HOOKS.split(' ').map(|hook| folder.join(hook)));
        return;
    }
    named.insert(folder.to_owned());
    named.extend(files::children(&real).into_iter().filter(|hook| hook.is_symlink()));
    // Each hook that husky puts in `.husky/_` runs the script of its name one folder up.
    if let Some(above) = folder.parent().filter(|_| folder.ends_with(".husky/_")) {
        add_hooks(above, work_tree, named);
    }
}

/// Where `path` leads, even if nothing is there. Adds the links on the way to `links`.
fn trace(path: &Path, links: &mut BTreeSet<PathBuf>, followed: &mut usize) -> PathBuf {
    let mut real = PathBuf::new();
    for name in path {
        if name == ".." {
            real.pop();
            continue;
        }
        let next = real.join(name);
        real = match next.read_link() {
            Ok(target) if *followed < MAX_LINKS => {
                *followed += 1;
                links.insert(next);
                trace(&real.join(target), links, followed)
            }
            _ => next,
        };
    }
    real
}
