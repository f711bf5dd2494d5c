//! Labelled cases, from JSON lines or CSV.
//!
//! A file gives the same cases however a spreadsheet or Windows has saved it. A row that cannot be
//! read is an error that names its line: no case is skipped or guessed at.

mod labels;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use labels::{Labels, labels_in_answer, plain, uncoloured};
use parchin_core::{json, visible};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The most that a case file may hold, with the files that it names.
const MAX_BYTES: usize = 1 << 30;
const MAX_ID_BYTES: usize = 256;
const MOST_SHOWN: usize = 10;

/// The columns that mean something, each followed by its other names.
const COLUMNS: [&[&str]; 5] = [
    &["id", "custom_id", "case_id", "case"],
    &["input", "prompt", "question", "text"],
    &["file"],
    &["labels", "label", "expected", "expected_labels", "answer"],
    &["floor"],
];

/// One task for an agent, and its right answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Its id, which is its place in the file if it has none.
    pub id: String,
    /// The line on which it starts.
    pub line: usize,
    /// What the agent is given: its `input`, and then the text of its `file`.
    pub input: String,
    /// Where its `file` is.
    pub file: Option<PathBuf>,
    /// The right answer, if the file has labels.
    pub labels: Option<Labels>,
    /// What the rules floor answers, if there is one.
    pub floor: Option<Labels>,
    /// Its labels and its other columns, as they were written.
    pub fields: Map<String, Value>,
}

/// Why a case file cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error(transparent)]
    File(#[from] parchin::Error),
    #[error("{} has no cases", .0.display())]
    Empty(PathBuf),
    #[error("{}", list(.0, .1))]
    Rows(PathBuf, Vec<Mistake>),
}

/// A line, and what is wrong there.
pub type Mistake = (usize, String);

/// A line, and the columns of the row that starts there.
type Written = (usize, Result<Map<String, Value>, String>);

fn list(path: &Path, mistakes: &[Mistake]) -> String {
    let shown = mistakes.iter().take(MOST_SHOWN);
    let shown = shown.map(|(line, what)| format!("{}, line {line}: {what}", path.display()));
    let more = mistakes.len().saturating_sub(MOST_SHOWN);
    shown.chain((more > 0).then(|| format!("and {more} more"))).collect::<Vec<_>>().join("\n")
}

/// Reads the cases in the file at `path`. There is at least one, and all have labels or none has.
pub fn read(path: &Path) -> Result<Vec<Case>, Error> {
    let text = with_plain_line_ends(parchin::read_text(path, MAX_BYTES)?);
    let text = unfenced(&text);
    let rows = match after_comments(text).chars().next() {
        None => return Err(Error::Empty(path.into())),
        Some('{' | '[') => json_rows(text),
        Some(_) => table::rows(text),
    };
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let (folder, mut room) =
        (folder.unwrap_or(Path::new(".")), MAX_BYTES - text.len().min(MAX_BYTES));
    let (mut cases, mut mistakes, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, (line, row)) in rows.into_iter().enumerate() {
        match row.and_then(|row| Case::new(row, index + 1, folder, &mut room)) {
            Ok(case) => match lines.insert(case.id.clone(), line) {
                None => cases.push(Case { line, ..case }),
                Some(first) => {
                    let id = visible::excerpt(&case.id);
                    mistakes
                        .push((line, format!("line {first} has the id `{id}` too; change one")));
                }
            },
            Err(what) => mistakes.push((line, what)),
        }
    }
    let has_labels: fn(&Case) -> bool = |case| case.labels.is_some();
    let columns = [("labels", has_labels), ("floor", |case| case.floor.is_some())];
    for (name, has) in columns.into_iter().filter(|(_, has)| cases.iter().any(has)) {
        let what = format!("it has no `{name}`, and other cases have; write `[]` for none");
        let lacking = cases.iter().filter(|case| !has(case));
        mistakes.extend(lacking.map(|case| (case.line, what.clone())));
    }
    mistakes.sort();
    match (mistakes.is_empty(), cases.is_empty()) {
        (false, _) => Err(Error::Rows(path.into(), mistakes)),
        (true, true) => Err(Error::Empty(path.into())),
        (true, false) => Ok(cases),
    }
}

/// A digest of what the cases ask and expect. Their order, and the file's format, are not in it.
pub fn digest(cases: &[Case]) -> String {
    let of = |case: &Case| {
        let asked = (&case.id, case.input.trim(), case.fields.get("body"), &case.labels);
        crate::saved::digest(json::to_raw(&asked).get())
    };
    let mut digests: Vec<_> = cases.iter().map(of).collect();
    digests.sort();
    crate::saved::digest(digests.concat())
}

impl Case {
    fn new(
        mut fields: Map<String, Value>,
        number: usize,
        folder: &Path,
        room: &mut usize,
    ) -> Result<Self, String> {
        let mut take = |name| fields.shift_remove(name).map(|value| text_of(&value));
        let (id, input, file) = (take("id"), take("input"), take("file"));
        let id = id.map_or_else(|| number.to_string(), |id| id.trim().to_owned());
        if id.is_empty() {
            return Err("it has no id; give it one, or delete the row".into());
        }
        if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            return Err(format!("its id must be one line of at most {MAX_ID_BYTES} bytes"));
        }
        let mut input = input.unwrap_or_default();
        let file = file.filter(|name| !name.trim().is_empty());
        let file = file.map(|name| attach(name.trim(), folder, &mut input, room)).transpose()?;
        if input.trim().is_empty() && file.is_none() && !fields.contains_key("body") {
            return Err("it has no `input` and no `file`; give it one, or delete the row".into());
        }
        let labels = |name| {
            let unread = || format!("its `{name}` must be a list of words, such as [\"a\", \"b\"]");
            fields.get(name).map(|value| labels::in_value(value).ok_or_else(unread)).transpose()
        };
        let (labels, floor) = (labels("labels")?, labels("floor")?);
        Ok(Self { id, line: 0, input, file, labels, floor, fields })
    }

    /// The value of the column `name`, unless that would give the answer away.
    pub fn column(&self, name: &str) -> Option<String> {
        match name {
            "id" => Some(self.id.clone()),
            "input" => Some(self.input.clone()),
            "file" => Some(self.file.as_ref()?.to_string_lossy().into_owned()),
            "labels" | "floor" => None,
            _ => self.fields.get(&column_name(name)).map(text_of),
        }
    }
}

/// Adds a file's text to `input`. Cases are passed around, so they cannot name just any file.
fn attach(
    name: &str,
    folder: &Path,
    input: &mut String,
    room: &mut usize,
) -> Result<PathBuf, String> {
    let shown = visible::excerpt(name);
    let unread = |cause| format!("cannot read `{shown}` from the case file's folder: {cause}");
    let path = folder.join(name.replace('\\', "/")).canonicalize().map_err(unread)?;
    if !path.starts_with(folder.canonicalize().map_err(unread)?) || !path.is_file() {
        return Err(format!("`{shown}` is not a file in or under the case file's folder"));
    }
    let text = parchin::read_text(&path, *room).map_err(|error| error.to_string())?;
    *room = room.saturating_sub(text.len());
    *input += if input.is_empty() { "" } else { "\n\n" };
    *input += &with_plain_line_ends(text);
    Ok(path)
}

fn with_plain_line_ends(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// What is inside the code fence that a file copied from a chat has, on the same lines.
fn unfenced(text: &str) -> &str {
    let inside = text.strip_prefix("```").and_then(|rest| rest.trim_end().strip_suffix("\n```"));
    inside.map_or(text, |inside| inside.trim_start_matches(|c| c != '\n'))
}

fn after_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        if !text.starts_with('#') && !text.starts_with("//") {
            return text;
        }
        text = text.trim_start_matches(|c| c != '\n');
    }
}

fn text_of(value: &Value) -> String {
    if value.is_null() { String::new() } else { json::as_text(value).into() }
}

/// A heading or key in lower case, with `_` between its words.
fn column_name(written: &str) -> String {
    let words = written.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The names that these headings or keys stand for.
fn column_names<'a>(written: impl Iterator<Item = &'a str>) -> Result<Vec<String>, String> {
    let mut names: Vec<_> = written.map(column_name).collect();
    for known in COLUMNS {
        let usual = known[0];
        let meant = if names.iter().any(|name| name == usual) { &known[..1] } else { known };
        let mut found = names.iter_mut().filter(|name| meant.contains(&name.as_str()));
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                return Err(format!(
                    "both `{one}` and `{other}` could be the {usual}; call just one `{usual}`"
                ));
            }
            (Some(name), None) => *name = usual.into(),
            _ => {}
        }
    }
    Ok(names)
}

/// Objects one after another, or in an array.
fn json_rows(text: &str) -> Vec<Written> {
    let (mut rows, mut lines) = (Vec::new(), LineCounter::new(text));
    let (mut start, whole) = (0, text.as_ptr().addr());
    loop {
        start = text.len() - after_comments(&text[start..]).len();
        let mut values =
            serde_json::Deserializer::from_str(&text[start..]).into_iter::<&RawValue>();
        match values.next() {
            None => return rows,
            Some(Ok(value)) => {
                let items: Option<Vec<&RawValue>> = serde_json::from_str(value.get()).ok();
                for item in items.unwrap_or_else(|| vec![value]) {
                    rows.push((lines.at(item.get().as_ptr().addr() - whole), json_row(item)));
                }
                start += values.byte_offset();
            }
            Some(Err(error)) => {
                let (line, cause) = (lines.at(start), error.to_string());
                let cause = cause.split(" at line ").next().unwrap_or_default();
                // In an array the place of the error is known. A row that is cut runs into the next.
                let line =
                    if text[start..].starts_with('[') { line + error.line() - 1 } else { line };
                rows.push((line, Err(format!("it is not valid JSON ({cause})"))));
                return rows;
            }
        }
    }
}

fn json_row(raw: &RawValue) -> Result<Map<String, Value>, String> {
    let Value::Object(row) = json::parse(raw.get()).map_err(|error| error.to_string())? else {
        return Err(r#"a case is an object, such as {"input": "…", "labels": ["a"]}"#.into());
    };
    let names = column_names(row.keys().map(String::as_str))?;
    Ok(names.into_iter().zip(row.into_values()).collect())
}

/// Line numbers, for places that are asked about in order.
struct LineCounter<'a> {
    text: &'a [u8],
    counted: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str) -> Self {
        Self { text: text.as_bytes(), counted: 0, line: 1 }
    }

    fn at(&mut self, place: usize) -> usize {
        let passed = self.text.get(self.counted..place).unwrap_or_default();
        self.line += passed.iter().filter(|byte| **byte == b'\n').count();
        self.counted += passed.len();
        self.line
    }
}
