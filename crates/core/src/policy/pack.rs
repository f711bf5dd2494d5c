//! Reviewed tool declarations for well-known MCP servers, built into the program.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::error::{Mistake, suggest};
use super::file::ToolEntry;

/// Each pack's name, the packages and programs that it was reviewed for, and its text.
const PACKS: &[(&str, &[&str], &str)] = &[
    (
        "filesystem",
        &["@modelcontextprotocol/server-filesystem", "mcp-server-filesystem"],
        include_str!("../../packs/filesystem.toml"),
    ),
    ("git", &["mcp-server-git", "mcp_server_git"], include_str!("../../packs/git.toml")),
];

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pack {
    /// Whether the server reads relative paths from the first folder that it serves.
    #[serde(default)]
    pub relative_to_served_folder: bool,
    pub tools: BTreeMap<String, ToolEntry>,
}

impl Pack {
    pub fn named(name: &str) -> Result<Self, Mistake> {
        match PACKS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some((.., text)) => Ok(toml::from_str(text).expect("bundled packs are tested")),
            None if name == "none" => Ok(Self::default()),
            None => {
                let known: Vec<_> = PACKS.iter().map(|(name, ..)| *name).chain(["none"]).collect();
                Err(Mistake::new(format!("there is no pack `{name}`"), suggest(name, &known)))
            }
        }
    }

    /// The name of the pack for the server that `command` starts.
    pub fn for_command(command: &[String]) -> Option<&'static str> {
        command.iter().find_map(|word| {
            let word = format!("/{}/", word.replace('\\', "/"));
            let runs = |program: &&str| {
                let Some((_, rest)) = word.split_once(&format!("/{program}")) else { return false };
                ["/", "@", "==", ".exe/", ".cmd/"].iter().any(|ending| rest.starts_with(ending))
            };
            PACKS.iter().find(|(_, programs, _)| programs.iter().any(runs)).map(|pack| pack.0)
        })
    }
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
    fn the_command_line_chooses_the_pack() {
        for (command, pack) in [
            ("npx -y @modelcontextprotocol/server-filesystem@latest .", Some("filesystem")),
            ("node /n/@modelcontextprotocol/server-filesystem/dist/index.js", Some("filesystem")),
            ("uvx mcp-server-git==2026.10.19 -r .", Some("git")),
            ("python -m mcp_server_git", Some("git")),
            ("uvx mcp-server-github", None),
        ] {
            let command: Vec<_> = command.split(' ').map(String::from).collect();
            assert_eq!(Pack::for_command(&command), pack, "{command:?}");
        }
    }
}
