//! The gates, and the chain that runs them in order.
//!
//! The chain goes from cheap and broad to costly and narrow, and stops at the first denial. An ask
//! stands only when no gate denies, so nobody is asked about a call that could not run anyway.

mod access;
mod approval;
mod args;
mod budget;
mod flow;
mod kill;
mod pattern;
pub(crate) mod proposal;
mod recency;
mod views;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use crate::argument::Argument;
use crate::policy::{Effect, Tool};
use crate::state::{Answer, State};
use crate::{Call, Decision, Policy, Schema, Verdict, visible};

/// One check on a call.
///
/// A gate must be deterministic, and quick: it runs inside the store's transaction. One that
/// panics denies the call.
pub trait Gate: Send + Sync {
    /// What decisions and the log call this gate.
    fn name(&self) -> &str;

    /// Judges `call`. [`Decision::pass`] leaves it to the other gates.
    fn evaluate(&self, call: &Call, context: &Context) -> Decision;
}

/// Everything besides the call that a gate may use.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The policy in force.
    pub policy: &'a Policy,
    /// The tool's declaration, if it has one.
    pub tool: Option<&'a Tool>,
    /// The arguments that have rules, with their paths resolved.
    pub arguments: &'a [Argument<'a>],
    /// The tool's own input schema, if the door knows it.
    pub schema: Option<&'a Schema>,
    /// parchin's own policy file and state folder.
    pub protected: &'a [PathBuf],
    /// What the store remembers.
    pub state: &'a State,
}

/// The built-in gates in their order, with any of the user's own before `approval`.
#[derive(Clone)]
pub struct Chain {
    gates: Vec<Arc<dyn Gate>>,
}

impl Default for Chain {
    fn default() -> Self {
        let gates: Vec<Arc<dyn Gate>> = vec![
            Arc::new(kill::KillGate),
            Arc::new(access::ToolGate),
            Arc::new(access::ScopeGate),
            Arc::new(args::ArgsGate),
            Arc::new(crate::coding::CodingGate),
            Arc::new(pattern::PatternGate),
            Arc::new(recency::RecencyGate),
            Arc::new(flow::FlowGate),
            Arc::new(budget::BudgetGate),
            Arc::new(proposal::ProposalGate),
            Arc::new(approval::ApprovalGate),
        ];
        Self { gates }
    }
}

impl Chain {
    /// Adds a gate. It can only make verdicts stricter.
    pub fn add(&mut self, gate: impl Gate + 'static) {
        self.gates.insert(self.gates.len() - 1, Arc::new(gate));
    }

    /// Runs the gates, and applies a person's answer to an ask.
    pub fn decide(&self, call: &Call, context: &Context) -> Decision {
        let mut ask = None;
        for gate in &self.gates {
            let decision = catch_unwind(AssertUnwindSafe(|| gate.evaluate(call, context)))
                .unwrap_or_else(|_| Decision::deny("the gate failed, so the call was not judged"));
            match decision.verdict {
                Verdict::Allow => {}
                Verdict::Ask => ask = ask.or_else(|| Some(decision.at_gate(gate.name()))),
                Verdict::Deny => return decision.at_gate(gate.name()),
            }
        }
        match (ask, &context.state.answer) {
            (None, _) => Decision::new(Verdict::Allow, why_allowed(context.tool)),
            (Some(ask), None) => ask,
            (Some(_), Some(Answer::Approved)) => Decision::new(Verdict::Allow, "approved"),
            (Some(_), Some(Answer::Rejected(message))) => rejection(message.as_deref()),
        }
    }

    /// Whether a listing should show the caller this tool: whether the tool itself, apart from
    /// any arguments, could run.
    pub fn offers(call: &Call, context: &Context) -> bool {
        [&access::ToolGate as &dyn Gate, &access::ScopeGate]
            .iter()
            .all(|gate| gate.evaluate(call, context).verdict != Verdict::Deny)
    }

    /// Like [`Chain::offers`], for a listed resource or prompt, which has arguments too.
    pub fn offers_with_arguments(call: &Call, context: &Context) -> bool {
        Self::offers(call, context)
            && [&args::ArgsGate as &dyn Gate, &pattern::PatternGate]
                .iter()
                .all(|gate| gate.evaluate(call, context).verdict != Verdict::Deny)
    }
}

fn why_allowed(tool: Option<&Tool>) -> &'static str {
    match tool.map(|tool| tool.effect) {
        Some(Effect::Read) => "read-only",
        _ => "the policy needs no approval for this call",
    }
}

fn rejection(message: Option<&str>) -> Decision {
    let said = match message {
        Some(message) => format!(", saying: {}", visible::line(message)),
        None => ". Do not try it again or work around it; ask the user what they want".into(),
    };
    Decision::deny(format!("a person rejected this call{said}")).at_gate("approval")
}
