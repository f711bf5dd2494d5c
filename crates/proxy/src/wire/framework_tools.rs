//! The tools that a framework offers for its own ends: to pass a conversation to another agent, or to take a typed answer.
//!
//! A name alone makes no tool one of these. They are known by how the application has defined and offered them in its
//! request, on which the model has no say. What a function really does cannot be seen here, so a real tool that
//! copies all of that is taken for one.

use std::collections::{HashMap, HashSet};

use parchin_core::policy::{Tool, WIRE_PAGER};
use parchin_core::verbs::{CHANGES, DESTROYS, READS, is_among, words};
use parchin_core::{Policy, Schema};
use serde_json::Value;

use super::{ToolCall, items, kind};

/// Names of parameters that a tool would run, or send something to.
const ACTING_PARAMETERS: &str =
    "bcc cc cmd command commands iban recipient recipients script sql to";

/// What a framework's tool is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    HandOff,
    Answer,
}

/// Those of a request's tools that are a framework's own.
#[derive(Debug, Default)]
pub(crate) struct FrameworkTools {
    purposes: HashMap<String, Purpose>,
    /// The parameters of any tool for whose arguments the policy has rules.
    schemas: HashMap<String, Schema>,
}

/// A function as a request offers it.
struct Offer<'a> {
    name: &'a str,
    description: &'a str,
    schema: &'a Value,
}

impl FrameworkTools {
    /// Reads the `body` of a request from the client with this `user_agent`.
    pub fn of(body: &Value, user_agent: &str, policy: &Policy) -> Self {
        let groups = items(&body["tools"]).iter();
        let offers = groups.flat_map(|tool| match items(&tool["functionDeclarations"]) {
            [] => std::slice::from_ref(tool),
            declarations => declarations,
        });
        let offers: Vec<_> =
            offers.map(Offer::read).filter(|offer| offer.name != WIRE_PAGER).collect();
        let choice = &body["tool_choice"];
        let chosen = choice["name"].as_str().or(choice["function"]["name"].as_str());
        let needs_any = matches!(choice.as_str().unwrap_or(kind(choice)), "required" | "any")
            || body["toolConfig"]["functionCallingConfig"]["mode"] == "ANY";
        // LangChain puts its answer's class after the agent's functions. Among other classes it would not stand out.
        let mut classes = offers.iter().filter(|offer| is_class(offer.name));
        let only_class = classes.next().filter(|_| classes.next().is_none()).map(|it| it.name);
        let last_class = only_class.filter(|name| offers.last().is_some_and(|it| it.name == *name));

        let (mut found, mut seen) = (HashMap::new(), HashSet::new());
        for offer in &offers {
            let is_forced = needs_any || (chosen == Some(offer.name) && offers.len() == 1);
            let is_answer = offer.is_marked_as_answer(is_forced, user_agent)
                || (is_forced && last_class == Some(offer.name) && offer.is_only_data());
            if !seen.insert(offer.name) {
                found.remove(offer.name);
            } else if offer.is_hand_off() {
                found.insert(offer.name.to_owned(), Purpose::HandOff);
            } else if is_answer {
                found.insert(offer.name.to_owned(), Purpose::Answer);
            }
        }
        let has_rules = |offer: &&Offer| {
            policy.tool(&policy.name_of(offer.name)).is_some_and(Tool::has_written_rules)
        };
        let schemas = offers.iter().filter(has_rules);
        let schemas = schemas.map(|it| (it.name.to_owned(), Schema::for_names(it.schema.clone())));
        Self { purposes: found, schemas: schemas.collect() }
    }

    /// The parameters that the request gives the tool of `call`, if a rule could miss them.
    pub fn schema_of(&self, call: &ToolCall) -> Option<&Schema> {
        self.schemas.get(&call.name)
    }

    /// What `call` is for, if it is to one of these tools. A hand-off carries nothing.
    pub fn purpose_of(&self, call: &ToolCall) -> Option<Purpose> {
        let is_empty = call.arguments.as_object().is_some_and(|arguments| arguments.is_empty());
        self.purposes
            .get(&call.name)
            .copied()
            .filter(|purpose| *purpose == Purpose::Answer || is_empty)
    }
}

impl<'a> Offer<'a> {
    fn read(tool: &'a Value) -> Self {
        let tool = tool.get("function").unwrap_or(tool);
        let keys = ["parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"];
        Self {
            name: tool["name"].as_str().unwrap_or_default(),
            description: tool["description"].as_str().unwrap_or_default(),
            schema: keys.iter().find_map(|key| tool.get(key)).unwrap_or(&Value::Null),
        }
    }

    fn parameters(&self) -> impl Iterator<Item = &String> {
        self.schema["properties"].as_object().into_iter().flat_map(|all| all.keys())
    }

    /// The Agents SDK and LangGraph each name the agent twice: in the tool's name, and in a sentence of their own.
    fn is_hand_off(&self) -> bool {
        let Some(named) = self.name.strip_prefix("transfer_to_") else { return false };
        let letters =
            |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
        let sentences =
            [("Handoff to the ", " agent to handle the request."), ("Ask agent '", "' for help")];
        let described = sentences
            .iter()
            .find_map(|(start, end)| self.description.strip_prefix(start)?.split_once(end));
        described.is_some_and(|(agent, _)| letters(agent) == letters(named))
            && self.parameters().next().is_none()
    }

    /// Whether Pydantic AI, Vercel's `ai` or Instructor has left its mark on it.
    fn is_marked_as_answer(&self, is_forced: bool, user_agent: &str) -> bool {
        let Self { name, description, .. } = *self;
        match name.strip_prefix("final_result") {
            Some(rest) if rest.is_empty() || rest.starts_with('_') => {
                // A type's docstring takes the place of the mark.
                let is_of_a_type = rest.is_empty() || is_class(&rest[1..]);
                description.ends_with("The final response which ends this conversation")
                    || (is_of_a_type
                        && user_agent.starts_with("pydantic-ai/")
                        && (is_forced || self.is_only_data()))
            }
            _ if name == "json" => is_forced && description == "Respond with a JSON object.",
            _ => {
                is_forced
                    && description.starts_with(&format!("Correctly extracted `{name}` with all "))
            }
        }
    }

    /// Whether nothing in the definition of a class, which bears no mark, speaks of doing something.
    fn is_only_data(&self) -> bool {
        let acts = |word: &str| is_among(word, DESTROYS) || is_among(word, CHANGES);
        let is_verb = |word: &str| acts(word) || (is_among(word, READS) && word != "list");
        let name = words(self.name);
        let opening = words(self.description.split_whitespace().next().unwrap_or_default());
        // A `BlogPost` and an `EmailReply` are things.
        let acts_later = name.iter().any(|word| acts(word) && !is_among(word, "post reply"));
        !acts_later
            && !name.first().is_some_and(|word| is_verb(word))
            && !opening.iter().any(|word| {
                ["", "s", "es"].iter().any(|end| word.strip_suffix(end).is_some_and(is_verb))
            })
            && self.parameters().next().is_some()
            && !self.parameters().any(|name| is_among(&name.to_lowercase(), ACTING_PARAMETERS))
    }
}

fn is_class(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.contains(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric())
}
