//! Answering a command's attempts to change files: refusing what no mount can, doing for it what a mount is in the
//! way of, and noting what the mounts will refuse so that its author can be told.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parchin_core::coding::{Opening, Region, is_hook_settings};
use parchin_git::guard::{self, Leave, Refusal, Treatment};
use parchin_sandbox::oversight::{Answer, Attempt, Deed, Who};

use super::command::Command;
use super::covers::{Laid, read_plain};
use super::files::Files;
use super::holder;
use crate::sandbox::undo::is_git_config_with_secret;

const MAX_CONFIG_BYTES: u64 = 4 << 20;
/// Programs write these wherever they are installed or have their settings, and go on if they cannot.
const IN_PASSING: &[&str] = &["__pycache__", "configstore", "shims", "telemetry", ".wget-hsts"];

/// The command and the thread that make an attempt.
#[derive(Clone, Copy)]
pub(super) struct Actor<'a> {
    pub command: &'a Arc<Command>,
    pub who: Who,
}

impl Files {
    pub fn change(&mut self, deed: Deed, path: &Path, actor: Actor) -> io::Result<Answer> {
        let exists = path.symlink_metadata().is_ok();
        if deed == Deed::Remove && !exists && self.awaited.contains(path) {
            // `mv` clears its way first, and would stop at the read-only folder.
            return Ok(Answer::Done);
        }
        if (deed == Deed::MakeFolder && exists)
            || (matches!(deed, Deed::Remove | Deed::SetMode) && !exists)
        {
            return Ok(Answer::Proceed);
        }
        let is_making =
            matches!(deed, Deed::MakeFolder | Deed::Write) && !actor.command.is_read_only;
        if is_making && self.awaited.contains(path) {
            self.keep(&Attempt::Change(deed, path.into()), actor.command);
            self.awaited.remove(path);
            return self.make_opened(deed, path);
        }
        let answer = self.check(deed, path, actor)?;
        if matches!(answer, Answer::Proceed) {
            self.claim(deed, path, deed == Deed::Place, actor.command);
        }
        Ok(answer)
    }

    pub fn rename(&mut self, from: &Path, to: &Path, actor: Actor) -> io::Result<Answer> {
        let is_config = guard::treatment(to) == Treatment::Config
            || matches!(self.covers.laid.get(to), Some((Laid::Config(_), _)));
        let is_writable =
            self.covers.root_of(to).is_some_and(|it| it.1) && !actor.command.is_read_only;
        if is_config && is_writable && from.parent() == to.parent() {
            return self.set_config(from, to, actor.command);
        }
        let covered: Vec<_> = self.covers.under(from).filter(|(path, _)| *path != from).collect();
        let is_fixed = |(path, laid): &(&std::path::PathBuf, &Laid)| match laid {
            // In there it could be deleted.
            Laid::Mask(..) | Laid::Hidden | Laid::Itself => is_disposable(to),
            _ => self.covers.obeyed(path).is_some_and(|it| it.is_at_top) || self.is_own_git(path),
        };
        if let Some((path, _)) = covered.iter().copied().find(is_fixed) {
            let (from, path) = (self.covers.places.show(from), self.covers.places.show(path));
            self.commands.note(
                Some(actor.command),
                format!("`{from}` cannot be moved there, since it holds `{path}`"),
            );
            return Ok(Answer::Refuse);
        }
        // A folder with covers in it is the person's, and is not to be disarmed.
        let is_new = covered.is_empty();
        for (deed, path) in [(Deed::Place, to), (Deed::Remove, from)] {
            if !matches!(self.check_rename(deed, path, actor)?, Answer::Proceed) {
                return Ok(Answer::Refuse);
            }
        }
        self.claim(Deed::Remove, from, false, actor.command);
        self.claim(Deed::Place, to, is_new, actor.command);
        Ok(Answer::Proceed)
    }

    /// Makes the file or folder that a person has opened, in a folder that the command cannot write.
    fn make_opened(&mut self, deed: Deed, path: &Path) -> io::Result<Answer> {
        let is_real =
            path.parent().is_some_and(|above| above.canonicalize().is_ok_and(|it| it == above));
        let made = match deed {
            _ if !is_real => return Ok(Answer::Refuse),
            Deed::MakeFolder => fs::create_dir(path).map(|()| Answer::Done),
            _ => File::create_new(path).map(Answer::Content),
        };
        let Ok(answer) = made else { return Ok(Answer::Refuse) };
        self.opened_roots.insert(path.into(), true);
        self.add_root(path, true).map(|()| answer)
    }

    /// What could be deleted for the command cannot be moved for it.
    fn check_rename(&mut self, deed: Deed, path: &Path, actor: Actor) -> io::Result<Answer> {
        match self.covers.over(path) {
            Some((_, Laid::Mask(..) | Laid::Itself | Laid::Config(_))) => {
                self.check(Deed::Write, path, actor)
            }
            _ => self.check(deed, path, actor),
        }
    }

    fn claim(&mut self, deed: Deed, path: &Path, is_placed: bool, command: &Arc<Command>) {
        if deed == Deed::Write {
            command.written.iter().for_each(|written| _ = super::lock(written).insert(path.into()));
        }
        if self.covers.root_of(path).is_none() {
        } else if !self.covers.is_unwatched(path) {
            self.claims.add(deed, path, command, is_placed);
        } else if deed != Deed::Remove && path.iter().any(|name| name == ".git") {
            self.unsettled.insert(path.into(), Arc::clone(command));
        }
    }

    fn check(&mut self, deed: Deed, path: &Path, actor: Actor) -> io::Result<Answer> {
        let (command, shown) = (actor.command, || self.covers.places.show(path));
        let refuse = |note: String| {
            self.commands.note(Some(command), note);
            Ok(Answer::Refuse)
        };
        if !self.covers.root_of(path).is_some_and(|(_, writable)| writable) {
            return Ok(self.outside(path, command));
        } else if command.is_read_only {
            let is_passing = path.ends_with("index.lock") || is_in_passing(path);
            return if is_passing {
                Ok(Answer::Refuse)
            } else {
                refuse(format!(
                    "`{}` was not written, since this command sees the project read-only",
                    shown()
                ))
            };
        }
        match self.covers.over(path) {
            Some((_, Laid::Layer)) => return Ok(Answer::Proceed),
            Some((_, Laid::Mask(..) | Laid::Itself))
                if deed == Deed::Remove
                    && is_disposable(path)
                    && command.step.as_ref().is_none_or(|it| !it.is_kept(path)) =>
            {
                return self.remove(path);
            }
            Some((_, Laid::Config(_))) if deed == Deed::Remove && !self.is_own_git(path) => {
                return match self.keep(&Attempt::Change(deed, path.into()), command) {
                    Answer::Proceed => self.remove(path),
                    refusal => Ok(refusal),
                };
            }
            Some((_, Laid::Mask(..) | Laid::Itself | Laid::Hidden)) => {
                return refuse(format!(
                    "`{}` is a secret file, which no command may change. Ask the user to",
                    shown()
                ));
            }
            Some((_, Laid::Config(_))) => {
                return refuse(format!("`{}` changes only through `git config`", shown()));
            }
            _ => {}
        }
        if self.would_destroy_history(deed, path, actor.who)
            && !command.has(&Opening::Change(path.into()))
        {
            return refuse(
                "only git may delete or overwrite what is in the project's `.git`".into(),
            );
        }
        let is_closed = guard::treatment(path) == Treatment::Closed
            && self.leave(path, Some(command)) != Leave::All;
        if is_closed && (deed != Deed::Remove || self.is_own_git(path)) {
            self.commands.refuse(Some(command), Opening::Change(path.into()));
            return Ok(Answer::Refuse);
        }
        if deed == Deed::Place && path.ends_with(".claude") {
            return refuse(format!("`{}` can only be made as a folder", shown()));
        }
        Ok(self.check_obeyed(deed, path, actor))
    }

    fn check_obeyed(&mut self, deed: Deed, path: &Path, Actor { command, who }: Actor) -> Answer {
        let cover = self.covers.over(path).map(|(cover, _)| cover.to_owned());
        let obeyed = self.covers.obeyed(path);
        let Some(root) = obeyed.as_ref().map(|it| it.root.clone()).or(cover.clone()) else {
            return Answer::Proceed;
        };
        let opening = Opening::Change(path.into());
        // A program may write beside the file, and make the folders above it.
        let is_near = |open: &Opening| matches!(open, Opening::Change(it) if it.starts_with(path) && deed == Deed::MakeFolder || it.parent() == path.parent() && !path.exists());
        let is_approved =
            command.has(&opening) || (command.is_running() && command.opened().iter().any(is_near));
        let is_ours = parchin_core::secret_files::is_ours(path, &self.covers.protected)
            || self.covers.places.hook_files.iter().any(|it| it == path);
        let is_below = obeyed.as_ref().map_or(!self.is_own_git(path), |it| !it.is_at_top);
        let is_git = obeyed.is_some() && self.is_git(who) && !self.covers.git_obeys.contains(&root);
        if is_below
            && cover.is_none()
            && !self.audit.is_lifted(path)
            && obeyed.is_some_and(|it| !it.counts_below)
        {
            Answer::Proceed
        } else if is_approved || is_git || (is_below && (cover.is_none() || deed == Deed::Remove)) {
            self.lift(path, &root, deed == Deed::Remove, command);
            Answer::Proceed
        } else {
            if is_ours || is_hook_settings(path) && deed != Deed::MakeFolder {
                let shown = self.covers.places.show(path);
                let note = format!(
                    "`{shown}` decides how the agent is guarded, so only the user changes it"
                );
                self.commands.note(Some(command), note);
            } else {
                let wanted =
                    if deed == Deed::SetMode || path.is_file() { path.into() } else { root };
                self.commands.refuse(Some(command), Opening::Change(wanted));
            }
            Answer::Refuse
        }
    }

    /// Notes a write that the mounts will refuse.
    fn outside(&self, path: &Path, command: &Command) -> Answer {
        let places = &self.covers.places;
        let is_kept = self.kept_in_tmp.iter().any(|kept| path.starts_with(kept));
        let is_free = ["/dev", "/proc", super::base::OURS].iter().any(|it| path.starts_with(it))
            || (path.starts_with("/tmp") && !is_kept)
            || self.private.iter().any(|it| path.starts_with(it))
                && places.region(path) == Region::Cache;
        if is_free {
            if path.starts_with("/dev")
                && !path.starts_with("/dev/shm")
                && path.exists()
                && is_device(path)
            {
                let note = format!("the sandbox has no device {}", places.show(path));
                self.commands.miss(Some(command), Opening::Outside, note);
            }
            return Answer::Proceed;
        }
        let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
        // What the user could not write either is not the sandbox's doing.
        let is_users = rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok();
        let folder = holder(places, path);
        let is_elsewhere = places.region(path) == Region::Elsewhere && !places.is_settings(path);
        if !is_users || is_in_passing(path) || self.awaited.iter().any(|it| path.starts_with(it)) {
        } else if is_elsewhere
            && places.can_open(&folder)
            && !self.covers.protected.iter().any(|it| path.starts_with(it))
        {
            self.commands.refuse(Some(command), Opening::Write(folder));
        } else {
            let note = format!(
                "{} was not written, since the sandbox keeps all but the project, /tmp and the caches read-only",
                places.show(path)
            );
            self.commands.note(Some(command), note);
        }
        // Where the home folder is the project, no mount would.
        if places.home.as_ref() == Some(&places.project) && path.parent() == places.home.as_deref()
        {
            Answer::Refuse
        } else {
            Answer::Proceed
        }
    }

    /// Carries out git's rename of `draft` onto its settings, if nothing in it is for git outside to fear.
    fn set_config(
        &mut self,
        draft: &Path,
        config: &Path,
        command: &Arc<Command>,
    ) -> io::Result<Answer> {
        let Some(git) = self.covers.git.clone() else { return Ok(Answer::Refuse) };
        let read = |path: &Path| read_plain(path, MAX_CONFIG_BYTES);
        let copy = self.covers.laid.get(config).and_then(|(laid, _)| {
            if let Laid::Config(copy) = laid { Some(copy.clone()) } else { None }
        });
        let (Ok(proposed), false) = (read(draft), draft.is_symlink()) else {
            return Ok(Answer::Refuse);
        };
        let shown = read(copy.as_deref().unwrap_or(config)).unwrap_or_default();
        let leave = self.leave(config, Some(command));
        if !is_git_config_with_secret(config) {
            self.keep(&Attempt::Change(Deed::Remove, config.into()), command);
        }
        match guard::apply_config(&git, config, &shown, &proposed, leave) {
            Ok(()) => {}
            Err(Refusal::Keys(keys)) => {
                self.commands.note(
                    Some(command),
                    format!("git outside the sandbox would obey {}", keys.join(", ")),
                );
                self.commands.refuse(Some(command), Opening::Change(config.into()));
                // Husky writes its helpers next, and one question is to cover both.
                if String::from_utf8_lossy(&proposed).contains(".husky/_")
                    && keys.iter().any(|it| it == "core.hookspath")
                {
                    let helpers = self.covers.places.project.join(".husky/_");
                    self.commands.refuse(Some(command), Opening::Change(helpers));
                }
                return Ok(Answer::Refuse);
            }
            Err(Refusal::Failed(error)) => {
                self.commands
                    .note(Some(command), format!("git's settings were not changed: {error}"));
                return Ok(Answer::Refuse);
            }
        }
        match copy {
            Some(_) => self.covers.show_config(&git, config)?,
            None => self.claims.add(Deed::Place, config, command, false),
        }
        self.remove(draft)
    }

    /// Deletes a file from outside, where no mount is on it.
    fn remove(&mut self, path: &Path) -> io::Result<Answer> {
        let removed = self.within_root(path).and_then(|(root, rest)| root.remove_file(rest));
        if removed.is_err() {
            return Ok(Answer::Refuse);
        }
        self.covers.laid.remove(path);
        Ok(Answer::Done)
    }

    /// Whether `path` is in the git folder of the project itself, and not in that of a work tree or a submodule.
    fn is_own_git(&self, path: &Path) -> bool {
        let rest = self.covers.own_git.as_ref().and_then(|own| path.strip_prefix(own).ok());
        rest.is_some_and(|rest| !rest.starts_with("worktrees") && !rest.starts_with("modules"))
    }

    /// Nobody means to have the agent run `rm -r .git`, and a repository may be too large to keep.
    fn would_destroy_history(&self, deed: Deed, path: &Path, who: Who) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_scratch = name.ends_with(".lock") || name.contains("tmp") || name.ends_with("MSG");
        let Some(rest) = self.covers.own_git.as_ref().and_then(|own| path.strip_prefix(own).ok())
        else {
            return false;
        };
        let is_lost = match deed {
            Deed::Remove => ["objects", "refs", "logs", "HEAD", "index", "packed-refs"]
                .iter()
                .any(|it| rest.starts_with(it)),
            Deed::Write => rest.starts_with("objects") && path.exists(),
            _ => false,
        };
        is_lost && !is_scratch && !self.is_git(who)
    }

    fn is_git(&self, who: Who) -> bool {
        who.program().is_some_and(|program| {
            program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"git"))
                && self.covers.places.region(&program) == Region::Shown
        })
    }
}

fn is_in_passing(path: &Path) -> bool {
    path.iter().any(|name| IN_PASSING.iter().any(|it| name == *it))
}

/// Whether `path` lies in what a build makes again.
fn is_disposable(path: &Path) -> bool {
    path.ancestors().any(parchin_sandbox::history::is_rebuilt)
}

fn is_device(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    !path.starts_with("/dev/pts")
        && !["full", "null", "ptmx", "random", "tty", "urandom", "zero"]
            .iter()
            .any(|it| name == *it)
}
