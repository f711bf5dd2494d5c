//! Reading the servers in one config. No error quotes a value, since it may be a secret.

use std::collections::BTreeMap;

use parchin_core::visible;
use serde_json::Value;

use super::{Config, remote};
use crate::Host;
use crate::document::Document;

const MAX_SERVERS: usize = 200;

/// A server as a host has it, with no variable expanded.
#[derive(Clone)]
pub struct Entry {
    /// Its key in the config.
    pub name: String,
    pub host: &'static Host,
    pub config: Config,
    /// The program and its arguments, without any `parchin mcp … --` in front. Empty for a remote
    /// server.
    pub command: Vec<String>,
    /// Whether the host already starts it through `parchin mcp`.
    pub is_wrapped: bool,
    /// The name after `--as`, for a remote server that is wrapped.
    pub gateway_name: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Names of variables that it gets from the host's own environment.
    pub pass_env: Vec<String>,
    /// A file of further variables.
    pub env_file: Option<String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    /// Those that the host takes from a variable are given as `${NAME}`.
    pub headers: BTreeMap<String, String>,
    /// Why the gateway cannot reach a remote server as the host does.
    pub(super) obstacle: Option<&'static str>,
    /// Whether the host has OAuth settings for a remote server.
    pub has_login_settings: bool,
    /// The only tools that the host offers, if it limits them.
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

impl Config {
    /// Its servers, or for each that cannot be read, why not. Leaves out those that are switched
    /// off, and parchin's own gateway.
    pub fn entries(&self, host: &'static Host) -> Vec<Result<Entry, String>> {
        let fail = |problem: String| format!("{}: {problem}", self.file.display());
        let document = match self.file.is_file().then(|| Document::read(&self.file)) {
            None => return Vec::new(),
            Some(Err(error)) => return vec![Err(format!("{error:#}"))],
            Some(Ok(document)) => document,
        };
        let table = match document.get(&self.key) {
            Value::Null => return Vec::new(),
            Value::Object(table) if table.len() <= MAX_SERVERS => table,
            _ => {
                let key = self.key.join(".");
                let problem = format!("`{key}` must hold servers by name, {MAX_SERVERS} at most");
                return vec![Err(fail(problem))];
            }
        };
        let entries = table.iter().filter_map(|(name, fields)| {
            let named = |why| fail(format!("the server `{}` {why}", visible::excerpt(name)));
            Entry::new(name, fields, host, self).map_err(named).transpose()
        });
        entries.collect()
    }
}

impl Entry {
    fn new(
        name: &str,
        fields: &Value,
        host: &'static Host,
        config: &Config,
    ) -> Result<Option<Self>, String> {
        if fields["enabled"] == false || fields["disabled"] == true {
            return Ok(None);
        } else if let Some(inner) = remote::unwrapped(fields, &config.file) {
            let args = list(fields, "args")?.unwrap_or_default();
            let gateway_name = args.into_iter().skip_while(|word| word != "--as").nth(1);
            let entry = Self::new(name, &inner, host, config)?;
            return Ok(entry.map(|entry| Self { is_wrapped: true, gateway_name, ..entry }));
        }
        let mut entry = Self {
            name: name.into(),
            host,
            config: config.clone(),
            command: text(fields, "command")?.into_iter().collect(),
            is_wrapped: false,
            gateway_name: None,
            obstacle: remote::obstacle(fields),
            has_login_settings: fields["command"].is_null() && remote::has_login_settings(fields),
            env: table(fields, "env")?,
            pass_env: list(fields, "env_vars")?.unwrap_or_default(),
            env_file: text(fields, "envFile")?,
            cwd: text(fields, "cwd")?,
            url: text(fields, "url")?,
            headers: table(fields, "headers")?,
            enabled_tools: list(fields, "enabled_tools")?,
            disabled_tools: list(fields, "disabled_tools")?.unwrap_or_default(),
        };
        entry.headers.extend(table(fields, "http_headers")?);
        for (header, variable) in table(fields, "env_http_headers")? {
            entry.headers.insert(header, format!("${{{variable}}}"));
        }
        if let Some(variable) = text(fields, "bearer_token_env_var")? {
            entry.headers.insert("Authorization".into(), format!("Bearer ${{{variable}}}"));
        }
        if entry.command.is_empty() {
            let nothing = || "has neither `command` nor `url`".to_owned();
            // No process is started, so nothing gets these.
            (entry.env, entry.pass_env) = Default::default();
            (entry.env_file, entry.cwd) = (None, None);
            return entry.url.is_some().then_some(Some(entry)).ok_or_else(nothing);
        }
        entry.url = None;
        entry.command.extend(list(fields, "args")?.unwrap_or_default());
        Ok(entry.unwrapped())
    }

    /// Whether the host offers the server's tool `name` to its model.
    pub fn offers(&self, name: &str) -> bool {
        let lists = |tools: &Vec<String>| tools.iter().any(|tool| tool == name);
        self.enabled_tools.as_ref().is_none_or(lists) && !lists(&self.disabled_tools)
    }

    /// The server behind any `parchin mcp … --`. A gateway with no `--` has none.
    fn unwrapped(mut self) -> Option<Self> {
        let is_gateway = |pair: &[String]| {
            let program = pair[0].rsplit(['/', '\\']).next().unwrap_or_default();
            program.split(['.', '@', '=']).next() == Some("parchin") && pair[1] == "mcp"
        };
        while let Some(start) = self.command.windows(2).position(is_gateway) {
            let end = start + self.command[start..].iter().position(|word| word == "--")?;
            for pair in self.command[start..=end].windows(2) {
                let passed = (pair[0] == "--env").then_some(pair[1].as_str());
                self.pass_env.extend(passed.or(pair[0].strip_prefix("--env=")).map(String::from));
            }
            self.command.drain(..=end);
            self.is_wrapped = true;
        }
        if self.is_wrapped {
            self.env.retain(|name, _| !name.starts_with("PARCHIN_"));
            self.pass_env.retain(|name| !name.starts_with("PARCHIN_"));
        }
        (!self.command.is_empty()).then_some(self)
    }
}

/// People write ports and switches without quotes.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn field<T>(
    value: &Value,
    wanted: impl FnOnce() -> String,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<Option<T>, String> {
    (!value.is_null()).then(|| read(value).ok_or_else(wanted)).transpose()
}

fn text(fields: &Value, key: &str) -> Result<Option<String>, String> {
    let text = field(&fields[key], || format!("needs text in `{key}`"), scalar)?;
    Ok(text.filter(|text| !text.is_empty()))
}

fn list(fields: &Value, key: &str) -> Result<Option<Vec<String>>, String> {
    let read = |value: &Value| value.as_array()?.iter().map(scalar).collect();
    field(&fields[key], || format!("needs a list of texts in `{key}`"), read)
}

fn table(fields: &Value, key: &str) -> Result<BTreeMap<String, String>, String> {
    let read = |value: &Value| {
        let members = value.as_object()?.iter().filter(|(_, value)| !value.is_null());
        members.map(|(name, value)| Some((name.clone(), scalar(value)?))).collect()
    };
    Ok(field(&fields[key], || format!("needs texts by name in `{key}`"), read)?.unwrap_or_default())
}
