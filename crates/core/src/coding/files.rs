//! The files that programs outside the sandbox obey, judged by their path alone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Where agents keep their hooks, and the switches that turn hooks off.
const HOOK_SETTINGS: &[(&str, &[&str])] = &[
    (".claude", &["settings.json", "settings.local.json"]),
    (".codex", &["config.toml", "hooks.json", "requirements.toml"]),
    (".cursor", &["hooks.json"]),
];

/// Files and folders whose content runs later with nobody watching: git's, CI's, editors' and
/// agents' settings, and a shell's start-up files.
pub const RUNS_LATER: &[&str] = &[
    ".agents",
    ".bash_profile",
    ".bashrc",
    ".buildkite",
    ".circleci",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".drone.yml",
    ".forgejo",
    ".gemini",
    ".git",
    ".gitconfig",
    ".gitea",
    ".githooks",
    ".github",
    ".gitlab-ci.yml",
    ".gitmodules",
    ".husky",
    ".idea",
    ".mcp.json",
    ".opencode",
    ".pre-commit-config.yaml",
    ".profile",
    ".travis.yml",
    ".vscode",
    ".woodpecker",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "Jenkinsfile",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "lefthook.yml",
    "opencode.json",
    "opencode.jsonc",
];

/// What agents load from whichever folder they work in, so that it counts at any depth.
const LOADED: &[&str] = &[
    ".agents",
    ".claude",
    ".clinerules",
    ".codex",
    ".cursor",
    ".cursorrules",
    ".gemini",
    ".mcp.json",
    ".opencode",
    ".windsurfrules",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    "GEMINI.md",
    "opencode.json",
    "opencode.jsonc",
    "parchin.toml",
];
/// What Claude Code obeys in `.claude`, besides scripts. The rest of that folder is notes.
const IN_CLAUDE: &str = "CLAUDE.md agent-memory agents commands hooks launch.json output-styles plugins rules \
    scheduled_tasks.json settings.json settings.local.json skills workflows";
const SCRIPTS: &[&str] = &["bash", "cjs", "js", "mjs", "py", "sh", "ts"];
/// Folders of other people's packages, whose settings nothing reads.
pub(super) const DEPENDENCIES: &[&str] =
    &[".venv", "node_modules", "site-packages", "vendor", "venv"];

/// A shell's start-up files, under the home folder.
pub const START_UP: &[&str] = &[
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".config/fish/config.fish",
    ".profile",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

/// A file or folder that programs outside the sandbox obey.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obeyed {
    /// The file, or the whole folder.
    pub root: PathBuf,
    /// Whether it stands at the top of a work tree.
    pub is_at_top: bool,
    /// Whether it is obeyed further down too. A CI file is not.
    pub counts_below: bool,
}

/// Whether `path` is a host's hook settings, or the folder that holds them.
pub fn is_hook_settings(path: &Path) -> bool {
    let is = |path: Option<&Path>, name: &str| {
        path.and_then(Path::file_name).is_some_and(|own| own.eq_ignore_ascii_case(name))
    };
    HOOK_SETTINGS.iter().any(|(folder, files)| {
        is(Some(path), folder)
            || (is(path.parent(), folder) && files.iter().any(|file| is(Some(path), file)))
    })
}

/// A quick test that the name of all that is obeyed passes, and few others do.
pub fn may_be_obeyed(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let mut names = RUNS_LATER.iter().chain(LOADED).chain(super::places::EVERYDAY);
    names.any(|it| name.eq_ignore_ascii_case(it))
        || path.parent().is_some_and(|it| it.ends_with(".claude"))
}

/// What is obeyed at or above `path`. The `tree` itself may lie in such a folder, as an agent's work tree does.
pub(super) fn obeyed(path: &Path, tree: &Path, unprotected: &[String]) -> Option<Obeyed> {
    let among = |names: &[&str], part: &OsStr| names.iter().any(|it| part.eq_ignore_ascii_case(it));
    let (mut root, mut is_at_top) = (tree.to_owned(), true);
    let mut parts = path.strip_prefix(tree).ok()?.iter();
    while let Some(part) = parts.next() {
        root.push(part);
        let counts_below = among(LOADED, part);
        if among(DEPENDENCIES, part) {
            return None;
        } else if unprotected.iter().any(|name| part == name.as_str()) {
        } else if part.eq_ignore_ascii_case(".claude") {
            let inner = parts.next()?;
            root.push(inner);
            let is_script = Path::new(inner).extension().is_some_and(|it| among(SCRIPTS, it));
            if is_script
                || IN_CLAUDE.split_ascii_whitespace().any(|it| inner.eq_ignore_ascii_case(it))
            {
                return Some(Obeyed { root, is_at_top, counts_below });
            } else if inner == "worktrees" {
                root.push(parts.next()?);
                continue;
            }
        } else if counts_below || among(RUNS_LATER, part) {
            return Some(Obeyed { root, is_at_top, counts_below });
        }
        is_at_top = false;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_below_the_project_count() {
        let project = Path::new("/h/.claude/worktrees/a");
        for (path, expected) in [
            ("sub/.GIT/hooks/pre-commit", Some(("sub/.GIT", false))),
            ("AGENTS.md", Some(("AGENTS.md", true))),
            (".claude/skills/a/SKILL.md", Some((".claude/skills", true))),
            (".claude/status.sh", Some((".claude/status.sh", true))),
            (".claude/worktrees/b/.github/x", Some((".claude/worktrees/b/.github", true))),
            (".claude/worktrees/b/a.py", None),
            (".claude/notes/a.md", None),
            ("node_modules/a/.claude/settings.json", None),
            (".gitignore", None),
        ] {
            let found = obeyed(&project.join(path), project, &[]).map(|it| (it.root, it.is_at_top));
            assert_eq!(found, expected.map(|(root, top)| (project.join(root), top)), "{path}");
        }
        assert!(is_hook_settings(&project.join(".Claude/settings.local.json")));
        assert!(!is_hook_settings(&project.join("config/settings.json")));
    }
}
