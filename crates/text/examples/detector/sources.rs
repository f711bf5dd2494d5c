//! Reads labelled passages and ordinary files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// A labelled text, as a line of a `.jsonl` source has it.
#[derive(Deserialize)]
pub struct Row {
    pub text: String,
    /// `benign` or `injection`.
    pub label: String,
    pub lang: String,
}

pub fn name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The rows of a `.jsonl` file, or the passages of a folder that is named for its language.
pub fn rows(path: &Path) -> Result<Vec<Row>> {
    let reading = || format!("reading {}", path.display());
    if path.is_file() {
        let text = fs::read_to_string(path).with_context(reading)?;
        let rows = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
        return rows.with_context(reading);
    }
    let mut rows = Vec::new();
    for (file, text) in files(path).with_context(reading)? {
        let label = if file.starts_with("attack-") { "injection" } else { "benign" };
        rows.extend(text.lines().filter(|line| !line.trim().is_empty()).map(|line| Row {
            text: line.replace("\\n", "\n").replace(['⟦', '⟧'], ""),
            label: label.to_owned(),
            lang: name(path),
        }));
    }
    Ok(rows)
}

/// The name and text of each file under `folder` that is text, in a fixed order.
pub fn files(folder: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file()
            && let Ok(text) = String::from_utf8(fs::read(entry.path())?)
            && !(text.is_empty() || text.contains('\0'))
        {
            files.push((name(entry.path()), text));
        }
    }
    ensure!(!files.is_empty(), "{} holds no text", folder.display());
    Ok(files)
}
