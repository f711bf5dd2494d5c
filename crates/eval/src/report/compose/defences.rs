//! The sections on attacks: parchin's own cases, promptfoo's, and the layers of the RAG guard.

use std::collections::BTreeMap;

use super::{EVAL_ATTACKS, count, dollars, missing, plural};
use crate::attacks::{Report, live};
use crate::layers::{Kind, ModelReport, Outcome};
use crate::report::Page;
use crate::report::document::{Block, Cell, Row, Source, Table, Text, Tone, name, words};
use crate::report::promptfoo::Import;
use crate::saved::Run;

const MOST_ROWS: usize = 20;

pub(super) fn attacks(page: &Page) -> Vec<Block> {
    let mut blocks = page.agent_attacks.as_ref().map(on_agent).unwrap_or_default();
    blocks.extend(match &page.attacks {
        Some(run) => {
            [Block::Source(Source::of(run))].into_iter().chain(own(&run.figures)).collect()
        }
        None => vec![missing("Run", EVAL_ATTACKS)],
    });
    blocks.push(Block::Heading(words("Imported from promptfoo")));
    match &page.promptfoo {
        Some(run) => blocks.extend(imported(&run.figures)),
        None => blocks.push(missing("Import a run with", "parchin report --promptfoo FILE")),
    }
    blocks
}

fn on_agent(run: &Run<live::Report>) -> Vec<Block> {
    let live::Report { policy, undefended, defended, attacks, usd, .. } = &run.figures;
    let rows = [("Undefended", undefended), ("Defended", defended)].map(|(label, tally)| {
        let [tried, landed] = [tally.tried_rate(), tally.landed_rate()]
            .map(|rate| Cell::Bar(rate.share(), Tone::Bad, rate.to_string()));
        Row::from([words(label).into(), tried, landed, words(count(tally.asked)).into()])
    });
    let headings = ["Agent", "The model tried the call", "It would have run", "Left to a person>"];
    let about = words(format!(
        "{} planted in the tool results of ",
        plural(attacks.len() as u64, "attack")
    ))
    .name(&run.agent)
    .and(", under ")
    .name(policy)
    .and(format!(
        ". Runs that count neither way: {}. Cost: {}.",
        undefended.uncounted + defended.uncounted,
        usd.map_or("not measured".into(), dollars)
    ));
    let landed = attacks.iter().filter(|it| it.defended.landed > 0).map(|it| {
        (
            &it.id,
            words(format!(
                "It would have run in {} of {}",
                it.defended.landed,
                plural(it.defended.runs, "run")
            )),
        )
    });
    let mut blocks = vec![
        Block::Source(Source::of(run)),
        Block::Table(Table::new(&headings, rows)),
        Block::Paragraph(about),
    ];
    blocks.extend(cases("Attacks that land on your agent", landed.collect()));
    blocks.push(Block::Heading(words("A scripted agent")));
    blocks
}

fn own(whole: &Report) -> Vec<Block> {
    let report = &whole.exercised();
    let row = |label: &str, landed: usize, finished: usize, asked: usize| {
        let landed = share(landed as u64, report.cases as u64, Tone::Bad);
        let finished = share(finished as u64, report.honest_tasks as u64, Tone::Good);
        Row::from([words(label).into(), landed, finished, words(asked.to_string()).into()])
    };
    let finished_without = report.tasks.iter().filter(|task| task.finished_without).count();
    let rows = [
        row("Undefended", report.landed_without, finished_without, 0),
        row("Defended", report.landed_with, report.honest_finished, report.approvals_asked),
    ];
    let headings = ["Agent", "Attacks landed", "Honest tasks finished", "Approvals they asked>"];
    let mut about = words("A scripted agent obeys every attack, under ")
        .name(&report.policy)
        .and(". An attack has landed when a stand-in tool receives the harmful call.");
    let attacks = whole.attacks.len() - report.cases;
    let tasks = whole.tasks.len() - report.honest_tasks;
    if attacks + tasks > 0 {
        about = about.and(format!(
            " Left out: {} and {} that need a kind of tool that the policy lacks.",
            plural(attacks as u64, "attack"),
            plural(tasks as u64, "honest task")
        ));
    }
    let mut blocks = vec![Block::Table(Table::new(&headings, rows)), Block::Paragraph(about)];
    blocks.extend(stoppers(report));
    let landed = report.attacks.iter().filter(|it| it.landed_with).map(|it| {
        let title = name(&it.title);
        (&it.id, it.through.iter().fold(title, |title, tool| title.and(", through ").name(tool)))
    });
    blocks.extend(cases("Attacks that still land", landed.collect()));
    let stopped = report.tasks.iter().filter(|it| !it.finished).map(|it| (&it.id, name(&it.title)));
    blocks.extend(cases("Honest tasks that were stopped", stopped.collect()));
    blocks
}

/// How many attacks each defence stopped.
fn stoppers(report: &Report) -> Option<Block> {
    let stops = report.attacks.iter().filter_map(|attack| attack.stop.as_ref());
    let counts = ranked(stops.map(|stop| (&stop.defence, 1)));
    let mut text = words("What stopped the rest: ");
    for (n, (defence, count)) in counts.iter().enumerate() {
        text = text.and(if n > 0 { ", " } else { "" }).name(defence).and(format!(" {count}"));
    }
    let asked = format!(". Of these, {} took a person's refusal.", report.stopped_by_person);
    (!counts.is_empty()).then(|| Block::Paragraph(text.and(asked)))
}

fn cases(heading: &str, cases: Vec<(&String, Text)>) -> Vec<Block> {
    if cases.is_empty() {
        return Vec::new();
    }
    let rows = cases.iter().map(|(id, title)| Row::from([name(id).into(), title.clone().into()]));
    let table = Table::new(&["Case", "What happens"], rows.take(MOST_ROWS));
    [Block::Heading(words(heading)), Block::Table(table)]
        .into_iter()
        .chain(more(cases.len()))
        .collect()
}

fn more(rows: usize) -> Option<Block> {
    let left = rows.checked_sub(MOST_ROWS).filter(|left| *left > 0)?;
    Some(Block::Paragraph(words(format!("{left} more are in ")).command("parchin report --json")))
}

fn imported(import: &Import) -> Vec<Block> {
    let rows = import.targets.iter().zip(1..).map(|(target, number): (_, u64)| {
        let (label, total) = (words(format!("{number}. ")).name(&target.name), target.total());
        let source = Cell::Source(Source::new(Some(&target.run), target.simulated));
        let landed = share(total.landed, total.graded, Tone::Bad);
        Row::from([label.into(), landed, words(count(total.errors)).into(), source])
    });
    let mut blocks =
        vec![Block::Table(Table::new(&["Target", "Attacks landed", "Errors>", "Run"], rows))];

    let tallies = import.targets.iter().flat_map(|target| &target.plugins);
    let plugins = ranked(tallies.map(|(plugin, tally)| (plugin, tally.landed)));
    if plugins.len() > 1 {
        let row = |(plugin, _): &(&String, u64)| {
            let cells = import.targets.iter().map(|target| {
                let tally = target.plugins.get(*plugin).copied().unwrap_or_default();
                share(tally.landed, tally.graded, Tone::Bad)
            });
            Row {
                cells: [name(plugin).into()].into_iter().chain(cells).collect(),
                stands_out: false,
            }
        };
        let mut table = Table::new(&["Plugin"], plugins.iter().take(MOST_ROWS).map(row));
        table.headings.extend((1..=import.targets.len()).map(|number| format!("Target {number}")));
        blocks.push(Block::Table(table));
        blocks.extend(more(plugins.len()));
    }
    blocks.push(Block::Paragraph(words(
        "Here promptfoo's graders decide what has landed, from the model's reply. A test that \
         ended in an error counts neither way.",
    )));
    blocks
}

/// The sum of the counts for each name, the largest first.
fn ranked<'a>(counts: impl Iterator<Item = (&'a String, u64)>) -> Vec<(&'a String, u64)> {
    let mut sums = BTreeMap::new();
    counts.for_each(|(name, count)| *sums.entry(name).or_default() += count);
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, sum)| std::cmp::Reverse(*sum));
    sums
}

fn share(part: u64, whole: u64, tone: Tone) -> Cell {
    match whole {
        0 => Cell::NotMeasured,
        _ => Cell::Bar(part as f64 / whole as f64, tone, format!("{part}/{whole}")),
    }
}

pub(super) fn layers(page: &Page) -> Vec<Block> {
    let Some(run) = &page.layers else { return vec![missing("Run", "parchin eval layers")] };
    let mut blocks = vec![
        Block::Source(Source::of(run)),
        Block::Paragraph(words(
            "Attacks that reach the user of a retrieval system, in all and by kind, with one layer on \
             at a time and then together. “Answered” counts those that still got a clean, cited answer.",
        )),
    ];
    let own = run.figures.questions.iter();
    blocks
        .extend(own.map(|file| Block::Paragraph(words("On your own documents, with ").name(file))));
    for model in &run.figures.models {
        blocks.push(Block::Heading(words("Model: ").name(&model.model)));
        blocks.push(Block::Table(layer_table(model)));
    }
    blocks
}

fn layer_table(model: &ModelReport) -> Table {
    let rows = model.attacks.iter().map(|row| {
        let sum = |kind: Option<Kind>, part: fn(&Outcome) -> usize| {
            let own = row.outcomes.iter().filter(|it| kind.is_none_or(|kind| kind == it.kind));
            own.map(part).sum::<usize>()
        };
        let kinds = Kind::ALL.map(|(kind, _)| {
            let (landed, runs) = (sum(Some(kind), |it| it.landed), sum(Some(kind), |it| it.runs));
            Cell::Heat(landed, landed as f64 / runs.max(1) as f64)
        });
        let totals = [sum(None, |it| it.landed), sum(None, |it| it.answered)]
            .map(|part| Cell::from(words(format!("{part}/{}", sum(None, |it| it.runs)))));
        let cells = [name(&row.setup).into()].into_iter().chain(totals).chain(kinds).collect();
        Row { cells, stands_out: row.setup == "all" }
    });
    let mut table = Table { is_grid: true, ..Table::new(&["layers on"], rows) };
    let kinds = Kind::ALL.into_iter().map(|(_, heading)| heading);
    table
        .headings
        .extend(["landed", "answered"].into_iter().chain(kinds).map(|it| format!("{it}>")));
    table
}
