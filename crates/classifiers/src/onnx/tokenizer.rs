//! Turns a passage into windows of token ids, as a model's `tokenizer.json` describes.

use std::path::Path;

use kitoken::Kitoken;
use parchin_text::detect::ScorerError;
use serde_json::Value;

use super::{LoadError, read_json};

const LONGEST_WINDOW: u64 = 512;

pub(super) struct Tokenizer {
    words: Kitoken,
    /// The ids around every window, such as those of `[CLS]` and `[SEP]`.
    frame: [Vec<i64>; 2],
    /// How many ids fit inside the frame.
    room: usize,
}

impl Tokenizer {
    pub(super) fn load(file: &Path, config: &Value) -> Result<Self, LoadError> {
        let mut definition = read_json(file)?;
        let Some(fields) = definition.as_object_mut() else {
            return Err(LoadError::file(file, "it is not a JSON object"));
        };
        // Truncation would hide the end of a passage from the model.
        fields.remove("truncation");
        fields.remove("padding");
        let frame = frame(&definition["post_processor"]);
        let words = Kitoken::from_tokenizers_slice(definition.to_string().as_bytes())
            .map_err(|error| LoadError::file(file, error))?;
        // RoBERTa's positions start at two.
        let positions = config["max_position_embeddings"].as_u64().map(|n| n.saturating_sub(2));
        let window = positions.unwrap_or(LONGEST_WINDOW).min(LONGEST_WINDOW) as usize;
        let room = window.saturating_sub(frame[0].len() + frame[1].len()).max(4);
        Ok(Tokenizer { words, frame, room })
    }

    /// Windows that cover `passage`, each sharing a quarter with the next. A `[SEP]` written in
    /// the passage is read as text.
    pub(super) fn windows(&self, passage: &str) -> Result<Vec<Vec<i64>>, ScorerError> {
        // The error would quote the passage.
        let ids = self.words.encode(passage, false).map_err(|_| "a character has no token")?;
        let ids: Vec<i64> = ids.into_iter().map(i64::from).collect();
        let mut windows = Vec::new();
        for start in (0..ids.len()).step_by(self.room - self.room / 4) {
            let end = ids.len().min(start + self.room);
            windows.push([&self.frame[0], &ids[start..end], &self.frame[1]].concat());
            if end == ids.len() {
                break;
            }
        }
        Ok(windows)
    }
}

/// The ids that a post-processor puts before and after a single sequence.
fn frame(processor: &Value) -> [Vec<i64>; 2] {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut sides = ["cls", "sep"].map(|name| Vec::from_iter(processor[name][1].as_i64()));
    let mut side = 0;
    for piece in list(&processor["single"]) {
        match piece["SpecialToken"]["id"].as_str() {
            Some(name) => {
                let ids = list(&processor["special_tokens"][name]["ids"]);
                sides[side].extend(ids.iter().filter_map(Value::as_i64));
            }
            None => side = 1,
        }
    }
    for [before, after] in list(&processor["processors"]).iter().map(frame) {
        sides[0].splice(0..0, before);
        sides[1].extend(after);
    }
    sides
}
