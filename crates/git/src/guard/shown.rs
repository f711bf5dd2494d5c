//! Shows the sandbox a copy of a repository's settings, and carries its edits back to the real file.
//!
//! Only the difference is carried back, and all of it or none. So the credentials and comments in
//! the real file stay, and so does whatever the person has changed since the copy was made.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::credentials::{printable_key, visible};
use super::harmless::{Leave, Rules};
use super::place::Place;
use super::settings::{self, Setting};
use crate::{Error, Git, program};

/// The `vcs` that makes git inside run `git-remote-parchin`.
const HELPER: &[u8] = b"parchin";
/// The most values that one edit may touch. Each takes a run of git, which edits one key or section.
const MAX_CHANGES: usize = 200;

/// Why an edit was not carried back.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// These keys are not known to be harmless with their new values.
    #[error("git outside the sandbox would obey {}. Use `git -c KEY=VALUE` for one command, or ask the user to set it.", .0.join(", "))]
    Keys(Vec<String>),
    /// The edit could not be read or written.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// What the sandbox is shown in place of `file`: the same settings without credentials, and with
/// signing and the file monitor off. With `brokered`, each remote goes through our remote helper.
///
/// `file` must be canonical. If it does not exist, the result is empty.
pub fn shown_config(git: &Git, file: &Path, brokered: bool) -> Result<Vec<u8>, Error> {
    let place = Place::open(file).map_err(Error::file(file))?;
    let real = settings::parse(git, &content(&place, file)?, file)?;
    let mut shown = Vec::new();
    let mut remotes = BTreeSet::new();
    for setting in real.iter().filter_map(visible) {
        let pattern = setting.pattern();
        if brokered && pattern == "remote.*.url" && remotes.insert(setting.subsection.clone()) {
            shown.push(Setting { name: "vcs".into(), value: HELPER.into(), ..setting.clone() });
        }
        if !(brokered && pattern == "remote.*.vcs") {
            shown.push(setting);
        }
    }
    Ok(settings::render(&shown))
}

/// Applies the difference between `shown` and `proposed` to the real `file`, if `leave` covers all
/// of it. The file keeps its inode, and is created if need be. Its lock is left alone.
///
/// Do not call `disarm` for the write that this makes: it would take out the person's own settings.
pub fn apply_config(
    git: &Git,
    file: &Path,
    shown: &[u8],
    proposed: &[u8],
    leave: Leave,
) -> Result<(), Refusal> {
    let read = |content| {
        let mut settings = settings::parse(git, content, file)?;
        settings.retain(|setting| setting.pattern() != "remote.*.vcs" || setting.value != HELPER);
        Ok::<_, Error>(settings)
    };
    let (before, after) = (read(shown)?, read(proposed)?);
    let changes = changes(&before, &after);
    if changes.iter().map(|change| change.new.len().max(1)).sum::<usize>() > MAX_CHANGES {
        return Err(Refusal::Keys(vec![format!("more than {MAX_CHANGES} changed settings")]));
    }
    let rules = Rules { file, settings: &after, leave };
    let refused: Vec<_> =
        changes.iter().filter_map(|change| change.refused(&rules, &before)).collect();
    if !refused.is_empty() {
        return Err(Refusal::Keys(refused));
    }
    let place = Place::open(file).map_err(Error::file(file))?;
    let real = content(&place, file)?;
    let edited = edit(git, file, &real, &changes)?;
    if edited != real || place.kind().is_none() {
        place.rewrite(&edited).map_err(Error::file(file))?;
    }
    Ok(())
}

/// The values of one key, before and after.
#[derive(Default)]
struct Change<'a> {
    key: Vec<u8>,
    old: Vec<&'a Setting>,
    new: Vec<&'a Setting>,
}

impl Change<'_> {
    /// The key's name, if the rules do not allow this change.
    fn refused(&self, rules: &Rules, before: &[Setting]) -> Option<String> {
        // Renaming or copying a branch takes along whatever the person had set for it.
        let is_moved = |new: &Setting| {
            new.section == "branch"
                && before.iter().any(|old| old.pattern() == new.pattern() && old.value == new.value)
        };
        // The last value of a key wins, so a new order alone is judged like a new value.
        let kept = self.old.iter().zip(&self.new).take_while(|(old, new)| old == new).count();
        let added = self.new[kept..].iter().find(|new| !rules.may_set(new) && !is_moved(new));
        let removed = || self.old[kept..].iter().find(|old| !rules.may_remove(old));
        added.or_else(removed).map(|setting| printable_key(setting))
    }
}

/// The keys whose values differ, in the order in which the new file has them.
fn changes<'a>(before: &'a [Setting], after: &'a [Setting]) -> Vec<Change<'a>> {
    let mut by_key: BTreeMap<Vec<u8>, (usize, Change)> = BTreeMap::new();
    for (at, setting) in after.iter().chain(before).enumerate() {
        let blank = || (at, Change { key: setting.key(), ..Change::default() });
        let (_, change) = by_key.entry(setting.key()).or_insert_with(blank);
        if at < after.len() { &mut change.new } else { &mut change.old }.push(setting);
    }
    let mut changes: Vec<_> = by_key.into_values().collect();
    changes.sort_by_key(|(at, _)| *at);
    changes.into_iter().map(|(_, change)| change).filter(|it| it.old != it.new).collect()
}

/// `real` with `changes` made to it. git edits a private copy, which keeps the comments.
fn edit(git: &Git, file: &Path, real: &[u8], changes: &[Change]) -> Result<Vec<u8>, Error> {
    let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
    let copy = scratch.path().join("config");
    std::fs::write(&copy, real).map_err(Error::file(&copy))?;
    let run = |action: &str, words: &[&[u8]]| {
        let mut command = git.command();
        command.args(["config", "--file"]).arg(&copy).args([action, "--"]);
        command.args(words.iter().map(|word| OsStr::from_bytes(word)));
        program::output(&mut command, b"")?.ok_or_else(|| Error::Settings(file.to_owned()))
    };
    let settings = settings::parse(git, real, file)?;
    let views: Vec<_> = settings.iter().map(|real| (real, visible(real))).collect();
    for change in changes {
        let hidden = views.iter().filter(|(real, view)| view.is_none() && real.key() == change.key);
        let wanted: Vec<_> = hidden
            .map(|(real, _)| (*real).clone())
            .chain(change.new.iter().map(|new| with_credentials(new, &views)))
            .collect();
        let mut present: BTreeSet<_> = views
            .iter()
            .filter(|(real, view)| view.as_ref().unwrap_or(real).key() == change.key)
            .map(|(real, _)| real.key())
            .collect();
        let mut replaced = wanted.first().is_some_and(|first| present.remove(&first.key()));
        for key in present {
            run("--unset-all", &[&key])?;
        }
        for setting in wanted {
            let action = if std::mem::take(&mut replaced) { "--replace-all" } else { "--add" };
            run(action, &[&setting.key(), &setting.value])?;
        }
    }
    std::fs::read(&copy).map_err(Error::file(&copy))
}

/// The real setting that was shown as `new`, also if its remote has just been renamed.
fn with_credentials(new: &Setting, views: &[(&Setting, Option<Setting>)]) -> Setting {
    let views = || views.iter().filter_map(|(real, view)| Some((*real, view.as_ref()?)));
    if let Some((real, _)) = views().find(|(_, view)| *view == new) {
        return real.clone();
    }
    let renamed = views().find(|(_, view)| {
        new.section == "remote" && view.pattern() == new.pattern() && view.value == new.value
    });
    Setting { value: renamed.map_or(new, |(real, _)| real).value.clone(), ..new.clone() }
}

fn content(place: &Place, file: &Path) -> Result<Vec<u8>, Error> {
    match place.read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(Error::file(file)),
    }
}
