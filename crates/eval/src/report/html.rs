//! The page as one HTML file. It has no script, and its own policy forbids it to load anything.

use super::document::{
    Block, Card, Cell, Document, Model, NOT_MEASURED, Source, Span, Table, Text, Tone, percent,
};
use crate::markup::escape;

const STYLE: &str = include_str!("style.css");

pub(super) fn page(document: &Document) -> String {
    let Document { title, subtitle, warnings, cards, facts, facts_source, sections } = document;
    let warnings = each(warnings, |it| format!("<p class=\"warning\">{}</p>", text(it)));
    let sections = each(sections, |(title, blocks)| {
        format!("<section>\n<h2>{title}</h2>\n{}</section>", each(blocks, block))
    });
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>parchin report</title>
<style>
{STYLE}</style>
</head>
<body>
<main>
<header>
<h1>{}</h1>
<p>{}</p>
</header>
{warnings}<div class="cards">
{}</div>
<div class="facts">
{}{}</div>
{sections}</main>
</body>
</html>
"#,
        text(title),
        text(subtitle),
        each(cards, card),
        each(facts, card),
        each(facts_source, source),
    )
}

fn each<T>(items: impl IntoIterator<Item = T>, write: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| write(item) + "\n").collect()
}

fn text(text: &Text) -> String {
    let span = |span: &Span| match span {
        Span::Words(words) => escape(words),
        Span::Command(command) => format!("<code>{}</code>", escape(command)),
        Span::Name(name) => format!("<bdi>{}</bdi>", escape(name)),
    };
    text.0.iter().map(span).collect()
}

fn source(source: &Source) -> String {
    let kind = match source.model {
        Model::Real => "real",
        Model::Simulated => "simulated",
        Model::Unseen | Model::Unrecorded => "unknown",
    };
    format!(
        "<span class=\"source\"><span class=\"tag {kind}\">{}</span> <span class=\"run\">{}</span></span>",
        source.model(),
        text(&source.origin())
    )
}

fn card(card: &Card) -> String {
    let value = match &card.value {
        Some(value) => format!("<dd class=\"value\">{}</dd>", text(value)),
        None => format!("<dd class=\"value none\">{NOT_MEASURED}</dd>"),
    };
    let from = each(&card.source, |it| format!("<dd class=\"from\">{}</dd>", source(it)));
    let (label, detail) = (card.label, text(&card.detail));
    format!("<dl><dt>{label}</dt>{value}<dd class=\"detail\">{detail}</dd>{from}</dl>")
}

fn block(block: &Block) -> String {
    match block {
        Block::Source(from) => source(from),
        Block::Heading(heading) => format!("<h3>{}</h3>", text(heading)),
        Block::Paragraph(words) => format!("<p>{}</p>", text(words)),
        Block::Missing(words) => format!("<p class=\"missing\">{}</p>", text(words)),
        Block::Table(rows) => table(rows),
        Block::Chart(chart) => chart.figure(),
    }
}

fn table(table: &Table) -> String {
    let class = |is_number| if is_number { " class=\"number\"" } else { "" };
    let head = table.columns().map(|(heading, is_number)| {
        format!("<th scope=\"col\"{}>{}</th>", class(is_number), escape(heading))
    });
    let rows = each(&table.rows, |row| {
        let cells = row.cells.iter().zip(table.columns()).map(|(it, (heading, is_number))| {
            format!("<td{} data-label=\"{}\">{}</td>", class(is_number), escape(heading), cell(it))
        });
        let class = if row.stands_out { " class=\"lead\"" } else { "" };
        format!("<tr{class}>{}</tr>", cells.collect::<String>())
    });
    // A keyboard can scroll only what it can focus.
    let frame = if table.is_grid { "class=\"grid\" tabindex=\"0\"" } else { "class=\"list\"" };
    let head: String = head.collect();
    format!(
        "<div {frame}><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}</tbody></table></div>"
    )
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Text(words) => format!("<span>{}</span>", text(words)),
        Cell::Bar(share, tone, label) => format!(
            "<span class=\"meter\"><span class=\"bar {}\"><i style=\"width:{:.1}%\"></i></span>\
             <b>{}</b> <small>{}</small></span>",
            if *tone == Tone::Good { "good" } else { "bad" },
            share.clamp(0.0, 1.0) * 100.0,
            escape(&percent(*share)),
            escape(label)
        ),
        Cell::Heat(0, _) => "<span class=\"heat none\">0</span>".into(),
        Cell::Heat(count, share) => {
            format!("<span class=\"heat\" style=\"--heat:{:.0}%\">{count}</span>", share * 38.0)
        }
        Cell::Source(from) => source(from),
        Cell::NotMeasured => format!("<span class=\"none\">{NOT_MEASURED}</span>"),
    }
}
