//! The files in which a project instructs its agents, judged by their path alone.

use std::ffi::OsStr;
use std::path::Path;

use super::files::DEPENDENCIES;
use crate::verbs::is_among;

/// These count in any folder. All names here are in lower case.
const FILES: &str = ".clinerules .cursorrules .windsurfrules agents.md agents.override.md \
                     claude.local.md claude.md gemini.md";
/// An agent's folder, and where in it the instructions are. Its memory and its plug-ins are not among them.
const FOLDERS: &[(&str, &str)] = &[
    (".agents", "rules skills"),
    (".claude", "agents commands output-styles rules skills"),
    (".codex", "prompts skills"),
    (".cursor", "commands rules skills"),
    (".gemini", "commands skills"),
    (".github", "agents copilot-instructions.md instructions prompts skills"),
    (".opencode", "agent agents command commands skill skills"),
    (".windsurf", "rules workflows"),
];
/// Folders of other people's code, besides those of package managers.
const BORROWED: &str = "3rdparty bower_components deps external pods third-party third_party \
                        thirdparty vendored";

/// Whether a file at `path`, which starts at the project, would instruct the project's agents.
pub fn is_instruction_file(path: &Path) -> bool {
    let parts: Vec<_> = path.iter().map(lower).collect();
    let is_in_folder = |pair: &[String]| {
        pair[0] == ".clinerules"
            || FOLDERS.iter().any(|(folder, inner)| pair[0] == *folder && is_among(&pair[1], inner))
    };
    let is_prose = path.extension().is_some_and(|it| is_among(&lower(it), "md mdc txt"));
    let is_named = parts.last().is_some_and(|name| is_among(name, FILES));
    (is_named || (is_prose && parts.windows(2).any(is_in_folder))) && !is_in_dependency(path)
}

/// Whether `path`, which starts at the project, leads through a folder of other people's code.
pub fn is_in_dependency(path: &Path) -> bool {
    path.iter().map(lower).any(|part| DEPENDENCIES.contains(&&*part) || is_among(&part, BORROWED))
}

fn lower(part: &OsStr) -> String {
    part.to_string_lossy().to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_and_skills_count_and_their_neighbours_do_not() {
        let own = "AGENTS.md api/CLAUDE.md .cursorrules .claude/skills/a/SKILL.md .cursor/rules/a.mdc \
                   .github/copilot-instructions.md .clinerules/a.md";
        let others = "README.md NOT_AGENTS.md AGENTS.md/a.txt .claude/skills/a/page.html skills/a.md \
                      .claude/agent-memory/a.md .github/ISSUE_TEMPLATE/a.md node_modules/a/AGENTS.md \
                      third_party/a/.claude/rules/a.md";
        for (paths, expected) in [(own, true), (others, false)] {
            for path in paths.split(' ') {
                assert_eq!(is_instruction_file(path.as_ref()), expected, "{path}");
            }
        }
    }
}
