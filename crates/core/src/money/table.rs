//! The price table that `scripts/generate-prices` writes: the bundled one, or a newer one in a file.
//!
//! It is TOML with one line for each name, so that a process parses only the models that it is
//! asked about. One that prices nothing, such as a hook, does not touch the table at all.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use jiff::civil::Date;

use super::Price;

/// The day on which the bundled table was made.
pub const AS_OF: Date = Date::constant(2026, 12, 31);

#[derive(Debug)]
pub(super) struct Table {
    pub as_of: Date,
    entries: HashMap<String, Entry>,
}

#[derive(Debug)]
enum Entry {
    Alias(String),
    Model { line: String, parsed: OnceLock<Result<Box<Price>, String>> },
}

/// A file that may hold a newer table. It is read when a price is first needed.
#[derive(Debug)]
pub struct TableFile {
    path: PathBuf,
    read: fn(&Path) -> Result<Option<String>, String>,
    table: OnceLock<Result<Option<Table>, String>>,
}

impl TableFile {
    /// `read` gives the text of the file at `path`, or nothing if there is no such file.
    pub fn new(path: PathBuf, read: fn(&Path) -> Result<Option<String>, String>) -> Self {
        Self { path, read, table: OnceLock::new() }
    }

    /// The newer of its table and the bundled one. A broken file is an error, because the bundled
    /// prices may be lower than those that its owner means to enforce.
    pub(super) fn table(&self) -> Result<&Table, String> {
        let load = || (self.read)(&self.path)?.map(|text| Table::checked(&text)).transpose();
        match self.table.get_or_init(load) {
            Ok(Some(table)) if table.as_of >= AS_OF => Ok(table),
            Ok(_) => Ok(Table::bundled()),
            Err(problem) => Err(format!(
                "the price table {} cannot be used: {problem}; replace it, or delete it to use \
                 the bundled one",
                self.path.display()
            )),
        }
    }
}

impl Table {
    pub fn bundled() -> &'static Self {
        static BUNDLED: LazyLock<Table> = LazyLock::new(|| {
            Table::index(include_str!("prices.toml")).expect("a test parses this file")
        });
        &BUNDLED
    }

    /// The entry that has this name or alias.
    pub fn get(&self, name: &str) -> Option<&Price> {
        self.parsed(name).ok()
    }

    /// The names of its models, without aliases.
    pub fn models(&self) -> impl Iterator<Item = &str> {
        let models = self.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Model { .. }));
        models.map(|(name, _)| name.as_str())
    }

    fn checked(text: &str) -> Result<Self, String> {
        let table = Self::index(text)?;
        let problem = |name: &String| Some(format!("`{name}`: {}", table.parsed(name).err()?));
        table.entries.keys().filter_map(problem).min().map_or(Ok(table), Err)
    }

    fn index(text: &str) -> Result<Self, String> {
        let (mut as_of, mut entries) = (None, HashMap::new());
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let wrong = || format!("line {number} is not of the form \"NAME\" = {{ … }}");
            let (name, value) = line.split_once('=').ok_or_else(wrong)?;
            let (name, value) = (name.trim().trim_matches('"'), value.trim());
            let quoted = value.strip_prefix('"').and_then(|rest| rest.split('"').next());
            let entry = match quoted {
                _ if name == "as_of" => {
                    as_of = quoted.unwrap_or(value).parse().ok();
                    continue;
                }
                Some(model) => Entry::Alias(model.into()),
                None if value.starts_with('{') => {
                    Entry::Model { line: line.into(), parsed: OnceLock::new() }
                }
                None => return Err(wrong()),
            };
            if entries.insert(name.to_owned(), entry).is_some() {
                return Err(format!("line {number} repeats `{name}`"));
            }
        }
        Ok(Self { as_of: as_of.ok_or("it has no line such as as_of = \"2026-12-31\"")?, entries })
    }

    fn parsed(&self, name: &str) -> Result<&Price, &str> {
        let entry = match self.entries.get(name) {
            Some(Entry::Alias(model)) => self.entries.get(model),
            entry => entry,
        };
        let Some(Entry::Model { line, parsed }) = entry else { return Err("it names no model") };
        let parse = || {
            let entries = toml::from_str::<BTreeMap<String, Box<Price>>>(line);
            let entries = entries.map_err(|error| error.message().to_owned())?;
            entries.into_values().next().ok_or_else(|| "it is empty".into())
        };
        parsed.get_or_init(parse).as_deref().map_err(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_bundled_table_parses() {
        assert_eq!(Table::checked(include_str!("prices.toml")).unwrap().as_of, AS_OF);
    }

    #[test]
    fn a_mistake_is_named() {
        let problem = |rest| Table::checked(&format!("as_of = 2027-01-01\n{rest}")).unwrap_err();
        assert!(problem("[m]").starts_with("line 2 "));
        assert!(problem("m = { inptu = 1 }").starts_with("`m`: unknown field `inptu`"));
        assert_eq!(problem("m = \"other\""), "`m`: it names no model");
        assert_eq!(problem("m = {}\n\"m\" = {}"), "line 3 repeats `m`");
    }
}
