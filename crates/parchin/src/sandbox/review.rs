//! A prepared command's changes, in the approval queue.
//!
//! The approval is bound to the session, the command, and the digest of the changes that the person
//! saw. As with any call, sending the same command again acts on the answer: the saved changes are
//! written, and the command is not run a second time.

use parchin_core::event::Decided;
use parchin_core::intent::{self, Intent};
use parchin_core::policy::Effect;
use parchin_core::state::Answer;
use parchin_core::{CallId, Caller};
use parchin_sandbox::history::{History, State, Step};
use parchin_text::secrets;
use serde_json::json;

use super::{Job, Result, happened, text};
use crate::admit::Party;
use crate::digest::{Digest, Key};
use crate::store::{Durability, Subject, Txn};
use crate::{Admission, Guard, LoadedPolicy, Pending, Request};

/// Nobody reads more, and an approval of what nobody read is none.
const MAX_DIFF_BYTES: usize = 4 << 20;

/// Where the changes of an earlier run of the same command stand.
pub enum Review {
    /// Nobody has answered.
    Waiting(Pending),
    /// They were approved, and this many paths have now been written.
    Applied(usize),
    /// They were rejected, perhaps with a message.
    Rejected(Option<String>),
}

impl Review {
    /// What to tell the command's author.
    pub fn message(&self) -> String {
        match self {
            Self::Waiting(Pending { call, decision }) => format!(
                "approval pending: {}. Once the user has read them in `parchin approvals` \
                 and run `parchin approve {call}`, send the same command again to apply them",
                decision.reason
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
        let loaded = self.current()?;
        if !job.settings.prepare {
            return Ok(None);
        }
        let spec = loaded.job_spec(job)?;
        let Some(workspace) = &spec.workspace else { return Ok(None) };
        let history =
            self.store.history(workspace.clone(), &spec.hide, super::undo::room(&job.settings))?;
        let label = job.label();
        let session = job.author.session.as_deref().unwrap_or_default();
        for step in history
            .steps()?
            .iter()
            .filter(|step| step.state == State::Prepared && step.origin.label == label)
        {
            let binding = bind_changes(&self.store.key, job, &history, step);
            let answered = self.store.write(Durability::Synced, |txn| {
                let Some(approval) = txn.matching_approval(session, &binding)? else {
                    return Ok(None);
                };
                Ok(Some((loaded.admit_changes(txn, job, step, &binding, None)?, approval.answer)))
            })?;
            return Ok(Some(match answered {
                None => continue,
                Some((Admission::Pending(pending), _)) => Review::Waiting(pending),
                Some((Admission::Refusal(_), Some(Answer::Rejected(message)))) => {
                    Review::Rejected(message)
                }
                Some((Admission::Refusal(refusal), _)) => {
                    Review::Rejected(Some(refusal.decision.reason.into()))
                }
                Some((Admission::Permit(call), _)) => {
                    history.apply(step.id)?;
                    let subject = Subject { call: Some(call), ..job.author.subject() };
                    self.store.record(subject, &happened("apply", Some(step)))?;
                    Review::Applied(step.changes().len())
                }
            }));
        }
        Ok(None)
    }
}

impl LoadedPolicy {
    pub(super) fn ask_to_apply(
        &self,
        job: &Job,
        history: &History,
        step: &Step,
    ) -> Result<Pending> {
        let refuse = |why: &str| {
            parchin_sandbox::Error::History(format!(
                "the command's changes were dropped, because {why}"
            ))
        };
        let diff = history.diff(&step.changes(), MAX_DIFF_BYTES).ok_or_else(|| {
            refuse(
                "their diff is over 4 MiB: make them in steps, or let git ignore what is generated",
            )
        })?;
        let before: String = diff.split_inclusive('\n').filter(|it| !it.starts_with('+')).collect();
        let (decision, binding) =
            (intent::question_to_apply(), bind_changes(&self.store.key, job, history, step));
        let request = Request {
            gate: decision.gate,
            grants: Vec::new(),
            reason: decision.reason.into(),
            targets: vec![text(history.workspace())],
            args: json!({"command": step.origin.label, "paths": step.changes().len()}),
            diff: Some(secrets::redact_for_review(&diff, &before).into_owned()),
        };
        let admit = |txn: &Txn| self.admit_changes(txn, job, step, &binding, Some(&request));
        match self.store.write(Durability::Synced, admit)? {
            Admission::Pending(pending) => Ok(pending),
            other => Err(refuse(&other.refusal().unwrap_or_default().reason).into()),
        }
    }

    /// Admits writing the changes of `run`. It takes a `request` unless they are in the queue already.
    fn admit_changes(
        &self,
        txn: &Txn,
        job: &Job,
        step: &Step,
        binding: &Digest,
        request: Option<&Request>,
    ) -> crate::Result<Admission<CallId>> {
        let session = job.author.session.as_deref().unwrap_or_default();
        let (caller, binding) = (Caller::of_key(session).0, Some(binding));
        let party = Party { binding, request, ..Party::new(&caller, session, &job.author.tool) };
        self.admit_plain(txn, party, Intent::Apply, |subject, decided, _| {
            let (effect, changes) = (Some(Effect::Write), Some(step.digest()));
            txn.record(subject, &Decided { effect, run: Some(step.id), changes, ..decided })
        })
    }
}

fn bind_changes(key: &Key, job: &Job, history: &History, step: &Step) -> Digest {
    let mut hasher = key.hasher();
    hasher.bytes("prepared").bytes(history.workspace().as_os_str().as_encoded_bytes());
    hasher.bytes(step.id.to_le_bytes()).bytes(step.digest());
    hasher.bytes(job.directory.as_deref().map(text).unwrap_or_default());
    job.command.iter().for_each(|word| _ = hasher.bytes(word.as_encoded_bytes()));
    hasher.finish()
}
