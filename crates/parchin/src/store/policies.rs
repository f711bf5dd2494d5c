//! The policies that a person has applied, by project. History only grows: a rollback adds a version.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Row, Store, Subject, Txn, params};
use crate::Result;
use crate::digest::{Digest, shorten};
use crate::source::version_of;

/// One applied version of a project's policy.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct AppliedPolicy {
    /// Its place in the project's history, from 1.
    pub number: u32,
    /// The digest of its text, which the log records with each decision.
    pub version: String,
    /// The project's folder.
    pub project: PathBuf,
    /// The file that it was read from. Its relative paths start beside that file.
    pub file: PathBuf,
    /// The file's text at the time.
    #[serde(skip)]
    pub text: String,
    /// When it was applied.
    pub at: Timestamp,
    /// Who applied it.
    pub author: String,
    /// For a rollback: the number of the version that it brought back.
    pub restores: Option<u32>,
}

const VERSIONS: &str = "SELECT row_number() OVER (ORDER BY id), project, file, text, at, author,
                          restores FROM policies WHERE project = ?1 ORDER BY id DESC";
const LATEST: &str = "SELECT (SELECT count(*) FROM policies WHERE project = ?1), project, file, text,
                        at, author, restores FROM policies WHERE project = ?1 ORDER BY id DESC LIMIT 1";

impl Txn<'_> {
    /// Gives a session a policy's file and text in place of its project's, or takes that away.
    pub fn set_session_policy(&self, session: &str, named: Option<(&Path, &str)>) -> Result<()> {
        let mut digest = None;
        if let Some((file, text)) = named {
            let file = file.to_string_lossy();
            digest = Some(shorten(&blake3::hash(format!("{file}\0{text}").as_bytes())));
            let sql = "INSERT INTO named_policies VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            self.execute(sql, params![digest, file, text])?;
        }
        let sql = "UPDATE sessions SET named_policy = ?2 WHERE id = ?1";
        self.execute(sql, params![session, digest]).map(drop)
    }

    fn latest_policy(&self, project: &Path) -> Result<Option<AppliedPolicy>> {
        self.one(LATEST, [project.to_string_lossy()], read_policy)
    }
}

impl Store {
    /// The policy last applied for `folder`, or for the nearest folder above it that has one.
    pub fn applied_policy(&self, folder: &Path) -> Result<Option<AppliedPolicy>> {
        self.read(|txn| {
            folder
                .ancestors()
                .find_map(|project| txn.latest_policy(project).transpose())
                .transpose()
        })
    }

    /// Every version that was applied for `project`, the latest first.
    pub fn policy_history(&self, project: &Path) -> Result<Vec<AppliedPolicy>> {
        self.read(|txn| txn.all(VERSIONS, [project.to_string_lossy()], read_policy))
    }

    /// The file and the text of a policy that was named for a session.
    pub(crate) fn named_policy(&self, digest: &Digest) -> Result<Option<(String, String)>> {
        let sql = "SELECT file, text FROM named_policies WHERE digest = ?1";
        self.read(|txn| txn.one(sql, [digest], |row| Ok((row.get(0)?, row.get(1)?))))
    }

    /// Puts a text in force, unless it is in force already.
    pub(crate) fn add_policy(
        &self,
        project: &Path,
        file: &Path,
        text: &str,
        restores: Option<u32>,
        author: &str,
    ) -> Result<()> {
        self.write(Durability::Synced, |txn| {
            if txn.latest_policy(project)?.is_some_and(|old| old.text == text && old.file == file) {
                return Ok(());
            }
            let (project, policy) = (&project.to_string_lossy(), &version_of(text));
            let (id, file) = (txn.head()?.seq + 1, file.to_string_lossy());
            txn.execute(
                "INSERT INTO policies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![id, project, file, text, txn.millis(), author, restores],
            )?;
            let fields = json!({"project": project, "policy": policy, "author": author, "restores": restores});
txn.record_fields("policy", Subject::default(), fields)
        })
    }
}

fn read_policy(row: &Row) -> Result<AppliedPolicy> {
    let text: String = row.get(3)?;
    Ok(AppliedPolicy {
        number: row.get(0)?,
        version: version_of(&text),
        project: row.get::<String>(1)?.into(),
        file: row.get::<String>(2)?.into(),
        text,
        at: row.time(4)?,
        author: row.get(5)?,
        restores: row.get(6)?,
    })
}
