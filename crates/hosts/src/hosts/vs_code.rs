//! VS Code. Only its MCP servers are guarded.

use super::Host;
use crate::configs::Config;

pub const HOST: Host = Host {
    id: "vscode",
    aliases: &["vs-code"],
    title: "VS Code",
    install_record: "VsCode.json",
    configs: |roots| {
        vec![
            Config {
                is_borrowed: true,
                ..Config::project(roots.project.join(".mcp.json"), &["mcpServers"])
            },
            Config::project(roots.project.join(".vscode/mcp.json"), &["servers"]),
            Config::user(roots.home.join(".copilot/mcp-config.json"), &["mcpServers"]),
            Config::user(roots.settings.join("Code/User/mcp.json"), &["servers"]),
        ]
    },
    hooks: None,
};
