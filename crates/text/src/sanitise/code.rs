//! Finds code, and sets it aside while the text around it is sanitised.
//!
//! Code is what a CommonMark parser takes for it, less the cases on which renderers disagree: a fence
//! that is never closed, a span over several lines or across a table's cells, and indented lines
//! inside HTML. What acts on the model, and not on a renderer, is removed from code too.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::{AllowList, Kind, html, links, markers};
use crate::edits::Edits;

/// These stand around the number of a piece of code. No text has them, since they are invisible
/// characters, and the backtick ends a bare address as the code's own would.
pub(super) const OPEN: &str = "`\x01";
const CLOSE: &str = "\x02`";

/// The pieces of code that have been taken out of a text.
#[derive(Default)]
pub(super) struct Pieces(Vec<String>);

impl Pieces {
    /// `text` with a stand-in for each piece of Markdown code, if it has any.
    pub fn take_from(&mut self, text: &str, kind: Kind) -> Option<String> {
        let mut edits = Edits::new(text);
        for span in find(text, kind) {
            edits.replace(span.clone(), &self.stand_in(text[span].into()));
        }
        edits.finish()
    }

    /// A stand-in for the content of a `<pre>` or a `<code>`, which comes back as Markdown code. Without
    /// that, a renderer would act on it once its tags are gone.
    pub fn take_element(&mut self, content: &str, is_block: bool) -> String {
        let content = self.put_back(content);
        let content = html::strip(&content, None).unwrap_or(content);
        let code = content.trim_matches(['\r', '\n']);
        let longest_run = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        if code.trim().is_empty() {
            code.into()
        } else if is_block || code.contains(['\r', '\n']) {
            let fence = "`".repeat(longest_run.max(2) + 1);
            format!("\n{}\n", self.stand_in(format!("{fence}\n{code}\n{fence}")))
        } else {
            let (ticks, gap) =
                ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
            self.stand_in(format!("{ticks}{gap}{code}{gap}{ticks}"))
        }
    }

    /// Takes out of each piece what is not safe even in code.
    pub fn clean(&mut self, kind: Kind, allowed: &AllowList, removed: &mut Vec<String>) {
        for code in &mut self.0 {
            let mut apply = |pass: &mut dyn FnMut(&str) -> Option<String>| {
                pass(code).into_iter().for_each(|cleaned| *code = cleaned);
            };
            apply(&mut |code| markers::strip(code, markers::Place::Code));
            apply(&mut html::strip_prompt_tags);
            match kind {
                // Chat programs preview an address wherever it is.
                Kind::Answer => apply(&mut |code| links::strip_bare(code, allowed, removed)),
                Kind::Passage => {
                    apply(&mut |code| links::strip_beacons(code, allowed, removed));
                    apply(&mut |code| markers::defuse_headers(code, markers::Place::Code));
                }
            }
        }
    }

    /// `text` with the code in place of its stand-ins.
    pub fn put_back(&self, text: &str) -> String {
        let mut parts = text.split('\x01');
        let mut whole = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (number, after) = part.split_once('\x02').unwrap_or(("", part));
            whole.truncate(whole.len() - usize::from(whole.ends_with('`')));
            whole.extend(number.parse().ok().and_then(|it: usize| self.0.get(it)).map(|it| &**it));
            whole.push_str(after.strip_prefix('`').unwrap_or(after));
        }
        whole
    }

    fn stand_in(&mut self, code: String) -> String {
        self.0.push(code);
        format!("{OPEN}{}{CLOSE}", self.0.len() - 1)
    }
}

/// The pieces of code in Markdown, with their fences or backticks.
fn find(text: &str, kind: Kind) -> Vec<Range<usize>> {
    if !["`", "~~~", "    ", "\t"].iter().any(|sign| text.contains(sign)) {
        return Vec::new();
    }
    let mut spans = find_with(text, kind, Options::empty());
    if !spans.is_empty() && text.contains('|') {
        let others = find_with(text, kind, Options::ENABLE_TABLES);
        let is_same = |span: &Range<usize>| {
            others
                .binary_search_by_key(&span.start, |it| it.start)
                .is_ok_and(|at| others[at] == *span)
        };
        spans.retain(is_same);
    }
    spans
}

fn find_with(text: &str, kind: Kind, options: Options) -> Vec<Range<usize>> {
    let (mut spans, mut open_elements) = (Vec::new(), 0);
    // Where the content of the fence that is being read ends so far.
    let mut fence_content_end = None;
    for (event, span) in Parser::new_ext(text, options).into_offset_iter() {
        let source = &text[span.clone()];
        let is_code = match event {
            Event::Code(_) => !source.contains(['\r', '\n']),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                fence_content_end = Some(source.find('\n').map_or(span.end, |n| span.start + n));
                false
            }
            Event::Text(_) => {
                fence_content_end = fence_content_end.map(|end| span.end.max(end));
                false
            }
            Event::End(TagEnd::CodeBlock) => match fence_content_end.take() {
                Some(end) => text[end.min(span.end)..span.end].contains(['`', '~']),
                // A page's markup is indented too, and whoever shows an answer may trim it.
                None => {
                    let is_page = source.trim_start().starts_with('<')
                        && text[..span.start].trim_start().is_empty();
                    kind == Kind::Passage && open_elements <= 0 && !is_page
                }
            },
            Event::Html(_) | Event::InlineHtml(_) => {
                open_elements = (open_elements + html::opened_blocks(source)).max(0);
                false
            }
            _ => false,
        };
        let span = span.start..span.start + source.trim_end().len();
        let is_next = spans.last().is_none_or(|last: &Range<usize>| last.end <= span.start);
        if is_code && is_next && !span.is_empty() {
            spans.push(span);
        }
    }
    spans
}
