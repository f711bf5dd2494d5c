//! The policy: which tools exist, what each may be given, and how much a session may read.
//!
//! [`Policy::parse`] does all the checking, so a policy that loads cannot fail while it is judging
//! a call. Whatever it does not declare is denied.

mod arg;
mod coding;
mod deny;
mod detect;
mod error;
mod file;
mod flow;
mod models;
mod operations;
mod pack;
mod pattern;
mod proposal;
mod remote;
mod sandbox;
mod server;
mod tool;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

pub(crate) use arg::List;
pub use arg::{ArgRule, Kind};
pub(crate) use coding::{Edits, Unknown};
use deny::DenyPatterns;
pub use detect::{Detect, JudgeEntry, OnnxEntry};
use error::Mistake;
pub use error::PolicyError;
pub use file::{Approval, Approvals, Effect, OnInjection, Session};
use file::{PolicyFile, ServerEntry, ToolEntry};
pub use flow::{Flow, FlowSettings, ToolFlow};
pub use models::{Daily, Provider, ToolCalls, Traces};
pub use operations::{Example, ReadBack, Topic, Webhook, without_secrets};
pub use pattern::normalise;
pub(crate) use proposal::ValueType;
pub use proposal::{AskAt, Proposals};
pub use remote::{Algorithm, Auth, OAuth, Remote, is_scope};
pub use sandbox::{SHELL, Sandbox, SandboxBackend};
pub use server::Server;
pub(crate) use tool::is_same_name;
pub use tool::{Slot, Tool};

use crate::Wildcard;

/// The policy in force when there is no other. It declares no tool of its own.
pub const BUILT_IN: &str = "version = 1\n";

/// The built-in tool that pages a cut result. It needs no declaration and no scope, because it shows
/// only what an allowed call has already returned.
pub const PAGER: &str = "parchin.more";

/// MCP requests that are declared like tools, and that no wildcard covers.
pub const REQUESTS: [&str; 4] =
    ["resources/read", "prompts/get", "sampling/createMessage", "elicitation/create"];

/// A checked policy, ready to judge calls.
#[derive(Debug)]
pub struct Policy {
    /// Limits on one session.
    pub session: Session,
    /// How long approvals take.
    pub approvals: Approvals,
    /// How structured proposals are judged and logged.
    pub proposals: Proposals,
    /// Limits on one caller's model requests in a day.
    pub daily: Daily,
    /// The model APIs behind the proxy, by name.
    pub providers: BTreeMap<String, Provider>,
    /// What models cost.
    pub prices: crate::money::Prices,
    /// Where spans go.
    pub traces: Traces,
    /// What is added to the built-in detector.
    pub detect: Detect,
    /// How `parchin exec` and the shell tool are confined.
    pub sandbox: Sandbox,
    /// The MCP servers behind the gateway.
    pub servers: Vec<Server>,
    /// The identity provider whose tokens `/mcp` accepts.
    pub auth: Option<Auth>,
    /// Where its relative paths start.
    pub folders: Folders,
    /// Its part in flow control.
    pub flow: Flow,
    /// Calls with the verdicts that they must get.
    pub examples: Vec<Example>,
    /// Reads that verify a write, by the write's name.
    pub verify: BTreeMap<String, ReadBack>,
    /// Addresses to tell of events.
    pub webhooks: Vec<Webhook>,
    pub(crate) coding: coding::Coding,
    pub(crate) scopes: Option<Vec<Wildcard>>,
    pub(crate) deny: DenyPatterns,
    named: HashMap<String, Tool>,
    /// The most specific first.
    wildcards: Vec<(Wildcard, Tool)>,
}

/// The folders that paths in a policy start from, with their links resolved.
#[derive(Clone, Debug, Default)]
pub struct Folders {
    /// For relative paths.
    pub policy: PathBuf,
    /// For paths that start with `~`.
    pub home: Option<PathBuf>,
}

/// A server that is named on the command line. Its tools keep their bare names.
#[derive(Clone, Debug, Default)]
pub struct ExtraServer {
    /// The server of the policy that it stands for. It is then the only one.
    pub name: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Names of environment variables to pass on to it.
    pub pass_env: Vec<String>,
}

impl Policy {
    /// Reads and checks a policy.
    pub fn parse(
        text: &str,
        folders: Folders,
        extra: Option<&ExtraServer>,
    ) -> Result<Self, PolicyError> {
        let file = toml::from_str(text).map_err(|error| PolicyError::from_toml(text, &error))?;
        let policy = Self::compile(file, folders, extra).and_then(Self::with_operations_checked);
        policy.map_err(|mistake| mistake.locate(text))
    }

    /// The JSON Schema of a policy file, for editors.
    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(PolicyFile).to_value()
    }

    /// The declaration that covers the tool `name`.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        if let Some(tool) = self.named.get(name) {
            return Some(tool);
        }
        match request_in(name) {
            Some(request) => self.named.get(request),
            None => self.wildcards.iter().find(|(names, _)| names.matches(name)).map(|w| &w.1),
        }
    }

    /// Every declaration, by name.
    pub fn tools(&self) -> Vec<&Tool> {
        let mut tools: Vec<_> = self.named.values().filter(|tool| tool.name != PAGER).collect();
        tools.sort_by_key(|tool| &tool.name);
        tools.extend(self.wildcards.iter().map(|(_, tool)| tool));
        tools
    }

    fn compile(
        mut file: PolicyFile,
        folders: Folders,
        extra: Option<&ExtraServer>,
    ) -> Result<Self, Mistake> {
        if file.version != 1 {
            let cause = format!("this parchin reads version 1, not {}", file.version);
            return Err(
                Mistake::new(cause, "upgrade parchin, or write `version = 1`").under(&["version"])
            );
        }
        let coding = coding::Coding::new(file.coding, &mut file.tools, &folders)?;
        let (servers, mut packed) = servers(std::mem::take(&mut file.servers), extra)?;
        packed.insert(PAGER.into(), ToolEntry { effect: Some(Effect::Read), ..Default::default() });
        let (mut named, mut wildcards) = (HashMap::new(), Vec::new());
        for (name, entry) in merge(file.tools, packed) {
            let tool =
                Tool::new(&name, &entry, &folders).map_err(|m| m.under(&["tools", &name]))?;
            match name.contains('*') {
                true => wildcards.push((Wildcard::new(name), tool)),
                false => drop(named.insert(name, tool)),
            }
        }
        wildcards.sort_by_key(|(_, tool)| std::cmp::Reverse(tool.name.len()));
        let tools = named.values().chain(wildcards.iter().map(|(_, tool)| tool));
        let flow =
            Flow::new(file.flow, file.objects, [&file.allow, &file.public], tools, &folders)?;
        Ok(Self {
            scopes: file.session.scopes.as_ref().map(|all| all.iter().map(Wildcard::new).collect()),
            session: file.session,
            approvals: file.approvals,
            proposals: file.proposals,
            flow,
            coding,
            daily: file.daily,
            providers: models::providers(file.providers)?,
            prices: file.prices,
            traces: file.traces.checked()?,
            detect: file.detect.checked()?,
            sandbox: file.sandbox.checked()?,
            examples: file.examples,
            verify: file.verify,
            webhooks: file.webhooks,
            deny: DenyPatterns::new(file.deny)?,
            servers,
            auth: file.auth.map(Auth::checked).transpose()?,
            folders,
            named,
            wildcards,
        })
    }
}

/// The request that `name` declares, alone or for one server as in `fs.resources/read`.
pub(crate) fn request_in(name: &str) -> Option<&'static str> {
    let bare = name.split_once('.').map_or(name, |(_, bare)| bare);
    REQUESTS.into_iter().find(|request| *request == bare)
}

type Entries = BTreeMap<String, ToolEntry>;

/// The servers, and the tools that their packs declare.
fn servers(
    entries: BTreeMap<String, ServerEntry>,
    extra: Option<&ExtraServer>,
) -> Result<(Vec<Server>, Entries), Mistake> {
    let mut servers = Vec::new();
    if let Some(ExtraServer { name: Some(name), command, pass_env }) = extra.cloned() {
        let known = entries.get(&name).cloned().unwrap_or_default();
        let pass_env = [pass_env, known.pass_env.clone()].concat();
        let (server, pack) = Server::new(&name, ServerEntry { command, pass_env, ..known })?;
        let tools = pack.tools.into_iter().map(|(name, tool)| (server.policy_name(&name), tool));
        let packed = tools.collect();
        return Ok((vec![Server { from_command_line: true, ..server }], packed));
    }
    for (name, entry) in entries {
        servers.push(Server::new(&name, entry).map_err(|m| m.under(&["servers", &name]))?);
    }
    if let Some(ExtraServer { command, pass_env, .. }) = extra.cloned() {
        let entry = ServerEntry { command, pass_env, prefix: Some(false), ..Default::default() };
        let (server, pack) = Server::new("server", entry)?;
        servers.push((Server { from_command_line: true, ..server }, pack));
    }
    let mut packed = Entries::new();
    for (server, pack) in &servers {
        packed.extend(pack.tools.iter().map(|(name, t)| (server.policy_name(name), t.clone())));
    }
    Ok((servers.into_iter().map(|(server, _)| server).collect(), packed))
}

/// Lays the user's entries over the packs': first a wildcard, then the tool's own name. `"*"` is
/// only for tools that nothing else names.
fn merge(mut written: Entries, packed: Entries) -> Entries {
    let mut wildcards: Vec<_> = written
        .iter()
        .filter(|(name, _)| name.contains('*') && *name != "*")
        .map(|(name, entry)| (Wildcard::new(name), entry.clone()))
        .collect();
    wildcards.sort_by_key(|(names, _)| names.as_str().len());
    for (name, mut entry) in packed {
        for (names, wider) in &wildcards {
            if names.matches(&name) && request_in(&name).is_none() {
                entry = wider.over(&entry);
                // With no effect of its own, it adjusts the pack's tools and declares no others.
                if wider.effect.is_none() {
                    written.remove(names.as_str());
                }
            }
        }
        let entry = written.get(&name).map_or_else(|| entry.clone(), |own| own.over(&entry));
        written.insert(name, entry);
    }
    written
}
