//! Everywhere that one call reaches.

use std::collections::HashSet;

use rust_decimal::Decimal;
use serde_json::Value;

use super::evidence::object_id;
use super::mentions::{inner_links, links};
use super::{Destination, FirstSeen, Reader};
use crate::argument::Argument;
use crate::policy::{Kind, Tool};
use crate::{Policy, json};

/// A call that reaches more places than this is asked about without looking each one up.
const MAX_TARGETS: usize = 1_000;

/// Where a call reaches, and what it spends.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Its destinations, the links in its text, and the readers of what it writes to.
    pub targets: Vec<Target>,
    /// The objects that it writes to, until [`Reach::add_audience`] has been told who reads them.
    pub objects: Vec<Destination>,
    /// What it spends, or the text that could not be read as an amount.
    pub spends: Option<Result<Decimal, String>>,
}

/// One place that a call reaches.
#[derive(Clone, Debug)]
pub struct Target {
    /// The destination, or the text that could not be read as one.
    pub destination: Result<Destination, String>,
    /// How the call reaches it.
    pub role: Role,
    /// Whether the session's prompts, results or grants vouch for it.
    pub vouched: bool,
    /// The untrusted result in which it was first seen.
    pub first_seen: Option<FirstSeen>,
}

/// How a call reaches a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// An argument names it.
    Named,
    /// The call's text links to it.
    Linked,
    /// It can read this object, which the call writes to.
    Reads(Destination),
    /// It is an object whose audience no result has shown.
    Unseen,
    /// It is the tool itself, because the call names no destination.
    Itself,
}

impl Reach {
    /// Reads a call to `tool`.
    pub fn of(args: &Value, arguments: &[Argument], tool: &Tool, policy: &Policy) -> Self {
        let mut reach = Self::default();
        let mut named = HashSet::new();
        for argument in arguments.iter().filter(|argument| argument.rule.is_destination) {
            let kind = &argument.rule.kind;
            let text = json::as_text(argument.value);
            if let Some(place) = argument.resolved() {
                for path in place.targets() {
                    reach.add(&Kind::Path, &path.to_string_lossy(), Role::Named);
                }
            } else if text.is_empty() {
                continue;
            } else if policy.flow.objects.contains_key(kind.family()) {
                reach.objects.push(object_id(kind.family(), text.into_owned()));
                continue;
            } else {
                reach.add(kind, &text, Role::Named);
                if kind.family() == "url" {
                    inner_links(&text)
                        .iter()
                        .for_each(|link| reach.add(&Kind::Url, link, Role::Linked));
                }
            }
            named.extend(argument.value.as_str().map(str::as_ptr));
        }
        if reach.targets.is_empty() && !tool.flow.topics.is_empty() {
            reach.push(Ok(Destination::tool(tool)), Role::Itself);
        }
        json::each_string(args, &mut |text| {
            if !named.contains(&text.as_ptr()) && reach.targets.len() <= MAX_TARGETS {
                links(text, MAX_TARGETS + 1)
                    .iter()
                    .for_each(|link| reach.add(&Kind::Url, link, Role::Linked));
            }
        });
        let amounts = arguments.iter().filter(|argument| argument.rule.is_amount);
        reach.spends = tool.flow.spends.as_ref().map(|_| {
            amounts.map(|argument| argument.value).try_fold(Decimal::ZERO, |sum, value| {
                amount(value)
                    .and_then(|amount| sum.checked_add(amount))
                    .ok_or_else(|| value.to_string())
            })
        });
        reach.objects.truncate(MAX_TARGETS + 1);
        reach
    }

    /// Adds the readers of `object`, or the object itself if they are not known.
    pub fn add_audience(&mut self, object: Destination, readers: Option<Vec<Reader>>) {
        match readers {
            Some(readers) => {
                readers.into_iter().for_each(|r| self.push(r, Role::Reads(object.clone())))
            }
            None => self.push(Ok(object), Role::Unseen),
        }
    }

    fn add(&mut self, kind: &Kind, text: &str, role: Role) {
        self.push(Destination::parse(kind, text).ok_or_else(|| text.into()), role);
    }

    fn push(&mut self, destination: Result<Destination, String>, role: Role) {
        let destination = match self.targets.len() {
            ..MAX_TARGETS => destination,
            MAX_TARGETS => Err(format!("more than {MAX_TARGETS} destinations")),
            _ => return,
        };
        self.targets.push(Target { destination, role, vouched: false, first_seen: None });
    }
}

fn amount(value: &Value) -> Option<Decimal> {
    Decimal::from_str_exact(&json::as_text(value)).ok().filter(|amount| amount.is_sign_positive())
}
