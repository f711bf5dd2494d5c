//! Refusing calls once a budget is spent, or the agent is going round in a loop.

use super::{BuiltIn, Context, Hides};
use crate::replay::Recheck;
use crate::{Call, Decision};

const REMEDY: &str = "Answer with what you have, or ask the user to run `parchin session extend`";

/// Denies a call whose result there is no room for, and a call that only repeats the last ones.
pub(crate) struct BudgetGate;

impl BuiltIn for BudgetGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        match rule {
            "session.max_repeats" => recheck.keeps(&["session", "max_repeats"]),
            _ => recheck.keeps_budgets(),
        }
    }

    fn evaluate(_call: &Call, context: &Context) -> Decision {
        let (limits, state) = (&context.policy.session, context.state);
        if state.observed.left(limits.observation_tokens) == 0 {
            let used = state.observed.used;
            return Decision::deny(format!(
                "this session has read {used} tokens of tool output, which is all it may. {REMEDY}"
            ))
            .by_rule("session.observation_tokens");
        }
        let paged_tool = state.paged.as_ref().and_then(|paged| context.policy.tool(&paged.tool));
        if let Some(tool) = paged_tool.or(context.tool)
            && tool.observation_tokens.is_some_and(|limit| state.observed_by_tool.left(limit) == 0)
        {
            let used = state.observed_by_tool.used;
            return Decision::deny(format!(
                "this tool has returned {used} tokens, which is all it may in one session. {REMEDY}"
            ))
            .by_rule(format!("{}.observation_tokens", tool.key()));
        }
        if state.repeats >= limits.max_repeats.max(1) {
            return Decision::deny(format!(
                "this same call has just run {} times with the same outcome. Try something \
                 different, or tell the user that you are stuck",
                state.repeats
            ))
            .by_rule("session.max_repeats");
        }
        Decision::pass()
    }
}
