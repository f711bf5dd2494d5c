//! Refusing whatever an operator has turned off. It comes first, so nothing outranks it.

use super::{Context, Gate};
use crate::switch::Switch;
use crate::{Call, Decision};

pub(super) struct KillGate;

impl Gate for KillGate {
    fn name(&self) -> &str {
        "kill"
    }

    fn evaluate(&self, call: &Call, context: &Context) -> Decision {
        // A page is more of an earlier tool's output, so it stops with that tool.
        let tool = context.state.paged.as_ref().map_or(&call.tool, |paged| &paged.tool);
        let (caller, servers) = (&call.caller.name, &context.policy.servers);
        let covers = |switch: &&Switch| {
            [tool, &call.tool].iter().any(|tool| switch.target.covers(caller, tool, servers))
        };
        context.state.switches.iter().find(covers).map_or_else(Decision::pass, Switch::refusal)
    }
}
