//! A prepared command's changes, in the approval queue.
//!
//! The approval is bound to the session, the command, and the digest of the changes that the person
//! saw. As with any call, sending the same command again acts on the answer: the saved changes are
//! written, and the command is not run a second time.

use parchin_core::Decision;
use parchin_core::state::Answer;
use parchin_sandbox::history::{History, Run, State};
use parchin_text::secrets;
use serde::Serialize;
use serde_json::json;

use super::{Happened, Job, Result, text};
use crate::digest::Digest;
use crate::edition::Edition;
use crate::store::{Durability, Event, Subject};
use crate::{Guard, Pending, Request};

/// Nobody reads more, and an approval of what nobody read is none.
const MAX_DIFF_BYTES: usize = 4 << 20;
const MAX_PENDING: u64 = 100;
const REASON: &str = "the command ran on a copy, and its changes are not in the workspace yet";

/// Where the changes of an earlier run of the same command stand.
pub enum Review {
    /// Nobody has answered.
    Waiting(Pending),
    /// They were approved, and this many paths have now been written.
    Applied(usize),
    /// They were rejected, perhaps with a message.
    Rejected(Option<String>),
}

#[derive(Serialize)]
struct Decided<'a> {
    #[serde(flatten)]
    decision: &'a Decision,
    policy: &'a str,
    run: u64,
    changes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    approver: Option<&'a str>,
}

impl Event for Decided<'_> {
    const KIND: &'static str = "decision";
}

impl Review {
    /// What to tell the command's author.
    pub fn message(&self) -> String {
        match self {
            Self::Waiting(Pending { call, .. }) => format!(
                "approval pending: {REASON}. Once the user has read them in `parchin approvals` \
                 and run `parchin approve {call}`, send the same command again to apply them"
            ),
            Self::Applied(paths) => format!("the approved changes were applied ({paths} paths)"),
            Self::Rejected(None) => "the user rejected the changes".into(),
            Self::Rejected(Some(message)) => format!("the user rejected the changes: {message}"),
        }
    }
}

#[doc(hidden)]
impl Guard {
    /// Acts on the answer, if this command was prepared before and its changes were put to a person.
    pub fn review(&self, job: &Job) -> Result<Option<Review>> {
        let edition = self.current()?;
        if !job.settings.prepare {
            return Ok(None);
        }
        let spec = edition.job_spec(job)?;
        let Some(workspace) = &spec.workspace else { return Ok(None) };
        let (history, label) = (self.store.history(workspace, &spec.hide)?, job.label());
        let session = job.author.session.as_deref().unwrap_or_default();
        for run in
            history.runs()?.iter().filter(|run| run.state == State::Prepared && run.label == label)
        {
            let binding = edition.bind_changes(job, &history, run);
            let found = self.store.write(Durability::Synced, |txn| {
                let Some(approval) = txn.matching_approval(session, &binding)? else {
                    return Ok(None);
                };
                let decision = match &approval.answer {
                    None => return Ok(Some(approval)),
                    Some(Answer::Approved) => Decision {
                        reason: "the user approved the changes".into(),
                        ..Decision::pass()
                    },
                    Some(Answer::Rejected(_)) => {
                        Decision::deny("the user rejected the changes").at_gate("approval")
                    }
                };
                txn.remove_approval(approval.call)?;
                let subject = Subject { call: Some(approval.call), ..job.author.subject() };
                txn.record(
                    subject,
                    &edition.decided(&decision, run, approval.approver.as_deref()),
                )?;
                Ok(Some(approval))
            })?;
            let Some(approval) = found else { continue };
            return Ok(Some(match approval.answer {
                None => Review::Waiting(Pending { call: approval.call, decision: ask() }),
                Some(Answer::Rejected(message)) => Review::Rejected(message),
                Some(Answer::Approved) => {
                    history.apply(run.id)?;
                    let subject = Subject { call: Some(approval.call), ..job.author.subject() };
                    self.store.record(subject, &Happened::to("apply", Some(run)))?;
                    Review::Applied(run.changes.len())
                }
            }));
        }
        Ok(None)
    }
}

impl Edition {
    pub(super) fn ask_to_apply(&self, job: &Job, history: &History, run: &Run) -> Result<Pending> {
        let refuse = |why: &str| {
            parchin_sandbox::Error::History(format!(
                "the command's changes were dropped, because {why}"
            ))
        };
        let diff = history.diff(run, MAX_DIFF_BYTES)?.ok_or_else(|| {
            refuse(
                "their diff is over 4 MiB: make them in steps, or let git ignore what is generated",
            )
        })?;
        let before: String = diff.split_inclusive('\n').filter(|it| !it.starts_with('+')).collect();
        let (decision, binding) = (ask(), self.bind_changes(job, history, run));
        let request = Request {
            gate: decision.gate.clone(),
            grants: Vec::new(),
            reason: REASON.into(),
            targets: vec![text(history.workspace())],
            args: json!({"command": run.label, "paths": run.changes.len()}),
            diff: Some(secrets::redact_for_review(&diff, &before).into_owned()),
        };
        let session = job.author.session.as_deref().unwrap_or_default();
        let call = self.store.write(Durability::Synced, |txn| {
            if txn.count_pending(session)? >= MAX_PENDING {
                return Ok(None);
            }
            let call = txn.next_call_id()?;
            let subject =
                Subject { session: Some(session), call: Some(call), ..job.author.subject() };
            txn.record(subject, &self.decided(&decision, run, None))?;
            txn.add_approval(subject, &binding, self.policy.approvals.expire_seconds, &request)?;
            Ok(Some(call))
        })?;
        let call = call.ok_or_else(|| refuse("too many calls already wait for the user"))?;
        Ok(Pending { call, decision })
    }

    fn decided<'a>(
        &'a self,
        decision: &'a Decision,
        run: &Run,
        approver: Option<&'a str>,
    ) -> Decided<'a> {
        Decided { decision, policy: &self.version, run: run.id, changes: run.digest(), approver }
    }

    fn bind_changes(&self, job: &Job, history: &History, run: &Run) -> Digest {
        let mut hasher = self.store.key.hasher();
        hasher.bytes("prepared").bytes(history.workspace().as_os_str().as_encoded_bytes());
        hasher.bytes(run.id.to_le_bytes()).bytes(run.digest());
        hasher.bytes(job.directory.as_deref().map(text).unwrap_or_default());
        job.command.iter().for_each(|word| _ = hasher.bytes(word.as_encoded_bytes()));
        hasher.finish()
    }
}

fn ask() -> Decision {
    Decision::ask(REASON).at_gate("approval").by_rule("sandbox.prepare")
}
