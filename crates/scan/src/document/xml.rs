//! The XML inside documents: the parts of an Office file, and a PDF's metadata and forms.
//!
//! Word, PowerPoint and Excel all keep text in runs (`r`) within paragraphs (`p` or `si`). Text
//! anywhere else, such as a title or a property, is kept as a note. Entities are never expanded.

use encoding_rs::{Encoding, UTF_8};
use quick_xml::XmlVersion;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};

use super::Problem;
use super::format::HEAD;
use super::text::{BLANK_LINE, Origin, Paragraph, RunKind, Unit, Writer};

const MAX_NESTING: usize = 256;
/// Attributes that hold an author's words: alt text, watermarks, fields, links and the like.
const WORDY_ATTRIBUTES: [&str; 9] =
    ["descr", "title", "alt", "tooltip", "string", "instr", "author", "displayText", "prompt"];
/// Elements whose every attribute may.
const WORDY_ELEMENTS: [&str; 7] =
    ["docVar", "tblCaption", "tblDescription", "alias", "default", "docPr", "sheet"];

/// The encoding in an XML declaration.
pub fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = bytes[..bytes.len().min(HEAD)].utf8_chunks().next()?.valid();
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(head).read_event() else {
        return None;
    };
    let label = declaration.encoding()?.ok()?;
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

/// Adds the text of `bytes` to `writer`, as the part called `name`.
pub fn read(writer: &mut Writer, name: &str, bytes: &[u8]) -> Result<(), Problem> {
    let xml = declared_encoding(bytes).unwrap_or(UTF_8).decode(bytes).0;
    let mut events = quick_xml::Reader::from_str(&xml);
    events.config_mut().expand_empty_elements = true;
    events.config_mut().allow_dangling_amp = true;
    let mut part = Part {
        next: writer.part(name, Unit::Paragraph),
        outside: writer.part(if name.is_empty() { "body" } else { name }, Unit::None),
        writer,
        open: Vec::new(),
        loose: String::new(),
        kind: RunKind::Shown,
        in_text: false,
        depth: 0,
        fallbacks: 0,
    };
    loop {
        match events.read_event().map_err(Problem::damaged)? {
            Event::Start(element) => part.start(&element)?,
            Event::End(element) => part.end(element.local_name().as_ref()),
            Event::Text(text) => part.text(&text),
            Event::CData(text) => part.text(&text),
            Event::GeneralRef(entity) => match entity.resolve_char_ref() {
                Ok(Some(c)) => part.text(c.encode_utf8(&mut [0; 4])),
                _ => part.text(resolve_predefined_entity(&entity).unwrap_or_default()),
            },
            Event::Comment(text) => part.writer.note(part.outside, &text),
            Event::DocType(text) => part.writer.note(part.outside, &text),
            Event::Eof if part.depth > 0 => return Err(Problem::damaged("its XML is cut short")),
            Event::Eof => return Ok(()),
            Event::Empty(_) | Event::Decl(_) | Event::PI(_) => {}
        }
    }
}

struct Part<'a> {
    writer: &'a mut Writer,
    /// The place of the next paragraph, and of what is in none.
    next: Origin,
    outside: Origin,
    /// A text box puts paragraphs inside a paragraph. Each has the place of its next run.
    open: Vec<(Paragraph, Origin)>,
    /// Text since the last tag that belongs to no run.
    loose: String,
    kind: RunKind,
    in_text: bool,
    depth: usize,
    /// How many `Fallback` elements are open. They repeat a drawing for old programs.
    fallbacks: usize,
}

impl Part<'_> {
    fn start(&mut self, element: &BytesStart) -> Result<(), Problem> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(Problem::TooMany(MAX_NESTING, "levels of XML"));
        }
        self.note_loose_text();
        let name = element.local_name();
        let name: &str = name.as_ref();
        let mut value = String::new();
        for attribute in element.attributes().with_checks(false).flatten() {
            let key = attribute.key.local_name();
            let key: &str = key.as_ref();
            let text = || {
                let text = attribute.normalized_value(XmlVersion::Explicit1_0);
                text.unwrap_or_else(|_| attribute.value.clone())
            };
            if WORDY_ATTRIBUTES.contains(&key)
                || WORDY_ELEMENTS.contains(&name)
                || key == "Target" && attribute.value.contains(':')
            {
                self.writer.note(self.place(), &text());
            } else if key == "val" {
                value = text().into();
            }
        }
        match (name, &*value) {
            ("p" | "si" | "is", _) => {
                let mut paragraph = Paragraph::default();
                paragraph.is_copy = self.fallbacks > 0;
                self.open.push((paragraph, self.next));
                self.next.line += usize::from(self.fallbacks == 0);
            }
            ("Fallback", _) => self.fallbacks += 1,
            ("r", _) => self.kind = RunKind::Shown,
            ("vanish" | "specVanish", "" | "1" | "true" | "on")
            | ("color", "FFFFFF" | "ffffff")
            | ("sz", "1" | "2" | "3" | "4") => self.kind = RunKind::Hidden,
            ("t", _) => self.in_text = true,
            ("delText" | "instrText", _) => (self.in_text, self.kind) = (true, RunKind::Hidden),
            // With a value, it sets a tab stop.
            ("tab", "") => self.run("\t"),
            ("br" | "cr", _) => self.run("\n"),
            ("noBreakHyphen", _) => self.run("-"),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, name: &str) {
        self.depth = self.depth.saturating_sub(1);
        self.note_loose_text();
        self.in_text = false;
        match name {
            "p" | "si" | "is" => {
                if let Some((paragraph, _)) = self.open.pop() {
                    self.writer.paragraph(&paragraph);
                    self.writer.separate(BLANK_LINE);
                }
            }
            "Fallback" => self.fallbacks = self.fallbacks.saturating_sub(1),
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        if self.in_text && !self.open.is_empty() { self.run(text) } else { self.loose += text }
    }

    fn run(&mut self, text: &str) {
        if let Some((paragraph, origin)) = self.open.last_mut() {
            paragraph.push(*origin, text, self.kind);
            origin.column += text.chars().count();
        }
    }

    fn note_loose_text(&mut self) {
        self.writer.note(self.place(), &self.loose);
        self.loose.clear();
    }

    fn place(&self) -> Origin {
        self.open.last().map_or(self.outside, |(_, origin)| *origin)
    }
}
