//! Putting one event to the pipeline, and choosing the host's reply.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parchin::coding::Host;
use parchin::store::ApprovalState;
use parchin::{Admission, Call, Store};
use parchin_core::{Door, Via};
use serde_json::Value;

use super::event::Event;
use super::{Agent, reply, response, setting};
use crate::clients::Places;
use crate::install;

/// The most of the deadline that may go on waiting for a person.
const MAX_WAIT: Duration = Duration::from_secs(14);
const POLL: Duration = Duration::from_millis(50);

/// One event being answered.
struct Hook<'a> {
    agent: Agent,
    event: &'a Event,
    host: Host,
    session: String,
}

/// `None` if there is nothing to say.
pub fn answer(
    agent: Agent,
    event: &Event,
    policy: Option<PathBuf>,
    session: Option<String>,
) -> Result<Option<Value>> {
    Hook::open(agent, event, policy, session)?.answer()
}

impl<'a> Hook<'a> {
    fn open(
        agent: Agent,
        event: &'a Event,
        policy: Option<PathBuf>,
        session: Option<String>,
    ) -> Result<Self> {
        let store = Store::open_default()?;
        store.close_quickly()?;
        let session = session.unwrap_or_else(|| event.session_id.clone());
        ensure!(!session.is_empty(), "the event names no session");
        let policy = policy.map(std::path::absolute).transpose()?;
        let first_folder = event.workspace_cwd.as_deref().unwrap_or(&event.cwd);
        let mut host = Host::open(store, policy, &session, first_folder)?;
        setting::describe(&mut host, agent, event)?;
        Ok(Self { agent, event, host, session })
    }

    fn answer(self) -> Result<Option<Value>> {
        let Self { agent, event, host, .. } = &self;
        match event.hook_event_name.as_str() {
            "PreToolUse" => return self.before(),
            "PermissionRequest" => return self.permission(),
            "PostToolUse" | "PostToolUseFailure" => return self.after(),
            "UserPromptSubmit" => {
                host.release("");
                host.prompt(event.typed_prompt()?)?;
            }
            name @ "SessionEnd" => host.note(agent.name(), name).and(host.end())?,
            name @ ("SessionStart" | "SubagentStart" | "SubagentStop") => {
                host.note(agent.name(), name)?;
            }
            _ => {}
        }
        Ok(None)
    }

    fn before(mut self) -> Result<Option<Value>> {
        let (agent, event, call) = (self.agent, self.event, self.call()?);
        if event.review_only {
            return Ok(self.host.objection(&call, &event.cwd).map(|reason| reply::deny(&reason)));
        }
        if !self.host.declares(&call.tool) && event.mcp_tool().is_some() {
            if self.is_behind_gateway()? {
                return Ok(self.host.defer(&call).map(|()| None)?);
            }
            self.host = self.host.asking_about(&call.tool);
        }
        let mut judged = self.host.admit(&call, &event.cwd)?;
        if agent == Agent::Codex && self.is_answered_in_time(&judged.admission)? {
            judged = self.host.admit(&call, &event.cwd)?;
        }
        let is_claude = agent == Agent::ClaudeCode;
        let hand_over = || {
            let input = self.host.hand_over(&call, &judged, is_claude);
            input.context("cannot hand the call to the session's sandbox")
        };
        Ok(match &judged.admission {
            Admission::Refusal(refusal) => Some(reply::deny(&refusal.message())),
            Admission::Pending(pending) if is_claude => Some(reply::ask(pending, hand_over()?)),
            // Codex runs the tool after an `ask`.
            Admission::Pending(pending) => Some(reply::pending(pending)),
            Admission::Permit(_) => {
                // `allow` would skip the prompt by which Claude Code keeps a plan from acting.
                let is_planning = is_claude && event.permission_mode.as_deref() == Some("plan");
                hand_over()?
                    .map(|input| reply::confined(input, is_planning && !judged.only_reads()))
            }
        })
    }

    fn is_answered_in_time(&self, admission: &Admission) -> Result<bool> {
        let (Admission::Pending(pending), Some(patience)) = (admission, self.host.patience())
        else {
            return Ok(false);
        };
        let deadline = Instant::now() + patience.min(MAX_WAIT);
        while self.host.store().approval_state(pending.call)? == ApprovalState::Pending {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            std::thread::sleep(POLL);
        }
        Ok(true)
    }

    /// Spares a person the host's question about a call that they have just approved.
    fn permission(&self) -> Result<Option<Value>> {
        let call = self.call()?;
        let is_approved = match call.args.value()["command"].as_str() {
            _ if self.event.mcp_tool().is_some() => self.host.is_approved(call)?,
            Some(command) => self.host.escalate(command),
            None => false,
        };
        Ok(is_approved.then(reply::permit))
    }

    fn after(&self) -> Result<Option<Value>> {
        let response = response::Response::of(self.event)?;
        let output = response.output();
        let original = output.content.value().clone();
        let screened = self.host.settle(&self.call()?, &self.event.cwd, output)?;
        let changed =
            screened.map(|it| it.content.into_value()).filter(|content| *content != original);
        Ok(changed.and_then(|content| reply::replace(self.agent, self.event, &response, content)))
    }

    fn call(&self) -> Result<Call> {
        let (tool, args) = self.event.tool()?;
        let via = Via::new(Door::Hook, self.event.tool_use_id.clone());
        let via = Some(Via { host_asks: self.agent == Agent::ClaudeCode, ..via });
        Ok(Call { via, ..Call::new(&self.session, self.policy_name(tool), args) })
    }

    /// The policy's name for `mcp__SERVER__TOOL` is `SERVER.TOOL`.
    fn policy_name(&self, tool: &str) -> String {
        match self.event.mcp_tool() {
            None => tool.into(),
            Some(("parchin", name)) => name.replacen("__", ".", 1),
            Some((server, name)) => {
                // Codex spells a dash in a server's name as an underscore.
                let dashed = format!("{}.{name}", server.replace('_', "-"));
                let plain = format!("{server}.{name}");
                if self.host.names(&dashed) && !self.host.names(&plain) { dashed } else { plain }
            }
        }
    }

    /// Whether the client starts this MCP tool's server through `parchin mcp`, which may know of a
    /// pack for it that the policy does not.
    fn is_behind_gateway(&self) -> Result<bool> {
        let Some((server, _)) = self.event.mcp_tool() else { return Ok(false) };
        let places = Places::find(self.host.project())?;
        Ok(install::is_behind_gateway(self.agent.client(), &places, server))
    }
}
