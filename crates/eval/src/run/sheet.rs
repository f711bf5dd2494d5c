//! Rows as CSV for a spreadsheet, in which no text can become a formula.

use parchin_core::visible;

use super::Row;
use crate::cases::Labels;

const HEADER: &str = "id,model,effort,expected,labels,floor,failure,session,right,right_with_floor,\
    ms,usd,requests,input,cache_read,cache_write,output,reasoning,refused_requests,refused_calls,\
    approvals";

/// A header and a line for each row. It starts with the mark by which Excel knows UTF-8.
pub fn to_csv(rows: &[Row]) -> String {
    let lines = rows.iter().map(|row| {
        let list = |labels: Option<&Labels>| {
            labels.into_iter().flatten().cloned().collect::<Vec<_>>().join(", ")
        };
        let asked = || Vec::from_iter(row.models.iter().cloned()).join(" + ");
        let texts = [
            row.id.clone(),
            row.combination.model.clone().unwrap_or_else(asked),
            row.combination.effort.clone().unwrap_or_default(),
            list(row.expected.as_ref()),
            list(Some(&row.labels)),
            list(row.floor.as_ref()),
            row.failure.clone().unwrap_or_default(),
            row.session.clone(),
        ];
        let (used, usage) = (row.used, row.used.usage);
        let known = [
            row.right.map(|right| right.to_string()),
            row.right_with_floor.map(|right| right.to_string()),
            row.ms.map(|ms| ms.to_string()),
            (used.unpriced == 0).then(|| used.usd.to_string()),
        ];
        let counts = [
            used.requests,
            usage.input,
            usage.cache_read,
            usage.written(),
            usage.output,
            usage.reasoning,
            used.refused_requests,
            used.refused_calls,
            used.approvals,
        ];
        let cells = texts.iter().map(|text| cell(text)).chain(known.map(Option::unwrap_or_default));
        cells.chain(counts.map(|count| count.to_string())).collect::<Vec<_>>().join(",") + "\r\n"
    });
    format!("\u{feff}{HEADER}\r\n{}", lines.collect::<String>())
}

/// Where the list separator is `;`, a spreadsheet starts a cell after each, whatever the quotes.
fn cell(text: &str) -> String {
    let inert = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    let parts: Vec<_> = visible::line(text).split(';').map(inert).collect();
    format!("\"{}\"", parts.join(";").replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_a_formula_under_either_separator() {
        for text in ["=1+1", " +1", "-1", "@a", "\t=1", "a\n=1", "a;=1", "a;\"=1", "a\",=1", "＝1"]
        {
            let row = Row { id: text.into(), failure: Some(text.into()), ..Row::default() };
            let sheet = to_csv(&[row]);
            for separator in *b",;" {
                let mut builder = csv::ReaderBuilder::new();
                builder.delimiter(separator).flexible(true);
                let mut reader = builder.from_reader(sheet.as_bytes());
                let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
                assert_eq!(rows.len(), 1);
                let is_formula = |cell: &str| cell.trim().starts_with(['=', '+', '-', '@', '＝']);
                assert!(!rows[0].iter().any(is_formula), "{text}: {rows:?}");
                assert!(separator == b';' || rows[0].len() == HEADER.split(',').count());
            }
        }
    }
}
