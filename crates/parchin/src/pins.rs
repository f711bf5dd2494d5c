//! Pinning tool definitions, so that a server cannot change what the model is told after a person
//! has reviewed it.
//!
//! A definition is pinned by `parchin init`, or else when it is first seen. While a server offers
//! another, the tool is withheld in that project, at every door.

use parchin_core::policy::Server;
use serde_json::Value;

use crate::screen::redact_json;
use crate::store::Durability;
use crate::{Guard, Result};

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
        let loaded = self.current()?;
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
        let is_pinned = |name: &str| loaded.policy.tool(name).is_none_or(|tool| tool.pinned);
        let tools: Vec<_> = tools.filter(|(name, _)| is_pinned(name)).collect();
        self.store.write(Durability::Written, |txn| {
            let mut withheld = Vec::new();
            for (tool, text) in tools {
                let is_withheld =
                    txn.note_definition(&loaded.main_project, &tool, identity, &text, reviewer)?;
                withheld.extend(is_withheld.then_some(tool));
            }
            Ok(withheld)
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
