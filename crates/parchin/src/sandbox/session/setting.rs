//! Where a session works: its project and what belongs to it, the user's folders, and the host's.

use std::path::{Path, PathBuf};

use parchin_core::Policy;
use parchin_core::coding::Places;
use parchin_git::{Git, Repository};
use parchin_sandbox::toolchains;
use serde::{Deserialize, Serialize};

use super::folder::{SessionFolder, real_tmp};

/// The host's own files and folders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostFiles {
    /// The files that decide whether its hooks run, besides those in the usual places.
    pub hook_files: Vec<PathBuf>,
    /// The folder of its plans and its memory.
    pub notes: Option<PathBuf>,
    /// The folder where it keeps what its tools put out, such as a background command's output or an image.
    pub outputs: Option<PathBuf>,
    /// The folder in there where it has the model keep scratch files.
    pub scratch: Option<PathBuf>,
    /// Other folders of its own that it has the model read, such as saved output.
    pub readable: Vec<PathBuf>,
}

/// The places of a session in `project`, and the project's repository.
pub fn places(
    policy: &Policy,
    project: &Path,
    folder: &SessionFolder,
    host: &HostFiles,
) -> (Places, Option<Repository>) {
    let home = policy.folders.home.clone();
    // A repository of the user's settings is not that of each folder under their home.
    let repository = Repository::find(project)
        .filter(|it| Some(&it.work_tree) != home.as_ref())
        .filter(|it| it.git_dir.starts_with(&it.work_tree) || it.is_linked());
    let mut kin = Vec::new();
    let mut shown: Vec<_> =
        toolchains::system().chain(["/dev", "/proc"].map(Path::new)).map(PathBuf::from).collect();
    if let Some(repository) = &repository {
        match repository.work_tree == project {
            true => kin.extend(repository.other_work_trees()),
            // Or git would take all the rest for deleted.
            false => shown.push(repository.work_tree.clone()),
        }
        kin.push(repository.common_dir.clone());
        let all = kin.clone();
        kin.retain(|it| {
            !it.starts_with(project)
                && !all.iter().any(|other| other != it && it.starts_with(other))
        });
        kin.retain(|it| Some(it) != home.as_ref());
    }
    shown.extend(policy.sandbox.read.iter().map(|path| policy.locate(path)));
    shown.extend(host.readable.iter().cloned());
    let mut caches = Vec::new();
    if let Some(home) = home.as_ref().filter(|_| policy.sandbox.toolchains != Some(false)) {
        caches.extend(
            toolchains::caches(home)
                .into_iter()
                .flat_map(|(root, parts)| parts.into_iter().chain([root])),
        );
        shown.extend(toolchains::installed(home));
    }
    let places = Places {
        project: project.into(),
        kin,
        home,
        temporary: [Some(&folder.tmp), host.outputs.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect(),
        notes: host.notes.clone(),
        caches,
        shown,
        programs: std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
        hook_files: host.hook_files.clone(),
        unprotected: policy.sandbox.unprotect.clone(),
    };
    (places, repository)
}

/// The entries of the real `/tmp` that hold the project, the home folder or the `state`. The session's `/tmp` does
/// not take their place.
pub fn kept_in_tmp(places: &Places, state: &Path) -> Vec<PathBuf> {
    let wholes = places.trees().chain(&places.home).map(PathBuf::as_path).chain([state]);
    let top =
        |path: &Path| Some(real_tmp().join(path.strip_prefix(real_tmp()).ok()?.iter().next()?));
    let mut kept: Vec<_> = wholes.filter_map(top).collect();
    kept.sort();
    kept.dedup();
    kept
}

/// What an opening for `path` would open: its repository, or else its folder, or else as little as has to be made.
pub fn holder(places: &Places, path: &Path) -> PathBuf {
    let existing = path.ancestors().find(|it| it.exists()).unwrap_or(path);
    let folder = if existing.is_dir() { existing } else { existing.parent().unwrap_or(existing) };
    let repository = Repository::find(folder).map(|it| it.work_tree);
    let first_missing = path.ancestors().take_while(|it| *it != existing).last().unwrap_or(path);
    let mut choices = repository.into_iter().chain([folder.to_owned()]);
    choices.find(|it| places.can_open(it)).unwrap_or_else(|| first_missing.to_owned())
}

/// A git that the agent cannot have written, to run outside the sandbox.
pub fn trusted_git(project: &Path) -> Option<Git> {
    let path = parchin_sandbox::trusted_path(&std::env::var_os("PATH")?, Some(project));
    Some(Git::new(parchin_sandbox::find_tool("git", Some(project))?, path))
}
