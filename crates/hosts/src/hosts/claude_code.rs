//! Claude Code.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Hooks, Host, ModelApi};
use crate::configs::{Config, ConfigRoots, folder_variable};
use crate::hook::event::{Event, EventKind};
use crate::hook::reply::{self, Reply};
use crate::hook::response::Response;
use crate::hook_groups::HookGroups;

const ID: &str = "claude-code";
/// It replaces `~/.claude`, and then also holds `.claude.json`.
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";

pub const HOST: Host = Host {
    id: ID,
    aliases: &[],
    title: "Claude Code",
    install_record: "ClaudeCode.json",
    configs: |roots| {
        let folder = folder_variable(FOLDER_VARIABLE).unwrap_or_else(|| roots.home.clone());
        let (file, project) = (folder.join(".claude.json"), roots.project.to_string_lossy());
        vec![
            Config::user(file.clone(), &["projects", &project, "mcpServers"]),
            Config::project(roots.project.join(".mcp.json"), &["mcpServers"]),
            Config::user(file, &["mcpServers"]),
        ]
    },
    hooks: Some(HOOKS),
};

const HOOKS: Hooks = Hooks {
    decode: |bytes| Event::from_json(bytes).map(super::vs_code::adapt),
    encode,
    guest: None,
    asks_user: true,
    keeps_folder: true,
    replaces_failures: false,
    tells_servers_of_session: true,
    visible_texts,
    #[cfg(unix)]
    sandbox_facts,
    settings_file: |roots| folder(roots).join("settings.json"),
    other_hook_files: &[],
    add: |settings, program| GROUPS.add(settings, program),
    remove: |settings| GROUPS.remove(settings),
    variables: Some(&["env"]),
    model_api: Some(ModelApi {
        provider: "anthropic",
        base_url_key: |_| vec!["env".into(), "ANTHROPIC_BASE_URL".into()],
        base_url_variable: "ANTHROPIC_BASE_URL",
        path: "",
        // With another address, it loads every tool's definition up front unless told not to.
        proxy_settings: &[(&["env", "ENABLE_TOOL_SEARCH"], "true")],
    }),
    telemetry: None,
    check: |report, settings| GROUPS.check(report, settings),
    uncovered: "`@file` mentions and the commands inside a skill are not judged, and a failed \
                call's output cannot be screened",
};

const GROUPS: HookGroups = HookGroups {
    host: ID,
    events: &[
        EventKind::SessionStart,
        EventKind::UserPromptSubmit,
        EventKind::PreToolUse,
        EventKind::PermissionRequest,
        EventKind::PostToolUse,
        EventKind::PostToolUseFailure,
        EventKind::SubagentStart,
        EventKind::Stop,
        EventKind::SessionEnd,
    ],
    project_settings: &[".claude/settings.json", ".claude/settings.local.json"],
    switches_off: |settings| settings["disableAllHooks"] == true,
};

fn folder(roots: &ConfigRoots) -> PathBuf {
    folder_variable(FOLDER_VARIABLE).unwrap_or_else(|| roots.home.join(".claude"))
}

fn encode(event: &Event, reply: Reply) -> Option<Value> {
    let replaced = |output| json!({"hookEventName": "PostToolUse", "updatedToolOutput": output});
    Some(match reply {
        Reply::NoObjection => return None,
        Reply::Deny(reason) => reply::decision("deny", &reason, None),
        Reply::Ask { pending, input } => reply::decision("ask", &reply::question(pending), input),
        Reply::Confine { input, only_reads } => {
            // `allow` would skip the prompt by which Claude Code keeps a plan from acting.
            let asks = event.permission_mode.as_deref() == Some("plan") && !only_reads;
            reply::decision(if asks { "ask" } else { "allow" }, reply::CONFINED, Some(input))
        }
        Reply::AlreadyApproved => reply::permission_granted(),
        // It silently keeps the original if the replacement has another shape.
        Reply::Replace { response, content } => {
            json!({"hookSpecificOutput": replaced(response.with(content))})
        }
        // It shows the model a blocked result all the same.
        Reply::Withhold(note) => {
            let output = replaced(Response::withheld(event, &note));
            json!({"decision": "block", "reason": note, "hookSpecificOutput": output})
        }
    })
}

fn visible_texts(tool: &str, response: &Value) -> Option<Vec<&'static str>> {
    let pointers: &[_] = match tool {
        "Bash" | "PowerShell" => &["/stdout", "/stderr"],
        "Read" => &["/file/content"],
        "WebFetch" => &["/result"],
        // An edit's response holds the whole file, which the model is not shown.
        "Edit" | "MultiEdit" | "NotebookEdit" | "Write" => {
            return response.is_object().then(Vec::new);
        }
        _ => return None,
    };
    if ["image", "pdf", "parts"].iter().any(|picture| response["type"] == *picture) {
        return Some(Vec::new());
    }
    let has_text = |pointer: &&str| response.pointer(pointer).is_some_and(Value::is_string);
    let found: Vec<_> = pointers.iter().copied().filter(has_text).collect();
    (!found.is_empty()).then_some(found)
}

#[cfg(unix)]
fn sandbox_facts(event: &Event, roots: &ConfigRoots) -> parchin::coding::HostFacts {
    let notes = folder(roots);
    // Its folder in `/tmp` for the project has the same name as its folder of transcripts.
    let transcript = event.transcript_path.as_deref();
    let name =
        transcript.and_then(|it| it.strip_prefix(notes.join("projects")).ok()?.iter().next());
    let name = name.map(PathBuf::from).unwrap_or_else(|| {
        roots.project.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-").into()
    });
    let user = format!("claude-{}", rustix::process::getuid().as_raw());
    let usual = || folder_variable("TMPDIR").filter(|_| !cfg!(target_os = "macos"));
    let tmp = folder_variable("CLAUDE_CODE_TMPDIR").or_else(usual);
    let tmp = tmp.and_then(|tmp| tmp.canonicalize().ok());
    let outputs =
        tmp.unwrap_or_else(|| parchin::sandbox::session::real_tmp().into()).join(user).join(name);
    // The session's id is the host's own, but it still has to be one name.
    let session = std::path::Path::new(&event.session_id).file_name();
    let scratch = session.map(|name| outputs.join(name).join("scratchpad"));

    let turns_sandbox_on = |file| {
        let settings = std::fs::read(file).ok().and_then(|it| serde_json::from_slice(&it).ok());
        settings.is_some_and(|settings: Value| settings["sandbox"]["enabled"] == true)
    };
    let of_project = GROUPS.project_settings.iter().map(|name| roots.project.join(name));
    let arguments = event.tool().map(|(_, arguments)| arguments).unwrap_or_default();
    parchin::coding::HostFacts {
        may_confine: of_project.chain([notes.join("settings.json")]).any(turns_sandbox_on),
        wants_outside: arguments.value()["dangerouslyDisableSandbox"] == true,
        files: parchin::coding::HostFiles {
            notes: Some(notes),
            outputs: Some(outputs),
            scratch,
            ..Default::default()
        },
        ..Default::default()
    }
}
