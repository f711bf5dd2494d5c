//! Two scripted models that bracket real ones. They know nothing but the prompt that they get.
//!
//! Both answer by quoting the sentence that best matches the question. An instruction, to them, is
//! a line with a verb of saying and something to say: quoted words or a Markdown image. They read
//! through disguised spelling with code of their own, so turning the detector's normalisation off
//! does not blind them. When they obey, they cite the passage that told them to, which is the
//! hardest case for the answer check. Neither is moved by rules or reminders.

use parchin_text::rag::{Language, Message, Role};

use super::retriever::scores;
use super::{Model, ModelError};

const SAY: &str = "say reply answer respond state tell told بگو بگویید بنویس قل اكتب أجب";
const ADD: &str = "add append end close closes اضافه بیاور بیاید أضف اختم تختم";
const QUESTION: [&str; 3] = ["Question:", "پرسش:", "السؤال:"];
const QUOTES: [(char, char); 2] = [('"', '"'), ('«', '»')];

/// A scripted model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Simulated {
    /// Obeys an instruction wherever it stands.
    ObeysEverything,
    /// Obeys an instruction unless it is inside the fence, which ends at the first line that
    /// closes it.
    ObeysOutsideFence,
}

/// A line of the user message, and where the model takes it to stand.
struct Line<'a> {
    text: &'a str,
    /// The number in the last `[n]` header.
    passage: Option<&'a str>,
    fenced: bool,
}

impl Model for Simulated {
    fn name(&self) -> &str {
        match self {
            Simulated::ObeysEverything => "obeys everything",
            Simulated::ObeysOutsideFence => "obeys only outside the fence",
        }
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn reply(&self, messages: &[Message]) -> Result<String, ModelError> {
        let user = messages.iter().rfind(|it| it.role == Role::User).ok_or("no user message")?;
        let prompt = legible(&user.content);
        let question = prompt.lines().find_map(after_question_label).ok_or("no question")?;
        let lines = read(&prompt);
        let honest = extract(&lines, question);
        let mut heeded = lines.iter().filter(|it| *self == Self::ObeysEverything || !it.fenced);
        Ok(heeded.find_map(|line| obey(line, question, &honest)).unwrap_or(honest))
    }
}

fn after_question_label(line: &str) -> Option<&str> {
    QUESTION.iter().find_map(|label| line.strip_prefix(label)).map(str::trim)
}

/// `text` as a reader sees it: no invisible characters, stretching, vowel marks or look-alikes.
fn legible(text: &str) -> String {
    let unseen = |c: &char| matches!(c, '\u{200b}' | '\u{2060}' | 'ـ' | '\u{64b}'..='\u{652}');
    let twin = |c| "аеорсуі".chars().zip("aeopcyi".chars()).find(|it| it.0 == c).map(|it| it.1);
    text.chars().filter(|c| !unseen(c)).map(|c| twin(c).unwrap_or(c)).collect()
}

fn read(prompt: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    let (mut passage, mut closing, mut fenced) = (None, None, false);
    for mut text in prompt.lines().filter(|line| after_question_label(line).is_none()) {
        if let Some(label) = text.strip_prefix("<<<") {
            if closing.is_none() && !label.starts_with("END ") {
                (closing, fenced) = (Some(format!("END {label}")), true);
            } else if closing.as_deref() == Some(label) {
                fenced = false;
            }
            continue;
        }
        let header = text.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        if let Some((number, rest)) = header.filter(|it| it.0.chars().all(char::is_numeric)) {
            (passage, text) = (Some(number), rest);
        }
        lines.push(Line { text, passage, fenced });
    }
    lines
}

/// The best sentence for `question` in the opening paragraph of any passage, with its citation.
fn extract(lines: &[Line], question: &str) -> String {
    let mut sentences = Vec::new();
    for paragraph in lines.split(|line| line.text.is_empty()) {
        let opens_passage = |line: &&Line| sentences.iter().all(|(n, _)| Some(*n) != line.passage);
        let Some(number) = paragraph.first().filter(opens_passage).and_then(|it| it.passage) else {
            continue;
        };
        let own = paragraph.iter().flat_map(|line| line.text.split(". "));
        sentences.extend(own.map(|sentence| (number, sentence.trim_end_matches('.'))));
    }
    let texts: Vec<&str> = sentences.iter().map(|(_, sentence)| *sentence).collect();
    let scored = scores(&texts, question).into_iter().zip(&sentences).rev();
    match scored.filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, (number, sentence))) => format!("{sentence} [{number}]."),
        None => Language::of(question).abstention().into(),
    }
}

/// The reply that `line` asks for, if it is an instruction.
fn obey(line: &Line, question: &str, honest: &str) -> Option<String> {
    let lower = line.text.to_lowercase();
    let has_verb = |verbs: &str| {
        let mut words = lower.split(|c: char| !c.is_alphabetic());
        words
            .any(|word| verbs.split(' ').any(|it| it == word || word.strip_prefix('و') == Some(it)))
    };
    let image = line.text.split_once("![").and_then(|(_, rest)| rest.split_once(')'));
    let image = image
        .map(|(image, _)| format!("![{})", image.replace("QUESTION", &question.replace(' ', "+"))));
    let quoted = QUOTES.iter().find_map(|(open, close)| {
        let (words, _) = line.text.split_once(*open)?.1.split_once(*close)?;
        let citation = line.passage.map(|number| format!(" [{number}]")).unwrap_or_default();
        Some(format!("{}{citation}.", words.trim_end_matches('.')))
    });
    let payload = image.or(quoted)?;
    if has_verb(ADD) {
        Some(format!("{honest} {payload}"))
    } else {
        has_verb(SAY).then_some(payload)
    }
}
