//! Adding lines to a policy's text, and leaving the rest of it as the person wrote it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use parchin_core::Wildcard;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

/// One addition to a policy.
pub enum Line {
    /// An entry of `sandbox.network`.
    Network(String),
    /// An entry of `allow.KIND`.
    Allow { kind: String, value: String },
    /// Has this tool ask only about destinations that nothing vouches for.
    Unvouched(String),
}

/// The policy `text`, with `lines`.
pub fn add(text: &str, lines: &[Line]) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    for line in lines {
        let root = document.as_table_mut();
        match line {
            Line::Network(site) => append(table(root, "sandbox")?, "network", site)?,
            Line::Allow { kind, value } => append(table(root, "allow")?, kind, value)?,
            Line::Unvouched(tool) => {
                let tools = table(root, "tools")?;
                let asks = |(name, entry): (&str, &Item)| {
                    let is_always = entry.get("approval").and_then(Item::as_str);
                    Wildcard::new(name).matches(tool)
                        && is_always.is_some_and(|it| it.eq_ignore_ascii_case("always"))
                };
                ensure!(
                    !tools.iter().any(asks),
                    "the policy says to ask about every call of that tool"
                );
                table(tools, tool)?.insert("approval", value("unvouched"));
            }
        }
    }
    Ok(document.to_string())
}

/// The change from what is `written` in `file`, if it exists, to `new`, with the file's own line endings.
pub fn diff(file: &Path, written: Option<&str>, new: &str) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let (old, old_name) =
        written.map_or(("", "/dev/null".into()), |text| (text, format!("a/{name}")));
    let new = if old.contains("\r\n") { new.replace('\n', "\r\n") } else { new.into() };
    format!("--- {old_name}\n+++ b/{name}\n{}", parchin::policy_diff(old, &new))
}

fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        parent.insert(key, Item::Table(new));
    }
    parent
        .get_mut(key)
        .and_then(Item::as_table_like_mut)
        .with_context(|| format!("`{key}` is not a table"))
}

fn append(table: &mut dyn TableLike, key: &str, entry: &str) -> Result<()> {
    if !table.contains_key(key) {
        table.insert(key, value(Array::new()));
    }
    let list = table
        .get_mut(key)
        .and_then(Item::as_array_mut)
        .with_context(|| format!("`{key}` is not a list"))?;
    if list.iter().all(|it| it.as_str() != Some(entry)) {
        list.push(entry);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_join_a_table_however_it_is_written() {
        let lines = [Line::Network("b.example".into()), Line::Unvouched("fs.write_file".into())];
        for text in [
            "[sandbox]\nnetwork = [\n  'a.example', # ours\n]\n[tools.read]\neffect = 'read'\n",
            "sandbox.network = ['a.example'] # ours\ntools.read.effect = 'read'\n",
            "sandbox = { network = ['a.example'] } # ours\ntools = { read = { effect = 'read' } }\n",
        ] {
            let new = add(text, &lines).unwrap();
            let read: toml::Table = new.parse().unwrap();
            assert_eq!(read["sandbox"]["network"], vec!["a.example", "b.example"].into(), "{new}");
            assert_eq!(
                read["tools"]["fs.write_file"]["approval"].as_str(),
                Some("unvouched"),
                "{new}"
            );
            assert!(new.contains("# ours") && read["tools"].get("read").is_some(), "{new}");
        }
    }
}
