//! The mounts that lie over single files and folders: stand-ins for secrets, and read-only covers on what other
//! programs obey.
//!
//! A cover falls off when the person replaces its file, and a new file has none. So each path that changes is looked
//! at again. For a few milliseconds in between, a job that is running could read a new secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, FileType};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parchin_core::Policy;
use parchin_core::coding::{Obeyed, Places, Region};
use parchin_git::guard;
use parchin_git::{Git, Repository};
use parchin_sandbox::lasting::{Change, Lasting, Mount};
use parchin_sandbox::watch::Watcher;
use parchin_text::settings::{self, StandIn};

/// A secret file that is larger is shown empty.
const MAX_SECRET_BYTES: u64 = 8 << 20;
/// Each mount makes the sandbox's next one slower.
const MAX_COVERS: usize = 5_000;

/// What lies over a path.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Laid {
    /// A folder that can be written and not renamed.
    Pin,
    ReadOnly,
    /// A folder whose content is made again and again, so that writes go to a layer.
    Layer,
    /// A secret folder.
    Hidden,
    /// This stand-in, in which these keys' values are replaced.
    Mask(PathBuf, Vec<String>),
    /// A secret file that a person has opened, or a settings file with no secret.
    Itself,
    /// This copy of a repository's settings.
    Config(PathBuf),
}

/// Something that a search has found, and whose fate depends on who made it.
pub(super) enum Found {
    Obeyed(Obeyed),
    /// A `.git`.
    Repository(PathBuf),
}

pub(super) struct Covers {
    pub policy: Arc<Policy>,
    pub places: Places,
    pub git: Option<Git>,
    /// The folder for stand-ins and layers.
    pub store: PathBuf,
    /// parchin's own policy and state.
    pub protected: Vec<PathBuf>,
    /// The git folder of the project's repository.
    pub own_git: Option<PathBuf>,
    /// The folders that are shown and searched, and whether each is writable.
    pub roots: BTreeMap<PathBuf, bool>,
    /// With the identity of what it covers.
    pub laid: BTreeMap<PathBuf, (Laid, (u64, u64))>,
    /// Folders of dependencies, which are searched once and not watched.
    pub unwatched: BTreeSet<PathBuf>,
    /// What git obeys besides the usual names, such as a folder of hooks.
    pub git_obeys: BTreeSet<PathBuf>,
    /// The git folders whose settings are the person's.
    pub guarded: BTreeSet<PathBuf>,
    /// Files that are secret whatever they are called: a package manager's settings, or what a secret's name links to.
    pub also_secret: BTreeSet<PathBuf>,
    /// Secret files that a person has opened.
    pub opened: BTreeSet<PathBuf>,
    /// Files with a secret's name that the sandbox wrote itself.
    pub own: BTreeSet<PathBuf>,
    /// What a container is started without a cover on, for a command that may change it.
    pub exempt: Vec<PathBuf>,
    /// What has yet to be done to the sandbox.
    pub changes: Vec<Change>,
    /// Whether the set of masks has changed since git was told of it.
    pub has_new_masks: bool,
}

impl Covers {
    /// The innermost root that holds `path`, and whether it is writable.
    pub fn root_of<'a>(&'a self, path: &Path) -> Option<(&'a Path, bool)> {
        let (root, writable) =
            path.ancestors().find_map(|folder| self.roots.get_key_value(folder))?;
        let is_settings = self.places.home.as_ref() == Some(root) && self.places.is_settings(path);
        (!is_settings).then_some((root, *writable))
    }

    /// The nearest cover at or above `path`, other than a pin.
    pub fn over<'a>(&'a self, path: &Path) -> Option<(&'a Path, &'a Laid)> {
        let mut all = path.ancestors().filter_map(|folder| self.laid.get_key_value(folder));
        all.find(|(_, (laid, _))| *laid != Laid::Pin)
            .map(|(place, (laid, _))| (place.as_path(), laid))
    }

    pub fn under<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Laid)> {
        let all =
            self.laid.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top));
        all.map(|(path, (laid, _))| (path, laid))
    }

    /// What programs outside obey at or above `path`. What git keeps in `.git` is not judged here.
    pub fn obeyed(&self, path: &Path) -> Option<Obeyed> {
        let (root, _) = self.root_of(path).filter(|(_, writable)| *writable)?;
        let named = |it: &&Path| {
            self.git_obeys.contains(*it) || self.protected.iter().any(|ours| ours == it)
        };
        match path.ancestors().take_while(|it| *it != root).find(named) {
            Some(named) => Some(Obeyed { root: named.into(), is_at_top: true, counts_below: true }),
            None => self.places.obeyed(path, root).filter(|it| !it.root.ends_with(".git")),
        }
    }

    pub fn is_unwatched(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.unwatched.contains(folder))
    }

    /// Forgets the covers at and under `top` that have fallen off.
    pub fn forget_fallen(&mut self, top: &Path, sandbox: &Lasting) {
        let stands = |path: &Path| {
            let is_same = || self.laid.get(path).map(|it| it.1) == identity(path);
            sandbox.is_mounted(path).unwrap_or_else(is_same)
        };
        let fallen: Vec<_> =
            self.under(top).map(|(path, _)| path.clone()).filter(|it| !stands(it)).collect();
        for path in fallen {
            self.has_new_masks |= matches!(self.laid.remove(&path), Some((Laid::Mask(..), _)));
        }
    }

    /// Masks the secrets at and under `top`, and watches its folders. Dependencies are searched only with `is_first`.
    pub fn search(
        &mut self,
        top: &Path,
        is_first: bool,
        watcher: &mut Watcher,
    ) -> io::Result<Vec<Found>> {
        let (mut found, mut waiting) = (Vec::new(), Vec::new());
        // A link on the way would lead out of what is shown.
        let is_real =
            top.parent().is_none_or(|above| above.canonicalize().is_ok_and(|it| it == above));
        let is_hidden = matches!(self.over(top), Some((_, Laid::Hidden | Laid::Layer)));
        waiting.extend(
            top.symlink_metadata()
                .ok()
                .filter(|_| is_real && !is_hidden)
                .map(|it| (top.to_owned(), it.file_type())),
        );
        while let Some((path, kind)) = waiting.pop() {
            if !self.enter(&path, kind, &mut found)? {
                continue;
            }
            if parchin_sandbox::is_dependency(&path) {
                self.unwatched.insert(path.clone());
                if !is_first {
                    continue;
                }
            } else if path.ends_with(".git/objects") {
                watcher.add(&path.join("info"));
                continue;
            } else if !self.is_unwatched(&path) {
                watcher.add(&path);
            }
            match fs::read_dir(&path) {
                Ok(entries) => waiting.extend(
                    entries.flatten().filter_map(|it| Some((it.path(), it.file_type().ok()?))),
                ),
                // Its owner could open it from inside, and we cannot tell what it holds.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.lay(&path, Laid::Hidden)?
                }
                Err(_) => {}
            }
        }
        Ok(found)
    }

    /// Deals with one path, and says whether it is a folder to look into.
    fn enter(&mut self, path: &Path, kind: FileType, found: &mut Vec<Found>) -> io::Result<bool> {
        let name = path.file_name().unwrap_or_default();
        let is_in_git = path.ancestors().skip(1).any(|folder| folder.ends_with(".git"));
        if self.root_of(path).is_none() {
            return self.hide_setting(path, kind).map(|()| false);
        } else if kind.is_dir() && self.protected.iter().any(|ours| ours == path) {
            return self.lay(path, Laid::Hidden).map(|()| false);
        } else if (kind.is_socket() && is_served_outside(path))
            || (kind.is_fifo() && !self.own.contains(path))
        {
            return self.lay_mask(path, &[], Vec::new()).map(|()| false);
        } else if is_in_git {
            return Ok(kind.is_dir());
        } else if self.is_secret(path) && !(kind.is_dir() && path.join("pyvenv.cfg").is_file()) {
            self.mask(path)?;
            if !kind.is_dir() || self.laid.contains_key(path) {
                return Ok(false);
            }
        }
        // Nearly every name fails this test, which is quicker than the whole rule.
        let may_be_obeyed = parchin_core::coding::may_be_obeyed(path)
            || self.git_obeys.contains(path)
            || self.protected.iter().chain(&self.places.hook_files).any(|it| it == path);
        if name == ".git" && !self.is_unwatched(path) {
            found.push(Found::Repository(path.into()));
        } else if name == ".claude" && kind.is_symlink() && !self.is_unwatched(path) {
            found.push(Found::Obeyed(Obeyed {
                root: path.into(),
                is_at_top: true,
                counts_below: true,
            }));
        } else if let Some(obeyed) =
            may_be_obeyed.then(|| self.obeyed(path)).flatten().filter(|it| it.root == path)
        {
            found.push(Found::Obeyed(obeyed));
        }
        Ok(kind.is_dir())
    }

    /// Where the home folder is the project, hides one of its settings, unless something else has its place.
    pub fn hide_setting(&mut self, path: &Path, kind: FileType) -> io::Result<()> {
        let has_place = self.places.caches.iter().chain(&self.places.shown).any(|it| it == path);
        match kind.is_dir() {
            _ if has_place || kind.is_symlink() || path.parent() != self.places.home.as_deref() => {
                Ok(())
            }
            true => self.lay(path, Laid::Hidden),
            false if self.also_secret.contains(path) || self.opened.contains(path) => {
                self.mask(path)
            }
            false => self.lay_mask(path, &[], Vec::new()),
        }
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        (self.policy.is_secret(path) || self.also_secret.contains(path)) && !self.own.contains(path)
    }

    /// Lays over the secret at `path` what the sandbox is to see there.
    pub fn mask(&mut self, path: &Path) -> io::Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        if metadata.is_symlink() {
            let target = path
                .canonicalize()
                .ok()
                .filter(|it| !self.protected.iter().any(|ours| it.starts_with(ours)));
            return target.filter(|it| it.is_file()).map_or(Ok(()), |target| {
                self.also_secret.insert(target.clone());
                self.mask(&target)
            });
        } else if metadata.is_dir() {
            // A host may have put an empty one there for a moment.
            return if is_empty(path) { Ok(()) } else { self.lay(path, Laid::Hidden) };
        } else if self.policy.hides(path) || !metadata.is_file() {
            return self.lay_mask(path, &[], Vec::new());
        } else if self.opened.contains(path) {
            return self.lay(path, Laid::Itself);
        }
        self.pin_telling_folders(path)?;
        match stand_in(path) {
            Some(StandIn { bytes, names, .. }) => self.lay_mask(path, &bytes, names),
            None if self.root_of(path).is_none() || self.laid.contains_key(path) => {
                self.lay(path, Laid::Itself)
            }
            None => Ok(()),
        }
    }

    /// Masks a secret that lies outside every root, or shows a settings file there without its secrets.
    pub fn show_outside(&mut self, path: &Path) -> io::Result<()> {
        let is_seen = self.places.region(path) == Region::Shown;
        let is_settings = self.also_secret.contains(path);
        match stand_in(path).filter(|_| is_settings && !self.policy.hides(path)) {
            // It may be a link into a folder of dotfiles, which is not shown.
            Some(StandIn { bytes, names, .. }) if !is_seen => self.lay_mask(path, &bytes, names),
            None if is_settings && !is_seen && !self.policy.hides(path) => {
                self.lay(path, Laid::Itself)
            }
            _ if is_seen
                && (path.is_dir() || self.policy.hides(path) || stand_in(path).is_some()) =>
            {
                self.mask(path)
            }
            _ => Ok(()),
        }
    }

    /// Pins the folders whose names are what makes `path` secret, as `.docker` does for `.docker/config.json`.
    fn pin_telling_folders(&mut self, path: &Path) -> io::Result<()> {
        let Some((root, true)) = self.root_of(path) else { return Ok(()) };
        let is_telling = |folder: &&Path| {
            let rest = path.strip_prefix(folder).unwrap_or(path);
            !self.policy.is_secret(&folder.with_file_name("renamed").join(rest))
        };
        let folders = path.ancestors().skip(1).take_while(|it| *it != root).filter(is_telling);
        let folders: Vec<_> = folders.filter(|it| !self.laid.contains_key(*it)).collect();
        folders.into_iter().rev().try_for_each(|folder| self.lay(folder, Laid::Pin))
    }

    fn lay_mask(&mut self, path: &Path, bytes: &[u8], names: Vec<String>) -> io::Result<()> {
        let file = self.write_in_place_of(path, bytes)?;
        self.lay(path, Laid::Mask(file, names))
    }

    /// Writes the file that stands in for `path`, with the same mode and time. If it is mounted, it changes in there.
    fn write_in_place_of(&self, path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
        let file =
            self.store.join(&blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..32]);
        let _ = fs::set_permissions(&file, fs::Permissions::from_mode(0o600));
        let mut written = File::options().create(true).write(true).truncate(false).open(&file)?;
        written.write_all(bytes)?;
        written.set_len(bytes.len() as u64)?;
        if let Ok(real) = path.metadata() {
            written.set_modified(real.modified()?)?;
            written.set_permissions(fs::Permissions::from_mode(real.mode() & 0o777))?;
        }
        Ok(file)
    }

    /// Makes `obeyed` read-only. Of a link, that is what it leads to, and only the trap keeps the link in place.
    pub fn protect(&mut self, obeyed: &Path) -> io::Result<()> {
        let Ok(real) = obeyed.canonicalize() else { return Ok(()) };
        let Some((root, true)) = self.root_of(&real) else { return Ok(()) };
        let is_exempt = self.exempt.iter().any(|it| it.starts_with(&real));
        if real == root || is_exempt || self.over(&real).is_some() || is_empty(&real) {
            return Ok(());
        }
        if let Some(holder) =
            real.parent().filter(|it| it.ends_with(".claude") && !self.laid.contains_key(*it))
        {
            self.lay(holder, Laid::Pin)?;
        }
        if real != obeyed {
            self.git_obeys.insert(real.clone());
        }
        self.lay(&real, Laid::ReadOnly)?;
        super::obeyed::links_in(&real).iter().try_for_each(|link| self.protect(link))?;
        self.layer_husky(&real)
    }

    /// Each `npm install` writes Husky's helpers again, so those writes go to a layer.
    pub fn layer_husky(&mut self, obeyed: &Path) -> io::Result<()> {
        let helpers = obeyed.join("_");
        let is_due = obeyed.ends_with(".husky")
            && helpers.symlink_metadata().is_ok_and(|it| it.is_dir())
            && !matches!(self.laid.get(&helpers), Some((Laid::Layer, _)));
        if is_due { self.lay(&helpers, Laid::Layer) } else { Ok(()) }
    }

    /// Covers what git obeys in the repository that has this `.git`, and shows its settings without their credentials.
    pub fn guard_repository(&mut self, dot_git: &Path) -> io::Result<()> {
        let work_tree = dot_git.parent().unwrap_or(dot_git);
        let repository = Repository::find(work_tree).filter(|it| it.work_tree == work_tree);
        let Some((repository, git)) = repository.zip(self.git.clone()) else {
            return if self.git.is_none() { self.protect(dot_git) } else { Ok(()) };
        };
        let Some((_, writable)) = self.root_of(&repository.common_dir) else { return Ok(()) };
        self.guarded.insert(repository.common_dir.clone());
        let is_own = self.places.project.starts_with(work_tree);
        if is_own {
            self.own_git = Some(repository.common_dir.clone());
        }
        if is_own
            && writable
            && !self.laid.contains_key(&repository.common_dir)
            && !self.roots.contains_key(&repository.common_dir)
        {
            self.lay(&repository.common_dir, Laid::Pin)?;
        }
        for config in guard::configs(&repository) {
            self.show_config(&git, &config)?;
        }
        if writable && !self.places.unprotected.iter().any(|name| name == ".git") {
            let obeyed = guard::obeyed(&git, &repository);
            let named = obeyed.iter().cloned().chain(guard::closed(&git, &repository));
            self.git_obeys.extend(named.filter(|it| !it.starts_with(&repository.common_dir)));
            obeyed.iter().try_for_each(|path| self.protect(path))?;
        }
        Ok(())
    }

    pub fn show_config(&mut self, git: &Git, config: &Path) -> io::Result<()> {
        // Settings that git cannot read may still hold credentials.
        let shown = guard::shown_config(git, config, true).unwrap_or_default();
        let file = self.write_in_place_of(config, &shown)?;
        self.lay(config, Laid::Config(file))
    }

    pub fn lay(&mut self, path: &Path, laid: Laid) -> io::Result<()> {
        let mount = |laid: &Laid| match laid {
            Laid::Pin => Mount::Cover { writable: true },
            Laid::ReadOnly => Mount::Cover { writable: false },
            Laid::Hidden => Mount::Empty,
            Laid::Layer => Mount::Layered {
                source: path.into(),
                layer: self.store.join(format!("layer-{}", self.laid.len())),
            },
            Laid::Itself => {
                Mount::Shown { source: path.canonicalize().unwrap_or(path.into()), writable: false }
            }
            Laid::Mask(file, _) | Laid::Config(file) => {
                Mount::Shown { source: file.clone(), writable: false }
            }
        };
        let old = self.laid.get(path).map(|(old, _)| old);
        if old != Some(&laid) && old.map(mount) != Some(mount(&laid)) {
            // On top of the old one, since taking that away first would show what is under it.
            self.changes.push(Change::Mount(path.into(), mount(&laid)));
            self.has_new_masks |=
                [old, Some(&laid)].into_iter().any(|it| matches!(it, Some(Laid::Mask(..))));
        }
        self.laid.insert(path.into(), (laid, identity(path).unwrap_or_default()));
        match self.laid.len() > MAX_COVERS {
            true => Err(io::Error::other(format!(
                "there are more than {MAX_COVERS} secret or protected paths to cover. Start the agent in a smaller folder"
            ))),
            false => Ok(()),
        }
    }
}

/// What stands in for the file at `path`. `None` if it holds no secret.
pub fn stand_in(path: &Path) -> Option<StandIn> {
    match read_plain(path, MAX_SECRET_BYTES + 1) {
        Ok(bytes) if bytes.len() as u64 <= MAX_SECRET_BYTES => {
            settings::stand_in(&path.file_name()?.to_string_lossy(), &bytes)
        }
        _ => Some(StandIn { bytes: Vec::new(), names: Vec::new(), values: Vec::new() }),
    }
}

/// The first `most` bytes of a file that a command may have made.
pub(super) fn read_plain(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_plain(path)?.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

/// Opens a file that a command may have made, and so may be a pipe.
pub(super) fn open_plain(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    let file = File::from(rustix::fs::open(
        path,
        OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY,
        Mode::empty(),
    )?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

pub(super) fn is_empty(folder: &Path) -> bool {
    !folder.is_symlink() && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()))
}

/// Whether a program outside the sandbox may be listening at the socket `path`.
fn is_served_outside(path: &Path) -> bool {
    let Ok(table) = fs::read("/proc/self/net/unix") else { return true };
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    table.split(|byte| *byte == b'\n').any(|line| line.ends_with(name))
}
