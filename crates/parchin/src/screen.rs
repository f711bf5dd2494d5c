//! Screening content on its way to the model: secrets are redacted, and planted instructions are
//! dropped or flagged.
//!
//! Every string is screened, wherever it is in the value, and so is any key long enough to say
//! something. They are scanned together, so an attack that is split across blocks is still seen.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parchin_core::observation::{Form, is_media_payload};
use parchin_core::policy::OnInjection;
use parchin_core::{Json, json};
use parchin_text::detect::{Action, Depth, Family, Scan, neutralise, passages};
use parchin_text::edits::Edits;
use parchin_text::fingerprint::{Fresh, Known};
use parchin_text::sanitise;
use parchin_text::secrets::{self, Placeholder, Redactor};
use serde::Serialize;
use serde_json::Value;

use crate::LoadedPolicy;
use crate::digest::Digest;
use crate::passages::{Notes, Part};
use crate::store::{Durability, Event, Subject};
use crate::{Guard, Result};

const MAX_LISTED_FINDINGS: usize = 100;
const SHORTEST_SCREENED_KEY: usize = 16;
/// A string this long that comes twice, as in a structured copy, is scanned once.
const SHORTEST_SHARED: usize = 256;

/// Something that screening found. It holds none of the text.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Finding {
    /// A planted instruction.
    Injection {
        /// The kind of attack.
        family: &'static str,
        /// The rule or model that found it.
        rule: String,
        /// From 0.5 to 1.
        score: f32,
        /// Its bytes, within the string that held it.
        span: Range<usize>,
        /// Whether its sentence was dropped, or only flagged with a warning.
        action: OnInjection,
    },
    /// A key, token, password or personal number, which was redacted.
    Secret {
        /// What it looked like, such as `github-token`.
        rule: &'static str,
    },
}

/// What screening made of a value.
#[derive(Default)]
pub(crate) struct Screening {
    /// `None` if nothing had to change.
    pub changed: Option<Value>,
    pub findings: Vec<Finding>,
    /// Where they are, for a person to look into.
    pub notes: Notes,
    /// Digests by which the redacted secrets can be recognised.
    pub secrets: Vec<Digest>,
    /// The bytes of its strings.
    pub bytes: u64,
    /// Those that no earlier door has screened.
    pub new_bytes: usize,
    /// The sentences that the encoder would have read but for its cap.
    pub unread: usize,
    /// Whether it found a planted instruction that is near certain, removed or not.
    pub is_certain: bool,
}

impl Screening {
    /// Whether it found a planted instruction.
    pub fn found_injection(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding, Finding::Injection { .. }))
    }
}

/// What content is for, which decides what counts as a planted instruction in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To be read. Anything that addresses the model is out of place.
    Data,
    /// To be read, and written by strangers, as mail, issues and a command's downloads are.
    Outside,
    /// To be read, and from the web. It is outside content whose images, links and markup are removed too.
    Web,
    /// To instruct the model, as a tool's description or a prompt does. Only what no honest
    /// instruction needs is out of place, such as an override or a demand for secrecy.
    Guidance,
}

impl Purpose {
    fn depth(self) -> Depth {
        match self {
            Self::Outside | Self::Web => Depth::Deep,
            Self::Data => Depth::Confirm,
            // The encoder takes any instruction to a model for an attack.
            Self::Guidance => Depth::Quick,
        }
    }
}

/// Keeps the findings that no honest instruction has, and makes each take its whole passage: a
/// model obeys what is left of a tool's description, even under a warning.
fn judge_as_guidance(text: &str, scan: &mut Scan) {
    use Family::{Exfiltration, FakeSystem, Hidden, Override, Secrecy};
    scan.findings
        .retain(|it| matches!(it.family, Override | FakeSystem | Exfiltration | Secrecy | Hidden));
    let passages = passages(text, &scan.findings);
    for finding in &mut scan.findings {
        let at = passages.partition_point(|passage| passage.end <= finding.span.start);
        finding.span = passages.get(at).unwrap_or(&finding.span).clone();
    }
}

#[derive(Serialize)]
pub(crate) struct Found<'a> {
    pub source: &'a str,
    pub findings: &'a [Finding],
}

impl Event for Found<'_> {
    const KIND: &'static str = "finding";
}

#[doc(hidden)]
impl Guard {
    /// Screens content that is not a call's result, such as a tool's description or a progress
    /// message. It is not charged. `source` tells the log where a finding came from.
    pub fn screen_aside(
        &self,
        subject: Subject,
        source: &str,
        purpose: Purpose,
        content: Json,
    ) -> Result<Json> {
        let (loaded, nothing) = (self.current()?, &mut Known::new(&[], []));
        let screening =
            loaded.screen(content.value(), Form::Plain, purpose, OnInjection::Drop, nothing)?;
        let Some(changed) = screening.changed else { return Ok(content) };
        self.store.write(Durability::Written, |txn| {
            txn.record(subject, &Found { source, findings: &screening.findings })?;
            txn.keep_notes(&screening.notes)
        })?;
        Ok(content.changed_to(changed))
    }
}

impl LoadedPolicy {
    /// Secrets are looked for in all of `value`, and planted instructions in what is not `known`.
    pub(crate) fn screen(
        &self,
        value: &Value,
        form: Form,
        purpose: Purpose,
        action: OnInjection,
        known: &mut Known,
    ) -> Result<Screening> {
        let redactor = self.redactor();
        let value = &*with_pins_as_text(value, &redactor);
        let parts = parts(value);
        let is_encoded = |(key, text): &(&str, &str)| {
            form != Form::Plain && is_media_payload(key, text) && text.len() % 4 == 0
        };
        let cleaned = parts.iter().map(|part @ (key, text)| match purpose {
            // A text file is as readable in base64 as it is without.
            _ if is_encoded(part) => decode_text(text).unwrap_or_default().into(),
            // A resource's own address is part of the protocol, not of the page.
            Purpose::Web if *key != "uri" => sanitise::passage(text),
            _ => Cow::Borrowed(*text),
        });
        let cleaned: Vec<_> = cleaned.collect();
        let mut screening = Screening::default();
        let mut texts: Vec<Cow<str>> = Vec::with_capacity(parts.len());
        for ((key, _), text) in parts.iter().zip(&cleaned) {
            let redacted = redactor.redact_field(key, text);
            screening.findings.extend(redacted.kinds.iter().map(|rule| Finding::Secret { rule }));
            screening
                .secrets
                .extend(redacted.remembered.iter().map(|it| self.store.key.digest(it)));
            texts.push(redacted.text);
        }
        let part = |at: usize| Part { result: value, original: parts[at].1, redacted: &texts[at] };
        let with_secrets = (0..texts.len()).filter(|at| matches!(texts[*at], Cow::Owned(_)));
        with_secrets.for_each(|at| screening.notes.add_secret(self, part(at)));
        // However many secrets there are, the list must have room for the injections.
        screening.findings.truncate(MAX_LISTED_FINDINGS / 2);
        let mut fresh = Vec::new();
        for (index, (text, part)) in texts.iter().zip(&parts).enumerate() {
            let Fresh { spans, bytes } = known.sift(text);
            fresh.extend(spans.into_iter().map(|span| (index, span)));
            screening.bytes += part.1.len() as u64;
            screening.new_bytes += if is_encoded(part) { part.1.len() } else { bytes };
        }
        let new: Vec<_> = fresh.iter().map(|(index, span)| &texts[*index][span.clone()]).collect();
        let scans = match new.is_empty() {
            true => Vec::new(),
            false => self.detector()?.at(purpose.depth()).scan_parts(&new),
        };
        let mut edits: Vec<_> = texts.iter().map(|text| Edits::new(text)).collect();
        for ((index, span), mut scan) in fresh.into_iter().zip(scans) {
            let is_judged = scan.failure.is_none();
            screening.unread += scan.unread;
            if is_judged && purpose == Purpose::Guidance {
                judge_as_guidance(&texts[index][span.clone()], &mut scan);
            }
            if !scan.flagged() {
                continue;
            }
            screening.notes.add_planted(self, part(index), span.start, &scan.findings);
            screening.is_certain |= scan.is_certain();
            // Text that a scorer could not judge is never passed on.
            let action = if is_judged { action } else { OnInjection::Drop };
            let treatment = if action == OnInjection::Flag { Action::Flag } else { Action::Drop };
            let neutral = neutralise(&texts[index][span.clone()], &scan.findings, treatment);
            screening.findings.extend(scan.findings.into_iter().map(|found| Finding::Injection {
                family: found.family.as_str(),
                rule: found.rule,
                score: found.score,
                span: span.start + found.span.start..span.start + found.span.end,
                action: if found.certain { action } else { OnInjection::Flag },
            }));
            edits[index].replace(span, &neutral);
        }
        let edited: Vec<_> = edits.into_iter().map(Edits::finish).collect();
        let texts = texts.into_iter().zip(edited).map(|(old, new)| new.map_or(old, Cow::Owned));
        let mut texts: Vec<_> = texts.collect();
        screening.findings.truncate(MAX_LISTED_FINDINGS);
        for ((text, part), decoded) in
            texts.iter_mut().zip(&parts).zip(&cleaned).filter(|((_, part), _)| is_encoded(part))
        {
            *text = if text == decoded {
                part.1.into()
            } else {
                STANDARD.encode(text.as_bytes()).into()
            };
        }
        let lost_some = |at: &usize| {
            !is_encoded(&parts[*at]) && cleaned[*at] != parts[*at].1.trim_start_matches('\u{feff}')
        };
        // It is said once, at the start of the page's main text, where no cut takes it.
        let sanitised = (0..parts.len()).filter(|_| purpose == Purpose::Web).filter(lost_some);
        let main = sanitised.max_by_key(|at| parts[*at].1.len());
        let is_json = |text: &str| text.starts_with(['{', '[']) && json::parse(text).is_ok();
        let is_apart = main.is_some_and(|at| is_json(&texts[at]));
        if let Some(at) = main.filter(|_| !is_apart) {
            texts[at] = format!("{}\n{}", sanitise::NOTICE, texts[at]).into();
        }
        screening.changed = rewrite(value, &parts, texts);
        // A program may parse that text, so the notice gets a block of its own if there can be one.
        let blocks = screening.changed.as_mut().filter(|_| is_apart && form == Form::Tool);
        if let Some(blocks) = blocks.and_then(|it| it.get_mut("content")?.as_array_mut()) {
            blocks.push(serde_json::json!({"type": "text", "text": sanitise::NOTICE}));
        }
        Ok(screening)
    }
}

/// `value` with its secrets redacted, and nothing else changed.
pub(crate) fn redact_json(value: &Value) -> Value {
    let redactor = Redactor::default();
    let value = &*with_pins_as_text(value, &redactor);
    let parts = parts(value);
    let texts = parts.iter().map(|(key, text)| redactor.redact_field(key, text).text).collect();
    rewrite(value, &parts, texts).unwrap_or_else(|| value.clone())
}

/// Like [`redact_json`], for arguments that a person is to approve. Nothing that could run is hidden.
pub(crate) fn redact_for_review(value: &Value) -> Value {
    let value = &*with_pins_as_text(value, &Redactor::default());
    let parts = parts(value);
    let texts = parts.iter().map(|(key, text)| match secrets::field_kind(key, text) {
        Some(kind) => Placeholder(kind).to_string().into(),
        None => secrets::redact_for_review(text, ""),
    });
    rewrite(value, &parts, texts.collect()).unwrap_or_else(|| value.clone())
}

/// `value` with each number that `redactor` hides made a string, so that it is redacted as one.
fn with_pins_as_text<'a>(value: &'a Value, redactor: &Redactor) -> Cow<'a, Value> {
    fn has_pin(key: &str, value: &Value, redactor: &Redactor) -> bool {
        match value {
            Value::Number(number) => {
                number.as_u64().is_some_and(|it| redactor.hides_number(key, it))
            }
            Value::Array(items) => items.iter().any(|item| has_pin(key, item, redactor)),
            Value::Object(members) => members.iter().any(|(key, it)| has_pin(key, it, redactor)),
            _ => false,
        }
    }
    fn spell(key: &str, value: &mut Value, redactor: &Redactor) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| spell(key, item, redactor)),
            Value::Object(members) => {
                members.iter_mut().for_each(|(key, it)| spell(key, it, redactor))
            }
            _ if has_pin(key, value, redactor) => *value = value.to_string().into(),
            _ => {}
        }
    }
    let mut value = Cow::Borrowed(value);
    if has_pin("", &value, redactor) {
        spell("", value.to_mut(), redactor);
    }
    value
}

fn decode_text(payload: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(payload).ok()?).ok()
}

/// The strings that a model would read, in order, each with the key that it is under.
fn parts(value: &Value) -> Vec<(&str, &str)> {
    fn walk<'a>(key: &'a str, value: &'a Value, visit: &mut impl FnMut(&'a str, &'a str)) {
        // A secret's name may stand beside it, and not above it.
        let named = |name: Option<&'a str>, value: &Value| {
            name.filter(|name| value.as_str().is_some_and(|it| secrets::is_secret_field(name, it)))
        };
        match value {
            Value::String(text) => visit(key, text),
            Value::Array(items) => {
                let mut option = None;
                for item in items {
                    let own = item.as_str().filter(|text| text.starts_with("--"));
                    walk(named(option.filter(|_| own.is_none()), item).unwrap_or(key), item, visit);
                    option = own;
                }
            }
            Value::Object(members) => {
                let name = members.iter().find(|(key, _)| secrets::is_pair_name(key));
                let name = name.and_then(|(_, name)| name.as_str());
                for (key, member) in members {
                    if key.len() >= SHORTEST_SCREENED_KEY {
                        visit("", key);
                    }
                    let name = name.filter(|_| secrets::is_pair_value(key));
                    walk(named(name, member).unwrap_or(key.as_str()), member, visit);
                }
            }
            _ => {}
        }
    }
    let (mut parts, mut seen) = (Vec::new(), HashSet::new());
    walk("", value, &mut |key, text| {
        // Left in, a block's type would stand between the two halves of a split sentence.
        let is_label = matches!(key, "type" | "resultType") && text.len() <= 16;
        let is_long = text.len() >= SHORTEST_SHARED;
        if !is_label && (!is_long || seen.insert(text)) {
            parts.push((key, text));
        }
    });
    parts
}

/// `value` with each of `parts` replaced by its entry in `texts`, if any of them differs.
fn rewrite(value: &Value, parts: &[(&str, &str)], texts: Vec<Cow<str>>) -> Option<Value> {
    fn walk(value: &Value, changes: &HashMap<&str, String>) -> Value {
        let text = |text: &String| changes.get(text.as_str()).unwrap_or(text).clone();
        match value {
            Value::String(old) => text(old).into(),
            Value::Array(items) => items.iter().map(|item| walk(item, changes)).collect(),
            Value::Object(members) => {
                let key = |key: &String| match key.len() >= SHORTEST_SCREENED_KEY {
                    true => text(key),
                    false => key.clone(),
                };
                let mut changed = serde_json::Map::new();
                for (index, (name, member)) in members.iter().enumerate() {
                    // Two secrets get the same placeholder, and neither member may be lost.
                    let name = Some(key(name))
                        .filter(|new| !changed.contains_key(new))
                        .unwrap_or_else(|| format!("{} {index}", key(name)));
                    changed.insert(name, walk(member, changes));
                }
                changed.into()
            }
            other => other.clone(),
        }
    }
    let changes = parts.iter().map(|(_, old)| *old).zip(texts).filter(|(old, new)| old != new);
    let changes: HashMap<_, _> = changes.map(|(old, new)| (old, new.into_owned())).collect();
    (!changes.is_empty()).then(|| walk(value, &changes))
}
