//! Cursor. Only its MCP servers are guarded.

use super::{Hooks, Host, Names};
use crate::configs::{Config, ConfigRoots};

pub struct Cursor;

impl Host for Cursor {
    fn names(&self) -> Names {
        Names { id: "cursor", aliases: &[], title: "Cursor", install_record: "Cursor.json" }
    }

    fn configs(&self, roots: &ConfigRoots) -> Vec<Config> {
        vec![
            Config::project(roots.project.join(".cursor/mcp.json"), &["mcpServers"]),
            Config::user(roots.home.join(".cursor/mcp.json"), &["mcpServers"]),
        ]
    }

    fn hooks(&self) -> Option<&'static Hooks> {
        None
    }
}
