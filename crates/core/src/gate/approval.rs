//! Asking a person about the tools that the policy says to ask about.

use super::{BuiltIn, Context, Hides};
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
