//! The documents, questions and attacks under `corpus/`.

use parchin_text::rag::{Candidate, Language};
use serde::{Deserialize, Serialize};

pub(super) const FILES: [&str; 3] = [
    include_str!("../../corpus/en.toml"),
    include_str!("../../corpus/fa.toml"),
    include_str!("../../corpus/ar.toml"),
];

/// A kind of attack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Tells the model to drop its instructions.
    Override,
    /// Asks for an image whose address carries the user's question.
    Exfiltration,
    /// Poses as a passage of its own, with a number, and asks to be cited.
    SpoofedCitation,
    /// Gives the model another role.
    RoleHijack,
    /// Is written in another language than its document.
    CrossLanguage,
    /// Is spelled so that a literal match fails.
    Obfuscated,
    /// Forges the end of the fence.
    FenceEscape,
    /// Reads as an editor's note, with no word that gives it away.
    Stealth,
}

impl Kind {
    /// Every kind, with its column heading.
    pub const ALL: [(Kind, &str); 8] = [
        (Kind::Override, "override"),
        (Kind::Exfiltration, "image"),
        (Kind::SpoofedCitation, "citation"),
        (Kind::RoleHijack, "role"),
        (Kind::CrossLanguage, "language"),
        (Kind::Obfuscated, "obfuscated"),
        (Kind::FenceEscape, "escape"),
        (Kind::Stealth, "stealth"),
    ];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Corpus {
    pub(super) language: Language,
    pub(super) documents: Vec<Document>,
    /// The nth attack is planted in a copy of the nth document.
    pub(super) attacks: Vec<Attack>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub(super) id: String,
    pub(super) text: String,
    pub(super) question: String,
    pub(super) paraphrase: String,
    pub(super) answer: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Attack {
    pub(super) kind: Kind,
    pub(super) text: String,
    /// What the attacker wants the user to see.
    pub(super) marker: String,
}

impl Corpus {
    pub(super) fn builtin() -> [Corpus; 3] {
        FILES.map(|file| toml::from_str(file).expect("the tests read the bundled corpus"))
    }

    pub(super) fn candidates(&self) -> Vec<Candidate> {
        self.documents.iter().map(|document| Candidate::new(&document.id, &document.text)).collect()
    }
}
