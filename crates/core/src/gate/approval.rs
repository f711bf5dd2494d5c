//! Asking a person about the tools that the policy says to ask about.

use super::{Context, Gate};
use crate::policy::{Approval, Effect};
use crate::{Call, Decision};

pub(super) struct ApprovalGate;

impl Gate for ApprovalGate {
    fn name(&self) -> &str {
        "approval"
    }

    fn evaluate(&self, _call: &Call, context: &Context) -> Decision {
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
