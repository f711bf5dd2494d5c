//! Drafting declarations from the record of `parchin run --observe`.
//!
//! The record shows that a tool was called, not what it does, and the model may have been hijacked
//! when it called it. So each tool is drafted as a write, which asks every time.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use parchin::store::Filter;
use parchin::{Source, Store};

use super::guess::is_plain;

/// `policy`, with the tools that it lacks and that would have been stopped in `session`, or in the
/// latest observed session.
pub fn with_observed(
    policy: String,
    store: &Store,
    session: Option<String>,
    project: &Path,
) -> Result<String> {
    const NONE: &str = "no observed call is on record; run the agent with `parchin run --observe`";
    let observed = Filter { kind: Some("observed".into()), ..Filter::default() };
    let latest = store.records(&Filter { last: Some(1), ..observed.clone() })?.pop();
    let session = session.or(latest.and_then(|record| record.session)).context(NONE)?;
    let mut calls = BTreeMap::new();
    for record in store.records(&Filter { session: Some(session), ..observed })? {
        *calls.entry(record.tool.unwrap_or_default()).or_insert(0) += 1;
    }
    ensure!(!calls.is_empty(), NONE);

    let declared = Source::from_text(&policy, project)?.parse()?;
    let mut text = policy
        + "\n# Called in an observed run. Each asks every time, until you give it its true effect.\n";
    for (tool, count) in
        calls.iter().filter(|(tool, _)| is_plain(tool) && declared.tool(tool).is_none())
    {
        writeln!(text, "\n# Calls: {count}\n[tools.\"{tool}\"]\neffect = \"write\"")?;
    }
    Source::from_text(&text, project)?.parse()?;
    Ok(text)
}
