//! Following the files that a session's sandbox can see: keeping the covers on, and recording who changed what.
//!
//! The trap says which command is about to change a path, and the watcher says which paths have changed. No command
//! gets past the trap, so a change with no claim on it is the person's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use parchin_core::coding::{Obeyed, Opening, START_UP};
use parchin_git::Repository;
use parchin_git::guard::{self, Leave, Treatment, Trusted};
use parchin_sandbox::Backend;
use parchin_sandbox::lasting::{Change, Lasting, Mount, Mounts, in_root};
use parchin_sandbox::watch::Watcher;

use super::audit::Audit;
use super::base::OURS;
use super::claims::Claims;
use super::command::{Command, Commands};
use super::covers::{Covers, Found, Laid, open_plain};
use super::lock;
use crate::sandbox::backend;

pub(super) struct Files {
    pub covers: Covers,
    pub watcher: Watcher,
    pub claims: Claims,
    pub audit: Audit,
    pub commands: Arc<Commands>,
    /// The history that the agent cannot have made.
    pub trusted: Arc<Mutex<Option<Trusted>>>,
    /// The sandbox's root folder, on the host.
    pub root: PathBuf,
    /// The paths that the host's edit tools have been allowed to write.
    pub hosts: BTreeSet<PathBuf>,
    /// What git obeys and the sandbox wrote, to look at again when its command has ended.
    pub unsettled: BTreeMap<PathBuf, Arc<Command>>,
    /// The mounts that openings have added.
    pub opened_roots: BTreeMap<PathBuf, bool>,
    /// The opened paths that do not exist yet.
    pub awaited: BTreeSet<PathBuf>,
    /// The entries of the real `/tmp` that the session's does not replace.
    pub kept_in_tmp: Vec<PathBuf>,
    /// Where the sandbox has writable folders of its own.
    pub private: Vec<PathBuf>,
    /// The host's folders that are shown.
    pub of_host: Mounts,
}

/// The command that made a change, or none if it was the person.
type Maker = Option<Arc<Command>>;

impl Files {
    /// Shows `root`, with its covers. All that is in it counts as the person's.
    pub fn add_root(&mut self, root: &Path, writable: bool) -> io::Result<()> {
        self.covers.roots.insert(root.into(), writable);
        let at = self.covers.changes.len();
        self.covers.laid.retain(|path, _| !path.starts_with(root));
        // Its mount hides those of the roots under it, so they are made again.
        for (folder, &writable) in self.covers.roots.iter().filter(|(it, _)| it.starts_with(root)) {
            let mount = Mount::Shown { source: folder.clone(), writable };
            self.covers.changes.push(Change::Mount(folder.clone(), mount));
        }
        for found in self.covers.search(root, true, &mut self.watcher)? {
            match found {
                Found::Obeyed(obeyed) => self.protect_own(&obeyed.root)?,
                Found::Repository(git_dir) => self.covers.guard_repository(&git_dir)?,
            }
        }
        if self.covers.places.home.as_deref() == Some(root) {
            START_UP
                .iter()
                .map(|name| root.join(name))
                .filter(|it| it.exists())
                .for_each(|it| self.audit.know(&it));
        }
        self.covers.changes[at..].sort_by(|a, b| place(a).cmp(place(b)));
        Ok(())
    }

    /// Brings the opened folders and secret files in line with `open`.
    pub fn open(&mut self, open: &[Opening], sandbox: Option<&Lasting>) -> io::Result<()> {
        let (mut roots, mut secrets) = (BTreeMap::new(), BTreeSet::new());
        for opening in open {
            match opening {
                Opening::Read(path) => _ = roots.entry(path.clone()).or_insert(false),
                Opening::Write(path) => _ = roots.insert(path.clone(), true),
                Opening::SecretFile(path) => _ = secrets.insert(path.clone()),
                _ => {}
            }
        }
        self.awaited.clear();
        let all = roots.clone();
        roots.retain(|path, writable| {
            let is_within = path.ancestors().skip(1).any(|it| all.get(it) >= Some(writable));
            let is_ours = self.covers.protected.iter().any(|ours| path.starts_with(ours));
            !is_within
                && !is_ours
                && self.covers.places.tree_of(path).is_none()
                && self.covers.places.can_open(path)
        });
        for (path, writable) in std::mem::take(&mut self.opened_roots) {
            if roots.get(&path) == Some(&writable) {
                self.opened_roots.insert(path, writable);
            } else {
                self.covers.roots.remove(&path);
                self.covers.laid.retain(|other, _| !other.starts_with(&path));
                self.covers.changes.push(Change::Unmount(path));
            }
        }
        for (path, writable) in roots {
            if writable && path.symlink_metadata().is_err() {
                // It was opened so that it can be made. Only the trap can say whether as a file or as a folder.
                if backend(&self.covers.policy.sandbox) == Backend::Bubblewrap {
                    self.awaited.insert(path);
                    continue;
                }
                let is_file = path.extension().is_some();
                let _ = if is_file { fs::write(&path, "") } else { fs::create_dir(&path) };
            }
            // A link may be of an earlier command's making.
            if !self.opened_roots.contains_key(&path)
                && path.canonicalize().is_ok_and(|real| real == path)
            {
                self.add_root(&path, writable)?;
                self.opened_roots.insert(path, writable);
            }
        }
        let before = std::mem::replace(&mut self.covers.opened, secrets);
        (&before ^ &self.covers.opened).iter().try_for_each(|path| self.covers.mask(path))?;
        sandbox.map_or(Ok(()), |sandbox| self.apply(sandbox))
    }

    /// Looks at what has changed since the last time. With `is_thorough`, also where the system does not tell us.
    pub fn sync(&mut self, sandbox: &Lasting, is_thorough: bool) -> io::Result<()> {
        let changed = self.watcher.take(is_thorough);
        let mut were_covered = BTreeSet::new();
        for path in changed.keys() {
            were_covered.extend(self.covers.over(path).map(|_| path.as_path()));
            self.covers.forget_fallen(path, sandbox);
        }
        let mut searched: Option<&Path> = None;
        for path in changed.keys() {
            let was_covered = were_covered.contains(path.as_path()) && !self.audit.is_lifted(path);
            let maker = self.maker(path, sandbox).filter(|_| !was_covered);
            self.look_at_git(path, &maker)?;
            self.note_if_own(path, &maker, sandbox);
            if self.audit.is_lifted(path) && !path.is_dir() {
                self.audit.suspect(path, maker.clone());
            }
            if searched.is_some_and(|top| path.starts_with(top)) {
                continue;
            }
            searched = Some(path);
            if self.covers.root_of(path).is_none() {
                self.judge_setting(path, &maker)?;
                continue;
            }
            let mut found = self.covers.search(path, false, &mut self.watcher)?;
            found.extend(self.covers.obeyed(path).filter(|it| it.root != *path).map(Found::Obeyed));
            for found in found {
                let (Found::Obeyed(Obeyed { root: at, .. }) | Found::Repository(at)) = &found;
                // A cover moves along with a folder that is renamed.
                let is_mounted = |path: &Path| sandbox.is_mounted(path) == Some(true);
                let is_persons = were_covered.contains(at.as_path())
                    || is_mounted(at)
                    || is_mounted(&at.join("config"));
                let from_within = || maker.clone().filter(|_| path.starts_with(at));
                let maker = self.maker(at, sandbox).or_else(from_within).filter(|_| !is_persons);
                self.settle(found, maker)?;
            }
        }
        self.claims.note(changed, self.commands.running().pop().filter(|_| !sandbox.is_overseen()));
        self.apply(sandbox)
    }

    /// Finishes what ended commands have left open, and what running ones have not touched for a while.
    pub fn conclude(&mut self, sandbox: &Lasting, is_thorough: bool) -> io::Result<()> {
        self.sync(sandbox, is_thorough)?;
        let paths: Vec<_> =
            self.unsettled.extract_if(.., |_, command| !command.is_running()).collect();
        for (path, command) in paths.into_iter().filter(|(path, _)| !path.is_dir()) {
            self.disarm(&path, Some(&command), true);
        }
        self.review()?;
        let own = self.covers.places.project.join(".git");
        if is_thorough
            && !self.covers.guarded.contains(&own)
            && own.join("HEAD").exists()
            && self.commands.running().iter().all(|it| !it.is_running())
        {
            self.covers.guard_repository(&own)?;
        }
        self.apply(sandbox)?;
        self.claims.lapse(sandbox.is_overseen() || !is_thorough);
        Ok(())
    }

    /// The last process of `command` has ended, so whatever changes from now on is not its doing.
    pub fn release(&mut self, command: &Command, sandbox: &Lasting) -> io::Result<()> {
        self.sync(sandbox, true).map(|()| self.claims.forget(command))
    }

    fn maker(&self, path: &Path, sandbox: &Lasting) -> Maker {
        if self.hosts.iter().any(|it| it.starts_with(path)) {
            return None;
        }
        // A container does not say what it attempts.
        let running = || self.commands.running().pop().filter(|_| !sandbox.is_overseen());
        self.claims.claimant(path).or_else(running)
    }

    /// A file that the sandbox has just made holds nothing that it does not know.
    fn note_if_own(&mut self, path: &Path, maker: &Maker, sandbox: &Lasting) {
        let is_its = maker.is_some() && (self.claims.is_fresh(path) || !sandbox.is_overseen());
        let is_channel = || path.symlink_metadata().is_ok_and(|it| it.file_type().is_fifo());
        if !is_its {
            self.covers.own.remove(path);
        } else if !self.covers.policy.hides(path) && (self.covers.is_secret(path) || is_channel()) {
            self.covers.own.insert(path.into());
        }
    }

    fn settle(&mut self, found: Found, maker: Maker) -> io::Result<()> {
        match (found, maker) {
            (Found::Repository(git_dir), Some(command))
                if !self.covers.guarded.contains(&git_dir) =>
            {
                self.disarm(&git_dir, Some(&command), false);
            }
            (Found::Repository(git_dir), _) => self.covers.guard_repository(&git_dir)?,
            (Found::Obeyed(obeyed), _)
                if self.audit.is_lifted(&obeyed.root)
                    || self.covers.over(&obeyed.root).is_some() => {}
            (Found::Obeyed(obeyed), None) => self.protect_own(&obeyed.root)?,
            (Found::Obeyed(obeyed), _) if !obeyed.is_at_top && !obeyed.counts_below => {}
            (Found::Obeyed(obeyed), maker) => self.audit.suspect(&obeyed.root, maker),
        }
        Ok(())
    }

    /// Covers something that is the person's.
    fn protect_own(&mut self, obeyed: &Path) -> io::Result<()> {
        self.audit.know(obeyed);
        self.covers.protect(obeyed)
    }

    /// Where the home folder is the project, its settings cannot be covered before they exist.
    fn judge_setting(&mut self, path: &Path, maker: &Maker) -> io::Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        let is_obeyed = self.covers.places.is_start_up_file(path)
            || self.covers.places.obeyed(path, &self.covers.places.project).is_some();
        if is_obeyed && maker.is_some() && !self.audit.knows(path) {
            self.audit.suspect(path, maker.clone());
        }
        self.covers.hide_setting(path, metadata.file_type())
    }

    fn look_at_git(&mut self, path: &Path, maker: &Maker) -> io::Result<()> {
        let git_dir = path.ancestors().skip(1).find(|folder| folder.ends_with(".git"));
        let (treatment, kind) =
            (guard::treatment(path), path.symlink_metadata().map(|it| it.file_type()));
        match (maker, git_dir, kind) {
            (_, _, Err(_)) => {}
            (None, Some(git_dir), _)
                if matches!(treatment, Treatment::Config | Treatment::Closed) =>
            {
                self.covers.guard_repository(git_dir)?;
            }
            (None, Some(git_dir), _) if path.starts_with(git_dir.join("refs/heads")) => {
                let tip = open_plain(path).and_then(|it| io::read_to_string(it.take(100)));
                lock(&self.trusted)
                    .iter_mut()
                    .for_each(|it| it.add(tip.iter().map(|tip| tip.trim().to_owned())));
            }
            (None, ..) => {}
            // What is in any other folder is looked at file by file, since some of it may be the person's.
            (_, _, Ok(kind)) if kind.is_dir() && !self.claims.was_placed(path) => {}
            (_, _, Ok(kind))
                if kind.is_dir()
                    || treatment != Treatment::Free
                    || (git_dir.is_some() && !kind.is_file()) =>
            {
                self.disarm(path, maker.as_ref(), false);
            }
            _ => {}
        }
        Ok(())
    }

    /// How freely `command` may change the git settings at `path`.
    pub fn leave(&self, path: &Path, command: Option<&Command>) -> Leave {
        let opening = Opening::Change(path.into());
        let is_approved = command.is_some_and(|it| it.had(&opening));
        let is_guarded = |it: &PathBuf| {
            path.starts_with(it)
                && (!path.starts_with(it.join("modules")) || self.covers.laid.contains_key(path))
        };
        if is_approved || self.covers.places.unprotected.iter().any(|name| name == ".git") {
            Leave::All
        } else if self.covers.guarded.iter().any(is_guarded)
            || path.starts_with(self.covers.places.project.join(".git/config"))
        {
            Leave::Harmless
        } else {
            Leave::Remotes
        }
    }

    fn disarm(&mut self, path: &Path, command: Option<&Arc<Command>>, at_rest: bool) {
        let (Some(git), Some((root, _))) = (&self.covers.git, self.covers.root_of(path)) else {
            return;
        };
        let is_over = at_rest || command.is_some_and(|it| !it.is_running());
        // An opened folder may get a work tree of the project's repository.
        let pointer =
            Some(path).filter(|it| it.ends_with(".git")).and_then(|it| open_plain(it).ok());
        let pointer = pointer.and_then(|it| io::read_to_string(it.take(8_192)).ok());
        // Git has only just made an empty one, which is looked at again once it is written.
        if pointer.as_ref().is_some_and(String::is_empty) {
            return;
        }
        let target = pointer.as_deref().and_then(|it| it.strip_prefix("gitdir: ")).map(Path::new);
        let is_pointer =
            target.zip(self.covers.own_git.as_ref()).is_some_and(|(it, own)| it.starts_with(own));
        let root = if is_pointer { &self.covers.places.project } else { root };
        let leave = self.leave(path, command.map(Arc::as_ref));
        for note in guard::disarm(git, path, root, leave, is_over) {
            self.commands.note(command.map(Arc::as_ref), note.trim_end_matches('.').into());
        }
        self.unsettled
            .extend(command.filter(|_| !is_over).map(|it| (path.to_owned(), Arc::clone(it))));
    }

    /// Makes the changes to the mounts that have come due.
    pub fn apply(&mut self, sandbox: &Lasting) -> io::Result<()> {
        self.tell_git()?;
        let changes = std::mem::take(&mut self.covers.changes);
        // What an ended sandbox has left still has to be judged and recorded.
        sandbox
            .change(&changes)
            .or_else(|error| sandbox.health().map_or(Ok(()), |()| Err(io::Error::other(error))))
    }

    /// Writes the settings by which git inside sees no change in the masked files.
    pub fn tell_git(&mut self) -> io::Result<()> {
        let Some(git) =
            self.covers.git.as_ref().filter(|_| std::mem::take(&mut self.covers.has_new_masks))
        else {
            return Ok(());
        };
        let masks = self.covers.laid.iter().filter(|(path, (laid, _))| {
            matches!(laid, Laid::Mask(..)) && self.covers.root_of(path).is_some()
        });
        let masked: Vec<_> = masks.map(|(path, _)| path.clone()).collect();
        let (folder, repository) =
            (Path::new(OURS).join("git"), Repository::find(&self.covers.places.project));
        let files = guard::inside_settings(git, repository.as_ref(), &masked, &folder)
            .map_err(io::Error::other)?;
        let folder = in_root(&self.root, &folder);
        fs::create_dir_all(&folder)?;
        files.into_iter().try_for_each(|(name, content)| {
            fs::write(folder.join("draft"), content)
                .and_then(|()| fs::rename(folder.join("draft"), folder.join(name)))
        })
    }
}

pub(super) fn place(change: &Change) -> &Path {
    match change {
        Change::Mount(place, _) | Change::Unmount(place) | Change::Access(place, _) => place,
    }
}
