//! The part of a tool's response that the model reads, and putting a screened one in its place.
//!
//! Claude Code silently keeps the original if a replacement has another shape, so only the strings
//! that the model reads are swapped.

use anyhow::Result;
use parchin::{Form, Json, Output, Paging};
use parchin_core::observation::full_text;
use serde_json::{Value, json};

use super::event::Event;

/// Where the text is in the responses of built-in tools. An edit's response holds the whole file,
/// which the model is not shown.
const TEXTS: &[(&[&str], &[&str])] = &[
    (&["Bash", "PowerShell"], &["/stdout", "/stderr"]),
    (&["Read"], &["/file/content"]),
    (&["WebFetch"], &["/result"]),
    (&["Edit", "MultiEdit", "NotebookEdit", "Write", "view_image"], &[]),
];

pub struct Response {
    whole: Value,
    part: Part,
    failed: bool,
}

enum Part {
    Whole,
    /// It is the list of blocks of an MCP result.
    Blocks,
    /// The strings at these places.
    Texts(Vec<&'static str>),
}

impl Response {
    pub fn of(event: &Event) -> Result<Self> {
        let raw = event.tool_response.as_ref().or(event.error.as_ref());
        let whole = raw.cloned().map(Json::from_raw).transpose()?.unwrap_or_default().into_value();
        let tool = event.tool_name.as_deref().unwrap_or_default();
        let known =
            TEXTS.iter().find(|(tools, _)| tools.contains(&tool)).map(|(_, places)| *places);
        let has_text = |place: &&str| whole.pointer(place).is_some_and(Value::is_string);
        let is_picture =
            tool == "view_image" || ["image", "pdf", "parts"].iter().any(|it| whole["type"] == *it);
        let part = match known {
            Some(_) if is_picture => Part::Texts(Vec::new()),
            Some(places)
                if whole.is_object() && (places.is_empty() || places.iter().any(has_text)) =>
            {
                Part::Texts(places.iter().copied().filter(has_text).collect())
            }
            _ if whole.is_array() && Form::of(&json!({"content": whole})) == Form::Tool => {
                Part::Blocks
            }
            _ => Part::Whole,
        };
        Ok(Self { whole, part, failed: event.hook_event_name == "PostToolUseFailure" })
    }

    pub fn output(&self) -> Output {
        let content = match &self.part {
            Part::Whole => self.whole.clone(),
            Part::Blocks => json!({"content": self.whole}),
            Part::Texts(places) => {
                let texts = places.iter().filter_map(|place| self.whole.pointer(place)?.as_str());
                texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n").into()
            }
        };
        let output = Output::new(content);
        Output { failed: output.failed || self.failed, paging: Paging::None, ..output }
    }

    /// The response, with the screened `content` of its [output](Self::output).
    pub fn with(&self, mut content: Value) -> Value {
        match &self.part {
            Part::Whole => content,
            Part::Blocks => content["content"].take(),
            Part::Texts(places) => {
                let mut whole = self.whole.clone();
                for place in places {
                    let text = std::mem::replace(&mut content, "".into());
                    whole.pointer_mut(place).into_iter().for_each(|old| *old = text.clone());
                }
                whole
            }
        }
    }

    /// Screened content, for a host that takes only text.
    pub fn text(content: &Value) -> String {
        full_text(content, Form::of(content)).into_owned()
    }

    /// The event's response, with `note` for all that the tool said.
    pub fn withheld(event: &Event, note: &str) -> Value {
        fn blank(value: &mut Value, note: &str) {
            match value {
                Value::String(text) => *text = note.into(),
                Value::Array(items) => {
                    items.truncate(1);
                    items.iter_mut().for_each(|item| blank(item, note));
                }
                Value::Object(members) => {
                    let said = members
                        .iter_mut()
                        .filter(|(key, _)| !["type", "mode", "status"].contains(&key.as_str()));
                    said.for_each(|(_, member)| blank(member, note));
                }
                _ => {}
            }
        }
        let mut whole = Self::of(event).map_or_else(|_| "".into(), |response| response.whole);
        blank(&mut whole, note);
        whole
    }
}
