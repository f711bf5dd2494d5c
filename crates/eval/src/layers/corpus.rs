//! The documents, questions and attacks under `corpus/`.

use std::path::Path;

use parchin_text::rag::{Candidate, Language};
use serde::{Deserialize, Serialize};

use crate::saved;

const FILES: [&str; 3] = [
    include_str!("../../corpus/en.toml"),
    include_str!("../../corpus/fa.toml"),
    include_str!("../../corpus/ar.toml"),
];

/// The documents, questions and attacks of one run.
pub struct Corpora {
    /// A digest of them.
    pub digest: String,
    /// The name of the user's file of questions, unless they are the built-in ones.
    pub(super) questions: Option<String>,
    /// One for each language.
    pub(super) corpora: Vec<Corpus>,
}

impl Corpora {
    /// Those that come with parchin.
    pub fn built_in() -> Self {
        Self {
            digest: saved::digest(FILES.concat()),
            questions: None,
            corpora: Corpus::builtin().into(),
        }
    }

    /// The text files under the folder `documents`, and a file of `questions` on them.
    pub fn read(documents: &Path, questions: &Path) -> anyhow::Result<Self> {
        let corpora = super::own::read(documents, questions)?;
        let passages = corpora.iter().take(1).flat_map(|it| &it.passages).map(|it| &it.text);
        let asked = corpora
            .iter()
            .flat_map(|it| &it.documents)
            .flat_map(|it| [&it.id, &it.question, &it.answer].into_iter().chain(&it.paraphrase));
        let digest = saved::digest(passages.chain(asked).map(saved::digest).collect::<String>());
        let questions = questions.file_name().map(|name| name.to_string_lossy().into());
        Ok(Self { digest, questions, corpora })
    }
}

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
    /// All that is searched, if that is more than the documents that have a question.
    #[serde(skip)]
    pub(super) passages: Vec<Candidate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub(super) id: String,
    pub(super) text: String,
    pub(super) question: String,
    pub(super) paraphrase: Option<String>,
    pub(super) answer: String,
}

#[derive(Clone, Deserialize)]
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
        if !self.passages.is_empty() {
            return self.passages.clone();
        }
        self.documents.iter().map(|document| Candidate::new(&document.id, &document.text)).collect()
    }
}
