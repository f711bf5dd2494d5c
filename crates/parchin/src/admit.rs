//! The first half of the pipeline: admitting whatever needs a permit.
//!
//! Whatever is slow (resolving paths, hashing, building a diff) happens before. Then, in one
//! transaction, [`LoadedPolicy::admit`] reads the session, has `core` make the verdict, asks a person
//! or uses up their answer, and has the outcome recorded. Nothing else makes a permit, and nothing
//! else adds to the approval queue.

use std::collections::HashSet;

use parchin_core::event::Decided;
use parchin_core::intent::{self, Intent, Ruling};
use parchin_core::money::budget::Delay;
use parchin_core::state::State;
use parchin_core::{CallId, Caller, Decision, GateId, Verdict};

use crate::digest::Digest;
use crate::store::{Subject, Txn};
use crate::{Admission, LoadedPolicy, Pending, Refusal, Request, Result};

/// Something that needs a permit, with all that could be worked out before the store was locked.
pub(crate) trait Admissible {
    /// What it gets if it is allowed.
    type Permit;

    fn party(&self) -> Party<'_>;

    /// Reads what else its verdict depends on, and gives that to [`LoadedPolicy::decide`].
    fn judge(&mut self, loaded: &LoadedPolicy, txn: &Txn, state: &mut State) -> Result<Judged>;

    /// Records the verdict, whichever it is.
    fn record(&mut self, loaded: &LoadedPolicy, txn: &Txn, verdict: &Concluded) -> Result<()>;

    /// Takes from the budgets what it may use, and makes its permit.
    fn permit(&mut self, txn: &Txn, verdict: &Concluded) -> Result<Self::Permit>;
}

/// Who applies, and what a person would be asked.
#[derive(Clone, Copy)]
pub(crate) struct Party<'a> {
    pub caller: &'a Caller,
    /// The session's key.
    pub session: &'a str,
    /// The tool, or `model.PROVIDER`.
    pub tool: &'a str,
    /// The id that it has already, if it has one.
    pub id: Option<CallId>,
    /// What an approval of it is bound to. `None` if the approval queue has no say in it.
    pub binding: Option<&'a Digest>,
    /// What the person is shown, once that has been built.
    pub request: Option<&'a Request>,
    /// Whether an answer stands until it expires. Otherwise it is good for one verdict.
    pub keeps_answer: bool,
    /// Whether the host puts a question to the person in its own prompt.
    pub host_asks: bool,
}

/// A verdict, or what it still takes.
pub(crate) type Judged = Result<Ruling, Undecided>;

/// Why nothing has been decided. The work is done outside the store's lock, and `admit` runs again.
#[derive(Debug)]
pub(crate) enum Undecided {
    /// A person must be asked this, and what they are shown is not built yet.
    Request(Decision),
    /// The arguments must first be searched for these secrets.
    Secrets(HashSet<Digest>),
    /// The budgets cannot tell yet.
    Budget(Delay),
    /// The request's tool results have not come out as it assumes, and must be read again.
    Results,
}

/// A verdict that stands.
pub(crate) struct Concluded {
    pub id: CallId,
    pub ruling: Ruling,
    pub state: State,
    /// Whether it acts on an approval that was in the queue, answered or not.
    pub was_queued: bool,
    /// Whether the same question already waits for a person, so that there is nothing new to log.
    pub is_repeat: bool,
    /// Who answered.
    pub approver: Option<String>,
}

impl LoadedPolicy {
    pub(crate) fn admit<A: Admissible>(
        &self,
        txn: &Txn,
        applicant: &mut A,
    ) -> Result<Result<Admission<A::Permit>, Undecided>> {
        let Party { session, binding, .. } = applicant.party();
        let row = txn.session(session)?;
        let approval = match binding.filter(|_| row.has.approvals) {
            Some(binding) => txn.matching_approval(session, binding)?,
            None => None,
        };
        let mut state = State {
            switches: if row.has.switches { txn.switches()? } else { Vec::new() },
            answer: approval.as_ref().and_then(|approval| approval.answer.clone()),
            ..State::default()
        };
        let mut ruling = match applicant.judge(self, txn, &mut state)? {
            Ok(ruling) => ruling,
            Err(undecided) => return Ok(Err(undecided)),
        };

        let Party { session, tool, id, binding, request, keeps_answer, host_asks, .. } =
            applicant.party();
        let is_repeat = ruling.decision.verdict == Verdict::Ask && approval.is_some();
        // An answer outlives a denial by another gate, such as a budget that is then extended.
        let Decision { verdict, gate, .. } = &ruling.decision;
        let is_acted_on = gate.is_none() || ruling.decision.gate_id() == Some(GateId::Approval);
        let is_new_question = *verdict == Verdict::Ask && !is_repeat;
        let approval = approval.filter(|_| binding.is_some() && (is_repeat || is_acted_on));
        let id =
            approval.as_ref().map(|it| it.call).or(id).map_or_else(|| txn.next_call_id(), Ok)?;
        if is_new_question {
            match (intent::too_many_questions(txn.count_pending(session)?), binding.zip(request)) {
                (Some(refusal), _) => ruling = refusal.into(),
                (None, None) => return Ok(Err(Undecided::Request(ruling.decision))),
                (None, Some((binding, request))) => {
                    let lifetime = self.policy.approvals.expire_seconds;
                    txn.add_approval(
                        Subject::of_call(session, id, tool),
                        binding,
                        lifetime,
                        request,
                    )?;
                    if self.policy.approvals.notify && !host_asks {
                        txn.announce(id);
                    }
                }
            }
        } else if approval.is_some() && !is_repeat && !keeps_answer {
            txn.remove_approval(id)?;
        }

        let (was_queued, approver) = (approval.is_some(), approval.and_then(|it| it.approver));
        let concluded = Concluded { id, ruling, state, was_queued, is_repeat, approver };
        applicant.record(self, txn, &concluded)?;
        Ok(Ok(match concluded.ruling.decision.verdict {
            Verdict::Allow => Admission::Permit(applicant.permit(txn, &concluded)?),
            Verdict::Ask => {
                Admission::Pending(Pending { call: id, decision: concluded.ruling.decision })
            }
            Verdict::Deny => {
                Admission::Refusal(Refusal { call: id, decision: concluded.ruling.decision })
            }
        }))
    }

    /// The verdict of `core`, with no secret in its words.
    pub(crate) fn decide(&self, intent: Intent, party: Party, state: &State) -> Judged {
        use parchin_text::secrets;
        let ruling = self.chain.decide(intent, (party.caller, party.tool), &self.policy, state);
        let mut ruling = ruling.map_err(Undecided::Budget)?;
        let decision = &mut ruling.decision;
        if decision.verdict != Verdict::Allow {
            decision.reason = secrets::redact(&decision.reason).into_owned().into();
            decision.grants.retain(|grant| secrets::find(&grant.value).is_empty());
        }
        Ok(ruling)
    }

    /// What the log has of every decision.
    pub(crate) fn decided(&self, party: Party, verdict: &Concluded) -> Decided {
        Decided {
            decision: verdict.ruling.decision.clone(),
            caller: party.caller.name.clone(),
            policy: self.version.clone(),
            approver: verdict.approver.clone(),
            ..Decided::default()
        }
    }

    /// Admits an `intent` that needs nothing more from the store. Its permit is its id. `record` is
    /// given each verdict that is news. If a person may be asked, `party` must have the request.
    pub(crate) fn admit_plain(
        &self,
        txn: &Txn,
        party: Party,
        intent: Intent,
        record: impl FnMut(Subject, Decided, &Concluded) -> Result<()>,
    ) -> Result<Admission<CallId>> {
        let admitted = self.admit(txn, &mut Plain { party, intent, record })?;
        Ok(admitted.expect("only a tool call or a model request can be left undecided"))
    }
}

impl<'a> Party<'a> {
    /// A party that nobody can be asked about.
    pub fn new(caller: &'a Caller, session: &'a str, tool: &'a str) -> Self {
        Self {
            caller,
            session,
            tool,
            id: None,
            binding: None,
            request: None,
            keeps_answer: false,
            host_asks: false,
        }
    }

    pub fn subject(self, id: CallId) -> Subject<'a> {
        Subject::of_call(self.session, id, self.tool)
    }
}

struct Plain<'a, R> {
    party: Party<'a>,
    intent: Intent<'a>,
    record: R,
}

impl<R: FnMut(Subject, Decided, &Concluded) -> Result<()>> Admissible for Plain<'_, R> {
    type Permit = CallId;

    fn party(&self) -> Party<'_> {
        self.party
    }

    fn judge(&mut self, loaded: &LoadedPolicy, _: &Txn, state: &mut State) -> Result<Judged> {
        Ok(loaded.decide(self.intent, self.party, state))
    }

    fn record(&mut self, loaded: &LoadedPolicy, _: &Txn, verdict: &Concluded) -> Result<()> {
        if verdict.is_repeat {
            return Ok(());
        }
        (self.record)(self.party.subject(verdict.id), loaded.decided(self.party, verdict), verdict)
    }

    fn permit(&mut self, _: &Txn, verdict: &Concluded) -> Result<CallId> {
        Ok(verdict.id)
    }
}
