//! The part of a tool's response that the model reads, and putting a screened one in its place.

use anyhow::Result;
use parchin::{Form, Json, Output, Paging};
use parchin_core::observation::full_text;
use serde_json::{Value, json};

use super::event::{Event, EventKind};
use crate::hosts::Hooks;

pub struct Response {
    whole: Value,
    part: Part,
    failed: bool,
}

enum Part {
    Whole,
    /// It is the list of blocks of an MCP result.
    Blocks,
    /// The strings at these JSON pointers.
    Texts(Vec<&'static str>),
}

impl Response {
    pub fn of(hooks: &Hooks, event: &Event) -> Result<Self> {
        let whole = whole(event)?;
        let tool = event.tool_name.as_deref().unwrap_or_default();
        let part = match (hooks.visible_texts)(tool, &whole) {
            Some(pointers) => Part::Texts(pointers),
            None if whole.is_array() && Form::of(&json!({"content": whole})) == Form::Tool => {
                Part::Blocks
            }
            None => Part::Whole,
        };
        Ok(Self { whole, part, failed: event.kind == EventKind::PostToolUseFailure })
    }

    pub fn output(&self) -> Output {
        let content = match &self.part {
            Part::Whole => self.whole.clone(),
            Part::Blocks => json!({"content": self.whole}),
            Part::Texts(pointers) => {
                let texts =
                    pointers.iter().filter_map(|pointer| self.whole.pointer(pointer)?.as_str());
                texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n").into()
            }
        };
        let output = Output::new(content);
        Output { failed: output.failed || self.failed, paging: Paging::None, ..output }
    }

    /// The response in its own shape, with the screened `content` of its [output](Self::output).
    pub fn with(&self, mut content: Value) -> Value {
        match &self.part {
            Part::Whole => content,
            Part::Blocks => content["content"].take(),
            Part::Texts(pointers) => {
                let mut whole = self.whole.clone();
                for pointer in pointers {
                    let text = std::mem::replace(&mut content, "".into());
                    whole.pointer_mut(pointer).into_iter().for_each(|old| *old = text.clone());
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
        let mut whole = whole(event).unwrap_or_else(|_| "".into());
        blank(&mut whole, note);
        whole
    }
}

fn whole(event: &Event) -> Result<Value> {
    let raw = event.tool_response.as_ref().or(event.error.as_ref());
    Ok(raw.cloned().map(Json::from_raw).transpose()?.unwrap_or_default().into_value())
}
