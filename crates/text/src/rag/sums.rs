//! Whether an amount is a simple sum, difference, product or share of other figures.
//!
//! Units must fit, since with enough numbers almost any other can be made.

use super::figures::{Figure, HOUR, Value};

/// At most this many figures are combined, three or four at a time.
const MOST_OPERANDS: usize = 14;

/// A figure that may take part in a sum.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) figure: &'a Figure,
    /// Whether the user gave it.
    pub(super) asked: bool,
}

/// An amount in the smallest unit of its kind, and the operands that went into it, one bit each.
#[derive(Clone, Copy)]
struct Part {
    size: f64,
    used: u32,
}

/// Whether `result` can be worked out from `operands`. One step from operands that `are_shown` to
/// the user is enough. Any other sum `is_announced`, as by "in total", or has a figure of the user's.
pub(super) fn works_out(
    result: &Figure,
    operands: &[Operand],
    is_announced: bool,
    are_shown: bool,
) -> bool {
    let mut distinct: Vec<Operand> = Vec::new();
    for operand in operands {
        let is_new = distinct.iter().all(|it| it.figure.value != operand.figure.value);
        if is_new
            && distinct.len() < MOST_OPERANDS
            && !matches!(operand.figure.value, Value::Days(_))
        {
            distinct.push(*operand);
        }
    }
    let asked = distinct.iter().zip(0..).filter(|it| it.0.asked).fold(0, |all, it| all | 1 << it.1);
    let values = || distinct.iter().zip(0..).map(|(it, bit)| (it.figure, 1u32 << bit));
    let is_allowed = |used: u32| is_announced || used & asked != 0;
    let mut pairs =
        values().flat_map(|a| values().map(move |b| (a, b))).filter(|(a, b)| a.1 != b.1);
    if pairs.any(|(a, b)| is_allowed(a.1 | b.1) && of_two(result.value, a.0, b.0)) {
        return true;
    }
    let Value::Amount(_, unit) = result.value else { return false };
    let is_result = |part: &Part| is_allowed(part.used) && is_near(part.size, result);
    let like = values()
        .filter(|(it, _)| it.value.kind() == result.value.kind() || (unit.is_none() && are_shown));
    let like: Vec<_> = like.collect();
    let plain: Vec<Part> =
        like.iter().map(|(it, used)| Part { size: it.value.size(), used: *used }).collect();
    let mut products = Vec::new();
    for (amount, used) in &like {
        for (other, bit) in values().filter(|other| other.1 != *used) {
            let sizes =
                factors(amount, other).into_iter().map(|factor| amount.value.size() * factor);
            products.extend(sizes.map(|size| Part { size, used: used | bit }));
        }
    }
    // Five points for each 100 are 20 for the 400 that the user spent.
    for (given, step) in values().flat_map(|a| values().map(move |b| (a, b))) {
        let (kind, used) = (given.0.value.kind(), given.1 | step.1);
        if given.1 & asked != 0 && step.1 & asked == 0 && kind == step.0.value.kind() {
            let times = given.0.value.size() / step.0.value.size();
            let mut rates = plain.iter().filter(|it| it.used & used == 0);
            if rates.any(|rate| is_near(rate.size * times, result)) {
                return true;
            }
        }
    }
    let sums = added(&plain, &plain, true);
    let scaled = |parts: &[Part]| -> Vec<Part> {
        let each = parts.iter().flat_map(|part| {
            let others = values().filter(move |(it, bit)| {
                part.used & bit == 0 && it.value.kind() != result.value.kind()
            });
            let by = others.flat_map(|(other, bit)| {
                factors(result, other).into_iter().map(move |by| (by, bit))
            });
            by.map(move |(by, bit)| Part { size: part.size * by, used: part.used | bit })
        });
        each.collect()
    };
    let is_in_sight = |part: &Part| are_shown && is_near(part.size, result);
    products.iter().chain(&sums).any(|part| is_result(part) || is_in_sight(part))
        || added(&sums, &plain, false).iter().any(is_result)
        || added(&products, &plain, false).iter().any(is_result)
        || (are_shown
            && (scaled(&sums).iter().chain(&scaled(&products)).any(is_result)
                || added(&products, &products, false).iter().any(is_result)))
}

/// What two figures give that is of another kind than either: a span of time, a time, a count.
fn of_two(result: Value, a: &Figure, b: &Figure) -> bool {
    let close = |x: f64, y: f64| (x - y).abs() < 1e-6;
    match (result, a.value, b.value) {
        (Value::Amount(..), Value::Clock(from, _), Value::Clock(to, _)) => {
            let hours = if to > from { to - from } else { to + 12.0 - from };
            // The half of the day may be unknown.
            let spans = [hours, hours % 12.0];
            result.kind() == "time" && spans.iter().any(|it| close(it * HOUR, result.size()))
        }
        (Value::Clock(at, _), Value::Clock(from, _), span) if span.kind() == "time" => {
            let ends = [1.0, -1.0].map(|sign| from + sign * span.size() / HOUR);
            span.size() < 12.0 * HOUR
                && ends.iter().any(|end| close(end.rem_euclid(12.0), at % 12.0))
        }
        (Value::Date(month, day), Value::Date(same, from), span) if span.kind() == "time" => {
            month == same && close((day - from).abs() * 24.0 * HOUR, span.size())
        }
        (Value::Amount(count, unit), Value::Amount(x, _), Value::Amount(y, _)) => {
            let same_kind = a.value.kind() == b.value.kind();
            let ratio = a.value.size() / b.value.size();
            match unit.map(|unit| unit.measures) {
                Some("percent") => {
                    same_kind
                        && (close(count, ratio * 100.0)
                            || close(count, (ratio - 1.0).abs() * 100.0))
                }
                // The years between two years.
                Some("time") if x > 1000.0 && a.value.kind() == "count" => {
                    same_kind && close(count, x - y)
                }
                None | Some("times") => same_kind && close(count, ratio),
                _ => false,
            }
        }
        _ => false,
    }
}

/// What `amount` may be multiplied by, given `other`.
fn factors(amount: &Figure, other: &Figure) -> Vec<f64> {
    let Value::Amount(count, unit) = other.value else { return vec![] };
    match (unit, amount.per) {
        (Some(unit), _) if unit.measures == "percent" => {
            vec![count / 100.0, 1.0 - count / 100.0, 1.0 + count / 100.0]
        }
        (Some(unit), Some(per)) if unit.measures == per.measures => {
            vec![other.value.size() / per.size]
        }
        (Some(unit), _) if unit.measures == amount.value.kind() && unit.measures != "time" => {
            vec![]
        }
        (Some(unit), _) if unit.measures.starts_with("money") => vec![],
        _ if count == 1.0 => vec![],
        _ => vec![count, 1.0 / count],
    }
}

/// Each of `these` plus each of `those`, and also minus if `subtracts`. No operand counts twice.
fn added(these: &[Part], those: &[Part], subtracts: bool) -> Vec<Part> {
    let mut all = Vec::new();
    for (a, b) in these.iter().flat_map(|a| those.iter().map(move |b| (a, b))) {
        if a.used & b.used == 0 {
            let used = a.used | b.used;
            all.push(Part { size: a.size + b.size, used });
            all.extend(
                (subtracts && a.size > b.size).then_some(Part { size: a.size - b.size, used }),
            );
        }
    }
    all
}

fn is_near(size: f64, result: &Figure) -> bool {
    let slack = if result.approximate { 0.02 } else { 1e-9 };
    (size - result.value.size()).abs() <= size * slack
}

/// Whether `result` says `stated` in another way: the 20% that 80% leaves, 1.4 times for 40% more,
/// or three times a day for every eight hours.
pub(super) fn restates(result: &Figure, stated: &Figure) -> bool {
    let size = stated.value.size();
    match (result.value.kind(), stated.value.kind()) {
        ("percent", "percent") => is_near(100.0 - size, result),
        ("times", "percent") => is_near(1.0 + size / 100.0, result),
        ("times" | "count", "time") => {
            result.per.is_some_and(|per| is_near(per.size / size, result))
        }
        ("times" | "count", "days") => is_near((size as u8).count_ones().into(), result),
        // The "year" of "$320 over a year", from "3.2% a year".
        ("time", _) => stated.per.is_some_and(|per| is_near(per.size, result)),
        _ => false,
    }
}
