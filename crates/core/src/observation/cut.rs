//! Cutting a result to a number of tokens.
//!
//! A cut result keeps its shape and says that it was cut: in a text block of its own, in `_meta`,
//! and inside the structured copy where the schema allows, because some clients show only that.
//! If no shorter structured copy fits the tool's output schema, the result becomes an error result
//! with text alone, which no schema applies to.

use parchin_text::tokens;
use serde_json::{Map, Value, json};

use super::block::{self, Body, body};
use super::shrink::shrink;
use super::{Form, STRUCTURED, cost, full_text, is_known, is_serialised_copy};
use super::{replace_copies, residue};
use crate::Schema;

/// The first words of the note on a cut result. The offset of the cut follows.
pub const TRUNCATED_AT: &str = "[parchin: result truncated at byte";
const MEDIA_LEFT_OUT: &str =
    "[parchin: an image, sound or file was left out, because it is over the token limit.]";

/// A result that has been cut.
#[derive(Debug)]
pub struct Cut {
    /// What is left of it.
    pub value: Value,
    /// What it says about the cut.
    pub note: String,
    /// Its tokens. The note is not charged beyond the limit.
    pub tokens: u64,
}

/// Cuts `value` to `limit` tokens. `note` words the notice, given how many bytes of the result's
/// [`full_text`] are shown and how many there are.
pub fn cut(
    value: &Value,
    form: Form,
    schema: Option<&Schema>,
    limit: u64,
    note: impl Fn(usize, usize) -> String,
) -> Cut {
    let full = full_text(value, form);
    // A result with a structured copy may carry the note twice.
    let copies = if value.get(STRUCTURED).is_some() { 2 } else { 1 };
    let about_media = if media_blocks(value, form) > 0 { tokens::count(MEDIA_LEFT_OUT) } else { 0 };
    let reserved = (tokens::count(&note(full.len(), full.len())) + about_media + 8) * copies;
    let cutter = Cutter { form, schema, room: limit.saturating_sub(reserved).max(limit / 2) };
    let bare = cutter.cut(value, None);
    let shown = common_prefix(&full, &full_text(&bare, form));
    let note = match media_blocks(value, form).saturating_sub(media_blocks(&bare, form)) {
        0 => note(shown, full.len()),
        _ if shown == full.len() => MEDIA_LEFT_OUT.into(),
        _ => format!("{} {MEDIA_LEFT_OUT}", note(shown, full.len())),
    };
    let value = cutter.cut(value, Some(&note));
    Cut { tokens: cost(&value, form, limit).unwrap_or(limit), value, note }
}

fn media_blocks(value: &Value, form: Form) -> usize {
    form.blocks(value)
        .into_iter()
        .flatten()
        .filter(|block| matches!(body(block), Body::Media(_)))
        .count()
}

fn common_prefix(whole: &str, part: &str) -> usize {
    let same = whole.bytes().zip(part.bytes()).take_while(|(a, b)| a == b).count();
    whole.floor_char_boundary(same)
}

struct Cutter<'a> {
    form: Form,
    schema: Option<&'a Schema>,
    room: u64,
}

impl Cutter<'_> {
    fn cut(&self, value: &Value, note: Option<&str>) -> Value {
        let (Some(key), Some(blocks)) = (self.form.key(), self.form.blocks(value)) else {
            return self.plain(value, note);
        };
        let mut result = Map::new();
        for (name, member) in value.as_object().into_iter().flatten() {
            if name != key && name != STRUCTURED && is_known(self.form, name, member) {
                result.insert(name.clone(), member.clone());
            }
        }
        let both = value.get(STRUCTURED).map(|data| self.both_copies(value, data, blocks, note));
        let mut kept = match both {
            Some(Some((kept, data))) => {
                result.insert(STRUCTURED.into(), data);
                kept
            }
            Some(None) => {
                if self.schema.is_some() {
                    result.insert("isError".into(), true.into());
                }
                let text = full_text(value, self.form);
                vec![self.text_block(value, tokens::head(&text, self.room))]
            }
            None => fit_blocks(blocks, self.room).into_iter().flatten().collect(),
        };
        if let Some(note) = note {
            kept.push(self.text_block(value, note));
            if let Value::Object(meta) = result.entry("_meta").or_insert_with(|| json!({})) {
                meta.insert("dev.parchin/truncated".into(), true.into());
            }
        }
        result.insert(key.into(), kept.into());
        result.into()
    }

    fn plain(&self, value: &Value, note: Option<&str>) -> Value {
        let as_text = || {
            let text = crate::json::as_text(value);
            let kept = tokens::head(&text, self.room);
            note.map_or_else(|| kept.into(), |note| format!("{kept}\n{note}").into())
        };
        if value.is_string() {
            as_text()
        } else {
            shrink(value, self.room, note).unwrap_or_else(as_text)
        }
    }

    /// The blocks and the structured copy, cut alike. `None` if the copy cannot be made to fit.
    fn both_copies(
        &self,
        value: &Value,
        data: &Value,
        blocks: &[Value],
        note: Option<&str>,
    ) -> Option<(Vec<Value>, Value)> {
        // The note goes inside the data only if the schema has room for it there.
        let valid = |make: &dyn Fn(Option<&str>) -> Option<Value>| {
            let fits = |data: &Value| self.schema.is_none_or(|schema| schema.check(data).is_ok());
            [note, None].into_iter().filter_map(make).find(fits)
        };
        if is_serialised_copy(data, blocks) {
            let others = if blocks.len() > 1 { self.room / 4 } else { 0 };
            let data = valid(&|note| shrink(data, self.room - others, note))?;
            let mut kept = vec![self.text_block(value, &data.to_string())];
            kept.extend(fit_blocks(&blocks[1..], others).into_iter().flatten());
            return Some((kept, data));
        }
        let rest = residue(value, blocks).map(|rest| rest.to_string()).unwrap_or_default();
        let Some(rest) = tokens::count_within(&rest, self.room / 4) else {
            let kept: Vec<_> = fit_blocks(blocks, self.room / 2).into_iter().flatten().collect();
            let used: u64 = kept.iter().filter_map(|block| block::cost(block, self.room)).sum();
            return Some((kept, valid(&|note| shrink(data, self.room - used, note))?));
        };
        let kept = fit_blocks(blocks, self.room - rest);
        let data = valid(&|note| {
            Some(replace_copies(data, blocks, |index| {
                match (body(&blocks[index]), kept[index].as_ref().map(body), note) {
                    (Body::Text(whole), Some(Body::Text(part)), Some(note)) if part != whole => {
                        format!("{part}\n{note}")
                    }
                    (_, Some(Body::Text(part) | Body::Media(part)), _) => part.into(),
                    _ => String::new(),
                }
            }))
        })?;
        Some((kept.into_iter().flatten().collect(), data))
    }

    fn text_block(&self, value: &Value, text: &str) -> Value {
        let block = json!({"type": "text", "text": text});
        match self.form {
            Form::Plain | Form::Tool => block,
            Form::Prompt => json!({"role": "user", "content": block}),
            Form::Resource => {
                let uri = value["contents"][0]["uri"].as_str().filter(|uri| uri.len() <= 2_048);
                json!({"uri": uri.unwrap_or("about:blank"), "mimeType": "text/plain", "text": text})
            }
        }
    }
}

/// What is kept of each block. Text is kept from the start with no gap; media that does not fit is
/// left out, and what follows it stays.
fn fit_blocks(blocks: &[Value], mut room: u64) -> Vec<Option<Value>> {
    let fit = |block: &Value| {
        if room == 0 {
            return None;
        }
        if let Some(cost) = block::cost(block, room) {
            room -= cost;
            return Some(block.clone());
        }
        let text = match body(block) {
            Body::Media(_) => return None,
            Body::Text(text) => text,
            Body::Other => "",
        };
        let room = std::mem::take(&mut room);
        let labels = tokens::count_within(&block::labels(block, text), room)?;
        let kept = tokens::head(text, room - labels);
        (!kept.is_empty()).then(|| block::with_text(block, kept))
    };
    blocks.iter().map(fit).collect()
}
