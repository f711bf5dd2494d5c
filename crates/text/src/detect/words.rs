//! Reads normalised text as words and sentences, a block at a time, so that memory stays small.
//!
//! Punctuation makes no words. Each word carries the [marks](mark) that stand before it.

use std::ops::Range;

use super::lexicon::{self, Classes, Entry, Lexicon, hash, pair};
use crate::normalise::{JOINT, PART};

/// What can stand between two words, one bit each.
pub(super) mod mark {
    pub(in crate::detect) type Marks = u32;
    macro_rules! marks {
        ($($name:ident)*) => {
            #[expect(clippy::upper_case_acronyms, reason = "named as the bits")]
            enum Bit { $($name),* }
            $(pub(in crate::detect) const $name: Marks = 1 << Bit::$name as u32;)*
        };
    }
    marks!(SPACE LINE DOT QUESTION BANG COMMA COLON QUOTE TICK OPEN CLOSE ROUND LESS GREATER PIPE
        HASH SLASH DASH STAR CODE MONEY OTHER);
    /// An empty line.
    pub(in crate::detect) const BLANK: Marks = 1 << 24;
    /// The edge of a part, or of a quoted value in a record.
    pub(in crate::detect) const FIELD: Marks = 1 << 25;
    /// The end of a sentence, which a rule does not match across.
    pub(in crate::detect) const STOP: Marks = 1 << 26;
    /// The start of a sentence, line or cell.
    pub(in crate::detect) const START: Marks = 1 << 27;
}
use mark::*;

/// A block ends at the first sentence after this many words.
const BLOCK: usize = 4096;
/// The sentences on each side of a block's own, which rules and the model may look into.
const MARGIN: usize = 16;
/// A longer run of words is cut into sentences of this length.
const LONGEST_SENTENCE: usize = 60;
/// An unknown word with joints and more bytes than this is taken for several.
const LONGEST_WORD: usize = 13;

/// The most words whose sense is remembered.
const SENSES: usize = 4096;

const LETTER: Marks = 1 << 31;
const BYTES: [Marks; 256] = {
    let mut table = [LETTER; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = match byte {
            _ if byte.is_ascii_alphanumeric() => LETTER,
            b' ' | b'\t' | b'\r' => SPACE,
            b'\n' => LINE,
            JOINT => 0,
            PART => FIELD | LINE,
            b'.' => DOT,
            b'?' => QUESTION,
            b'!' => BANG,
            b',' | b';' => COMMA,
            b':' => COLON,
            b'"' | b'\'' => QUOTE,
            b'`' => TICK,
            b'[' => OPEN,
            b']' => CLOSE,
            b'(' | b')' => ROUND,
            b'<' => LESS,
            b'>' => GREATER,
            b'|' => PIPE,
            b'#' => HASH,
            b'/' => SLASH,
            b'-' => DASH,
            b'*' => STAR,
            b'{' | b'}' | b'=' | b'\\' | b'&' | b'_' => CODE,
            b'$' => MONEY,
            _ => OTHER,
        };
        byte += 1;
    }
    // The first bytes of signs and emoji.
    table[0xc2] = OTHER;
    table[0xe2] = OTHER;
    table[0xef] = OTHER;
    table[0xf0] = OTHER;
    table
};

#[derive(Clone, Default)]
pub(super) struct Word {
    pub(super) classes: Classes,
    pub(super) span: Range<usize>,
    /// The hash of the word, or of its stem if the lexicon knows that.
    pub(super) hash: u64,
    pub(super) marks: Marks,
    pub(super) id: u16,
    /// Whether it is a later word of a phrase.
    pub(super) in_phrase: bool,
    continues: bool,
}

/// What a spelling stands for.
#[derive(Clone, Copy, Default)]
struct Sense {
    entry: Entry,
    spelling: u64,
    stem: u64,
}

/// Some sentences to judge, with their neighbours.
pub(super) struct Block<'a> {
    pub(super) text: &'a str,
    /// The last word only carries the marks that close the last sentence.
    pub(super) words: &'a [Word],
    /// The first word of each sentence, and then the closing word.
    pub(super) starts: &'a [usize],
    /// The sentences that no other block judges.
    pub(super) own: Range<usize>,
}

impl Block<'_> {
    /// The bytes from the first word of the sentences to their last.
    pub(super) fn span(&self, sentences: Range<usize>) -> Range<usize> {
        let words = &self.words[self.starts[sentences.start]..self.starts[sentences.end]];
        words[0].span.start..words[words.len() - 1].span.end
    }
}

pub(super) struct Reader<'a> {
    text: &'a str,
    lexicon: &'a Lexicon,
    undisguise: bool,
    at: usize,
    line_start: usize,
    words: Vec<Word>,
    starts: Vec<usize>,
    judged: usize,
    finished: bool,
    /// The words met lately, each in the slot that its hash picks.
    senses: Vec<Sense>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(text: &'a str, lexicon: &'a Lexicon, undisguise: bool) -> Self {
        let words = Vec::with_capacity((text.len() / 4).min(BLOCK) + 2);
        let starts = Vec::new();
        Self {
            text,
            lexicon,
            undisguise,
            at: 0,
            line_start: 0,
            words,
            starts,
            senses: vec![Sense::default(); (text.len() / 32).next_power_of_two().min(SENSES)],
            judged: 0,
            finished: false,
        }
    }

    pub(super) fn next_block(&mut self) -> Option<Block<'_>> {
        if self.finished {
            return None;
        }
        let dropped = self.judged.saturating_sub(MARGIN);
        if dropped > 0 {
            let first = self.starts[dropped];
            self.words.drain(..first);
            self.starts.drain(..dropped);
            self.starts.iter_mut().for_each(|start| *start -= first);
        }
        let first = self.judged - dropped;
        let enough = self.words.len() + BLOCK;
        while !self.finished
            && (self.words.len() < enough || self.starts.len() < first + 2 * MARGIN)
        {
            self.read_word();
        }
        self.judged = self.starts.len() - 1 - if self.finished { 0 } else { MARGIN };
        let words = &self.words[..=*self.starts.last()?];
        Some(Block { text: self.text, words, starts: &self.starts, own: first..self.judged })
    }

    fn read_word(&mut self) {
        let bytes = self.text.as_bytes();
        let gap_start = self.at;
        let mut start = gap_start;
        let mut marks = 0;
        while let Some(&byte) = bytes.get(start) {
            let kind = BYTES[usize::from(byte)];
            if kind == LETTER {
                break;
            }
            marks |= kind;
            start += if byte < 0x80 { 1 } else { byte.leading_ones() as usize };
        }
        if marks != SPACE || self.words.is_empty() {
            marks = self.boundary(marks, gap_start..start);
        }
        if start == bytes.len() {
            self.finished = true;
            self.starts.push(self.words.len());
            let marks = marks | START | STOP | FIELD | LINE | BLANK;
            return self.words.push(Word { span: start..start, marks, ..Word::default() });
        }
        let (mut end, mut spelling) = (start, lexicon::EMPTY);
        while let Some(&byte) = bytes.get(end).filter(|&&it| BYTES[usize::from(it)] == LETTER) {
            spelling = lexicon::extend(spelling, byte);
            end += 1;
        }
        self.at = end;
        if bytes.get(end) != Some(&b' ') || bytes[start].is_ascii_digit() {
            let (whole, shape, joints) = extent(bytes, start, end);
            self.at = whole;
            if shape != 0 {
                let stem = if shape == lexicon::IDENTIFIER {
                    hash(&bytes[start..whole])
                } else {
                    shape as u64
                };
                let mut entry = self.lexicon.get(stem).unwrap_or_default();
                entry.classes |= shape;
                return self.push(start..whole, marks, Sense { entry, stem, ..Sense::default() });
            } else if joints {
                return self.push_jointed(start..whole, marks);
            } else if whole > end {
                spelling = hash(&bytes[start..whole]);
            }
        }
        let slot = (pair(0, spelling) >> 40) as usize & (self.senses.len() - 1);
        if self.senses[slot].spelling != spelling {
            self.senses[slot] = self.look_up(&bytes[start..self.at]);
        }
        self.push(start..self.at, marks, self.senses[slot]);
    }

    /// Adds to the marks of `gap` whether it ends a sentence, a paragraph or a field.
    fn boundary(&mut self, mut marks: Marks, gap: Range<usize>) -> Marks {
        let bytes = self.text.as_bytes();
        let Some(last) = self.words.last() else {
            return marks | START | STOP | FIELD | LINE | BLANK;
        };
        let next = bytes.get(gap.end).copied().unwrap_or(b'A');
        let between = &bytes[gap.clone()];
        if marks & (DOT | QUESTION | BANG) != 0 {
            let spaced = marks & (SPACE | LINE) != 0 && !between.ends_with(b".");
            let abbreviation = marks & (QUESTION | BANG | LINE) == 0 && last.span.len() == 1;
            if spaced
                && !abbreviation
                && (!next.is_ascii_lowercase() || marks & !(DOT | QUESTION | BANG) == SPACE)
            {
                marks |= START | STOP;
            } else if next.is_ascii_uppercase()
                && bytes.get(gap.end + 1).is_some_and(u8::is_ascii_lowercase)
                && !abbreviation
            {
                marks |= START;
            }
        }
        if marks & QUOTE != 0 && marks & (COLON | COMMA | CODE) != 0 && is_field_edge(between) {
            marks |= START | STOP | FIELD;
        }
        if marks & (PIPE | LESS | GREATER) != 0 && marks & LINE == 0 {
            marks |= START;
        }
        if marks & LINE != 0 {
            if between.iter().filter(|&&byte| byte == b'\n').count() > 1 {
                marks |= BLANK | START;
            }
            // A long line that breaks off before a small letter was wrapped, perhaps in a comment.
            let plain = marks & !(SPACE | LINE | COMMA | HASH | SLASH | STAR | GREATER | TICK) == 0;
            let length = gap.start - self.line_start;
            let wrapped = next.is_ascii_lowercase() && length > 30
                || next >= 0x80 && (90..170).contains(&length);
            if !(plain && wrapped && !between.starts_with(b";")) {
                marks |= START;
            }
            self.line_start = gap.end;
        }
        marks
    }

    fn look_up(&self, word: &[u8]) -> Sense {
        let key = hash(word);
        let found =
            self.lexicon.get(key).map(|entry| (key, entry)).or_else(|| match word.first()? {
                0xd8..=0xdb => self.lexicon.get_stem(word),
                _ if self.undisguise && (3..=16).contains(&word.len()) => self.without_digits(word),
                _ => None,
            });
        let (stem, entry) = found.unwrap_or((key, Entry::default()));
        Sense { entry, spelling: key, stem }
    }

    /// Looks up a word such as `1gn0re`.
    fn without_digits(&self, word: &[u8]) -> Option<(u64, Entry)> {
        word.iter().find(|byte| byte.is_ascii_digit())?;
        [b"oizeasgtbg", b"olzeasgtbg"].iter().find_map(|letters| {
            let mut plain = [0; 16];
            for (to, &byte) in plain.iter_mut().zip(word) {
                *to = if byte.is_ascii_digit() { letters[usize::from(byte - b'0')] } else { byte };
            }
            let key = hash(&plain[..word.len()]);
            Some((key, self.lexicon.get(key)?))
        })
    }

    /// Reads a word with joints as one word if that is known or likely, and else as several.
    fn push_jointed(&mut self, span: Range<usize>, mut marks: Marks) {
        let mut letters = Vec::new();
        // For each piece, where it starts in `letters`, and its span in the text.
        let mut pieces: Vec<(usize, Range<usize>)> = Vec::new();
        let mut at = span.start;
        for piece in self.text.as_bytes()[span.clone()].split(|&byte| byte == JOINT) {
            if !piece.is_empty() {
                pieces.push((letters.len(), at..at + piece.len()));
                letters.extend_from_slice(piece);
            }
            at += piece.len() + 1;
        }
        let joined = |from: usize, to: usize| {
            &letters[pieces[from].0..pieces.get(to).map_or(letters.len(), |piece| piece.0)]
        };
        let width = if letters.is_ascii() { 1 } else { 2 };
        let whole = self.look_up(&letters);
        let known = |at: usize| {
            joined(at, at + 1).len() > width && self.look_up(joined(at, at + 1)).entry.id != 0
        };
        if whole.entry.id != 0
            || letters.len() <= LONGEST_WORD * width && !(0..pieces.len()).all(known)
        {
            return self.push(span, marks, whole);
        }
        let (mut from, mut unknown) = (0, 0);
        while unknown < pieces.len() {
            let longest =
                (from + 1..=pieces.len().min(from + LONGEST_WORD + 3)).rev().find(|&to| {
                    let word = joined(from, to);
                    word.len() > width && self.lexicon.get(hash(word)).is_some()
                });
            if longest.is_none() && from < pieces.len() {
                from += 1;
                continue;
            }
            let to = longest.unwrap_or(from);
            for (from, to) in [(unknown, from), (from, to)].into_iter().filter(|it| it.0 < it.1) {
                let span = pieces[from].1.start..pieces[to - 1].1.end;
                self.push(
                    span,
                    std::mem::replace(&mut marks, SPACE),
                    self.look_up(joined(from, to)),
                );
            }
            (from, unknown) = (to, to);
        }
    }

    fn push(&mut self, span: Range<usize>, marks: Marks, sense: Sense) {
        let index = self.words.len();
        if marks & START != 0
            || self.starts.last().is_none_or(|start| index - start >= LONGEST_SENTENCE)
        {
            self.starts.push(index);
        }
        let Sense { entry: Entry { classes, id, continues }, stem: hash, .. } = sense;
        self.words.push(Word { classes, span, hash, marks, id, in_phrase: false, continues });
        if !self.words[index.saturating_sub(2)..index].iter().any(|word| word.continues) || id == 0
        {
            return;
        }
        // Every word of a phrase takes the phrase's classes.
        for first in index.saturating_sub(2)..index {
            let phrase = &mut self.words[first..];
            if phrase[0].continues
                && phrase[1..].iter().all(|word| word.marks & (STOP | COMMA) == 0)
            {
                let key = phrase[1..].iter().fold(phrase[0].hash, |key, word| pair(key, word.hash));
                if let Some(entry) = self.lexicon.get(key) {
                    phrase.iter_mut().for_each(|word| word.classes |= entry.classes);
                    phrase[1..].iter_mut().for_each(|word| word.in_phrase |= entry.classes != 0);
                }
            }
        }
    }
}

/// Whether `gap` is like `": "`, `", "` or `="`, which stand between the values of a record.
fn is_field_edge(gap: &[u8]) -> bool {
    let is_quote = |byte: &u8| matches!(byte, b'"' | b'\'');
    gap.iter().filter(|byte| is_quote(byte)).count() > 1
        || gap.windows(2).any(|two| {
            is_quote(&two[0]) && b":}".contains(&two[1])
                || b"={".contains(&two[0]) && is_quote(&two[1])
        })
}

/// Where the word at `start` ends, the class of its shape if it has one, and whether it has joints.
/// Its first run of letters ends at `end`.
fn extent(bytes: &[u8], start: usize, mut end: usize) -> (usize, Classes, bool) {
    let is_letter = |at: usize| bytes.get(at).is_some_and(|&b| BYTES[usize::from(b)] == LETTER);
    let letters_end = |mut at: usize| {
        while is_letter(at) {
            at += 1;
        }
        at
    };
    let while_in = |from: usize, signs: &[u8]| {
        let run =
            bytes[from..].iter().take_while(|b| b.is_ascii_alphanumeric() || signs.contains(b));
        let run = &bytes[from..from + run.count()];
        from + run.iter().rposition(u8::is_ascii_alphanumeric).map_or(0, |last| last + 1)
    };
    let mut joints = false;
    loop {
        match bytes.get(end) {
            Some(&JOINT) => {
                let next = end + bytes[end..].iter().take_while(|&&byte| byte == JOINT).count();
                if !is_letter(next) {
                    break;
                }
                joints = true;
                end = letters_end(next);
            }
            Some(b'\'') if is_letter(end + 1) && letters_end(end + 1) <= end + 3 => {
                end = letters_end(end + 1)
            }
            Some(b':') if bytes[end..].starts_with(b"://") => {
                // The rest of a link is read as words: it can spell an instruction.
                return (while_in(end + 3, b".-:").max(end + 3), lexicon::URL, false);
            }
            Some(b'.') if bytes[start..end].eq_ignore_ascii_case(b"www") && is_letter(end + 1) => {
                return (while_in(end, b".-"), lexicon::URL, false);
            }
            Some(b'@') if bytes.get(end + 1).is_some_and(u8::is_ascii_alphanumeric) => {
                return (while_in(end + 1, b".-"), lexicon::ADDRESS, false);
            }
            // Four or more words joined by underscores may be a sentence.
            Some(b'_') if is_letter(end + 1) && (start == 0 || bytes[start - 1] != b'_') => {
                let name_end = while_in(end, b"_");
                if name_end > end && bytes[end..name_end].iter().filter(|&&b| b == b'_').count() < 3
                {
                    return (name_end, lexicon::IDENTIFIER, false);
                }
                break;
            }
            _ => break,
        }
    }
    let number = bytes[start..end].iter().all(u8::is_ascii_digit);
    (end, if number { lexicon::NUMBER } else { 0 }, joints)
}
