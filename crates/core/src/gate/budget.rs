//! Refusing calls once a budget is spent, or the agent is going round in a loop.

use super::{BuiltIn, Context, Hides};
use crate::replay::Recheck;
use crate::{Call, Decision};

const REMEDY: &str = "Answer with what you have, or ask the user to run `parchin session extend`";

/// Denies a call whose result there is no room for, and a call that only repeats the last ones.
/// Where a person is present, it asks them for more room instead.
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
        let spent = spent_budget(context);
        if let Some((spent, rule)) = spent.as_ref().filter(|_| !state.is_attended) {
            return Decision::deny(format!("{spent}. {REMEDY}")).by_rule(rule.clone());
        }
        if state.repeats >= limits.max_repeats.max(1) {
            return Decision::deny(format!(
                "this same call has just run {} times with the same outcome. Try something \
                 different, or tell the user that you are stuck",
                state.repeats
            ))
            .by_rule("session.max_repeats");
        }
        spent.map_or_else(Decision::pass, |(spent, rule)| {
            Decision::ask(format!("{spent}; a yes gives it as much again")).by_rule(rule)
        })
    }
}

/// Which reading budget has no room for the call's result, in words and as a key of the policy.
fn spent_budget(context: &Context) -> Option<(String, String)> {
    let state = context.state;
    if state.observed.left(context.policy.session.observation_tokens) == 0 {
        let used = state.observed.used;
        let spent =
            format!("this session has read {used} tokens of tool output, which is all it may");
        return Some((spent, "session.observation_tokens".into()));
    }
    let paged_tool = state.paged.as_ref().and_then(|paged| context.policy.tool(&paged.tool));
    let (tool, meter) = (paged_tool.or(context.tool)?, state.observed_by_tool);
    (meter.left(tool.observation_tokens?) == 0).then(|| {
        let used = meter.used;
        let spent =
            format!("this tool has returned {used} tokens, which is all it may in one session");
        (spent, format!("{}.observation_tokens", tool.key()))
    })
}
