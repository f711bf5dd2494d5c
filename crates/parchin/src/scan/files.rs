//! What there is to scan, and its text.
//!
//! A folder is read whole, with its hidden and ignored files, because an agent can read those too.
//! Only version control's own store is left out, and links to folders, which can loop.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 256 << 20;
const LEFT_OUT: [&str; 3] = [".git", ".hg", ".svn"];
const NOT_TEXT: &str = "it is not UTF-8 text; extract its text, or save it as UTF-8";

pub enum Input {
    Stdin,
    /// A file on the command line.
    Named(PathBuf),
    /// A file in a folder on the command line.
    Found(PathBuf),
    /// A folder that could not be listed.
    Closed(PathBuf, io::Error),
}

pub enum Content {
    Text(String),
    /// Why it is not text.
    Other(&'static str),
}

/// The inputs that `paths` name, in a stable order.
pub fn list(paths: &[PathBuf]) -> Vec<Input> {
    let mut inputs = Vec::from_iter(paths.is_empty().then_some(Input::Stdin));
    for path in paths {
        match path.to_str() {
            Some("-") => inputs.push(Input::Stdin),
            _ if path.is_dir() => walk(path, &mut inputs),
            _ => inputs.push(Input::Named(path.clone())),
        }
    }
    inputs
}

fn walk(folder: &Path, inputs: &mut Vec<Input>) {
    let mut entries: Vec<_> = match fs::read_dir(folder).and_then(Iterator::collect) {
        Ok(entries) => entries,
        Err(error) => return inputs.push(Input::Closed(folder.into(), error)),
    };
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if !LEFT_OUT.iter().any(|name| entry.file_name() == *name) {
                walk(&entry.path(), inputs);
            }
        } else if entry.path().is_file() {
            inputs.push(Input::Found(entry.path()));
        }
    }
}

impl Input {
    pub fn name(&self) -> String {
        match self {
            Self::Stdin => "stdin".into(),
            Self::Named(path) | Self::Found(path) | Self::Closed(path, _) => {
                path.display().to_string()
            }
        }
    }

    /// Whether the user asked for this very input.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Stdin | Self::Named(_))
    }

    pub fn read(&self) -> io::Result<Content> {
        match self {
            Self::Stdin => read(io::stdin().lock()),
            Self::Named(path) | Self::Found(path) => read(File::open(path)?),
            Self::Closed(_, error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}

fn read(source: impl Read) -> io::Result<Content> {
    let (mut source, mut bytes) = (source.take(MAX_BYTES + 1), Vec::new());
    // A film or an archive shows what it is long before its end.
    source.by_ref().take(1 << 20).read_to_end(&mut bytes)?;
    if !is_readable(&encoding_rs::UTF_8.decode(&bytes).0) {
        return Ok(Content::Other(NOT_TEXT));
    }
    source.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over {} MB; split it", MAX_BYTES >> 20)));
    }
    Ok(Content::Text(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

/// A few stray bytes must not exempt a file, and Persian in an old code page must not pass as clean.
fn is_readable(text: &str) -> bool {
    text.matches(['\0', char::REPLACEMENT_CHARACTER]).count() * 20 <= text.len()
}
