//! Pinning tool definitions, so that a server cannot change what the model is told after a person
//! has reviewed it.
//!
//! A definition is pinned by `parchin init`, or else when it is first seen. While a server offers
//! another, the tool is withheld in that project, at every door.

use parchin_core::policy::Server;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use crate::digest::Digest;
use crate::screen::redact_json;
use crate::store::{Durability, Event, Row, Subject, Txn, params};
use crate::{Error, Guard, Result, Store};

const CHANGES: &str = "SELECT project, tool, server, reviewed, changed FROM pins
                       WHERE changed IS NOT NULL ORDER BY project, tool";

/// A tool that is withheld because its definition has changed.
#[derive(Clone, Debug, Serialize)]
pub struct PinChange {
    /// Names this very change, so that accepting it cannot accept a later one.
    pub id: String,
    /// The project.
    pub project: String,
    /// The tool.
    pub tool: String,
    /// From the reviewed definition to the new one.
    pub diff: String,
    #[serde(skip)]
    server: Digest,
}

#[derive(Serialize)]
struct Pinned<'a> {
    action: &'a str,
    project: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<&'a str>,
}

impl Event for Pinned<'_> {
    const KIND: &'static str = "pin";
}

#[doc(hidden)]
impl Guard {
    /// Compares the tools that `server` now lists with their pins, and pins those that have none.
    /// With `reviewer`, a person has just seen them, and they replace any pins. Returns the names
    /// of the tools that are withheld.
    pub fn note_definitions(
        &self,
        server: &Server,
        tools: &[Value],
        reviewer: Option<&str>,
    ) -> Result<Vec<String>> {
        let edition = self.current()?;
        // Servers on the command line all have the same name.
        let words = if server.from_command_line && !server.prefix {
            &server.command
        } else {
            std::slice::from_ref(&server.name)
        };
        let identity = self.store.key.digest(words.join("\0"));
        let tools = tools
            .iter()
            .filter_map(|tool| Some((server.policy_name(tool["name"].as_str()?), canonical(tool))));
        let is_pinned = |name: &str| edition.policy.tool(name).is_none_or(|tool| tool.pinned);
        let tools: Vec<_> = tools.filter(|(name, _)| is_pinned(name)).collect();
        self.store.write(Durability::Written, |txn| {
            let mut withheld = Vec::new();
            for (tool, text) in tools {
                let key = params![edition.project, tool, identity, text];
                txn.execute(
                    "INSERT INTO pins VALUES (?1, ?2, ?3, ?4, NULL) ON CONFLICT DO NOTHING",
                    key,
                )?;
                let this = "project = ?1 AND tool = ?2 AND server = ?3";
                let update = match reviewer {
                    Some(_) => "reviewed = ?4, changed = NULL",
                    None => "changed = nullif(?4, reviewed)",
                };
                let sql = format!(
                    "UPDATE pins SET {update} WHERE {this} AND coalesce(changed, reviewed) <> ?4"
                );
                let is_news = txn.execute(&sql, key)? > 0;
                if reviewer.is_some() {
                    txn.execute(&format!("UPDATE pins SET {update} WHERE {this}"), key)?;
                }
                let is_withheld = txn.is_withheld(&edition.project, &tool)?;
                if is_news {
                    let action = if is_withheld { "withhold" } else { "restore" };
                    let subject = Subject { tool: Some(&tool), ..Subject::default() };
                    txn.record(
                        subject,
                        &Pinned { action, project: &edition.project, author: reviewer },
                    )?;
                }
                withheld.extend(is_withheld.then_some(tool));
            }
            Ok(withheld)
        })
    }
}

impl Txn<'_> {
    pub fn is_withheld(&self, project: &str, tool: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM pins WHERE project = ?1 AND tool = ?2 AND changed IS NOT NULL";
        Ok(self.one(sql, [project, tool], |_| Ok(()))?.is_some())
    }
}

#[doc(hidden)]
impl Store {
    /// The tools that are withheld until a person has seen what changed.
    pub fn pin_changes(&self) -> Result<Vec<PinChange>> {
        self.read(|txn| txn.all(CHANGES, (), read_change))
    }

    /// Pins the new definition that `id` names, which lets its tool be used again.
    pub fn accept_pin(&self, id: &str, author: &str) -> Result<PinChange> {
        self.write(Durability::Synced, |txn| {
            let change =
                txn.all(CHANGES, (), read_change)?.into_iter().find(|change| change.id == id);
            let change = change.ok_or_else(|| Error::NoPinChange(id.into()))?;
            txn.execute(
                "UPDATE pins SET reviewed = changed, changed = NULL
                 WHERE project = ?1 AND tool = ?2 AND server = ?3",
                params![change.project, change.tool, change.server],
            )?;
            let subject = Subject { tool: Some(&change.tool), ..Subject::default() };
            txn.record(
                subject,
                &Pinned { action: "accept", project: &change.project, author: Some(author) },
            )?;
            Ok(change)
        })
    }
}

/// A definition in a form that key order and spacing do not change, and that diffs well.
fn canonical(tool: &Value) -> String {
    let mut tool = redact_json(tool);
    if let Some(members) = tool.as_object_mut() {
        members.shift_remove("_meta");
    }
    tool.sort_all_objects();
    format!("{tool:#}\n")
}

fn read_change(row: &Row) -> Result<PinChange> {
    let (project, tool, server): (String, String, Digest) = (row.get(0)?, row.get(1)?, row.get(2)?);
    let (reviewed, changed): (String, String) = (row.get(3)?, row.get(4)?);
    let id = blake3::hash(&[project.as_bytes(), &server, changed.as_bytes()].concat());
    let diff = TextDiff::from_lines(&reviewed, &changed).unified_diff().to_string();
    Ok(PinChange { id: id.to_hex()[..10].into(), project, tool, diff, server })
}
