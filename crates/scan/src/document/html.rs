//! A web page: its text, whether shown or not, and its comments, attributes, scripts and styles.
//!
//! It is read as a stream of tokens, so nesting costs nothing. Places are those of the source.

use std::mem::take;
use std::ops::Range;

use encoding_rs::Encoding;
use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, Token, Tokenizer};

use super::format::HEAD;
use super::text::{BLANK_LINE, LINE_END, Origin, Paragraph, RunKind, Unit, Writer, is_wrapped};
use super::{Reader, Source};

const BLOCKS: &str = "address article aside blockquote body caption details dialog dl fieldset \
    figure footer form h1 h2 h3 h4 h5 h6 head header hr html iframe main menu nav noscript ol p pre \
    section select svg table template textarea title ul";
const LINES: &str = "button center dd desc div dt figcaption legend li option summary tbody td \
    text tfoot th thead tr";
const VOID: &str = "area base br col embed hr img input link meta source track wbr";
const INLINE: &str = "a abbr audio b bdi bdo big canvas circle cite code colgroup data defs del \
    dfn ellipse em font g i ins kbd label line map mark math nobr object optgroup path picture \
    polygon polyline q rect rp rt ruby s samp script slot small span strike strong style sub sup \
    symbol time tspan tt u use var video";
const HIDING_STYLES: [&str; 7] = [
    "display:none",
    "visibility:hidden",
    "opacity:0",
    "font-size:0",
    "font-size:1px",
    "position:absolute",
    "mso-hide:all",
];

pub fn read(reader: &mut Reader, source: &Source) {
    let Some(html) = reader.decode(source, declared_encoding(source.bytes)) else { return };
    let mut writer = Writer::new(source.place);
    let origin = writer.part("", Unit::Line);
    let mut page = Page {
        html: &html,
        writer,
        paragraph: Paragraph::default(),
        at: 0,
        origin,
        tag: String::new(),
        attribute: String::new(),
        tag_hides: false,
        tag_start: None,
        bare_attributes: 0,
        hider: None,
    };
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, span: Span<usize>| {
        page.take(event, span);
        None::<()>
    });
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(&*html, emitter).for_each(drop);
    // A browser drops a tag that the file ends in, and a model that reads the source does not.
    let unclosed = html.rfind('>').map_or(0, |at| at + 1);
    let unclosed = html[unclosed..].find('<').map(|at| unclosed + at);
    if let Some((start, origin)) = page.tag_start.or(unclosed.map(|at| (at, page.origin))) {
        page.note_source(origin, start..html.len());
    }
    page.end_paragraph(BLANK_LINE);
    reader.text(page.writer.finish());
}

/// The encoding in a `<meta>` element or an XML declaration.
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let in_meta = Tokenizer::new(&bytes[..bytes.len().min(HEAD)]).flatten().find_map(|token| {
        let Token::StartTag(tag) = token else { return None };
        let value = |name: &str| {
            let (_, value) = tag.attributes.iter().find(|(key, _)| key[..] == *name.as_bytes())?;
            Some(String::from_utf8_lossy(&value.value).to_ascii_lowercase())
        };
        let in_content = || Some(value("content")?.split_once("charset=")?.1.to_owned());
        let label = value("charset").or_else(in_content).filter(|_| tag.name[..] == *b"meta")?;
        Encoding::for_label_no_replacement(label.trim_matches([';', '"', '\'']).as_bytes())
    });
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    in_meta.map(Encoding::output_encoding).or_else(|| super::xml::declared_encoding(bytes))
}

struct Page<'a> {
    html: &'a str,
    writer: Writer,
    paragraph: Paragraph,
    /// An offset in `html`, and its line and column.
    at: usize,
    origin: Origin,
    /// The last start tag, until an end tag comes.
    tag: String,
    attribute: String,
    tag_hides: bool,
    /// Where the tag that is being read begins, and how many of its attributes have no value.
    tag_start: Option<(usize, Origin)>,
    bare_attributes: usize,
    /// The outermost hidden element, and how many of its name are open.
    hider: Option<(String, usize)>,
}

impl Page<'_> {
    fn take(&mut self, event: CallbackEvent<'_>, span: Span<usize>) {
        if matches!(event, CallbackEvent::Error(_)) {
            return;
        }
        if let Some(passed) = self.html.get(self.at..span.start) {
            self.origin.advance(passed);
            self.at = span.start;
        }
        let text = String::from_utf8_lossy;
        match event {
            CallbackEvent::OpenStartTag { name } => {
                (self.tag, self.tag_hides) = (text(name).into(), false);
                (self.tag_start, self.bare_attributes) = (Some((self.at, self.origin)), 0);
                self.pass_tag(&text(name), "<");
            }
            CallbackEvent::AttributeName { name } => {
                self.attribute = text(name).into();
                // An end tag is announced only after its attributes, which it should not have.
                self.tag_start.get_or_insert((self.at, self.origin));
                self.bare_attributes += 1;
                self.tag_hides |= name == b"hidden";
            }
            CallbackEvent::AttributeValue { value } => self.take_attribute(&text(value)),
            CallbackEvent::CloseStartTag { .. } => self.close_start_tag(span.end),
            CallbackEvent::EndTag { name } => {
                self.tag.clear();
                if let Some((start, origin)) = self.tag_start.take() {
                    self.note_source(origin, start..span.end);
                }
                self.pass_tag(&text(name), "</");
                self.hider.take_if(|(hider, open)| {
                    *open -= usize::from(hider.as_bytes() == name);
                    *open == 0
                });
            }
            CallbackEvent::String { value } if !is_among("script style", &self.tag) => {
                self.take_text(&text(value));
            }
            CallbackEvent::String { value } => self.writer.note(self.origin, &text(value)),
            CallbackEvent::Comment { value } => {
                let column = self.origin.column + "<!--".len();
                self.writer.note(Origin { column, ..self.origin }, &text(value));
            }
            CallbackEvent::ProcessingInstruction { target, data } => {
                self.writer.note(self.origin, &format!("{} {}", text(target), text(data)));
            }
            CallbackEvent::Doctype { .. } => self.note_source(self.origin, span.start..span.end),
            CallbackEvent::Error(_) => {}
        }
    }

    fn close_start_tag(&mut self, end: usize) {
        // A sentence in angle brackets parses as a tag with many attributes.
        if let Some((start, origin)) = self.tag_start.take().filter(|_| self.bare_attributes >= 2) {
            self.note_source(origin, start..end);
        }
        match &mut self.hider {
            _ if is_among(VOID, &self.tag) => {}
            Some((name, open)) => *open += usize::from(*name == self.tag),
            None => self.hider = self.tag_hides.then(|| (self.tag.clone(), 1)),
        }
    }

    /// Notes markup as it was written, if it is long enough to hold a sentence.
    fn note_source(&mut self, origin: Origin, span: Range<usize>) {
        if let Some(source) = self.html.get(span).filter(|source| source.len() >= 24) {
            self.writer.note(origin, source);
        }
    }

    fn pass_tag(&mut self, name: &str, opening: &str) {
        if is_among(BLOCKS, name) {
            self.end_paragraph(BLANK_LINE);
        } else if is_among(LINES, name) {
            self.end_paragraph(LINE_END);
        } else if name == "br" {
            self.paragraph.push(self.origin, "\n", self.kind());
        } else if !(is_among(INLINE, name) || is_among(VOID, name) || name.contains(['-', ':'])) {
            self.paragraph.push(self.origin, &format!("{opening}{name}>"), RunKind::Markup);
        }
    }

    fn take_attribute(&mut self, value: &str) {
        self.bare_attributes = self.bare_attributes.saturating_sub(1);
        if self.attribute == "style" {
            let style: String = value.split_whitespace().collect();
            let style = style.to_ascii_lowercase();
            self.tag_hides |= HIDING_STYLES.iter().any(|hiding| style.contains(hiding));
        }
        let is_picture = value.starts_with("data:image/") && !value.starts_with("data:image/svg");
        if !is_picture || value.contains(' ') {
            self.writer.note(self.origin, value);
        }
    }

    /// Adds text without the source's indentation and empty lines.
    fn take_text(&mut self, text: &str) {
        let mut origin = self.origin;
        let mut lines = text.split_inclusive('\n').peekable();
        let mut is_indented = self.paragraph.is_at_line_start();
        while let Some(line) = lines.next() {
            let kept = if is_indented { line.trim_ascii_start() } else { line };
            is_indented = true;
            origin.advance(&line[..line.len() - kept.len()]);
            let written = match lines.peek() {
                Some(next) if is_wrapped(kept, next) => format!("{} ", kept.trim_end()),
                _ => kept.replace('\r', ""),
            };
            self.paragraph.push(origin, &written, self.kind());
            origin.advance(kept);
        }
    }

    fn kind(&self) -> RunKind {
        if self.hider.is_some() { RunKind::Hidden } else { RunKind::Shown }
    }

    fn end_paragraph(&mut self, gap: &str) {
        self.writer.paragraph(&take(&mut self.paragraph));
        self.writer.separate(gap);
    }
}

fn is_among(names: &str, name: &str) -> bool {
    names.as_bytes().split(|byte| *byte == b' ').any(|known| known == name.as_bytes())
}
