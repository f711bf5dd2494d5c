//! The page of what approvals have allowed beyond one call.

use std::collections::BTreeSet;

use jiff::Timestamp;
use parchin::Result;
use parchin::store::{Grant, Scope};
use parchin_core::flow::Destination;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Console;
use crate::list::{self, Order};

/// Which grants to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GrantSearch {
    /// Words that its kind, value, holder or author must hold.
    q: Option<String>,
    /// Only this kind.
    kind: Option<String>,
    /// Only those of this reach: `session` or `project`.
    scope: Option<String>,
    /// Only those that this session, or this caller and project, holds.
    holder: Option<String>,
    #[serde(default)]
    sort: GrantSort,
    #[serde(default)]
    order: Order,
    /// How many to skip.
    offset: Option<u32>,
    /// How many, up to 200.
    limit: Option<u32>,
}

/// What grants are sorted by.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum GrantSort {
    #[default]
    At,
    Kind,
    Value,
    Holder,
    Author,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Grants {
    grants: Vec<GrantRow>,
    /// How many match.
    total: usize,
    /// The kinds of all grants.
    kinds: BTreeSet<String>,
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
    pub(crate) fn grants(&self, search: &GrantSearch) -> Result<Grants> {
        let mut grants: Vec<_> = self.store.grants()?.into_iter().map(GrantRow::from).collect();
        let kinds = grants.iter().map(|it| it.kind.clone()).collect();
        grants.retain(|it| {
            let scope = if it.scope == Scope::Project { "project" } else { "session" };
            let chosen =
                [(&search.kind, &*it.kind), (&search.scope, scope), (&search.holder, &*it.holder)];
            chosen.iter().all(|(wanted, own)| wanted.as_deref().is_none_or(|wanted| wanted == *own))
                && list::has_words(
                    search.q.as_deref(),
                    [&it.kind, &it.value, &it.holder, &it.author],
                )
        });
        grants.sort_by(|a, b| match search.sort {
            GrantSort::At => a.id.cmp(&b.id),
            GrantSort::Kind => a.kind.cmp(&b.kind),
            GrantSort::Value => a.value.cmp(&b.value),
            GrantSort::Holder => a.holder.cmp(&b.holder),
            GrantSort::Author => a.author.cmp(&b.author),
        });
        let (total, page) = (grants.len(), list::page(search.order, search.offset, search.limit));
        Ok(Grants { grants: list::cut(grants, page), total, kinds })
    }
}

impl From<Grant> for GrantRow {
    fn from(grant: Grant) -> Self {
        let Grant { id, scope, holder, destination, author, at } = grant;
        let Destination { kind, value } = destination;
        Self { id, scope, holder, kind, value, author, at }
    }
}
