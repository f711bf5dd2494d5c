//! Cuts a settings file into named values, comments and lines that are not understood.
//!
//! The formats share one reader of `name = value`, since they differ only in details, which
//! [`Syntax`] selects. It never fails, and takes linear time. It does not validate: a file that its
//! own program would reject is still cut up somehow.

mod assignments;
mod columns;
mod cursor;
mod markup;

use std::ops::Range;

use self::cursor::Cursor;
use super::plain;
use crate::{among, secrets};

/// One piece of a settings file.
pub(crate) struct Entry<'a> {
    /// The key. An item of a list has the key of the list.
    pub(crate) name: &'a str,
    /// The nearest of the sections, objects or elements around it, from the inside out.
    pub(crate) outer: Vec<&'a str>,
    /// Where its text is, without quotes.
    pub(crate) span: Range<usize>,
    pub(crate) form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Quoted,
    Bare,
    /// One line of a comment, without its marker.
    Comment,
    /// The rest of a line that is not understood.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    /// dotenv and shell scripts.
    Shell,
    /// INI and Java properties, where a `#` after a value is part of the value.
    Ini,
    /// A name, a space and a value, as in `.yarnrc` and `requirements.txt`.
    Spaced,
    Toml,
    Json,
    Yaml,
    Xml,
    Netrc,
    Pgpass,
}

impl Syntax {
    /// The syntax of a file, by its name or path and else by how it starts.
    pub(crate) fn of(path: &str, text: &str) -> Self {
        let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
        let ending = name.rsplit(['.', '_']).next().unwrap_or(name);
        let start = text.trim_start_matches('\u{feff}').trim_start();
        let by_ending = [
            ("json tfstate", Self::Json),
            ("toml pipfile", Self::Toml),
            ("yaml yml condarc mambarc gemrc kubeconfig", Self::Yaml),
            ("ini cfg cnf conf properties pypirc npmrc s3cfg", Self::Ini),
            ("yarnrc gemfile", Self::Spaced),
            ("netrc", Self::Netrc),
            ("pgpass", Self::Pgpass),
        ];
        match by_ending.iter().find(|(endings, _)| among(endings, ending)) {
            _ if start.starts_with('<') => Self::Xml,
            Some((_, syntax)) => *syntax,
            None if name.starts_with("requirements") => Self::Spaced,
            None if start.starts_with('{') => Self::Json,
            None if start.starts_with("---") && !start.starts_with("----") => Self::Yaml,
            None if start.starts_with("apiVersion:") => Self::Yaml,
            // Cargo's `config` and `credentials` are TOML, and those of AWS are INI.
            None if start.starts_with('[') && toml::de::DeTable::parse(start).is_ok() => Self::Toml,
            None if start.starts_with('[') && !name.contains("env") => Self::Ini,
            None => Self::Shell,
        }
    }
}

/// The entries of `text`, in order.
pub(crate) fn read(text: &str, syntax: Syntax) -> Vec<Entry<'_>> {
    let mut cursor = Cursor::new(text);
    match syntax {
        Syntax::Xml => markup::read(&mut cursor),
        Syntax::Netrc => columns::read_netrc(&mut cursor),
        Syntax::Pgpass => columns::read_pgpass(&mut cursor),
        _ => assignments::read(&mut cursor, syntax),
    }
    let mut entries = cursor.entries;
    name_pairs(text, &mut entries);
    entries
}

/// Gives the value of `{"name": "DB_PASSWORD", "value": …}` the name that stands beside it.
fn name_pairs<'a>(text: &'a str, entries: &mut [Entry<'a>]) {
    for second in 1..entries.len() {
        if let [.., name, value] = &mut entries[..=second]
            && secrets::is_pair_name(name.name)
            && secrets::is_pair_value(value.name)
            && !name.outer.is_empty()
            && plain::is_item(&text[name.span.clone()])
            && name.outer == value.outer
        {
            (name.name, value.name) = ("name", &text[name.span.clone()]);
        }
    }
}
