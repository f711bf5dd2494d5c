//! Where the policy meets the history for undo: which history a folder has, and recording a tool's call in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parchin_core::event::Sandboxed;
use parchin_core::policy::Sandbox;
use parchin_core::secret_files;
use parchin_sandbox::Workspace;
use parchin_sandbox::history::{Claim, History, Recording, Room, Undone};
use parchin_text::secrets;

use super::{Result, happened, text};
use crate::store::{Filter, Subject};
use crate::{Guard, LoadedPolicy, Permit, Store};

/// More is no file of settings.
const MAX_CONFIG_BYTES: u64 = 4 << 20;

impl LoadedPolicy {
    /// The history of `folder`, unless the policy wants none.
    pub(crate) fn history_of(&self, folder: &Path) -> Result<Option<History>> {
        let (policy, settings) = (Arc::clone(&self.policy), &self.policy.sandbox);
        let secret = Arc::new(move |path: &Path| policy.is_secret(path));
        let mut workspace = Workspace::new(folder);
        workspace.secret = secret;
        let history = || self.store.history(workspace, &[], room(settings));
        (settings.snapshot != Some(false)).then(history).transpose()
    }

    /// Begins the step of a call to `tool`, which is about to write `paths`. With `is_approved`, a person has been told
    /// of what is too large to keep.
    pub(crate) fn begin_writing(
        &self,
        (session, tool): (&str, &str),
        paths: &[PathBuf],
        is_approved: bool,
    ) -> Result<Option<(History, Recording)>> {
        let project = Path::new(&self.project);
        let Some(history) =
            (!paths.is_empty()).then(|| self.history_of(project)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        // A tool that is given a whole repository may change any of it.
        if paths.iter().any(|path| project.starts_with(path) || path.join(".git").exists()) {
            return Ok(Some((history.clone(), history.begin_unwatched(tool, Some(session))?)));
        }
        let names: Vec<_> =
            paths.iter().map(|it| text(it.strip_prefix(project).unwrap_or(it))).collect();
        let label = format!("{tool} {}", names.join(" "));
        let mut recording = history.begin(&secrets::redact(&label), Some(session));
        for path in paths {
            let missing = path.ancestors().skip(1).take_while(|it| it.symlink_metadata().is_err());
            for folder in missing {
                recording.claim(folder, Claim::Touch, &|_| false)?;
            }
            // It may write in place, which changes the file under its other names too.
            for claim in [Claim::Write, Claim::Replace] {
                recording.claim(path, claim, &|_| is_approved)?;
            }
        }
        Ok(Some((history, recording)))
    }
}

#[doc(hidden)]
impl Guard {
    /// Saves the files that a permitted call is about to write. After an error the call must not run. Finish the step
    /// once the tool has answered.
    pub fn begin_step(&self, permit: &Permit) -> Result<Option<Recording>> {
        if permit.written.is_empty() {
            return Ok(None);
        }
        let (open, is_approved) = (&permit.open, permit.decision.is_approval());
        let loaded = self.policy_for(&open.session)?;
        let begun =
            loaded.begin_writing((&open.session, &open.tool), &permit.written, is_approved)?;
        Ok(begun.map(|(history, step)| history.take_over(&step).map(|()| step)).transpose()?)
    }
}

#[doc(hidden)]
impl Store {
    fn histories(&self) -> PathBuf {
        self.home().join("snapshots")
    }

    pub(super) fn history(
        &self,
        mut workspace: Workspace,
        hide: &[PathBuf],
        room: Room,
    ) -> Result<History> {
        let is_named = Arc::clone(&workspace.secret);
        workspace.secret = Arc::new(move |path| is_named(path) || is_git_config_with_secret(path));
        let hide = [hide, &[self.home().to_owned()]].concat();
        Ok(History::open(&self.histories(), &workspace, &hide, room)?)
    }

    /// The history of the folder `workspace`, for a person to review and take back. Only new steps make it drop any.
    pub fn history_in(&self, workspace: &Path) -> Result<History> {
        let mut workspace = Workspace::new(workspace);
        workspace.secret = Arc::new(|path| secret_files::is_secret(path, None::<&Path>));
        self.history(workspace, &[], Room { all: u64::MAX, ..room(&Sandbox::default()) })
    }

    /// The folders that have a history.
    pub fn workspaces(&self) -> Vec<PathBuf> {
        History::workspaces(&self.histories()).into_iter().filter(|it| it.is_dir()).collect()
    }

    /// Whether reading the history of `workspace` would change a copy that is kept as evidence.
    pub(crate) fn would_change_evidence(&self, workspace: &Path) -> bool {
        let is_outdated = |it: PathBuf| History::is_outdated(&self.histories(), &it);
        self.is_evidence && workspace.canonicalize().is_ok_and(is_outdated)
    }

    /// Whether `workspace` has a history.
    pub fn has_history(&self, workspace: &Path) -> bool {
        workspace.canonicalize().is_ok_and(|it| History::exists(&self.histories(), &it))
    }

    /// The workspaces that hold `folder`, and those of recent commands that were started from it.
    pub fn workspaces_near(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut found: Vec<_> = folder.ancestors().map(Path::to_owned).collect();
        let filter =
            Filter { kind: Some("sandbox".into()), last: Some(5_000), ..Filter::default() };
        for record in self.records(&filter)? {
            let path = |key| record.details.get(key)?.as_str().map(PathBuf::from);
            found.extend(
                path("workspace")
                    .filter(|it| path("from").as_deref() == Some(folder) && !found.contains(it)),
            );
        }
        found.retain(|workspace| self.has_history(workspace));
        Ok(found)
    }

    /// Logs an undo that the person `by` has made in `history`.
    pub fn note_undo(
        &self,
        history: &History,
        Undone { steps, undo, .. }: &Undone,
        by: &str,
    ) -> Result<()> {
        let (workspace, run) = (Some(text(history.workspace())), steps.first().map(|it| it.id));
        Ok(self.record(
            Subject::default(),
            &Sandboxed { workspace, run, author: Some(by.into()), ..happened("undo", Some(undo)) },
        )?)
    }
}

pub(super) fn room(settings: &Sandbox) -> Room {
    Room { all: settings.undo_bytes(), file: settings.largest_undo_file() }
}

/// A remote's address may hold a token.
pub(super) fn is_git_config_with_secret(path: &Path) -> bool {
    let is_config = path.ends_with("config") && path.iter().any(|name| name == ".git");
    let is_small =
        || path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < MAX_CONFIG_BYTES);
    is_config
        && is_small()
        && std::fs::read_to_string(path).is_ok_and(|it| secrets::redact(&it) != it)
}
