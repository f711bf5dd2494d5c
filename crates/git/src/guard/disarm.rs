//! Makes what the sandbox has written harmless to git outside, and destroys nothing.
//!
//! In a guarded git dir each file is judged when it is written, and its neighbours, which may be
//! the person's own, are left alone. Any other folder is judged as a whole whenever it has what
//! makes a git dir, because its files may have been written in any order.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::credentials::printable_key;
use super::harmless::{Leave, Rules, resolve};
use super::layout::{self, DEEPEST_ROLE, Kind, Role};
use super::place::Place;
use super::settings::{self, Setting};
use super::{among, sequencer};
use crate::{Git, files};

/// Looks at `path`, which the sandbox has written, and returns a sentence for each thing done.
///
/// A folder is searched whole, and all in it is taken to be the agent's. So pass only a folder that
/// was made or moved there, never one that merely changed. `at_rest` is false while the command
/// that wrote `path` still runs, which leaves the `exec` lines of a to-do list for later. A `.git`
/// file may lead into `project`, which must be canonical, or into that project's own git dir.
pub fn disarm(git: &Git, path: &Path, project: &Path, leave: Leave, at_rest: bool) -> Vec<String> {
    let mut search = Search {
        git,
        project,
        own: own_common_dir(project),
        leave,
        at_rest,
        searched: HashSet::new(),
        pending: Vec::new(),
        done: Vec::new(),
    };
    search.pending.extend(search.real_path(path));
    while let Some(path) = search.pending.pop() {
        search.visit(&path);
    }
    search.done
}

struct Search<'a> {
    git: &'a Git,
    project: &'a Path,
    /// The project's own common dir, which is guarded whatever it is called and wherever it is.
    own: Option<PathBuf>,
    leave: Leave,
    at_rest: bool,
    searched: HashSet<PathBuf>,
    pending: Vec<PathBuf>,
    done: Vec<String>,
}

/// What is wrong with a file, and what may stay in its place.
struct Fault {
    reason: String,
    harmless: Option<Vec<u8>>,
}

impl Fault {
    fn whole(reason: &str) -> Option<Self> {
        Some(Self { reason: reason.to_owned(), harmless: None })
    }
}

impl Search<'_> {
    /// Where `path` really is. A link on the way is followed only if it stays in the project.
    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        if path.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied) {
            // The agent can lock a folder after writing in it, and unlock it once we have gone.
            let folders: Vec<_> = path.ancestors().filter(|it| self.is_in_bounds(it)).collect();
            folders.into_iter().rev().flat_map(Place::open).for_each(|place| place.reveal());
        }
        let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        (real == path || self.is_in_bounds(&real)).then_some(real)
    }

    fn is_in_bounds(&self, path: &Path) -> bool {
        path.starts_with(self.project) || self.own.as_ref().is_some_and(|own| path.starts_with(own))
    }

    /// `path` as it would be if the project's own common dir were called `.git`.
    fn usual_path(&self, path: &Path) -> PathBuf {
        let below = self.own.as_ref().and_then(|own| path.strip_prefix(own).ok());
        below.map_or_else(|| path.to_owned(), |below| Path::new("/.git").join(below))
    }

    fn guarded(&self, folder: &Path) -> Option<Kind> {
        layout::guarded(&layout::names(&self.usual_path(folder)))
    }

    fn is_embedded(&self, folder: &Path) -> bool {
        let has = |name| files::exists(&folder.join(name));
        has("HEAD")
            && (has("commondir") || (has("objects") && has("refs")))
            && self.guarded(folder).is_none()
    }

    fn visit(&mut self, path: &Path) {
        let Ok(found) = path.symlink_metadata() else { return };
        let usual = self.usual_path(path);
        let names = layout::names(&usual);
        let mut roles: Vec<_> =
            layout::guarded_roles(&names).map(|(kind, role)| (Some(kind), role)).collect();
        for (depth, folder) in path.ancestors().enumerate().skip(1).take(DEEPEST_ROLE) {
            let below = names.len().checked_sub(depth).and_then(|at| names.get(at..));
            if let Some(role) = below.and_then(layout::role)
                && self.is_embedded(folder)
            {
                roles.push((None, role));
                if matches!(role, Role::Marker | Role::CommonDir) {
                    self.search_git_dir(folder);
                }
            }
        }
        let is_dot_git = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        if found.is_dir() {
            self.search(path);
        } else if !found.is_file() {
            let in_git_dir = names.iter().any(|name| name == ".git")
                || path
                    .ancestors()
                    .skip(1)
                    .any(|folder| is_part_of(folder, path) && self.is_embedded(folder));
            if in_git_dir || !roles.is_empty() {
                self.examine(path, |_, _| None);
            }
        } else if is_dot_git {
            self.examine(path, |search, content| search.judge_pointer(path, content));
        } else if !roles.is_empty() {
            self.examine(path, |search, content| {
                roles.iter().find_map(|(kind, role)| search.judge(path, *kind, *role, content))
            });
        }
    }

    /// Queues the parts of an embedded git dir, once. It may hold other things too: if it is the
    /// project's own folder, it holds the person's `.git`.
    fn search_git_dir(&mut self, folder: &Path) {
        if self.searched.insert(folder.join("HEAD"))
            && let Ok(place) = Place::open(folder)
        {
            place.reveal();
            let entries = files::children(folder).into_iter();
            self.pending.extend(entries.filter(|entry| is_part_of(folder, entry)));
        }
    }

    /// Queues the entries of `folder`, once.
    fn search(&mut self, folder: &Path) {
        if self.searched.insert(folder.to_owned())
            && let Ok(place) = Place::open(folder)
        {
            place.reveal();
            self.pending.extend(files::children(folder).into_iter().rev());
        }
    }

    /// Reads the file at `path`, and sets it aside if it is no plain file or `judge` finds fault.
    fn examine(&mut self, path: &Path, judge: impl Fn(&Self, &[u8]) -> Option<Fault>) {
        let Ok(place) = Place::open(path) else { return };
        let fault = match place.kind() {
            None | Some((FileType::Directory, _)) => None,
            Some((FileType::RegularFile, has_other_name)) => match place.read() {
                Ok(content) => judge(self, &content).or_else(|| {
                    let reason = "it could be changed through a hard link".to_owned();
                    has_other_name.then_some(Fault { reason, harmless: Some(content) })
                }),
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(_) => Fault::whole("it is too long or unreadable, so it cannot be checked"),
            },
            Some((FileType::Symlink, _)) if is_link_probe(path) => None,
            Some((FileType::Symlink, _)) => {
                Fault::whole("git outside the sandbox would follow this link")
            }
            Some((FileType::Fifo, _)) => {
                Fault::whole("git outside the sandbox would wait on this pipe")
            }
            Some(_) => None,
        };
        let Some(Fault { reason, harmless }) = fault else { return };
        let name = path.strip_prefix(self.project).unwrap_or(path);
        let outcome = place.quarantine().and_then(|kept| match harmless {
            None => Ok(format!("parchin renamed {name:?} to {kept:?}, because {reason}.")),
            Some(content) => place.create(&content).map(|()| {
                format!(
                    "parchin rewrote {name:?} and kept the original as {kept:?}, because {reason}."
                )
            }),
        });
        self.done.push(outcome.unwrap_or_else(|error| {
            format!("parchin could not set {name:?} aside ({error}), though {reason}. Remove it, and tell the user.")
        }));
    }

    fn judge(&self, path: &Path, kind: Option<Kind>, role: Role, content: &[u8]) -> Option<Fault> {
        let unless = |is_harmless: bool, reason| Fault::whole(reason).filter(|_| !is_harmless);
        let option = "git outside the sandbox would use an option that is not known to be harmless";
        match role {
            // A broken `HEAD` makes git try the work tree as a bare repository, and that folder
            // is judged like any other.
            Role::Marker | Role::Holder => None,
            Role::Config | Role::Hook if self.leave == Leave::All => None,
            Role::Config => self.judge_settings(path, content, |settings, setting| {
                Rules { file: path, settings, leave: self.leave }.may_set(setting)
            }),
            Role::Hook => Fault::whole("git outside the sandbox would run this hook"),
            Role::CommonDir => unless(
                kind == Some(Kind::WorkTree) && matches!(content, b"" | b"../.." | b"../..\n"),
                "git outside the sandbox would take its settings and hooks from another folder",
            ),
            Role::Alternates => unless(
                content.is_empty(),
                "git outside the sandbox would read another repository's objects",
            ),
            Role::Remote => Fault::whole("git outside the sandbox would take it for a remote"),
            Role::Todo if !self.at_rest => None,
            Role::Todo => sequencer::without_commands(content).map(|kept| Fault {
                reason: "git outside the sandbox would run its `exec` lines; run them yourself"
                    .to_owned(),
                harmless: Some(kept),
            }),
            Role::Strategy => unless(
                sequencer::is_known_strategy(content),
                "git outside the sandbox would run the merge strategy that it names",
            ),
            Role::StrategyOptions => unless(sequencer::are_strategy_options(content), option),
            Role::ApplyOptions => unless(sequencer::are_apply_options(content), option),
            Role::SequencerOptions => {
                self.judge_settings(path, content, |_, line| sequencer::is_harmless_option(line))
            }
        }
    }

    fn judge_settings(
        &self,
        path: &Path,
        content: &[u8],
        is_harmless: impl Fn(&[Setting], &Setting) -> bool,
    ) -> Option<Fault> {
        let settings = match settings::parse(self.git, content, path) {
            Ok(settings) if settings.len() <= MAX_LINES => settings,
            _ => return Fault::whole("its settings cannot be checked"),
        };
        let (mut kept, mut refused): (Vec<_>, Vec<_>) =
            settings.iter().cloned().partition(|setting| is_harmless(&settings, setting));
        if refused.is_empty() {
            return None;
        }
        // A branch may name a remote that has just been taken out.
        let remaining = kept.clone();
        refused.extend(kept.extract_if(.., |setting| !is_harmless(&remaining, setting)));
        let keys: Vec<_> = refused.iter().take(10).map(printable_key).collect();
        let reason = format!("git outside the sandbox would obey {}", keys.join(", "));
        Some(Fault { reason, harmless: Some(settings::render(&kept)) })
    }

    /// A `.git` file may only lead to a guarded git dir, whose files are judged as they are written.
    fn judge_pointer(&self, path: &Path, content: &[u8]) -> Option<Fault> {
        if !content.starts_with(b"gitdir: ") {
            return None;
        }
        let target = files::pointer_in(content, path, "gitdir: ").and_then(|it| resolve(&it));
        // The project's own `.git` file is what names its common dir, so it cannot vouch for itself.
        let is_harmless = target.is_some_and(|target| {
            if self.project.starts_with(path.parent().unwrap_or(path)) {
                target.starts_with(self.project)
                    && layout::guarded(&layout::names(&target)).is_some()
            } else {
                self.is_in_bounds(&target) && self.guarded(&target).is_some()
            }
        });
        Fault::whole("it leads git outside the sandbox to a folder that is not guarded")
            .filter(|_| !is_harmless)
    }
}

/// The most settings that are checked in one file.
const MAX_LINES: usize = 2000;

/// Whether git would use `path` if `folder`, which is above it, were a git dir.
fn is_part_of(folder: &Path, path: &Path) -> bool {
    let first = path.strip_prefix(folder).ok().and_then(|below| below.iter().next());
    let first = first.unwrap_or_default();
    let name = first.to_string_lossy();
    name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        || among("info index packed-refs shallow gc.log rr-cache reftable", &name)
        || layout::role(&layout::names(Path::new(first))).is_some()
}

/// `git init` makes a link to `testing`, under a name like `tAbC123`, to see whether links work.
fn is_link_probe(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.len() == 7
        && name.starts_with('t')
        && path.parent().is_some_and(|folder| files::exists(&folder.join("HEAD")))
        && path.read_link().is_ok_and(|target| target == Path::new("testing"))
}

/// The common dir that the project's `.git` file leads to, even while its `HEAD` is broken.
fn own_common_dir(project: &Path) -> Option<PathBuf> {
    let entry = project.ancestors().map(|it| it.join(".git")).find(|it| files::exists(it))?;
    let git_dir = files::pointer(&entry, "gitdir: ").unwrap_or(entry).canonicalize().ok()?;
    let holder = git_dir.parent().filter(|holder| holder.ends_with("worktrees"));
    let common_dir = holder.and_then(Path::parent).unwrap_or(&git_dir);
    // A git dir inside the project could be the agent's work, unless it is called `.git`.
    (!common_dir.starts_with(project) && common_dir.join("objects").is_dir())
        .then(|| common_dir.to_owned())
}
