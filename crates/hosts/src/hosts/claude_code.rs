//! Claude Code.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Hooks, Host};
use crate::configs::{Config, ConfigRoots, folder_variable};
use crate::document::{Document, save};
use crate::hook::event::{Event, EventKind};
use crate::hook::reply::{self, Reply};
use crate::hook::response::Response;
use crate::hook_groups::HookGroups;
use crate::launch::{self, CommandLine, Launcher};
use crate::routing::{ModelApi, Route, text};

const ID: &str = "claude-code";
/// It replaces `~/.claude`, and then also holds `.claude.json`.
const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const BASE_URL_VARIABLE: &str = "ANTHROPIC_BASE_URL";
/// Each makes it use a cloud's own API, whose requests are signed.
const CLOUD_VARIABLES: &[&str] =
    &["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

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
    log_folders: &["projects"],
    other_hook_files: &[],
    add: |settings, program| GROUPS.add(settings, program),
    remove: |settings| GROUPS.remove(settings),
    variables: Some(&["env"]),
    model_api: Some(ModelApi {
        vendor: "anthropic",
        route,
        base_url_variable: BASE_URL_VARIABLE,
        path: "",
        // With another address, it loads every tool's definition up front unless told not to.
        proxy_settings: &[(&["env", "ENABLE_TOOL_SEARCH"], "true")],
    }),
    telemetry: None,
    launcher: Some(Launcher {
        program: "claude",
        read: read_command_line,
        // One file cannot switch another's hooks off, so the installed ones serve the run.
        add_hooks: |line, user, program| match reads_user_settings(line) {
            true => GROUPS.add_missing(&mut line.settings, user, program),
            false => GROUPS.add(&mut line.settings, program),
        },
        switches_off,
        write: write_command_line,
    }),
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

fn route(settings: &Value, roots: &ConfigRoots) -> Result<Route, String> {
    let files =
        GROUPS.project_settings.iter().flat_map(|name| Document::read(&roots.project.join(name)));
    let of_project: Vec<_> = files.collect();
    for name in CLOUD_VARIABLES {
        let mut layers = of_project.iter().rev().map(|it| &it.value).chain([settings]);
        let value = layers.find_map(|it| it["env"].get(name)).map(Value::to_string);
        let value = value.or_else(|| std::env::var(name).ok()).unwrap_or_default().to_lowercase();
        if ["1", "true", "yes", "on"].contains(&value.trim_matches('"')) {
            return Err(format!("{name} is set, and the proxy does not speak that cloud's API"));
        }
    }
    // Claude Code asks before it trusts a project's address with the user's key, which the proxy cannot do.
    if let Some(own) = of_project.iter().find(|it| it.value["env"].get(BASE_URL_VARIABLE).is_some())
    {
        return Err(format!("{} sets {BASE_URL_VARIABLE}", own.file.display()));
    }
    let base_url = text(&settings["env"][BASE_URL_VARIABLE]);
    let is_first_party =
        base_url.is_none() && std::env::var(BASE_URL_VARIABLE).unwrap_or_default().is_empty();
    Ok(Route {
        provider: "anthropic".into(),
        key: vec!["env".into(), BASE_URL_VARIABLE.into()],
        base_url,
        sign_in_url: None,
        model: None,
        loss: is_first_party.then_some(
            "Claude Code turns Remote Control off, and may not offer its 1M-token context window",
        ),
    })
}

/// It takes one `--settings`, so the user's own becomes part of ours.
fn read_command_line(arguments: &[String], user: &Document) -> Result<CommandLine> {
    let mut rest = arguments.to_vec();
    let value = match launch::take_option(&mut rest, &["--settings"], |_| true).pop() {
        None => json!({}),
        Some(json) if json.trim_start().starts_with('{') => {
            serde_json::from_str(&json).context("`--settings` is not valid JSON; correct it")?
        }
        Some(file) => {
            let given = Document::read(file.as_ref())?;
            ensure!(given.text.is_some(), "`--settings` names {file}, which does not exist");
            given.value
        }
    };
    let settings = Document::new("--settings".as_ref(), value);
    let mut line = CommandLine { settings, beneath: Vec::new(), rest };
    if reads_user_settings(&line) {
        line.beneath.push(user.value.clone());
    }
    Ok(line)
}

fn reads_user_settings(line: &CommandLine) -> bool {
    let sources = line.values(&["--setting-sources"]).pop();
    sources.is_none_or(|sources| sources.split(',').any(|source| source.trim() == "user"))
}

/// The settings go into a private file, because every user of the machine can read a command line.
fn write_command_line(line: &CommandLine, folder: &Path) -> Result<Vec<String>> {
    let file = folder.join("settings.json");
    save(&file, &line.settings.value.to_string())?;
    let ours = ["--settings".into(), file.to_string_lossy().into()];
    Ok(ours.into_iter().chain(line.rest.iter().cloned()).collect())
}

fn switches_off(line: &CommandLine, roots: &ConfigRoots) -> Option<String> {
    if let Some(flag) = line.flag(&["--bare", "--safe-mode"]) {
        return Some(format!("`{flag}`"));
    } else if (GROUPS.switches_off)(&line.in_force()) {
        return Some("the setting `disableAllHooks`".into());
    }
    GROUPS.switch_in(&roots.project).map(|file| format!("`disableAllHooks` in {file}"))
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
            let (mut output, mut note) = response.with(content);
            describe_cut(event, &mut output, &mut note);
            let mut reply = replaced(output);
            note.into_iter().for_each(|note| reply["additionalContext"] = note.into());
            json!({"hookSpecificOutput": reply})
        }
        // It shows the model a blocked result all the same.
        Reply::Withhold(note) => {
            let output = replaced(Response::withheld(event, &note));
            json!({"decision": "block", "reason": note, "hookSpecificOutput": output})
        }
    })
}

/// Makes the other members of a replaced `output` agree with it, and moves the `note` on a cut into it where it can.
fn describe_cut(event: &Event, output: &mut Value, note: &mut Option<String>) {
    let number = |value: &Value| value.as_u64().unwrap_or(0) as usize;
    match event.tool_name.as_deref().unwrap_or_default() {
        "Read" => {
            let lines = output["file"]["content"].as_str().map(|text| text.split('\n').count());
            let stated = output.pointer_mut("/file/numLines");
            lines
                .zip(stated)
                .into_iter()
                .for_each(|(lines, stated)| *stated = lines.min(number(stated)).into());
        }
        "Glob" => {
            let listed = output["filenames"].as_array().map(Vec::len);
            if listed.is_some_and(|listed| listed < number(&output["numFiles"])) {
                output["truncated"] = true.into();
            }
        }
        "WebSearch" => {
            let results = output.get_mut("results").and_then(Value::as_array_mut);
            results.into_iter().for_each(|all| all.extend(note.take().map(Value::from)));
        }
        _ => {}
    }
}

fn visible_texts(tool: &str, response: &Value) -> Option<Vec<&'static str>> {
    let pointers: &[_] = match tool {
        "Bash" | "PowerShell" if response["isImage"] == true => &["/stderr"],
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
    (!found.is_empty() || response["isImage"] == true).then_some(found)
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
    let session = Path::new(&event.session_id).file_name();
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
