//! A tool's name in the policy, from any of the ways in which clients spell it.
//!
//! The policy calls the tool `read` of the server `fs` `fs.read`. The gateway offers it as `fs__read`,
//! and a coding agent calls it `mcp__fs__read`, or `mcp__parchin__fs__read` if it is configured with
//! the gateway as one server.

use crate::Policy;

const MCP: &str = "mcp__";
const THROUGH_GATEWAY: &str = "mcp__parchin__";

/// The server and its own name for the tool, if `name` is a coding agent's name for an MCP tool.
pub fn split_mcp(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(MCP)?.split_once("__")
}

/// Whether the tool that the policy would call `name` is no server's.
pub fn is_hosts_own(name: &str) -> bool {
    !name.contains(['.', '/']) && !name.starts_with(MCP)
}

/// `name` with its server before a dot. No other server's name than the gateway's is dropped, or
/// any server's tool could pass for a trusted one.
pub fn dotted(name: &str) -> String {
    let rest = name.strip_prefix(THROUGH_GATEWAY).or(name.strip_prefix(MCP));
    rest.unwrap_or(name).replacen("__", ".", 1)
}

/// The form in which two names are compared by whatever forbids a tool, which errs on the wide side.
pub fn folded(name: &str) -> String {
    dotted(&name.trim().to_lowercase()).replace("__", ".")
}

impl Policy {
    /// The policy's name for the tool that a model or a host calls `name`.
    pub fn name_of(&self, name: &str) -> String {
        let is_named = |name: &str| self.tool(name).is_some_and(|tool| tool.name != "*");
        let dotted = dotted(name);
        if dotted == name || is_named(name) {
            return name.into();
        }
        let (server, own) = dotted.split_once('.').unwrap_or_default();
        // Codex spells a dash in a server's name as an underscore.
        let dashed = format!("{}.{own}", server.replace('_', "-"));
        let is_a_server = self.servers.iter().any(|it| it.prefix && it.name == server);
        match (is_named(&dotted), is_named(&dashed)) {
            (false, true) => dashed,
            (false, false) if !name.starts_with(MCP) && !is_a_server => name.into(),
            _ => dotted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_leads_to_one_name() {
        let text = "version = 1\nservers.db.command = ['db']\n[tools]\n'fs.read'.effect = 'read'\n\
                    'my-fs.*'.effect = 'read'\nto__do.effect = 'read'\n'*'.effect = 'write'";
        let policy = Policy::parse(text, Default::default(), None).unwrap();
        for (spelled, name) in [
            ("fs__read", "fs.read"),
            ("mcp__fs__read", "fs.read"),
            ("mcp__parchin__fs__read", "fs.read"),
            ("mcp__other__fs__read", "other.fs__read"),
            ("mcp__my_fs__list", "my-fs.list"),
            ("db__query", "db.query"),
            ("to__do", "to__do"),
            ("my__function", "my__function"),
            ("Bash", "Bash"),
        ] {
            assert_eq!(policy.name_of(spelled), name);
        }
    }
}
