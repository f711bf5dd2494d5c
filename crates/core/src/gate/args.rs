//! Judging a call's arguments against the tool's schema and the policy's rules.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{BuiltIn, Context, Hides};
use crate::argument::{Argument, Place};
use crate::policy::{ArgRule, Kind, List, Tool};
use crate::replay::Recheck;
use crate::schema::Mismatch;
use crate::{Call, Decision, address, flow, secret_files, visible};

/// Denies arguments that the tool's schema or the policy's rules do not allow.
pub(crate) struct ArgsGate;

type Check = Result<(), Decision>;

impl BuiltIn for ArgsGate {
    const HIDES: Hides = Hides::Item;

    fn denial_stands(recheck: &Recheck, rule: &str) -> bool {
        if rule.is_empty() || rule.ends_with(".check_schema") {
            return recheck.keeps_arguments();
        }
        let key = rule.rsplit_once('.').map(|(key, _)| key);
        recheck.tool.args.iter().any(|own| key == Some(&own.key) && recheck.is_unchanged(own))
    }

    fn evaluate(call: &Call, context: &Context) -> Decision {
        let Some(tool) = context.tool else { return Decision::pass() };
        check_shape(call, tool, context)
            .and_then(|()| tool.args.iter().try_for_each(|rule| check_count(rule, context)))
            .and_then(|()| context.arguments.iter().try_for_each(|a| check_value(a, tool, context)))
            .err()
            .unwrap_or_else(Decision::pass)
    }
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
    let is_it = |choice: &Value| {
        let either_is_float = choice.is_f64() || argument.value.is_f64();
        choice == argument.value || (either_is_float && choice.as_f64() == argument.value.as_f64())
    };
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
    check_lists(argument, |allow| on(allow, text), |deny| on(deny, &text.trim().to_lowercase()))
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
