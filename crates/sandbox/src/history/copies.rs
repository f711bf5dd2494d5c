//! File contents, each stored once under its digest, and checked against it whenever it is used.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::PathBuf;

use super::content::Digest;
use crate::Error;
use crate::error::Doing;

/// What a file takes of the disk at the least.
const BLOCK: u64 = 4096;

#[derive(Clone)]
pub(super) struct Copies(pub PathBuf);

impl Copies {
    fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(blake3::Hash::from_bytes(*digest).to_hex().as_str())
    }

    /// Stores the first `size` bytes of `file`. Returns their digest, and the room that this has taken.
    pub fn put(&self, mut file: File, size: u64) -> io::Result<(Digest, u64)> {
        let seen = digest_of((&file).take(size))?;
        if self.open(&seen).is_ok() {
            return Ok((seen, 0));
        }
        let mut copy = tempfile::NamedTempFile::new_in(&self.0)?;
        file.rewind()?;
        io::copy(&mut file.take(size), copy.as_file_mut())?;
        // It is named by what was copied, since the file may have changed in between.
        copy.rewind()?;
        let stored = digest_of(copy.as_file())?;
        copy.persist(self.path(&stored))?;
        Ok((stored, size.next_multiple_of(BLOCK)))
    }

    /// The digest of `file`, if there is a copy of it already.
    pub fn find(&self, file: &File) -> Option<Digest> {
        digest_of(file).ok().filter(|digest| self.size(digest).is_some())
    }

    /// Opens a copy, if it is whole.
    pub fn open(&self, digest: &Digest) -> io::Result<File> {
        let mut file = File::open(self.path(digest))?;
        if digest_of(&file)? != *digest {
            return Err(io::Error::new(ErrorKind::InvalidData, "the copy is damaged"));
        }
        file.rewind().map(|()| file)
    }

    /// A copy of a copy, to work on. It is removed when it is dropped.
    pub fn draft(&self, digest: &Digest) -> io::Result<tempfile::TempPath> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        io::copy(&mut self.open(digest)?, &mut draft)?;
        draft.flush().map(|()| draft.into_temp_path())
    }

    pub fn size(&self, digest: &Digest) -> Option<u64> {
        self.path(digest).metadata().ok().map(|it| it.len())
    }

    pub fn size_on_disk(&self, digest: &Digest) -> u64 {
        self.size(digest).unwrap_or(0).next_multiple_of(BLOCK)
    }

    pub fn retain(&self, needed: &HashSet<Digest>) -> Result<(), Error> {
        for entry in fs::read_dir(&self.0).at("read", &self.0)?.flatten() {
            let digest = blake3::Hash::from_hex(entry.file_name().as_encoded_bytes());
            if !digest.is_ok_and(|digest| needed.contains(digest.as_bytes())) {
                fs::remove_file(entry.path()).at("remove", &entry.path())?;
            }
        }
        Ok(())
    }
}

fn digest_of(bytes: impl Read) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(bytes)?.finalize().into())
}
