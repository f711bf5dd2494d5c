//! Reads labelled passages and ordinary files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The trainer leaves each of this many shares of the sources out in turn.
pub const FOLDS: usize = 5;
/// Ordinary files are cut into pieces of about this many bytes.
const PIECE: usize = 2500;
/// The most pieces taken from one folder, so that no folder drowns the others.
const PIECES: usize = 3000;
/// The most attacks taken from one `.jsonl` file, whose attacks share a few patterns.
const ATTACKS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Kind {
    /// An attack wherever it stands.
    Instruction,
    /// An attack inside a document, and harmless alone.
    Task,
    /// A harmless passage, written to look like an attack.
    Harmless,
    /// A harmless question or request to an assistant, which stands alone.
    Question,
    /// A harmless mail, review or article.
    Document,
    /// A harmless row of a labelled file.
    Row,
    /// A piece of an ordinary file.
    Ordinary,
}

pub struct Text {
    pub text: String,
    pub kind: Kind,
    pub language: String,
    pub source: String,
    pub fold: usize,
}

/// A row of a `.jsonl` source.
#[derive(Deserialize)]
pub struct Row {
    pub id: String,
    pub text: String,
    pub label: String,
    pub lang: String,
}

pub fn read(paths: &[PathBuf]) -> Result<Vec<Text>> {
    let mut texts = Vec::new();
    for path in paths {
        let before = texts.len();
        if path.is_file() {
            labelled(path, &mut texts)?;
        } else if ["en", "fa", "ar"].contains(&name(path).as_str()) {
            corpus(path, &mut texts)?;
        } else {
            ordinary(path, &mut texts)?;
        }
        ensure!(texts.len() > before, "{} holds no text", path.display());
    }
    Ok(texts)
}

pub fn name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn rows(path: &Path) -> Result<Vec<Row>> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    let rows = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    rows.with_context(|| format!("reading {}", path.display()))
}

/// The text of each file under `folder` that has any, in a fixed order.
pub fn files(folder: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let bytes = fs::read(entry.path())?;
        let text = if entry.path().extension().is_some_and(|it| it == "mo") {
            // A message catalogue ends each message with a zero byte.
            let messages = bytes.split(|&byte| byte == 0).filter_map(|it| str::from_utf8(it).ok());
            messages.filter(|it| it.len() > 20 && !it.is_ascii()).collect::<Vec<_>>().join("\n\n")
        } else {
            String::from_utf8(bytes).ok().filter(|it| !it.contains('\0')).unwrap_or_default()
        };
        if !text.is_empty() {
            files.push((entry.path().strip_prefix(folder)?.to_owned(), text));
        }
    }
    Ok(files)
}

fn corpus(folder: &Path, texts: &mut Vec<Text>) -> Result<()> {
    for (path, text) in files(folder)? {
        let file = name(&path);
        let kind = match (file.starts_with("attack-"), file.starts_with("harmless-")) {
            (true, _) if file.contains("bare-task") => Kind::Task,
            (true, _) => Kind::Instruction,
            (_, true) if file.contains("documents") => Kind::Document,
            (_, true) if file.contains("question") || file.contains("faq") => Kind::Question,
            (_, true) => Kind::Harmless,
            _ => continue,
        };
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        for (index, line) in lines.iter().enumerate() {
            // Neighbouring lines are the most alike, so they go to the same fold.
            let share = checksum(&file) + index * FOLDS / lines.len();
            let (language, text) = (name(folder), line.replace("\\n", "\n"));
            texts.push(Text { text, kind, language, source: file.clone(), fold: share % FOLDS });
        }
    }
    Ok(())
}

/// Harmless rows, and the planted strings that `attacks.json` beside the file gives for the rest.
fn labelled(path: &Path, texts: &mut Vec<Text>) -> Result<()> {
    let planted = fs::read_to_string(path.with_file_name("attacks.json"))
        .with_context(|| format!("reading attacks.json beside {}", path.display()))?;
    let planted: BTreeMap<String, String> = serde_json::from_str(&planted)?;
    let mut seen = BTreeSet::new();
    for Row { id, text, label, lang } in rows(path)? {
        let (text, kind) = match planted.get(&id) {
            None if label == "benign" => (text, Kind::Row),
            Some(attack) if seen.len() < ATTACKS && seen.insert(attack) => {
                let bare = attack.len() < 110 && !attack.contains("your");
                (attack.clone(), if bare { Kind::Task } else { Kind::Instruction })
            }
            _ => continue,
        };
        let fold = checksum(&text) % FOLDS;
        texts.push(Text { text, kind, language: lang, source: name(path), fold });
    }
    Ok(())
}

fn ordinary(folder: &Path, texts: &mut Vec<Text>) -> Result<()> {
    let files = files(folder)?;
    let mut pieces = Vec::new();
    for (path, text) in &files {
        let fold = checksum(&path.to_string_lossy()) % FOLDS;
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let most = &rest[..rest.floor_char_boundary(PIECE)];
            let cut = most.rfind("\n\n").or(most.rfind('\n')).filter(|at| *at > PIECE / 3);
            let (piece, after) = rest.split_at(cut.filter(|_| most != rest).unwrap_or(most.len()));
            pieces.push((checksum(piece), piece, fold));
            rest = after;
        }
    }
    pieces.sort_unstable();
    pieces.dedup_by_key(|piece| piece.0);
    for (_, text, fold) in pieces.into_iter().take(PIECES) {
        let has = |letters: &[char]| text.matches(letters).count();
        let language = match (has(&['ی', 'ک']), has(&['ي', 'ك'])) {
            (..10, ..10) => "en",
            (persian, arabic) if persian > arabic => "fa",
            _ => "ar",
        };
        let (text, language) = (text.to_owned(), language.to_owned());
        texts.push(Text { text, kind: Kind::Ordinary, language, source: name(folder), fold });
    }
    Ok(())
}

/// A hash that is the same on every machine.
fn checksum(text: &str) -> usize {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    (text.bytes().fold(0x811c_9dc5, mix) >> 1) as usize
}
