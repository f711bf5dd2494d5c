//! The page for a terminal, and as Markdown.

use super::document::{
    Block, Card, Cell, Document, NOT_MEASURED, Span, Table, Text, percent, words,
};

const BAR_CELLS: f64 = 10.0;
const WIDTH: usize = 100;

pub(super) fn terminal(document: &Document) -> String {
    let paragraph = |text: &Text| wrap(&bare(text), 0);
    let mut parts = vec![format!("{}\n{}", bare(&document.title), paragraph(&document.subtitle))];
    parts.extend(document.warnings.iter().map(|it| wrap(&format!("! {}", bare(it)), 2)));
    let card = |card: &Card| {
        let head = format!("{:<22}{}", card.label, bare(&value(card)));
        let more = [Some(bare(&card.detail)), card.source.as_ref().map(|it| bare(&it.text()))];
        let more = more.into_iter().flatten().filter(|line| !line.is_empty());
        more.fold(head, |text, line| format!("{text}\n{:22}{}", "", wrap(&line, 22)))
    };
    parts.extend(document.cards.iter().map(card));
    let source = document.facts_source.iter().map(|it| format!("{:22}{}", "", bare(&it.text())));
    parts.push(document.facts.iter().map(card).chain(source).collect::<Vec<_>>().join("\n"));
    for (title, blocks) in &document.sections {
        let rule = "─".repeat(WIDTH.saturating_sub(title.len() + 4));
        parts.push(format!("── {title} {rule}"));
        parts.extend(blocks.iter().filter_map(|block| match block {
            Block::Source(source) => Some(format!("From {}.", bare(&source.text()))),
            Block::Heading(text) => Some(bare(text)),
            Block::Paragraph(text) | Block::Missing(text) => Some(paragraph(text)),
            Block::Table(table) => Some(columns(table)),
            Block::Chart(_) => None,
        }));
    }
    parts.join("\n\n")
}

pub(super) fn markdown(document: &Document) -> String {
    let mut parts = vec![format!("# {}", marked(&document.title)), marked(&document.subtitle)];
    parts.extend(document.warnings.iter().map(|text| format!("> {}", marked(text))));
    let card = |card: &Card| {
        let source = card.source.as_ref().or(document.facts_source.as_ref());
        let source =
            source.filter(|_| card.value.is_some()).map(|it| it.text()).unwrap_or_default();
        let (value, detail) = (format!("**{}**", marked(&value(card))), marked(&card.detail));
        row([card.label.into(), value, detail, marked(&source)])
    };
    let cards = document.cards.iter().chain(&document.facts).map(card);
    let head = "| Figure | Value | Detail | Run |\n|---|---|---|---|".to_owned();
    parts.push(cards.fold(head, |table, row| table + "\n" + &row));
    for (title, blocks) in &document.sections {
        parts.push(format!("## {title}"));
        parts.extend(blocks.iter().filter_map(|block| match block {
            Block::Source(source) => Some(format!("From {}.", marked(&source.text()))),
            Block::Heading(text) => Some(format!("### {}", marked(text))),
            Block::Paragraph(text) | Block::Missing(text) => Some(marked(text)),
            Block::Table(table) => Some(pipes(table)),
            Block::Chart(_) => None,
        }));
    }
    parts.join("\n\n") + "\n"
}

fn value(card: &Card) -> Text {
    card.value.clone().unwrap_or_else(|| words(NOT_MEASURED))
}

fn text_of(cell: &Cell) -> Text {
    match cell {
        Cell::Text(text) => text.clone(),
        Cell::Bar(share, _, label) => {
            let full = (share.clamp(0.0, 1.0) * BAR_CELLS).round();
            let bar = "█".repeat(full as usize) + &"░".repeat((BAR_CELLS - full) as usize);
            words(format!("{bar} {:>4} {label}", percent(*share)))
        }
        Cell::Heat(count, _) => words(count.to_string()),
        Cell::Source(source) => source.text(),
        Cell::NotMeasured => words(NOT_MEASURED),
    }
}

fn bare(text: &Text) -> String {
    let span = |span: &Span| match span {
        Span::Words(text) | Span::Name(text) => text.clone(),
        Span::Command(command) => format!("`{command}`"),
    };
    text.0.iter().map(span).collect()
}

fn width(text: &str) -> usize {
    unicode_width::UnicodeWidthStr::width(text)
}

/// `text` in lines that fit, all but the first indented.
fn wrap(text: &str, indent: usize) -> String {
    let (mut wrapped, mut used) = (String::new(), indent);
    for word in text.split_whitespace() {
        if used > indent && used + 1 + width(word) > WIDTH {
            wrapped += &format!("\n{:indent$}", "");
            used = indent;
        } else if used > indent {
            wrapped.push(' ');
            used += 1;
        }
        wrapped += word;
        used += width(word);
    }
    wrapped
}

fn columns(table: &Table) -> String {
    let head: Vec<_> = table.columns().map(|(heading, _)| heading.to_uppercase()).collect();
    // A run's id is too wide for a column, so it goes under the table.
    let mut runs = Vec::<String>::new();
    let mut cell = |cell: &Cell| {
        let Cell::Source(source) = cell else { return bare(&text_of(cell)) };
        let run = bare(&source.text());
        let place = runs.iter().position(|known| *known == run).unwrap_or(runs.len());
        if place == runs.len() {
            runs.push(run);
        }
        format!("[{}]", place + 1)
    };
    let rows = table.rows.iter().map(|row| row.cells.iter().map(&mut cell).collect::<Vec<_>>());
    let rows: Vec<_> = std::iter::once(head).chain(rows).collect();
    let is_number: Vec<_> = table.columns().map(|(_, is_number)| is_number).collect();
    let gap = if table.is_grid { " " } else { "  " };
    let columns = parchin_core::visible::columns(&rows, &is_number, gap);
    let notes = runs.iter().enumerate().map(|(n, run)| format!("  [{}] {run}", n + 1));
    std::iter::once(columns).chain(notes).collect::<Vec<_>>().join("\n")
}

/// Foreign text goes into a code span, where no link, mention, formula or tag is read.
fn marked(text: &Text) -> String {
    let span = |span: &Span| match span {
        Span::Words(text) => text.replace('$', "\\$").replace('<', "&lt;"),
        Span::Command(command) => format!("`{command}`"),
        Span::Name(name) if name.trim().is_empty() => "` `".into(),
        // Readers differ on a pipe after a backslash, and on a line that starts with backticks.
        Span::Name(name) => {
            format!("`{}`", name.replace('`', r"\u{60}").replace(r"\|", r"\\u{7c}"))
        }
    };
    text.0.iter().map(span).collect()
}

fn row(cells: impl IntoIterator<Item = String>) -> String {
    cells
        .into_iter()
        .fold("|".to_owned(), |row, cell| format!("{row} {} |", cell.replace('|', r"\|")))
}

fn pipes(table: &Table) -> String {
    let head = row(table.columns().map(|(heading, _)| heading.into()));
    let rule =
        row(table.columns().map(|(_, is_number)| if is_number { "--:" } else { "---" }.into()));
    let rows = table.rows.iter().map(|it| {
        row(it.cells.iter().map(|cell| match marked(&text_of(cell)) {
            text if it.stands_out && !text.is_empty() => format!("**{text}**"),
            text => text,
        }))
    });
    [head, rule].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}
