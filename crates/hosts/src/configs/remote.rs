//! A server with a URL: its entry as one that starts the gateway, and back.
//!
//! The gateway's entry holds all that the first one did, so it is undone without a record. Headers
//! become variables, which the host expands as it did before, and so no secret is on a command line.

use std::collections::BTreeMap;
use std::path::Path;

use parchin::Policy;
use parchin_core::policy::{ExtraRemote, ExtraServer, Remote};
use serde_json::{Map, Value, json};

use super::secrets::mask;

const HEADER_VARIABLE: &str = "PARCHIN_HEADER_";
const URL_VARIABLE: &str = "PARCHIN_URL";
/// How to reach the network. Codex passes a server only the variables that its entry lists.
const NETWORK_VARIABLES: &[&str] = &[
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Why the gateway cannot reach the server of the entry `fields` as its host does, if it cannot.
pub(super) fn obstacle(fields: &Value) -> Option<&'static str> {
    let address = fields["url"].as_str()?.split('?').next()?.trim_end_matches('/');
    let is_streamable = match fields["type"].as_str() {
        Some(kind) => kind.to_lowercase().contains("http"),
        None => !address.ends_with("/sse"),
    };
    if !is_streamable {
        Some("it does not use Streamable HTTP")
    } else if ["headersHelper", "http_headers_helper"].iter().any(|key| !fields[key].is_null()) {
        Some("its client runs a program to get its headers")
    } else {
        None
    }
}

/// Whether the entry `fields` says how its host logs in, as with a client that is registered for that host.
pub(super) fn has_login_settings(fields: &Value) -> bool {
    ["auth", "oauth", "oauth_resource", "scopes"].iter().any(|key| !fields[key].is_null())
}

/// The gateway's settings for `url` and `headers`, or why it would refuse them. That quotes no value.
pub fn checked(url: &str, headers: &BTreeMap<String, String>) -> Result<Remote, String> {
    let headers_env = headers.keys().map(|name| (name.clone(), String::new())).collect();
    let remote = Some(ExtraRemote { url: url.into(), headers_env, token_env: None });
    let extra = ExtraServer { name: Some("it".into()), remote, ..ExtraServer::default() };
    let policy = Policy::parse("version = 1", Default::default(), Some(&extra));
    let remote = policy.map_err(|error| error.cause)?.servers.pop().and_then(|it| it.remote);
    let remote = remote.ok_or("it has no URL")?;
    Ok(Remote { headers: headers.clone(), headers_env: BTreeMap::new(), ..remote })
}

/// The entry `fields` of `file`, changed to run `program` with `args` and the server's address.
pub fn wrapped(fields: &Value, file: &Path, program: &str, mut args: Vec<String>) -> Value {
    let mut fields = fields.clone();
    let mut take = |key: &str| fields.as_object_mut().and_then(|it| it.shift_remove(key));
    let members = |table: Option<Value>| table.and_then(|it| it.as_object().cloned());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let (mut set, mut passed) = (Map::new(), Vec::new());

    let url = [text(&take("url").unwrap_or_default())];
    if mask(&url) == url && !url[0].contains("${") {
        args.extend(["--url".into(), url[0].clone()]);
    } else {
        args.extend(["--url-env".into(), URL_VARIABLE.into()]);
        set.insert(URL_VARIABLE.into(), url[0].as_str().into());
    }
    let headers = [take("headers"), take("http_headers")].into_iter().filter_map(members).flatten();
    for (name, value) in headers.filter(|(_, value)| !value.is_null()) {
        let mut variable = format!("{HEADER_VARIABLE}{}", variable_name(&name));
        while set.contains_key(&variable) {
            variable.push('_');
        }
        args.extend(["--header-env".into(), format!("{name}={variable}")]);
        set.insert(variable, text(&value).into());
    }
    for (name, variable) in members(take("env_http_headers")).unwrap_or_default() {
        args.extend(["--header-env".into(), format!("{name}={}", text(&variable))]);
        passed.push(variable);
    }
    if let Some(variable) = take("bearer_token_env_var") {
        args.extend(["--token-env".into(), text(&variable)]);
        passed.push(variable);
    }
    if is_codexs(file) {
        let in_use = NETWORK_VARIABLES.iter().filter(|name| std::env::var_os(name).is_some());
        passed.extend(in_use.map(|name| json!(name)));
    }

    if fields["type"].is_string() {
        fields["type"] = "stdio".into();
    }
    (fields["command"], fields["args"]) = (program.into(), args.into());
    if !passed.is_empty() {
        fields["env_vars"] = passed.into();
    }
    if !set.is_empty() {
        let own = members(fields.get("env").cloned()).unwrap_or_default();
        fields["env"] = Value::Object(own.into_iter().chain(set).collect());
    }
    fields
}

/// Undoes [`wrapped`]. `None` if `fields` does not start the gateway for a URL.
pub fn unwrapped(fields: &Value, file: &Path) -> Option<Value> {
    let args: Vec<_> = fields["args"].as_array()?.iter().filter_map(Value::as_str).collect();
    if !is_gateway(fields) || args.contains(&"--") {
        return None;
    }
    let mut env = fields["env"].as_object().cloned().unwrap_or_default();
    let mut entry = fields.as_object()?.clone();
    entry.retain(|key, _| !["command", "args", "env", "env_vars"].contains(&key.as_str()));
    let mut entry = Value::Object(entry);
    let headers = if is_codexs(file) { "http_headers" } else { "headers" };
    for pair in args.windows(2) {
        match (pair[0], pair[1].split_once('=')) {
            ("--url", _) => entry["url"] = pair[1].into(),
            ("--url-env", _) => entry["url"] = env.shift_remove(pair[1])?,
            ("--token-env", _) => entry["bearer_token_env_var"] = pair[1].into(),
            ("--header-env", Some((name, variable))) => {
                let (table, value) = match env.shift_remove(variable) {
                    Some(value) => (headers, value),
                    None => ("env_http_headers", variable.into()),
                };
                let mut all = entry[table].as_object().cloned().unwrap_or_default();
                all.insert(name.into(), value);
                entry[table] = all.into();
            }
            _ => {}
        }
    }
    if entry["type"].is_string() {
        entry["type"] = "http".into();
    }
    if !env.is_empty() {
        entry["env"] = env.into();
    }
    entry["url"].is_string().then_some(entry)
}

/// Whether the entry `fields` starts `parchin mcp`.
pub fn is_gateway(fields: &Value) -> bool {
    let program = fields["command"].as_str().and_then(|program| Path::new(program).file_stem());
    program.is_some_and(|name| name == "parchin") && fields["args"][0] == "mcp"
}

/// `text` as a part of a variable's name.
pub fn variable_name(text: &str) -> String {
    text.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Codex has its own keys for headers, and is the one host whose settings are TOML.
fn is_codexs(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "toml")
}
