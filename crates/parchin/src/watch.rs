//! What a door does for a call after admitting it: watching it while it runs, and reading back
//! what it wrote.

use parchin_core::event;
use parchin_core::observation::{self, Form};
use parchin_core::policy::ReadBack;
use parchin_core::{Call, CallId, Caller, Decision};
use serde_json::Value;

use crate::store::{Durability, Subject};
use crate::{Guard, Outcome, Output, Permit, Result};

/// A read that the policy wants made after one write.
#[derive(Debug)]
pub struct Probe {
    write: (CallId, String, String),
    /// The tool to read with, by its name in the policy.
    pub tool: String,
    /// Its arguments and what its result must show, or the argument that the write lacked.
    wanted: Result<(Value, String), String>,
    is_exact: bool,
}

impl Probe {
    /// The read, as a call in the same session as `write`; or why there can be none.
    pub fn call(&self, write: Call) -> Result<Call, String> {
        let (args, _) = self.wanted.clone().map_err(|name| format!("the write had no `{name}`"))?;
        Ok(Call { tool: self.tool.clone(), args: args.into(), ..write })
    }
}

#[doc(hidden)]
impl Guard {
    /// Says that a door still waits for a permitted call. Returns the refusal if a kill switch now
    /// covers it: the door should then cancel it. Call this at least once a second.
    pub fn watch(&self, caller: &Caller, permit: &Permit) -> Result<Option<Decision>> {
        let policy = self.policy();
        self.store.write(Durability::Written, |txn| {
            txn.renew_lease(&permit.open)?;
            txn.switched_off(caller, &permit.open.tool, &policy)
        })
    }

    /// The read-back that the policy declares for a permitted write. Once the write has succeeded,
    /// admit and run [`Probe::call`] like any call, and give its answer to [`Guard::confirm`].
    pub fn probe(&self, permit: &Permit) -> Option<Probe> {
        let (open, args) = (&permit.open, permit.args().value());
        let loaded =
            if permit.is_elsewhere { self.policy_for(&open.session).ok()? } else { self.known() };
        let declared = loaded.policy.verify.get(&open.tool)?;
        let sought = declared.equals.as_deref().or(declared.contains.as_deref())?;
        let wanted = ReadBack::fill(&declared.args.clone().into(), args).and_then(|filled| {
            Ok(match ReadBack::fill(&sought.into(), args)? {
                Value::String(text) => (filled, text),
                other => (filled, other.to_string()),
            })
        });
        Some(Probe {
            write: (open.call, open.session.clone(), open.tool.clone()),
            tool: declared.tool.clone(),
            wanted,
            is_exact: declared.equals.is_some(),
        })
    }

    /// Records what a read-back showed, or why it could not be made, in our own words. Its result
    /// reaches nobody, so it is neither screened nor charged. Returns what to tell the model, unless
    /// the write is verified.
    pub fn confirm(
        &self,
        probe: Probe,
        read: Result<(Permit, Output), String>,
    ) -> Result<Option<String>> {
        let (verified, cause) = match (&read, &probe.wanted) {
            (Ok((_, output)), _) if output.failed => (Some(false), "reading it back failed"),
            (Ok((_, output)), Ok((_, sought))) if shows(output, sought, probe.is_exact) => {
                (Some(true), "")
            }
            (Ok(_), _) => (Some(false), "reading it back does not show what was written"),
            (Err(cause), _) => (None, cause.as_str()),
        };
        let cause = (verified != Some(true)).then_some(cause);
        self.store.write(Durability::Written, |txn| {
            if let Ok((permit, output)) = &read {
                let outcome = if output.failed { Outcome::Failed } else { Outcome::Succeeded };
                txn.close_call(&permit.open, outcome, "a read-back")?;
            }
            let (call, session, tool) = &probe.write;
            let (by, cause) = (probe.tool.clone(), cause.map(String::from));
            txn.record(
                Subject::of_call(session, *call, tool),
                &event::ReadBack { verified, by, cause },
            )
        })?;
        Ok(cause.map(|cause| {
            format!("[parchin: this write is not verified: {cause}. Do not report it as done.]")
        }))
    }
}

fn shows(output: &Output, sought: &str, is_exact: bool) -> bool {
    let content = output.content.value();
    let blocks = content["content"].as_array().filter(|_| output.form == Form::Tool);
    let texts = blocks.into_iter().flatten().filter_map(|block| block["text"].as_str());
    let whole = observation::full_text(content, output.form);
    let mut texts = texts.chain([&*whole]);
    texts.any(|text| if is_exact { text == sought } else { text.contains(sought) })
}
