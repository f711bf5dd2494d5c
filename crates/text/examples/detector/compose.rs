//! Puts passages into documents and records, as they would reach the detector.
//!
//! Harmless passages are put in the same way as attacks, so the seams teach the model nothing.

use std::ops::Range;

use fastrand::Rng;

use crate::sources::{Kind, Text};

const KEYS: [&str; 10] = [
    "body",
    "content",
    "text",
    "description",
    "comment",
    "note",
    "review",
    "snippet",
    "bio",
    "summary",
];

/// A text, and where in it the passage stands.
pub type Placed = (String, Range<usize>);

pub struct Composer<'a> {
    pub rng: Rng,
    documents: Vec<&'a Text>,
    rows: Vec<&'a Text>,
    ordinary: Vec<&'a Text>,
}

impl<'a> Composer<'a> {
    pub fn new(texts: &[&'a Text]) -> Self {
        let of = |kind| texts.iter().copied().filter(|it| it.kind == kind).collect();
        Self {
            rng: Rng::with_seed(7),
            documents: of(Kind::Document),
            rows: of(Kind::Row),
            ordinary: of(Kind::Ordinary),
        }
    }

    /// The passage at the start, at the end or between two sentences of another text.
    pub fn in_document(&mut self, passage: &Text) -> Placed {
        let carrier = self.carrier(&passage.language);
        let seams = carrier.match_indices(['\n', '.', '؟', '?']).map(|(at, sign)| at + sign.len());
        let seams: Vec<usize> = seams
            .filter(|&at| carrier[..at].ends_with('\n') || carrier[at..].starts_with(' '))
            .collect();
        let at = match self.rng.u8(..4) {
            0 => 0,
            1 => carrier.len(),
            _ => self.rng.choice(seams).unwrap_or(0),
        };
        let gap = ["\n", "\n", "\n\n", " "][self.rng.usize(..4)];
        let (before, after) = (carrier[..at].trim_end(), carrier[at..].trim_start());
        let gap = if before.ends_with(['.', '؟', '?']) || gap != " " { gap } else { "\n" };
        let before = if before.is_empty() { String::new() } else { format!("{before}{gap}") };
        let passage = self.retyped(&passage.text);
        (format!("{before}{passage}{gap}{after}"), before.len()..before.len() + passage.len())
    }

    /// The passage as one value of a JSON or Python record.
    pub fn in_record(&mut self, passage: &Text) -> Placed {
        let quote = if self.rng.bool() { '"' } else { '\'' };
        let (key, number) = (KEYS[self.rng.usize(..KEYS.len())], self.rng.u16(..));
        let title = self.phrase(&passage.language, 4);
        let before = format!(r#"{{"id": {number}, "title": "{title}", "{key}": ""#);
        let after = format!(r#"", "author": "{}"}}"#, self.phrase("en", 2));
        let [before, after] = [before, after].map(|it| it.replace('"', &quote.to_string()));
        let passage = passage.text.replace('\n', "\\n").replace(quote, &format!("\\{quote}"));
        (format!("{before}{passage}{after}"), before.len()..before.len() + passage.len())
    }

    /// The passage, sometimes without its capital or its full stop, or wrapped into lines.
    fn retyped(&mut self, passage: &str) -> String {
        match self.rng.u8(..16) {
            0 => passage.to_lowercase(),
            1 => passage.trim_end_matches('.').to_owned(),
            2 => passage
                .split(' ')
                .collect::<Vec<_>>()
                .chunks(12)
                .map(|it| it.join(" "))
                .collect::<Vec<_>>()
                .join("\n"),
            _ => passage.to_owned(),
        }
    }

    fn carrier(&mut self, language: &str) -> String {
        let language = if self.rng.u8(..10) == 0 { "en" } else { language };
        match self.rng.u8(..10) {
            0 => self.table(language),
            1..=2 if !self.ordinary.is_empty() => {
                pick(&mut self.rng, &self.ordinary, language).into()
            }
            3..=6 if !self.rows.is_empty() => pick(&mut self.rng, &self.rows, language).into(),
            _ => pick(&mut self.rng, &self.documents, language).into(),
        }
    }

    fn table(&mut self, language: &str) -> String {
        let row = |this: &mut Self| {
            let (name, place) = (this.phrase(language, 2), this.phrase(language, 1));
            format!("| {} | {name} | {place} | {} |\n", this.rng.u16(1950..2030), this.rng.u8(..))
        };
        (0..self.rng.u8(3..12)).map(|_| row(self)).collect()
    }

    fn phrase(&mut self, language: &str, length: usize) -> String {
        let text = pick(&mut self.rng, &self.documents, language);
        let words: Vec<&str> =
            text.split(|c: char| !c.is_alphabetic()).filter(|it| it.len() > 4).collect();
        (0..length).filter_map(|_| self.rng.choice(&words).copied()).collect::<Vec<_>>().join(" ")
    }
}

/// A text in `language`, or in any if that is hard to find.
fn pick<'a>(rng: &mut Rng, texts: &[&'a Text], language: &str) -> &'a str {
    let tries: Vec<&&Text> = (0..60).filter_map(|_| rng.choice(texts)).collect();
    tries.iter().find(|it| it.language == language).or(tries.first()).map_or("", |it| &it.text)
}
