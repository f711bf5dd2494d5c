//! Whether the caller may use the tool at all.

use super::{BuiltIn, Context, Hides};
use crate::policy::PAGER;
use crate::replay::Recheck;
use crate::tool_name::{dotted_pattern, folded};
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
        let (tool, old) = (recheck.tool, recheck.old_tool);
        rule == "token"
            && old.is_some_and(|old| {
                (&old.scope, &old.wider_scopes) == (&tool.scope, &tool.wider_scopes)
            })
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        if call.tool == PAGER {
            return Decision::pass();
        }
        let own = context.tool.and_then(|tool| tool.scope.as_deref());
        let wider = context.tool.into_iter().flat_map(|tool| &tool.wider_scopes);
        // A scope that is the tool's name may be spelled as clients spell that.
        let needed = [(own.unwrap_or(&call.tool), own.is_none())].into_iter();
        let needed = needed.chain(wider.map(|scope| (scope.as_str(), false)));
        let lacking = |held: &Option<Vec<Wildcard>>, spell: fn(&str) -> String| {
            let held = held.as_ref()?;
            let lacks = |(scope, is_name): &(&str, bool)| {
                let is_spelling = |held: &Wildcard| {
                    Wildcard::new(spell(&dotted_pattern(held.as_str()))).matches(&spell(scope))
                };
                !held.iter().any(|held| held.matches(scope) || *is_name && is_spelling(held))
            };
            needed.clone().find(lacks).map(|(scope, _)| scope)
        };
        // Letter case matters in a token, whose scopes may be an identity provider's.
        let (scope, holder, rule) = if let Some(scope) = lacking(&context.policy.scopes, folded) {
            (scope, "this session", "session.scopes")
        } else if let Some(scope) = lacking(&call.caller.scopes, str::to_owned) {
            (scope, "the caller's token", "token")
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
