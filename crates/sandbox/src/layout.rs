//! Turns a spec into the list of mounts that both back ends make.
//!
//! The workspace is searched once, at the start, for secrets, sockets and protected names. A secret that appears
//! later, or that has a second hard link under a plain name, is not masked.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Error, Spec, Workspace, platform};

/// Where the command works when no workspace is named.
pub(crate) const TEMPORARY_WORKSPACE: &str = "/workspace";
/// The command's `HOME`, which starts empty.
pub(crate) const HOME: &str = "/tmp/home";
/// The host's system, as bubblewrap shows it.
pub(crate) const SYSTEM: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
/// Each mount makes the next one slower, and bubblewrap takes only so many arguments.
const MAX_COVERS: usize = 900;

pub(crate) struct Layout {
    /// The workspace, if one is named, comes first.
    pub trees: Vec<Tree>,
    pub named: bool,
    /// Where the command starts, as a host path.
    pub directory: Option<PathBuf>,
    /// The protected files and folders that were there at the start.
    pub protected: HashSet<(u64, u64)>,
}

/// A host file or folder, and what is laid over parts of it.
pub(crate) struct Tree {
    pub source: PathBuf,
    /// The host path whose place it takes.
    pub place: PathBuf,
    pub writable: bool,
    /// By relative path, so a folder comes before what it holds.
    pub covers: BTreeMap<PathBuf, Cover>,
}

/// In order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cover {
    /// Mounted on itself so that it cannot be renamed, which would unmask a secret below it on the next run.
    Pinned,
    ReadOnly,
    EmptyFile,
    EmptyFolder,
}

/// One mount, in the order in which they must be made.
pub(crate) struct Mount {
    /// An index into [`Layout::trees`], and a path below that tree.
    pub from: (usize, PathBuf),
    pub target: PathBuf,
    /// `Pinned` is the only writable kind.
    pub kind: Cover,
}

impl Layout {
    pub fn plan(spec: &Spec) -> Result<Self, Error> {
        let named = spec.workspace.is_some();
        let mut layout =
            Self { trees: Vec::new(), named, directory: None, protected: HashSet::new() };
        let hidden = resolved(&spec.hide);
        let mut read = spec.read.clone();
        if let Some(workspace) = &spec.workspace {
            let root = shown_path(&workspace.path, "workspace", &hidden)?;
            if !root.is_dir() {
                return Err(Error::Spec(format!("the workspace {root:?} is not a folder")));
            }
            read.extend(linked_repository(&root));
            layout.add_workspace(workspace, &root)?;
            layout.directory = Some(root);
        }
        for path in &read {
            let source = shown_path(path, "read-only path", &hidden)?;
            // Shown under the name that it was given, since scripts and `PATH` use that one.
            let plain = path.is_absolute()
                && !path.components().any(|part| part == std::path::Component::ParentDir);
            let place = if plain { path.clone() } else { source.clone() };
            match layout.trees.iter_mut().find(|tree| place.starts_with(&tree.place)) {
                Some(tree) if tree.writable && place != tree.place => {
                    tree.cover_target(&place, Cover::ReadOnly)
                }
                Some(_) => {}
                None => layout.trees.push(Tree::new(source, place, false)),
            }
        }
        if let Some(directory) = &spec.directory {
            let directory = directory.canonicalize().at("start in", directory)?;
            if !layout.trees.iter().any(|tree| directory.starts_with(&tree.place)) {
                return Err(Error::Spec(format!(
                    "cannot start in {directory:?}, which is outside the workspace"
                )));
            }
            layout.directory = Some(directory);
        }
        layout.hide(&hidden, spec);
        let covers: usize = layout.trees.iter().map(|tree| tree.covers.len()).sum();
        if covers > MAX_COVERS {
            return Err(Error::Spec(format!(
                "the workspace holds {covers} secret or protected paths, and at most {MAX_COVERS} can be covered: \
                 name a smaller folder"
            )));
        }
        Ok(layout)
    }

    fn add_workspace(&mut self, workspace: &Workspace, root: &Path) -> Result<(), Error> {
        let source = workspace.stand_in.as_ref().map_or(root, |stand_in| &stand_in.copy);
        self.trees.push(Tree::new(source.to_owned(), root.to_owned(), !workspace.read_only));
        for path in workspace.stand_in.iter().flat_map(|stand_in| &stand_in.borrowed) {
            self.trees.push(Tree::new(root.join(path), root.join(path), false));
        }
        let searched = |tree: &&mut Tree| tree.source.is_dir() && !tree.place.ends_with(".git");
        self.trees
            .iter_mut()
            .filter(searched)
            .try_for_each(|tree| tree.survey(workspace, &mut self.protected))
    }

    fn hide(&mut self, hidden: &[PathBuf], spec: &Spec) {
        for path in hidden.iter().cloned().chain(platform::home()) {
            let system = in_system(&path) && hidden.contains(&path);
            let shown = self.trees.iter().any(|tree| path.starts_with(&tree.source));
            if let Some(parent) = path
                .parent()
                .filter(|_| system && !shown && spec.backend == crate::Backend::Bubblewrap)
            {
                self.trees.push(Tree::new(parent.to_owned(), parent.to_owned(), false));
            }
            for tree in &mut self.trees {
                tree.cover_target(&path, Cover::EmptyFile);
            }
        }
    }

    pub fn workspace(&self) -> Option<&Tree> {
        self.trees.first().filter(|_| self.named)
    }

    /// The folder whose owner the command runs as.
    pub fn owned(&self) -> Option<&Path> {
        self.workspace().map(|tree| tree.source.as_path())
    }

    /// The workspace's path on the host.
    pub fn place(&self) -> Option<&Path> {
        self.workspace().map(|tree| tree.place.as_path())
    }

    /// Where the command starts, inside the sandbox.
    pub fn start(&self) -> PathBuf {
        self.directory.as_deref().map_or_else(|| TEMPORARY_WORKSPACE.into(), platform::inside)
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for (index, tree) in self.trees.iter().enumerate() {
            let kind = if tree.writable { Cover::Pinned } else { Cover::ReadOnly };
            mounts.push(Mount {
                from: (index, PathBuf::new()),
                target: platform::inside(&tree.place),
                kind,
            });
            for (path, &kind) in &tree.covers {
                let above =
                    path.ancestors().skip(1).filter_map(|folder| tree.covers.get(folder)).max();
                let read_only = !tree.writable || above == Some(&Cover::ReadOnly);
                if above != Some(&Cover::EmptyFolder) && !(read_only && kind <= Cover::ReadOnly) {
                    let target = platform::inside(&tree.place.join(path));
                    mounts.push(Mount { from: (index, path.clone()), target, kind });
                }
            }
        }
        // Of two mounts at one place the later would hide the earlier, and engines refuse the pair.
        mounts.reverse();
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        mounts.dedup_by(|a, b| a.target == b.target);
        mounts
    }
}

impl Mount {
    /// Its source, given where each tree is to be found.
    pub fn source(&self, roots: &[PathBuf]) -> PathBuf {
        let (tree, path) = &self.from;
        // Joining an empty path would add a slash, which a file cannot take.
        if path.as_os_str().is_empty() { roots[*tree].clone() } else { roots[*tree].join(path) }
    }
}

impl Tree {
    pub fn new(source: PathBuf, place: PathBuf, writable: bool) -> Self {
        Self { source, place, writable, covers: BTreeMap::new() }
    }

    fn survey(
        &mut self,
        workspace: &Workspace,
        protected: &mut HashSet<(u64, u64)>,
    ) -> Result<(), Error> {
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let source = self.source.join(&folder);
            let entries = match fs::read_dir(&source) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // Its owner could open it from inside, and we cannot tell what it holds.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && !folder.as_os_str().is_empty() =>
                {
                    self.cover(folder, Cover::EmptyFolder);
                    continue;
                }
                entries => entries.at("search", &source)?,
            };
            for entry in entries {
                let entry = entry.at("search", &source)?;
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
                let path = folder.join(&name);
                let protects = workspace.protects(&name, folder.as_os_str().is_empty());
                if protects {
                    protected.extend(entry.metadata().ok().as_ref().map(platform::identity));
                }
                let secret =
                    platform::is_channel(kind) || (workspace.secret)(&self.place.join(&path));
                if kind.is_symlink() {
                    if secret || protects {
                        self.cover_target(
                            &entry.path(),
                            if secret { Cover::EmptyFile } else { Cover::ReadOnly },
                        );
                    }
                } else if secret && !(kind.is_dir() && entry.path().join("pyvenv.cfg").is_file()) {
                    // The exception is a Python environment that happens to be called `.env`.
                    self.pin_telling_folders(&path, workspace);
                    self.cover(
                        path,
                        if kind.is_dir() { Cover::EmptyFolder } else { Cover::EmptyFile },
                    );
                } else {
                    if protects {
                        self.cover(path.clone(), Cover::ReadOnly);
                    }
                    if kind.is_dir() && name != ".git" {
                        folders.push(path);
                    }
                }
            }
        }
        Ok(())
    }

    /// Pins the folders whose names are what makes `path` secret, as `.aws` does for `.aws/credentials`.
    fn pin_telling_folders(&mut self, path: &Path, workspace: &Workspace) {
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            let rest = path.strip_prefix(folder).unwrap_or(path);
            if !(workspace.secret)(&self.place.join(folder.with_file_name("renamed")).join(rest)) {
                self.cover(folder.to_owned(), Cover::Pinned);
            }
        }
    }

    /// Covers what `path` resolves to, if that lies below this tree.
    fn cover_target(&mut self, path: &Path, cover: Cover) {
        let Ok(target) = path.canonicalize() else { return };
        let Ok(relative) = target.strip_prefix(&self.source) else { return };
        let cover =
            if cover == Cover::EmptyFile && target.is_dir() { Cover::EmptyFolder } else { cover };
        for (height, path) in
            relative.ancestors().filter(|path| !path.as_os_str().is_empty()).enumerate()
        {
            self.cover(path.to_owned(), if height == 0 { cover } else { Cover::Pinned });
        }
    }

    fn cover(&mut self, path: PathBuf, cover: Cover) {
        let slot = self.covers.entry(path).or_insert(cover);
        *slot = cover.max(*slot);
    }
}

/// Whether `path` is in one of the [`SYSTEM`] folders.
pub(crate) fn in_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Those of `paths` that exist, with their links resolved.
pub(crate) fn resolved(paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

/// Resolves a path that is to be shown, and refuses one that would show what never may be.
pub fn shown_path(path: &Path, role: &str, hidden: &[PathBuf]) -> Result<PathBuf, Error> {
    let path = path.canonicalize().at(&format!("use the {role}"), path)?;
    let kernel = ["/proc", "/sys"].iter().any(|folder| path.starts_with(folder));
    let whole = ["/", "/dev", "/run", "/var"].iter().any(|folder| path == Path::new(folder));
    let system = role == "workspace"
        && SYSTEM.iter().chain(&["/etc", "/tmp"]).any(|folder| path == Path::new(folder));
    let problem = if kernel || whole || system {
        "belongs to the system"
    } else if platform::home().is_some_and(|home| home == path) {
        "is the home folder"
    } else if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        "is in a folder that is always hidden"
    } else {
        return Ok(path);
    };
    Err(Error::Spec(format!("the {role} {path:?} {problem}: name a project's folder instead")))
}

/// The repository that a linked git work tree belongs to. It must name the work tree in turn, so that a planted
/// `.git` file cannot bring some other folder into view.
pub(crate) fn linked_repository(root: &Path) -> Option<PathBuf> {
    let follow = |folder: &Path, file: &str| {
        let file = Some(folder.join(file))
            .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() < 4096))?;
        let text = fs::read_to_string(file).ok()?;
        folder.join(text.trim_start_matches("gitdir:").trim()).canonicalize().ok()
    };
    let own = follow(root, ".git").filter(|own| !own.starts_with(root))?;
    let common = follow(&own, "commondir")
        .filter(|common| own.parent() == Some(&common.join("worktrees")))?;
    (follow(&own, "gitdir")? == root.join(".git")).then_some(common)
}
