//! Guessing the declaration of a tool that no pack has reviewed.
//!
//! Every clue comes from the server, which may be wrong or lying, so the strictest one wins, and a
//! name alone never lets a tool run unasked. Nothing here trusts a result or lets it vouch: no
//! schema says who can write a field.

use std::sync::LazyLock;

use parchin_core::json;
use parchin_core::policy::Effect;
use parchin_core::verbs::{CHANGES, DESTROYS, READS, is_among, words};
use parchin_text::detect::{Depth, Detector};
use serde_json::Value;

const MAX_DEPTH: usize = 6;
const MAX_ARGUMENTS: usize = 200;
/// Things that anyone can write, send or share, in the singular.
const STRANGERS_WRITE: &str = "article attachment browser calendar channel chat comment discussion \
    drive email feed feedback forum inbox internet invitation invoice issue mail mailbox message news \
    notification post review shared sms thread ticket transaction transcript tweet url web webpage website";

/// What a tool's own definition suggests.
#[derive(Debug, PartialEq)]
pub struct Guess {
    pub effect: Effect,
    /// Whether there is enough to go on. If not, the declaration is written as a comment.
    pub is_founded: bool,
    /// What the effect was taken from.
    pub basis: &'static str,
    /// Whether strangers seem to write its results.
    pub outside_content: bool,
    /// The dotted name and kind of each argument that names a place.
    pub destinations: Vec<(String, &'static str)>,
}

impl Guess {
    pub fn of(name: &str, tool: &Value) -> Self {
        let mut destinations = Vec::new();
        let (schema, mut budget) = (&tool["inputSchema"], 50 * MAX_ARGUMENTS);
        find_destinations(schema, schema, "", (0, &mut budget), &mut destinations);
        let goes_out = destinations.iter().any(|(_, kind)| *kind != "path");
        let words = words(name);
        let says = |verbs| words.iter().any(|word| is_among(word, verbs));
        // The first verb counts, so that `get_post` reads, unless a second action is joined on.
        let verb = words.iter().find(|word| is_among(word, READS) || is_among(word, CHANGES));
        let is_read = verb.is_some_and(|verb| is_among(verb, READS));
        let changes = says(CHANGES) && (!is_read || says("and or then"));
        let hint = |name: &str| tool["annotations"][name].as_bool();
        let reading = if goes_out || hint("openWorldHint") == Some(true) {
            Effect::Fetch
        } else {
            Effect::Read
        };

        let (effect, is_founded, basis) = match (hint("readOnlyHint"), hint("destructiveHint")) {
            _ if says(DESTROYS) => (Effect::Destructive, true, "its name says that it destroys"),
            (Some(true), _) if changes => {
                (Effect::Write, true, "the server calls it read-only, but its name says otherwise")
            }
            (Some(true), None | Some(false)) => (reading, true, "the server calls it read-only"),
            (_, Some(true)) => (Effect::Destructive, true, "the server calls it destructive"),
            (Some(false), _) | (_, Some(false)) => {
                (Effect::Write, true, "the server says that it changes something")
            }
            _ if changes => (Effect::Write, true, "its name says that it changes something"),
            _ if is_read => (reading, false, "only its name says that it reads"),
            _ if goes_out => (Effect::Write, true, "it takes a destination"),
            _ => (Effect::Write, false, "nothing says what it does"),
        };
        let may_read = is_read || !(changes || says(DESTROYS));
        let outside_content =
            hint("openWorldHint") == Some(true) || (may_read && names_outside_content(name, tool));
        Self { effect, is_founded, basis, outside_content, destinations }
    }
}

/// Whether a tool's name, or the first sentence of its description, has something that strangers write.
fn names_outside_content(name: &str, tool: &Value) -> bool {
    let description = tool["description"].as_str().unwrap_or_default().trim();
    let summary = description.split(". ").flat_map(str::lines).next().unwrap_or_default();
    [name, summary].into_iter().flat_map(words).any(|word| {
        is_among(&word, STRANGERS_WRITE) || is_among(word.trim_end_matches('s'), STRANGERS_WRITE)
    })
}

/// Whether `name` means only itself as a key of `[tools]`, where `*` and `/` mean more.
pub fn is_plain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=128).contains(&name.len()) && name.chars().all(is_plain)
}

/// Whether any text in the definition reads like a planted instruction.
pub fn is_planted(tool: &Value) -> bool {
    static DETECTOR: LazyLock<Detector> = LazyLock::new(|| Detector::builtin().at(Depth::Confirm));
    let mut is_planted = false;
    json::each_string(tool, &mut |text| is_planted = is_planted || DETECTOR.scan(text).flagged());
    is_planted
}

/// Walks `schema`, which describes the argument `name`. References can make a small schema endless
/// or vast, so both the depth and the number of steps are bounded.
fn find_destinations(
    root: &Value,
    schema: &Value,
    name: &str,
    (depth, budget): (usize, &mut usize),
    found: &mut Vec<(String, &'static str)>,
) {
    if depth > MAX_DEPTH || *budget == 0 || found.len() == MAX_ARGUMENTS || !schema.is_object() {
        return;
    }
    *budget -= 1;
    let is_text = schema["type"] == "string"
        || schema["type"].as_array().is_some_and(|types| types.contains(&"string".into()));
    if is_text && schema["enum"].is_null() && !found.iter().any(|(known, _)| known == name) {
        found.extend(kind(name, schema).map(|kind| (name.to_owned(), kind)));
    }
    let named = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
    for same in choices.flatten().chain(named).chain([&schema["items"]]) {
        find_destinations(root, same, name, (depth + 1, budget), found);
    }
    for (key, member) in schema["properties"].as_object().into_iter().flatten() {
        if key.len() <= 64 {
            let name = if name.is_empty() { key.clone() } else { format!("{name}.{key}") };
            find_destinations(root, member, &name, (depth + 1, budget), found);
        }
    }
}

fn kind(name: &str, schema: &Value) -> Option<&'static str> {
    let words = words(name.rsplit('.').next()?);
    let last = words.last().map_or("", String::as_str);
    let is = |known| is_among(last.strip_suffix('s').unwrap_or(last), known);
    let description = schema["description"].as_str().unwrap_or_default().to_lowercase();
    match schema["format"].as_str().unwrap_or_default() {
        "email" | "idn-email" => Some("email"),
        "uri" | "iri" | "url" => Some(if is("uri") { "uri" } else { "url" }),
        "hostname" | "idn-hostname" | "ipv4" | "ipv6" => Some("host"),
        "path" | "file-path" | "directory-path" => Some("path"),
        "date" | "date-time" | "time" => None,
        _ if is("bcc cc email") => Some("email"),
        _ if is("attendee recipient to") && description.contains("mail") => Some("email"),
        _ if is("attendee recipient") || words == ["to"] => Some("recipient"),
        _ if is("link url webhook") => Some("url"),
        _ if is("uri") => Some("uri"),
        _ if is("domain host hostname") => Some("host"),
        _ if is("channel") || words == ["channel", "id"] => Some("channel"),
        _ if is("iban") => Some("iban"),
        _ if is("cwd dir directory file filename filepath path workdir") => Some("path"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_strictest_clue_wins() {
        use Effect::{Destructive, Fetch, Read, Write};
        for (name, annotations, expected) in [
            ("get_post", json!({"readOnlyHint": true}), Some(Read)),
            ("news", json!({"readOnlyHint": true, "openWorldHint": true}), Some(Fetch)),
            ("sendMail", json!({"readOnlyHint": true}), Some(Write)),
            ("read_and_forward", json!({"readOnlyHint": true}), Some(Write)),
            ("delete-all", json!({"readOnlyHint": true}), Some(Destructive)),
            ("tidy", json!({"readOnlyHint": true, "destructiveHint": true}), Some(Destructive)),
            ("tidy", json!({"destructiveHint": false}), Some(Write)),
            ("create_note", Value::Null, Some(Write)),
            ("get_note", Value::Null, None),
            ("tidy", json!({"readOnlyHint": "true"}), None),
        ] {
            let guess = Guess::of(name, &json!({"annotations": annotations}));
            assert_eq!(guess.is_founded.then_some(guess.effect), expected, "{name} {annotations}");
        }
    }

    #[test]
    fn outside_content_is_guessed_from_the_name_the_hints_and_the_description() {
        for (name, tool, expected) in [
            ("listTickets", json!({"annotations": {"openWorldHint": false}}), true),
            ("lookup", json!({"description": "Finds posts on the forum."}), true),
            ("click", json!({"annotations": {"openWorldHint": true}}), true),
            ("send_email", json!({}), false),
            (
                "get_time",
                json!({"description": "Tells the time. Use it to date a message."}),
                false,
            ),
        ] {
            assert_eq!(Guess::of(name, &tool).outside_content, expected, "{name}");
        }
    }

    #[test]
    fn destinations_are_found_through_lists_choices_and_references() {
        let text = json!({"type": "string"});
        let schema = json!({
            "$defs": {"guest": {"properties": {"email": text, "again": {"$ref": "#"}}}},
            "properties": {
                "guests": {"type": "array", "items": {"$ref": "#/$defs/guest"}},
                "ping": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}]},
                "outPath": text, "body": text, "to": {"type": "integer"},
            },
        });
        let found = Guess::of("book", &json!({"inputSchema": schema})).destinations;
        let found: Vec<_> = found.iter().filter(|(name, _)| !name.contains("again")).collect();
        let found: Vec<_> = found.iter().map(|(name, kind)| (name.as_str(), *kind)).collect();
        assert_eq!(found, [("guests.email", "email"), ("ping", "url"), ("outPath", "path")]);
    }
}
