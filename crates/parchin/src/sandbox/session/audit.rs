//! Letting git change a file that other programs obey, and checking what it put there.
//!
//! `git switch` and `git rebase` must be able to replace a tracked `AGENTS.md` or CI file. So its cover is lifted for
//! a moment. What is there afterwards stays only if a person approved the change, or if it is content that the agent
//! cannot have written: what the file held earlier in the session, or what it holds in the trusted history.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use parchin_core::coding::Opening;
use parchin_sandbox::lasting::Change;
use parchin_sandbox::oversight::Attempt;

use super::command::Command;
use super::covers::{Laid, read_plain};
use super::files::Files;
use super::lock;

/// A cover goes back on, and a file is judged, once its command has left it alone for this long.
const QUIET: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Audit {
    /// What has been found, and taken for the person's.
    known: BTreeSet<PathBuf>,
    /// What each file has held before a command changed it.
    seen: HashSet<(PathBuf, blake3::Hash)>,
    /// The covers that are off, with who last needed that, and when.
    lifted: BTreeMap<PathBuf, (Arc<Command>, Instant)>,
    suspects: BTreeMap<PathBuf, Suspect>,
}

struct Suspect {
    command: Option<Arc<Command>>,
    /// What to put back.
    before: Option<(Vec<u8>, fs::Permissions)>,
    at: Instant,
}

impl Audit {
    pub fn know(&mut self, path: &Path) {
        self.known.insert(path.into());
    }

    pub fn knows(&self, path: &Path) -> bool {
        self.known.contains(path)
    }

    pub fn is_lifted(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.lifted.contains_key(folder))
    }

    /// Has what is at or under `path` judged.
    pub fn suspect(&mut self, path: &Path, command: Option<Arc<Command>>) {
        let at = Instant::now();
        self.suspects.entry(path.into()).or_insert(Suspect { command, before: None, at }).at = at;
    }
}

impl Files {
    /// Lets `command` change `path`, which lies at or under the obeyed `root`.
    pub fn lift(&mut self, path: &Path, root: &Path, is_removal: bool, command: &Arc<Command>) {
        if !self.audit.suspects.contains_key(path) && !path.is_dir() {
            let before = content(path).ok();
            self.audit
                .seen
                .extend(before.iter().map(|bytes| (relative(path), blake3::hash(bytes))));
            let mode =
                path.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.permissions());
            let suspect = Suspect {
                command: Some(Arc::clone(command)),
                before: before.zip(mode),
                at: Instant::now(),
            };
            self.audit.suspects.insert(path.into(), suspect);
        }
        let cover = self
            .covers
            .over(path)
            .filter(|(_, laid)| **laid == Laid::ReadOnly)
            .map(|(it, _)| it.to_owned());
        let place = cover.as_deref().unwrap_or(root);
        let was_on =
            self.audit.lifted.insert(place.into(), (Arc::clone(command), Instant::now())).is_none();
        let Some(cover) = cover else { return };
        // Taking a folder's mount away would take the masks in it too.
        let is_alone = self.covers.under(&cover).count() == 1;
        if cover == path && is_alone && (is_removal || !path.is_dir()) {
            self.covers.laid.remove(&cover);
            self.covers.changes.push(Change::Unmount(cover));
        } else if was_on {
            self.covers.changes.push(Change::Access(cover, true));
        }
    }

    /// Puts back the covers and judges the files that are due.
    pub fn review(&mut self) -> io::Result<()> {
        self.review_after(QUIET)
    }

    /// The same, however recently a running command has changed them.
    pub fn review_all(&mut self) -> io::Result<()> {
        self.review_after(Duration::ZERO)
    }

    fn review_after(&mut self, quiet: Duration) -> io::Result<()> {
        let is_due = |command: Option<&Command>, at: Instant| {
            at.elapsed() >= quiet || command.is_none_or(|it| !it.is_running())
        };
        let due: Vec<_> = self
            .audit
            .suspects
            .extract_if(.., |_, it| is_due(it.command.as_deref(), it.at))
            .collect();
        let mut roots: Vec<_> = self
            .audit
            .lifted
            .extract_if(.., |_, it| is_due(Some(&it.0), it.1))
            .map(|it| it.0)
            .collect();
        for (path, suspect) in due {
            self.judge(&path, &suspect);
            roots.extend(
                self.covers.obeyed(&path).map(|it| it.root).filter(|it| !self.audit.is_lifted(it)),
            );
        }
        for root in roots {
            self.audit.know(&root);
            if self.covers.laid.get(&root).is_some_and(|(laid, _)| *laid == Laid::ReadOnly) {
                self.covers.changes.push(Change::Access(root.clone(), false));
                self.covers.layer_husky(&root)?;
            } else {
                self.covers.protect(&root)?;
            }
        }
        Ok(())
    }

    fn judge(&self, top: &Path, Suspect { command, before, .. }: &Suspect) {
        let command = command.as_deref();
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let opening = Opening::Change(path.clone());
            if metadata.is_dir() {
                waiting.extend(
                    fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
                );
                continue;
            } else if path.extension() == Some("quarantined".as_ref())
                || command.is_some_and(|it| it.had(&opening))
                || content(&path).is_ok_and(|bytes| self.is_trusted(&path, &bytes))
            {
                continue;
            }
            let shown = self.covers.places.show(&path);
            let note = match self.quarantine(
                &path,
                command,
                before.as_ref().filter(|_| path == top),
            ) {
                Ok(()) => format!(
                    "other programs would obey `{shown}`, so what was written there is now `{shown}.quarantined`"
                ),
                Err(error) => format!(
                    "other programs would obey `{shown}`, and it could not be renamed ({error}). Tell the user"
                ),
            };
            self.commands.note(command, note);
            self.commands.refuse(command, opening);
        }
    }

    fn is_trusted(&self, path: &Path, bytes: &[u8]) -> bool {
        let relative = relative(path);
        let (trusted, git) = (lock(&self.trusted), self.covers.git.as_ref());
        self.audit.seen.contains(&(relative.clone(), blake3::hash(bytes)))
            || trusted
                .as_ref()
                .zip(git)
                .is_some_and(|(trusted, git)| trusted.has(git, &relative, bytes))
    }

    fn quarantine(
        &self,
        path: &Path,
        command: Option<&Command>,
        before: Option<&(Vec<u8>, fs::Permissions)>,
    ) -> io::Result<()> {
        let (from, (root, path)) = (path.to_owned(), self.within_root(path)?);
        let mut name = path.as_os_str().to_owned();
        while root.symlink_metadata(&name).is_ok() {
            name.push(".quarantined");
        }
        // It is part of the command's step, so that an undo leaves nothing of it.
        let to = from.with_file_name(Path::new(&name).file_name().unwrap_or_default());
        if let Some(step) = command.and_then(|it| it.step.as_ref()) {
            let _ = step.allow(&Attempt::Rename { from, to, swaps: false }, |_| true);
        }
        root.rename(path, &root, name)?;
        before.map_or(Ok(()), |(bytes, mode)| {
            let mut file = root
                .open_with(path, cap_std::fs::OpenOptions::new().write(true).create_new(true))?
                .into_std();
            io::Write::write_all(&mut file, bytes).and_then(|()| file.set_permissions(mode.clone()))
        })
    }

    /// The folder that `path` is shown under, which no link can lead out of, and the rest of `path`.
    pub fn within_root<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a Path)> {
        let root = path.ancestors().find(|it| self.covers.roots.contains_key(*it));
        let root = root.ok_or(io::ErrorKind::NotFound)?;
        let folder = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        Ok((folder, path.strip_prefix(root).unwrap_or(path)))
    }
}

/// What git would store for the file or link at `path`.
fn content(path: &Path) -> io::Result<Vec<u8>> {
    if let Ok(target) = fs::read_link(path) {
        return Ok(target.into_os_string().into_encoded_bytes());
    }
    read_plain(path, MAX_BYTES)
}

/// `path` as its work tree names it.
fn relative(path: &Path) -> PathBuf {
    let top = path.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    top.and_then(|top| path.strip_prefix(top).ok()).unwrap_or(path).into()
}
