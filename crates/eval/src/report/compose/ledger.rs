//! The sections on what was spent and saved, and on the calls that were refused or approved.

use super::{EVAL_RUN, count, dollars, missing, plural, time, title};
use crate::report::activity::WINDOW;
use crate::report::document::{Block, Cell, Row, Source, Table, Text, Tone, name, words};
use crate::report::{Calls, Page, Spend};
use crate::saved::Mode;

const MOST_RUNS: usize = 8;
const MOST_TOOLS: usize = 12;

pub(super) fn cache(page: &Page) -> Vec<Block> {
    let summaries =
        page.run.iter().flat_map(|run| run.figures.summaries.iter().map(move |it| (run, it)));
    // A cascade is made of the others' requests.
    let single = summaries.filter(|(_, it)| it.cascade.is_none() && it.usage.all_input() > 0);
    let rows = single.map(|(run, it)| {
        let (read, input) = (it.usage.cache_read, it.usage.all_input());
        let share = read as f64 / input as f64;
        let hits = Cell::Bar(share, Tone::Good, format!("of {} tokens", count(input)));
        let amounts =
            [it.usd.map(|usd| usd + it.cache_saved), it.usd, it.usd.map(|_| it.cache_saved)];
        let [uncached, paid, saved] = amounts.map(|usd| Cell::from(usd.map(dollars)));
        Row::from([title(run, it).into(), hits, uncached, paid, saved])
    });
    let headings =
        ["Model and effort", "Input read from the cache", "With no cache>", "Cost>", "Saved>"];
    let table = Table::new(&headings, rows);
    match &page.run {
        Some(run) if !table.rows.is_empty() => {
            vec![Block::Source(Source::of_agent(run)), Block::Table(table)]
        }
        _ if page.activity.spend.is_empty() => vec![missing("Run", EVAL_RUN)],
        _ => vec![missing("The next table has the log's savings. For each model's, run", EVAL_RUN)],
    }
}

pub(super) fn spend(page: &Page) -> Vec<Block> {
    let all = &page.activity.spend;
    if all.is_empty() {
        let advice = "The log has no model request. Put an agent behind the proxy with";
        return vec![missing(advice, "parchin run -- AGENT")];
    }
    let row = |label: Text, it: &Spend| {
        let priced = |usd| Cell::from((it.unpriced < it.requests).then(|| dollars(usd)));
        let (requests, source) =
            (words(count(it.requests)).into(), Source::new(it.run.as_deref(), it.simulated));
        Row::from([
            label.into(),
            requests,
            priced(it.cache_saved),
            priced(it.usd),
            Cell::Source(source),
        ])
    };
    let runs = all.iter().filter(|it| it.run.is_some());
    let label = |it: &Spend| {
        let mode = if it.mode == Some(Mode::Batch) { ", as a batch" } else { "" };
        name(it.agent.as_deref().unwrap_or_default()).and(mode)
    };
    let mut rows: Vec<_> = runs.clone().take(MOST_RUNS).map(|it| row(label(it), it)).collect();
    // What a script was charged was never paid, so it is not added to what was.
    for (label, simulated) in [
        ("Total for real models", Some(false)),
        ("Total for simulated models, never paid", Some(true)),
        ("Total outside any eval run", None),
    ] {
        let mut total = Spend { simulated, ..Spend::default() };
        all.iter().filter(|it| it.simulated == simulated).for_each(|it| total.add(it));
        rows.extend((total.requests > 0).then(|| row(words(label), &total).standing_out(true)));
    }
    let table = Table::new(&["Agent", "Requests>", "Cache saved>", "Spent>", "Run"], rows);
    let sum = |part: fn(&Spend) -> u64| all.iter().map(part).sum::<u64>();
    let notes = [
        (runs.count().saturating_sub(MOST_RUNS) as u64, "The totals include", "earlier run", ""),
        (sum(|it| it.unpriced), "They leave out", "request", " with no price"),
        (sum(|it| it.estimated), "They hold an estimate for", "request", ""),
    ];
    let notes = notes.into_iter().filter(|(number, ..)| *number > 0);
    let notes = notes
        .map(|(number, before, noun, after)| format!("{before} {}{after}.", plural(number, noun)));
    let notes = notes.collect::<Vec<_>>().join(" ");
    let notes = (!notes.is_empty()).then(|| Block::Paragraph(words(notes)));
    [Block::Table(table)].into_iter().chain(notes).collect()
}

pub(super) fn calls(calls: &[Calls], by: &str) -> Vec<Block> {
    if calls.is_empty() {
        return vec![Block::Paragraph(words("The log has none."))];
    }
    let rows = calls.iter().take(MOST_TOOLS).map(|it| {
        let source = Cell::Source(Source::new(it.run.as_deref(), it.simulated));
        let (calls, latest) = (words(count(it.count)).into(), words(time(it.latest)).into());
        Row::from([name(&it.tool).into(), calls, latest, name(&it.by).into(), source])
    });
    let mut blocks = vec![Block::Table(Table::new(&["Tool", "Calls>", "Latest", by, "Run"], rows))];
    if calls.len() > MOST_TOOLS || calls.iter().map(|it| it.count).sum::<u64>() >= u64::from(WINDOW)
    {
        blocks.push(Block::Paragraph(words("Earlier ones are in ").command("parchin log")));
    }
    blocks
}
