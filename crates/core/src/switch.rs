//! Kill switches: what an operator has turned off, whatever the policy says.
//!
//! A switch is set in a hurry, so it errs on the wide side: letter case does not matter, a tool may
//! be spelled as clients spell it, and a name also covers the names beneath it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::Server;
use crate::tool_name::{ToolPattern, folded};
use crate::{Decision, GateId, Wildcard, visible};

/// Something that is turned off.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Switch {
    /// What.
    #[serde(flatten)]
    pub target: Target,
    /// Why. The model is told.
    pub reason: String,
    /// Who turned it off.
    pub author: String,
    /// When.
    pub at: Timestamp,
}

/// What a switch can turn off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "target", content = "name", rename_all = "lowercase")]
pub enum Target {
    /// Every call and every model request.
    All,
    /// The tools that match a pattern. A provider's model requests are the tool `model.PROVIDER`.
    Tool(String),
    /// Everything of one MCP server.
    Server(String),
    /// Everything that one caller sends.
    Caller(String),
}

impl Target {
    /// Whether it covers `caller`'s use of `tool`, under a policy with these `servers`.
    pub fn covers(&self, caller: &str, tool: &str, servers: &[Server]) -> bool {
        let folded_tool = folded(tool);
        let is_under =
            |name: &str| Wildcard::new(format!("{}.*", folded(name))).matches(&folded_tool);
        match self {
            Self::All => true,
            Self::Caller(name) => name.eq_ignore_ascii_case(caller),
            Self::Tool(name) => ToolPattern::new(name).covers(tool),
            // A bare name does not say whose it is, so it may be this server's.
            Self::Server(name) => {
                let is_bare = |s: &Server| !s.prefix && s.name.eq_ignore_ascii_case(name);
                let is_anothers = servers.iter().any(|s| s.prefix && is_under(&s.name));
                is_under(name) || (servers.iter().any(is_bare) && !is_anothers)
            }
        }
    }

    /// Whether `other` is the same target, however it is spelled.
    pub fn is(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.name().map(folded) == other.name().map(folded)
    }

    /// The tool, server or caller.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::All => None,
            Self::Tool(name) | Self::Server(name) | Self::Caller(name) => Some(name),
        }
    }
}

impl Switch {
    /// What the model is told.
    pub fn refusal(&self) -> Decision {
        let why = match self.reason.trim_end_matches('.') {
            "" => String::new(),
            reason => format!(" ({})", visible::excerpt(reason)),
        };
        let target = &self.target;
        let reason =
            format!("an operator has disabled {target}{why}. Do not work around it; tell the user");
        Decision::deny(reason).by_gate(GateId::Kill)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self {
            Self::All => return f.write_str("everything"),
            Self::Tool(_) => "tool",
            Self::Server(_) => "server",
            Self::Caller(_) => "caller",
        };
        write!(f, "the {kind} `{}`", visible::excerpt(self.name().unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    #[test]
    fn a_switch_covers_every_spelling_and_nothing_beside() {
        let text = "version = 1\nservers.fs.command = ['a']\n\
                    servers.bare = { command = ['b'], prefix = false }";
        let servers = Policy::parse(text, Default::default(), None).unwrap().servers;
        let (tool, server) = (|s: &str| Target::Tool(s.into()), |s: &str| Target::Server(s.into()));
        for (target, name, expected) in [
            (tool("fs__write"), "fs.write", true),
            (tool("fs.write"), "mcp__fs__write", true),
            (tool("bash"), "Bash", true),
            (tool("*.write*"), "fs.write_file", true),
            (tool("fs"), "fs.write", true),
            (tool("fs.write"), "fs.write_file", false),
            (server("fs"), "fs.resources/read", true),
            (server("fs"), "fs2.read", false),
            (server("fs"), "read", false),
            (server("bare"), "read", true),
            (server("bare"), "fs.read", false),
            (Target::Caller("CI".into()), "read", true),
            (Target::Caller("c".into()), "read", false),
        ] {
            assert_eq!(target.covers("ci", name, &servers), expected, "{target} on {name}");
        }
    }
}
