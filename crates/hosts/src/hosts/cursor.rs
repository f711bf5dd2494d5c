//! Cursor.
//!
//! Its events and replies are as the hook runtime in `@cursor/sdk` 1.5.3 has them. It names an MCP
//! tool's server only in `beforeMCPExecution`, so that event stands for `PreToolUse` there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parchin::Json;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Guest, Hooks, Host};
use crate::configs::{self, Config, ConfigRoots, folder_variable};
use crate::doctor::{Report, Status};
use crate::document::Document;
use crate::hook::HOST_TIMEOUT_SECONDS;
use crate::hook::event::{Event, EventKind};
use crate::hook::reply::{self, Reply};
use crate::hook::response::Response;
use crate::hook_groups::{is_our_command, run_hook};

const ID: &str = "cursor";
/// How the name of an MCP tool starts, in the events that are about any tool.
const MCP: &str = "MCP:";
/// Stands for a server that an event does not name.
const UNNAMED: &str = "unnamed";

pub const HOST: Host = Host {
    id: ID,
    aliases: &[],
    title: "Cursor",
    install_record: "Cursor.json",
    configs: |roots| {
        vec![
            Config::project(roots.project.join(".cursor/mcp.json"), &["mcpServers"]),
            Config::user(roots.home.join(".cursor/mcp.json"), &["mcpServers"]),
        ]
    },
    hooks: Some(HOOKS),
};

const HOOKS: Hooks = Hooks {
    decode,
    encode,
    guest: Some(Guest { recognises, takes }),
    // `preToolUse` would run the tool after an `ask`.
    asks_user: false,
    keeps_folder: false,
    replaces_failures: false,
    tells_servers_of_session: false,
    visible_texts,
    #[cfg(unix)]
    sandbox_facts,
    settings_file,
    log_folders: &[],
    other_hook_files: &[],
    add,
    remove,
    variables: None,
    model_api: None,
    telemetry: None,
    launcher: None,
    check,
    uncovered: "its model requests, Tab completions, attached files and indexing are not guarded, \
                and of all results only an MCP tool's can be redacted or cut",
};

/// The events that it should send us.
const EVENTS: &[(&str, EventKind)] = &[
    ("sessionStart", EventKind::SessionStart),
    ("beforeSubmitPrompt", EventKind::UserPromptSubmit),
    ("preToolUse", EventKind::PreToolUse),
    ("beforeMCPExecution", EventKind::PreToolUse),
    ("postToolUse", EventKind::PostToolUse),
    ("postToolUseFailure", EventKind::PostToolUseFailure),
    ("sessionEnd", EventKind::SessionEnd),
];

/// An event as Cursor sends it.
#[derive(Deserialize)]
struct Payload {
    hook_event_name: String,
    conversation_id: Option<String>,
    session_id: Option<String>,
    #[serde(default)]
    workspace_roots: Vec<PathBuf>,
    /// Empty unless the model has chosen a folder.
    cwd: Option<PathBuf>,
    /// Set in a sub-agent.
    parent_tool_call_id: Option<String>,
    prompt: Option<String>,
    tool_name: Option<String>,
    tool_input: Option<Box<RawValue>>,
    tool_use_id: Option<String>,
    tool_output: Option<Box<RawValue>>,
    error_message: Option<Box<RawValue>>,
    failure_type: Option<String>,
    mcp_server_name: Option<String>,
    /// An MCP server's address, or its command line.
    url: Option<String>,
    command: Option<String>,
    /// See [`Event::review_only`]. Only `doctor` sets it.
    #[serde(default)]
    review_only: bool,
}

/// The part of an event that says who sent it.
#[derive(Deserialize)]
struct Head {
    hook_event_name: String,
    tool_name: Option<String>,
    cursor_version: Option<IgnoredAny>,
    workspace_roots: Option<IgnoredAny>,
}

fn recognises(bytes: &[u8]) -> bool {
    serde_json::from_slice(bytes).is_ok_and(|head: Head| {
        head.hook_event_name.starts_with(char::is_lowercase)
            && (head.cursor_version.is_some() || head.workspace_roots.is_some())
    })
}

/// It sends each event to its own hooks and to Claude Code's at once. Those never get
/// `beforeMCPExecution`, so they leave an MCP tool's result alone too.
fn takes(bytes: &[u8]) -> Result<bool> {
    let head: Head = serde_json::from_slice(bytes)?;
    let settings = Document::read(&settings_file(&ConfigRoots::find(Path::new(""))?));
    let has_own_hook = settings.is_ok_and(|settings| {
        installed(&settings, &head.hook_event_name).is_some_and(fires_always)
    });
    Ok(!has_own_hook && !head.tool_name.is_some_and(|name| name.starts_with(MCP)))
}

fn decode(bytes: &[u8]) -> Result<Event> {
    let payload: Payload =
        serde_json::from_slice(bytes).context("standard input is not a hook event")?;
    let chosen = payload.cwd.clone().filter(|folder| !folder.as_os_str().is_empty());
    // A window may have no folder open.
    let root = payload.workspace_roots.first().cloned().or(chosen.clone()).or_else(dirs::home_dir);
    let root = root.context("the event names no folder")?;
    let kind = EVENTS.iter().find(|(name, _)| *name == payload.hook_event_name);
    let session = payload.conversation_id.clone().filter(|id| !id.is_empty());
    let mut event = Event {
        kind: kind.map_or(EventKind::Other, |(_, kind)| *kind),
        session_id: session.or(payload.session_id.clone()).unwrap_or_default(),
        cwd: chosen.map_or_else(|| root.clone(), |folder| root.join(folder)),
        workspace_cwd: Some(root),
        agent_id: payload.parent_tool_call_id.clone(),
        prompt: payload.prompt.clone(),
        tool_use_id: payload.tool_use_id.clone(),
        error: payload.error_message.clone(),
        review_only: payload.review_only,
        ..Event::default()
    };
    match payload.tool_name.as_deref() {
        // It reports a call that a hook has refused as one that has failed.
        _ if payload.failure_type.as_deref() == Some("permission_denied") => {
            event.kind = EventKind::Other;
        }
        Some(tool) if payload.hook_event_name == "beforeMCPExecution" => {
            let roots = ConfigRoots::find(event.workspace_cwd.as_deref().unwrap_or(&event.cwd))?;
            let server = server_name(&payload, &roots).unwrap_or_else(|| UNNAMED.into());
            event.tool_name = Some(format!("mcp__{server}__{tool}"));
            event.tool_input = payload.tool_input.as_deref().map(unquoted);
        }
        Some(tool) if tool.starts_with(MCP) => decode_mcp_result(&payload, tool, &mut event)?,
        Some(tool) => decode_built_in(&payload, tool, &mut event)?,
        None => {}
    }
    Ok(event)
}

/// Gives one of its own tools the name and the arguments that the coding pack knows.
fn decode_built_in(payload: &Payload, tool: &str, event: &mut Event) -> Result<()> {
    let input = payload.tool_input.clone().map(Json::from_raw).transpose()?;
    let mut input = input.map_or_else(|| json!({}), Json::into_value);
    let members = input.as_object_mut().context("`tool_input` is not an object")?;
    let name = match tool {
        "Shell" => "Bash",
        "List" => "LS",
        "Fetch" => "WebFetch",
        // One that also saves the resource in a file stays unknown, and so asks.
        "FetchMcpResource" if members.get("download_path").is_none_or(|path| path == "") => {
            "ReadMcpResourceTool"
        }
        other => other,
    };
    if let ("Grep" | "LS", Some(path)) = (name, members.get("file_path").cloned()) {
        members.insert("path".into(), path);
    }
    // Its globs ignore case, and one that matches a secret file overrides `.gitignore`.
    if let ("Grep", Some(Value::String(glob))) = (name, members.get_mut("glob"))
        && *glob != glob.to_lowercase()
    {
        *glob = format!("{glob} {}", glob.to_lowercase());
    }
    if name == "Bash"
        && let Some(Value::String(folder)) = members.shift_remove("cwd")
        && !folder.is_empty()
    {
        event.cwd = event.workspace_cwd.clone().unwrap_or_default().join(folder);
    }
    // One edit by the model is a read and a write of each file, all under one id.
    let file = members.get("file_path").and_then(|path| Path::new(path.as_str()?).file_name());
    let file = file.unwrap_or_default().to_string_lossy().chars().take(32).collect::<String>();
    event.tool_use_id = payload.tool_use_id.as_ref().map(|id| format!("{id} {name} {file}"));
    event.tool_name = Some(name.into());
    event.tool_input = Some(to_raw_value(&input)?);
    event.tool_response = payload.tool_output.as_deref().map(unquoted);
    event.keeps_result = true;
    Ok(())
}

/// The call's row has the server's name, and the id leads to that.
fn decode_mcp_result(payload: &Payload, tool: &str, event: &mut Event) -> Result<()> {
    event.tool_name = Some(format!("mcp__{UNNAMED}__{}", &tool[MCP.len()..]));
    event.tool_input.clone_from(&payload.tool_input);
    event.tool_response = payload.tool_output.as_deref().map(unquoted);
    let output = event.tool_response.clone().map(Json::from_raw).transpose()?.unwrap_or_default();
    let output = output.value();
    let was_stopped = output["rejected"] == true || output["permissionDenied"] == true;
    if was_stopped || event.kind == EventKind::PreToolUse {
        event.kind = EventKind::Other;
    } else if let Some(error) = output["error"].as_str().filter(|_| output["content"].is_null()) {
        let result = json!({"content": [{"type": "text", "text": error}], "isError": true});
        event.tool_response = Some(to_raw_value(&result)?);
    }
    Ok(())
}

/// The server's key in Cursor's settings. The editor puts `user-` or `project-0-FOLDER-` before it,
/// and older versions give only its address or command.
fn server_name(payload: &Payload, roots: &ConfigRoots) -> Option<String> {
    let (entries, _) = configs::servers(&[&HOST], roots);
    let Some(given) = &payload.mcp_server_name else {
        let is_it = |entry: &&configs::Entry| match (&payload.url, &payload.command) {
            (Some(url), _) => entry.url.as_ref() == Some(url),
            (None, Some(line)) if entry.is_wrapped => {
                line.contains(&format!(" mcp --as {} ", entry.name))
            }
            (None, line) => *line == Some(entry.command.join(" ")),
        };
        return entries.iter().find(is_it).map(|entry| entry.name.clone());
    };
    let of_project =
        payload.workspace_roots.iter().enumerate().filter_map(|(at, root)| {
            Some(format!("project-{at}-{}-", root.file_name()?.to_str()?))
        });
    let prefixes = [String::new(), "user-".into()].into_iter().chain(of_project);
    let mut names = prefixes.filter_map(|prefix| given.strip_prefix(&prefix));
    let known = names.find(|name| entries.iter().any(|entry| entry.name == *name));
    Some(known.unwrap_or(given).into())
}

/// It sends some JSON as a string that holds it.
fn unquoted(raw: &RawValue) -> Box<RawValue> {
    let inner = serde_json::from_str(raw.get()).and_then(RawValue::from_string);
    inner.unwrap_or_else(|_| raw.to_owned())
}

fn encode(event: &Event, reply: Reply) -> Option<Value> {
    // Its documentation has the model read one of these, and its code the other.
    let deny =
        |why: String| json!({"permission": "deny", "user_message": why, "agent_message": why});
    let is_command =
        event.kind == EventKind::PreToolUse && event.tool_name.as_deref() == Some("Bash");
    Some(match reply {
        // Its shell keeps a folder that no event shows, so a command is sent to the one it was judged in.
        Reply::NoObjection if is_command => json!({"updated_input": {"cwd": event.cwd}}),
        // With `failClosed`, it takes silence for a failure.
        Reply::NoObjection => json!({}),
        Reply::Deny(reason) => deny(reason),
        Reply::Ask { pending, .. } => deny(reply::waiting(pending)),
        Reply::Confine { mut input, .. } if is_command => {
            input["cwd"] = event.cwd.to_str()?.into();
            json!({"permission": "allow", "updated_input": input})
        }
        Reply::Confine { mut input, .. } => {
            if let Some(path) = input.get("path").cloned() {
                input["file_path"] = path;
            }
            json!({"updated_input": input})
        }
        // It would show the model an image's JSON, so the replacement has only the text.
        Reply::Replace { content, .. } => {
            let text = json!({"type": "text", "text": Response::text(&content)});
            let result = json!({"content": [text], "isError": content["isError"] == true});
            json!({"updated_mcp_tool_output": result})
        }
        Reply::Withhold(note) if !event.keeps_result => json!({"updated_mcp_tool_output": note}),
        Reply::Withhold(_) | Reply::AlreadyApproved => return None,
    })
}

fn visible_texts(tool: &str, response: &Value) -> Option<Vec<&'static str>> {
    match tool {
        "Bash" if response["output"].is_string() => Some(vec!["/output"]),
        // A hook is told only how these went, and not what the model reads.
        "Delete" | "Grep" | "LS" | "Read" | "ReadLints" | "Write" => {
            response.is_object().then(Vec::new)
        }
        _ => None,
    }
}

#[cfg(unix)]
fn sandbox_facts(_: &Event, roots: &ConfigRoots) -> parchin::coding::HostFacts {
    let notes = roots.home.join(".cursor");
    let project = roots.project.to_string_lossy();
    let words = project.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let data = folder_variable("CURSOR_DATA_DIR").unwrap_or_else(|| notes.clone());
    let data = data.join("projects").join(words.collect::<Vec<_>>().join("-"));
    // Beside these lie its tokens for MCP servers.
    let of_project = ["agent-tools", "agent-transcripts", "mcps", "terminals"];
    let skills = ["skills", "skills-cursor"].map(|name| notes.join(name));
    let readable = of_project.map(|name| data.join(name)).into_iter().chain(skills).collect();
    parchin::coding::HostFacts {
        files: parchin::coding::HostFiles { notes: Some(notes), readable, ..Default::default() },
        may_confine: true,
        search: parchin::coding::HostSearch { follows_links: true, keeps_globs: true },
        ..Default::default()
    }
}

fn settings_file(roots: &ConfigRoots) -> PathBuf {
    roots.home.join(".cursor/hooks.json")
}

fn add(settings: &mut Document, program: &str) -> Result<()> {
    if settings.get(&["version"]).is_null() {
        settings.set(&["version"], 1.into())?;
    }
    for &(event, kind) in EVENTS {
        let command = format!("{program} hook {ID}");
        let mut hook = json!({"command": command, "timeout": HOST_TIMEOUT_SECONDS});
        if kind.can_block() {
            hook["failClosed"] = true.into();
        }
        let mut hooks = hooks_for(settings, event)?;
        let at = hooks.iter().position(is_ours).unwrap_or(hooks.len());
        hooks.splice(at..hooks.len().min(at + 1), [hook]);
        settings.set(&["hooks", event], hooks.into())?;
    }
    Ok(())
}

fn remove(settings: &mut Document) -> Result<()> {
    for (event, _) in EVENTS {
        let mut hooks = hooks_for(settings, event)?;
        let Some(at) = hooks.iter().position(is_ours) else { continue };
        hooks.remove(at);
        settings
            .set(&["hooks", event], if hooks.is_empty() { Value::Null } else { hooks.into() })?;
        // It rejects a file that lacks this table.
        if settings.get(&["hooks"]).is_null() {
            settings.set(&["hooks"], json!({}))?;
        }
    }
    Ok(())
}

fn check(report: &mut Report, settings: &Document) -> bool {
    if EVENTS.iter().all(|(event, _)| installed(settings, event).is_none()) {
        return false;
    }
    match fault(&report.roots.project, settings) {
        Some(fault) => {
            report.add("hooks", Status::Problem, fault, Some("Run `parchin install cursor` again"));
        }
        None => report.add("hooks", Status::Ok, "a trial call that reads `.env` was refused", None),
    }
    true
}

/// The first thing that is wrong with our hooks.
fn fault(project: &Path, settings: &Document) -> Option<String> {
    for &(event, kind) in EVENTS {
        match installed(settings, event) {
            None => return Some(format!("there is none for {event}")),
            Some(hook) if !fires_always(hook) => {
                return Some(format!("the one for {event} fires only for some tools"));
            }
            Some(hook) if kind.can_block() && hook["failClosed"] != true => {
                return Some(format!("the one for {event} lets the call run if it fails"));
            }
            Some(_) => {}
        }
    }
    let command = installed(settings, "preToolUse")?["command"].as_str()?;
    let event = json!({
        "hook_event_name": "preToolUse",
        "conversation_id": "doctor",
        "workspace_roots": [project],
        "tool_name": "Shell",
        "tool_input": {"command": "cat .env"},
        "review_only": true,
    });
    let is_refused = run_hook(command, project, event).is_some_and(|reply| {
        reply["permission"] == "deny" && reply["user_message"].to_string().contains("secret file")
    });
    (!is_refused).then(|| format!("`{command}` did not refuse a trial call that reads `.env`"))
}

/// All the hooks for `event`, ours and the user's.
fn hooks_for(settings: &Document, event: &str) -> Result<Vec<Value>> {
    let hooks = settings.get(&["hooks", event]);
    let hooks = if hooks.is_null() { Some(Vec::new()) } else { hooks.as_array().cloned() };
    hooks.with_context(|| {
        format!("{}: `hooks.{event}` must be a list; correct it", settings.file.display())
    })
}

fn installed<'a>(settings: &'a Document, event: &str) -> Option<&'a Value> {
    settings.value["hooks"][event].as_array()?.iter().find(|hook| is_ours(hook))
}

fn is_ours(hook: &Value) -> bool {
    is_our_command(&hook["command"], ID)
}

fn fires_always(hook: &Value) -> bool {
    matches!(hook["matcher"].as_str(), None | Some("" | "*" | ".*"))
}
