//! What no argument may contain: the policy's `[[deny]]` patterns, secrets, and their placeholders.

use parchin_text::{detect, secrets};
use serde_json::Value;

use super::{BuiltIn, Context, Hides};
use crate::observation::{LEFT_OUT, TRUNCATED_AT};
use crate::replay::Recheck;
use crate::{Call, Decision, json};

/// Denies a call with a forbidden pattern in any string or number of its arguments.
pub(crate) struct PatternGate;

impl BuiltIn for PatternGate {
    const HIDES: Hides = Hides::Item;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        match rule.strip_prefix("deny.") {
            Some(name) => recheck.keeps_pattern(name),
            None => rule == "secrets" || recheck.keeps_effect(),
        }
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        if context.state.carries_secret {
            return Decision::deny(
                "the arguments hold a secret that was redacted earlier. Do the task without it",
            )
            .by_rule("secrets");
        }
        if context.tool.is_some_and(|tool| tool.writes()) && has_placeholder(call.args.value()) {
            return Decision::deny(
                "the arguments hold a placeholder or notice that parchin put into a result, and \
                 writing it would destroy the real text. Edit only the lines that you need to change",
            )
            .by_rule("placeholders");
        }
        let patterns = &context.policy.deny;
        if patterns.is_empty() {
            return Decision::pass();
        }
        let mut broken = None;
        let mut check =
            |text: &str| broken = broken.or_else(|| patterns.forbidding(&call.tool, text));
        json::each_string(call.args.value(), &mut check);
        each_word_list(call.args.value(), &mut check);
        each_number(call.args.value(), &mut check);
        match broken {
            None => Decision::pass(),
            Some(name) => Decision::deny(format!(
                "the arguments match the deny rule `{name}`. Do not reword the call; do the task \
                 without this step, or leave it to the user"
            ))
            .by_rule(format!("deny.{name}")),
        }
    }
}

fn has_placeholder(args: &Value) -> bool {
    let mut found = false;
    json::each_string(args, &mut |text| {
        found |= secrets::has_placeholder(text)
            || detect::has_notice(text)
            || text.contains(TRUNCATED_AT)
            || text.contains(LEFT_OUT);
    });
    found
}

fn each_number(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::Number(number) => visit(&json::plain_number(number)),
        Value::Array(items) => items.iter().for_each(|item| each_number(item, visit)),
        Value::Object(members) => members.values().for_each(|item| each_number(item, visit)),
        _ => {}
    }
}

/// Visits each list of strings as one line, since `["rm", "-rf"]` is the command `rm -rf`.
fn each_word_list(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::Array(items) => match items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
            Some(words) => visit(&words.join(" ")),
            None => items.iter().for_each(|item| each_word_list(item, visit)),
        },
        Value::Object(members) => members.values().for_each(|item| each_word_list(item, visit)),
        _ => {}
    }
}
