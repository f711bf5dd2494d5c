//! A hook event. Its fields have the names that most hosts send, and another host's file fills them in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use parchin::Json;
use serde::Deserialize;
use serde_json::value::RawValue;

/// How text starts that a host or a model wrote, though it comes as a prompt.
const GENERATED: &[&str] = &["<", "This session is being continued"];

#[derive(Default, Deserialize)]
pub struct Event {
    #[serde(rename = "hook_event_name")]
    pub kind: EventKind,
    pub session_id: String,
    /// Where the call runs. On some hosts the model chooses that.
    pub cwd: PathBuf,
    /// The session's own folder, if `cwd` may be another.
    pub workspace_cwd: Option<PathBuf>,
    pub permission_mode: Option<String>,
    /// Set in a sub-agent, which shares its parent's session.
    pub agent_id: Option<String>,
    pub transcript_path: Option<PathBuf>,
    pub prompt: Option<String>,
    pub source: Option<String>,
    pub tool_name: Option<String>,
    pub tool_input: Option<Box<RawValue>>,
    pub tool_use_id: Option<String>,
    pub tool_response: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
    /// Whether the host only wants to know the verdict, and will run nothing.
    #[serde(default)]
    pub review_only: bool,
    #[serde(default)]
    pub tool_target_is_remote: bool,
    /// Whether the model gets this call's result whatever a hook replies.
    #[serde(skip)]
    pub keeps_result: bool,
}

/// What has happened. The log and hosts' settings spell it as it is spelled here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum EventKind {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    PostToolUseFailure,
    SubagentStart,
    SubagentStop,
    Stop,
    SessionEnd,
    #[default]
    #[serde(other)]
    Other,
}

impl EventKind {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether a hook can stop what the event announces.
    pub fn can_block(self) -> bool {
        matches!(self, Self::UserPromptSubmit | Self::PreToolUse | Self::PostToolUse)
    }
}

impl Event {
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).context("standard input is not a hook event")
    }

    /// The prompt if a person typed it, and otherwise nothing.
    pub fn typed_prompt(&self) -> Result<&str> {
        let prompt = self.prompt.as_deref().context("the event has no `prompt`")?;
        let is_typed = self.agent_id.is_none()
            && matches!(self.source.as_deref(), None | Some("user"))
            && !GENERATED.iter().any(|start| prompt.trim_start().starts_with(start));
        Ok(if is_typed { prompt } else { "" })
    }

    /// The host's name for the tool, and the arguments.
    pub fn tool(&self) -> Result<(&str, Json)> {
        let name = self.tool_name.as_deref().context("the event has no `tool_name`")?;
        let input = self.tool_input.clone().map(Json::from_raw).transpose()?;
        Ok((name, input.unwrap_or_else(|| serde_json::json!({}).into())))
    }

    /// The server and its own name for the tool, if that is an MCP tool.
    pub fn mcp_tool(&self) -> Option<(&str, &str)> {
        parchin_core::tool_name::split_mcp(self.tool_name.as_deref()?)
    }
}
