//! The sections on labelled cases: each combination, other agents, and Batch.

use super::{EVAL_RUN, and_models, count, dollars, duration, missing, percent, plural, title};
use crate::report::chart::{Chart, Point};
use crate::report::document::{Block, Cell, Row, Source, Table, Tone, name, words};
use crate::report::{Page, same_combination};
use crate::saved::{Accuracy, Rate, Run, Summary};

pub(super) fn against_cost(page: &Page) -> Vec<Block> {
    let Some(run) = &page.run else { return vec![missing("Run", EVAL_RUN)] };
    let figures = &run.figures;
    let mut summaries: Vec<_> = figures.summaries.iter().collect();
    summaries.sort_by_key(|it| (it.usd.is_none() || it.alone.of == 0, it.usd_per_case()));
    let is_chosen = |summary: &Summary| figures.chosen.as_ref() == Some(&summary.name);
    let points = summaries.iter().zip(1..).filter_map(|(summary, number)| {
        Some(Point {
            number,
            name: summary.name.clone(),
            usd: summary.usd_per_thousand().filter(|_| summary.alone.of > 0)?.to_f64(),
            rate: summary.accuracy(),
            is_chosen: is_chosen(summary),
            is_cascade: summary.cascade.is_some(),
        })
    });
    let (target, floor) = (figures.target, figures.floor.map(Rate::share));
    let chart = Chart { points: points.collect(), target, floor };

    let has_floor = figures.floor.is_some();
    let rows = summaries.iter().zip(1..).map(|(summary, number): (_, u64)| {
        let mut label = words(format!("{number}. "));
        label.0.extend(title(run, summary).0);
        let mut cells = vec![label.into(), bar(summary.accuracy())];
        if has_floor {
            cells.extend([Some(summary.alone), summary.with_floor].map(|rate| {
                let rate = rate.filter(|rate| rate.of > 0);
                Cell::from(rate.map(|rate| format!("{}/{}", rate.right, rate.of)))
            }));
        }
        cells.extend([thousand(summary), summary.median_ms.map(duration).into()]);
        Row { cells, stands_out: is_chosen(summary) }
    });
    let floor_headings: &[&str] = if has_floor { &["Alone>", "With floor>"] } else { &[] };
    let headings: [&[&str]; 3] = [
        &["Model and effort", "Accuracy (95% interval)"],
        floor_headings,
        &["Per 1,000>", "Median>"],
    ];

    let mut blocks = vec![Block::Source(Source::of_agent(run))];
    blocks.extend((!chart.points.is_empty()).then_some(Block::Chart(chart)));
    blocks.push(Block::Table(Table::new(&headings.concat(), rows)));
    blocks.push(Block::Paragraph(words(notes(figures))));
    blocks
}

fn notes(figures: &Accuracy) -> String {
    let mut notes = format!("The target is {} of cases right.", percent(figures.target));
    if let Some(Rate { right, of }) = figures.floor {
        notes += &format!(
            " The rules floor gets {right} of {of} right by itself, at no cost. Accuracy is with \
             the floor's labels added, unless they do harm."
        );
    }
    if figures.summaries.iter().any(|summary| summary.cascade.is_some()) {
        notes +=
            " A cascade (→) asks its second model only where the first disagrees with the floor.";
    }
    let single = figures.summaries.iter().filter(|summary| summary.cascade.is_none());
    match single.map(|summary| summary.failed).sum::<u64>() {
        0 => notes,
        failed => {
            format!("{notes} Counted as wrong: {} with no answer.", plural(failed, "attempt"))
        }
    }
}

pub(super) fn other_agents(page: &Page) -> Vec<Block> {
    if page.other_agents.is_empty() {
        return vec![missing("Give another agent the same cases, with", EVAL_RUN)];
    }
    let rows = page.run.iter().chain(&page.other_agents).enumerate().filter_map(|(n, run)| {
        let best = run.figures.headline()?;
        let (agent, median) = (agent(run, best), best.median_ms.map(duration).into());
        let cells = [
            agent,
            bar(best.accuracy()),
            thousand(best),
            median,
            Cell::Source(Source::of_agent(run)),
        ];
        Some(Row::from(cells).standing_out(n == 0))
    });
    let headings = ["Agent and model", "Accuracy (95% interval)", "Per 1,000>", "Median>", "Run"];
    vec![Block::Table(Table::new(&headings, rows))]
}

pub(super) fn batch(page: &Page) -> Vec<Block> {
    let Some((batch, batched)) =
        page.batch.as_ref().and_then(|it| Some((it, it.figures.headline()?)))
    else {
        return vec![missing("Run", "parchin batch submit CASES")];
    };
    let beside =
        page.beside_batch.as_ref().and_then(|run| Some((run, same_combination(batch, run)?)));
    let row = |mode: &str, (run, it): (&Run<Accuracy>, &Summary)| {
        let (mode, failed) = (words(mode).into(), words(count(it.failed)).into());
        let source = Cell::Source(Source::of_agent(run));
        Row::from([mode, agent(run, it), bar(it.alone), thousand(it), failed, source])
    };
    let rows =
        beside.map(|it| row("Synchronous", it)).into_iter().chain([row("Batch", (batch, batched))]);
    let headings =
        ["Sent", "Agent and model", "Model alone (95% interval)", "Per 1,000>", "Failed>", "Run"];
    let mut blocks = vec![Block::Table(Table::new(&headings, rows))];
    let Some((run, sent)) = beside else {
        let advice = "For the synchronous figures, give the same cases, model and effort to";
        blocks.push(missing(advice, EVAL_RUN));
        return blocks;
    };
    let costs = batched.usd_per_thousand().zip(sent.usd_per_thousand());
    let costs = costs.map(|(batched, sent)| (batched.to_f64(), sent.to_f64()));
    if let Some((batched, sent)) = costs.filter(|it| it.1 > 0.0 && run.simulated == batch.simulated)
    {
        blocks.push(Block::Paragraph(words(format!(
            "A case costs {} as much in the batch. A batch makes one request a case, where an \
             agent may make several.",
            percent(batched / sent)
        ))));
    }
    blocks
}

fn agent(run: &Run<Accuracy>, summary: &Summary) -> Cell {
    let agent = name(&run.agent);
    let has_model = summary.combination.model.is_some() || summary.usd.is_some();
    Cell::Text(if has_model { and_models(agent.and(": "), summary) } else { agent })
}

fn bar(rate: Rate) -> Cell {
    let (low, high) = rate.interval();
    let (low, high) = ((low * 100.0).min(99.0), high * 100.0);
    let detail = format!("{}/{} ({low:.0}–{high:.0}%)", rate.right, rate.of);
    if rate.of == 0 { Cell::NotMeasured } else { Cell::Bar(rate.share(), Tone::Good, detail) }
}

fn thousand(summary: &Summary) -> Cell {
    summary.usd_per_thousand().filter(|_| summary.alone.of > 0).map(dollars).into()
}
