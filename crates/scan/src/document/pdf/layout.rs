//! Glyphs as lines and words.
//!
//! A PDF need not hold spaces, nor draw its glyphs in the order in which they are read. The main
//! reading goes by position, and turns Persian and Arabic back into reading order. Many extractors
//! go by the order of drawing, so a line is written again where that gives other words.

use super::super::text::{BLANK_LINE, LINE_END, Origin, Writer, is_wrapped};

/// A gap wider than this share of the font's size is a space.
const SPACE: f64 = 0.15;
/// A step down of more than this many font sizes starts a paragraph. Double spacing does not.
const PARAGRAPH: f64 = 2.5;

/// Distances are along and across the direction of the glyph's own line.
#[derive(Default)]
pub struct Glyph {
    /// `None` if its font does not say.
    pub text: Option<String>,
    /// What the document says that it stands for, which need not be what is drawn.
    pub actual: Option<String>,
    pub start: f64,
    pub width: f64,
    /// Letter spacing, which some programs use to set words apart and some to stretch them.
    pub spacing: f64,
    pub baseline: f64,
    pub size: f64,
}

pub fn write(writer: &mut Writer, mut origin: Origin, glyphs: &[Glyph]) {
    let is_same_line =
        |a: &Glyph, b: &Glyph| (a.baseline - b.baseline).abs() <= a.size.max(b.size) * 0.6;
    let lines =
        glyphs.chunk_by(is_same_line).map(|line| (&line[0], by_position(line), as_drawn(line)));
    let mut lines =
        lines.filter(|(_, text, drawn)| !(text.is_empty() && drawn.is_empty())).peekable();
    while let Some((first, text, drawn)) = lines.next() {
        if drawn == text {
            writer.end_other_reading();
        } else {
            writer.write_other_reading(origin, &format!("{drawn}\n"));
        }
        let next = lines.peek();
        let is_hyphenated = |stem: &&str| {
            stem.ends_with(char::is_lowercase)
                && next.is_some_and(|(_, next, _)| next.starts_with(char::is_lowercase))
        };
        if let Some(stem) = text.strip_suffix(['-', '\u{ad}']).filter(is_hyphenated) {
            writer.write(origin, stem);
        } else {
            let ends_paragraph = next.is_some_and(|(next, ..)| {
                let (small, large) = (first.size.min(next.size), first.size.max(next.size));
                let step = (first.baseline - next.baseline).abs();
                let ends_sentence = text.ends_with(['.', '!', '?', '؟']);
                large > small * 1.5 || step > small * if ends_sentence { 1.5 } else { PARAGRAPH }
            });
            writer.write(origin, &text);
            match next {
                _ if ends_paragraph => writer.separate(BLANK_LINE),
                Some((_, next, _)) if is_wrapped(&text, next) => writer.write(origin, " "),
                _ => writer.separate(LINE_END),
            }
        }
        origin.line += 1;
    }
    writer.end_other_reading();
}

fn as_drawn(line: &[Glyph]) -> String {
    let mut pieces = Vec::new();
    let mut end = None;
    for glyph in line {
        let gap = end.map_or(0.0, |end| glyph.start - end);
        if gap > glyph.size * SPACE || gap < glyph.size * -2.0 {
            pieces.push(" ");
        }
        pieces.push(glyph.text.as_deref().unwrap_or_default());
        end = Some(glyph.start + glyph.width + glyph.spacing);
    }
    join(&pieces)
}

fn by_position(line: &[Glyph]) -> String {
    let mut glyphs: Vec<_> = line.iter().collect();
    glyphs.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut pieces = Vec::new();
    let mut end = f64::NEG_INFINITY;
    for glyph in glyphs {
        if glyph.start - end > glyph.size * SPACE {
            pieces.push(" ");
        }
        pieces.push(glyph.actual.as_deref().or(glyph.text.as_deref()).unwrap_or_default());
        end = end.max(glyph.start + glyph.width);
    }
    into_reading_order(&mut pieces);
    join(&pieces)
}

/// Reorders glyphs that stand from left to right. A ligature's letters are in order already.
fn into_reading_order(pieces: &mut [&str]) {
    let is_rightward =
        |piece: &&str| piece.contains(|c: char| c.is_alphanumeric() && !is_leftward(c));
    let is_leftward = |piece: &&str| piece.contains(is_leftward);
    let leftward = pieces.iter().filter(|piece| is_leftward(piece)).count();
    if leftward * 2 > pieces.iter().filter(|piece| is_rightward(piece)).count() {
        pieces.reverse();
        reverse_runs(pieces, is_rightward, is_leftward);
    } else {
        reverse_runs(pieces, is_leftward, is_rightward);
    }
}

/// Reverses each stretch that begins and ends with a `member` and holds no `other`.
fn reverse_runs(
    pieces: &mut [&str],
    member: impl Fn(&&str) -> bool,
    other: impl Fn(&&str) -> bool,
) {
    for stretch in pieces.split_mut(other) {
        let ends = stretch.iter().position(&member).zip(stretch.iter().rposition(&member));
        if let Some((first, last)) = ends {
            stretch[first..=last].reverse();
        }
    }
}

/// Hebrew and Arabic letters, with their presentation forms. Their digits run from left to right.
fn is_leftward(c: char) -> bool {
    matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        && !c.is_numeric()
}

fn join(pieces: &[&str]) -> String {
    pieces.concat().split_whitespace().collect::<Vec<_>>().join(" ")
}
