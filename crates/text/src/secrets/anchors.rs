//! The short strings near which a secret may stand, and finding the next of them.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::{apart, assignment, token};

/// Building the automaton takes as long as searching this much without it. A hook searches less.
const WORTH_BUILDING: usize = 4_096;

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Prefix(&'static token::Shape),
    Name,
    Phrase,
    ShortOption,
    Label,
    UserOption,
    Bearer,
    Url,
    MysqlAddress,
    OracleAddress,
    Jwt,
    KeyMarker,
    EncodedKey,
}

static ANCHORS: LazyLock<Vec<(&str, Anchor)>> = LazyLock::new(|| {
    let shapes = token::SHAPES.iter().map(|shape| (shape.prefix, Anchor::Prefix(shape)));
    let names = assignment::NAME_ANCHORS.iter().map(|name| (*name, Anchor::Name));
    let labels = apart::LABELS.iter().map(|label| (*label, Anchor::Label));
    let options = apart::USER_OPTIONS.iter().map(|option| (*option, Anchor::UserOption));
    let others = [
        ("identified by", Anchor::Phrase),
        (" -p", Anchor::ShortOption),
        (" -a ", Anchor::ShortOption),
        ("bearer ", Anchor::Bearer),
        ("://", Anchor::Url),
        ("@tcp(", Anchor::MysqlAddress),
        ("@unix(", Anchor::MysqlAddress),
        ("jdbc:oracle:", Anchor::OracleAddress),
        ("eyJ", Anchor::Jwt),
        ("PRIVATE KEY", Anchor::KeyMarker),
        ("LS0tLS1CRUdJTi", Anchor::EncodedKey),
    ];
    shapes.chain(names).chain(labels).chain(options).chain(others).collect()
});

static AUTOMATON: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::DFA))
        .prefilter(false)
        .build(ANCHORS.iter().map(|(text, _)| text))
        .expect("a hundred short anchors fit an automaton")
});

/// The first anchor from the byte `from` on, in any ASCII case. Of those that start there, the longest.
pub(super) fn next(text: &str, from: usize) -> Option<(Range<usize>, Anchor)> {
    static SEARCHED: AtomicUsize = AtomicUsize::new(0);
    let is_early = LazyLock::get(&AUTOMATON).is_none()
        && SEARCHED.fetch_add(text.len(), Relaxed) + text.len() < WORTH_BUILDING;
    let found = if is_early { by_trying_each(text, from) } else { by_automaton(text, from) };
    found.map(|(span, index)| (span, ANCHORS[index].1))
}

fn by_automaton(text: &str, from: usize) -> Option<(Range<usize>, usize)> {
    let hit = AUTOMATON.find(Input::new(text).range(from..))?;
    Some((hit.range(), hit.pattern().as_usize()))
}

fn by_trying_each(text: &str, from: usize) -> Option<(Range<usize>, usize)> {
    (from..text.len()).find_map(|start| {
        let spans = ANCHORS.iter().enumerate().filter_map(|(index, (anchor, _))| {
            let span = start..start + anchor.len();
            let here = text.as_bytes().get(span.clone())?;
            here.eq_ignore_ascii_case(anchor.as_bytes()).then_some((span, index))
        });
        spans.min_by_key(|(span, _)| Reverse(span.end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_searches_find_the_same() {
        let all = ANCHORS.iter().map(|(anchor, _)| *anchor);
        let text =
            all.clone().collect::<Vec<_>>().join(" é") + &all.collect::<String>().to_uppercase();
        for from in 0..=text.len() {
            assert_eq!(by_trying_each(&text, from), by_automaton(&text, from), "{from}");
        }
    }
}
