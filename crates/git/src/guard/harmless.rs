//! The settings that the agent may write into a repository.
//!
//! This is an allow-list. A setting is on it if it cannot make git run a program, read or write
//! outside the work tree, or contact a host unasked. So a partial clone, which fetches by itself,
//! is not on it.

use std::path::{Component, Path, PathBuf};

use super::among;
use super::settings::Setting;
use crate::Repository;

/// How much the agent may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    /// Only settings that make git run nothing and send nothing to a new place.
    Harmless,
    /// Also remotes with plain URLs or paths. This is for repositories that the agent made.
    Remotes,
    /// Any setting and any hook, because a person approved the command.
    All,
}

/// The keys that are harmless with any value.
const ANY_VALUE: &str = "core.repositoryformatversion core.filemode core.bare core.symlinks \
    core.logallrefupdates core.ignorecase core.precomposeunicode core.autocrlf core.eol \
    core.safecrlf core.quotepath core.abbrev core.whitespace core.longpaths core.compression \
    core.sparsecheckout core.sparsecheckoutcone core.untrackedcache core.preloadindex \
    core.commitgraph index.sparse index.version feature.manyfiles extensions.worktreeconfig \
    extensions.objectformat extensions.relativeworktrees user.name user.email user.useconfigonly \
    author.name author.email committer.name committer.email init.defaultbranch pull.rebase \
    pull.ff push.default push.autosetupremote push.followtags fetch.prune merge.ff merge.log \
    merge.conflictstyle merge.renames merge.renamelimit merge.autostash rebase.autostash \
    rebase.autosquash rebase.updaterefs rerere.enabled rerere.autoupdate diff.algorithm \
    diff.renames diff.renamelimit diff.colormoved diff.context diff.noprefix log.date \
    log.decorate log.follow status.short status.branch commit.verbose commit.cleanup \
    apply.whitespace gc.auto gc.autodetach branch.sort tag.sort branch.autosetupmerge \
    branch.autosetuprebase branch.*.rebase branch.*.description branch.*.vscode-merge-base \
    branch.*.gh-merge-base submodule.active submodule.*.active submodule.*.shallow \
    lfs.repositoryformatversion";

/// The keys that may be switched off, though not on.
const ONLY_OFF: &str = "commit.gpgsign tag.gpgsign core.fsmonitor maintenance.auto";

/// The other keys of a remote that [`Leave::Remotes`] allows.
const REMOTE_KEYS: &str = "remote.*.push remote.*.mirror remote.*.prune remote.*.gh-resolved";

/// Judges the settings of one file.
pub(super) struct Rules<'a> {
    pub file: &'a Path,
    /// All that the file would hold.
    pub settings: &'a [Setting],
    pub leave: Leave,
}

impl Rules<'_> {
    /// Whether the agent may write `setting`.
    pub fn may_set(&self, setting: &Setting) -> bool {
        if self.leave == Leave::All {
            return true;
        }
        let pattern = setting.pattern();
        // git has misread its own files over a carriage return (CVE-2025-48384).
        let is_odd = |byte: &u8| byte.is_ascii_control() && !b"\n\t".contains(byte);
        if setting.value.iter().any(is_odd) || setting.key().iter().any(u8::is_ascii_control) {
            return false;
        }
        if among(ANY_VALUE, &pattern) || among("color advice", &setting.section) {
            return true;
        }
        let Ok(value) = str::from_utf8(&setting.value) else { return false };
        let remotes = self.leave == Leave::Remotes;
        match pattern.as_str() {
            // Anything but a remote's name is taken for a URL.
            "branch.*.remote" | "branch.*.pushremote" | "remote.pushdefault" => {
                value == "." || self.has_remote(value)
            }
            "checkout.defaultremote" | "branch.*.merge" | "submodule.*.branch" => is_word(value),
            "extensions.refstorage" => among("files reftable", value),
            "core.worktree" => self.is_submodule_folder(value),
            "submodule.*.url" => is_plain_url(value),
            "submodule.*.update" => among("checkout rebase merge none", value),
            "remote.*.url" | "remote.*.pushurl" => remotes && is_plain_url(value),
            "remote.*.tagopt" => among("--tags --no-tags", value),
            "remote.*.fetch" => {
                let is_tracking = |(_, to): (_, &str)| to.starts_with("refs/remotes/");
                is_word(value) && (remotes || value.split_once(':').is_some_and(is_tracking))
            }
            key if among(REMOTE_KEYS, key) => remotes && is_word(value),
            key => among(ONLY_OFF, key) && among("false no off 0", value),
        }
    }

    /// Whether the agent may remove `setting`. Losing a setting such as `core.hooksPath` or a
    /// `pushurl` changes what git runs or where it sends, so this is no freer than setting it.
    pub fn may_remove(&self, setting: &Setting) -> bool {
        let pattern = setting.pattern();
        (setting.section == "branch" && setting.subsection.is_some())
            || among("remote.pushdefault submodule.*.update", &pattern)
            || self.may_set(setting)
    }

    fn has_remote(&self, name: &str) -> bool {
        is_word(name)
            && self.settings.iter().any(|setting| {
                setting.pattern() == "remote.*.url"
                    && setting.subsection.as_deref() == Some(name.as_bytes())
            })
    }

    /// Whether this is a submodule's git dir and `value` leads into its superproject's work tree.
    fn is_submodule_folder(&self, value: &str) -> bool {
        let Some(git_dir) = self.file.parent() else { return false };
        let Some(dot_git) = git_dir.ancestors().skip(1).find(|folder| folder.ends_with(".git"))
        else {
            return false;
        };
        let Some(folder) = resolve(&git_dir.join(value)) else { return false };
        let is_within = |tree: &Path| {
            folder.strip_prefix(tree).is_ok_and(|below| {
                below.iter().next().is_some()
                    && !below.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            })
        };
        dot_git.parent().is_some_and(|main| {
            is_within(main)
                || Repository::at(main)
                    .is_some_and(|main| main.other_work_trees().iter().any(|tree| is_within(tree)))
        })
    }
}

/// `path` without its `..` parts, or `None` if it goes through a link. It need not exist.
pub(super) fn resolve(path: &Path) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        match part {
            // A folder that is missing now could be a link later.
            Component::ParentDir if resolved.is_dir() => drop(resolved.pop()),
            Component::ParentDir => return None,
            Component::CurDir => {}
            _ => resolved.push(part),
        }
        if resolved.is_symlink() {
            return None;
        }
    }
    Some(resolved)
}

/// Whether git cannot take `value` for an option or for several words.
fn is_word(value: &str) -> bool {
    !value.is_empty() && !value.starts_with('-') && !value.contains(char::is_whitespace)
}

/// Whether `url` names no remote helper and smuggles no option to ssh.
fn is_plain_url(url: &str) -> bool {
    let is_host = |authority: &str| {
        authority.split('@').all(is_word)
            && authority.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:@[]".contains(c))
            && !authority.contains("[-")
    };
    if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
        return false;
    }
    match (url.split_once("://"), url.split_once(':')) {
        (Some(("file", _)), _) => true,
        (Some((scheme, rest)), _) => {
            among("https http ssh git", scheme) && rest.split('/').next().is_some_and(is_host)
        }
        (None, Some((host, path))) if !host.contains('/') => {
            is_host(host) && !path.starts_with([':', '-'])
        }
        (None, _) => true,
    }
}
