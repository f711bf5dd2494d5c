//! What a session's results have shown: the state of files, and digests of secrets.

use std::collections::HashSet;
use std::path::Path;

use parchin_core::state::{KnownFile, Stamp};

use super::{Txn, params};
use crate::Result;
use crate::digest::{Digest, shorten};

impl Txn<'_> {
    pub fn known_file(&self, session: &str, path: &Path) -> Result<Option<KnownFile>> {
        let sql = "SELECT turn, stamp FROM sightings WHERE session = ?1 AND path = ?2";
        self.one(sql, params![session, hash(&path.to_string_lossy())], |row| {
            Ok(KnownFile { path: path.to_owned(), turn: row.get(0)?, stamp: row.get(1)? })
        })
    }

    /// Notes that the agent knows the file's content, or that the file is gone.
    pub fn note_known_file(
        &self,
        session: &str,
        path: &str,
        turn: u64,
        stamp: Option<Stamp>,
    ) -> Result<()> {
        let path = hash(path);
        match stamp {
            Some(stamp) => self.execute(
                "INSERT INTO sightings VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT (session, path) DO UPDATE SET turn = ?3, stamp = ?4",
                params![session, path, turn, stamp],
            ),
            None => self.execute(
                "DELETE FROM sightings WHERE session = ?1 AND path = ?2",
                params![session, path],
            ),
        }
        .map(drop)
    }

    pub fn secrets(&self, session: &str) -> Result<HashSet<Digest>> {
        let sql = "SELECT digest FROM secrets WHERE session = ?1";
        Ok(self.all(sql, [self.root_of(session)?], |row| row.get(0))?.into_iter().collect())
    }

    pub fn remember_secrets(&self, session: &str, digests: &[Digest]) -> Result<()> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        if digests.is_empty() {
            return Ok(());
        }
        let root = self.root_of(session)?;
        digests.iter().try_for_each(|digest| self.execute(sql, params![root, digest]).map(drop))
    }
}

fn hash(path: &str) -> Digest {
    shorten(&blake3::hash(path.as_bytes()))
}
