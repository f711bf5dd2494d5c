//! The part of a tool's response that the model reads, and putting a screened one in its place.

use anyhow::Result;
use parchin::{Form, Json, Output, Paging};
use parchin_core::observation::{full_text, stream_texts};
use serde_json::{Value, json};

use super::event::{Event, EventKind};
use super::shape;
use crate::hosts::Hooks;

/// The member in which a notebook's output has a picture.
const IMAGE_DATA: &str = "image_data";

pub struct Response {
    whole: Value,
    part: Part,
    failed: bool,
}

enum Part {
    Whole,
    /// All but the pictures of a notebook, which are not text.
    Notebook,
    /// It is the list of blocks of an MCP result.
    Blocks,
    /// The strings at these JSON pointers. Several are the streams of a command.
    Texts(Vec<&'static str>),
}

impl Response {
    pub fn of(hooks: &Hooks, event: &Event) -> Result<Self> {
        let whole = whole(event)?;
        let tool = event.tool_name.as_deref().unwrap_or_default();
        let part = match (hooks.visible_texts)(tool, &whole) {
            Some(mut pointers) => {
                pointers.retain(|it| whole.pointer(it).and_then(Value::as_str) != Some(""));
                Part::Texts(pointers)
            }
            None if whole.is_array() && Form::of(&json!({"content": whole})) == Form::Tool => {
                Part::Blocks
            }
            None if tool == "Read" && whole["type"] == "notebook" => Part::Notebook,
            None => Part::Whole,
        };
        Ok(Self { whole, part, failed: event.kind == EventKind::PostToolUseFailure })
    }

    /// What is to be screened. Unless the host `can_replace` it, the model sees no cut that it could page.
    pub fn output(&self, can_replace: bool) -> Output {
        let text = |pointer: &&str| self.whole.pointer(pointer).cloned();
        let content = match &self.part {
            Part::Whole => self.whole.clone(),
            Part::Notebook => self.without_pictures().0,
            Part::Blocks => json!({"content": self.whole}),
            Part::Texts(pointers) if pointers.len() > 1 => {
                let blocks = pointers.iter().map(|it| json!({"type": "text", "text": text(it)}));
                json!({"content": blocks.collect::<Value>()})
            }
            Part::Texts(pointers) => pointers.first().and_then(text).unwrap_or_else(|| "".into()),
        };
        let paging = match self.whole["file"]["startLine"].as_u64() {
            _ if !can_replace => Paging::None,
            Some(first_line) => Paging::File { first_line },
            None => Paging::Command,
        };
        let output = Output::new(content);
        Output { failed: output.failed || self.failed, paging, ..output }
    }

    /// The response in its own shape, with the screened `content` of its [output](Self::output). Also
    /// the note on a cut, if that shape has no place for it.
    pub fn with(&self, mut content: Value) -> (Value, Option<String>) {
        match &self.part {
            Part::Whole => shape::restore(&self.whole, content),
            Part::Notebook => {
                let (mut notebook, note) = shape::restore(&self.whole, content);
                let pictures = self.without_pictures().1;
                each_picture(&mut notebook, &mut |place| {
                    let index = place.as_str().and_then(|index| index.parse::<usize>().ok());
                    *place = index.and_then(|it| pictures.get(it)).cloned().unwrap_or("".into());
                });
                (notebook, note)
            }
            Part::Blocks => (content["content"].take(), None),
            Part::Texts(pointers) => {
                let mut texts = stream_texts(&content, pointers.len()).into_iter();
                let mut whole = self.whole.clone();
                for pointer in pointers {
                    let text = texts.next().unwrap_or_default();
                    whole.pointer_mut(pointer).into_iter().for_each(|old| *old = text[..].into());
                }
                (whole, None)
            }
        }
    }

    /// The notebook with a number in place of each picture, and the pictures.
    fn without_pictures(&self) -> (Value, Vec<Value>) {
        let (mut notebook, mut pictures) = (self.whole.clone(), Vec::new());
        each_picture(&mut notebook, &mut |place| {
            let index = pictures.len().to_string();
            pictures.push(std::mem::replace(place, index.into()));
        });
        (notebook, pictures)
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

fn each_picture(notebook: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    fn list<'a>(value: &'a mut Value, at: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        value.pointer_mut(at).and_then(Value::as_array_mut).into_iter().flatten()
    }
    let outputs = list(notebook, "/file/cells").flat_map(|cell| list(cell, "/outputs"));
    outputs.filter_map(|output| output.get_mut("image")?.get_mut(IMAGE_DATA)).for_each(visit);
}

fn whole(event: &Event) -> Result<Value> {
    let raw = event.tool_response.as_ref().or(event.error.as_ref());
    Ok(raw.cloned().map(Json::from_raw).transpose()?.unwrap_or_default().into_value())
}
