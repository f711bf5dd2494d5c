//! Claude Desktop. Only its MCP servers are guarded.

use super::Host;
use crate::configs::Config;

pub const HOST: Host = Host {
    id: "claude-desktop",
    aliases: &[],
    title: "Claude Desktop",
    install_record: "ClaudeDesktop.json",
    configs: |roots| {
        vec![Config::user(
            roots.settings.join("Claude/claude_desktop_config.json"),
            &["mcpServers"],
        )]
    },
    hooks: None,
};
