//! Whether the caller may use the tool at all.

use super::{BuiltIn, Context, Hides};
use crate::policy::PAGER;
use crate::replay::Recheck;
use crate::{Call, Decision, Wildcard, visible};

/// Denies what is not declared, and what is declared destructive.
pub(crate) struct ToolGate;

impl BuiltIn for ToolGate {
    const HIDES: Hides = Hides::Tool;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        rule == "pins" && recheck.tool.pinned
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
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
pub(crate) struct ScopeGate;

impl BuiltIn for ScopeGate {
    const HIDES: Hides = Hides::Tool;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        rule == "token" && recheck.old_tool.is_some_and(|old| old.scope == recheck.tool.scope)
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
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
