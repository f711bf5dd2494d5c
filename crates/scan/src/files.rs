//! What there is to scan, and its bytes.
//!
//! A folder is read whole, with its hidden and ignored files, because an agent can read those too.
//! Only version control's own store is left out, and links to folders, which can loop.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use globset::{Glob, GlobMatcher};

use crate::document::{HEAD, is_plain_binary};

const MAX_BYTES: u64 = 256 << 20;
const LEFT_OUT: [&str; 3] = [".git", ".hg", ".svn"];

/// One thing to scan.
pub enum Input {
    /// Standard input.
    Stdin,
    /// A file on the command line.
    Named(PathBuf),
    /// A file in a folder on the command line.
    Found(PathBuf),
    /// A folder that could not be listed, or that has nothing to read.
    Closed(PathBuf, io::Error),
}

/// A pattern for the files and folders to leave out. It matches the end of a path.
#[derive(Clone)]
pub struct Exclusion(GlobMatcher);

impl FromStr for Exclusion {
    type Err = globset::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        let pattern = pattern.trim_start_matches("./").trim_matches('/');
        Ok(Exclusion(Glob::new(&format!("**/{pattern}"))?.compile_matcher()))
    }
}

/// The inputs that `paths` name, in a stable order.
pub fn list(paths: &[PathBuf], excluded: &[Exclusion]) -> Vec<Input> {
    let mut inputs = Vec::from_iter(paths.is_empty().then_some(Input::Stdin));
    for path in paths {
        match path.to_str() {
            Some("-") => inputs.push(Input::Stdin),
            _ if path.is_dir() => {
                let start = inputs.len();
                walk(path, excluded, &mut inputs);
                if !inputs[start..].iter().any(Input::may_have_text) {
                    let error = io::Error::other("it holds no text or document; check the path");
                    inputs.push(Input::Closed(path.clone(), error));
                }
            }
            _ => inputs.push(Input::Named(path.clone())),
        }
    }
    inputs
}

fn walk(folder: &Path, excluded: &[Exclusion], inputs: &mut Vec<Input>) {
    let mut entries: Vec<_> = match fs::read_dir(folder).and_then(Iterator::collect) {
        Ok(entries) => entries,
        Err(error) => return inputs.push(Input::Closed(folder.into(), error)),
    };
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if excluded.iter().any(|Exclusion(pattern)| pattern.is_match(&path)) {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if !LEFT_OUT.iter().any(|name| entry.file_name() == *name) {
                walk(&path, excluded, inputs);
            }
        } else if path.is_file() {
            inputs.push(Input::Found(path));
        }
    }
}

impl Input {
    /// What a report calls it.
    pub fn name(&self) -> String {
        match self {
            Self::Stdin => "stdin".into(),
            Self::Named(path) | Self::Found(path) | Self::Closed(path, _) => {
                path.display().to_string()
            }
        }
    }

    /// Whether the user asked for this very input.
    pub(crate) fn is_named(&self) -> bool {
        matches!(self, Self::Stdin | Self::Named(_))
    }

    /// Its bytes, or `None` for a picture or the like.
    pub(crate) fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let Some((mut bytes, rest)) = self.open()? else { return Ok(None) };
        rest.take(MAX_BYTES).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other(format!("it is over {} MB; split it", MAX_BYTES >> 20)));
        }
        Ok(Some(bytes))
    }

    fn may_have_text(&self) -> bool {
        self.open().map_or(true, |opened| opened.is_some_and(|(head, _)| !head.is_empty()))
    }

    /// Its first bytes and the rest. A film shows what it is long before its end.
    fn open(&self) -> io::Result<Option<(Vec<u8>, impl Read)>> {
        let mut source: Box<dyn Read> = match self {
            Self::Stdin => Box::new(io::stdin().lock()),
            Self::Named(path) | Self::Found(path) => Box::new(File::open(path)?),
            Self::Closed(_, error) => return Err(io::Error::new(error.kind(), error.to_string())),
        };
        let mut head = Vec::new();
        source.by_ref().take(HEAD as u64).read_to_end(&mut head)?;
        Ok((!is_plain_binary(&self.name(), &head)).then_some((head, source)))
    }
}
