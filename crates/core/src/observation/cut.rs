//! Cutting a result to a number of tokens.
//!
//! A cut result keeps its shape and says that it was cut: in a text block of its own, in `_meta`,
//! and inside the structured copy where the schema allows, because some clients show only that.
//! If no shorter structured copy fits the tool's output schema, the result becomes an error result
//! with text alone, which no schema applies to.

use parchin_text::tokens;
use serde_json::{Map, Value, json};

use super::block::{self, Body, MEDIA_LEFT_OUT, body};
use super::log::{LEFT_OUT, Log};
use super::shrink::{is_media, shrink};
use super::{Form, Genre, STRUCTURED, cost, full_text, is_known, is_serialised_copy};
use super::{replace_copies, residue};
use crate::Schema;

/// The first words of the note on a cut result. The offset of the cut follows.
pub const TRUNCATED_AT: &str = "[parchin: result truncated at byte";
/// A log in more blocks than this has a block for each line or event, and not for each stream.
const MOST_STREAMS: usize = 16;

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

/// What a cut keeps of a result's [`full_text`].
#[derive(Clone, Copy, Debug)]
pub struct Kept<'a> {
    /// All of the text.
    pub whole: &'a str,
    /// How many bytes of it are shown before the first gap.
    pub bytes: usize,
    /// Whether it was cut as a log, so that its errors and its end are shown too.
    pub is_log: bool,
}

/// Cuts `value` to `limit` tokens. `note` words the notice.
pub fn cut(
    value: &Value,
    (form, genre): (Form, Genre),
    schema: Option<&Schema>,
    limit: u64,
    note: impl Fn(Kept) -> String,
) -> Cut {
    let full = full_text(value, form);
    let is_log = match genre {
        Genre::Log => true,
        Genre::Document => false,
        Genre::Unknown => any_text(value, form, &full, |log| log.is_plausible),
        Genre::LogFile => any_text(value, form, &full, |log| log.is_plausible || log.has_error()),
    };
    let note = |bytes| note(Kept { whole: &full, bytes, is_log });
    // A result with a structured copy may carry the note twice.
    let copies = if value.get(STRUCTURED).is_some() { 2 } else { 1 };
    let about_media = if media_blocks(value, form) > 0 { tokens::count(MEDIA_LEFT_OUT) } else { 0 };
    let reserved = (tokens::count(&note(full.len())) + about_media + 8) * copies;
    let room = limit.saturating_sub(reserved).max(limit / 2);
    let cutter = Cutter { form, schema, room, is_log, has_streams: is_log || !genre.is_unknown() };
    let bare = cutter.cut(value, None);
    let kept = full_text(&bare, form);
    // A gap's mark may begin like the line that it stands for.
    let first_gap = kept.find(LEFT_OUT).filter(|_| is_log).unwrap_or(kept.len());
    let shown = common_prefix(&full, &kept[..first_gap]);
    let note = match media_blocks(value, form).saturating_sub(media_blocks(&bare, form)) {
        0 => note(shown),
        _ if shown == full.len() => MEDIA_LEFT_OUT.into(),
        _ => format!("{} {MEDIA_LEFT_OUT}", note(shown)),
    };
    let value = cutter.cut(value, Some(&note));
    Cut { tokens: cost(&value, form, limit).unwrap_or(limit), value, note }
}

/// Whether the `full` text of a result passes `test` as a log, or any string in its data does.
fn any_text(value: &Value, form: Form, full: &str, test: fn(&Log) -> bool) -> bool {
    if form != Form::Plain {
        return test(&Log::read(full));
    }
    let mut passes = false;
    crate::json::each_string(value, &mut |text| passes = passes || test(&Log::read(text)));
    passes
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
    is_log: bool,
    /// Whether its blocks may be a command's streams, none of which is to be lost.
    has_streams: bool,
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
                vec![self.as_one_block(value)]
            }
            None if self.is_log && blocks.len() > MOST_STREAMS => vec![self.as_one_block(value)],
            None => self.fit_blocks(blocks, self.room).into_iter().flatten().collect(),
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
            let kept = self.fit_text(&text, self.room, 0);
            note.map(|note| format!("{kept}\n{note}")).unwrap_or(kept).into()
        };
        if is_media(value) {
            MEDIA_LEFT_OUT.into()
        } else if value.is_string() {
            as_text()
        } else {
            shrink(value, self.room, self.is_log, note).unwrap_or_else(as_text)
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
            let data = valid(&|note| shrink(data, self.room - others, self.is_log, note))?;
            let mut kept = vec![self.text_block(value, &data.to_string())];
            kept.extend(fit_in_order(&blocks[1..], others).into_iter().flatten());
            return Some((kept, data));
        }
        let rest = residue(value, blocks).map(|rest| rest.to_string()).unwrap_or_default();
        let Some(rest) = tokens::count_within(&rest, self.room / 4) else {
            let kept: Vec<_> =
                self.fit_blocks(blocks, self.room / 2).into_iter().flatten().collect();
            let used: u64 = kept.iter().filter_map(|block| block::cost(block, self.room)).sum();
            return Some((
                kept,
                valid(&|note| shrink(data, self.room.saturating_sub(used), self.is_log, note))?,
            ));
        };
        let kept = self.fit_blocks(blocks, self.room - rest);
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

    /// At most `room` tokens of a text that is `offset` bytes into the whole result.
    fn fit_text(&self, text: &str, room: u64, offset: usize) -> String {
        match self.is_log {
            true => Log::read(text).within_tokens(room, Some(offset)),
            false => tokens::head(text, room).into(),
        }
    }

    /// What is kept of each block. Streams share the room.
    fn fit_blocks(&self, blocks: &[Value], mut room: u64) -> Vec<Option<Value>> {
        if !self.has_streams || blocks.len() > MOST_STREAMS {
            return fit_in_order(blocks, room);
        }
        let (mut streams, mut offset) = (Vec::new(), 0);
        for (index, block) in blocks.iter().enumerate() {
            streams.push((block::cost(block, room).unwrap_or(u64::MAX), index, offset));
            offset += block::text(block).map_or(0, |text| text.len() + 1);
        }
        // The shorter ones go first, so that what they do not need is left for the longer.
        streams.sort_unstable();
        let mut kept = vec![None; blocks.len()];
        for (done, (cost, index, offset)) in streams.into_iter().enumerate() {
            let (block, share) = (&blocks[index], room / (blocks.len() - done) as u64);
            kept[index] = match body(block) {
                _ if cost <= share => Some(block.clone()),
                Body::Text(text) => tokens::count_within(&block::labels(block, text), share)
                    .map(|labels| self.fit_text(text, share - labels, offset))
                    .map(|excerpt| block::with_text(block, &excerpt)),
                Body::Media(_) | Body::Other => None,
            };
            room -= kept[index].as_ref().map_or(0, |it| block::cost(it, share).unwrap_or(share));
        }
        kept
    }

    fn as_one_block(&self, value: &Value) -> Value {
        self.text_block(value, &self.fit_text(&full_text(value, self.form), self.room, 0))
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
fn fit_in_order(blocks: &[Value], mut room: u64) -> Vec<Option<Value>> {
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
