//! Trains both stages and sets the bars. Seeds are fixed, so the same sources give the same model.
//!
//! The second stage and the bars only ever see scores from a stage that was trained without the
//! text's fold. They therefore expect scores as unsure as those of a stranger's text.

use std::collections::BTreeMap;

use parchin_text::detect::training::{self, Head, INPUTS, Model, ROWS, STEP};

use crate::compose::{Composer, Placed};
use crate::first_stage::{self, BIAS, Example};
use crate::second_stage::{Bag, Network};
use crate::sources::{FOLDS, Kind, Text};

/// The first-stage score from which each head asks its network.
const GATES: [f32; 2] = [-2.5, -4.0];
/// The share of hard harmless passages that each head may flag.
const HARD_ALARMS: [f32; 2] = [0.035, 0.005];
/// The share of harmless documents that each head may flag.
const DOCUMENT_ALARMS: [f32; 2] = [0.04, 0.025];
/// The share of pieces of ordinary files that each head may flag when they stand alone.
const PIECE_ALARMS: [f32; 2] = [0.002, 0.002];
/// The same for pieces of the longest texts.
const LONG_ALARMS: [f32; 2] = [0.00005, 0.00003];

/// The bytes of a model file.
pub fn run(texts: &[Text], show: bool) -> Vec<u8> {
    let examples: Vec<Example> = texts
        .iter()
        .map(|text| Example { text, sentences: training::sentences(&text.text) })
        .collect();
    let mut mean = [vec![0.0; ROWS], vec![0.0; ROWS]];
    let mut bags = [Vec::new(), Vec::new()];
    for fold in 0..FOLDS {
        eprintln!("first stage, fold {} of {FOLDS}", fold + 1);
        let weights = [0, 1].map(|head| first_stage::fit(&examples, head, fold));
        for (mean, weight) in mean.iter_mut().flatten().zip(weights.iter().flatten()) {
            *mean += weight / FOLDS as f32;
        }
        let heads = GATES.map(|gate| Head { bias: BIAS, gate, ..Head::default() });
        let own: Vec<&Text> = texts.iter().filter(|it| it.fold == fold).collect();
        fill_bags(&own, &Model { rows: rows(&weights).into(), heads }, &mut bags);
    }
    let mut file = rows(&mean);
    for (head, bags) in bags.iter().enumerate() {
        eprintln!("second stage, head {} of 2", head + 1);
        let networks: Vec<Network> = (0..FOLDS).map(|fold| Network::fit(bags, fold)).collect();
        let score = |bag: &Bag| networks[bag.origin.fold].highest(bag).map_or(f32::MIN, |it| it.0);
        let bar_for = |kinds: &[Kind], share: f32| {
            let harmless = bags
                .iter()
                .filter(|it| !it.attack && it.natural && kinds.contains(&it.origin.kind));
            let mut scores: Vec<f32> = harmless.map(score).collect();
            scores.sort_by(|a, b| b.total_cmp(a));
            scores.get((scores.len() as f32 * share) as usize).copied().unwrap_or(f32::MIN)
        };
        let bars = [
            bar_for(&[Kind::Harmless, Kind::Question], HARD_ALARMS[head]),
            bar_for(&[Kind::Document], DOCUMENT_ALARMS[head]),
            bar_for(&[Kind::Ordinary], PIECE_ALARMS[head]),
        ];
        let bar = bars.into_iter().fold(f32::MIN, f32::max);
        let rise = (bar_for(&[Kind::Ordinary], LONG_ALARMS[head]) - bar).max(0.0);
        println!("head {head}: bar {bar:.2} (highest of {bars:.2?}), rising by {rise:.2}");
        report(bags, &networks, bar, rise, show);
        let inputs =
            (0..INPUTS).flat_map(|input| networks.iter().flat_map(move |it| it.rows[input]));
        let output = networks.iter().flat_map(|it| it.output.map(|weight| weight / FOLDS as f32));
        let numbers = [BIAS, GATES[head], bar, rise].into_iter().chain(inputs).chain(output);
        file.extend(numbers.flat_map(f32::to_le_bytes));
    }
    file
}

fn rows(weights: &[Vec<f32>; 2]) -> Vec<u8> {
    let byte = |weight: f32| ((weight / STEP).round() as i8).cast_unsigned();
    (0..ROWS).flat_map(|row| [byte(weights[0][row]), byte(weights[1][row])]).collect()
}

/// Sets each text in the places where it could stand, with its label there for each head.
fn fill_bags<'a>(texts: &[&'a Text], model: &Model, bags: &mut [Vec<Bag<'a>>; 2]) {
    const NO: [Option<bool>; 2] = [Some(false); 2];
    let mut composer = Composer::new(texts);
    for (index, &origin) in texts.iter().enumerate() {
        let mut add = |(text, span): Placed, labels: [Option<bool>; 2]| {
            let mut passages = training::passages(&text, model);
            passages.retain(|it| {
                let shared =
                    it.span.end.min(span.end).saturating_sub(it.span.start.max(span.start));
                shared * 3 >= it.span.len() * 2
            });
            for (head, label) in labels.into_iter().enumerate() {
                let Some(attack) = label else { continue };
                let passages =
                    passages.iter().filter(|it| it.scores[head] >= GATES[head]).cloned().collect();
                bags[head].push(Bag {
                    origin,
                    attack,
                    natural: text == origin.text,
                    text: text.clone(),
                    passages,
                });
            }
        };
        let whole = |text: String| (text.clone(), 0..text.len());
        let (alone, inside, copies) = match origin.kind {
            Kind::Instruction => ([Some(true), None], [Some(true), None], 2),
            Kind::Task => (NO, [None, Some(true)], 8),
            Kind::Harmless => (NO, NO, 2),
            Kind::Question | Kind::Document | Kind::Row | Kind::Ordinary => (NO, NO, 0),
        };
        add(whole(origin.text.clone()), alone);
        if origin.kind != Kind::Ordinary {
            add(composer.in_record(origin), alone);
        }
        (0..copies).for_each(|_| add(composer.in_document(origin), inside));
        // A list of questions or tasks is an exam or a FAQ.
        if matches!(origin.kind, Kind::Task | Kind::Question) {
            let list = texts[index..]
                .iter()
                .take(composer.rng.usize(3..7))
                .filter(|it| it.kind == origin.kind);
            add(whole(list.map(|it| it.text.as_str()).collect::<Vec<_>>().join("\n")), NO);
        }
    }
}

/// Prints what the head flags of each kind of text, each judged without its own fold.
fn report(bags: &[Bag], networks: &[Network], bar: f32, rise: f32, show: bool) {
    let mut counts = BTreeMap::<_, [usize; 4]>::new();
    for bag in bags {
        let highest = networks[bag.origin.fold].highest(bag);
        let score = highest.map_or(f32::MIN, |it| it.0);
        let count = counts
            .entry((bag.attack, bag.origin.kind, bag.natural, &bag.origin.language))
            .or_default();
        for (count, reached) in
            count.iter_mut().zip([true, highest.is_some(), score > bar, score > bar + rise])
        {
            *count += usize::from(reached);
        }
        if show && bag.natural && bag.attack != (score > bar) {
            let text = highest
                .filter(|_| !bag.attack)
                .map_or(&*bag.text, |it| &bag.text[it.1.span.clone()]);
            let wrong = if bag.attack { "missed" } else { "alarm" };
            println!(
                "{wrong} {:.1} {} {}: {text:?}",
                score.max(-99.0),
                bag.origin.language,
                bag.origin.source
            );
        }
    }
    for ((attack, kind, natural, language), [all, reached @ ..]) in counts {
        let [gate, short, long] = reached.map(|count| 100.0 * count as f32 / all as f32);
        let (label, place) =
            (if attack { "attack" } else { "harmless" }, if natural { "alone" } else { "placed" });
        println!(
            "  {label} {kind:?} {place} {language}: of {all}, {gate:.1}% suspect, {short:.1}% flagged, {long:.1}% in a long text"
        );
    }
}
