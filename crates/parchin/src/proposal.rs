//! Structured proposals in the pipeline: the schema, a reply's record, and the trail through the log.
//!
//! Every reply is recorded, valid or not, with a keyed digest of the input that it answers. The
//! decision on its call names that record and that digest. No input reaches the disk, and no
//! rationale unless the policy asks for it.

use std::collections::HashSet;

use parchin_core::flow::FirstSeen;
use parchin_core::proposal::{Actions, BadProposal, Proposal, Risk};
use parchin_core::{Call, Caller, Json};
use parchin_text::secrets;

use serde_json::{Value, json};

use crate::digest::{Key, hex};
use crate::guard::session_key;
use crate::store::{Durability, Filter, Record, Subject, Txn};
use crate::{Error, Guard, Result};

const MAX_LOGGED_BYTES: usize = 1_024;

/// A model's reply that should be a proposal.
#[derive(Clone, Debug)]
pub struct Reply<'a> {
    /// Whose model it is.
    pub caller: Caller,
    /// The session, as the host names it.
    pub session: &'a str,
    /// What the model was answering. The log keeps a keyed digest of it.
    pub input: &'a str,
    /// What the model wrote.
    pub text: &'a str,
    /// The actions that [`Guard::proposal_schema`] was given.
    pub actions: &'a [String],
    /// More arguments for the call, or null. They must agree with those that the reply states.
    pub args: Json,
}

/// What [`Guard::propose`] makes of a reply.
#[derive(Debug)]
#[must_use]
pub enum Proposed {
    /// A call, which nothing has judged yet. Give it to [`Guard::admit`] or [`Guard::run`].
    Call(Call),
    /// The model chose no action.
    Nothing(Proposal),
    /// The reply is not a proposal. Show the model the message, and let it try again.
    Invalid(BadProposal),
}

impl<'a> Reply<'a> {
    /// The local user's model has answered `input` with `text`.
    pub fn new(session: &'a str, input: &'a str, text: &'a str) -> Self {
        Self { caller: Caller::local(), session, input, text, actions: &[], args: Json::default() }
    }
}

impl Guard {
    /// The closed JSON Schema of a proposal, for a model API's strict structured outputs.
    ///
    /// It offers those of `actions` that `caller` could run; with none given, every such tool that
    /// the policy declares by name.
    pub fn proposal_schema(&self, caller: &Caller, actions: &[String]) -> Result<Value> {
        let loaded = self.current()?;
        Ok(Actions::new(&loaded.policy, caller, actions)?.schema())
    }

    /// Validates and records a model's reply, and turns it into a call.
    ///
    /// The call has no more right to run than any other. See [the example](crate::examples#a-structured-proposal).
    pub fn propose(&self, reply: Reply) -> Result<Proposed> {
        let Reply { caller, session: named, input, text, actions, args } = reply;
        let session = session_key(&caller, named)?;
        let loaded = self.policy_for(&session)?;
        let mut read = Actions::new(&loaded.policy, &caller, actions)?.read(text, &args);
        let (input, reply) =
            (text_digest(&self.store.key, input), text_digest(&self.store.key, text));
        let proposal = read.as_ref().ok().map(|(proposal, _)| proposal);
        let keeps_rationale = loaded.policy.proposals.log_rationale;
        let fields = json!({
            "caller": caller.name,
            "input": input,
            "reply": reply,
            "resource": proposal.map(|it| for_log(&it.resource)),
            "risk": proposal.map(|it| it.risk),
            "rationale": proposal.filter(|_| keeps_rationale).map(|it| for_log(&it.rationale)),
            "problem": read.as_ref().err().map(BadProposal::to_string),
        });
        let (id, earlier_risk) = self.store.write(Durability::Written, |txn| {
            txn.visit(&loaded, &caller, &session)?;
            let tool = proposal.map(|proposal| proposal.action.as_str());
            txn.record_fields(
                "proposal",
                Subject { tool, ..Subject::of_session(&session) },
                fields,
            )?;
            let earlier =
                proposal.map(|proposal| note_rating(&self.store.key, txn, &session, proposal));
            Ok((txn.head()?.seq, earlier.transpose()?.unwrap_or_default()))
        })?;
        if let Ok((proposal, _)) = &mut read {
            (proposal.id, proposal.input, proposal.earlier_risk) = (id, input, earlier_risk);
        }
        Ok(match read {
            Ok((proposal, Some(args))) => {
                let call = Call::new(named, &proposal.action, args);
                Proposed::Call(Call { caller, proposal: Some(Box::new(proposal)), ..call })
            }
            Ok((proposal, None)) => Proposed::Nothing(proposal),
            Err(problem) => Proposed::Invalid(problem),
        })
    }

    /// What came of `input` in a session: the proposals that answered it, and every record of their
    /// calls, oldest first.
    pub fn trail(&self, caller: &Caller, session: &str, input: &str) -> Result<Vec<Record>> {
        let filter = Filter { session: Some(session_key(caller, session)?), ..Filter::default() };
        let input = Value::from(text_digest(&self.store.key, input));
        let (mut calls, mut trail) = (HashSet::new(), Vec::new());
        self.store.scan(&filter, |record| {
            let answered = match record.kind.as_str() {
                "proposal" => record.details.get("input"),
                _ => record.details.get("proposal").and_then(|link| link.get("input")),
            };
            if answered == Some(&input) || record.call.is_some_and(|call| calls.contains(&call)) {
                calls.extend(record.call);
                trail.push(record);
            }
            Ok::<_, Error>(())
        })?;
        Ok(trail)
    }
}

/// Remembers a rating with the session's labels, and returns the highest earlier one of the same
/// action and resource. Otherwise a call that a person rejected could come back as low risk.
fn note_rating(key: &Key, txn: &Txn, session: &str, proposal: &Proposal) -> Result<Risk> {
    let (root, mut earlier) = (txn.root_of(session)?, Risk::Low);
    for risk in [Risk::Medium, Risk::High] {
        let mut hasher = key.hasher();
        hasher.bytes("rating").bytes(&proposal.action).bytes(&proposal.resource);
        let digest = hasher.bytes([risk as u8]).finish();
        if txn.known_destination(&root, &digest)?.1.is_some() {
            earlier = risk;
        } else if risk == proposal.risk {
            let first_seen =
                FirstSeen { tool: proposal.action.clone(), turn: txn.session(session)?.turn };
            txn.note_first_seen(&root, &digest, &first_seen)?;
        }
    }
    Ok(earlier)
}

fn text_digest(key: &Key, text: &str) -> String {
    hex(&key.hasher().bytes("proposal").bytes(text).finish())
}

fn for_log(text: &str) -> String {
    let text = secrets::redact(text);
    text[..text.floor_char_boundary(MAX_LOGGED_BYTES)].into()
}
