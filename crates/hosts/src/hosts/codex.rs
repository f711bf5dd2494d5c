//! Codex.
//!
//! It silently skips a hook that the user has not trusted, so this file also keeps Codex's trust
//! records for our hooks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use heck::ToSnakeCase;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Hooks, Host, Settings};
use crate::configs::{Config, ConfigRoots, folder_variable};
use crate::doctor::{self, Report, Status};
use crate::document::{Document, to_toml};
use crate::hook::event::{Event, EventKind};
use crate::hook::reply::{self, Reply};
use crate::hook::response::Response;
use crate::hook_groups::{HookGroups, Installed};
use crate::launch::{self, CommandLine, Launcher};
use crate::routing::{ModelApi, Route, text};

const ID: &str = "codex";
const FOLDER_VARIABLE: &str = "CODEX_HOME";
const PROJECT_SETTINGS: &str = ".codex/config.toml";
const SYSTEM_SETTINGS: &str = "/etc/codex/config.toml";
/// What its trust records call the settings that `-c` gives.
const COMMAND_LINE_SETTINGS: &str = "/<session-flags>/config.toml";
/// Besides `openai`. It does not start if its settings define the local ones, and the clouds sign their requests.
const BUILT_IN_PROVIDERS: &[&str] =
    &["ollama", "lmstudio", "amazon-bedrock", "amazon-bedrock-runtime", "gcp"];

pub const HOST: Host = Host {
    id: ID,
    aliases: &[],
    title: "Codex",
    install_record: "Codex.json",
    configs: |roots| {
        vec![
            Config::project(roots.project.join(PROJECT_SETTINGS), &["mcp_servers"]),
            Config::user(settings_file(roots), &["mcp_servers"]),
        ]
    },
    hooks: Some(HOOKS),
};

const HOOKS: Hooks = Hooks {
    decode,
    encode,
    guest: None,
    asks_user: false,
    keeps_folder: false,
    replaces_failures: true,
    tells_servers_of_session: true,
    visible_texts: |tool, _| matches!(tool, "view_image" | "image_genimagegen").then(Vec::new),
    #[cfg(unix)]
    sandbox_facts: |event, roots| parchin::coding::HostFacts {
        files: parchin::coding::HostFiles {
            // It tells the model to copy an image from there into the project.
            outputs: Some(settings_file(roots).with_file_name("generated_images")),
            ..Default::default()
        },
        may_confine: event.permission_mode.as_deref() != Some("bypassPermissions"),
        ..Default::default()
    },
    settings_file,
    log_folders: &["sessions", "archived_sessions"],
    other_hook_files: &["hooks.json"],
    add,
    remove,
    variables: Some(&["shell_environment_policy", "set"]),
    model_api: Some(ModelApi {
        vendor: "openai",
        route,
        base_url_variable: "OPENAI_BASE_URL",
        path: "/v1",
        proxy_settings: &[],
    }),
    telemetry: Some(telemetry),
    launcher: Some(Launcher {
        program: "codex",
        read: read_command_line,
        add_hooks: add_for_run,
        switches_off,
        write: |line, _| {
            let settings = line.settings.value.as_object().into_iter().flatten();
            let options =
                settings.flat_map(|(key, it)| ["-c".into(), format!("{key}={}", to_toml(it))]);
            Ok(options.chain(line.rest.iter().cloned()).collect())
        },
    }),
    check,
    uncovered: "its hosted web search, and text typed into a running command, fire no hook",
};

const GROUPS: HookGroups = HookGroups {
    host: ID,
    events: &[
        EventKind::SessionStart,
        EventKind::UserPromptSubmit,
        EventKind::PreToolUse,
        EventKind::PermissionRequest,
        EventKind::PostToolUse,
        EventKind::SubagentStart,
        EventKind::SessionEnd,
    ],
    project_settings: &[PROJECT_SETTINGS],
    switches_off: |settings| settings["features"]["hooks"] == false,
};

fn settings_file(roots: &ConfigRoots) -> PathBuf {
    let folder = folder_variable(FOLDER_VARIABLE).unwrap_or_else(|| roots.home.join(".codex"));
    folder.join("config.toml")
}

/// Makes `cwd` the folder that a command runs in, if only its arguments say which that is.
fn decode(bytes: &[u8]) -> Result<Event> {
    #[derive(Deserialize)]
    struct Input {
        workdir: PathBuf,
    }
    let mut event = Event::from_json(bytes)?;
    let input = event.tool_input.as_ref().filter(|_| event.tool_name.as_deref() == Some("Bash"));
    if let Some(Input { workdir }) = input.and_then(|raw| serde_json::from_str(raw.get()).ok())
        && !event.cwd.ends_with(&workdir)
    {
        event.workspace_cwd.get_or_insert_with(|| event.cwd.clone());
        event.cwd.push(workdir);
    }
    Ok(event)
}

/// Codex takes an unknown key for a failed hook, and then runs the tool.
fn encode(_: &Event, reply: Reply) -> Option<Value> {
    Some(match reply {
        Reply::NoObjection => return None,
        Reply::Deny(reason) => reply::decision("deny", &reason, None),
        // It would run the tool after an `ask`.
        Reply::Ask { pending, .. } => reply::decision("deny", &reply::waiting(pending), None),
        Reply::Confine { input, .. } => reply::decision("allow", reply::CONFINED, Some(input)),
        Reply::AlreadyApproved => reply::permission_granted(),
        Reply::Replace { content, .. } => {
            let text = Response::text(&content);
            let reason = format!("[parchin: the call ran. This is its screened result.]\n{text}");
            json!({"decision": "block", "reason": reason})
        }
        // The hook's failure is enough to keep the result from the model.
        Reply::Withhold(_) => return None,
    })
}

fn route(settings: &Value, roots: &ConfigRoots) -> Result<Route, String> {
    let provider = text(&settings["model_provider"]).unwrap_or_else(|| "openai".into());
    let model = text(&settings["model"]);
    if provider == "openai" {
        let base_url = text(&settings["openai_base_url"]);
        let site = text(&settings["chatgpt_base_url"]);
        let site = site.as_deref().unwrap_or("https://chatgpt.com/backend-api");
        // An address that is set takes both an API key and a sign-in.
        let sign_in_url =
            base_url.is_none().then(|| format!("{}/codex", site.trim_end_matches('/')));
        let loss = (base_url.is_none() && is_in_workspace(roots)).then_some(
            "Codex does not look up your ChatGPT workspace's region, and uses ChatGPT's usual address",
        );
        return Ok(Route {
            provider,
            key: vec!["openai_base_url".into()],
            base_url,
            sign_in_url,
            model,
            loss,
        });
    }
    let table = &settings["model_providers"][&provider];
    let base_url = text(&table["base_url"]);
    if BUILT_IN_PROVIDERS.contains(&provider.as_str())
        || base_url.is_none()
        || !table["aws"].is_null()
    {
        return Err(format!("its provider `{provider}` cannot be given a proxy's address"));
    }
    let key = vec!["model_providers".into(), provider.clone(), "base_url".into()];
    Ok(Route { provider, key, base_url, sign_in_url: None, model, loss: None })
}

/// Whether it is signed in to ChatGPT on an organisation's plan, which may be bound to a region.
fn is_in_workspace(roots: &ConfigRoots) -> bool {
    let plan = || {
        let sign_in = Document::read(&settings_file(roots).with_file_name("auth.json")).ok()?;
        let claims = sign_in.value["tokens"]["id_token"].as_str()?.split('.').nth(1)?;
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        text(&claims["https://api.openai.com/auth"]["chatgpt_plan_type"])
    };
    plan().is_some_and(|plan| !["free", "go", "plus", "pro"].iter().any(|it| plan.starts_with(it)))
}

fn read_command_line(arguments: &[String], user: &Document) -> Result<CommandLine> {
    let mut rest = arguments.to_vec();
    let mut settings = Document::new(COMMAND_LINE_SETTINGS.as_ref(), json!({}));
    for setting in launch::take_option(&mut rest, &["--config", "-c"], |it| it.contains('=')) {
        let (key, written) = setting.split_once('=').unwrap_or_default();
        // Codex takes what is not TOML for a string.
        let value = match toml::from_str::<Value>(&format!("value = {}", written.trim())) {
            Ok(table) => table["value"].clone(),
            Err(_) => written.trim().trim_matches(['"', '\'']).into(),
        };
        settings.set(&key.trim().split('.').collect::<Vec<_>>(), value)?;
    }
    let mut line = CommandLine { settings, beneath: Vec::new(), rest };
    line.beneath.extend(Document::read(SYSTEM_SETTINGS.as_ref()).map(|it| it.value));
    if line.flag(&["--ignore-user-config"]).is_none() {
        line.beneath.push(user.value.clone());
    }
    for name in line.values(&["--profile", "-p"]) {
        line.beneath
            .push(Document::read(&user.file.with_file_name(format!("{name}.config.toml")))?.value);
    }
    if line.flag(&["--oss"]).is_some() {
        let local = line
            .values(&["--local-provider"])
            .pop()
            .or_else(|| text(&line.in_force()["oss_provider"]));
        line.beneath.push(json!({"model_provider": local.as_deref().unwrap_or("ollama")}));
    }
    Ok(line)
}

/// The installed hooks are switched off for the run, since it may not read them or trust them.
fn add_for_run(line: &mut CommandLine, user: &Document, program: &str) -> Result<()> {
    for hook in GROUPS.installed(user) {
        let key = trust_key(&user.file, hook.event, hook.position, 0);
        line.settings.set(&["hooks", "state", &key, "enabled"], false.into())?;
    }
    add(&mut line.settings, program)
}

fn switches_off(line: &CommandLine, roots: &ConfigRoots) -> Option<String> {
    if let Some(flag) = line.flag(&["--remote", "--cloud"]) {
        return Some(format!("`{flag}`"));
    } else if line.values(&["--disable"]).iter().any(|feature| feature == "hooks") {
        return Some("`--disable hooks`".into());
    } else if (GROUPS.switches_off)(&line.in_force()) {
        return Some("the setting `features.hooks = false`".into());
    }
    GROUPS.switch_in(&roots.project).map(|file| format!("`features.hooks = false` in {file}"))
}

fn telemetry(proxy: &str) -> Settings {
    let exporter = json!({"endpoint": format!("{proxy}/v1/logs"), "protocol": "binary"});
    vec![
        (&["otel", "log_user_prompt"], false.into()),
        (&["otel", "metrics_exporter"], "none".into()),
        (&["otel", "exporter"], json!({"otlp-http": exporter})),
        (&["analytics", "enabled"], false.into()),
    ]
}

fn add(settings: &mut Document, program: &str) -> Result<()> {
    GROUPS.add(settings, program)?;
    for hook in GROUPS.installed(settings) {
        let key = trust_key(&settings.file, hook.event, hook.position, 0);
        settings.set(&["hooks", "state", &key, "trusted_hash"], trust_hash(&hook).into())?;
    }
    Ok(())
}

fn remove(settings: &mut Document) -> Result<()> {
    let file = settings.file.clone();
    for Installed { event, position, .. } in GROUPS.installed(settings) {
        settings.set(&["hooks", "state", &trust_key(&file, event, position, 0)], Value::Null)?;
        // Trust goes by position, and the user's later hooks move up by one.
        for (at, group) in HookGroups::of(settings, event)?.iter().enumerate().skip(position + 1) {
            for handler in 0..group["hooks"].as_array().map_or(0, Vec::len) {
                let [old, new] = [at, at - 1].map(|at| trust_key(&file, event, at, handler));
                let state = settings.get(&["hooks", "state", &old]).clone();
                settings.set(&["hooks", "state", &new], state)?;
                settings.set(&["hooks", "state", &old], Value::Null)?;
            }
        }
    }
    GROUPS.remove(settings)
}

fn check(report: &mut Report, settings: &Document) -> bool {
    if !GROUPS.check(report, settings) {
        return false;
    }
    let listed = list_hooks(&report.roots.project);
    let is_trusted = |own: &Installed| match &listed {
        Some(listed) => listed.iter().any(|hook| {
            hook["eventName"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(&own.event.name()))
                && hook["command"] == own.command()
                && hook["enabled"] == true
                && matches!(hook["trustStatus"].as_str(), Some("trusted" | "managed"))
        }),
        None => {
            let key = trust_key(&settings.file, own.event, own.position, 0);
            let state = settings.get(&["hooks", "state", &key]);
            state["trusted_hash"] == trust_hash(own) && state["enabled"] != false
        }
    };
    let untrusted = GROUPS.installed(settings).into_iter().filter(|own| !is_trusted(own));
    let untrusted = untrusted.map(|own| own.event.name()).collect::<Vec<_>>().join(", ");
    let source = if listed.is_some() { "Codex" } else { "its config" };
    if untrusted.is_empty() {
        report.add("trust", Status::Ok, format!("{source} says that the hooks are trusted"), None);
    } else {
        let detail = format!(
            "{source} says that these hooks are not trusted, so it skips them without a word: \
             {untrusted}"
        );
        let fix = "Trust them under `/hooks` in Codex, or run `parchin install codex` again";
        report.add("trust", Status::Problem, detail, Some(fix));
    }
    true
}

/// Codex's own list of its hooks, if it is on the `PATH`.
fn list_hooks(project: &Path) -> Option<Vec<Value>> {
    let client = json!({"name": "parchin", "version": env!("CARGO_PKG_VERSION")});
    let messages = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [project]}}),
    ];
    let codex =
        doctor::start(Command::new("codex").arg("app-server").current_dir(project), &messages)?;
    let reply = doctor::first_reply(codex, |reply| reply["id"] == 2)?;
    reply["result"]["data"][0]["hooks"].as_array().cloned()
}

/// The key of a hook's trust record.
fn trust_key(file: &Path, event: EventKind, group: usize, handler: usize) -> String {
    // Codex resolves its folder's links only if the variable names that folder.
    let folder = file.parent().filter(|_| std::env::var_os(FOLDER_VARIABLE).is_some());
    let folder = folder.and_then(|folder| folder.canonicalize().ok());
    let file = folder
        .zip(file.file_name())
        .map_or_else(|| file.to_owned(), |(folder, name)| folder.join(name));
    format!("{}:{}:{group}:{handler}", file.display(), event.name().to_snake_case())
}

/// What Codex calls the hook's `currentHash`: of its settings with defaults filled in and keys sorted.
fn trust_hash(Installed { event, group, .. }: &Installed) -> String {
    let name = event.name().to_snake_case();
    let mut identity = json!({"event_name": name, "hooks": [{"async": false, "timeout": 600}]});
    for (key, value) in group["hooks"][0].as_object().into_iter().flatten() {
        identity["hooks"][0][key] = value.clone();
    }
    if let Some(matcher) = group.get("matcher") {
        identity["matcher"] = matcher.clone();
    }
    identity.sort_all_objects();
    format!("sha256:{:x}", Sha256::digest(identity.to_string()))
}
