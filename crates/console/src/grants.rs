//! The page of what approvals have allowed beyond one call.

use jiff::Timestamp;
use parchin::Result;
use parchin::store::{Grant, Scope};
use parchin_core::flow::Destination;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;

const MOST_GRANTS: usize = 200;

/// Which page of the grants to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GrantSearch {
    /// Only grants with a lower number than this.
    before: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Grants {
    /// Up to 200, newest first.
    grants: Vec<GrantRow>,
    /// What to give as `before` for the page of older grants.
    older: Option<i64>,
}

/// A standing permission.
#[derive(Serialize, JsonSchema)]
pub(crate) struct GrantRow {
    /// The number to withdraw it by.
    id: i64,
    scope: Scope,
    /// The session's key, or the caller and project, that holds it.
    holder: String,
    /// What it allows, such as `email`, `site`, `port`, `read`, `write`, `tool` or `command`.
    kind: String,
    /// Which one of that kind.
    value: String,
    /// Who gave it.
    author: String,
    /// When it was given.
    at: Timestamp,
}

impl Console {
    pub(crate) fn grants(&self, GrantSearch { before }: GrantSearch) -> Result<Grants> {
        let newest_first = self.store.grants()?.into_iter().rev();
        let mut rest = newest_first.filter(|grant| before.is_none_or(|before| grant.id < before));
        let grants: Vec<_> = rest.by_ref().take(MOST_GRANTS).map(GrantRow::from).collect();
        let older = rest.next().and(grants.last()).map(|last| last.id);
        Ok(Grants { grants, older })
    }
}

impl From<Grant> for GrantRow {
    fn from(grant: Grant) -> Self {
        let Grant { id, scope, holder, destination, author, at } = grant;
        let Destination { kind, value } = destination;
        Self { id, scope, holder, kind, value, author, at }
    }
}
