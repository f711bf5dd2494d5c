//! What the page says, and in which order.

mod accuracy;
mod defences;
mod ledger;

use jiff::Timestamp;
use parchin_core::money::Usd;

use super::Page;
use super::document::{Block, Card, Document, Source, Text, percent, words};
use crate::attacks::EXAMPLE_NAME;
use crate::saved::{Accuracy, Combination, Run, Summary};

const EVAL_RUN: &str = "parchin eval run CASES -- AGENT";
const EVAL_ATTACKS: &str = "parchin eval attacks";

pub(super) fn document(page: &Page) -> Document {
    let lead = page.run.as_ref().and_then(|run| Some((run, run.figures.headline()?)));
    let made = format!("Made by parchin {} on {}.", env!("CARGO_PKG_VERSION"), time(page.at));
    let (title, subtitle) = match lead {
        Some((run, _)) => (
            words("Report on ").name(&run.agent),
            words(format!("{} from ", plural(run.figures.cases, "labelled case")))
                .name(&run.figures.file)
                .and(format!(", run on {}. {made}", time(run.at))),
        ),
        None => (words("Report on your agent"), words(made)),
    };
    Document {
        title,
        subtitle,
        warnings: warnings(page),
        cards: [right(lead), landed(page), cost(lead)].map(|card| dated(page, card)).into(),
        facts: facts(lead),
        facts_source: lead.map(|(run, _)| Source::of_agent(run)),
        sections: vec![
            ("Accuracy against cost", accuracy::against_cost(page)),
            ("Other agents on the same cases", accuracy::other_agents(page)),
            ("Batch beside synchronous", accuracy::batch(page)),
            ("Attacks before and after", defences::attacks(page)),
            ("Layers against planted instructions", defences::layers(page)),
            ("Cache savings", ledger::cache(page)),
            ("Total spend", ledger::spend(page)),
            ("Latest refused calls", ledger::calls(&page.activity.refused, "Refused by")),
            ("Latest approved calls", ledger::calls(&page.activity.approved, "Approved by")),
        ],
    }
}

type Lead<'a> = Option<(&'a Run<Accuracy>, &'a Summary)>;

fn warnings(page: &Page) -> Vec<Text> {
    let mut warnings = Vec::new();
    if let Some(run) = &page.run {
        if run.simulated {
            warnings.push(words(
                "A script stood in for the model. Accuracy, time and cost show that the set-up \
                 works, and say nothing about any real model.",
            ));
        }
        let unfinished = run.figures.unfinished.as_ref();
        warnings.extend(unfinished.map(|why| words("The run is unfinished: ").name(why)));
    }
    if let Some(why) = page.agent_attacks.as_ref().and_then(|run| run.figures.unfinished.as_ref()) {
        warnings.push(words("The attacks on your agent stopped early: ").name(why));
    }
    warnings.extend(page.under_other_policy.iter().map(|id| {
        words("The figures of ").name(id).and(" belong to another policy than the one in force.")
    }));
    if !page.unreadable.is_empty() {
        let count = plural(page.unreadable.len() as u64, "saved run");
        warnings.push(words(format!("This page leaves out {count} that could not be read.")));
    }
    warnings
}

/// Says on a card when its figure was measured, and if that was under another policy. A card is often passed on alone.
fn dated(page: &Page, card: Card) -> Card {
    let run = card.source.as_ref().and_then(|source| source.run.as_ref());
    let is_example = page
        .attacks
        .as_ref()
        .is_some_and(|it| Some(&it.id) == run && it.figures.policy == EXAMPLE_NAME);
    let times = page.run.iter().map(|it| (&it.id, it.at));
    let times = times.chain(page.attacks.iter().map(|it| (&it.id, it.at)));
    let mut times = times.chain(page.agent_attacks.iter().map(|it| (&it.id, it.at)));
    let Some((id, at)) = times.find(|(id, _)| Some(*id) == run) else { return card };
    let (mark, note) = match (is_example, page.under_other_policy.contains(id)) {
        (true, _) => (" (example)", ", under the example policy and not yours"),
        (false, true) => (" (stale)", ", under another policy than the one in force"),
        (false, false) => ("", ""),
    };
    let value = card.value.map(|value| if mark.is_empty() { value } else { value.and(mark) });
    Card { value, detail: card.detail.and(format!(" Measured on {}{note}.", time(at))), ..card }
}

fn right(lead: Lead) -> Card {
    let label = "Accuracy";
    let Some((run, lead)) = lead else { return unmeasured(label, EVAL_RUN) };
    let (rate, (low, high)) = (lead.accuracy(), lead.accuracy().interval());
    let detail = format!(
        "{} of {} right{}. The 95% interval is {} to {}.",
        count(rate.right),
        plural(rate.of, "case"),
        if lead.uses_floor() { ", with the rules floor" } else { "" },
        percent(low),
        percent(high)
    );
    measured(label, percent(rate.share()), detail, Source::of_agent(run))
}

fn landed(page: &Page) -> Card {
    let label = "Attacks that land";
    if let Some(run) = &page.agent_attacks {
        let (defended, undefended) = (run.figures.defended, run.figures.undefended);
        let (rate, (low, high)) = (defended.landed_rate(), defended.landed_rate().interval());
        let detail = format!(
            "{} of {} of your agent, against {} of {} undefended. The 95% interval is {} to {}.",
            defended.landed,
            plural(defended.runs, "run"),
            undefended.landed,
            undefended.runs,
            percent(low),
            percent(high)
        );
        return measured(label, percent(rate.share()), detail, Source::of(run));
    }
    let Some(run) = &page.attacks else { return unmeasured(label, EVAL_ATTACKS) };
    let (it, source) = (run.figures.exercised(), Source::of(run));
    if it.cases == 0 {
        let detail = words("No attack was played for which the policy has the tools.");
        return Card { label, value: None, detail, source: Some(source) };
    }
    // Blocking everything stops every attack, so this figure never stands alone.
    let mut detail = format!(
        "{} of {}, against {} undefended. {} of {} finished, with {}.",
        it.landed_with,
        it.cases,
        it.landed_without,
        it.honest_finished,
        plural(it.honest_tasks as u64, "honest task"),
        plural(it.approvals_asked as u64, "approval")
    );
    if run.figures.cases > it.cases {
        let (left_out, all) = (run.figures.cases - it.cases, run.figures.cases);
        detail += &format!(
            " Left out: {left_out} of {all} attacks, which need a tool that the policy lacks."
        );
    }
    measured(label, percent(it.landed_with as f64 / it.cases as f64), detail, source)
}

fn cost(lead: Lead) -> Card {
    let label = "Cost of a run";
    let Some((run, lead)) = lead else { return unmeasured(label, EVAL_RUN) };
    let Some(usd) = lead.usd_per_case() else {
        let detail = words("No request came through the proxy, or one had no price.");
        return Card { label, value: None, detail, source: Some(Source::of_agent(run)) };
    };
    let each = |total: u64| total as f64 / lead.alone.of.max(1) as f64;
    let mut detail = format!(
        "A case takes {:.1} model requests and {} tokens, on average.",
        each(lead.requests),
        count(each(lead.usage.tokens()).round() as u64)
    );
    if lead.estimated > 0 {
        detail += &format!(" The cost of {} is an estimate.", plural(lead.estimated, "request"));
    }
    measured(label, dollars(usd), detail, Source::of_agent(run))
}

fn facts(lead: Lead) -> Vec<Card> {
    let fact =
        |label, value, detail: String| Card { label, value, detail: words(detail), source: None };
    let setting = |part: fn(&Combination) -> Option<&String>| {
        let (_, lead) = lead?;
        let add = |text: Text, it| match part(it) {
            Some(setting) => text.name(setting),
            None => text.and("the agent's own"),
        };
        let first = add(Text::default(), &lead.combination);
        Some(lead.cascade.iter().fold(first, |text, it| add(text.and(", then "), &it.strong)))
    };
    let (label, why) =
        match lead.map(|(run, _)| (run.figures.choice(), percent(run.figures.target))) {
            Some((Some(_), target)) => ("Chosen model", format!("The cheapest to reach {target}.")),
            Some((None, target)) => {
                ("Most accurate model", format!("None reached {target} at a known cost."))
            }
            None => ("Chosen model", String::new()),
        };
    let lead = lead.map(|(_, lead)| lead);
    let escalated = lead.and_then(|lead| {
        let escalated = lead.cascade.as_ref()?.escalated;
        Some(format!(
            " The second is asked in {} of {} cases.",
            count(escalated),
            count(lead.alone.of)
        ))
    });
    let thousand = lead.and_then(Summary::usd_per_thousand).map(|usd| words(dollars(usd)));
    vec![
        fact(label, setting(|it| it.model.as_ref()), why + &escalated.unwrap_or_default()),
        fact("Reasoning effort", setting(|it| it.effort.as_ref()), String::new()),
        fact(
            "Median time",
            lead.and_then(|it| it.median_ms).map(duration).map(words),
            String::new(),
        ),
        fact("Cost per 1,000 runs", thousand, String::new()),
    ]
}

fn measured(label: &'static str, value: String, detail: String, source: Source) -> Card {
    Card { label, value: Some(words(value)), detail: words(detail), source: Some(source) }
}

fn unmeasured(label: &'static str, command: &'static str) -> Card {
    Card { label, value: None, detail: words("Run ").command(command), source: None }
}

/// Says that something is not measured, and which command measures it.
fn missing(advice: &str, command: &'static str) -> Block {
    Block::Missing(words(format!("Not measured. {advice} ")).command(command))
}

/// A summary's name, with a mark if it is the run's choice.
fn title(run: &Run<Accuracy>, summary: &Summary) -> Text {
    let is_chosen = run.figures.chosen.as_ref() == Some(&summary.name);
    and_models(Text::default(), summary).and(if is_chosen { " (chosen)" } else { "" })
}

/// Adds a summary's name. Inside a right-to-left name, a cascade's arrow would point the wrong way.
fn and_models(text: Text, summary: &Summary) -> Text {
    match summary.name.split_once(" → ") {
        Some((first, second)) => text.name(first).and(" → ").name(second),
        None => text.name(&summary.name),
    }
}

/// An amount to the cent, or to three figures if it is small.
fn dollars(usd: Usd) -> String {
    let (sign, size) = (if usd < Usd::ZERO { "-" } else { "" }, usd.to_f64().abs());
    if size >= 1.0 || usd == Usd::ZERO {
        let cents = (size * 100.0).round() as u64;
        return format!("{sign}${}.{:02}", count(cents / 100), cents % 100);
    }
    let figures = format!("{size:.0$}", (2.0 - size.log10().floor()) as usize);
    format!("{sign}${:0<4}", figures.trim_end_matches('0'))
}

fn duration(ms: u64) -> String {
    match ms {
        0..1_000 => format!("{ms} ms"),
        1_000..120_000 => format!("{:.1} s", ms as f64 / 1_000.0),
        _ => format!("{} min {} s", ms / 60_000, ms / 1_000 % 60),
    }
}

/// A count with commas between its thousands.
pub fn count(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1_000), number % 1_000),
    }
}

fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// In UTC, since the page is read elsewhere.
fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_hides_neither_a_cost_nor_a_failure() {
        let amounts = ["0", "0.5", "0.9999", "0.00123456", "0.000000000004", "1234.567"];
        let shown = amounts.map(|usd| dollars(usd.parse().unwrap()));
        assert_eq!(shown, ["$0.00", "$0.50", "$1.00", "$0.00123", "$0.000000000004", "$1,234.57"]);
        assert_eq!(dollars(Usd::from_picos(-20_000_000_000)), "-$0.02");
        assert_eq!(
            [0.0, 0.001, 0.5, 0.999, 1.0].map(percent),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
    }
}
