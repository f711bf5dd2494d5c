//! A hook event, as Claude Code and Codex send it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use parchin::Json;
use serde::Deserialize;
use serde_json::value::RawValue;

/// How text starts that a host or a model wrote, though it comes as a prompt.
const GENERATED: &[&str] = &["<", "This session is being continued"];

#[derive(Deserialize)]
pub struct Event {
    pub hook_event_name: String,
    pub session_id: String,
    /// On Codex this follows a command's `workdir`, which the model chooses.
    pub cwd: PathBuf,
    pub workspace_cwd: Option<PathBuf>,
    pub permission_mode: Option<String>,
    /// Set in a sub-agent, which shares its parent's session.
    pub agent_id: Option<String>,
    pub transcript_path: Option<PathBuf>,
    prompt: Option<String>,
    source: Option<String>,
    pub tool_name: Option<String>,
    tool_input: Option<Box<RawValue>>,
    pub tool_use_id: Option<String>,
    pub tool_response: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
    /// Nothing will run.
    #[serde(default)]
    pub review_only: bool,
    #[serde(default)]
    pub tool_target_is_remote: bool,
}

impl Event {
    /// Makes `cwd` the folder that a command runs in, if only its arguments say which that is.
    pub fn in_workdir(mut self) -> Self {
        #[derive(Deserialize)]
        struct Input {
            workdir: PathBuf,
        }
        let input = self.tool_input.as_ref().filter(|_| self.tool_name.as_deref() == Some("Bash"));
        if let Some(Input { workdir }) = input.and_then(|raw| serde_json::from_str(raw.get()).ok())
            && !self.cwd.ends_with(&workdir)
        {
            self.workspace_cwd.get_or_insert_with(|| self.cwd.clone());
            self.cwd.push(workdir);
        }
        self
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

    /// Whether Claude Code is asked to run the command outside its own sandbox.
    pub fn disables_sandbox(&self) -> bool {
        self.tool().is_ok_and(|(_, args)| args.value()["dangerouslyDisableSandbox"] == true)
    }

    /// The server and its own name for the tool, if that is an MCP tool.
    pub fn mcp_tool(&self) -> Option<(&str, &str)> {
        self.tool_name.as_deref()?.strip_prefix("mcp__")?.split_once("__")
    }
}
