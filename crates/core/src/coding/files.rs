//! The files that programs outside the sandbox obey, judged by their path alone.

use std::path::Path;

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
];

/// Whether `path` is a host's hook settings, or the folder that holds them.
pub(super) fn is_hook_settings(path: &Path) -> bool {
    let is = |path: Option<&Path>, name: &str| {
        path.and_then(Path::file_name).is_some_and(|own| own.eq_ignore_ascii_case(name))
    };
    HOOK_SETTINGS.iter().any(|(folder, files)| {
        is(Some(path), folder)
            || (is(path.parent(), folder) && files.iter().any(|file| is(Some(path), file)))
    })
}

/// The project itself may lie in such a folder, as an agent's work tree does.
pub(super) fn runs_later(path: &Path, project: &Path) -> bool {
    let inside = path.strip_prefix(project).unwrap_or(path);
    inside.iter().any(|part| RUNS_LATER.iter().any(|name| part.eq_ignore_ascii_case(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_below_the_project_count() {
        let project = Path::new("/h/.claude/worktrees/a");
        assert!(runs_later(&project.join("sub/.GIT/hooks/pre-commit"), project));
        assert!(!runs_later(&project.join(".gitignore"), project));
        assert!(is_hook_settings(&project.join(".Claude/settings.local.json")));
        assert!(!is_hook_settings(&project.join("config/settings.json")));
    }
}
