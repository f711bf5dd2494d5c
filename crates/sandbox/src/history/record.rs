//! A step's file: entries that are only ever appended, each with a checksum.
//!
//! What stood at a path is written down before the path changes. So whenever the writer dies, the file says all that
//! is needed to bring it back. An entry that was cut off in writing does not count, since its change was never allowed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::step::{Doubt, Origin};

const CHECKSUM_BYTES: usize = 8;

/// Records hold the number of each variant, so new ones go last.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    Begin(Origin),
    /// `path` is about to change.
    Before {
        path: OsString,
        content: Option<Content>,
        time: SystemTime,
    },
    /// Whatever appears under `path` is the step's too. With no `time`, that no longer holds.
    Tree {
        path: OsString,
        time: Option<SystemTime>,
    },
    /// The step has finished changing `path`.
    After {
        path: OsString,
        content: Option<Content>,
        time: SystemTime,
        doubt: Option<Doubt>,
    },
    /// The command has ended. Its jobs in the background may add more.
    End,
}

pub(super) fn encode(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for entry in entries {
        let body = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        let checksum = blake3::hash(&body);
        let framed = (&checksum.as_bytes()[..CHECKSUM_BYTES], body);
        bytes.extend(postcard::to_stdvec_cobs(&framed).map_err(io::Error::other)?);
    }
    Ok(bytes)
}

/// Adds all of `entries` to `file`, or none.
pub(super) fn append(mut file: &File, entries: &[Entry]) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(&encode(entries)?).inspect_err(|_| _ = file.set_len(length))
}

/// The entries in the file at `path`, unless it is damaged.
pub(super) fn read(path: &Path) -> Option<Vec<Entry>> {
    let decode = |frame: &mut [u8]| {
        let (checksum, body): (&[u8], &[u8]) = postcard::from_bytes_cobs(frame).ok()?;
        let is_whole = blake3::hash(body).as_bytes()[..CHECKSUM_BYTES] == *checksum;
        is_whole.then(|| postcard::from_bytes(body).ok()).flatten()
    };
    let mut bytes = fs::read(path).ok()?;
    let frames = bytes.split_inclusive_mut(|byte| *byte == 0);
    frames.filter(|frame| frame.ends_with(&[0])).map(decode).collect()
}
