//! A tool's name in the policy, from any of the ways in which clients spell it.
//!
//! The policy calls the tool `read` of the server `fs` `fs.read`. The gateway offers it as `fs__read`,
//! and a coding agent calls it `mcp__fs__read`, or `mcp__parchin__fs__read` if it is configured with
//! the gateway as one server.

use crate::{Policy, Wildcard};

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

/// Like [`dotted`], for a pattern, in which `mcp__fs` and `mcp__*` stand for servers' tools.
pub fn dotted_pattern(pattern: &str) -> String {
    match dotted(pattern) {
        server if pattern.starts_with(MCP) && !server.contains('.') => server + ".*",
        pattern => pattern,
    }
}

/// The form in which two names are compared by whatever forbids a tool, which errs on the wide side.
pub fn folded(name: &str) -> String {
    dotted(&name.trim().to_lowercase()).replace("__", ".").replace('-', "_")
}

/// The tools that a person means by a name or a wildcard, when they forbid or look for some.
///
/// Letter case does not matter, a tool may be spelled as clients spell it, and a name also covers the
/// names beneath it, as `fs` does `fs.read`.
#[derive(Clone, Debug)]
pub struct ToolPattern {
    itself: Wildcard,
    beneath: Wildcard,
}

impl ToolPattern {
    /// Every string is a valid pattern.
    pub fn new(pattern: &str) -> Self {
        let pattern = folded(pattern);
        Self { beneath: Wildcard::new(format!("{pattern}.*")), itself: Wildcard::new(pattern) }
    }

    /// Whether it covers `tool`.
    pub fn covers(&self, tool: &str) -> bool {
        let is_its_request = |request| self.itself.matches(&folded(request));
        let name = folded(tool);
        self.itself.matches(&name)
            || self.beneath.matches(&name)
            || crate::policy::request_in(tool).is_some_and(is_its_request)
    }

    /// Whether it covers some tool whose folded name matches `names`.
    pub(crate) fn overlaps(&self, names: &Wildcard) -> bool {
        let is_its_request = |(_, own): (&str, &str)| own.contains('/') && self.itself.matches(own);
        self.itself.overlaps(names)
            || self.beneath.overlaps(names)
            || names.as_str().split_once('.').is_some_and(is_its_request)
    }
}

impl Policy {
    /// The policy's name for the tool that a person calls `name`, in any letter case too.
    pub fn meant_by(&self, name: &str) -> String {
        let (name, wanted) = (self.name_of(name.trim()), folded(name));
        if self.has_named(&name) {
            return name;
        }
        let named = self.tools().into_iter().map(|it| &it.name).find(|it| folded(it) == wanted);
        let lower = || Some(self.name_of(&name.to_lowercase()));
        let lower = || lower().filter(|it| self.tool(&name).is_none() && self.tool(it).is_some());
        named.cloned().or_else(lower).unwrap_or_else(|| name.clone())
    }

    /// The policy's name for the tool that a model or a host calls `name`.
    pub fn name_of(&self, name: &str) -> String {
        let is_named = |name: &str| self.tool(name).is_some_and(|tool| tool.name != "*");
        let dotted = dotted(name);
        let has_server = name.split("__").next().is_some_and(|start| start.contains('.'));
        let is_own = || !name.starts_with(MCP) && is_named(name) && !self.has_named(&dotted);
        if dotted == name || has_server || self.has_named(name) || is_own() {
            return name.into();
        }
        let (server, own) = dotted.split_once('.').unwrap_or_default();
        // Codex spells a dash in a server's name as an underscore.
        let dashed = format!("{}.{own}", server.replace('_', "-"));
        let is_a_server = self.servers.iter().any(|it| it.prefix && it.name == server);
        match (is_named(&dotted), is_named(&dashed)) {
            (false, true) => dashed,
            (false, false) if is_named(name) || !(name.starts_with(MCP) || is_a_server) => {
                name.into()
            }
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
