//! The policy: which tools exist, what each may be given, and how much a session may read.
//!
//! [`Policy::parse`] does all the checking, so a policy that loads cannot fail while it is judging
//! a call. Whatever it does not declare is denied.

mod arg;
mod coding;
mod dead;
mod deny;
mod detect;
mod error;
mod file;
mod flow;
mod inherit;
mod layers;
mod merge;
mod models;
mod operations;
mod pack;
mod pattern;
mod proposal;
mod redact;
mod remote;
mod sandbox;
mod server;
mod spelling;
mod tool;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

pub(crate) use arg::List;
pub use arg::{ArgRule, Kind};
pub use coding::WEB_SEARCH;
pub(crate) use coding::{Edits, Unknown};
use deny::DenyPatterns;
pub use detect::{Detect, JudgeEntry, OnnxEntry};
use error::Mistake;
pub use error::PolicyError;
pub(crate) use file::Written;
pub use file::{Approval, Approvals, Effect, OnInjection, Session};
use file::{PolicyFile, ServerEntry, ToolEntry};
pub use flow::{Flow, FlowSettings, ToolFlow};
use layers::Layers;
pub(crate) use merge::is_near;
use merge::{Declarations, Entries, merge};
pub use models::{Daily, Provider, ToolCalls, Traces};
pub use operations::{Example, ReadBack, Topic, Webhook, without_secrets};
use pack::Pack;
pub(crate) use proposal::ValueType;
pub use proposal::{AskAt, Proposals};
pub use redact::Redact;
pub use remote::{Algorithm, Auth, ExtraRemote, OAuth, Remote, is_scope};
pub use sandbox::{SHELL, Sandbox, SandboxBackend};
pub use server::Server;
pub(crate) use tool::is_same_name;
pub use tool::{Slot, Tool};

use crate::Wildcard;
use crate::tool_name::dotted_pattern;

/// The policy in force when there is no other. It declares no tool of its own.
pub const BUILT_IN: &str = "version = 1\n";

/// The built-in tool that pages a cut result. It needs no declaration and no scope, because it shows
/// only what an allowed call has already returned.
pub const PAGER: &str = "parchin.more";
/// The name by which a model calls that tool.
pub const WIRE_PAGER: &str = "parchin__more";

/// MCP requests that are declared like tools, and that no wildcard covers.
pub const REQUESTS: [&str; 4] =
    ["resources/read", "prompts/get", "sampling/createMessage", "elicitation/create"];

/// Finding the line of each takes a reading of the whole text.
const MAX_REPORTED: usize = 50;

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
    /// Whether it names those itself. Otherwise they are the vendors' own.
    pub names_providers: bool,
    /// What models cost.
    pub prices: crate::money::Prices,
    /// Where spans go.
    pub traces: Traces,
    /// What is added to the built-in detector.
    pub detect: Detect,
    /// What is redacted besides secrets.
    pub redact: Redact,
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
    layers: Layers,
    dead: Vec<Mistake>,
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
    /// The server of the policy that it stands for. It is then the only one. With no name, it takes
    /// the place of one that runs the same program.
    pub name: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Names of environment variables to pass on to it.
    pub pass_env: Vec<String>,
    /// Its address, in place of a command.
    pub remote: Option<ExtraRemote>,
}

impl Policy {
    /// Reads and checks a policy.
    pub fn parse(
        text: &str,
        folders: Folders,
        extra: Option<&ExtraServer>,
    ) -> Result<Self, PolicyError> {
        let mut policy = Self::parse_applied(text, folders, extra)?;
        match std::mem::take(&mut policy.dead).into_iter().next() {
            Some(dead) => Err(dead.locate(text)),
            None => Ok(policy),
        }
    }

    /// Reads a policy that is already in force, and so must load even if it has [`Policy::dead_rules`].
    pub fn parse_applied(
        text: &str,
        folders: Folders,
        extra: Option<&ExtraServer>,
    ) -> Result<Self, PolicyError> {
        let file = toml::from_str(text).map_err(|error| PolicyError::from_toml(text, &error))?;
        let policy = Self::compile(file, folders, extra).and_then(Self::with_operations_checked);
        policy.map_err(|mistake| mistake.locate(text))
    }

    /// Its first rules that can match nothing, by line. `text` is what it was read from.
    pub fn dead_rules(&self, text: &str) -> Vec<PolicyError> {
        let first = self.dead.iter().take(MAX_REPORTED);
        let mut rules: Vec<_> = first.map(|dead| dead.clone().locate(text)).collect();
        rules.sort_by_key(|rule| rule.line);
        rules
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
            None => self.layers.tool(name, &self.folders),
        }
    }

    /// Whether a tool is declared under this very name.
    pub(crate) fn has_named(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// The URLs that it has parchin send something to.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let providers = self.providers.values().map(|it| it.base_url.as_str());
        let servers = self.servers.iter().filter_map(|it| Some(it.remote.as_ref()?.url.as_str()));
        let webhooks = self.webhooks.iter().map(|it| it.url.as_str());
        providers.chain(servers).chain(webhooks).chain(self.traces.otlp_endpoint.as_deref())
    }

    /// Every declaration, by name.
    pub fn tools(&self) -> Vec<&Tool> {
        let mut tools: Vec<_> = self.named.values().filter(|tool| tool.name != PAGER).collect();
        tools.sort_by_key(|tool| &tool.name);
        tools.extend(self.layers.listed.iter().rev());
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
        let mut dead = Vec::new();
        dead::control_characters(&file, &mut dead);
        let entries = std::mem::take(&mut file.servers);
        let mut absent = Entries::new();
        let mut all_servers = Vec::new();
        if extra.is_some_and(|extra| extra.name.is_some()) {
            (all_servers, absent) = servers(entries.clone(), &file.tools, None).unwrap_or_default();
        }
        let (servers, mut packed) = servers(entries, &file.tools, extra)?;
        all_servers.extend(servers.iter().cloned());
        packed.insert(PAGER.into(), ToolEntry { effect: Some(Effect::Read), ..Default::default() });
        let mut written = spelling::respell(file.tools, &packed, &all_servers, &mut dead);
        merge::mark_written(&mut written);
        let Declarations { named, layers, adjusted, restricting } =
            merge(written.clone(), [&packed, &absent], &folders, &mut dead)?;
        let tools = named.values().chain(&layers.listed).chain(&adjusted).chain(&restricting);
        if let Some(names) = file.allow.get_mut("tool") {
            let with_dots = names.iter().map(|name| dotted_pattern(name)).collect::<Vec<_>>();
            names.extend(with_dots);
        }
        let flow =
            Flow::new(file.flow, file.objects, [&file.allow, &file.public], tools, &folders)?;
        let coding = coding::Coding::new(file.coding, adjusted, &folders)?;
        let denied_tools: Vec<_> = file.deny.iter().map(|entry| entry.tools.clone()).collect();
        let mut policy = Self {
            scopes: file.session.scopes.as_ref().map(|all| all.iter().map(Wildcard::new).collect()),
            session: file.session,
            approvals: file.approvals,
            proposals: file.proposals,
            flow,
            coding,
            daily: file.daily,
            names_providers: !file.providers.is_empty(),
            providers: models::providers(file.providers)?,
            prices: file.prices,
            traces: file.traces.checked()?,
            detect: file.detect.checked()?,
            redact: file.redact,
            sandbox: file.sandbox.checked()?,
            examples: file.examples,
            verify: file.verify,
            webhooks: file.webhooks,
            deny: DenyPatterns::new(file.deny)?,
            servers,
            auth: file.auth.map(Auth::checked).transpose()?,
            folders,
            named,
            layers,
            dead: Vec::new(),
        };
        policy.verify = (std::mem::take(&mut policy.verify).into_iter())
            .map(|(write, it)| {
                (policy.name_of(&write), ReadBack { tool: policy.name_of(&it.tool), ..it })
            })
            .collect();
        let known = dead::Known { policy: &policy, written: &written, absent: &absent };
        known.check_entries(&mut dead);
        known.check_deny(&denied_tools, &mut dead);
        known.check_destinations("allow", &file.allow, &mut dead);
        known.check_destinations("public", &file.public, &mut dead);
        known.check_examples(&mut dead);
        Ok(Self { dead, ..policy })
    }
}

/// The request that `name` declares, alone or for one server as in `fs.resources/read`.
pub(crate) fn request_in(name: &str) -> Option<&'static str> {
    let bare = name.split_once('.').map_or(name, |(_, bare)| bare);
    REQUESTS.into_iter().find(|request| *request == bare)
}

/// The servers, and the tools that their packs declare.
fn servers(
    mut entries: BTreeMap<String, ServerEntry>,
    tools: &Entries,
    extra: Option<&ExtraServer>,
) -> Result<(Vec<Server>, Entries), Mistake> {
    let mut last = None;
    if let Some(ExtraServer { name, command, pass_env, remote }) = extra.cloned() {
        entries.retain(|other, _| name.as_ref().is_none_or(|name| name == other));
        let name =
            name.map_or_else(|| same_server(&command, &entries, tools), |name| Ok(Some(name)))?;
        let known = match &name {
            Some(name) => entries.remove(name).unwrap_or_default(),
            None => ServerEntry { prefix: Some(false), ..Default::default() },
        };
        let pass_env = [pass_env, known.pass_env.clone()].concat();
        let entry = match remote {
            Some(remote) => remote.over(known),
            None => ServerEntry { command, pass_env, ..known },
        };
        let (server, pack) = Server::new(name.as_deref().unwrap_or("server"), entry)?;
        last = Some((Server { from_command_line: true, ..server }, pack));
    }
    let mut servers = Vec::new();
    for (name, entry) in entries {
        servers.push(Server::new(&name, entry).map_err(|m| m.under(&["servers", &name]))?);
    }
    servers.extend(last);
    let mut packed = Entries::new();
    for (server, pack) in &servers {
        packed.extend(pack.tools.iter().map(|(name, t)| (server.policy_name(name), t.clone())));
    }
    Ok((servers.into_iter().map(|(server, _)| server).collect(), packed))
}

/// The policy's own name for the server that `command` starts. Under no name it would get the pack's
/// defaults, and none of the rules that were written for it.
fn same_server(
    command: &[String],
    entries: &BTreeMap<String, ServerEntry>,
    tools: &Entries,
) -> Result<Option<String>, Mistake> {
    let pack = Pack::for_command(command);
    let has_rules = |name: &String| tools.keys().any(|tool| tool.starts_with(&format!("{name}.")));
    let mut alike: Vec<_> = entries
        .iter()
        .filter(|(name, it)| match pack {
            Some(_) => Pack::for_command(&it.command) == pack,
            None => it.command == command && has_rules(name),
        })
        .collect();
    if alike.iter().any(|(_, it)| it.command == command) {
        alike.retain(|(_, it)| it.command == command);
    }
    let Some((first, _)) = alike.first() else { return Ok(None) };
    // Rules under bare names are for a server on the command line.
    if Pack::named(pack.unwrap_or("none"))?.tools.keys().any(|tool| tools.contains_key(tool)) {
        return Ok(None);
    } else if let Some((second, _)) = alike.get(1) {
        let cause = format!("the server after `--` could be `{first}` or `{second}`");
        return Err(Mistake::new(cause, "say which with `--as NAME`").under(&["servers", first]));
    }
    Ok(Some((*first).clone()))
}
