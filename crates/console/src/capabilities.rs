//! The page of everything that can be turned off: tools, servers, providers and callers.

use std::collections::BTreeSet;

use jiff::Timestamp;
use parchin::Result;
use parchin::store::{OPERATOR_SCOPE, SessionFilter};
use parchin_core::policy::{Approval, Effect, PAGER};
use parchin_core::switch::{Switch, Target};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Console;

const MOST_UNDECLARED: usize = 2_000;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Capabilities {
    /// The declared tools, then some that have only been called.
    tools: Vec<ToolRow>,
    servers: Vec<ServerRow>,
    providers: Vec<Standing>,
    callers: Vec<CallerRow>,
}

/// Whether something is on.
#[derive(Serialize, JsonSchema)]
struct Standing {
    /// The switch that has turned it off.
    off: Option<Switch>,
    /// Whether that switch is its own, and not a wider one.
    own: bool,
    /// What to send to turn it off or on.
    switch: Target,
}

#[derive(Serialize, JsonSchema)]
struct ToolRow {
    #[serde(flatten)]
    declared: Option<Declared>,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Serialize, JsonSchema)]
struct Declared {
    effect: Effect,
    /// Null for a destructive tool that is always denied.
    approval: Option<Approval>,
    scope: String,
    /// Whether a read verifies it.
    read_back: bool,
}

#[derive(Serialize, JsonSchema)]
struct ServerRow {
    pack: Option<String>,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Serialize, JsonSchema)]
struct CallerRow {
    /// Those of its live tokens.
    scopes: BTreeSet<String>,
    #[serde(flatten)]
    standing: Standing,
}

impl Console {
    pub(crate) fn capabilities(&self) -> Result<Capabilities> {
        let (policy, switches) = (self.guard.policy(), self.store.switches()?);
        let standing = |target: Target, caller: &str, tool: &str| {
            let covers = |switch: &&Switch| switch.target.covers(caller, tool, &policy.servers);
            let own = switches.iter().find(|switch| switch.target.is(&target));
            let off = own.or_else(|| switches.iter().find(covers)).cloned();
            Standing { off, own: own.is_some(), switch: target }
        };
        let of_tool = |name: &str| standing(Target::Tool(name.into()), "", name);
        let declared: BTreeSet<_> =
            policy.tools().into_iter().map(|tool| tool.name.clone()).collect();
        let mut called = self.store.called_tools()?;
        called.retain(|name| !declared.contains(name) && name != PAGER);
        called.sort_by_key(|name| policy.tool(name).is_none());
        let names = declared.into_iter().chain(called.into_iter().take(MOST_UNDECLARED));
        let tools = names.map(|name| {
            let declared = policy.tool(&name).map(|tool| Declared {
                effect: tool.effect,
                approval: tool.approval,
                scope: tool.scope.as_ref().unwrap_or(&name).clone(),
                read_back: policy.verify.contains_key(&name),
            });
            ToolRow { declared, standing: of_tool(&name) }
        });
        let servers = policy.servers.iter().map(|server| ServerRow {
            pack: server.pack.clone(),
            standing: standing(Target::Server(server.name.clone()), "", &server.policy_name("")),
        });
        let providers = policy.providers.keys().map(|name| of_tool(&format!("model.{name}")));

        let mut tokens = self.store.tokens()?;
        let now = Timestamp::now();
        tokens.retain(|t| !t.revoked && t.expires > now && t.scopes != [OPERATOR_SCOPE]);
        let seen = self.store.count_sessions(&SessionFilter::default())?.callers;
        let callers: BTreeSet<_> = tokens.iter().map(|t| t.caller.clone()).chain(seen).collect();
        let callers = callers.into_iter().map(|name| {
            let held = tokens.iter().filter(|token| token.caller == name);
            let mut standing = standing(Target::Caller(name.clone()), &name, "");
            // A switch on tools says nothing about a caller.
            standing.off.take_if(|off| !matches!(off.target, Target::Caller(_) | Target::All));
            CallerRow { scopes: held.flat_map(|token| token.scopes.clone()).collect(), standing }
        });
        Ok(Capabilities {
            tools: tools.collect(),
            servers: servers.collect(),
            providers: providers.collect(),
            callers: callers.collect(),
        })
    }
}
