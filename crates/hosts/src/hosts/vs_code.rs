//! VS Code. An install guards only its MCP servers.

use super::Host;
use crate::configs::Config;
use crate::hook::event::Event;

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

/// With `chat.useClaudeHooks`, VS Code runs Claude Code's hooks. It speaks their protocol, but has its
/// own name for the shell, and lets no hook replace that tool's output.
pub fn adapt(event: Event) -> Event {
    match event.tool_name.as_deref() {
        Some("run_in_terminal") => {
            Event { tool_name: Some("Bash".into()), keeps_result: true, ..event }
        }
        _ => event,
    }
}
