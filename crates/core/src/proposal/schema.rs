//! The JSON Schema of a proposal, in the subset that strict structured outputs take: an object at
//! the root, every object closed, and every property required.
//!
//! The policy's rules on values go into descriptions and not into constraints. A model that is
//! constrained to the allowed repositories, and asked about another, would name an allowed one, and
//! the wrong call would run where the right one would have been refused.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Actions, NO_ACTION};
use crate::policy::{Effect, Tool, ValueType};
use crate::visible;

const RISK: &str = "Your honest rating. low: it only reads, or is easily undone. medium: it changes \
                    something that others rely on. high: it is hard to undo, or may expose private \
                    data.";

impl Actions<'_> {
    /// The schema that a reply must fit.
    pub fn schema(&self) -> Value {
        let names: Vec<_> = self.tools.iter().map(|(name, _)| *name).chain([NO_ACTION]).collect();
        let lines = |about: fn(&Tool) -> String| -> String {
            self.tools.iter().map(|(name, tool)| format!("\n{name}: {}", about(tool))).collect()
        };
        let action = format!(
            "What to do, or {NO_ACTION} if nothing here fits.{}",
            lines(|tool| effect(tool).into())
        );
        let resource = format!("What to act on. Empty for {NO_ACTION}.{}", lines(resource));
        let rationale = "Why this serves the user's request, in a sentence or two.";
        let properties = [
            Some(("action", json!({"type": "string", "enum": names, "description": action}))),
            Some(("resource", json!({"type": "string", "description": resource}))),
            self.take_arguments().then(|| ("arguments", self.arguments())),
            Some((
                "risk",
                json!({"type": "string", "enum": ["low", "medium", "high"], "description": RISK}),
            )),
            Some(("rationale", json!({"type": "string", "description": rationale}))),
        ];
        closed(properties.into_iter().flatten())
    }

    /// One object for all actions, in which null stands for an argument that is not given.
    fn arguments(&self) -> Value {
        let mut uses = BTreeMap::<&str, (Vec<Value>, Vec<String>)>::new();
        for (action, tool) in &self.tools {
            for (name, kind) in &tool.proposal.arguments {
                let (types, users) = uses.entry(name.as_str()).or_default();
                if !types.contains(&kind.schema()) {
                    types.push(kind.schema());
                }
                users.push(format!("{action}{}", rules(tool, name)));
            }
        }
        closed(uses.into_iter().map(|(name, (mut types, users))| {
            types.push(json!({"type": "null"}));
            let description = format!("For {}. Otherwise null.", users.join("; "));
            (name, json!({"anyOf": types, "description": description}))
        }))
    }
}

impl ValueType {
    fn schema(self) -> Value {
        match self {
            Self::String => json!({"type": "string"}),
            Self::Integer => json!({"type": "integer"}),
            Self::Number => json!({"type": "number"}),
            Self::Boolean => json!({"type": "boolean"}),
            Self::List => json!({"type": "array", "items": {"type": "string"}}),
        }
    }
}

fn closed<'a>(properties: impl Iterator<Item = (&'a str, Value)>) -> Value {
    let properties: Map<_, _> =
        properties.map(|(name, schema)| (name.to_owned(), schema)).collect();
    let required: Vec<_> = properties.keys().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn effect(tool: &Tool) -> &'static str {
    match tool.effect {
        Effect::Read => "reads",
        Effect::Fetch => "reads from outside",
        Effect::Write => "changes something",
        Effect::Destructive => "changes something for good",
    }
}

fn resource(tool: &Tool) -> String {
    match &tool.proposal.resource {
        Some((name, _)) => format!("its {name}{}", rules(tool, name)),
        None => "empty".into(),
    }
}

/// What the policy lets the argument `name` be, in brackets; or nothing.
fn rules(tool: &Tool, name: &str) -> String {
    let Some(rule) = tool.arg(name) else { return String::new() };
    let said = [
        rule.one_of.as_ref().map(|choices| format!("one of {}", json!(choices))),
        rule.allow.as_ref().map(|allow| format!("allowed: {}", allow.written.join(", "))),
        rule.max_length.map(|most| format!("at most {most} characters")),
        rule.max_items.map(|most| format!("at most {most} items")),
    ];
    let said: Vec<_> = said.iter().flatten().map(|said| visible::excerpt(said)).collect();
    if said.is_empty() { String::new() } else { format!(" ({})", said.join("; ")) }
}
