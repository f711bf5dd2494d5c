//! What a door does for a call after admitting it: watching it while it runs, and reading back
//! what it wrote.

use parchin_core::observation::{self, Form};
use parchin_core::policy::ReadBack;
use parchin_core::switch::Switch;
use parchin_core::{Call, CallId, Caller, Decision};
use serde::Serialize;
use serde_json::Value;

use crate::edition::Edition;
use crate::store::{Durability, Event, Subject, Txn};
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

#[derive(Serialize)]
struct Checked<'a> {
    /// `None` if the read could not be made.
    verified: Option<bool>,
    by: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
}

impl Event for Checked<'_> {
    const KIND: &'static str = "verify";
}

#[derive(Serialize)]
struct Unread<'a> {
    outcome: Outcome,
    cause: &'a str,
}

impl Event for Unread<'_> {
    const KIND: &'static str = "result";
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
        let edition = self.known();
        self.store.write(Durability::Written, |txn| {
            txn.renew_watch(permit.call())?;
            edition.switched_off(txn, caller, &permit.ticket.tool)
        })
    }

    /// The refusal of `caller`'s requests to `provider`, if a kill switch covers them.
    pub fn provider_switch(&self, caller: &Caller, provider: &str) -> Result<Option<Decision>> {
        let edition = self.known();
        self.store.read(|txn| edition.provider_switched_off(txn, caller, provider))
    }

    /// The read-back that the policy declares for a permitted write. Once the write has succeeded,
    /// admit and run [`Probe::call`] like any call, and give its answer to [`Guard::confirm`].
    pub fn probe(&self, permit: &Permit) -> Option<Probe> {
        let (policy, ticket, args) = (self.policy(), &permit.ticket, permit.args().value());
        let declared = policy.verify.get(&ticket.tool)?;
        let sought = declared.equals.as_deref().or(declared.contains.as_deref())?;
        let wanted = ReadBack::fill(&declared.args.clone().into(), args).and_then(|filled| {
            Ok(match ReadBack::fill(&sought.into(), args)? {
                Value::String(text) => (filled, text),
                other => (filled, other.to_string()),
            })
        });
        Some(Probe {
            write: (ticket.call, ticket.session.clone(), ticket.tool.clone()),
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
                txn.close_call(permit.call())?;
                txn.record(permit.ticket.subject(), &Unread { outcome, cause: "a read-back" })?;
            }
            let (call, session, tool) = &probe.write;
            let subject = Subject { session: Some(session), call: Some(*call), tool: Some(tool) };
            txn.record(subject, &Checked { verified, by: &probe.tool, cause })
        })?;
        Ok(cause.map(|cause| {
            format!("[parchin: this write is not verified: {cause}. Do not report it as done.]")
        }))
    }
}

impl Edition {
    pub(crate) fn provider_switched_off(
        &self,
        txn: &Txn,
        caller: &Caller,
        provider: &str,
    ) -> Result<Option<Decision>> {
        let (switches, tool) = (txn.switches()?, format!("model.{provider}"));
        Ok(switches
            .iter()
            .find(|set| set.target.covers(&caller.name, &tool, &[]))
            .map(Switch::refusal))
    }

    pub(crate) fn switched_off(
        &self,
        txn: &Txn,
        caller: &Caller,
        tool: &str,
    ) -> Result<Option<Decision>> {
        let covers = |set: &&Switch| set.target.covers(&caller.name, tool, &self.policy.servers);
        Ok(txn.switches()?.iter().find(covers).map(Switch::refusal))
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
