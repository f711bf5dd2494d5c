//! A host's config file, changed as plain data and written back with its comments and layout.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use parchin_core::visible;
use serde_json::{Map, Value, json};
use toml_edit::{DocumentMut, Item, TableLike};

/// A host may keep its history in the same file as its settings.
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MARK: &str = "\u{feff}";

/// TOML if that is its extension, and otherwise JSON with comments.
pub struct Document {
    pub file: PathBuf,
    /// `None` if there is no such file.
    pub text: Option<String>,
    /// Its content, to be changed. It is always an object.
    pub value: Value,
    original: Value,
}

impl Document {
    /// No error quotes the file, since it may hold secrets.
    pub fn read(file: &Path) -> Result<Self> {
        let mut text = None;
        if file.exists() {
            let plain = parchin::read_text(file, MAX_BYTES)?;
            let is_marked = std::fs::read(file)?.starts_with(MARK.as_bytes());
            text = Some(if is_marked { format!("{MARK}{plain}") } else { plain });
        }
        let body = text.as_deref().unwrap_or_default().trim_start_matches(MARK);
        let value = parse_text(file, body)?;
        let value = if value.is_null() { json!({}) } else { value };
        ensure!(value.is_object(), "{} must hold a JSON object; correct it", file.display());
        Ok(Self { file: file.into(), text, original: value.clone(), value })
    }

    /// Settings that are in no file yet. `value` must be an object.
    pub fn new(file: &Path, value: Value) -> Self {
        Self { file: file.into(), text: None, value, original: json!({}) }
    }

    /// The value at `key`, or null.
    pub fn get(&self, key: &[impl AsRef<str>]) -> &Value {
        key.iter().fold(&self.value, |value, part| &value[part.as_ref()])
    }

    /// Sets the value at `key`. Null removes it, along with any table that this leaves empty.
    pub fn set(&mut self, key: &[impl AsRef<str>], new: Value) -> Result<()> {
        fn set(value: &mut Value, key: &[&str], new: Value) -> Option<()> {
            let (members, (first, rest)) = (value.as_object_mut()?, key.split_first()?);
            let member = members.entry(*first).or_insert_with(|| json!({}));
            match rest.is_empty() {
                true => *member = new,
                false => set(member, rest, new)?,
            }
            if member.is_null() || (!rest.is_empty() && *member == json!({})) {
                members.shift_remove(*first);
            }
            Some(())
        }
        let key: Vec<_> = key.iter().map(AsRef::as_ref).collect();
        if *self.get(&key) == new {
            return Ok(());
        }
        set(&mut self.value, &key, new).with_context(|| {
            format!(
                "{}: something on the way to `{}` is not a table; correct it",
                self.file.display(),
                key.join(".")
            )
        })
    }

    /// The file's text with the changes made, if there are any.
    pub fn edited(&self) -> Result<Option<String>> {
        let Some((old, new)) =
            self.original.as_object().zip(self.value.as_object()).filter(|(old, new)| old != new)
        else {
            return Ok(None);
        };
        let text = self.text.as_deref().unwrap_or_default();
        let body = text.trim_start_matches(MARK);
        let edited = if is_toml(&self.file) {
            let mut document: DocumentMut = body.replace("\r\n", "\n").parse()?;
            patch_toml(document.as_table_mut(), old, new, false);
            document.to_string().replace('\n', if body.contains("\r\n") { "\r\n" } else { "\n" })
        } else {
            let root = CstRootNode::parse(body, &ParseOptions::default())?;
            patch_json(&root.object_value_or_set(), old, new);
            root.to_string()
        };
        Ok(Some(format!("{}{edited}", &text[..text.len() - body.len()])))
    }
}

/// Whether a config is TOML. Any other is JSON with comments.
fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "toml")
}

/// The content of the config `file`, which holds `text`.
fn parse_text(file: &Path, text: &str) -> Result<Value> {
    let at = |offset: usize, format: &str| {
        let line = text[..text.floor_char_boundary(offset)].matches('\n').count();
        let advice = text.lines().nth(line).and_then(visible::editor_slip).unwrap_or("correct it");
        anyhow!("{}, line {}: this is not valid {format}; {advice}", file.display(), line + 1)
    };
    if is_toml(file) {
        toml::from_str(text).map_err(|error| at(error.span().unwrap_or_default().start, "TOML"))
    } else {
        jsonc_parser::parse_to_serde_value(text, &ParseOptions::default())
            .map_err(|error| at(error.range().start, "JSON"))
    }
}

/// Writes all of `text` or none of it. A link and the file's permissions stay; a new file is private.
pub fn save(file: &Path, text: &str) -> Result<()> {
    let write = || {
        let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let folder = file.parent().unwrap_or(&file);
        std::fs::create_dir_all(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        if let Ok(old) = file.metadata() {
            new.as_file().set_permissions(old.permissions())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(&file).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// Where two lists start to differ, how many old items go, and the new ones that come.
fn splice<'a>(old: &[Value], new: &'a [Value]) -> (usize, usize, &'a [Value]) {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let end = old[start..]
        .iter()
        .rev()
        .zip(new[start..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    (start, old.len() - start - end, &new[start..new.len() - end])
}

fn patch_json(object: &CstObject, old: &Map<String, Value>, new: &Map<String, Value>) {
    let gone = old.keys().filter(|key| !new.contains_key(*key));
    gone.filter_map(|key| object.get(key)).for_each(|member| member.remove());
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (object.get(key), old.get(key), value) {
            (Some(member), Some(Value::Object(old)), Value::Object(new)) => {
                patch_json(&member.object_value_or_set(), old, new)
            }
            (Some(member), Some(Value::Array(old)), Value::Array(new)) => {
                let (array, (start, gone, added)) = (member.array_value_or_set(), splice(old, new));
                array.elements().into_iter().skip(start).take(gone).for_each(|item| item.remove());
                (start..).zip(added).for_each(|(at, item)| drop(array.insert(at, to_json(item))));
            }
            (Some(member), ..) => member.set_value(to_json(value)),
            (None, ..) => drop(object.append(key, to_json(value))),
        }
    }
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(k, v)| (k.clone(), to_json(v))).collect())
        }
    }
}

fn patch_toml(
    table: &mut dyn TableLike,
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    is_inline: bool,
) {
    old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| drop(table.remove(key)));
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (table.get_mut(key), old.get(key), value) {
            (Some(item), Some(Value::Object(old)), Value::Object(new)) => {
                let is_inline = item.is_inline_table();
                item.as_table_like_mut()
                    .into_iter()
                    .for_each(|inner| patch_toml(inner, old, new, is_inline));
            }
            (Some(Item::ArrayOfTables(tables)), Some(Value::Array(old)), Value::Array(new)) => {
                let (start, gone, added) = splice(old, new);
                let after: Vec<_> = tables.iter().skip(start + gone).cloned().collect();
                (start..old.len()).rev().for_each(|at| _ = tables.remove(at));
                let added = added.iter().filter_map(to_table);
                tables.extend(added.chain(after));
            }
            (
                Some(Item::Value(toml_edit::Value::Array(array))),
                Some(Value::Array(old)),
                Value::Array(new),
            ) => {
                let (start, gone, added) = splice(old, new);
                (start..start + gone).rev().for_each(|at| drop(array.remove(at)));
                (start..).zip(added).for_each(|(at, item)| array.insert(at, to_toml(item)));
                if !array.to_string().contains('\n') {
                    array.fmt();
                }
            }
            (Some(Item::Value(known)), ..) => {
                let decor = known.decor().clone();
                *known = to_toml(value);
                *known.decor_mut() = decor;
            }
            _ if is_inline => drop(table.insert(key, Item::Value(to_toml(value)))),
            _ => drop(table.insert(key, to_section(value))),
        }
    }
}

/// A value as people write it outside braces: tables get headings.
fn to_section(value: &Value) -> Item {
    match value {
        Value::Object(members) => {
            let mut table: toml_edit::Table =
                members.iter().map(|(key, it)| (key, to_section(it))).collect();
            table.set_implicit(true);
            Item::Table(table)
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            Item::ArrayOfTables(items.iter().filter_map(to_table).collect())
        }
        other => Item::Value(to_toml(other)),
    }
}

/// A value as TOML on one line.
pub fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, to_toml(member))).collect()
        }
    }
}

/// An object as a table under a heading, with whatever is in it on one line each.
fn to_table(value: &Value) -> Option<toml_edit::Table> {
    Some(value.as_object()?.iter().map(|(key, member)| (key, to_toml(member))).collect())
}
