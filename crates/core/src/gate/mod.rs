//! The gates, and the chain that runs them in order.
//!
//! The chain goes from cheap and broad to costly and narrow, and stops at the first denial. An ask
//! stands only when no gate denies, so nobody is asked about a call that could not run anyway.

mod access;
mod approval;
mod args;
mod budget;
mod coding;
pub(crate) mod flow;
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
use crate::replay::Recheck;
use crate::state::State;
use crate::{Call, Decision, Policy, Schema, Verdict};

/// Lists the built-in gates, each with its name in the log and the type that implements it.
macro_rules! built_in {
    ($($id:ident = $name:literal, $gate:ty;)+) => {
        /// A built-in gate.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum GateId {
            $(#[doc = concat!("`", $name, "`")] $id,)+
        }

        impl GateId {
            /// All of them, in the order in which they run.
            pub const ALL: &[Self] = &[$(Self::$id),+];

            fn hides(self) -> Hides {
                match self { $(Self::$id => <$gate>::HIDES,)+ }
            }

            pub(crate) fn denial_stands(self, recheck: &Recheck, rule: &str) -> bool {
                match self { $(Self::$id => <$gate>::denial_stands(recheck, rule),)+ }
            }
        }

        impl Gate for GateId {
            fn name(&self) -> &str {
                match self { $(Self::$id => $name,)+ }
            }

            fn evaluate(&self, call: &Call, context: &Context) -> Decision {
                match self { $(Self::$id => <$gate>::evaluate(call, context),)+ }
            }
        }
    };
}

built_in! {
    Kill = "kill", kill::KillGate;
    Tool = "tool", access::ToolGate;
    Scope = "scope", access::ScopeGate;
    Args = "args", args::ArgsGate;
    Coding = "coding", coding::CodingGate;
    Pattern = "pattern", pattern::PatternGate;
    Recency = "recency", recency::RecencyGate;
    Flow = "flow", flow::FlowGate;
    Budget = "budget", budget::BudgetGate;
    Proposal = "proposal", proposal::ProposalGate;
    Approval = "approval", approval::ApprovalGate;
}

/// All that a built-in gate has to decide.
trait BuiltIn {
    /// What its denial keeps out of a listing.
    const HIDES: Hides;

    /// Whether a denial in the log, by the policy key `rule` or by none, holds under a draft policy.
    fn denial_stands(recheck: &Recheck, rule: &str) -> bool;

    /// See [`Gate::evaluate`].
    fn evaluate(call: &Call, context: &Context) -> Decision;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hides {
    Nothing,
    /// A listed resource or prompt, whose arguments are known.
    Item,
    /// The tool, whatever its arguments.
    Tool,
}

impl GateId {
    /// The built-in gate that the log calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|gate| gate.name() == name)
    }
}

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
        Self { gates: GateId::ALL.iter().map(|gate| Arc::new(*gate) as _).collect() }
    }
}

impl Chain {
    /// Adds a gate. It can only make verdicts stricter.
    pub fn add(&mut self, gate: impl Gate + 'static) {
        self.gates.insert(self.gates.len() - 1, Arc::new(gate));
    }

    /// Runs the gates.
    pub(crate) fn run(&self, call: &Call, context: &Context) -> Decision {
        let mut ask = None;
        for gate in &self.gates {
            let decision = catch_unwind(AssertUnwindSafe(|| gate.evaluate(call, context)))
                .unwrap_or_else(|_| Decision::deny("the gate failed, so the call was not judged"));
            match decision.verdict {
                Verdict::Allow => {}
                Verdict::Ask => {
                    // A yes to more reading must never pass for a yes to what the call does.
                    let earlier = ask.filter(|it: &Decision| it.gate_id() != Some(GateId::Budget));
                    ask = earlier.or_else(|| Some(decision.at_gate(gate.name())));
                }
                Verdict::Deny => return decision.at_gate(gate.name()),
            }
        }
        ask.unwrap_or_else(|| Decision::new(Verdict::Allow, why_allowed(context.tool)))
    }

    /// Whether a listing should show the caller this tool: whether it could run at all. If the call's
    /// arguments are not null, they are judged too, as those of a listed resource or prompt must be.
    pub fn offers(call: &Call, context: &Context) -> bool {
        let applies = |gate: &&GateId| match gate.hides() {
            Hides::Nothing => false,
            Hides::Item => !call.args.value().is_null(),
            Hides::Tool => true,
        };
        let mut gates = GateId::ALL.iter().filter(applies);
        gates.all(|gate| gate.evaluate(call, context).verdict != Verdict::Deny)
    }
}

fn why_allowed(tool: Option<&Tool>) -> &'static str {
    match tool.map(|tool| tool.effect) {
        Some(Effect::Read) => "read-only",
        _ => "the policy needs no approval for this call",
    }
}
