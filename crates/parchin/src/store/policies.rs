//! The policies that a person has applied, by project.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;

use super::{Durability, Event, Store, Subject, time_at};
use crate::Result;

/// One applied version of a project's policy.
#[derive(Clone, Debug)]
pub struct AppliedPolicy {
    /// The project's folder.
    pub project: PathBuf,
    /// The file that it was read from. Its relative paths start beside that file.
    pub file: PathBuf,
    /// The file's text at the time.
    pub text: String,
    /// When it was applied.
    pub at: Timestamp,
    /// Who applied it.
    pub author: String,
}

#[derive(Serialize)]
struct Applied<'a> {
    project: &'a str,
    policy: &'a str,
    author: &'a str,
}

impl Event for Applied<'_> {
    const KIND: &'static str = "policy";
}

impl Store {
    /// The policy last applied for `folder`, or for the nearest folder above it that has one.
    pub fn applied_policy(&self, folder: &Path) -> Result<Option<AppliedPolicy>> {
        let sql = "SELECT file, text, at, author FROM policies
                   WHERE project = ?1 ORDER BY id DESC LIMIT 1";
        self.read(|txn| {
            let mut found = folder.ancestors().map(|project| {
                txn.one(sql, [project.to_string_lossy()], |row| {
                    Ok(AppliedPolicy {
                        project: project.to_owned(),
                        file: row.get::<_, String>(0)?.into(),
                        text: row.get(1)?,
                        at: time_at(row, 2)?,
                        author: row.get(3)?,
                    })
                })
            });
            found.find_map(Result::transpose).transpose()
        })
    }

    pub(crate) fn add_policy(
        &self,
        project: &Path,
        file: &Path,
        text: &str,
        version: &str,
        author: &str,
    ) -> Result<()> {
        let project = &project.to_string_lossy();
        self.write(Durability::Synced, |txn| {
            txn.execute(
                "INSERT INTO policies (project, file, text, at, author) VALUES (?1, ?2, ?3, ?4, ?5)",
                params![project, file.to_string_lossy(), text, txn.millis(), author],
            )?;
            txn.record(Subject::default(), &Applied { project, policy: version, author })
        })
    }
}
