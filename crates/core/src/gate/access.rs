//! Whether the caller may use the tool at all.

use super::{Context, Gate};
use crate::policy::PAGER;
use crate::{Call, Decision, Wildcard, visible};

/// Denies what is not declared, and what is declared destructive.
pub(super) struct ToolGate;

impl Gate for ToolGate {
    fn name(&self) -> &str {
        "tool"
    }

    fn evaluate(&self, call: &Call, context: &Context) -> Decision {
        let name = || visible::excerpt(&call.tool);
        match context.tool {
            None => Decision::deny(format!(
                "`{}` is not declared in the policy. Use a listed tool, or ask the user to \
                 declare this one",
                name()
            )),
            Some(tool) if tool.approval.is_none() => Decision::deny(format!(
                "`{}` is destructive, and the policy does not allow it. Leave this step to the user",
                name()
            ))
            .by_rule(format!("{}.effect", tool.key())),
            Some(tool) if tool.pinned && context.state.withheld => Decision::deny(format!(
                "the definition of `{}` has changed since it was reviewed. Ask the user to look \
                 at `parchin pins`",
                name()
            ))
            .by_rule("pins"),
            Some(_) => Decision::pass(),
        }
    }
}

/// Denies a tool whose scope the policy's session or the caller's token lacks.
pub(super) struct ScopeGate;

impl Gate for ScopeGate {
    fn name(&self) -> &str {
        "scope"
    }

    fn evaluate(&self, call: &Call, context: &Context) -> Decision {
        if call.tool == PAGER {
            return Decision::pass();
        }
        let scope = context.tool.and_then(|tool| tool.scope.as_deref()).unwrap_or(&call.tool);
        let lacks = |held: &Option<Vec<Wildcard>>| {
            held.as_ref().is_some_and(|held| !held.iter().any(|held| held.matches(scope)))
        };
        let (holder, rule) = if lacks(&context.policy.scopes) {
            ("this session", "session.scopes")
        } else if lacks(&call.caller.scopes) {
            ("the caller's token", "token")
        } else {
            return Decision::pass();
        };
        Decision::deny(format!(
            "this tool needs the scope `{}`, which {holder} does not have. Use another tool, or \
             ask the user to grant it",
            visible::excerpt(scope)
        ))
        .by_rule(rule)
    }
}
