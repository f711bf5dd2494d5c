//! What a person has allowed beyond one call. A grant covers exactly the value that they were shown.

use std::collections::BTreeSet;

use jiff::Timestamp;
use parchin_core::CallId;
use parchin_core::coding::Opening;
use parchin_core::flow::Destination;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Row, Store, Subject, Txn, params};
use crate::{Error, Result};

const COLUMNS: &str = "id, scope, holder, kind, value, author, at";

/// How far a grant reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "GrantScope")]
pub enum Scope {
    /// One session and its sub-agents.
    Session,
    /// Every session of the same caller in the same project.
    Project,
}

/// A standing permission.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    /// The number to withdraw it by.
    pub id: i64,
    /// How far it reaches.
    pub scope: Scope,
    /// The session, or the caller and project, that holds it.
    pub holder: String,
    /// What it allows.
    #[serde(flatten)]
    pub destination: Destination,
    /// Who gave it.
    pub author: String,
    /// When.
    pub at: Timestamp,
}

impl Scope {
    fn as_str(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Project => "project",
        }
    }
}

impl Txn<'_> {
    /// What `session` has been granted, and the caller and project that `holder` names.
    pub fn granted(&self, session: &str, holder: &str) -> Result<BTreeSet<Destination>> {
        let sql = "SELECT kind, value FROM grants
                   WHERE (scope = 'session' AND holder = ?1) OR (scope = 'project' AND holder = ?2)";
        let read = |row: &Row| Ok(Destination { kind: row.get(0)?, value: row.get(1)? });
        Ok(self.all(sql, [&self.root_of(session)?, holder], read)?.into_iter().collect())
    }

    /// Whether a project has `opening`, or a session that was in use within the last day.
    pub fn is_granted_to_anyone(&self, opening: &Opening) -> Result<bool> {
        let Some(Destination { kind, value }) = opening.grant() else { return Ok(false) };
        let sql = "SELECT 1 FROM grants WHERE kind = ?1 AND value = ?2 AND (scope = 'project'
                     OR holder IN (SELECT id FROM sessions WHERE seen > ?3))";
        let since = self.millis() - 24 * 3_600_000;
        Ok(self.one(sql, params![kind, value, since], |_| Ok(()))?.is_some())
    }

    /// Gives a grant to the session that `subject` names, or to its project.
    pub fn grant(
        &self,
        subject: Subject,
        scope: Scope,
        granted: &Destination,
        author: &str,
    ) -> Result<()> {
        let holder = &self.holder(subject.session.unwrap_or_default(), scope)?;
        let Destination { kind, value } = granted;
        self.execute(
            "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING",
            params![
                self.head()?.seq + 1,
                scope.as_str(),
                holder,
                kind,
                value,
                author,
                self.millis(),
                subject.call.map(CallId::number),
                subject.session
            ],
        )?;
        let fields = json!({
            "action": "give", "author": author, "scope": scope, "holder": holder, "granted": granted,
        });
        self.record_fields("grant", subject, fields)
    }

    fn holder(&self, session: &str, scope: Scope) -> Result<String> {
        let sql = "SELECT caller || ' in ' || coalesce(main_project, project) FROM sessions WHERE id = ?1";
        match scope {
            Scope::Session => self.root_of(session),
            Scope::Project => Ok(self.one(sql, [session], |row| row.get(0))?.unwrap_or_default()),
        }
    }
}

impl Store {
    /// Every grant, oldest first.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.read(|txn| {
            txn.all(&format!("SELECT {COLUMNS} FROM grants ORDER BY id"), (), read_grant)
        })
    }

    /// Grants to its project what the approval of `call` has granted to its session, and returns that. A host's own
    /// prompt has no way to say so at the time.
    pub fn remember(&self, call: CallId, author: &str) -> Result<Vec<Destination>> {
        let sql = format!(
            "SELECT {COLUMNS}, session FROM grants WHERE call = ?1 AND scope = 'session' ORDER BY id"
        );
        self.write(Durability::Synced, |txn| {
            let read = |row: &Row| Ok((read_grant(row)?, row.get::<Option<String>>(7)?));
            let mut remembered = Vec::new();
            for (grant, session) in txn.all(&sql, [call.number()], read)? {
                let subject = Subject { session: session.as_deref(), call: Some(call), tool: None };
                txn.grant(subject, Scope::Project, &grant.destination, author)?;
                remembered.push(grant.destination);
            }
            Some(remembered).filter(|it| !it.is_empty()).ok_or(Error::NotPending(call))
        })
    }

    /// Takes a grant back, from the next call on.
    pub fn withdraw_grant(&self, id: i64, author: &str) -> Result<Grant> {
        self.write(Durability::Synced, |txn| {
            let sql = format!("DELETE FROM grants WHERE id = ?1 RETURNING {COLUMNS}");
            let grant = txn.all(&sql, [id], read_grant)?.pop().ok_or(Error::NoGrant(id))?;
            let fields = json!({
                "action": "withdraw", "author": author, "scope": grant.scope, "holder": grant.holder,
                "granted": grant.destination,
            });
            txn.record_fields("grant", Subject::default(), fields)?;
            Ok(grant)
        })
    }
}

fn read_grant(row: &Row) -> Result<Grant> {
    let is_project = row.get::<String>(1)? == Scope::Project.as_str();
    Ok(Grant {
        id: row.get(0)?,
        scope: if is_project { Scope::Project } else { Scope::Session },
        holder: row.get(2)?,
        destination: Destination { kind: row.get(3)?, value: row.get(4)? },
        author: row.get(5)?,
        at: row.time(6)?,
    })
}
