//! Secrets known by their column's heading: in the CSV that a browser or a cloud console exports,
//! and in the tables of Markdown and of a database's client.
//!
//! Rows without their header cannot be told. Each line is read a bounded number of times.

use std::ops::Range;

use super::apart::{LABELS, is_labelled_password};
use super::assignment::{LONGEST_NAME, classify, field};
use super::gutter::Gutter;
use super::nearby::is_strong;
use super::value::{is_code, is_password_like, is_random, is_stand_in};
use super::wording::{is_label, is_pin};
use super::{Secret, run_end};
use crate::among;

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const LONGEST_HEADER: usize = 2048;
/// How many lines in a row may fail to fit before the table is over.
const MOST_MISFITS: usize = 3;

/// What is known of a table once its header is read.
pub(super) struct Table<'a> {
    pub(super) gutter: Gutter<'a>,
    pub(super) separator: char,
    pub(super) columns: Vec<Option<Column<'a>>>,
    /// Whether it is laid out for reading, with spaces around its cells and a rule under its header.
    pub(super) is_ruled: bool,
    /// Whether it has spaces after its separators or ends with one, as a program's arguments may too.
    pub(super) is_loose: bool,
}

/// A column whose heading tells of a secret.
pub(super) struct Column<'a> {
    name: &'a str,
    /// Whether its plain words are taken for labels, as they are after a status like `expired`.
    holds_labels: bool,
}

/// If the name at `anchor` heads a column, adds the table's secrets to `found`. Returns where the
/// next heading can be.
pub(super) fn below(text: &str, anchor: Range<usize>, found: &mut Vec<Secret>) -> usize {
    let after = run_end(text, anchor.end, LONGEST_NAME, |b| b"\" *`".contains(&b));
    let ends_heading = match text[after..].chars().next() {
        Some('[' | '(') => after > anchor.end,
        next => next.is_some_and(|c| SEPARATORS.contains(&c) || c == '\r' || c == '\n'),
    };
    if !ends_heading {
        return anchor.end;
    }
    let line = line_start(text, anchor.start)..line_end(text, after);
    let Some(mut table) = Table::headed_by(&text[line.clone()]) else { return line.end };
    // Under a line of its own shape it may be a row, as `password,string` is in a list of fields.
    let above = text[..line.start].strip_suffix('\n').unwrap_or_default().trim_end_matches('\r');
    let above = table.gutter.strip(&above[line_start(above, above.len())..]).unwrap_or_default();
    let (cells, _) = table.row(above, 0);
    if cells.len() == table.columns.len() && cells.iter().all(|cell| !cell.is_empty()) {
        table.columns.iter_mut().flatten().for_each(|column| column.holds_labels = true);
    }
    table.read(text, line.end, found)
}

impl<'a> Table<'a> {
    fn headed_by(line: &'a str) -> Option<Self> {
        (line.len() <= LONGEST_HEADER).then_some(())?;
        let (gutter, header) = Gutter::of(line);
        let header = header.trim_start_matches('\u{feff}');
        let fits = |c: char| c.is_alphanumeric() || ",;\t|\" _-./()[]*#?`\u{200c}".contains(c);
        header.chars().all(fits).then_some(())?;
        let separator = header.chars().find(|c| SEPARATORS.contains(c));
        let is_ruled = matches!(separator, Some('|') | None)
            && (header.starts_with([' ', '|']) || header.ends_with(' ') || header.contains(" |"));
        let separator = separator.unwrap_or(if is_ruled { '|' } else { '\n' });
        let is_loose = header.ends_with(separator) || header.contains(&format!("{separator} "));
        // A program's arguments are indented.
        (is_ruled || !header.starts_with(' ')).then_some(())?;
        let mut table = Self { gutter, separator, columns: Vec::new(), is_ruled, is_loose };
        let headings = table.row(header, 0).0.into_iter().map(|cell| &header[cell]);
        for (at, heading) in headings.enumerate() {
            let is_spare = at > 1 && heading.is_empty();
            let is_index = at == 0 && separator == ',' && matches!(heading, "" | "#");
            let is_whole = heading.contains('(') == heading.contains(')')
                && heading.contains('[') == heading.contains(']');
            let is_heading = heading.starts_with(|c: char| c.is_alphanumeric() || c == '_')
                && heading.contains(char::is_alphabetic)
                && is_whole;
            (is_heading || is_index || is_spare || is_ruled).then_some(())?;
            table.columns.push(Column::headed(heading));
        }
        table.columns.iter().any(Option::is_some).then_some(table)
    }

    /// Adds the secrets of the rows after `from` to `found`, and returns where the last row ends.
    pub(super) fn read(mut self, text: &str, from: usize, found: &mut Vec<Secret>) -> usize {
        let (mut at, mut last, mut misfits) = (from, from, 0);
        let is_list = self.columns.len() == 1;
        let (mut needs_rule, mut is_doubtful) =
            (self.is_ruled, self.is_ruled || self.is_loose || is_list);
        while at < text.len() && misfits <= MOST_MISFITS {
            let start = at + if text[at..].starts_with("\r\n") { 2 } else { 1 };
            let follows_row = at == last;
            at = line_end(text, start);
            let line = &text[start..at];
            let Some(content) = self.gutter.strip(line) else { break };
            let is_rule = content.contains('-') && content.chars().all(|c| "-+|:= ".contains(c));
            let is_blank = content.trim().is_empty();
            if (needs_rule && !is_rule) || (self.is_ruled && is_blank) || content == "\\." {
                break;
            }
            needs_rule = false;
            if is_rule || is_blank {
                continue;
            }
            let (cells, end) = self.row(text, at - content.len());
            let fits = cells.len() == self.columns.len();
            let may_head =
                !(self.is_ruled || (fits && follows_row) || content.contains(char::is_numeric));
            if may_head && Table::headed_by(line).is_some() {
                break;
            }
            // After a line of prose, what fits may do so by chance.
            is_doubtful |= cells.len() == 1;
            let before = found.len();
            if fits || cells.len() > 1 {
                for (column, cell) in self.columns.iter_mut().zip(cells) {
                    let value = &text[cell.clone()];
                    let kind = column.as_mut().and_then(|it| it.judge(value, is_doubtful || !fits));
                    found.extend(kind.map(|kind| Secret::at(text, cell, kind)));
                }
            }
            // Any line fits a single column, so only a secret shows that the list goes on.
            let goes_on = fits && (!is_list || found.len() > before);
            (last, misfits) = if goes_on { (end, 0) } else { (last, misfits + 1) };
            at = end;
        }
        last
    }

    /// The cells of the row at `start`, without their quotes and padding, and where the row ends.
    fn row(&self, text: &str, start: usize) -> (Vec<Range<usize>>, usize) {
        let ends_cell = |c| c == self.separator || c == '\r' || c == '\n';
        let (mut cells, mut at) = (Vec::new(), start);
        loop {
            let quoted = quoted_end(text, at)
                .filter(|end| !self.is_ruled && text[*end..].chars().next().is_none_or(ends_cell));
            let end = quoted.or_else(|| Some(at + text[at..].find(ends_cell)?));
            let end = end.unwrap_or(text.len());
            let cell = match &text[at..end] {
                cell if quoted.is_some() => &cell[1..cell.len() - 1],
                cell if self.is_ruled => cell.trim_matches(' ').trim_matches('`'),
                cell if self.is_loose => cell.trim_matches(' ').trim_matches('"'),
                cell => cell,
            };
            let from = cell.as_ptr().addr() - text.as_ptr().addr();
            cells.push(from..from + cell.len());
            if text[end..].chars().next().is_none_or(|c| c == '\r' || c == '\n') {
                return (cells, end);
            }
            at = end + 1;
        }
    }
}

impl<'a> Column<'a> {
    /// A remark may follow the name, as in `Password [Required]`.
    pub(super) fn headed(heading: &'a str) -> Option<Self> {
        let name = heading.split(['[', '(']).next()?.trim_matches([' ', '*']);
        let tells = LABELS.contains(&name) || among("pass pw", name) || classify(name).is_some();
        (tells && name.split(' ').count() <= 4).then_some(Self { name, holds_labels: false })
    }

    /// The kind of secret that `value` is. Where it is doubtful, plain words do not count.
    pub(super) fn judge(&mut self, value: &str, is_doubtful: bool) -> Option<&'static str> {
        if among("pass pw", self.name) {
            // Tests and compilers have passes too.
            let real = value.is_ascii() && value.len() >= 8 && is_strong(value);
            return (real && is_labelled_password(value)).then_some("password");
        }
        self.holds_labels |= is_label(value) && !value.to_ascii_lowercase().starts_with("pass");
        let kind = field(self.name, value)?;
        let is_clear =
            is_pin(value) || (is_password_like(value) && (is_random(value) || !is_code(value)));
        ((is_clear || !(is_doubtful || self.holds_labels)) && !is_stand_in(value)).then_some(kind)
    }
}

/// Where the cell ends that a quote opens at `start`. It may hold line breaks and doubled quotes.
fn quoted_end(text: &str, start: usize) -> Option<usize> {
    let mut at = start;
    while text[at..].starts_with('"') {
        at += text[at + 1..].find('"')? + 2;
    }
    (at > start).then_some(at)
}

pub(super) fn line_start(text: &str, at: usize) -> usize {
    memchr::memrchr2(b'\n', b'\r', &text.as_bytes()[..at]).map_or(0, |at| at + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text.as_bytes()[at..]).map_or(text.len(), |length| at + length)
}
