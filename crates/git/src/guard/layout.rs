//! Knows which files of a git dir git obeys, by their names alone. No I/O.
//!
//! A git dir is *guarded* if its path shows what it is: `.git`, or a folder under its `modules` or
//! `worktrees`. Any other folder can become a git dir too, so the telling names are checked
//! wherever they are. Letter case is ignored, as some file systems ignore it.

use std::borrow::Cow;
use std::path::Path;

use super::among;

/// What to do about a write to a path. The later cases are the stricter ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    /// git does not obey it, or it is harmless data.
    Free,
    /// It may be written, and [`disarm`](super::disarm()) then looks at it.
    Checked,
    /// A repository's settings. They change through [`apply_config`](super::apply_config), and a
    /// direct write is followed by `disarm`.
    Config,
    /// Creating or changing it is refused, and `disarm` follows if it got through.
    Closed,
}

/// What a file means to git.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `HEAD`, `objects` or `refs`, which together make a folder a git dir.
    Marker,
    /// A folder that holds files which git obeys.
    Holder,
    Config,
    Hook,
    CommonDir,
    Alternates,
    /// A remote defined in the old way, under `remotes` or `branches`.
    Remote,
    Todo,
    Strategy,
    StrategyOptions,
    SequencerOptions,
    ApplyOptions,
}

/// The kinds of guarded git dir.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Main,
    Module,
    WorkTree,
}

/// A path's names, in lower case.
pub(super) type Names<'a> = [Cow<'a, str>];

/// The most names that a path with a [`Role`] has below its git dir, hooks' own folders apart.
pub(super) const DEEPEST_ROLE: usize = 3;

/// How a write to the absolute `path` is treated.
///
/// A path does not show that it is a link or a folder. So whatever this says, call `disarm` on a
/// new link under a `.git` and on a folder that was moved into place, and refuse a hard link to a
/// file that is not free.
pub fn treatment(path: &Path) -> Treatment {
    let names = names(path);
    let by_role = guarded_roles(&names).map(|(kind, role)| match role {
        Role::Config => Treatment::Config,
        Role::CommonDir if kind == Kind::WorkTree => Treatment::Checked,
        Role::Hook | Role::CommonDir | Role::Alternates | Role::Remote => Treatment::Closed,
        _ => Treatment::Checked,
    });
    let is_telling = names.last().is_some_and(|name| name == ".git")
        || (1..=DEEPEST_ROLE.min(names.len()))
            .any(|depth| role(&names[names.len() - depth..]).is_some());
    by_role.max().unwrap_or(if is_telling { Treatment::Checked } else { Treatment::Free })
}

pub(super) fn names(path: &Path) -> Vec<Cow<'_, str>> {
    let lower = path.iter().map(|name| match name.to_string_lossy() {
        name if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
            name.to_ascii_lowercase().into()
        }
        name => name,
    });
    lower.collect()
}

/// The kind of guarded git dir that `folder` is, if it is one.
pub(super) fn guarded(folder: &Names) -> Option<Kind> {
    let start = folder.iter().rposition(|name| name == ".git")?;
    let mut below = &folder[start + 1..];
    match below {
        [] => return Some(Kind::Main),
        [holder, _] if holder == "worktrees" => return Some(Kind::WorkTree),
        [holder, _, rest @ ..] if holder == "worktrees" => below = rest,
        _ => {}
    }
    // A submodule's name may have slashes in it. A branch may be called `config`.
    match below {
        [holder, _, rest @ ..] if holder == "modules" => match rest {
            _ if rest.iter().any(|name| name == "refs" || name == "logs") => None,
            [.., holder, _] if holder == "worktrees" => Some(Kind::WorkTree),
            _ => Some(Kind::Module),
        },
        _ => None,
    }
}

/// The roles that `path` has in the guarded git dirs above it.
pub(super) fn guarded_roles<'a>(path: &'a Names) -> impl Iterator<Item = (Kind, Role)> + 'a {
    let first = path.iter().position(|name| name == ".git").unwrap_or(path.len());
    (first + 1..path.len()).filter_map(|at| {
        let (git_dir, below) = path.split_at(at);
        let kind = guarded(git_dir)?;
        match below {
            // Hooks often run their neighbours, whatever those are called.
            [holder, .., name] if kind == Kind::Main && holder == "hooks" => {
                (!is_inert(name)).then_some((kind, Role::Hook))
            }
            _ => Some((kind, role(below)?)),
        }
    })
}

/// The role of the path `below` a git dir.
pub(super) fn role(below: &Names) -> Option<Role> {
    Some(match below {
        [name] => match name.as_ref() {
            "head" | "objects" | "refs" => Role::Marker,
            "config" | "config.worktree" => Role::Config,
            "commondir" => Role::CommonDir,
            "hooks" | "remotes" | "branches" | "modules" | "worktrees" | "logs" => Role::Holder,
            "rebase-merge" | "rebase-apply" | "sequencer" => Role::Holder,
            _ => return None,
        },
        [holder, name] => match (holder.as_ref(), name.as_ref()) {
            ("hooks", name) if is_hook(name) => Role::Hook,
            ("remotes" | "branches", name) if !name.ends_with(".quarantined") => Role::Remote,
            ("objects", "info") => Role::Holder,
            ("rebase-merge", "git-rebase-todo") | ("sequencer", "todo") => Role::Todo,
            ("rebase-merge" | "rebase-apply", "strategy") => Role::Strategy,
            ("rebase-merge" | "rebase-apply", "strategy_opts") => Role::StrategyOptions,
            ("sequencer", "opts") => Role::SequencerOptions,
            ("rebase-apply", "apply-opt") => Role::ApplyOptions,
            _ => return None,
        },
        [objects, info, name] if objects == "objects" && info == "info" => {
            return among("alternates http-alternates", name).then_some(Role::Alternates);
        }
        _ => return None,
    })
}

/// The hooks of githooks(5).
pub(super) const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist \
    p4-post-changelist p4-pre-submit p4-prepare-changelist post-applypatch post-checkout \
    post-commit post-index-change post-merge post-receive post-rewrite post-update pre-applypatch \
    pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg \
    proc-receive push-to-checkout reference-transaction sendemail-validate update";

/// Whether `name` is a hook, or is named as a later version of git would name one.
fn is_hook(name: &str) -> bool {
    !name.contains('.')
        && (name.starts_with("pre-") || name.starts_with("post-") || among(HOOKS, name))
}

fn is_inert(name: &str) -> bool {
    name.ends_with(".sample") || name.ends_with(".quarantined")
}
