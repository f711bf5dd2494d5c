//! What people are shown of a call: all of it when they are asked, and its guarded arguments in
//! the log. Secrets are redacted in both.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use parchin_core::argument::Argument;
use parchin_core::coding::Opening;
use parchin_core::flow::Destination;
use parchin_core::replay::{MAX_LOGGED_BYTES, MAX_LOGGED_VALUES};
use parchin_core::{Call, Decision, GateId, Json, visible};
use parchin_text::secrets;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use similar::TextDiff;

use crate::screen::redact_for_review;

const MAX_DIFFED_BYTES: usize = 8 * 1024 * 1024;
/// After this long the diff is still right, but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_millis(300);
/// What tools call a file's new content, and the two halves of an edit.
const CONTENT: &[&str] = &["content", "contents", "file_text", "text"];
/// Arguments that say how the content is written, and those that say where in the file it goes.
const MODES: &[&str] = &["mode", "command", "operation", "action"];
const PLACES: &[&str] = &["line", "offset", "position", "after", "before", "heading", "section"];
const EDITS: &[(&str, &str)] =
    &[("oldText", "newText"), ("old_string", "new_string"), ("old_str", "new_str")];

/// What a call would do, for the person who is asked about it.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Request {
    /// The gate that asks.
    pub gate: Option<String>,
    /// Why it asks.
    pub reason: String,
    /// The files and addresses that the call is aimed at, resolved.
    pub targets: Vec<String>,
    /// All the arguments.
    pub args: Value,
    /// For a file write, what would change.
    pub diff: Option<String>,
    /// Exactly what remembering the approval would grant.
    pub grants: Vec<Destination>,
}

impl Request {
    pub(crate) fn new(call: &Call, arguments: &[Argument], ask: Decision) -> Self {
        let guarded = arguments.iter().filter(|argument| argument.rule.guards_value());
        let mut files = arguments.iter().filter(|a| a.rule.tracked).filter_map(Argument::resolved);
        let diff = match (files.next(), files.next()) {
            (Some(file), None) => diff(&file.path, &call.tool, call.args.value()),
            _ => None,
        };
        Self {
            gate: ask.gate,
            reason: ask.reason.into_owned(),
            grants: ask.grants,
            targets: guarded.map(|argument| secrets::redact(&target(argument)).into()).collect(),
            args: with_all_digits(redact_for_review(call.args.value()), &call.args),
            diff,
        }
    }

    /// What a plain yes grants for the rest of the session: new destinations, and openings in its sandbox.
    pub fn for_the_session(&self) -> Vec<Destination> {
        let lasts = |grant: &&Destination| {
            self.gate.as_deref().and_then(GateId::named) == Some(GateId::Flow)
                || Opening::granted_by(grant).is_some()
                || (grant.kind == "tool" && parchin_core::tool_name::is_hosts_own(&grant.value))
        };
        self.grants.iter().filter(lasts).cloned().collect()
    }

    /// The request as text that is safe to show: invisible characters are spelled out, and nothing
    /// in the call can pose as one of the headings.
    pub fn describe(&self) -> String {
        let mut text = format!("why:    {}\n", visible::line(&self.reason));
        for target in &self.targets {
            let _ = writeln!(text, "target: {}", visible::line(target));
        }
        for grant in &self.grants {
            let _ = writeln!(text, "grants: {grant}");
        }
        for (heading, body) in
            [("args", Some(&format!("{:#}", self.args))), ("diff", self.diff.as_ref())]
        {
            let Some(body) = body else { continue };
            let _ = writeln!(text, "{heading}:");
            visible::block(body).lines().for_each(|line| _ = writeln!(text, "  {line}"));
        }
        text
    }
}

/// The arguments that the log keeps: those that a rule guards, with paths resolved.
pub(crate) fn guarded(arguments: &[Argument]) -> Map<String, Value> {
    let mut kept = Map::new();
    for argument in arguments.iter().filter(|a| a.rule.guards_value()).take(MAX_LOGGED_VALUES) {
        let text = target(argument);
        let text = secrets::redact(&text);
        let value = Value::from(&text[..text.floor_char_boundary(MAX_LOGGED_BYTES)]);
        match kept.entry(secrets::redact(&argument.name)).or_insert(Value::Null) {
            first @ Value::Null => *first = value,
            Value::Array(items) => items.push(value),
            first => *first = vec![first.take(), value].into(),
        }
    }
    kept
}

/// `value` with each number that is too long for a float shown as text, to its last digit.
fn with_all_digits(value: Value, source: &Json) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().map(|item| with_all_digits(item, source)).collect()
        }
        Value::Object(members) => members
            .into_iter()
            .map(|(key, member)| (key, with_all_digits(member, source)))
            .collect(),
        Value::Number(number) if number.is_f64() => {
            let rounded = number.to_string();
            let exact = source.with_exact_numbers(&rounded);
            if exact == rounded { number.into() } else { exact.into() }
        }
        other => other,
    }
}

fn target(argument: &Argument) -> String {
    match (argument.resolved(), argument.value) {
        (Some(place), _) => place.path.to_string_lossy().into_owned(),
        (None, Value::String(text)) => text.clone(),
        (None, other) => other.to_string(),
    }
}

fn diff(path: &Path, tool: &str, args: &Value) -> Option<String> {
    let old = match path.metadata() {
        Ok(metadata) if metadata.is_file() => crate::read_text(path, MAX_DIFFED_BYTES).ok(),
        Ok(_) => return None,
        Err(_) => Some(String::new()),
    };
    let Some(old) = old else {
        return Some("The file exists, and is too large or not text, so it is not shown.".into());
    };
    let (warning, (old, new)) = match CONTENT.iter().find_map(|name| args[name].as_str()) {
        Some(given) => {
            let (warning, new) = written(&old, given, tool, args)?;
            (warning, (old, new))
        }
        None => edited(old, args)?,
    };
    let (old, new) = (secrets::redact(&old), secrets::redact_for_review(&new, &old));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
    Some(diff.unified_diff().to_string())
        .filter(|diff| !diff.is_empty())
        .map(|diff| format!("{warning}{diff}"))
}

/// The file after `tool` has put the text `given` into it, with a warning if that is a guess. `None` if the text goes
/// somewhere that cannot be told, or is not for the file at all.
fn written(old: &str, given: &str, tool: &str, args: &Value) -> Option<(&'static str, String)> {
    let modes = MODES.iter().filter_map(|name| args[name].as_str());
    let flags = ["append", "prepend"].into_iter().filter(|name| args[name] == true);
    let own_name = tool.rsplit('.').next().unwrap_or(tool);
    let said = modes.chain(flags).chain([own_name]).collect::<Vec<_>>().join(" ").to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
    let is_placed = args.as_object()?.iter().any(|(name, value)| {
        let name = name.to_lowercase();
        (value.is_string() || value.is_number()) && PLACES.iter().any(|word| name.contains(word))
    });
    if is_placed {
        None
    } else if says(&["append"]) || args["mode"] == "a" {
        Some(("", format!("{old}{given}")))
    } else if says(&["prepend"]) {
        Some(("", format!("{given}{old}")))
    } else if says(&["write", "create", "save", "upload"]) || args["file_text"].is_string() {
        Some(("", given.into()))
    } else if says(&[
        "insert", "patch", "edit", "replace", "add", "comment", "search", "delete", "remove",
    ]) {
        None
    } else {
        let guess =
            "This assumes that the tool replaces the whole file, which its name does not say.\n";
        Some((if old.is_empty() { "" } else { guess }, given.into()))
    }
}

/// The file before and after the edits in `args`. If one does not match exactly, the tool may still
/// apply it loosely, so the edits themselves stand in for the file, under a warning.
fn edited(old: String, args: &Value) -> Option<(&'static str, (String, String))> {
    let edits = args["edits"].as_array().map_or(std::slice::from_ref(args), Vec::as_slice);
    let edits = edits.iter().map(|edit| {
        EDITS.iter().find_map(|(from, to)| Some((edit[from].as_str()?, edit[to].as_str()?)))
    });
    let edits = edits.collect::<Option<Vec<_>>>()?;
    let times = if args["replace_all"] == true { 1_000 } else { 1 };
    let applied = (edits.len() <= 100).then(|| {
        edits.iter().try_fold(old.clone(), |text, (from, to)| {
            let fits = text.len() + to.len() * times <= 2 * MAX_DIFFED_BYTES;
            (fits && text.contains(from)).then(|| text.replacen(from, to, times))
        })
    });
    Some(match applied.flatten() {
        Some(new) => ("", (old, new)),
        None => (
            "These are the edits, not the file: they do not match it exactly, so the tool may \
             place or indent them otherwise.\n",
            edits.iter().map(|(from, to)| (format!("{from}\n"), format!("{to}\n"))).collect(),
        ),
    })
}
