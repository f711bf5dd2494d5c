//! Agent clients: where each keeps its MCP servers, and what it has there.
//!
//! This module only reads, and starts nothing. An [`Entry`] is a server as its client has it,
//! secrets included, so it can be neither printed nor serialised. [`Entry::resolve`] separates what
//! may be written down from what may not.

mod entry;
mod resolve;
mod secrets;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use entry::{Entry, MAX_BYTES, is_toml, parse_text};
pub use resolve::Resolved;
use serde::Serialize;

/// A program that runs an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    Codex,
    ClaudeCode,
    Cursor,
    #[value(name = "vscode", alias = "vs-code")]
    #[serde(rename = "vscode")]
    VsCode,
    ClaudeDesktop,
}

/// Who wrote a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Anyone who could write to the project, such as the author of a cloned repository.
    Project,
    /// The user.
    User,
}

/// One table of servers in one of a client's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Config {
    pub client: Client,
    pub level: Level,
    /// TOML if that is its extension, and otherwise JSON with comments.
    pub file: PathBuf,
    /// The keys that lead to the table.
    #[serde(skip)]
    pub key: Vec<String>,
}

/// The folders in which clients keep their configs.
#[derive(Clone, Debug)]
pub struct Places {
    pub project: PathBuf,
    pub home: PathBuf,
    /// The platform's folder for applications' settings.
    pub settings: PathBuf,
    /// `$CODEX_HOME`, or `~/.codex`.
    pub codex: PathBuf,
    /// `$CLAUDE_CONFIG_DIR`, which replaces `~/.claude` and also holds `.claude.json`.
    pub claude: Option<PathBuf>,
}

impl Places {
    /// The current user's folders, for work in `project`.
    pub fn find(project: &Path) -> Result<Self> {
        let named = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let home = dirs::home_dir().context("cannot find your home folder; set HOME")?;
        Ok(Self {
            project: project.into(),
            settings: dirs::config_dir().unwrap_or_else(|| home.join(".config")),
            codex: named("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            claude: named("CLAUDE_CONFIG_DIR"),
            home,
        })
    }
}

impl Client {
    pub const ALL: [Self; 5] =
        [Self::Codex, Self::ClaudeCode, Self::Cursor, Self::VsCode, Self::ClaudeDesktop];

    /// Its name as its makers write it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::ClaudeDesktop => "Claude Desktop",
        }
    }

    /// Everywhere that it looks for servers, whether or not the file exists. Where two name the
    /// same server, the earlier one wins.
    pub fn configs(self, places: &Places) -> Vec<Config> {
        use Level::{Project, User};
        const SERVERS: &[&str] = &["mcpServers"];
        let Places { project, home, settings, codex, claude } = places;
        let at = |level, folder: &Path, file: &str, key: &[&str]| Config {
            client: self,
            level,
            file: folder.join(file),
            key: key.iter().map(|key| (*key).into()).collect(),
        };
        match self {
            Self::Codex => vec![
                at(Project, project, ".codex/config.toml", &["mcp_servers"]),
                at(User, codex, "config.toml", &["mcp_servers"]),
            ],
            Self::ClaudeCode => {
                let (folder, name) = (claude.as_ref().unwrap_or(home), project.to_string_lossy());
                vec![
                    at(User, folder, ".claude.json", &["projects", &name, "mcpServers"]),
                    at(Project, project, ".mcp.json", SERVERS),
                    at(User, folder, ".claude.json", SERVERS),
                ]
            }
            Self::Cursor => vec![
                at(Project, project, ".cursor/mcp.json", SERVERS),
                at(User, home, ".cursor/mcp.json", SERVERS),
            ],
            Self::VsCode => vec![
                at(Project, project, ".mcp.json", SERVERS),
                at(Project, project, ".vscode/mcp.json", &["servers"]),
                at(User, home, ".copilot/mcp-config.json", SERVERS),
                at(User, settings, "Code/User/mcp.json", &["servers"]),
            ],
            Self::ClaudeDesktop => {
                vec![at(User, settings, "Claude/claude_desktop_config.json", SERVERS)]
            }
        }
    }
}

/// The servers that `clients` have, and what kept any from being read. A table that two clients
/// share is read once.
pub fn servers(clients: &[Client], places: &Places) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut problems) = (Vec::<Entry>::new(), Vec::new());
    let mut read = Vec::new();
    for config in clients.iter().flat_map(|client| client.configs(places)) {
        let table = (config.file.clone(), config.key.clone());
        if read.contains(&table) {
            continue;
        }
        read.push(table);
        for entry in config.entries() {
            match entry {
                Ok(entry) => entries.push(entry),
                Err(problem) if problems.contains(&problem) => {}
                Err(problem) => problems.push(problem),
            }
        }
    }
    (entries, problems)
}
