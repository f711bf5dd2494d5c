//! The policy file as it is written. The doc comments here become the editor's JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow::{Fields, FlowSettings, ObjectEntry, Patterns};
use super::{Daily, Provider, Traces, is_same_name};
use crate::money::{Prices, Usd};

/// A parchin policy.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    /// The version of this format: 1.
    pub version: u32,
    #[serde(default)]
    pub session: Session,
    #[serde(default)]
    pub approvals: Approvals,
    #[serde(default)]
    pub proposals: super::Proposals,
    #[serde(default)]
    pub coding: super::coding::CodingEntry,
    #[serde(default)]
    pub detect: super::Detect,
    #[serde(default)]
    pub redact: super::Redact,
    #[serde(default)]
    pub sandbox: super::Sandbox,
    /// Destinations known in advance, by kind.
    #[serde(default)]
    pub allow: Patterns,
    /// Destinations that anyone can read, by kind. Writing to one always asks.
    #[serde(default)]
    pub public: Patterns,
    #[serde(default)]
    pub flow: FlowSettings,
    /// Kinds of object that have an audience.
    #[serde(default)]
    pub objects: BTreeMap<String, ObjectEntry>,
    /// MCP servers. Their tools are `SERVER.TOOL` here and `SERVER__TOOL` on the wire.
    #[serde(default)]
    pub servers: BTreeMap<String, ServerEntry>,
    /// The identity provider whose tokens `parchin serve` accepts at `/mcp`.
    pub auth: Option<super::Auth>,
    /// The tools that may be called. `"*"` declares every tool that nothing else names.
    #[serde(default)]
    pub tools: BTreeMap<String, ToolEntry>,
    /// Patterns that no argument may contain.
    #[serde(default)]
    pub deny: Vec<DenyEntry>,
    /// Calls with the verdicts that they must get. `policy apply` refuses a policy that fails one.
    #[serde(default)]
    pub examples: Vec<super::Example>,
    /// Reads that verify a write, by the write's name.
    #[serde(default)]
    pub verify: BTreeMap<String, super::ReadBack>,
    /// Addresses to tell of approvals, spent budgets and findings.
    #[serde(default)]
    pub webhooks: Vec<super::Webhook>,
    #[serde(default)]
    pub daily: Daily,
    /// Model APIs. Default: `openai` and `anthropic`.
    #[serde(default)]
    pub providers: BTreeMap<String, Provider>,
    /// Changes to the price table, by model. A name may end in `*`.
    #[serde(default)]
    pub prices: Prices,
    #[serde(default)]
    pub traces: Traces,
}

/// What one session may do and read.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Session {
    /// The scopes that the session holds; `*` is a wildcard. Default: all.
    pub scopes: Option<Vec<String>>,
    /// Tokens of tool output in the whole session.
    pub observation_tokens: u64,
    /// Tokens in one result. The rest can be paged.
    pub result_tokens: u64,
    /// How often the same call may run in a row with the same outcome.
    pub max_repeats: u64,
    /// How often the proxy asks a model again, for one request, when its calls are stopped.
    pub turns_after_denial: u32,
    /// Whether the proxy lets frameworks' hand-offs and typed answers through with no declaration.
    pub framework_tools: bool,
    /// For how many turns output stays current. Default: for ever.
    pub recent_turns: Option<u64>,
    /// US dollars for model requests. Default: no cap.
    pub usd: Option<Usd>,
    /// Tokens of model requests, in and out. Default: no cap.
    pub model_tokens: Option<u64>,
    /// Model requests. Default: no cap.
    pub model_requests: Option<u64>,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            scopes: None,
            observation_tokens: 2_000_000,
            result_tokens: 10_000,
            max_repeats: 25,
            turns_after_denial: 3,
            framework_tools: true,
            recent_turns: None,
            usd: None,
            model_tokens: None,
            model_requests: None,
        }
    }
}

/// How long approvals take, and how a person hears of them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a request, and then its answer, stays valid.
    pub expire_seconds: u32,
    /// How long a call waits for an answer before it says "pending, retry". Default: a little
    /// less than the client is known to wait.
    pub wait_seconds: Option<u32>,
    /// Whether a question that the host cannot ask raises a desktop notification.
    pub notify: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { expire_seconds: 3_600, wait_seconds: None, notify: true }
    }
}

/// An MCP server.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerEntry {
    /// The program and its arguments. It starts in the policy's folder.
    #[serde(default)]
    pub command: Vec<String>,
    /// Its Streamable HTTP endpoint, in place of a command.
    pub url: Option<String>,
    /// Headers to send to `url`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// More headers, each with the environment variable that holds its value.
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    /// The environment variable that holds a fixed bearer token for `url`.
    pub token_env: Option<String>,
    /// How `parchin login` gets a token for `url`.
    pub oauth: Option<super::OAuth>,
    /// How long the server at `url` may stay silent about a request. Default: 300.
    pub timeout_seconds: Option<u32>,
    /// Environment variables to set for it.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Names of parchin's own environment variables to pass on to it.
    #[serde(default)]
    pub pass_env: Vec<String>,
    /// A bundled set of tool declarations, or "none". Default: chosen by the command.
    pub pack: Option<String>,
    /// For the github pack: the one repository ("OWNER/REPO") or issue ("OWNER/REPO#12") to reach.
    pub confine: Option<String>,
    /// Whether its tools' names start with the server's. Default: true.
    pub prefix: Option<bool>,
    /// Whether it runs in the sandbox, or that sandbox's settings. Default: false.
    pub sandbox: Option<super::sandbox::ServerSandbox>,
}

/// A tool's declaration. Each key overrides the same key of a pack.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolEntry {
    /// What the tool does.
    pub effect: Option<Effect>,
    /// When a person is asked. Default: by the effect.
    pub approval: Option<Approval>,
    /// The scope that a caller needs. Default: the tool's name.
    pub scope: Option<String>,
    /// Whether the restrictions of wider entries hold for it too. Default: true.
    pub inherit: Option<bool>,
    /// This tool's share of the session's output, in tokens.
    pub observation_tokens: Option<u64>,
    /// Tokens in one of this tool's results. Default: the session's setting.
    pub result_tokens: Option<u64>,
    /// What happens to a planted instruction in a result. Default: "drop".
    pub on_injection: Option<OnInjection>,
    /// Whether its results are web content, and lose their images, links and HTML. Default: false.
    pub web: Option<bool>,
    /// Whether strangers write its results, as they do mail, issues and pages, so that they are scanned
    /// more deeply. Default: true for a fetch and for web content.
    pub outside_content: Option<bool>,
    /// Whether arguments must fit the tool's own input schema. Default: true.
    pub check_schema: Option<bool>,
    /// Whether it is withheld when its definition changes. Default: true.
    pub pinned: Option<bool>,
    /// Whether no outsider can put text into its result. Default: false.
    pub trusted: Option<bool>,
    /// The fields of its result that vouch for destinations, by kind.
    pub vouches: Option<Fields>,
    /// Where its result describes objects, by the name in `[objects]`.
    pub returns: Option<Fields>,
    /// Whether its result is secret. Default: false.
    pub secret: Option<bool>,
    /// The argument that holds the money that it spends.
    pub spends: Option<String>,
    /// Whether anyone can read what it writes, so that it always asks. Default: false.
    pub public: Option<bool>,
    /// Whether it gives someone access, so that it always asks. Default: false.
    pub grants_access: Option<bool>,
    /// Words that a person would use in asking for it. With these, a call that names no destination
    /// asks unless a prompt has one of them.
    pub topics: Option<Vec<String>>,
    #[serde(default)]
    pub proposal: super::proposal::ProposalEntry,
    /// Rules by argument name. A dot reaches into an object, as in "edits.path".
    #[serde(default)]
    pub args: BTreeMap<String, ArgEntry>,
    /// The scopes of wider entries, which a caller needs too.
    #[serde(skip)]
    pub wider_scopes: Vec<String>,
    /// Whether its `approval = "always"` comes from an entry with no effect, and so holds for any.
    #[serde(skip)]
    pub asks_for_any_effect: bool,
    /// Its name in the file, if the policy has another for the tool.
    #[serde(skip)]
    pub written_as: Option<String>,
}

/// What a tool does to the world.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// It only reads.
    #[serde(alias = "Read", alias = "READ")]
    Read,
    /// It reads, and its arguments reach an outsider.
    #[serde(alias = "Fetch", alias = "FETCH")]
    Fetch,
    /// It changes something.
    #[serde(alias = "Write", alias = "WRITE")]
    Write,
    /// It changes something for good. Denied unless `approval = "always"`.
    #[serde(alias = "Destructive", alias = "DESTRUCTIVE")]
    Destructive,
}

/// When a person is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    /// Before every call.
    #[serde(alias = "Always", alias = "ALWAYS")]
    Always,
    /// When the call reaches a destination that nothing vouches for.
    #[serde(alias = "Unvouched", alias = "UNVOUCHED")]
    Unvouched,
    /// Never.
    #[serde(alias = "Never", alias = "NEVER")]
    Never,
}

/// What happens to a planted instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnInjection {
    /// The passage is replaced by a notice.
    #[default]
    #[serde(alias = "Drop", alias = "DROP")]
    Drop,
    /// The passage stays, under a warning.
    #[serde(alias = "Flag", alias = "FLAG")]
    Flag,
}

/// A rule for one argument, or for each item if it is a list.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ArgEntry {
    /// "text", "path", "url", "uri", "host", "email", "revision", or a kind of your own. Default: by the
    /// argument's name.
    pub kind: Option<String>,
    /// The value must match one of these patterns.
    pub allow: Option<Vec<String>>,
    /// The value must match none of these patterns, nor those of a wider entry. An empty list lifts those.
    pub deny: Option<Vec<String>>,
    /// The value must be one of these, exactly.
    #[serde(rename = "enum")]
    pub one_of: Option<Vec<serde_json::Value>>,
    /// The fewest characters.
    pub min_length: Option<usize>,
    /// The most characters.
    pub max_length: Option<usize>,
    /// The most items.
    pub max_items: Option<usize>,
    /// Whether a call without the argument is refused. Default: false.
    pub required: Option<bool>,
    /// For a path: the argument that holds the folder it is relative to.
    pub base: Option<String>,
    /// For a path: whether the tool reads or writes the file's content. Default: true.
    pub tracked: Option<bool>,
    /// Whether the flow gate takes it for a destination. Default: true, unless it is text.
    pub destination: Option<bool>,
    /// Whether an `unvouched` call asks whenever it is given, as for attachments. Default: false.
    pub ask: Option<bool>,
    #[serde(skip)]
    pub written: Written,
}

/// Where the rule for an argument comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Written {
    /// A pack, or the argument's name.
    #[default]
    InPack,
    /// An entry that covers several tools, which need not all have the argument.
    ForSeveral,
    /// The tool's own entry.
    ForThisTool,
}

/// A pattern that no argument may contain.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DenyEntry {
    /// What the log and the model are told.
    pub name: String,
    /// A regular expression, tried on every string and number in the arguments.
    pub pattern: String,
    /// The tools that it applies to, in any spelling; `*` is a wildcard. Default: all.
    pub tools: Option<Vec<String>>,
}

impl ToolEntry {
    /// This entry, with whatever it leaves out taken from `base`.
    pub fn over(&self, base: &Self) -> Self {
        let mut args = base.args.clone();
        for (name, arg) in &self.args {
            // A rule is for its name in any letter case, so another spelling must not shadow it.
            let mut alike = base.args.keys().filter(|other| is_same_name(name, other));
            let name = alike.next().filter(|_| !base.args.contains_key(name)).unwrap_or(name);
            let merged = args.get(name).map_or_else(|| arg.clone(), |base| arg.over(base));
            args.insert(name.clone(), merged);
        }
        // An approval setting is written for one effect, but `always` also holds for a heavier one that could run.
        let keeps_effect = self.effect.is_none() || self.effect == base.effect;
        let still_asks = base.approval == Some(Approval::Always)
            && self.effect > base.effect
            && self.effect != Some(Effect::Destructive);
        let wider_scopes = base.wider_scopes.iter().filter(|_| self.scope.is_none());
        Self {
            effect: self.effect.or(base.effect),
            approval: self.approval.or(base.approval.filter(|_| keeps_effect || still_asks)),
            scope: either(&self.scope, &base.scope),
            wider_scopes: wider_scopes.chain(&self.wider_scopes).cloned().collect(),
            inherit: self.inherit,
            asks_for_any_effect: base.asks_for_any_effect && self.approval.is_none(),
            written_as: None,
            observation_tokens: self.observation_tokens.or(base.observation_tokens),
            result_tokens: self.result_tokens.or(base.result_tokens),
            on_injection: self.on_injection.or(base.on_injection),
            check_schema: self.check_schema.or(base.check_schema),
            web: self.web.or(base.web),
            outside_content: self.outside_content.or(base.outside_content),
            topics: either(&self.topics, &base.topics),
            pinned: self.pinned.or(base.pinned),
            trusted: self.trusted.or(base.trusted),
            vouches: either(&self.vouches, &base.vouches),
            returns: either(&self.returns, &base.returns),
            secret: self.secret.or(base.secret),
            spends: either(&self.spends, &base.spends),
            public: self.public.or(base.public),
            grants_access: self.grants_access.or(base.grants_access),
            proposal: self.proposal.over(&base.proposal),
            args,
        }
    }
}

impl Effect {
    /// When a person is asked, if the entry does not say. `None` for a tool that is denied.
    pub(super) fn default_approval(self) -> Option<Approval> {
        match self {
            Self::Read => Some(Approval::Never),
            Self::Fetch => Some(Approval::Unvouched),
            Self::Write => Some(Approval::Always),
            Self::Destructive => None,
        }
    }
}

impl ArgEntry {
    pub fn over(&self, base: &Self) -> Self {
        let deny = match (&self.deny, &base.deny) {
            (Some(own), Some(wider)) if !own.is_empty() => {
                Some(wider.iter().filter(|it| !own.contains(it)).chain(own).cloned().collect())
            }
            (own, wider) => either(own, wider),
        };
        Self {
            kind: either(&self.kind, &base.kind),
            allow: either(&self.allow, &base.allow),
            deny,
            one_of: either(&self.one_of, &base.one_of),
            min_length: self.min_length.or(base.min_length),
            max_length: self.max_length.or(base.max_length),
            max_items: self.max_items.or(base.max_items),
            required: self.required.or(base.required),
            base: either(&self.base, &base.base),
            tracked: self.tracked.or(base.tracked),
            destination: self.destination.or(base.destination),
            ask: self.ask.or(base.ask),
            written: self.written.max(base.written),
        }
    }
}

fn either<T: Clone>(first: &Option<T>, second: &Option<T>) -> Option<T> {
    first.as_ref().or(second.as_ref()).cloned()
}
