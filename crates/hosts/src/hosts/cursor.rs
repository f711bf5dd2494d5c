//! Cursor. Only its MCP servers are guarded.

use super::Host;
use crate::configs::Config;

pub const HOST: Host = Host {
    id: "cursor",
    aliases: &[],
    title: "Cursor",
    install_record: "Cursor.json",
    configs: |roots| {
        vec![
            Config::project(roots.project.join(".cursor/mcp.json"), &["mcpServers"]),
            Config::user(roots.home.join(".cursor/mcp.json"), &["mcpServers"]),
        ]
    },
    hooks: None,
};
