//! Judging a call's arguments against the tool's schema and the policy's rules.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::{Number, Value};

use super::{BuiltIn, Context, Hides};
use crate::argument::{Argument, Place};
use crate::policy::{ArgRule, Kind, List, Tool, Written, is_near};
use crate::replay::Recheck;
use crate::schema::Mismatch;
use crate::{Call, Decision, address, flow, json, secret_files, visible};

/// Denies arguments that the tool's schema or the policy's rules do not allow.
pub(crate) struct ArgsGate;

type Check = Result<(), Decision>;

impl BuiltIn for ArgsGate {
    const HIDES: Hides = Hides::Item;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        if rule.is_empty() || rule.ends_with(".check_schema") {
            return recheck.keeps_arguments();
        }
        if rule.ends_with(".name") && !recheck.tool.check_schema {
            return false;
        }
        let key = rule.rsplit_once('.').map(|(key, _)| key);
        recheck.tool.args.iter().any(|own| key == Some(&own.key) && recheck.is_unchanged(own))
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        let Some(tool) = context.tool else { return Decision::pass() };
        check_rules_apply(tool, context)
            .and_then(|()| check_shape(call, tool, context))
            .and_then(|()| tool.args.iter().try_for_each(|rule| check_count(rule, context)))
            .and_then(|()| context.arguments.iter().try_for_each(|a| check_value(a, tool, context)))
            .err()
            .unwrap_or_else(Decision::pass)
    }
}

/// A rule for an argument that the tool does not have holds back nothing, so the tool must not run under it.
fn check_rules_apply(tool: &Tool, context: &Context) -> Check {
    let Some(schema) = context.schema.filter(|_| tool.check_schema) else { return Ok(()) };
    for rule in tool.args.iter().filter(|rule| rule.written != Written::InPack) {
        let Some(names) = schema.names_in_place_of(&rule.name) else { continue };
        // Not every tool under a wildcard has each argument, so only a likely slip counts there.
        let is_meant = |name: &&String| {
            name.len().max(rule.name.len()) > 4
                && is_near(name, &rule.name, 1)
                && tool.arg(name).is_none()
        };
        let has = match names.iter().find(is_meant) {
            Some(meant) => format!("It has `{}`, with no rule", visible::excerpt(meant)),
            None if rule.written == Written::ForSeveral => continue,
            None if names.is_empty() => "It has none".into(),
            None => format!("It has: {}", visible::excerpt(&names.join(", "))),
        };
        let reason = format!(
            "the policy has a rule for the argument `{}`, which this tool does not have. {has}. Do \
             not retry; ask the user to correct the policy",
            visible::excerpt(&rule.name)
        );
        return Err(Decision::deny(reason).by_rule(format!("{}.name", rule.key)));
    }
    Ok(())
}

fn check_shape(call: &Call, tool: &Tool, context: &Context) -> Check {
    let args = call.args.value();
    // Rules go by name, so arguments with no names would pass all of them.
    if !args.is_object() {
        return Err(Decision::deny("the arguments must be a JSON object"));
    }
    match context.schema.filter(|_| tool.check_schema).map(|schema| schema.check(args)) {
        None | Some(Ok(())) => Ok(()),
        Some(Err(Mismatch::Value(problem))) => Err(Decision::deny(format!(
            "the arguments do not fit the tool's input schema: {problem}. Correct them and retry"
        ))),
        Some(Err(Mismatch::Schema(problem))) => Err(Decision::deny(format!(
            "the tool's own input schema is not valid ({problem}), so its arguments cannot be \
             checked. The user can set `check_schema = false` for it"
        ))
        .by_rule(format!("{}.check_schema", tool.key()))),
    }
}

pub(super) fn check_count(rule: &ArgRule, context: &Context) -> Check {
    let count = context.arguments.iter().filter(|found| std::ptr::eq(found.rule, rule)).count();
    let (problem, key) = match rule.max_items {
        Some(most) if count > most => (format!("may have at most {most} items"), "max_items"),
        _ if rule.required && count == 0 => ("must be given".into(), "required"),
        _ => return Ok(()),
    };
    Err(Decision::deny(format!("`{}` {problem}", rule.name)).by_rule(format!("{}.{key}", rule.key)))
}

pub(super) fn check_value(argument: &Argument, tool: &Tool, context: &Context) -> Check {
    let rule = argument.rule;
    let is_it = |choice: &Value| json::is_same_value(choice, argument.value);
    if let Some(choices) = rule.one_of.as_ref().filter(|all| !all.iter().any(is_it)) {
        let choices = Value::from(choices.clone());
        return Err(refuse(argument, "enum", &format!("must be one of {choices}")));
    }
    let text: Cow<str> = match argument.value {
        Value::String(text) => text.into(),
        Value::Object(_) if rule.guards_value() || rule.deny.is_some() => {
            return Err(refuse(argument, "kind", "must be text, not an object"));
        }
        _ if rule.kind == Kind::Path => return Err(refuse(argument, "kind", "must be text")),
        Value::Number(number) => json::plain_number(number).into(),
        other => other.to_string().into(),
    };
    if let Some(most) = rule.max_length.filter(|most| text.chars().count() > *most) {
        return Err(refuse(argument, "max_length", &format!("may have {most} characters at most")));
    }
    if let Some(least) = rule.min_length.filter(|least| text.chars().count() < *least) {
        return Err(refuse(argument, "min_length", &format!("needs {least} characters at least")));
    }
    match &argument.place {
        Some(Ok(place)) => check_forbidden_file(argument, place, tool, context)?,
        Some(Err(why)) => return Err(refuse(argument, "kind", &format!("is not usable: {why}"))),
        None => {}
    }
    match (&rule.kind, argument.resolved()) {
        (Kind::Path | Kind::Uri, Some(place)) => {
            let on = |list: &List, path: &PathBuf| list.paths.iter().any(|p| p.matches(path));
            check_lists(
                argument,
                |allow| place.targets().all(|path| on(allow, path)),
                |deny| place.names().any(|path| on(deny, path)),
            )
        }
        (Kind::Url | Kind::Uri | Kind::Host, _) => check_url(argument, &text),
        (Kind::Email, _) if rule.allow.is_some() || rule.deny.is_some() => {
            match flow::mailbox(&text) {
                Some(mailbox) => check_text(argument, &mailbox),
                None => Err(refuse(argument, "kind", "must be exactly one mail address")),
            }
        }
        _ => check_text(argument, &text),
    }
}

fn check_text(argument: &Argument, text: &str) -> Check {
    let on = |list: &List, text: &str| list.texts.iter().any(|pattern| pattern.matches(text));
    let number = argument.value.as_number();
    let has_number = |list: &List, is_it: fn(&Number, &Number) -> bool| {
        let mut listed = list.written.iter().filter_map(|pattern| pattern.parse().ok());
        number.is_some_and(|number| listed.any(|listed| is_it(&listed, number)))
    };
    let is_same =
        |one: &Number, other: &Number| json::plain_number(one) == json::plain_number(other);
    // A float may stand for any whole number that rounds to it.
    let may_be = |listed: &Number, given: &Number| {
        (listed.is_f64() || given.is_f64()) && listed.as_f64() == given.as_f64()
    };
    check_lists(
        argument,
        |allow| on(allow, text) || has_number(allow, is_same),
        |deny| on(deny, &text.trim().to_lowercase()) || has_number(deny, may_be),
    )
}

fn check_url(argument: &Argument, text: &str) -> Check {
    let rule = argument.rule;
    // An empty string or a bare path reaches no host.
    let is_hostless = text.is_empty()
        || (text.starts_with('/')
            && !text[1..].starts_with(['/', '\\'])
            && !text.contains(char::is_control));
    if is_hostless && !rule.is_declared() {
        return Ok(());
    }
    let url = address::parse_url(text).map_err(|why| refuse(argument, "kind", why))?;
    let allowed = rule.allow.iter().flat_map(|list| &list.urls);
    let is_named = allowed.clone().any(|pattern| pattern.names_host_of(&url));
    // `view-source:file:///…` and the like wrap another URL, which we would not judge.
    let wraps_another = url.cannot_be_a_base() && url.path().contains(":/");
    if url.scheme() == "file" || wraps_another || (rule.kind == Kind::Url && !address::is_web(&url))
    {
        return Err(refuse(argument, "kind", "must be an http or https URL"));
    }
    if address::has_private_host(&url) && !is_named {
        let problem = "points at this machine or a private network. Use a public address";
        return Err(refuse(argument, "allow", problem).by_rule("private addresses"));
    }
    let on = |list: &List| list.urls.iter().any(|pattern| pattern.matches(&url));
    check_lists(argument, on, on)
}

fn check_lists(
    argument: &Argument,
    is_allowed: impl Fn(&List) -> bool,
    is_denied: impl Fn(&List) -> bool,
) -> Check {
    if argument.rule.deny.as_ref().is_some_and(is_denied) {
        return Err(refuse(argument, "deny", "is on the policy's deny list. Use another value"));
    }
    match &argument.rule.allow {
        Some(allow) if !is_allowed(allow) => {
            let choices = visible::excerpt(&allow.written.join(", "));
            Err(refuse(argument, "allow", &format!("is not allowed. It must match: {choices}")))
        }
        _ => Ok(()),
    }
}

/// Secret files and parchin's own are refused unless an `allow` entry names them outright.
fn check_forbidden_file(
    argument: &Argument,
    place: &Place,
    tool: &Tool,
    context: &Context,
) -> Check {
    let allowed = argument.rule.allow.iter().flat_map(|list| &list.paths);
    // Moving a folder moves what is in it.
    let carries_contents = tool.writes() && argument.rule.tracked;
    let is_ours = |path: &Path| {
        secret_files::is_ours(path, context.protected)
            || (carries_contents && context.protected.iter().any(|ours| ours.starts_with(path)))
    };
    let is_secret = |path: &Path| {
        context.policy.is_secret(path)
            || (carries_contents && context.policy.hidden().any(|it| it.starts_with(path)))
    };
    for path in place.names().filter(|path| !allowed.clone().any(|entry| entry.names(path))) {
        let (what, rule) = if is_secret(path) {
            ("a secret file", "secret files")
        } else if is_ours(path) {
            ("parchin's own policy or state", "own files")
        } else {
            continue;
        };
        let problem =
            format!("leads to {what}. Go on without it, or ask the user for what you need");
        return Err(refuse(argument, "allow", &problem).by_rule(rule));
    }
    Ok(())
}

fn refuse(argument: &Argument, key: &str, problem: &str) -> Decision {
    let name = visible::excerpt(&argument.name);
    let decision = Decision::deny(match argument.value.as_str() {
        Some(text) if argument.rule.guards_value() => {
            format!("`{name}` ({}) {problem}", visible::excerpt(text))
        }
        _ => format!("`{name}` {problem}"),
    });
    match argument.rule.is_declared() {
        true => decision.by_rule(format!("{}.{key}", argument.rule.key)),
        false => decision,
    }
}
