//! BM25 over folded words: a plain retriever, the same with the guard on or off.

use std::collections::BTreeSet;

use parchin_text::normalise::fold;
use parchin_text::rag::Candidate;

const K1: f64 = 1.2;
const B: f64 = 0.75;

/// All of `documents`, the best match for `question` first.
pub(super) fn rank<'a>(documents: &'a [Candidate], question: &str) -> Vec<&'a Candidate> {
    let texts: Vec<&str> = documents.iter().map(|document| document.text.as_str()).collect();
    let mut scored: Vec<_> = scores(&texts, question).into_iter().zip(documents).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, document)| document).collect()
}

/// How well each of `texts` matches `question`.
pub(super) fn scores(texts: &[&str], question: &str) -> Vec<f64> {
    let texts: Vec<Vec<String>> = texts.iter().map(|text| stems(text)).collect();
    let count = texts.len() as f64;
    let mean_length = texts.iter().map(Vec::len).sum::<usize>().max(1) as f64 / count;
    let mut scores = vec![0.0; texts.len()];
    for term in stems(question).into_iter().collect::<BTreeSet<_>>() {
        let holders = texts.iter().filter(|text| text.contains(&term)).count() as f64;
        let rarity = (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln();
        for (text, score) in texts.iter().zip(&mut scores) {
            let hits = text.iter().filter(|stem| **stem == term).count() as f64;
            let length = 1.0 - B + B * text.len() as f64 / mean_length;
            *score += rarity * hits * (K1 + 1.0) / (hits + K1 * length);
        }
    }
    scores
}

pub(super) fn words(text: &str) -> Vec<String> {
    let folded = fold(text);
    let words = folded.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}

/// The first five letters of each word of three or more, without the Arabic article.
fn stems(text: &str) -> Vec<String> {
    let words = words(text);
    let bare = words.iter().map(|word| word.strip_prefix("ال").unwrap_or(word));
    bare.filter(|word| word.chars().count() >= 3).map(|it| it.chars().take(5).collect()).collect()
}
