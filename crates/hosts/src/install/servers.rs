//! Putting the gateway in front of a host's MCP servers, where they stand.
//!
//! A wrapped server keeps its entry, its variables and its tools' names, so its secrets stay where
//! they were and the host's own permissions go on working.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::Host;
use crate::configs::{ConfigRoots, Entry};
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

/// Undoes [`wrap`] for each server in the table at `table`.
pub fn unwrap(document: &mut Document, table: &[String]) -> Result<()> {
    for (name, fields) in document.get(table).as_object().cloned().unwrap_or_default() {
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

fn is_gateway(fields: &Value) -> bool {
    let program = fields["command"].as_str().and_then(|program| Path::new(program).file_stem());
    program.is_some_and(|name| name == "parchin") && fields["args"][0] == "mcp"
}
