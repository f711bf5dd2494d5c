//! Reads and writes git's settings as a list.
//!
//! git itself does the parsing, so there is no second opinion on what a file says. It is given the
//! bytes and not the path, and follows no include.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Error, Git, program};

/// One line of settings. The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    /// A name with no `=` has the value `true`.
    pub value: Vec<u8>,
}

impl Setting {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let key = key.as_ref();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let first = key.iter().position(|byte| *byte == b'.');
        let last = key.iter().rposition(|byte| *byte == b'.');
        Self {
            section: text(&key[..first.unwrap_or(0)]),
            subsection: first
                .zip(last)
                .and_then(|(first, last)| key.get(first + 1..last))
                .map(<[u8]>::to_vec),
            name: text(&key[last.map_or(0, |last| last + 1)..]),
            value: value.as_ref().to_vec(),
        }
    }

    /// Reads one record of `git config -z --list`.
    pub fn from_record(record: &[u8]) -> Self {
        match record.iter().position(|byte| *byte == b'\n') {
            Some(end) => Self::new(&record[..end], &record[end + 1..]),
            None => Self::new(record, "true"),
        }
    }

    /// The key as git takes it, such as `branch.main.remote`.
    pub fn key(&self) -> Vec<u8> {
        let parts =
            [Some(self.section.as_bytes()), self.subsection.as_deref(), Some(self.name.as_bytes())];
        parts.into_iter().flatten().collect::<Vec<_>>().join(&b'.')
    }

    /// The key with `*` for its subsection, such as `branch.*.remote`.
    pub fn pattern(&self) -> String {
        let middle = if self.subsection.is_some() { ".*." } else { "." };
        format!("{}{middle}{}", self.section, self.name)
    }

    /// The value as a path, with `~/` expanded and a relative path taken from `base`.
    pub fn path(&self, git: &Git, base: &Path) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(&self.value));
        match path.strip_prefix("~") {
            Ok(rest) => Some(Path::new(&git.variable("HOME")?).join(rest)),
            Err(_) => (!self.value.is_empty()).then(|| base.join(path)),
        }
    }
}

/// The settings in `content`. `file` names it in an error.
pub(super) fn parse(git: &Git, content: &[u8], file: &Path) -> Result<Vec<Setting>, Error> {
    if content.is_empty() {
        return Ok(Vec::new());
    }
    let arguments = ["config", "--file", "-", "--no-includes", "-z", "--list"];
    let listed = program::output(git.command().args(arguments), content)?
        .ok_or_else(|| Error::Settings(file.to_owned()))?;
    let records = listed.split(|byte| *byte == 0).filter(|record| !record.is_empty());
    Ok(records.map(Setting::from_record).collect())
}

/// A file that holds exactly `settings`.
pub(super) fn render<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut open = None;
    for Setting { section, subsection, name, value } in settings {
        // git lists a name that stands before any section, but never uses it.
        if section.is_empty() {
            continue;
        }
        if open.replace((section, subsection)) != Some((section, subsection)) {
            file.extend(format!("[{section}").bytes());
            if let Some(subsection) = subsection {
                file.push(b' ');
                quote(subsection, &mut file);
            }
            file.extend(b"]\n");
        }
        file.extend(format!("\t{name} = ").bytes());
        if value.iter().all(|byte| byte.is_ascii_graphic() && !b"\"\\#;".contains(byte)) {
            file.extend(value);
        } else {
            quote(value, &mut file);
        }
        file.push(b'\n');
    }
    file
}

fn quote(text: &[u8], file: &mut Vec<u8>) {
    file.push(b'"');
    for byte in text {
        match byte {
            b'"' | b'\\' => file.extend([b'\\', *byte]),
            b'\n' => file.extend(b"\\n"),
            _ => file.push(*byte),
        }
    }
    file.push(b'"');
}
