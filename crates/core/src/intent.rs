//! Everything that needs a permit, and the verdict on it.
//!
//! [`Chain::decide`] is the only place where a verdict is made. It looks at the kill switches first,
//! then at what is particular to the intent, and last at what a person has answered.

use crate::decision::APPROVED;
use crate::money::budget::{self, Budgets, Delay, Reservation, Table};
use crate::policy::Approval;
use crate::state::{Answer, State};
use crate::{Call, Caller, Chain, Context, Decision, GateId, Policy, Verdict, visible};

/// More questions than this from one session would only wear the person down.
pub const MAX_WAITING: u64 = 100;

/// What someone wants to do, with the facts that only this kind of intent has.
#[derive(Clone, Copy)]
pub enum Intent<'a> {
    /// To call a tool. For a coding agent's command, the context holds the verdict on its survey.
    Tool(&'a Call, &'a Context<'a>),
    /// To offer a model a tool that the provider runs, about whose calls nobody can be asked.
    Hosted(&'a Call, &'a Context<'a>),
    /// To make a call that the gates cannot be shown, for this reason.
    Unreadable(&'static str),
    /// To run a command that the user has typed, in the sandbox.
    Exec,
    /// To use a provider's endpoint that costs nothing.
    Provider,
    /// To send one model request.
    Model(&'a Budgets<'a>, &'a budget::Request<'a>),
    /// To send a batch of model requests.
    Batch(&'a Budgets<'a>, &'a budget::Batch<'a>),
    /// To write into the workspace what a command has changed in a copy of it.
    Apply,
    /// To widen parchin's own token for a server.
    Widen(&'a Lack<'a>),
    /// To open the sandbox of a whole agent, which a survey of that need has judged so.
    Open(&'a Decision),
}

/// Scopes that a server wants and parchin's token for it lacks.
#[derive(Clone, Copy, Debug)]
pub struct Lack<'a> {
    /// The server's name in the policy.
    pub server: &'a str,
    /// The scopes.
    pub scopes: &'a [String],
    /// The key of the server's login in the store.
    pub login: &'a str,
    /// Whether a wider token can be had with no browser.
    pub is_unattended: bool,
}

impl Lack<'_> {
    /// What the person is asked.
    pub fn question(&self) -> Decision {
        let Self { server, scopes, is_unattended, .. } = self;
        let then = match is_unattended {
            true => String::new(),
            false => format!(". After approving, run `parchin login {server}`"),
        };
        let reason = format!(
            "the server `{server}` refused this call, because parchin's token lacks the scope `{}`. \
         Approving widens the token, for later calls too{then}",
            scopes.join(" ")
        );
        Decision::ask(reason).by_gate(GateId::Scope)
    }
}

/// A verdict, and what follows from it for the money budgets.
#[derive(Clone, Debug)]
pub struct Ruling {
    /// The verdict and its grounds.
    pub decision: Decision,
    /// For a model request that may go: what it holds, and the limits that keep it within that.
    pub reservation: Reservation,
    /// For one that may not: the budget that has too little left, if that is why.
    pub exhausted: Option<Table>,
}

impl From<Decision> for Ruling {
    fn from(decision: Decision) -> Self {
        Self { decision, reservation: Reservation::default(), exhausted: None }
    }
}

impl Chain {
    /// The verdict on `caller`'s `intent` towards `tool`. A provider is the tool `model.PROVIDER`.
    /// Only a model request can be delayed.
    pub fn decide(
        &self,
        intent: Intent,
        (caller, tool): (&Caller, &str),
        policy: &Policy,
        state: &State,
    ) -> Result<Ruling, Delay> {
        // For a tool this is the chain's first gate, which a drill can leave out.
        if !matches!(intent, Intent::Tool(..))
            && let Some(refusal) = state.switched_off(caller, tool, policy)
        {
            return Ok(refusal.into());
        }
        let decision = match intent {
            Intent::Tool(call, context) => self.run(call, context),
            Intent::Hosted(call, context) => hosted(call, context),
            Intent::Unreadable(why) => Decision::deny(why).by_gate(GateId::Tool),
            Intent::Provider | Intent::Model(..) | Intent::Batch(..) if lacks(caller, tool) => {
                let reason =
                    format!("this token lacks the scope `{tool}`. Ask for one that has it");
                Decision::deny(reason).by_gate(GateId::Scope)
            }
            Intent::Exec | Intent::Provider => Decision::pass(),
            Intent::Model(budgets, request) => return budgets.judge(request, &policy.prices),
            Intent::Batch(budgets, batch) => budgets.judge_batch(batch),
            Intent::Apply => question_to_apply(),
            Intent::Widen(lack) => lack.question(),
            Intent::Open(surveyed) => surveyed.clone(),
        };
        Ok(with_answer(decision, state.answer.as_ref()).into())
    }
}

/// What a person is asked about an [`Intent::Apply`].
pub fn question_to_apply() -> Decision {
    let reason = "the command ran on a copy, and its changes are not in the workspace yet";
    Decision::ask(reason).by_gate(GateId::Approval).by_rule("sandbox.prepare")
}

/// The refusal of a new question from a session that has `waiting` open ones, if that is too many.
pub fn too_many_questions(waiting: u64) -> Option<Decision> {
    let reason = || format!("{MAX_WAITING} calls already wait for the user. Wait for them");
    (waiting >= MAX_WAITING).then(|| Decision::deny(reason()).by_gate(GateId::Approval))
}

fn lacks(caller: &Caller, scope: &str) -> bool {
    caller.scopes.as_ref().is_some_and(|held| !held.iter().any(|held| held.matches(scope)))
}

fn hosted(call: &Call, context: &Context) -> Decision {
    let runs_unasked =
        context.tool.is_some_and(|it| it.approval == Some(Approval::Never) && !it.needs_proposal());
    match runs_unasked && Chain::offers(call, context) {
        true => Decision::pass(),
        false => Decision::deny(format!(
            "the provider runs this tool, and the policy does not let it run unasked. To allow it, \
             add `[tools.{}]` with `effect = \"read\"`",
            call.tool
        ))
        .by_gate(GateId::Tool),
    }
}

fn with_answer(decision: Decision, answer: Option<&Answer>) -> Decision {
    match (decision.verdict, answer) {
        (Verdict::Allow | Verdict::Deny, _) | (Verdict::Ask, None) => decision,
        (Verdict::Ask, Some(Answer::Approved)) => Decision::new(Verdict::Allow, APPROVED),
        (Verdict::Ask, Some(Answer::Rejected(message))) => {
            let said = match message {
                Some(message) => format!(", saying: {}", visible::line(message)),
                None => {
                    ". Do not try it again or work around it; ask the user what they want".into()
                }
            };
            Decision::deny(format!("a person rejected this call{said}")).by_gate(GateId::Approval)
        }
    }
}
