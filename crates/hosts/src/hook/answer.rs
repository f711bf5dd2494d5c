//! Putting one event to the pipeline, and choosing the reply.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parchin::coding::HookGuard;
use parchin::{Admission, Call, Store};
use parchin_core::{Door, Via};
use serde_json::Value;

use super::event::{Event, EventKind};
use super::reply::Reply;
use super::response::Response;
use crate::configs::ConfigRoots;
use crate::hosts::{self, Hooks, Host};
use crate::install::servers;
use crate::launch::RUN_MARKER;

/// The most of the deadline that may go on waiting for a person.
const MAX_WAIT: Duration = Duration::from_secs(14);

/// One event being answered.
struct Hook<'a> {
    host: &'a Host,
    hooks: &'a Hooks,
    event: &'a Event,
    roots: ConfigRoots,
    guard: HookGuard,
    session: String,
}

/// The reply to `event`, or `None` if there is nothing to say.
pub fn answer(
    host: &Host,
    hooks: &Hooks,
    event: &Event,
    policy: Option<PathBuf>,
    session: Option<String>,
) -> Result<Option<Value>> {
    // One run is one session, however many conversations the host opens and closes in it.
    let is_in_run = session.is_some() && std::env::var_os(RUN_MARKER).is_some();
    if is_in_run && event.kind == EventKind::SessionEnd {
        return Ok(None);
    }
    let store = Store::open_default()?;
    store.close_quickly()?;
    if !is_in_run {
        super::proxy::keep_running(&store, host, event)?;
    }
    let session = session.unwrap_or_else(|| event.session_id.clone());
    ensure!(!session.is_empty(), "the event names no session");
    let policy = policy.map(std::path::absolute).transpose()?;
    let first_folder = event.workspace_cwd.as_deref().unwrap_or(&event.cwd);
    let mut guard = HookGuard::open(store, policy, &session, first_folder)?;
    let roots = ConfigRoots::find(guard.project())?;
    guard.host = (hooks.sandbox_facts)(event, &roots);
    guard.host.files.hook_files = hosts::hook_files(&roots);
    guard.agent = event.agent_id.clone().unwrap_or_default();
    guard.is_remote = event.tool_target_is_remote;
    Hook { host, hooks, event, roots, guard, session }.answer()
}

impl Hook<'_> {
    fn answer(self) -> Result<Option<Value>> {
        let Self { host, event, guard, .. } = &self;
        let note = || guard.note(host.id, &event.kind.name(), event.kind == EventKind::SessionEnd);
        match event.kind {
            EventKind::PreToolUse => return self.before(),
            EventKind::PermissionRequest => return self.permission(),
            EventKind::PostToolUse | EventKind::PostToolUseFailure => return self.after(),
            EventKind::UserPromptSubmit => {
                guard.release("");
                let typed = event.typed_prompt()?;
                // A background task's report also comes as a prompt, perhaps while a question is open.
                if !typed.is_empty() {
                    guard.withdraw_questions()?;
                }
                guard.prompt(typed)?;
            }
            EventKind::SessionEnd => note().and(guard.withdraw_questions()).and(guard.end())?,
            EventKind::Stop => guard.withdraw_questions()?,
            EventKind::SessionStart | EventKind::SubagentStart | EventKind::SubagentStop => note()?,
            EventKind::Other => {}
        }
        Ok(None)
    }

    fn before(mut self) -> Result<Option<Value>> {
        let (hooks, event, call) = (self.hooks, self.event, self.call()?);
        if event.review_only {
            let objection = self.guard.objection(&call, &event.cwd);
            return objection.map(|reason| self.reply(Reply::Deny(reason))).transpose();
        }
        match self.guard.page(&call)? {
            Some(Ok(input)) => {
                return self.reply(Reply::Confine { input, only_reads: true }).map(Some);
            }
            Some(Err(reason)) => return self.reply(Reply::Deny(reason)).map(Some),
            None => {}
        }
        // The gateway may know of a pack for the server that the policy does not. And without the
        // call's id, it could not take over a permit.
        let is_declared = self.guard.policy().tool(&call.tool).is_some();
        if !(is_declared && hooks.tells_servers_of_session) && self.is_gateways() {
            let tool = match event.mcp_tool().filter(|_| !hooks.tells_servers_of_session) {
                Some(named) => {
                    servers::name_at_gateway(self.host, &self.roots, self.guard.policy(), named)
                }
                None => call.tool,
            };
            return Ok(self.guard.defer(&Call { tool, ..call }).map(|()| None)?);
        } else if !is_declared {
            self.guard = self.guard.asking_about(&call.tool);
        }
        let mut judged = self.guard.admit(&call, &event.cwd)?;
        if !hooks.asks_user && self.is_answered_in_time(&judged.admission)? {
            judged = self.guard.admit(&call, &event.cwd)?;
        }
        // The gateway knows which folder a server reads a path from, so it saves the files.
        judged.written.retain(|_| !self.is_gateways());
        let hand_over = || {
            let saved = self.guard.begin_step(&call, &judged);
            saved.context("the call has not run, since undo could not have taken it back")?;
            let input = self.guard.hand_over(&call, &judged, hooks.keeps_folder);
            input.context("cannot hand the call to the session's sandbox")
        };
        let reply = match &judged.admission {
            Admission::Refusal(refusal) => Reply::Deny(refusal.message()),
            Admission::Pending(pending) => {
                Reply::Ask { pending, input: if hooks.asks_user { hand_over()? } else { None } }
            }
            Admission::Permit(_) => match hand_over()? {
                Some(input) => Reply::Confine { input, only_reads: judged.only_reads },
                None => return Ok(None),
            },
        };
        self.reply(reply).map(Some)
    }

    /// Whether the call is to an MCP server that is behind the gateway.
    fn is_gateways(&self) -> bool {
        let server = self.event.mcp_tool().map(|(server, _)| server);
        server.is_some_and(|server| servers::is_behind_gateway(self.host, &self.roots, server))
    }

    /// A reply that the host cannot be given is an error, because silence would let the call run.
    fn reply(&self, reply: Reply) -> Result<Value> {
        (self.hooks.encode)(self.event, reply).context("the host has no way to take the verdict")
    }

    fn is_answered_in_time(&self, admission: &Admission) -> Result<bool> {
        let wait = self.guard.policy().approvals.wait_seconds;
        let (Admission::Pending(pending), Some(seconds)) = (admission, wait) else {
            return Ok(false);
        };
        let patience = Duration::from_secs(seconds.into()).min(MAX_WAIT);
        Ok(self.guard.store().wait_for_answer(pending.call, patience)?)
    }

    /// Spares a person the host's question about a call that they have just approved.
    fn permission(&self) -> Result<Option<Value>> {
        let call = self.call()?;
        let is_approved = match call.args.value()["command"].as_str() {
            _ if self.event.mcp_tool().is_some() => self.guard.is_approved(call)?,
            Some(command) => self.guard.escalate(command),
            None => false,
        };
        is_approved.then(|| self.reply(Reply::AlreadyApproved)).transpose()
    }

    fn after(&self) -> Result<Option<Value>> {
        let response = Response::of(self.hooks, self.event)?;
        let can_replace = !self.event.keeps_result
            && (self.event.kind == EventKind::PostToolUse || self.hooks.replaces_failures);
        let output = response.output(can_replace);
        let original = output.content.value().clone();
        let screened = self.guard.settle(&self.call()?, &self.event.cwd, output, can_replace)?;
        let content = screened.content.into_value();
        let is_changed = can_replace && content != original;
        is_changed.then(|| self.reply(Reply::Replace { response: &response, content })).transpose()
    }

    fn call(&self) -> Result<Call> {
        let (tool, args) = self.event.tool()?;
        let via = Via::new(Door::Hook, self.event.tool_use_id.clone());
        let via = Some(Via { host_asks: self.hooks.asks_user, ..via });
        Ok(Call { via, ..Call::new(&self.session, self.guard.policy().name_of(tool), args) })
    }
}
