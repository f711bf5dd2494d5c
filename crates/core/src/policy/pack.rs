//! Reviewed tool declarations for well-known MCP servers, built into the program.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::error::{Mistake, suggest};
use super::file::{ArgEntry, Effect, ToolEntry};

const ISSUE: &str = "issue_number";

/// Each pack's name, the packages and programs that it was reviewed for, and its text.
const PACKS: &[(&str, &[&str], &str)] = &[
    (
        "filesystem",
        &["@modelcontextprotocol/server-filesystem", "mcp-server-filesystem"],
        include_str!("../../packs/filesystem.toml"),
    ),
    ("git", &["mcp-server-git", "mcp_server_git"], include_str!("../../packs/git.toml")),
    ("fetch", &["mcp-server-fetch", "mcp_server_fetch"], include_str!("../../packs/fetch.toml")),
    (
        "memory",
        &["@modelcontextprotocol/server-memory", "mcp-server-memory"],
        include_str!("../../packs/memory.toml"),
    ),
    (
        "github",
        &["@modelcontextprotocol/server-github", "mcp-server-github", "github-mcp-server"],
        include_str!("../../packs/github.toml"),
    ),
    (
        "playwright",
        &["@playwright/mcp", "playwright-mcp"],
        include_str!("../../packs/playwright.toml"),
    ),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Pack {
    /// Whether the server reads relative paths from the first folder that it serves.
    pub relative_to_served_folder: bool,
    /// Once loaded, these include the tools of every group.
    pub tools: BTreeMap<String, ToolEntry>,
    /// What holds for each tool that does not say otherwise.
    every_tool: ToolEntry,
    #[serde(rename = "group")]
    groups: Vec<Group>,
}

/// Tools that share a declaration.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    names: Vec<String>,
    each: ToolEntry,
    within: Option<Within>,
}

/// What a tool cannot reach out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Within {
    /// The repository that `owner` and `repo` name.
    Repository,
    /// The issue that `issue_number` names in it.
    Issue,
}

impl Pack {
    pub fn named(name: &str) -> Result<Self, Mistake> {
        match PACKS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some((.., text)) => Ok(Self::load(text)),
            None if name == "none" => Ok(Self::default()),
            None => {
                let known: Vec<_> = PACKS.iter().map(|(name, ..)| *name).chain(["none"]).collect();
                Err(Mistake::new(format!("there is no pack `{name}`"), suggest(name, &known)))
            }
        }
    }

    fn load(text: &str) -> Self {
        let mut pack: Self = toml::from_str(text).expect("bundled packs are tested");
        for group in &pack.groups {
            pack.tools.extend(group.names.iter().map(|name| (name.clone(), group.each.clone())));
        }
        pack.tools.values_mut().for_each(|tool| *tool = tool.over(&pack.every_tool));
        pack
    }

    /// Holds the pack's tools to `target`, which is `OWNER/REPO` or `OWNER/REPO#ISSUE`.
    ///
    /// A tool that could reach further is declared destructive, as is any that the pack does not
    /// know. Leaving them undeclared would let `[tools."*"]` declare them.
    pub fn confine(mut self, target: Option<&str>) -> Result<Self, Mistake> {
        let Some(target) = target else { return Ok(self) };
        if self.groups.iter().all(|group| group.within.is_none()) {
            let fix = r#"remove it, or add `pack = "github"` if this is GitHub's server"#;
            return Err(Mistake::new("only the github pack can confine a server", fix));
        }
        let bounds = bounds(target).ok_or_else(|| {
            let fix = r#"write "OWNER/REPO", or "OWNER/REPO#12" for one issue"#;
            Mistake::new(format!("`{target}` is neither a repository nor an issue"), fix)
        })?;
        let is_one_issue = bounds.args.contains_key(ISSUE);
        let stays = |within| within == Within::Issue || !is_one_issue;
        let inside = self.groups.iter().filter(|group| group.within.is_some_and(stays));
        let inside: Vec<_> = inside.flat_map(|group| &group.names).collect();
        let denied = ToolEntry { effect: Some(Effect::Destructive), ..ToolEntry::default() };
        for (name, tool) in &mut self.tools {
            *tool =
                bounds.over(&if inside.contains(&name) { tool.clone() } else { denied.over(tool) });
        }
        self.tools.insert("*".into(), bounds.over(&denied));
        Ok(self)
    }

    /// The name of the pack for the server that `command` starts.
    pub fn for_command(command: &[String]) -> Option<&'static str> {
        command.iter().find_map(|word| {
            let word = format!("/{}/", word.replace('\\', "/"));
            let runs = |program: &&str| {
                let Some((_, rest)) = word.split_once(&format!("/{program}")) else { return false };
                ["/", "@", ":", "==", ".exe/", ".cmd/"]
                    .iter()
                    .any(|ending| rest.starts_with(ending))
            };
            PACKS.iter().find(|(_, programs, _)| programs.iter().any(runs)).map(|pack| pack.0)
        })
    }
}

/// The rules that hold a call to `target`, which may also be the address of its page.
fn bounds(target: &str) -> Option<ToolEntry> {
    let target = target.trim().trim_start_matches("https://github.com/").trim_end_matches('/');
    let (repository, issue) = match target.split_once('#').or(target.split_once("/issues/")) {
        Some((repository, issue)) => (repository, Some(issue.parse::<u32>().ok()?)),
        None => (target, None),
    };
    let (owner, repo) = repository.trim_end_matches(".git").split_once('/')?;
    let required = ArgEntry { required: Some(true), ..ArgEntry::default() };
    let mut args = BTreeMap::new();
    for (arg, name) in [("owner", owner), ("repo", repo)] {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.trim_matches('.').is_empty() || !name.chars().all(is_plain) {
            return None;
        }
        // GitHub ignores letter case, and these are the two spellings that a model will have seen.
        let mut allow = vec![name.to_owned(), name.to_lowercase()];
        allow.dedup();
        args.insert(arg.into(), ArgEntry { allow: Some(allow), ..required.clone() });
    }
    if let Some(issue) = issue {
        args.insert(ISSUE.into(), ArgEntry { one_of: Some(vec![issue.into()]), ..required });
    }
    Some(ToolEntry { args, ..ToolEntry::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pack_declares_an_effect_for_each_tool() {
        for (name, ..) in PACKS {
            let tools = Pack::named(name).unwrap().tools;
            assert!(!tools.is_empty() && tools.values().all(|tool| tool.effect.is_some()));
        }
    }

    #[test]
    fn no_tool_is_declared_twice() {
        for (name, _, text) in PACKS {
            let written: Pack = toml::from_str(text).unwrap();
            let grouped: usize = written.groups.iter().map(|group| group.names.len()).sum();
            assert_eq!(Pack::load(text).tools.len(), written.tools.len() + grouped, "{name}");
        }
    }

    #[test]
    fn a_target_is_one_repository_or_one_issue() {
        let read = |target| bounds(target).map(|rules| format!("{:?}", rules.args));
        assert_eq!(read("https://github.com/acme/site.git").unwrap(), read("acme/site").unwrap());
        assert_eq!(read("https://github.com/acme/site/issues/12"), read("acme/site#12"));
        assert_ne!(read("acme/site#12"), read("acme/site"));
        for target in ["", "acme", "acme/*", "acme/..", "acme/site/x", "acme/site#", "acme/site#x"]
        {
            assert_eq!(read(target), None, "{target}");
        }
    }

    #[test]
    fn the_command_line_chooses_the_pack() {
        for (command, pack) in [
            ("npx -y @modelcontextprotocol/server-filesystem@latest .", Some("filesystem")),
            ("node /n/@modelcontextprotocol/server-filesystem/dist/index.js", Some("filesystem")),
            ("uvx mcp-server-git==2026.10.19 -r .", Some("git")),
            ("python -m mcp_server_git", Some("git")),
            ("docker run -i ghcr.io/github/github-mcp-server:v1", Some("github")),
            ("npx @playwright/mcp@latest", Some("playwright")),
            ("uvx mcp-server-gitlab", None),
            ("uvx camoufox-playwright-mcp", None),
        ] {
            let command: Vec<_> = command.split(' ').map(String::from).collect();
            assert_eq!(Pack::for_command(&command), pack, "{command:?}");
        }
    }
}
