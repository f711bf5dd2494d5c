//! Paging a result that the proxy has cut, for a client that has no paging tool.
//!
//! The proxy offers the tool to the model once there is something to page, and answers its calls.
//! A coding agent with live hooks needs none of this, since its hook answers a command.

use parchin_core::observation::{Form, full_text};
use parchin_core::policy::{PAGER, WIRE_PAGER};
use parchin_core::{Door, json};
use serde_json::Value;

use super::{ModelSession, ScreenedOutput};
use crate::{Paging, Result, page};

impl ModelSession {
    /// Whether the model may want to page one of a request's `results`.
    pub fn shows_cut_results(&self, results: &[ScreenedOutput]) -> Result<bool> {
        let (invitation, mut is_invited) = (format!("Call {WIRE_PAGER} with"), false);
        for changed in results.iter().filter_map(|result| result.changed.as_ref()) {
            json::each_string(changed, &mut |text| is_invited |= text.contains(&invitation));
        }
        // The tool stays when the result is masked, since a change of tools empties the provider's cache.
        Ok(is_invited || (results.iter().any(|result| result.masked) && self.has_pages()?))
    }

    /// Whether the request continues a stored conversation that has a cut result.
    pub fn continues_cut_results(&self) -> Result<bool> {
        Ok(self.previous.is_some() && self.has_pages()?)
    }

    /// Whether the paging tool's `args` name a result that the proxy has cut, and that a gateway's own
    /// paging tool would therefore not know.
    pub fn has_cut(&self, args: &Value) -> Result<bool> {
        let Some(call) = page::target(args).filter(|_| self.sender.library.is_none()) else {
            return Ok(false);
        };
        let ledger = self.loaded.store.read(|txn| txn.ledger(&self.key))?;
        Ok(ledger.iter().any(|row| row.id == call && row.door == Door::Proxy))
    }

    /// Runs the model's call `id` to the paging tool. Returns the page, or why there is none.
    pub fn page(&self, id: &str, args: &Value) -> Result<String> {
        let call = self.call(id, PAGER, args.clone());
        Ok(match self.guard.page(call, Paging::Tool(WIRE_PAGER))? {
            Ok(page) => full_text(page.content.value(), Form::Tool).into_owned(),
            Err(admission) => admission.objection(),
        })
    }

    fn has_pages(&self) -> Result<bool> {
        self.loaded.store.read(|txn| {
            let has_hooks = self.sender.may_have_hooks && txn.session(&self.key)?.hooks_are_live;
            Ok(!has_hooks && txn.has_pages(&self.key)?)
        })
    }
}
