//! Refusing to act on, or to page through, output that is out of date.

use super::{BuiltIn, Context, Hides};
use crate::policy::PAGER;
use crate::replay::Recheck;
use crate::{Call, Decision, Policy, visible};

/// Denies a write to a file that the agent last saw long ago, or that has changed since.
///
/// A file that the agent has never read is left to the approval, which shows what would be lost.
pub(crate) struct RecencyGate;

/// Whether what the agent saw at turn `then` is too old to rely on at turn `now`.
fn is_stale(policy: &Policy, then: u64, now: u64) -> bool {
    policy.session.recent_turns.is_some_and(|recent| now.saturating_sub(then) > recent)
}

impl BuiltIn for RecencyGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        recheck.keeps_effect() && (rule.is_empty() || recheck.keeps(&["session", "recent_turns"]))
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        let state = context.state;
        match &state.paged {
            None if call.tool == PAGER => {
                return Decision::deny(
                    "this session has no cut result under that `call`, or no longer; read it again",
                );
            }
            Some(paged) if is_stale(context.policy, paged.turn, state.turn) => {
                let age = state.turn - paged.turn;
                return Decision::deny(format!("that result is {age} turns old; read it again"))
                    .by_rule("session.recent_turns");
            }
            _ => {}
        }
        for place in context.arguments.iter().filter_map(|argument| argument.resolved()) {
            let seen = state.sightings.iter().find(|seen| seen.path == place.path);
            let (Some(seen), Some(stamp)) = (seen, place.stamp) else { continue };
            let path = visible::excerpt(&place.path.to_string_lossy());
            if stamp != seen.stamp {
                return Decision::deny(format!(
                    "`{path}` has changed since you last read it; read it again, then retry"
                ));
            }
            if is_stale(context.policy, seen.turn, state.turn) {
                let age = state.turn - seen.turn;
                return Decision::deny(format!(
                    "you last read `{path}` {age} turns ago; read it again, then retry"
                ))
                .by_rule("session.recent_turns");
            }
        }
        Decision::pass()
    }
}
