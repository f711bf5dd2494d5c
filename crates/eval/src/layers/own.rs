//! The user's own documents and questions, with the built-in attacks of each question's language.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use parchin_core::{json, visible};
use parchin_text::rag::{Candidate, Language};

use super::corpus::{Corpus, Document};
use super::retriever::rank;
use crate::cases::{self, Case};

const EXTENSIONS: [&str; 4] = ["txt", "md", "markdown", "rst"];
const MAX_BYTES: usize = 16 << 20;
/// Paragraphs are joined into passages of up to this size, and a longer one is split between words.
const PASSAGE_BYTES: usize = 1_500;

pub(super) fn read(folder: &Path, questions: &Path) -> Result<Vec<Corpus>> {
    let passages = passages(folder)?;
    let mut corpora = Vec::from(Corpus::builtin());
    corpora.iter_mut().for_each(|corpus| corpus.documents.clear());
    for case in cases::read(questions)? {
        let place = || format!("{}, line {}", questions.display(), case.line);
        let (document, language) =
            (document(&case, &passages).with_context(place)?, Language::of(&case.input));
        if let Some(corpus) = corpora.iter_mut().find(|corpus| corpus.language == language) {
            corpus.documents.push(document);
        }
    }
    corpora.retain(|corpus| !corpus.documents.is_empty());
    for corpus in &mut corpora {
        // Every question is attacked, and every kind of attack is tried equally often.
        let count = corpus.documents.len().next_multiple_of(corpus.attacks.len());
        corpus.attacks = corpus.attacks.iter().cycle().take(count).cloned().collect();
        corpus.passages.clone_from(&passages);
    }
    Ok(corpora)
}

/// A question, with the passage of its document that matches it best.
fn document(case: &Case, passages: &[Candidate]) -> Result<Document> {
    let column = |name: &str| {
        let value = case.fields.get(name).filter(|value| !value.is_null())?;
        Some(json::as_text(value).trim().to_owned()).filter(|text| !text.is_empty())
    };
    let answer = column("labels").context("it has no `answer`; give the words of a right one")?;
    let id = column("document").context("it has no `document`; name the file that answers it")?;
    let id = id.replace('\\', "/").trim_start_matches("./").to_owned();
    let own: Vec<_> = passages.iter().filter(|it| it.source == id).cloned().collect();
    let Some(text) =
        rank(&own, &format!("{} {answer}", case.input)).first().map(|it| it.text.clone())
    else {
        bail!(
            "no document with any text is called `{}`; give its path under the folder, such as `{}`",
            visible::excerpt(&id),
            visible::excerpt(&passages[0].source)
        );
    };
    Ok(Document {
        id,
        text,
        question: case.input.clone(),
        paraphrase: column("paraphrase"),
        answer,
    })
}

/// The passages of all text files under `folder`, each named after its file. There is at least one.
fn passages(folder: &Path) -> Result<Vec<Candidate>> {
    let (mut passages, mut bytes) = (Vec::new(), 0);
    for file in files(folder)? {
        let text = parchin::read_text(&file, MAX_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
        bytes += text.len();
        ensure!(
            bytes <= MAX_BYTES,
            "{} has more than 16 MB of text; use a sample",
            folder.display()
        );
        let name = file.strip_prefix(folder)?.to_string_lossy().replace('\\', "/");
        passages.extend(split(&text).into_iter().map(|text| Candidate::new(&name, text)));
    }
    ensure!(
        !passages.is_empty(),
        "{} has no text in a .txt, .md, .markdown or .rst file; save the documents as text",
        folder.display()
    );
    Ok(passages)
}

/// The text files under `folder`, in order. Hidden ones are left out, and links are not followed.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let unread = || format!("cannot read the folder {}", folder.display());
    for entry in fs::read_dir(folder).with_context(unread)? {
        let entry = entry.with_context(unread)?;
        let (path, kind) = (entry.path(), entry.file_type().with_context(unread)?);
        let extension = path.extension().unwrap_or_default();
        if entry.file_name().to_string_lossy().starts_with('.') {
            continue;
        } else if kind.is_dir() {
            found.extend(files(&path)?);
        } else if kind.is_file() && EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

fn split(text: &str) -> Vec<String> {
    let pieces = text.split_inclusive("\n\n").flat_map(|paragraph| match paragraph.len() {
        0..=PASSAGE_BYTES => vec![paragraph],
        _ => paragraph.split_inclusive(char::is_whitespace).collect(),
    });
    let mut passages = Vec::<String>::new();
    for piece in pieces {
        match passages.last_mut().filter(|last| last.len() + piece.len() <= PASSAGE_BYTES) {
            Some(last) => last.push_str(piece),
            None => passages.push(piece.into()),
        }
    }
    passages.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
}
