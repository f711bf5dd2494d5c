//! Marks: small files that remember which store was here, and how far its log had got.
//!
//! One is in the state folder and one is beside it, so that deleting the folder leaves one behind. A
//! mark has a line of fixed width for each [`Slot`]. A line is replaced by one write and has its own
//! checksum, so no process waits for another. Writing is best effort: a mark that lags notices less,
//! and never accuses a sound store.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const LINE_BYTES: usize = 384;
const CHECKSUM_DIGITS: usize = 16;

/// What a line of a mark vouches for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    /// The last commit that reached the disk.
    Synced,
    /// The last one that reached the operating system. A power cut may take it back.
    Written,
    /// What SQLite's main file held, without its write-ahead log.
    File,
}

/// A store as it was once seen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    /// A digest of the PostgreSQL database's address. Empty for SQLite.
    pub database: String,
    /// A digest of the store's key.
    pub store: String,
    /// When, in milliseconds.
    pub at: i64,
    /// The head of its log.
    pub head: String,
    /// For [`Slot::File`], the file's size and time. Otherwise the machine's boot.
    pub during: String,
}

/// The marks of one store. The default is none.
#[derive(Default)]
pub(super) struct Marks {
    paths: Vec<PathBuf>,
    is_read_only: bool,
    files: Vec<File>,
}

impl Marks {
    /// Those of the folder `home`'s own store, or of another `database` that is used with it.
    pub fn of(home: &Path, database: Option<&str>) -> Self {
        let ending = database.map_or("mark".into(), |database| format!("{database}.mark"));
        let mut paths = vec![home.join(format!("store.{ending}"))];
        if let Some((parent, name)) = home.parent().zip(home.file_name())
            && !is_for_scratch(parent)
        {
            paths.push(parent.join(format!(".{}.{ending}", name.display())));
        }
        Self { paths, ..Self::default() }
    }

    /// The same marks, which are then neither made nor moved on.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// The mark beside the state folder.
    pub fn outside(&self) -> Option<&Path> {
        self.paths.get(1).map(PathBuf::as_path)
    }

    /// Every line that is whole.
    pub fn read(&self) -> Vec<(Slot, Seen)> {
        let mut lines = Vec::new();
        for file in self.paths.iter().flat_map(|path| options().read(true).open(path)) {
            let mut bytes = Vec::with_capacity(3 * LINE_BYTES);
            let _ = file.take(3 * LINE_BYTES as u64).read_to_end(&mut bytes);
            let slots = [Slot::Synced, Slot::Written, Slot::File].into_iter();
            let slots = slots.zip(bytes.chunks(LINE_BYTES));
            lines.extend(slots.filter_map(|(slot, line)| Some((slot, parse(line)?))));
        }
        lines
    }

    /// Opens the marks for writing, making those that are missing. Returns how many are open.
    pub fn open(&mut self) -> usize {
        let paths = self.paths.iter().filter(|_| !self.is_read_only);
        self.files = paths.flat_map(|path| options().write(true).create(true).open(path)).collect();
        self.files.len()
    }

    pub fn write(&self, slot: Slot, seen: &Seen) {
        let json = parchin_core::json::to_raw(seen);
        let mut line = format!("{}{}", checksum(json.get().as_bytes()), json.get()).into_bytes();
        line.resize(LINE_BYTES - 1, b' ');
        line.push(b'\n');
        for file in &self.files {
            let _ = write_at(file, &line, (slot as usize * LINE_BYTES) as u64);
        }
    }

    /// Forgets the store. A process that still has it open then writes to files that nobody reads.
    pub fn remove(&self) -> Result<()> {
        self.paths.iter().try_for_each(|path| match fs::remove_file(path) {
            Err(error) if path.exists() => Err(Error::file(path)(error)),
            _ => Ok(()),
        })
    }
}

fn parse(line: &[u8]) -> Option<Seen> {
    let (sum, json) = line.trim_ascii_end().split_at_checked(CHECKSUM_DIGITS)?;
    serde_json::from_slice(json).ok().filter(|_| sum == checksum(json).as_bytes())
}

fn checksum(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..CHECKSUM_DIGITS].to_owned()
}

/// In a folder such as `/tmp`, a mark would outlive each scratch store, and anyone could plant one.
fn is_for_scratch(folder: &Path) -> bool {
    #[cfg(unix)]
    if folder.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o002 != 0) {
        return true;
    }
    std::env::temp_dir().canonicalize().is_ok_and(|temporary| temporary == folder)
}

/// For the user alone, and never through a link or into a pipe.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::OpenOptionsExt;

        use rustix::fs::OFlags;
        options.mode(0o600).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    }
    options.truncate(false);
    options
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, bytes, offset);
}
