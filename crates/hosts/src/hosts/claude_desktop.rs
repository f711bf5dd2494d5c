//! Claude Desktop. Only its MCP servers are guarded.

use super::{Hooks, Host, Names};
use crate::configs::{Config, ConfigRoots};

pub struct ClaudeDesktop;

impl Host for ClaudeDesktop {
    fn names(&self) -> Names {
        Names {
            id: "claude-desktop",
            aliases: &[],
            title: "Claude Desktop",
            install_record: "ClaudeDesktop.json",
        }
    }

    fn configs(&self, roots: &ConfigRoots) -> Vec<Config> {
        vec![Config::user(
            roots.settings.join("Claude/claude_desktop_config.json"),
            &["mcpServers"],
        )]
    }

    fn hooks(&self) -> Option<&'static Hooks> {
        None
    }
}
