//! An MCP server that the policy names, and how its tools are named.

use std::collections::BTreeMap;

use super::error::Mistake;
use super::file::ServerEntry;
use super::pack::Pack;
use super::remote::Remote;

/// An MCP server behind the gateway.
#[derive(Clone, Debug)]
pub struct Server {
    /// Its name in the policy.
    pub name: String,
    /// The program and its arguments. Empty if it is remote.
    pub command: Vec<String>,
    /// How to reach it, if it has a URL.
    pub remote: Option<Remote>,
    /// Environment variables to set.
    pub env: BTreeMap<String, String>,
    /// Names of our own environment variables to pass on.
    pub pass_env: Vec<String>,
    /// Whether its tools' names start with its own.
    pub prefix: bool,
    /// Whether it was named on the command line, and so starts in the working folder.
    pub from_command_line: bool,
    /// Its own sandbox settings, if it runs in one.
    pub sandbox: Option<super::Sandbox>,
    /// The pack that declares its tools.
    pub pack: Option<String>,
    /// Whether it reads relative paths from the first folder that it serves.
    pub relative_to_served_folder: bool,
}

impl Server {
    pub(super) fn new(name: &str, entry: ServerEntry) -> Result<(Self, Pack), Mistake> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !name.chars().all(is_plain) || format!("_{name}_").contains("__") || name == "parchin" {
            return Err(Mistake::new(
                format!("`{name}` cannot be the start of a tool's name"),
                "use letters, digits, `-` and single `_` inside, and not `parchin`",
            ));
        }
        let remote = Remote::new(&entry)?;
        if entry.command.is_empty() && remote.is_none() {
            return Err(Mistake::new(
                format!("the server `{name}` has no command and no URL"),
                r#"add `command = ["program", "argument"]`, or `url = "https://…"`"#,
            ));
        }
        let pack_name = entry.pack.or_else(|| Pack::for_command(&entry.command).map(String::from));
        let pack = Pack::named(pack_name.as_deref().unwrap_or("none"));
        let pack = pack.map_err(|mistake| mistake.under(&["pack"]))?;
        let pack = pack.confine(entry.confine.as_deref()).map_err(|m| m.under(&["confine"]))?;
        let server = Self {
            name: name.into(),
            command: entry.command,
            remote,
            env: entry.env,
            pass_env: entry.pass_env,
            prefix: entry.prefix.unwrap_or(true),
            from_command_line: false,
            sandbox: super::sandbox::ServerSandbox::checked(entry.sandbox)?,
            pack: pack_name.filter(|name| name != "none"),
            relative_to_served_folder: pack.relative_to_served_folder,
        };
        Ok((server, pack))
    }

    /// Its command line, or its URL without the query, which may hold a secret.
    pub fn location(&self) -> String {
        let url = self.remote.as_ref().map(|remote| remote.url[..url::Position::AfterPath].into());
        url.unwrap_or_else(|| self.command.join(" "))
    }

    /// What the policy calls this server's tool `name`.
    pub fn policy_name(&self, name: &str) -> String {
        if self.prefix { format!("{}.{name}", self.name) } else { name.into() }
    }

    fn is_prefixed_on_wire(&self) -> bool {
        self.prefix && !self.from_command_line
    }

    /// What clients call this server's tool or prompt `name`.
    pub fn wire_name(&self, name: &str) -> String {
        if self.is_prefixed_on_wire() { format!("{}__{name}", self.name) } else { name.into() }
    }

    /// The server's own name for `wire_name`, if that could be one of its tools or prompts.
    pub fn own_name<'a>(&self, wire_name: &'a str) -> Option<&'a str> {
        match self.is_prefixed_on_wire() {
            true => wire_name.strip_prefix(&self.name)?.strip_prefix("__"),
            false => Some(wire_name),
        }
    }
}
