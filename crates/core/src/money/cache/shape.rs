//! A prompt as the store keeps it: the kind, size and keyed digests of its blocks, and no text.

use serde::Serialize;

/// What a block of a prompt is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Request options that are part of the cache key.
    Settings,
    /// A tool's definition.
    Tool,
    /// System or developer text.
    Instructions,
    /// A user's message.
    User,
    /// Something that the model wrote.
    Assistant,
    /// A tool result.
    Result,
    /// A tool result that parchin masked.
    Masked,
}

const KINDS: [Kind; 7] = [
    Kind::Settings,
    Kind::Tool,
    Kind::Instructions,
    Kind::User,
    Kind::Assistant,
    Kind::Result,
    Kind::Masked,
];

/// One block of a prompt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// What it is.
    pub kind: Kind,
    /// Its size.
    pub bytes: u32,
    /// A digest of all of it.
    pub digest: u64,
    /// A digest of what stays when it is touched up: a tool's name, or the [`timeless`] words.
    pub likeness: u32,
}

/// The blocks of a prompt, in the order in which the provider caches them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shape(pub Vec<Block>);

impl Shape {
    /// The form in which a store keeps it: 17 bytes a block.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len() * 17);
        for block in &self.0 {
            bytes.push(block.kind as u8);
            bytes.extend(block.bytes.to_le_bytes());
            bytes.extend(block.digest.to_le_bytes());
            bytes.extend(block.likeness.to_le_bytes());
        }
        bytes
    }

    /// The shape that [`Shape::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let block = |chunk: &[u8; 17]| {
            Some(Block {
                kind: *KINDS.get(usize::from(chunk[0]))?,
                bytes: u32::from_le_bytes(*chunk[1..].first_chunk()?),
                digest: u64::from_le_bytes(*chunk[5..].first_chunk()?),
                likeness: u32::from_le_bytes(*chunk.last_chunk()?),
            })
        };
        Self(bytes.as_chunks().0.iter().filter_map(block).collect())
    }

    /// How many blocks at the start are the same in both.
    pub fn common(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).take_while(|(a, b)| a.digest == b.digest).count()
    }

    pub(super) fn tools(&self, key: fn(&Block) -> u64) -> Vec<u64> {
        let tools = self.0.iter().filter(|block| block.kind == Kind::Tool);
        let mut keys: Vec<u64> = tools.map(key).collect();
        keys.sort_unstable();
        keys
    }
}

/// The words of `text` that are not part of a date, a time, a counter or an id.
pub fn timeless(text: &str) -> impl Iterator<Item = &str> {
    const CALENDAR: [&str; 21] = [
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
        "am",
        "pm",
    ];
    let is_calendar = |word: &str| {
        let starts =
            |name: &&str| name.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
        word.starts_with(char::is_uppercase)
            && CALENDAR
                .iter()
                .filter(|name| word.len() == 3 || word.len() == name.len())
                .any(starts)
    };
    text.split(|c: char| !c.is_alphanumeric()).filter(move |word| {
        !word.is_empty() && !word.contains(char::is_numeric) && !is_calendar(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_survives_the_store() {
        let block =
            |kind| Block { kind, bytes: 8_000, digest: u64::MAX - 7, likeness: 0x0102_0304 };
        let shape = Shape(KINDS.map(block).into());
        assert_eq!(Shape::from_bytes(&shape.to_bytes()), shape);
    }
}
