//! Holding a call to its structured proposal. Like any gate it can only tighten a verdict, so
//! nothing that a model says of its own call can let that call through.

use super::{BuiltIn, Context, Hides};
use crate::policy::Tool;
use crate::proposal::Risk;
use crate::replay::Recheck;
use crate::{Call, Decision, Policy};

pub(crate) struct ProposalGate;

impl BuiltIn for ProposalGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(_: &Recheck, rule: &str) -> bool {
        // With no rule, the call was not the one proposed.
        rule.is_empty()
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        let (Some(tool), proposal) = (context.tool, call.proposal.as_deref()) else {
            return Decision::pass();
        };
        if proposal.is_some_and(|proposal| !proposal.covers(call)) {
            return Decision::deny("this call is not the one that was proposed. Propose it anew");
        }
        by_rating(context.policy, tool, proposal.map(|proposal| proposal.highest_risk()))
    }
}

/// The verdict on a call that was proposed with `risk`, or not at all.
pub(crate) fn by_rating(policy: &Policy, tool: &Tool, risk: Option<Risk>) -> Decision {
    match risk {
        None if tool.needs_proposal() => Decision::deny(
            "this tool runs only from a structured proposal that gives its action, resource, risk \
             and rationale. If you cannot make one here, leave this step to the user",
        )
        .by_rule(format!("{}.proposal.required", tool.key())),
        Some(risk) if policy.proposals.asks_at(risk) => {
            let risk = format!("{risk:?}").to_lowercase();
            Decision::ask(format!("the model itself has rated its risk as {risk}"))
                .by_rule("proposals.ask_at")
        }
        _ => Decision::pass(),
    }
}
