//! Putting the gateway in front of a host's MCP servers, where they stand.
//!
//! A wrapped server keeps its entry, its variables and its tools' names, so its secrets stay where
//! they were and the host's own permissions go on working.

use anyhow::Result;
use parchin::Policy;
use parchin_core::policy::PAGER;
use parchin_core::tool_name;
use serde_json::Value;

use crate::Host;
use crate::configs::remote::{self, is_gateway};
use crate::configs::{ConfigRoots, Entry, Level};
use crate::document::Document;

/// Starts `entry` as `PROGRAM mcp --as NAME OPTIONS -- COMMAND`.
pub fn wrap(
    document: &mut Document,
    entry: &Entry,
    program: &str,
    name: &str,
    options: &[String],
) -> Result<()> {
    let start = ["mcp", "--as", name].map(String::from).into_iter().chain(options.iter().cloned());
    let args: Vec<_> = start.chain(["--".into()]).chain(entry.command.iter().cloned()).collect();
    document.set(&key(entry, &["command"]), program.into())?;
    document.set(&key(entry, &["args"]), args.into())
}

/// Undoes [`wrap`] and [`remote::wrapped`] for each server in the table at `table`.
pub fn unwrap(document: &mut Document, table: &[String]) -> Result<()> {
    for (name, fields) in document.get(table).as_object().cloned().unwrap_or_default() {
        if let Some(entry) = remote::unwrapped(&fields, &document.file) {
            document.set(&[table, &[name]].concat(), entry)?;
            continue;
        }
        let args = fields["args"]
            .as_array()
            .filter(|args| is_gateway(&fields) && args.get(1).is_some_and(|it| it == "--as"));
        let inner = args
            .and_then(|args| args[args.iter().position(|word| word == "--")? + 1..].split_first());
        let Some((program, args)) = inner else { continue };
        let key = |field: &str| [table, &[name.clone(), field.into()]].concat();
        document.set(&key("command"), program.clone())?;
        document.set(&key("args"), if args.is_empty() { Value::Null } else { args.into() })?;
    }
    Ok(())
}

/// The key of a field of `entry` in its file.
pub fn key(entry: &Entry, field: &[&str]) -> Vec<String> {
    let own = [entry.name.as_str()].into_iter().chain(field.iter().copied());
    entry.config.key.iter().cloned().chain(own.map(String::from)).collect()
}

/// Whether every entry that `host` has for `server` starts `parchin mcp`. Hosts replace some
/// characters when they put a server's name into a tool's.
pub fn is_behind_gateway(host: &Host, roots: &ConfigRoots, server: &str) -> bool {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let mut found = Vec::new();
    for config in (host.configs)(roots) {
        let Ok(document) = Document::read(&config.file) else { return false };
        let entries = document.get(&config.key).as_object().into_iter().flatten();
        found.extend(
            entries.filter(|(name, _)| plain(name) == plain(server)).map(|(_, it)| is_gateway(it)),
        );
    }
    !found.is_empty() && !found.contains(&false)
}

/// What the gateway will call `tool`, when `host` sends it through its entry for `server`.
pub fn name_at_gateway(
    host: &Host,
    roots: &ConfigRoots,
    policy: &Policy,
    (server, tool): (&str, &str),
) -> String {
    let fields = (host.configs)(roots).into_iter().find_map(|config| {
        Document::read(&config.file).ok()?.get(&config.key).get(server).cloned()
    });
    let args = fields.iter().filter_map(|it| it["args"].as_array()).flatten();
    let own = args.filter_map(Value::as_str).take_while(|word| *word != "--");
    match own.skip_while(|word| *word != "--as").nth(1) {
        _ if tool_name::dotted(tool) == PAGER => PAGER.into(),
        Some(name) => match policy.servers.iter().find(|known| known.name == name) {
            Some(known) => known.policy_name(tool),
            None => format!("{name}.{tool}"),
        },
        None => policy.name_of(tool),
    }
}

/// Whether the host starts `entry` in the project. An editor starts a user's servers in no project's folder.
pub fn starts_in_project(entry: &Entry) -> bool {
    entry.config.level == Level::Project
        || entry.host.hooks.as_ref().is_some_and(|hooks| hooks.tells_servers_of_session)
}
