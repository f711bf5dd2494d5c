//! Operators' tokens, and narrowing an agent's.
//!
//! A token is an operator's if it lists [`OPERATOR_SCOPE`] outright; no wildcard covers that. Such
//! a token opens the console and nothing else, so an agent can never approve its own calls.

use parchin_core::{Wildcard, json};
use serde::Serialize;

use super::{Durability, Event, Store, Subject, Token, params};
use crate::{Error, Result};

/// The scope that makes a token an operator's.
pub const OPERATOR_SCOPE: &str = "parchin.operator";

#[derive(Serialize)]
struct Narrowed<'a> {
    action: &'a str,
    author: &'a str,
    #[serde(flatten)]
    token: &'a Token,
}

impl Event for Narrowed<'_> {
    const KIND: &'static str = "token";
}

#[doc(hidden)]
impl Store {
    /// The operator whom `secret` names, unless it is an agent's, unknown, expired or revoked.
    pub fn authenticate_operator(&self, secret: &str) -> Result<Option<String>> {
        let sql = "SELECT caller, scopes FROM tokens
                   WHERE digest = ?1 AND expires > ?2 AND revoked = 0";
        let found: Option<(String, Vec<String>)> = self.read(|txn| {
            let params = params![self.key.digest(secret), txn.millis()];
            txn.one(sql, params, |row| Ok((row.get(0)?, row.json(1)?)))
        })?;
        Ok(found.filter(|(_, scopes)| *scopes == [OPERATOR_SCOPE]).map(|(name, _)| name))
    }

    /// Leaves only `scopes` to the token with this id, or to each of this caller's, from the next
    /// request on. Refuses a scope that one of them does not have.
    pub fn narrow_tokens(
        &self,
        which: &str,
        scopes: &[String],
        author: &str,
    ) -> Result<Vec<Token>> {
        self.write(Durability::Synced, |txn| {
            let mut tokens = txn.tokens(Some(which))?;
            tokens.retain(|token| !token.revoked && token.expires > txn.now);
            for token in &mut tokens {
                // Taken as text, a pattern's own `*` is matched only by a `*` that is held.
                let is_held = |scope: &&String| {
                    let covers = |held: &String| Wildcard::new(held).matches(scope);
                    *scope != OPERATOR_SCOPE && token.scopes.iter().any(covers)
                };
                if let Some(wider) = scopes.iter().find(|scope| !is_held(scope)) {
                    return Err(Error::NotHeld { token: token.id.clone(), scope: wider.clone() });
                }
                token.scopes = scopes.into();
                let sql = "UPDATE tokens SET scopes = ?2 WHERE id = ?1";
                txn.execute(sql, [token.id.as_str(), json::to_raw(&scopes).get()])?;
                txn.record(Subject::default(), &Narrowed { action: "narrow", author, token })?;
            }
            Ok(tokens)
        })
    }
}
