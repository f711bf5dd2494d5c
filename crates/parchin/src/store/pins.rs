//! Tool definitions as they were last reviewed, and as they are now if that differs.

use serde::Serialize;
use serde_json::json;

use super::{Durability, Row, Store, Subject, Txn, params};
use crate::digest::Digest;
use crate::{Error, Result, policy_diff};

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

impl Txn<'_> {
    /// Compares a definition with its pin, which it becomes if there is none or if a `reviewer` has
    /// just seen it. Returns whether the tool is withheld. `server` tells its server from another that
    /// has a tool of the same name.
    pub fn note_definition(
        &self,
        project: &str,
        tool: &str,
        server: Digest,
        text: &str,
        reviewer: Option<&str>,
    ) -> Result<bool> {
        let key = params![project, tool, server, text];
        self.execute("INSERT INTO pins VALUES (?1, ?2, ?3, ?4, NULL) ON CONFLICT DO NOTHING", key)?;
        let this = "project = ?1 AND tool = ?2 AND server = ?3";
        let update = match reviewer {
            Some(_) => "reviewed = ?4, changed = NULL",
            None => "changed = nullif(?4, reviewed)",
        };
        let sql =
            format!("UPDATE pins SET {update} WHERE {this} AND coalesce(changed, reviewed) <> ?4");
        let is_news = self.execute(&sql, key)? > 0;
        if reviewer.is_some() {
            self.execute(&format!("UPDATE pins SET {update} WHERE {this}"), key)?;
        }
        let is_withheld = self.is_withheld(project, tool)?;
        if is_news {
            let action = if is_withheld { "withhold" } else { "restore" };
            self.record_pin(action, project, tool, reviewer)?;
        }
        Ok(is_withheld)
    }

    fn record_pin(&self, action: &str, project: &str, tool: &str, by: Option<&str>) -> Result<()> {
        let fields = json!({"action": action, "project": project, "author": by});
        self.record_fields("pin", Subject { tool: Some(tool), ..Subject::default() }, fields)
    }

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
            // Every other call waits for this transaction, so only the one diff is made.
            let named = |row: &Row| (change_id(row)? == id).then(|| read_change(row)).transpose();
            let change = txn.all(CHANGES, (), named)?.into_iter().flatten().next();
            let change = change.ok_or_else(|| Error::NoPinChange(id.into()))?;
            txn.execute(
                "UPDATE pins SET reviewed = changed, changed = NULL
                 WHERE project = ?1 AND tool = ?2 AND server = ?3",
                params![change.project, change.tool, change.server],
            )?;
            txn.record_pin("accept", &change.project, &change.tool, Some(author))?;
            Ok(change)
        })
    }
}

fn read_change(row: &Row) -> Result<PinChange> {
    Ok(PinChange {
        id: change_id(row)?,
        project: row.get(0)?,
        tool: row.get(1)?,
        server: row.get(2)?,
        diff: policy_diff(row.text(3)?, row.text(4)?),
    })
}

fn change_id(row: &Row) -> Result<String> {
    let parts = [row.text(0)?.as_bytes(), row.blob(2)?, row.text(4)?.as_bytes()];
    Ok(blake3::hash(&parts.concat()).to_hex()[..10].into())
}
