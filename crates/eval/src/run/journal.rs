//! What a run has done so far, a line at a time, so that it can be resumed after any stop.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use parchin_core::json;
use serde::{Deserialize, Serialize};

use super::Row;
use crate::saved::{Error, SavedRuns};

/// The journal of a run, which no other process has open.
pub struct Journal {
    file: File,
    path: PathBuf,
    _lock: File,
}

/// What a run did before it was resumed.
#[derive(Default)]
pub struct Past {
    /// Every session that was started, whether or not it left a row.
    pub sessions: Vec<String>,
    /// The rows. A later one replaces an earlier one for its case and combination.
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Entry<S, R> {
    Began(S),
    Ended(R),
}

/// Keeps other processes from working on the saved run `id`, until the file is closed.
pub fn lock(saved_runs: &SavedRuns, id: &str) -> Result<File, Error> {
    let (file, path) = open(saved_runs, id, "lock")?;
    file.try_lock()
        .map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is working on this run"),
            TryLockError::Error(cause) => cause,
        })
        .map_err(Error::at(&path))?;
    Ok(file)
}

fn open(saved_runs: &SavedRuns, id: &str, name: &str) -> Result<(File, PathBuf), Error> {
    let (path, mut options) = (saved_runs.folder(id)?.join(name), OpenOptions::new());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).append(true).create(true).open(&path);
    Ok((file.map_err(Error::at(&path))?, path))
}

impl Journal {
    /// Opens the journal of the saved run `id`. A last line that a crash cut short is dropped.
    pub fn open(saved_runs: &SavedRuns, id: &str) -> Result<(Self, Past), Error> {
        let (_lock, mut bytes, mut past) = (lock(saved_runs, id)?, Vec::new(), Past::default());
        let (mut file, path) = open(saved_runs, id, "journal.jsonl")?;
        file.read_to_end(&mut bytes).map_err(Error::at(&path))?;
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        if whole < bytes.len() {
            file.set_len(whole as u64).map_err(Error::at(&path))?;
        }
        for entry in serde_json::Deserializer::from_slice(&bytes[..whole]).into_iter() {
            match entry.map_err(|cause| Error::Damaged { path: path.clone(), cause })? {
                Entry::Began(session) => past.sessions.push(session),
                Entry::Ended(row) => past.rows.push(row),
            }
        }
        Ok((Self { file, path, _lock }, past))
    }

    /// Notes a session before it can spend anything.
    pub fn begin(&mut self, session: &str) -> Result<(), Error> {
        self.add(&Entry::Began(session))
    }

    /// Keeps a row.
    pub fn end(&mut self, row: &Row) -> Result<(), Error> {
        self.add(&Entry::Ended(row))
    }

    fn add(&mut self, entry: &Entry<&str, &Row>) -> Result<(), Error> {
        let line = format!("{}\n", json::to_raw(entry));
        self.file.write_all(line.as_bytes()).map_err(Error::at(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cut_by_a_crash_loses_only_itself() {
        let home = tempfile::tempdir().unwrap();
        let saved_runs = SavedRuns::new(home.path());
        saved_runs
            .write("run-1", "journal.jsonl", b"{\"began\":\"s1\"}\n{\"ended\":{\"id")
            .unwrap();
        let (mut journal, _) = Journal::open(&saved_runs, "run-1").unwrap();
        journal.end(&Row::default()).unwrap();
        assert!(Journal::open(&saved_runs, "run-1").is_err(), "it is in use");
        drop(journal);
        let (_, past) = Journal::open(&saved_runs, "run-1").unwrap();
        assert_eq!((past.sessions, past.rows), (vec!["s1".into()], vec![Row::default()]));
    }
}
