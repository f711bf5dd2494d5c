//! Asking a person about the tools that the policy says to ask about, and about what cannot be taken back.

use super::{BuiltIn, Context, Hides};
use crate::coding::Opening;
use crate::policy::{Approval, Effect};
use crate::replay::Recheck;
use crate::{Call, Decision};

pub(crate) struct ApprovalGate;

impl BuiltIn for ApprovalGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(_: &Recheck, _: &str) -> bool {
        false
    }

    fn evaluate(_call: &Call, context: &Context) -> Decision {
        if let Some(path) = &context.state.too_large {
            let reason = format!("this call would {}", Opening::Discard(path.clone()));
            return Decision::ask(reason).by_rule("sandbox.undo_mb");
        }
        let Some(tool) = context.tool.filter(|tool| tool.approval == Some(Approval::Always)) else {
            return Decision::pass();
        };
        let reason = match tool.effect {
            Effect::Read => "the policy asks before this read",
            Effect::Fetch => "this call sends its arguments to an outsider",
            Effect::Write => "this call changes something",
            Effect::Destructive => "this call changes something for good",
        };
        Decision::ask(reason).by_rule(format!("{}.approval", tool.key()))
    }
}
