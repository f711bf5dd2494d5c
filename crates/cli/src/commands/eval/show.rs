//! A run's figures, as they are printed.

use std::path::Path;

use parchin_core::money::Usd;
use parchin_core::visible;
use parchin_eval::run::Row;
use parchin_eval::saved::{Accuracy, Mode, Rate, Run, Summary};
use serde_json::{Value, json};

use crate::output::{count, table};

const MOST_FAILURES: usize = 5;
const NOT_MEASURED: &str = "not measured";

/// The run as it is saved, with its figures at the top level and those that follow from them.
pub fn json(run: &Run<Accuracy>, sheet: &Path) -> Value {
    let Run { id, at, agent, case_set, simulated, mode, figures, .. } = run;
    let mut all = json!(figures);
    for (at, summary) in figures.summaries.iter().enumerate() {
        let shown = &mut all["summaries"][at];
        shown["accuracy"] = summary.accuracy().share().into();
        shown["interval"] = json!(summary.accuracy().interval());
        shown["usd_per_case"] = json!(summary.usd_per_case());
        shown["usd_per_thousand"] = json!(summary.usd_per_thousand());
    }
    let mut top = json!({
        "id": id,
        "at": at,
        "agent": agent,
        "case_set": case_set,
        "simulated": simulated,
        "mode": mode,
        "rows": sheet.with_extension("jsonl").to_string_lossy(),
    });
    all.as_object().into_iter().flatten().for_each(|(key, value)| top[key] = value.clone());
    top
}

pub fn text(run: &Run<Accuracy>, rows: &[Row], sheet: &Path) -> String {
    let figures = &run.figures;
    let has_asked = rows.iter().any(|row| row.used.requests > 0);
    let model = match (run.simulated, has_asked) {
        (true, _) => ", with a simulated model",
        (false, true) => ", with a real model",
        (false, false) => "",
    };
    let (agent, cases, file) = (&run.agent, count(figures.cases), &figures.file);
    let mut parts = vec![format!("{}: {agent} on {cases} cases of {file}{model}", run.id)];
    if !figures.summaries.is_empty() {
        parts.extend([accuracy_table(figures), usage_table(&figures.summaries)]);
    }
    parts.extend(failures(rows));
    let mut notes = Vec::new();
    notes.extend(figures.floor.map(|floor| format!("The floor alone is right in {floor}.")));
    for summary in &figures.summaries {
        let name = &summary.name;
        if let Some(cascade) = &summary.cascade {
            notes.push(format!("{name} escalates {} of {cases} cases.", count(cascade.escalated)));
        } else if summary.usd.is_none() && summary.requests > 0 {
            notes.push(format!("{name} has requests with no price; add `[prices]` to the policy."));
        } else if summary.estimated > 0 {
            notes.push(format!("{name}: {} requests have an estimated cost.", summary.estimated));
        }
    }
    if run.mode == Mode::Sync && !has_asked && !rows.is_empty() {
        let hint = "Does the agent read OPENAI_BASE_URL or ANTHROPIC_BASE_URL?";
        notes.push(format!("No model request came through. {hint}"));
    }
    notes.extend(verdict(figures));
    notes.extend(figures.unfinished.iter().map(|why| format!("Stopped: {why}.")));
    notes.push(format!("Spent {}. The rows are in {}", figures.spent.pretty(), sheet.display()));
    parts.push(notes.join("\n"));
    parts.join("\n\n")
}

fn accuracy_table(figures: &Accuracy) -> String {
    let money = |usd: Option<Usd>| usd.map_or(NOT_MEASURED.into(), Usd::pretty);
    let rows = figures.summaries.iter().map(|summary| {
        [
            summary.name.clone(),
            summary.alone.to_string(),
            summary.with_floor.as_ref().map(Rate::to_string).unwrap_or_default(),
            count(summary.failed),
            money(summary.usd_per_case()),
            money(summary.usd_per_thousand()),
            summary.median_ms.map_or(NOT_MEASURED.into(), |ms| format!("{:.2} s", ms as f64 / 1e3)),
        ]
    });
    let (each, thousand, time) = ("PER CASE", "PER 1,000", "MEDIAN TIME");
    if figures.floor.is_some() {
        let (alone, both) = ("ALONE (95% CI)", "WITH THE FLOOR");
        return table(["MODEL", alone, both, "FAILED", each, thousand, time], rows);
    }
    let rows = rows.map(|[name, alone, _, a, b, c, d]| [name, alone, a, b, c, d]);
    table(["MODEL", "RIGHT (95% CI)", "FAILED", each, thousand, time], rows)
}

fn usage_table(summaries: &[Summary]) -> String {
    let rows = summaries.iter().map(|summary| {
        let Summary { usage, refused_requests, refused_calls, .. } = summary;
        [
            summary.name.clone(),
            count(usage.input),
            count(usage.cache_read),
            count(usage.written()),
            count(usage.output),
            count(usage.reasoning),
            count(summary.requests),
            format!("{refused_requests} / {refused_calls}"),
            count(summary.approvals),
        ]
    });
    let heading = [
        "TOKENS",
        "INPUT",
        "CACHE READ",
        "CACHE WRITE",
        "OUTPUT",
        "REASONING",
        "REQUESTS",
        "REFUSED REQUESTS / CALLS",
        "APPROVALS",
    ];
    table(heading, rows)
}

fn failures(rows: &[Row]) -> Option<String> {
    let failed = rows.iter().filter_map(|row| Some((row, row.failure.as_ref()?)));
    let more = failed.clone().count().saturating_sub(MOST_FAILURES);
    let lines = failed.take(MOST_FAILURES).map(|(row, failure)| {
        let Row { id, combination, .. } = row;
        let is_named = *combination != Default::default();
        let under = if is_named { format!(" with {combination}") } else { String::new() };
        format!("Case {id} failed{under}: {}", visible::line(failure))
    });
    let more = (more > 0).then(|| format!("{} more failed.", count(more as u64)));
    lines.chain(more).reduce(|all, line| format!("{all}\n{line}"))
}

fn verdict(figures: &Accuracy) -> Option<String> {
    let target = format!("{}%", (figures.target * 10_000.0).round() / 100.0);
    let best = figures.headline().filter(|best| best.alone.of == figures.cases)?;
    let name = format!("{}{}", best.name, if best.uses_floor() { " with the floor" } else { "" });
    let Some(usd) = figures.choice().and_then(Summary::usd_per_thousand) else {
        return Some(match figures.is_reached() {
            true => format!("{name} reaches {target}, at a cost that was not measured."),
            false => format!("Nothing reaches {target}. The best is {name}: {}.", best.accuracy()),
        });
    };
    let doubt = match best.accuracy().interval().0 < figures.target {
        true => " Its interval starts below that; more cases would narrow it.",
        false => "",
    };
    Some(format!("Cheapest at {target} or better: {name}, at {} per 1,000.{doubt}", usd.pretty()))
}
