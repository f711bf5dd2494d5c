//! Laying a policy's entries over those of its packs, and catching the ones that would miss.
//!
//! A rule under a misspelt name would restrict nothing, and nobody would notice.

use std::collections::BTreeMap;

use super::error::Mistake;
use super::file::{ArgEntry, ToolEntry};
use super::{Server, request_in};
use crate::Wildcard;

pub(super) type Entries = BTreeMap<String, ToolEntry>;

/// Lays the user's entries over the packs': first a wildcard, then the tool's own name. `"*"` is
/// only for tools that nothing else names.
pub(super) fn merge(
    mut written: Entries,
    packed: Entries,
    servers: &[Server],
) -> Result<Entries, Mistake> {
    for (name, entry) in written.iter().filter(|(name, _)| !name.contains('*')) {
        check(name, entry, &packed, servers).map_err(|m| m.under(&["tools", name]))?;
    }
    let mut wildcards: Vec<_> = written
        .iter()
        .filter(|(name, _)| name.contains('*') && *name != "*")
        .map(|(name, entry)| (Wildcard::new(name), entry.clone()))
        .collect();
    wildcards.sort_by_key(|(names, _)| names.as_str().len());
    for (name, pack) in packed {
        let mut entry = pack.clone();
        for (names, wider) in &wildcards {
            if names.matches(&name) && request_in(&name).is_none() {
                entry = for_each_path(wider, &pack).over(&entry);
                // With no effect of its own, it adjusts the pack's tools and declares no others.
                if wider.effect.is_none() {
                    written.remove(names.as_str());
                }
            }
        }
        if let Some(own) = written.get(&name) {
            entry = for_each_path(own, &pack).over(&entry);
        }
        written.insert(name, entry);
    }
    Ok(written)
}

/// `written`, with its lists for `path` also on a tool that calls its paths something else.
fn for_each_path(written: &ToolEntry, pack: &ToolEntry) -> ToolEntry {
    let mut entry = written.clone();
    let stray = ["path", "paths"].into_iter().filter(|name| !pack.args.contains_key(*name));
    for rule in stray.filter_map(|name| written.args.get(name)) {
        for (name, arg) in pack.args.iter().filter(|(_, arg)| arg.kind.as_deref() == Some("path")) {
            // This must only narrow, so a list that the pack has stays.
            let allow = rule.allow.clone().filter(|_| arg.allow.is_none());
            let deny = rule.deny.clone().filter(|_| arg.deny.is_none());
            entry.args.entry(name.clone()).or_insert(ArgEntry {
                allow,
                deny,
                ..ArgEntry::default()
            });
        }
    }
    entry
}

fn check(
    name: &str,
    entry: &ToolEntry,
    packed: &Entries,
    servers: &[Server],
) -> Result<(), Mistake> {
    let is_near =
        |known: &str, given: &str, slips| strsim::damerau_levenshtein(known, given) <= slips;
    if let Some(pack) = packed.get(name) {
        let strange = entry.args.keys().filter(|arg| !pack.args.contains_key(*arg));
        for given in strange.filter(|arg| !matches!(arg.as_str(), "path" | "paths")) {
            let is_meant = |known: &&String| known.len() > 3 && is_near(known, given, 1);
            if let Some(meant) = pack.args.keys().find(is_meant) {
                let cause = format!("`{name}` has no argument `{given}`");
                let mistake = Mistake::new(cause, format!("did you mean `{meant}`?"));
                return Err(mistake.under(&["args", given]));
            }
        }
        return Ok(());
    }
    let on_wire = |server: &Server| {
        let own = name.strip_prefix(&server.name)?.strip_prefix("__").filter(|_| server.prefix)?;
        Some(server.policy_name(own))
    };
    if let Some(meant) = servers.iter().find_map(on_wire) {
        let cause = format!("`{name}` is what clients call this tool, and not the policy");
        return Err(Mistake::new(cause, format!("write [tools.\"{meant}\"]")));
    }
    match packed.keys().find(|known| entry.effect.is_none() && is_near(known, name, 2)) {
        Some(meant) => Err(Mistake::new(
            format!("no pack declares `{name}`"),
            format!("did you mean `{meant}`?"),
        )),
        None => Ok(()),
    }
}
