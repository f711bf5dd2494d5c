//! Refusing whatever an operator has turned off. It comes first, so nothing outranks it.

use super::{BuiltIn, Context, Hides};
use crate::replay::Recheck;
use crate::{Call, Decision};

pub(crate) struct KillGate;

impl BuiltIn for KillGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(_: &Recheck, _: &str) -> bool {
        true
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        // A page is more of an earlier tool's output, so it stops with that tool.
        let tool = context.state.paged.as_ref().map_or(&call.tool, |paged| &paged.tool);
        let refusal = |tool| context.state.switched_off(&call.caller, tool, context.policy);
        refusal(tool).or_else(|| refusal(&call.tool)).unwrap_or_else(Decision::pass)
    }
}
