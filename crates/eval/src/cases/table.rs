//! The rows of a CSV file, whatever its separator, and whatever stands above its header.

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::Value;

use super::{COLUMNS, LineCounter, Written, column_name, column_names};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MOST_TITLE_ROWS: usize = 50;

/// A row's place in the text, and its cells.
type Record = (std::ops::Range<usize>, StringRecord);

pub(super) fn rows(text: &str) -> Vec<Written> {
    let Some((separator, above, header)) = header(text) else {
        let what = "no row names the columns; start with a header such as `id,input,labels`, and \
                    save a workbook as CSV";
        return vec![(1, Err(what.into()))];
    };
    let (mut lines, mut rest) = (LineCounter::new(text), records(text, separator).skip(above));
    let line = lines.at(rest.next().map_or(0, |(place, _)| place.start));
    let names = match column_names(header.iter()) {
        Ok(names) => names,
        Err(what) => return vec![(line, Err(what))],
    };
    let is_known = |name: &String| COLUMNS.iter().any(|known| known[0] == name);
    let needed = names.iter().rposition(is_known).map_or(0, |last| last + 1);
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);

    let is_case =
        |(_, cells): &Record| cells.iter().any(|cell| !cell.is_empty()) && *cells != header;
    let read = |(place, cells): Record| {
        let (written, count) = (text.get(place.clone()).unwrap_or_default(), cells.len());
        let row = if has_open_quote(written) {
            Err("a quote is never closed; close it, and double any quote inside a cell".into())
        } else if count < needed {
            Err(format!("it has {count} of the header's {named} cells; write `none` for no labels"))
        } else if cells.iter().skip(named).any(|cell| !cell.is_empty()) {
            let separator = char::from(separator).escape_default();
            Err(format!(
                "it has more cells than the header; quote any cell that holds `{separator}`"
            ))
        } else {
            let cells = cells.iter().chain(std::iter::repeat("")).map(Value::from);
            Ok(names.iter().cloned().zip(cells).filter(|(name, _)| !name.is_empty()).collect())
        };
        (lines.at(place.start), row)
    };
    rest.filter(is_case).map(read).collect()
}

/// The separator, the number of rows above the header, and the header: the first row that names a
/// case's text and another known column, or failing that, its text alone.
fn header(text: &str) -> Option<(u8, usize, StringRecord)> {
    let found = SEPARATORS.into_iter().flat_map(|separator| {
        let top = records(text, separator).take(MOST_TITLE_ROWS).enumerate();
        top.filter_map(move |(above, (_, cells))| {
            let has =
                |known: &[&str]| cells.iter().any(|cell| known.contains(&&*column_name(cell)));
            let is_alone = COLUMNS.into_iter().filter(|known| has(known)).count() < 2;
            (has(COLUMNS[1]) || has(COLUMNS[2])).then_some((is_alone, above, separator, cells))
        })
    });
    let rank = |(is_alone, above, _, cells): &(bool, usize, u8, StringRecord)| {
        (*is_alone, *above, std::cmp::Reverse(cells.len()))
    };
    found.min_by_key(rank).map(|(_, above, separator, cells)| (separator, above, cells))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let (start, mut cells) = (reader.position().byte() as usize, StringRecord::new());
        // Text in memory, with rows of any length, cannot fail to be read.
        reader.read_record(&mut cells).ok().filter(|was_read| *was_read)?;
        let blank = text.as_bytes()[start..].iter().take_while(|byte| **byte == b'\n').count();
        Some((start + blank..reader.position().byte() as usize, cells))
    })
}

/// The reader forgives a quote that is never closed, and would take later rows into that cell.
fn has_open_quote(written: &str) -> bool {
    written.trim().contains('\n') && written.matches('"').count() % 2 == 1
}
