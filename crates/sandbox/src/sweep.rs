//! What mounts cannot prevent in a workspace, found by looking at it from outside.
//!
//! A mount covers only a file that exists, and falls off when the host replaces that file. No mount bounds the size
//! of a host folder.

use std::collections::HashSet;
use std::fs::{self, DirEntry, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::error::Doing;
use crate::footprints::Footprints;
use crate::layout::{Cover, Layout};
use crate::oversight::is_overseen;
use crate::{Error, Spec, Workspace, platform};

/// Added to the name of a protected file that a command created, so that nothing obeys it.
pub(crate) const QUARANTINED: &str = ".quarantined";
/// File times come from a clock that lags by up to one tick of the kernel.
const CLOCK_LAG: Duration = Duration::from_millis(10);

pub(crate) struct Sweeper {
    since: SystemTime,
    /// The workspace and its folder on the host, if the command can write there.
    writable: Option<(Workspace, PathBuf)>,
    protected: HashSet<(u64, u64)>,
    covered: Vec<(PathBuf, (u64, u64))>,
    /// Without them, whatever appears during the command counts as its doing.
    footprints: Option<Arc<Footprints>>,
}

/// What one pass over the workspace found.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The size of the files that changed since the start.
    pub written: u64,
    planted: Vec<PathBuf>,
    set_id: Vec<PathBuf>,
}

impl Sweeper {
    /// If the attempts of `spec`'s command are reported, it listens in on them.
    pub fn new(layout: &Layout, spec: &mut Spec) -> Self {
        let overseer = spec.overseer.clone().filter(|_| is_overseen(&spec.backend));
        let footprints = overseer.zip(spec.workspace.clone()).zip(layout.workspace()).map(
            |((overseer, workspace), tree)| {
                Arc::new(Footprints::new(overseer, workspace, tree.place.clone()))
            },
        );
        if let Some(footprints) = &footprints {
            spec.overseer = Some(footprints.clone());
        }
        let covers = layout.trees.iter().flat_map(|tree| {
            let guarded =
                tree.covers.iter().filter(|(_, cover)| tree.writable || **cover > Cover::ReadOnly);
            guarded.map(|(path, _)| tree.source.join(path))
        });
        let root = layout.workspace().filter(|tree| tree.writable).map(|tree| tree.source.clone());
        Self {
            since: SystemTime::now() - CLOCK_LAG,
            writable: spec.workspace.clone().zip(root),
            footprints,
            protected: layout.protected.clone(),
            covered: covers.filter_map(|path| identity(&path).map(|id| (path, id))).collect(),
        }
    }

    /// A covered path at which another file now stands, in the command's full view.
    pub fn uncovered(&self) -> Option<PathBuf> {
        self.covered
            .iter()
            .find(|(path, id)| identity(path).is_some_and(|now| now != *id))
            .map(|(path, _)| path.clone())
    }

    pub fn sweep(&self) -> Sweep {
        let mut sweep = Sweep::default();
        let Some((workspace, root)) = &self.writable else { return sweep };
        let (mut folders, mut counted) = (vec![root.clone()], HashSet::new());
        while let Some(folder) = folders.pop() {
            for entry in self.entries(&folder) {
                let Ok(metadata) = entry.metadata() else { continue };
                let (name, id) = (entry.file_name(), platform::identity(&metadata));
                let fresh = platform::changed(&metadata) >= self.since;
                // Agent settings count only at the top; git obeys a repository at any depth.
                let git = name.eq_ignore_ascii_case(".git");
                if workspace.protects(&name, folder == *root) && (git || folder == *root) {
                    if self.is_planted(&entry.path(), &metadata, fresh) {
                        sweep.planted.push(entry.path());
                    } else {
                        continue;
                    }
                }
                if fresh && counted.insert(id) {
                    sweep.written =
                        sweep.written.saturating_add(platform::bytes_on_disk(&metadata));
                }
                if metadata.is_dir() {
                    folders.push(entry.path());
                } else if fresh && metadata.is_file() && platform::mode(&metadata) & 0o6000 != 0 {
                    sweep.set_id.push(entry.path());
                }
            }
        }
        sweep
    }

    fn is_planted(&self, path: &Path, metadata: &Metadata, fresh: bool) -> bool {
        if self.footprints.as_ref().is_some_and(|it| !it.lead_to(self.below(path))) {
            return false;
        } else if metadata.is_symlink() {
            // No mount holds a link in place, and a new one may be given the old one's number.
            let born = platform::changed(metadata) >= self.since + CLOCK_LAG;
            return born || (fresh && !self.protected.contains(&platform::identity(metadata)));
        }
        // What was covered at the top cannot be replaced from inside, so a new file there is the user's.
        let at_top = self.writable.as_ref().is_some_and(|(_, root)| path.parent() == Some(root));
        let replaced_from_outside =
            at_top && self.covered.iter().any(|(covered, _)| covered == path);
        !replaced_from_outside && !self.protected.contains(&platform::identity(metadata))
    }

    /// `path` as the workspace names it.
    fn below<'a>(&self, path: &'a Path) -> &'a Path {
        self.writable.as_ref().and_then(|(_, root)| path.strip_prefix(root).ok()).unwrap_or(path)
    }

    /// Lists a folder, first opening one that the command closed to keep us out.
    fn entries(&self, folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
        #[cfg(unix)]
        if let Ok(metadata) = folder.symlink_metadata()
            && metadata.is_dir()
            && platform::mode(&metadata) & 0o500 != 0o500
            && platform::changed(&metadata) >= self.since
        {
            let _ = self.set_mode(folder, platform::mode(&metadata) | 0o500);
        }
        fs::read_dir(folder).into_iter().flatten().flatten()
    }

    /// Changes a mode without following a link out of the workspace.
    #[cfg(unix)]
    fn set_mode(&self, path: &Path, mode: u32) -> std::io::Result<()> {
        use cap_std::fs::{Dir, Permissions, PermissionsExt};
        let Some((_, root)) = &self.writable else { return Ok(()) };
        match path.strip_prefix(root) {
            Ok(relative) if path != root => {
                Dir::open_ambient_dir(root, cap_std::ambient_authority())?
                    .set_permissions(relative, Permissions::from_mode(mode))
            }
            _ => fs::set_permissions(root, std::os::unix::fs::PermissionsExt::from_mode(mode)),
        }
    }

    /// Takes the set-user-id and set-group-id bits off the files that the command wrote.
    pub fn disarm(&self, sweep: &Sweep) -> Result<(), Error> {
        #[cfg(unix)]
        for path in &sweep.set_id {
            let metadata = path.symlink_metadata().at("inspect", path)?;
            self.set_mode(path, platform::mode(&metadata) & 0o777)
                .at("clear the set-user-id bit of", path)?;
        }
        Ok(())
    }

    /// Renames the protected files that the command created, and returns their new paths below the workspace.
    pub fn quarantine(&self, sweep: &Sweep) -> Result<Vec<PathBuf>, Error> {
        let (mut renamed, mut failure) = (Vec::new(), Ok(()));
        // What a folder holds goes first, while its path is still right.
        for path in sweep.planted.iter().rev() {
            let mut name = path.clone().into_os_string();
            while Path::new(&name).symlink_metadata().is_ok() {
                name.push(QUARANTINED);
            }
            #[cfg(unix)]
            if let Some((folder, Ok(metadata))) =
                path.parent().map(|folder| (folder, folder.metadata()))
                && platform::mode(&metadata) & 0o200 == 0
            {
                let _ = self.set_mode(folder, platform::mode(&metadata) | 0o200);
            }
            let new = self.below(Path::new(&name));
            self.footprints.iter().for_each(|it| it.report_move(self.below(path), new));
            match fs::rename(path, &name).at("quarantine", path) {
                Ok(()) => renamed.push(new.to_owned()),
                Err(error) => failure = Err(error),
            }
        }
        renamed.sort();
        failure.map(|()| renamed)
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().as_ref().map(platform::identity)
}
