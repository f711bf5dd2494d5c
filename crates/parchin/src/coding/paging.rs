//! The paging tool as a shell command, since a hook cannot give its host a new tool.
//!
//! No such program exists. The hook reads the command, has the page judged and charged, and puts it
//! into a file for the host to print. The result is then known by its fingerprints, like any that an
//! earlier door has settled.

use std::path::PathBuf;

use parchin_core::Call;
use parchin_core::json::as_text;
use parchin_core::policy::WIRE_PAGER;
use serde_json::{Value, json};

use super::{HookGuard, call_id, ticket};
use crate::{Error, Paging, Result};

const USAGE: &str = "parchin could not read this command. Send it by itself, with no pipe, as \
                     `parchin__more CALL [--offset N] [--lines N] [--search TEXT]`.";

impl HookGuard {
    /// Answers `call` if it is the paging command: with the arguments that the host must run in place of
    /// its own, or with the reason why there is no page.
    pub fn page(&self, call: &Call) -> Result<Option<Result<Value, String>>> {
        let Some(command) = paging_command(call).filter(|_| !self.is_remote) else {
            return Ok(None);
        };
        let Some(args) = arguments(command) else { return Ok(Some(Err(USAGE.into()))) };
        let paging = Call { args: args.into(), ..call.clone() };
        let page = match self.guard.page(paging, Paging::Command)? {
            Ok(page) => page.content,
            Err(admission) => return Ok(Some(Err(admission.objection()))),
        };
        let file = self.page_file(call);
        let written =
            self.folder.make().and_then(|_| std::fs::write(&file, &*as_text(page.value())));
        written.map_err(Error::Sandbox)?;
        let mut input = call.args.value().clone();
        input["command"] = format!("cat {}", parchin_shell::quote(&file.to_string_lossy())).into();
        Ok(Some(Ok(input)))
    }

    /// Deletes the page that the host has printed for `call`, if there is one.
    pub(super) fn forget_page(&self, call: &Call) {
        let _ = std::fs::remove_file(self.page_file(call));
    }

    fn page_file(&self, call: &Call) -> PathBuf {
        self.folder.path.join(format!("page-{}", ticket::digest(call_id(call))))
    }
}

fn paging_command(call: &Call) -> Option<&str> {
    let command = call.args.value()["command"].as_str().filter(|_| call.tool == "Bash")?;
    (command.split_whitespace().next() == Some(WIRE_PAGER)).then_some(command)
}

/// The paging tool's arguments, from the words of its command.
fn arguments(command: &str) -> Option<Value> {
    let words = shlex::split(command)?;
    let mut words = words.iter().skip(1).map(String::as_str);
    let mut args = json!({"call": words.next()?});
    while let Some(word) = words.next() {
        let (option, value) = word.split_once('=').or_else(|| Some((word, words.next()?)))?;
        match option.strip_prefix("--")? {
            name @ ("offset" | "lines") => args[name] = value.parse::<u64>().ok()?.into(),
            "search" => args["search"] = value.into(),
            _ => return None,
        }
    }
    Some(args)
}
