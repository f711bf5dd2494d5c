//! Our entries among a client's hooks, and Codex's record of which hooks the user trusts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::document::Document;
use crate::clients::Places;
use crate::hook::{Agent, HOST_TIMEOUT_SECONDS};

/// The events that we take, as a config and as Codex's trust records spell them, and whether a hook
/// can block each.
const EVENTS: &[(&str, &str, bool)] = &[
    ("SessionStart", "session_start", false),
    ("UserPromptSubmit", "user_prompt_submit", true),
    ("PreToolUse", "pre_tool_use", true),
    ("PermissionRequest", "permission_request", false),
    ("PostToolUse", "post_tool_use", true),
    ("PostToolUseFailure", "", false),
    ("SubagentStart", "subagent_start", false),
    ("SessionEnd", "session_end", false),
];

/// One of our hooks in a config.
pub struct Installed {
    pub event: &'static str,
    pub command: String,
    /// Whether the call is blocked if the hook cannot run, where that is possible.
    pub fails_closed: bool,
    /// Whether it fires for every tool.
    pub is_total: bool,
    /// Whether Codex's config trusts it as it stands.
    pub is_trusted: bool,
}

/// The user's file that holds `agent`'s hooks.
pub fn settings_file(agent: Agent, places: &Places) -> PathBuf {
    match agent {
        Agent::Codex => places.codex.join("config.toml"),
        Agent::ClaudeCode => places
            .claude
            .clone()
            .unwrap_or_else(|| places.home.join(".claude"))
            .join("settings.json"),
    }
}

/// The files that decide whether hooks run, wherever the user keeps them.
pub fn hook_files(places: &Places) -> Vec<PathBuf> {
    let settings = [Agent::Codex, Agent::ClaudeCode].map(|agent| settings_file(agent, places));
    let files = settings
        .into_iter()
        .chain([places.codex.join("hooks.json")])
        .chain(std::env::current_exe());
    files.map(|file| file.canonicalize().unwrap_or(file)).collect()
}

/// The events that `agent` should send us.
pub fn events(agent: Agent) -> impl Iterator<Item = &'static (&'static str, &'static str, bool)> {
    EVENTS.iter().filter(move |event| agent == Agent::ClaudeCode || !event.1.is_empty())
}

/// Adds our hooks, or brings them up to date. `command` starts `parchin`.
pub fn add(document: &mut Document, agent: Agent, command: &str) -> Result<()> {
    for &(event, spelled, can_block) in events(agent) {
        let command = format!("{command} hook {}", agent.name());
        let mut handler =
            json!({"type": "command", "command": command, "timeout": HOST_TIMEOUT_SECONDS});
        if event == "SessionEnd" {
            // Codex waits no longer at the end.
            handler["timeout"] = 3.into();
        } else if can_block {
            handler["onFailure"] = "block".into();
        }
        let (mut groups, group) = (groups(document, event)?, json!({"hooks": [handler]}));
        let at = groups.iter().position(|group| is_ours(group, agent)).unwrap_or(groups.len());
        groups.splice(at..groups.len().min(at + 1), [group.clone()]);
        document.set(&["hooks", event], groups.into())?;
        if agent == Agent::Codex {
            // Codex skips, without a word, a hook that has not been trusted.
            let key = trust_key(&document.file, spelled, at, 0);
            document
                .set(&["hooks", "state", &key, "trusted_hash"], hash(spelled, &group).into())?;
        }
    }
    Ok(())
}

/// Takes our hooks out.
pub fn remove(document: &mut Document, agent: Agent) -> Result<()> {
    for &(event, spelled, _) in events(agent) {
        let mut groups = groups(document, event)?;
        let Some(at) = groups.iter().position(|group| is_ours(group, agent)) else { continue };
        groups.remove(at);
        if agent == Agent::Codex {
            let file = document.file.clone();
            document.set(&["hooks", "state", &trust_key(&file, spelled, at, 0)], Value::Null)?;
            // Trust goes by position, and the user's later hooks move up by one.
            for (at, group) in groups.iter().enumerate().skip(at) {
                for handler in 0..group["hooks"].as_array().map_or(0, Vec::len) {
                    let [old, new] = [at + 1, at].map(|at| trust_key(&file, spelled, at, handler));
                    let state = document.get(&["hooks", "state", &old]).clone();
                    document.set(&["hooks", "state", &new], state)?;
                    document.set(&["hooks", "state", &old], Value::Null)?;
                }
            }
        }
        document
            .set(&["hooks", event], if groups.is_empty() { Value::Null } else { groups.into() })?;
    }
    Ok(())
}

/// Our hooks in `document`.
pub fn installed(document: &Document, agent: Agent) -> Vec<Installed> {
    let found = events(agent).filter_map(|&(event, spelled, can_block)| {
        let groups = document.get(&["hooks", event]).as_array()?;
        let (at, group) = groups.iter().enumerate().find(|(_, group)| is_ours(group, agent))?;
        let (handler, key) = (&group["hooks"][0], trust_key(&document.file, spelled, at, 0));
        let state = document.get(&["hooks", "state", &key]);
        Some(Installed {
            event,
            command: handler["command"].as_str()?.into(),
            fails_closed: !can_block
                || (handler["onFailure"] == "block" && handler["async"] != true),
            is_total: matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*")),
            is_trusted: state["trusted_hash"] == hash(spelled, group) && state["enabled"] != false,
        })
    });
    found.collect()
}

fn groups(document: &Document, event: &str) -> Result<Vec<Value>> {
    let groups = document.get(&["hooks", event]);
    let groups = if groups.is_null() { Some(Vec::new()) } else { groups.as_array().cloned() };
    groups.with_context(|| {
        format!("{}: `hooks.{event}` must be a list; correct it", document.file.display())
    })
}

fn is_ours(group: &Value, agent: Agent) -> bool {
    let Some([handler]) = group["hooks"].as_array().map(Vec::as_slice) else { return false };
    let command = handler["command"].as_str().unwrap_or_default();
    command
        .split_once(&format!(" hook {}", agent.name()))
        .is_some_and(|(program, _)| program.contains("parchin"))
}

fn trust_key(file: &Path, event: &str, group: usize, handler: usize) -> String {
    // Codex resolves its folder's links only if the variable names that folder.
    let folder = file.parent().filter(|_| std::env::var_os("CODEX_HOME").is_some());
    let folder = folder.and_then(|folder| folder.canonicalize().ok());
    let file = folder
        .zip(file.file_name())
        .map_or_else(|| file.to_owned(), |(folder, name)| folder.join(name));
    format!("{}:{event}:{group}:{handler}", file.display())
}

/// What Codex calls the hook's `currentHash`: of its settings with defaults filled in and keys sorted.
fn hash(event: &str, group: &Value) -> String {
    let mut identity = json!({"event_name": event, "hooks": [{"async": false, "timeout": 600}]});
    for (key, value) in group["hooks"][0].as_object().into_iter().flatten() {
        identity["hooks"][0][key] = value.clone();
    }
    if let Some(matcher) = group.get("matcher") {
        identity["matcher"] = matcher.clone();
    }
    identity.sort_all_objects();
    format!("sha256:{:x}", Sha256::digest(identity.to_string()))
}
