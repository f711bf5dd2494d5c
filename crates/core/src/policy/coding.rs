//! The policy's `[coding]` settings, and the pack that declares a coding agent's built-in tools.

use std::path::Path;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Mistake;
use super::file::{Approval, Effect, OnInjection, ToolEntry};
use super::merge::Entries;
use super::pack::Pack;
use super::pattern::{PathPattern, Side};
use super::{Folders, Policy, Tool};

/// The name of the web search that a provider runs.
pub const WEB_SEARCH: &str = "web_search";

const PACK: &str = include_str!("../../packs/coding.toml");
/// Built-in tools that act only on the conversation: its plans, goals, questions and messages to the user.
const BOOKKEEPING: &str = "AskUserQuestion CronDelete CronList EndConversation EnterPlanMode \
    ExitPlanMode KillBash KillShell ListMcpResources ListMcpResourcesTool OfferChromeSetup ProposeGoal \
    PushNotification RefreshMcpTools ReportFindings SetGoal ShowOnboardingRolePicker Skill \
    StructuredOutput TaskCreate TaskStop TaskUpdate TodoRead TodoWrite ToolSearch propose_skills \
    create_goal exit_plan_mode get_context_remaining get_goal list_agent_models \
    list_available_plugins_to_install list_mcp_resource_templates list_mcp_resources \
    request_permissions request_user_input \
    request_user_input_async send_message_to_user_async send_user_message_async tool_search \
    update_goal update_plan";
/// Built-in tools that start sub-agents and talk to them. A sub-agent's calls fire hooks of their own.
const SUB_AGENTS: &str = "Agent SendMessage SubagentHandback Task close_agent \
    collaborationfollowup_task collaborationinterrupt_agent collaborationsend_message \
    collaborationspawn_agent multi_agent_v1close_agent multi_agent_v1resume_agent \
    multi_agent_v1send_input multi_agent_v1spawn_agent resume_agent send_input send_message spawn_agent";
/// Built-in tools that wait, or look at work under way, and so may well give one answer many times.
const POLLING: &str = "BashOutput ListAgents ListPeers TaskGet TaskList TaskOutput WaitForMcpServers \
    clockcurr_time clocksleep collaborationlist_agents collaborationwait_agent list_agents \
    multi_agent_v1wait_agent wait wait_agent wait_for_environment";

/// What a coding agent's own shell and edit tools may do.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CodingEntry {
    /// Where it may write. Default: anywhere in the project.
    pub write: Option<Vec<String>>,
    /// Who is asked about a write there. Default: "host".
    edits: Edits,
    /// What happens to a command that cannot be proved harmless. Default: "sandbox".
    unknown: Unknown,
}

/// Who is asked about an edit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Edits {
    /// The agent's own permissions decide.
    #[default]
    Host,
    /// parchin asks before each one.
    Ask,
}

/// What happens to a command that cannot be proved harmless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unknown {
    /// It runs in the sandbox, unasked.
    #[default]
    Sandbox,
    /// It asks, and then runs in the sandbox.
    Ask,
    /// It is denied.
    Deny,
}

/// The checked `[coding]` settings.
#[derive(Debug)]
pub(crate) struct Coding {
    pub edits: Edits,
    pub unknown: Unknown,
    /// As it was written.
    pub write: Option<Vec<String>>,
    writable: Vec<PathPattern>,
    /// The policy's changes to the pack's tools, which declare nothing at any other door.
    pub(super) adjusted: Vec<Tool>,
}

impl Coding {
    pub(super) fn new(
        CodingEntry { write, edits, unknown }: CodingEntry,
        adjusted: Vec<Tool>,
        folders: &Folders,
    ) -> Result<Self, Mistake> {
        let patterns = write.iter().flatten().map(|it| PathPattern::new(it, Side::Allow, folders));
        let writable = patterns.collect::<Result<_, _>>();
        let writable = writable.map_err(|mistake| mistake.under(&["coding", "write"]))?;
        Ok(Self { edits, unknown, write, writable, adjusted })
    }

    /// Whether the policy's list has `path`, if there is a list.
    pub fn lists(&self, path: &Path) -> Option<bool> {
        self.write.as_ref().map(|_| self.writable.iter().any(|pattern| pattern.matches(path)))
    }

    /// Whether an entry of `write` names `path` outright.
    pub fn names(&self, path: &Path) -> bool {
        self.writable.iter().any(|pattern| pattern.names(path))
    }
}

impl Policy {
    /// Declares a coding agent's built-in tools, where the policy does not name them itself.
    pub fn add_coding_tools(&mut self) {
        let packed = built_in_tools().iter().flat_map(|(name, pack)| {
            Tool::new(name, &self.layers.over_built_in(name, pack, None), &self.folders)
        });
        for mut tool in self.coding.adjusted.drain(..).chain(packed) {
            tool.flow.opens_sites = matches!(&*tool.name, "WebFetch" | "webrun");
            tool.polls = POLLING.split_ascii_whitespace().any(|name| name == tool.name);
            self.flow.is_used |= tool.approval == Some(Approval::Unvouched);
            self.named.entry(tool.name.clone()).or_insert(tool);
        }
    }

    /// The provider's web search, as a session with hooks has it when the policy does not declare it.
    pub fn hosts_web_search(&self) -> Option<Tool> {
        let entry = ToolEntry { effect: Some(Effect::Read), ..ToolEntry::default() };
        Tool::new(WEB_SEARCH, &entry, &self.folders).ok()
    }

    /// Declares every tool that nothing else does, for an agent that the sandbox bounds as a whole.
    pub fn add_sandboxed_tools(&mut self) {
        for tool in self.coding.adjusted.drain(..) {
            self.flow.is_used |= tool.approval == Some(Approval::Unvouched);
            self.named.entry(tool.name.clone()).or_insert(tool);
        }
        let entry = ToolEntry {
            effect: Some(Effect::Write),
            approval: Some(Approval::Never),
            on_injection: Some(OnInjection::Flag),
            ..ToolEntry::default()
        };
        // Its paths and addresses mean something else in there, and the sandbox judges what they lead to.
        self.layers.fall_back_on(entry);
    }

    /// Whether `[coding]` is stricter than its defaults.
    pub fn limits_coding(&self) -> bool {
        let Coding { edits, unknown, write, .. } = &self.coding;
        write.is_some() || *edits != Edits::Host || *unknown != Unknown::Sandbox
    }

    /// Whether `[allow] outside` names any command.
    pub fn lets_commands_out(&self) -> bool {
        self.flow.allow.has_kind("outside")
    }

    /// Declares a tool that nothing else does, for the `coding` gate to ask about.
    pub fn add_unknown_tool(&mut self, name: &str) {
        let (effect, approval) = (Some(Effect::Write), Some(Approval::Never));
        let entry = ToolEntry { effect, approval, ..ToolEntry::default() };
        let entry = self.layers.over_built_in(name, &entry, None);
        self.named.extend(Tool::new(name, &entry, &self.folders).map(|tool| (name.into(), tool)));
    }
}

/// The declarations of the coding agents' built-in tools.
pub(super) fn built_in_tools() -> &'static Entries {
    static TOOLS: LazyLock<Entries> = LazyLock::new(pack);
    &TOOLS
}

fn pack() -> Entries {
    let mut tools = toml::from_str::<Pack>(PACK).expect("bundled packs are tested").tools;
    let plain = ToolEntry {
        effect: Some(Effect::Read),
        on_injection: Some(OnInjection::Flag),
        ..ToolEntry::default()
    };
    let names =
        [BOOKKEEPING, SUB_AGENTS, POLLING].into_iter().flat_map(str::split_ascii_whitespace);
    tools.extend(names.map(|name| (name.into(), plain.clone())));
    tools
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_tools_are_declared_only_for_the_hook() {
        let text = "version = 1\ntools.Bash.result_tokens = 7\ntools.Edit.effect = 'write'";
        let mut policy = Policy::parse(text, Folders::default(), None).unwrap();
        assert!(policy.tool("Bash").is_none() && policy.tool("Read").is_none());

        policy.add_coding_tools();
        assert!(pack().keys().all(|name| policy.tool(name).is_some()));
        assert_eq!(policy.tool("Bash").unwrap().result_tokens, Some(7));
        assert_eq!(policy.tool("Edit").unwrap().approval, Some(Approval::Always));
    }
}
