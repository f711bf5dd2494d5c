//! Cuts Markdown into sentences, each with the passages that it cites.
//!
//! A table's row is one sentence, in which each cell follows the heading of its column.

use std::ops::Range;

use super::Language;
use super::tokens::{Token, tokens};
use super::vocabulary::Role;

/// No answer cites a range wider than this; one that does is citing passages that are not there.
const WIDEST_RANGE: usize = 50;
/// Of a column's heading, this many bytes are read with each cell.
const LONGEST_HEADING: usize = 80;
const REASONING: [&str; 4] = ["think", "thinking", "thought", "reasoning"];

/// A sentence of an answer or of a passage.
#[derive(Debug, Default)]
pub(super) struct Claim {
    /// Its words, without citations and list markers.
    pub(super) text: String,
    pub(super) cites: Vec<usize>,
    /// Its bytes in the whole text.
    pub(super) span: Range<usize>,
    /// The bytes of its line, with the line break.
    pub(super) line: Range<usize>,
    /// Whether it introduces what follows: a title, a table's head, or a line that ends in a colon.
    pub(super) is_heading: bool,
    /// Whether it is in a list or a table, and so stands under the last heading.
    pub(super) is_item: bool,
}

/// `reply` without the block in which a reasoning model thinks aloud. Some servers send only the
/// tag that closes it.
pub(super) fn without_reasoning(reply: &str) -> &str {
    let start = reply.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    for name in REASONING {
        let (open, close) = (format!("<{name}>"), format!("</{name}>"));
        match start.split_once(&close) {
            Some((block, rest)) if block.starts_with(&open) || !block.contains(&open) => {
                return rest.trim_start();
            }
            None if start.starts_with(&open) => return "",
            _ => {}
        }
    }
    reply
}

pub(super) fn claims(text: &str, language: Language) -> Vec<Claim> {
    let mut claims: Vec<Claim> = Vec::new();
    let (mut in_block, mut columns, mut end) = (false, Vec::new(), 0);
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(whole) = lines.next() {
        let line = end..end + whole.len();
        end = line.end;
        if whole.trim_start().starts_with("```") {
            in_block = !in_block;
            continue;
        } else if is_rule(whole) {
            continue;
        }
        let body = without_marker(whole);
        let heads_table = body.contains('|') && lines.peek().is_some_and(|next| is_rule(next));
        if !body.contains('|') || heads_table {
            columns.clear();
        }
        let is_row = heads_table || !columns.is_empty();
        let mut found = sentences(body.trim_end(), end - body.len(), language, in_block, is_row);
        let count = found.len();
        for (index, claim) in found.iter_mut().enumerate() {
            if heads_table {
                let short =
                    |cell: &str| cell[..cell.floor_char_boundary(LONGEST_HEADING)].to_owned();
                columns = claim.text.split('|').map(short).collect();
            } else if is_row {
                let heading =
                    |at: usize| columns.get(at).filter(|_| at > 0).map_or("", String::as_str);
                let cells = claim.text.split('|').enumerate();
                let cells = cells.map(|(at, cell)| format!("{} {cell}", heading(at)));
                claim.text = cells.collect::<Vec<_>>().join("| ");
            }
            let is_bold = body.starts_with("**") && body.trim_end().ends_with("**") && count == 1;
            let leads =
                index + 1 == count && claim.text.trim_end_matches(['*', ' ']).ends_with(':');
            let is_title = (is_bold && claim.cites.is_empty()) || whole.starts_with('#');
            claim.is_heading = heads_table || is_title || leads;
            claim.is_item = is_row || body.len() < whole.trim_start().len();
            claim.line = line.clone();
        }
        claims.append(&mut found);
    }
    claims
}

/// The sentences of one line, which starts at byte `offset`.
fn sentences(
    line: &str,
    offset: usize,
    language: Language,
    is_code: bool,
    is_row: bool,
) -> Vec<Claim> {
    let mut claims: Vec<Claim> = Vec::new();
    let fresh = |at| Claim { span: at..at, ..Claim::default() };
    let (mut claim, mut in_span, mut rest) = (fresh(offset), false, line);
    let last_tick = line.rfind('`').map(|at| offset + at);
    while let Some(c) = rest.chars().next() {
        let here = offset + line.len() - rest.len();
        // `rows[1]` in code is an index.
        if let Some((numbers, after)) = citation(rest, language).filter(|_| !is_code && !in_span) {
            // A citation after a full stop belongs to the sentence before it.
            let end = here + rest.len() - after.len();
            match claims.last_mut().filter(|_| claim.text.is_empty()) {
                Some(last) => {
                    last.cites.extend(numbers);
                    (last.span.end, claim) = (end, fresh(end));
                }
                None => claim.cites.extend(numbers),
            }
            rest = after;
            continue;
        }
        rest = &rest[c.len_utf8()..];
        in_span ^= c == '`' && (in_span || last_tick > Some(here));
        if !claim.text.is_empty() || !(c.is_whitespace() || ".,|*".contains(c)) {
            claim.text.push(c);
        }
        if ".!?؟۔".contains(c) && !is_row {
            let after = rest.trim_start_matches(['*', '"', '»', '”', ')']);
            if after.starts_with([' ', '[']) && ends_sentence(&claim.text, after, language) {
                rest = after;
                claim.span.end = offset + line.len() - rest.len();
                let next = fresh(claim.span.end);
                claims.push(std::mem::replace(&mut claim, next));
            }
        }
    }
    if claim.text.contains(char::is_alphanumeric) || !claim.cites.is_empty() {
        claim.span.end = offset + line.len();
        claims.push(claim);
    }
    claims
}

/// Whether the stop that `text` ends in ends a sentence. A bare "Yes." goes with what follows it.
fn ends_sentence(text: &str, after: &str, language: Language) -> bool {
    let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(24))..];
    let last = tail.rsplit(' ').next().unwrap_or_default();
    let next = after.chars().take(4).find(|c| *c != ' ');
    let words = tokens(last, language);
    let Some(first) = words.first() else { return !text.is_empty() };
    let is_reply = last.len() == text.len() && (first.is(Role::Yes) || first.is(Role::No));
    let is_dotted =
        last.matches('.').count() > 1 && !first.is_numeral() && last.chars().count() <= 5;
    let goes_on =
        next.is_some_and(|c| c.is_lowercase() || (is_dotted && !c.is_uppercase() && c != '['));
    !(is_reply || goes_on || first.is(Role::Abbreviation))
}

/// Whether `line` only draws a line, as under a table's head.
fn is_rule(line: &str) -> bool {
    line.contains('-') && line.chars().all(|c| c.is_whitespace() || "-|:".contains(c))
}

fn without_marker(line: &str) -> &str {
    let start = line.trim_start().trim_start_matches(['#', '>']).trim_start();
    let rest = start.trim_start_matches(char::is_numeric);
    let after = match start[..start.len() - rest.len()].chars().count() {
        0 => rest.strip_prefix(['-', '*', '+', '•', '–']),
        1 | 2 => rest.strip_prefix(['.', ')', '-']),
        _ => None,
    };
    after.and_then(|after| after.strip_prefix(' ')).unwrap_or(start)
}

/// The numbers of the `[1]`, `[۱، ۲]`, `[1-3]`, `[منبع ۱]` or `(source 2)` that `text` starts with,
/// and what follows it.
fn citation(text: &str, language: Language) -> Option<(Vec<usize>, &str)> {
    let inside = text.strip_prefix(['[', '［', '【', '('])?;
    let near = &inside[..inside.floor_char_boundary(80)];
    let (length, close) = near.match_indices([']', '］', '】', ')']).next()?;
    let label = inside[..length].split('†').next().unwrap_or_default();
    let words = tokens(label, language);
    let is_labelled = words.first().is_some_and(|word| word.is(Role::Source));
    let (mut numbers, mut in_range) = (Vec::new(), false);
    let is_filler = |word: &Token| {
        word.is(Role::Source) || word.is(Role::And) || [",", ";", ":", "^"].contains(&&*word.word)
    };
    for word in words.iter().filter(|word| !is_filler(word)) {
        if word.word == "-" {
            in_range = true;
            continue;
        }
        let is_whole = word.is_numeral() && word.word.bytes().all(|b| b.is_ascii_digit());
        let number = is_whole.then(|| word.word.parse().unwrap_or(usize::MAX))?;
        let from = numbers.last().copied().filter(|_| std::mem::take(&mut in_range));
        numbers.extend((from.unwrap_or(number)..number).take(WIDEST_RANGE).chain([number]));
    }
    let is_citation = !numbers.is_empty() && (is_labelled || !text.starts_with('('));
    is_citation.then(|| (numbers, &inside[length + close.len()..]))
}
