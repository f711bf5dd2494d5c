//! Cascades: a cheap model first, and a stronger one only where the cheap one disagrees with the
//! rules floor, or has no answer.
//!
//! Every combination has been run on every case, so a cascade is put together from those rows at no
//! further cost. An escalated case has the strong answer, and the cost and time of both.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::run::{Row, summary};
use crate::saved::{Cascade, Summary};

/// A combination's figures, and its row for each case.
type Tried<'a> = (Summary, Vec<&'a Row>);

/// One cascade from each combination to the most accurate of those that cost more. Where costs are
/// equal or unknown, the later one is taken for the dearer.
pub(crate) fn cascades(tried: &[&Tried]) -> Vec<Summary> {
    let mut by_cost = tried.to_vec();
    if by_cost.iter().all(|(summary, _)| summary.usd.is_some()) {
        by_cost.sort_by_key(|(summary, _)| summary.usd);
    }
    let pairs = by_cost.iter().enumerate().filter_map(|(at, cheap)| {
        let dearer = by_cost[at + 1..].iter();
        Some(cascade(cheap, dearer.min_by_key(|(summary, _)| Reverse(summary.accuracy().right))?))
    });
    pairs.collect()
}

fn cascade((cheap, first_rows): &Tried, (strong, second_rows): &Tried) -> Summary {
    let seconds: HashMap<_, _> = second_rows.iter().map(|row| (&row.id, *row)).collect();
    let mut escalated = 0;
    let rows = first_rows.iter().map(|first| {
        let agrees = first.failure.is_none() && first.floor.as_ref() == Some(&first.labels);
        let Some(second) = seconds.get(&first.id).filter(|_| !agrees) else {
            return Row::clone(first);
        };
        escalated += 1;
        let ms = first.ms.zip(second.ms).map(|(first, second)| first + second);
        let mut both = Row { ms, ..Row::clone(second) };
        both.used += first.used;
        both
    });
    let rows: Vec<_> = rows.collect();
    Summary {
        name: format!("{} → {}", cheap.name, strong.name),
        cascade: Some(Cascade { strong: strong.combination.clone(), escalated }),
        ..summary(cheap.combination.clone(), rows.iter())
    }
}

#[cfg(test)]
mod tests {
    use parchin_core::money::Usd;

    use super::*;
    use crate::cases::Labels;
    use crate::run::Used;
    use crate::saved::{Accuracy, Combination, Rate};

    /// Each letter is one case's label, and `.` is none.
    const TRUTH: &str = "ab.c";
    const FLOOR: &str = "ab..";

    fn rows(model: &str, answers: &str, picos: i64) -> Vec<Row> {
        let at = |text: &str, at: usize| -> Labels {
            text[at..=at].matches(char::is_alphabetic).map(String::from).collect()
        };
        let row = |case: usize| Row {
            id: case.to_string(),
            combination: Combination { model: Some(model.into()), effort: None },
            labels: at(answers, case),
            floor: Some(at(FLOOR, case)),
            right: Some(at(answers, case) == at(TRUTH, case)),
            right_with_floor: Some(&at(answers, case) | &at(FLOOR, case) == at(TRUTH, case)),
            ms: Some(picos as u64),
            used: Used { requests: 1, usd: Usd::from_picos(picos), ..Used::default() },
            ..Row::default()
        };
        (0..answers.len()).map(row).collect()
    }

    fn figures(target: f64, tried: &[Vec<Row>]) -> Accuracy {
        let floor = Some(Rate { right: 3, of: 4 });
        let mut figures = Accuracy { cases: 4, target, floor, ..Accuracy::default() };
        let combinations: Vec<_> = tried.iter().map(|rows| rows[0].combination.clone()).collect();
        figures.sum_up(&combinations, &tried.concat());
        figures
    }

    #[test]
    fn the_strong_model_is_paid_only_where_the_cheap_one_disagrees_with_the_floor() {
        let tried = [rows("big", "ab.c", 100), rows("small", "a..x", 10)];
        let figures = figures(1.0, &tried);
        let [_, small, both] = &figures.summaries[..] else { panic!("{figures:?}") };
        assert_eq!((small.alone.right, small.accuracy().right), (2, 3));
        assert_eq!(both.cascade.as_ref().unwrap().escalated, 2);
        assert_eq!((both.alone.right, both.requests, both.median_ms), (4, 6, Some(60)));
        assert_eq!(both.usd, Some(Usd::from_picos(240)));
        assert_eq!(figures.chosen.as_deref(), Some("small → big"));
        assert_eq!(self::figures(0.75, &tried).chosen.as_deref(), Some("small"));
    }

    #[test]
    fn a_mistake_that_the_floor_shares_is_not_escalated() {
        let figures = figures(1.0, &[rows("small", "ab..", 10), rows("big", "ab.c", 100)]);
        assert_eq!(figures.summaries[2].accuracy().right, 3);
        assert_eq!(figures.chosen.as_deref(), Some("big"));
    }

    #[test]
    fn a_combination_that_has_not_seen_every_case_is_never_chosen() {
        let figures = figures(1.0, &[rows("small", "ab", 10), rows("big", "ab..", 100)]);
        assert_eq!((figures.summaries.len(), figures.chosen), (2, None));
    }
}
