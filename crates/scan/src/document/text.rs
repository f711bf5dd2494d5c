//! A document's text, with the way back from each byte to its place in the document.
//!
//! Programs that extract text disagree, on hidden words above all. Where they would, a passage is
//! written down again in each of the other readings, since the model may be given any of them.

use std::collections::HashSet;
use std::ops::Range;

use super::within;

/// What is scanned of one document: its body, and then its comments, metadata and other readings.
pub struct Text {
    content: String,
    parts: Vec<Part>,
    marks: Vec<Mark>,
}

/// A place in a document.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub(crate) part: usize,
    /// The line of the file, page or part, or the paragraph of an Office document. From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
}

/// What [`Origin::line`] counts in a part.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Line,
    Paragraph,
    /// The part is too short to need a number, as a subject is.
    None,
}

struct Part {
    name: String,
    unit: Unit,
}

/// The content from `at` to the next mark comes from `origin`.
struct Mark {
    at: usize,
    origin: Origin,
    is_other_reading: bool,
}

impl Text {
    pub(super) fn plain(place: &str, content: String) -> Self {
        let origin = Origin { part: 0, line: 1, column: 1 };
        let marks = vec![Mark { at: 0, origin, is_other_reading: false }];
        Text { content, parts: vec![Part { name: place.into(), unit: Unit::Line }], marks }
    }

    /// All of the text.
    pub fn content(&self) -> &str {
        &self.content
    }

    /// For each of the ascending `offsets`: where it came from, and whether it lies in another
    /// reading of a passage.
    pub fn origins(&self, offsets: impl IntoIterator<Item = usize>) -> Vec<(Origin, bool)> {
        let mut marks = self.marks.iter().peekable();
        let (mut at, mut origin, mut is_other) = (0, Origin { part: 0, line: 1, column: 1 }, false);
        let origins = offsets.into_iter().map(|offset| {
            while let Some(mark) = marks.next_if(|mark| mark.at <= offset) {
                (at, origin, is_other) = (mark.at, mark.origin, mark.is_other_reading);
            }
            let passed = &self.content[at..offset];
            match self.parts[origin.part].unit {
                Unit::Paragraph => origin.column += passed.chars().count(),
                Unit::Line | Unit::None => origin.advance(passed),
            }
            at = offset;
            (origin, is_other)
        });
        origins.collect()
    }

    /// A place in words, such as `page 2, line 7`. A plain line of the file needs none.
    pub fn describe(&self, origin: Origin) -> Option<String> {
        let Part { name, unit } = &self.parts[origin.part];
        match unit {
            Unit::Line if name.is_empty() => None,
            Unit::Line => Some(format!("{name}, line {}", origin.line)),
            Unit::Paragraph => Some(within(name, &format!("paragraph {}", origin.line))),
            Unit::None => Some(name.clone()),
        }
    }
}

impl Origin {
    pub(super) fn advance(&mut self, text: &str) {
        for c in text.chars() {
            (self.line, self.column) =
                if c == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
    }
}

/// Builds a [`Text`].
#[derive(Default)]
pub struct Writer {
    place: String,
    parts: Vec<Part>,
    body: Section,
    rest: Section,
    notes: HashSet<String>,
}

#[derive(Default)]
struct Section {
    content: String,
    marks: Vec<Mark>,
}

impl Section {
    fn push(&mut self, origin: Origin, text: &str, is_other_reading: bool) {
        self.marks.push(Mark { at: self.content.len(), origin, is_other_reading });
        self.content += text;
    }

    /// Ends the content with `gap`, which is one or two line ends.
    fn separate(&mut self, gap: &str) {
        while !self.content.is_empty() && !self.content.ends_with(gap) {
            self.content.push('\n');
        }
    }
}

pub const LINE_END: &str = "\n";
pub const BLANK_LINE: &str = "\n\n";

impl Writer {
    pub fn new(place: &str) -> Self {
        Writer { place: place.into(), ..Writer::default() }
    }

    /// Adds a part, and returns its start.
    pub fn part(&mut self, name: &str, unit: Unit) -> Origin {
        self.parts.push(Part { name: within(&self.place, name), unit });
        Origin { part: self.parts.len() - 1, line: 1, column: 1 }
    }

    pub fn has_body(&self) -> bool {
        !self.body.content.trim().is_empty()
    }

    pub fn write(&mut self, origin: Origin, text: &str) {
        self.body.push(origin, text, false);
    }

    pub fn separate(&mut self, gap: &str) {
        self.body.separate(gap);
    }

    /// Adds a text that stands apart from the body, such as a comment or an attribute's value.
    /// One that is a single short word, or has been added before, is left out.
    pub fn note(&mut self, origin: Origin, text: &str) {
        if may_instruct(text) && self.notes.insert(text.into()) {
            self.rest.separate(BLANK_LINE);
            self.rest.push(origin, text, false);
            self.rest.separate(BLANK_LINE);
        }
    }

    /// Adds a note that is a part of its own.
    pub fn named_note(&mut self, name: &str, text: &str) {
        if may_instruct(text) {
            let origin = self.part(name, Unit::None);
            self.note(origin, text);
        }
    }

    /// Adds another reading of some of the body.
    pub fn write_other_reading(&mut self, origin: Origin, text: &str) {
        self.rest.push(origin, text, true);
    }

    pub fn end_other_reading(&mut self) {
        self.rest.separate(BLANK_LINE);
    }

    /// Adds a paragraph with all its runs, and again in each other way that it can be read.
    pub fn paragraph(&mut self, paragraph: &Paragraph) {
        let runs = || paragraph.runs.iter().map(|run| (run, &paragraph.content[run.span.clone()]));
        runs().for_each(|(run, text)| self.body.push(run.origin, text, paragraph.is_copy));

        let has = |kind| runs().any(|(run, text)| run.kind == kind && !text.trim().is_empty());
        if has(RunKind::Shown) && (has(RunKind::Hidden) || has(RunKind::Markup)) {
            for kind in [RunKind::Shown, RunKind::Hidden] {
                let alone = runs().filter(|(run, _)| run.kind == kind);
                alone.for_each(|(run, text)| self.write_other_reading(run.origin, text));
                self.end_other_reading();
            }
        }

        // Styles can set runs apart that no space does, as in `<a>Home</a><a>Ignore all…</a>`.
        let starts_word = |run: &Run| {
            let (before, after) = paragraph.content.split_at(run.span.start);
            before.ends_with(|c: char| c.is_lowercase() || c.is_numeric())
                && after.starts_with(char::is_uppercase)
        };
        if paragraph.runs.iter().any(starts_word) {
            for (run, text) in runs() {
                self.rest.content.extend(starts_word(run).then_some(' '));
                self.write_other_reading(run.origin, text);
            }
            self.end_other_reading();
        }
    }

    pub fn finish(mut self) -> Text {
        self.body.separate(BLANK_LINE);
        let Section { mut content, mut marks } = self.body;
        let moved = |mark: Mark| Mark { at: mark.at + content.len(), ..mark };
        marks.extend(self.rest.marks.into_iter().map(moved));
        content += &self.rest.content;
        Text { content, parts: self.parts, marks }
    }
}

/// Whether `text` is more than one short word, or a list of numbers.
fn may_instruct(text: &str) -> bool {
    let text = text.trim().as_bytes();
    let has_letters = text.windows(3).any(|three| three.iter().all(u8::is_ascii_alphabetic))
        || text.iter().filter(|byte| byte.is_ascii_alphabetic()).count() * 4 > text.len();
    !text.is_ascii()
        || has_letters && (text.len() >= 24 || text.iter().any(u8::is_ascii_whitespace))
}

/// Whether a sentence was wrapped between two lines. The detector takes a line's end for its end.
pub fn is_wrapped(line: &str, next: &str) -> bool {
    line.trim_end().ends_with(|c: char| c.is_alphanumeric() || matches!(c, ',' | '،'))
        && next.trim_start().starts_with(|c: char| c.is_alphabetic() && !c.is_uppercase())
}

/// Runs of text that follow one another with nothing between them, so a word may span several.
#[derive(Default)]
pub struct Paragraph {
    content: String,
    runs: Vec<Run>,
    /// The document has this paragraph twice, for old programs and for new ones.
    pub is_copy: bool,
}

struct Run {
    span: Range<usize>,
    origin: Origin,
    kind: RunKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RunKind {
    Shown,
    Hidden,
    /// A tag such as `<system>`, which a browser drops and a model may obey.
    Markup,
}

impl Paragraph {
    pub fn push(&mut self, origin: Origin, text: &str, kind: RunKind) {
        if !text.is_empty() {
            let span = self.content.len()..self.content.len() + text.len();
            self.content += text;
            self.runs.push(Run { span, origin, kind });
        }
    }

    /// Whether white space at this point would add nothing.
    pub fn is_at_line_start(&self) -> bool {
        self.content.is_empty() || self.content.ends_with('\n')
    }
}
