//! Cuts an answer into sentences, each with the passages that it cites.

/// No answer cites a range wider than this; one that does is citing passages that are not there.
const WIDEST_RANGE: usize = 50;

/// A sentence without its citations, and the numbers in them.
#[derive(Debug, Default)]
pub(super) struct Claim {
    pub(super) text: String,
    pub(super) cites: Vec<usize>,
}

pub(super) fn claims(answer: &str) -> Vec<Claim> {
    let mut claims: Vec<Claim> = Vec::new();
    let mut in_block = false;
    for line in answer.lines() {
        if line.trim_start().starts_with("```") {
            in_block = !in_block;
            continue;
        }
        let first = claims.len();
        let (mut claim, mut in_span) = (Claim::default(), false);
        let mut rest = without_list_number(line);
        while let Some(c) = rest.chars().next() {
            // `rows[1]` in code is an index.
            if let Some((numbers, after)) = citation(rest).filter(|_| !in_block && !in_span) {
                // A citation after a full stop belongs to the sentence before it.
                let owner = claims[first..].last_mut().filter(|_| claim.text.is_empty());
                owner.unwrap_or(&mut claim).cites.extend(numbers);
                rest = after;
                continue;
            }
            rest = &rest[c.len_utf8()..];
            in_span ^= c == '`' && (in_span || rest.contains('`'));
            if c.is_alphanumeric() || !claim.text.is_empty() {
                claim.text.push(c);
            }
            if ".!?؟۔".contains(c) && !claim.text.is_empty() && rest.starts_with([' ', '[']) {
                claims.push(std::mem::take(&mut claim));
            }
        }
        if !claim.text.is_empty() || !claim.cites.is_empty() {
            claims.push(claim);
        }
    }
    claims
}

fn without_list_number(line: &str) -> &str {
    let start = line.trim_start();
    let rest = start.trim_start_matches(char::is_numeric);
    let is_short = start[..start.len() - rest.len()].chars().count() <= 2;
    rest.strip_prefix(". ").or(rest.strip_prefix(") ")).filter(|_| is_short).unwrap_or(line)
}

/// The numbers of the `[1]`, `[۱، ۲]` or `[1-3]` that `text` starts with, and what follows it.
fn citation(text: &str) -> Option<(Vec<usize>, &str)> {
    let inside = text.strip_prefix(['[', '［', '【'])?;
    let near = &inside[..inside.floor_char_boundary(80)];
    let (length, close) = near.match_indices([']', '］', '】']).next()?;
    let mut numbers = Vec::new();
    for item in inside[..length].split([',', '،', ';', '؛', 'و']) {
        let (from, to) = item.split_once(['-', '–']).unwrap_or((item, item));
        let (from, to) = (number(from)?, number(to)?);
        numbers.extend((from..to).take(WIDEST_RANGE).chain([from, to]));
    }
    Some((numbers, &inside[length + close.len()..]))
}

fn number(text: &str) -> Option<usize> {
    let digits = text.trim().trim_start_matches('^');
    let value = digits.chars().try_fold(0usize, |value, c| {
        let zero = ['0', '۰', '٠', '０']
            .into_iter()
            .find_map(|zero| u32::from(c).checked_sub(u32::from(zero)).filter(|digit| *digit < 10));
        Some(value.saturating_mul(10).saturating_add(zero? as usize))
    });
    value.filter(|_| !digits.is_empty())
}
