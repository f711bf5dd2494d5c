//! VS Code. Only its MCP servers are guarded.

use super::{Hooks, Host, Names};
use crate::configs::{Config, ConfigRoots};

pub struct VsCode;

impl Host for VsCode {
    fn names(&self) -> Names {
        Names {
            id: "vscode",
            aliases: &["vs-code"],
            title: "VS Code",
            install_record: "VsCode.json",
        }
    }

    fn configs(&self, roots: &ConfigRoots) -> Vec<Config> {
        vec![
            Config {
                is_borrowed: true,
                ..Config::project(roots.project.join(".mcp.json"), &["mcpServers"])
            },
            Config::project(roots.project.join(".vscode/mcp.json"), &["servers"]),
            Config::user(roots.home.join(".copilot/mcp-config.json"), &["mcpServers"]),
            Config::user(roots.settings.join("Code/User/mcp.json"), &["servers"]),
        ]
    }

    fn hooks(&self) -> Option<&'static Hooks> {
        None
    }
}
