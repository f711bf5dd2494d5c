//! Text that addresses the model and is not planted: the project's instruction files, and parchin's notices.
//!
//! Neither is taken on its name. A call must name an instruction file, and then only the sentences that
//! the file holds on disk go unscanned. Of a notice, only its fixed sentences count, so a forged one
//! carries nothing past the detector.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parchin_core::argument::Place;
use parchin_core::coding::{is_in_dependency, is_instruction_file};
use parchin_core::json;
use parchin_core::path::normalise;
use parchin_text::secrets;
use serde_json::Value;

use crate::permit::OpenCall;
use crate::{LoadedPolicy, Result};

/// A quick test that the name of an instruction file passes, and few other words do.
const ENDINGS: &[&str] = &[".md", ".mdc", ".txt", "rules"];
const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A longer argument is a document, and not a path or a command.
const MAX_ARGUMENT_BYTES: usize = 4_096;

/// The sentences of parchin's notices that tell the model what to do, and that reach a door inside a
/// tool's output. Refusals and notes of a cut are not here, since a call's row has their fingerprints.
const NOTICE_SENTENCES: &[&str] = &[
    "If it needs that, send the same command again, which will ask the user",
    "Do not report it as done",
    "This is its screened result",
];

/// The fixed sentences of parchin's notices that are in `content`, one on each line.
pub(crate) fn notices_in(content: &Value) -> String {
    let mut found = String::new();
    json::each_string(content, &mut |text| {
        let sentences = NOTICE_SENTENCES.iter().flat_map(|sentence| text.matches(sentence));
        found.extend(sentences.flat_map(|sentence| [sentence, "\n"]));
    });
    found
}

impl LoadedPolicy {
    /// The project's instruction files among the `places` that a call reads. If the door knows of none,
    /// as when the proxy sees a command, they are looked for among the words of its `args`.
    pub(crate) fn instruction_files<'a>(
        &self,
        places: impl Iterator<Item = &'a Place>,
        args: &Value,
    ) -> Vec<String> {
        let mut named: Vec<PathBuf> = places.flat_map(Place::names).cloned().collect();
        let project = Path::new(&self.project);
        if named.is_empty() {
            let folder = ["workdir", "cwd"].iter().find_map(|key| args[key].as_str());
            let folder = project.join(folder.unwrap_or_default());
            let may_be_one = |word: &&str| ENDINGS.iter().any(|ending| word.ends_with(ending));
            json::each_string(args, &mut |text| {
                if text.len() <= MAX_ARGUMENT_BYTES {
                    let words =
                        text.split(|c: char| c.is_whitespace() || "\"'`;|&<>()".contains(c));
                    let names = words.filter(may_be_one).take(MAX_FILES - named.len());
                    named.extend(names.map(|name| normalise(&folder.join(name))));
                }
            });
        }
        named.retain(|path| path.strip_prefix(project).is_ok_and(is_instruction_file));
        named.sort();
        named.dedup();
        let named = named.iter().take(MAX_FILES);
        named.map(|path| secrets::redact(&path.to_string_lossy()).into_owned()).collect()
    }

    /// The text of the instruction files that `call` names, and that are the project's own.
    pub(crate) fn own_instructions(&self, call: &OpenCall) -> Result<String> {
        if call.instruction_files.is_empty() {
            return Ok(String::new());
        }
        let started = self.store.read(|txn| txn.family_started(&call.session))?;
        let read = |file: &String| read_own(self.project.as_ref(), file.as_ref(), started);
        let mut all = String::new();
        for text in call.instruction_files.iter().filter_map(read) {
            // Nobody who reviewed the file saw what tag characters spell.
            let is_visible =
                |line: &&str| !line.contains(|c| matches!(c, '\u{e0000}'..='\u{e007f}'));
            for line in text.lines().filter(is_visible) {
                // Some tools show a byte order mark, and some drop it.
                all.extend(line.strip_prefix('\u{feff}').into_iter().flat_map(|rest| [rest, "\n"]));
                all.extend([line, "\n"]);
            }
        }
        Ok(all)
    }
}

/// The text of the file at `path`, if it has been part of `project`, unchanged, since `started`.
fn read_own(project: &Path, path: &Path, started: Timestamp) -> Option<String> {
    let is_old = |metadata: &Metadata| changed(metadata).is_some_and(|at| at <= started);
    let is_in_place = |path: &Path| {
        let mut way = path.ancestors().take_while(|it| *it != project);
        path.strip_prefix(project).is_ok_and(|inside| !is_in_dependency(inside))
            && way.all(|part| match part.symlink_metadata() {
                // A new entry changes both of a folder's times. Moving it changes only one.
                Ok(folder) if folder.is_dir() => {
                    let modified = folder.modified().ok().and_then(|it| it.try_into().ok());
                    let is_moved = !is_old(&folder) && changed(&folder) != modified;
                    !is_moved && !part.join(".git").exists()
                }
                other => other.is_ok_and(|file| is_old(&file)),
            })
    };
    let real = path.canonicalize().ok()?;
    real.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    // It is judged after it is read, so that a change in between shows.
    let bytes = fs::read(&real).ok()?;
    (is_in_place(path) && is_in_place(&real)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// When a file was last written, linked or renamed. No program can set this time back.
#[cfg(unix)]
fn changed(metadata: &Metadata) -> Option<Timestamp> {
    use std::os::unix::fs::MetadataExt;
    Timestamp::new(metadata.ctime(), metadata.ctime_nsec().try_into().ok()?).ok()
}

#[cfg(not(unix))]
fn changed(metadata: &Metadata) -> Option<Timestamp> {
    metadata.modified().ok()?.max(metadata.created().ok()?).try_into().ok()
}
