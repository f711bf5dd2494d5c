//! parchin tokens: each names a caller and its scopes, expires, and can be revoked.
//!
//! The store keeps only a keyed digest, so a token is seen once, when it is made. It is looked up
//! on every use, so a revocation holds at once in every process.
//!
//! A token is an operator's if it lists [`OPERATOR_SCOPE`] outright; no wildcard covers that. Such
//! a token opens the console and nothing else, so an agent can never approve its own calls.

use jiff::{SignedDuration, Timestamp};
use parchin_core::{Caller, Wildcard, json};
use serde::Serialize;

use super::{Durability, Event, Store, Subject, Txn, params};
use crate::digest::hex;
use crate::{Error, Result};

/// How every token starts.
pub const TOKEN_PREFIX: &str = "parchin_";
/// The scope that makes a token an operator's.
pub const OPERATOR_SCOPE: &str = "parchin.operator";
/// How the name starts of a caller who is known only by a provider's key.
const KEY_PREFIX: &str = "key-";

/// What is known of a token.
#[derive(Clone, Debug, Serialize)]
pub struct Token {
    /// Names it in lists and in the log. It cannot be used in the token's place.
    pub id: String,
    /// Whom it names. Tokens with the same caller share sessions and daily limits.
    pub caller: String,
    /// What it may do; `*` is a wildcard.
    pub scopes: Vec<String>,
    /// When it was made.
    pub created: Timestamp,
    /// When it stops working.
    pub expires: Timestamp,
    /// Whether a person has revoked it.
    pub revoked: bool,
}

#[derive(Serialize)]
struct Changed<'a> {
    action: &'a str,
    author: &'a str,
    #[serde(flatten)]
    token: &'a Token,
}

impl Event for Changed<'_> {
    const KIND: &'static str = "token";
}

impl Store {
    /// Makes a token. Returns its secret, which cannot be had again.
    pub fn create_token(
        &self,
        caller: &str,
        scopes: &[String],
        lifetime: SignedDuration,
        author: &str,
    ) -> Result<(String, Token)> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        let is_taken = caller == Caller::local().name || caller.starts_with(KEY_PREFIX);
        if is_taken || !(1..=64).contains(&caller.len()) || !caller.chars().all(is_plain) {
            return Err(Error::CallerName);
        }
        let mut random = [[0; 16]; 2];
        getrandom::fill(random.as_flattened_mut())?;
        let secret = format!("{TOKEN_PREFIX}{}{}", hex(&random[0]), hex(&random[1]));
        let digest = self.key.digest(&secret);
        self.write(Durability::Synced, |txn| {
            let token = Token {
                id: format!("t{}", &hex(&digest)[..12]),
                caller: caller.into(),
                scopes: scopes.into(),
                created: txn.now,
                expires: txn.now.saturating_add(lifetime).unwrap_or(txn.now),
                revoked: false,
            };
            let (scopes, expires) = (json::to_raw(&scopes), token.expires.as_millisecond());
            txn.execute(
                "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0)",
                params![digest, token.id, caller, scopes.get(), txn.millis(), expires],
            )?;
            txn.record(Subject::default(), &Changed { action: "create", author, token: &token })?;
            Ok((secret, token))
        })
    }

    /// Every token, the oldest first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|txn| txn.tokens(None))
    }

    /// Revokes the token with this id or secret, or all of this caller's. Returns them.
    pub fn revoke_tokens(&self, which: &str, author: &str) -> Result<Vec<Token>> {
        let id = format!("t{}", &hex(&self.key.digest(which))[..12]);
        let which = if which.starts_with(TOKEN_PREFIX) { &id } else { which };
        self.write(Durability::Synced, |txn| {
            txn.execute("UPDATE tokens SET revoked = 1 WHERE ?1 IN (id, caller)", [which])?;
            let tokens = txn.tokens(Some(which))?;
            for token in &tokens {
                txn.record(Subject::default(), &Changed { action: "revoke", author, token })?;
            }
            Ok(tokens)
        })
    }

    /// The caller whom `secret` names, unless it is unknown, expired, revoked or an operator's.
    pub fn authenticate(&self, secret: &str) -> Result<Option<Caller>> {
        let found = self.live_token(secret)?;
        let agent = found.filter(|(_, scopes)| scopes.iter().all(|held| held != OPERATOR_SCOPE));
        Ok(agent.map(|(name, scopes)| Caller {
            name,
            scopes: Some(scopes.iter().map(Wildcard::new).collect()),
        }))
    }

    /// The operator whom `secret` names, unless it is an agent's, unknown, expired or revoked.
    #[doc(hidden)]
    pub fn authenticate_operator(&self, secret: &str) -> Result<Option<String>> {
        let found = self.live_token(secret)?;
        Ok(found.filter(|(_, scopes)| *scopes == [OPERATOR_SCOPE]).map(|(name, _)| name))
    }

    /// Leaves only `scopes` to the token with this id, or to each of this caller's, from the next
    /// request on. Refuses a scope that one of them does not have.
    #[doc(hidden)]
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
                txn.record(Subject::default(), &Changed { action: "narrow", author, token })?;
            }
            Ok(tokens)
        })
    }

    /// The caller and the scopes of `secret`, unless it is unknown, expired or revoked.
    fn live_token(&self, secret: &str) -> Result<Option<(String, Vec<String>)>> {
        let sql =
            "SELECT caller, scopes FROM tokens WHERE digest = ?1 AND expires > ?2 AND revoked = 0";
        self.read(|txn| {
            let params = params![self.key.digest(secret), txn.millis()];
            txn.one(sql, params, |row| Ok((row.get(0)?, row.json(1)?)))
        })
    }

    /// The caller who is known only by a provider's `key`, which the name does not reveal.
    pub fn key_holder(&self, key: &str) -> Caller {
        Caller { name: format!("{KEY_PREFIX}{}", &hex(&self.key.digest(key))[..12]), scopes: None }
    }
}

impl Txn<'_> {
    fn tokens(&self, which: Option<&str>) -> Result<Vec<Token>> {
        let sql = "SELECT id, caller, scopes, created, expires, revoked FROM tokens
                   WHERE ?1 IS NULL OR ?1 IN (id, caller) ORDER BY created";
        self.all(sql, [which], |row| {
            Ok(Token {
                id: row.get(0)?,
                caller: row.get(1)?,
                scopes: row.json(2)?,
                created: row.time(3)?,
                expires: row.time(4)?,
                revoked: row.get(5)?,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_until_it_expires_or_is_revoked() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        let hour = SignedDuration::from_hours(1);
        let (secret, token) = store.create_token("ci", &["fs.*".into()], hour, "me").unwrap();
        assert_eq!(store.authenticate(&secret).unwrap().unwrap().name, "ci");
        assert_eq!(store.authenticate(&token.id).unwrap(), None);
        let later = store.clone().with_clock(move || Timestamp::now() + hour);
        assert_eq!(later.authenticate(&secret).unwrap(), None);
        assert_eq!(store.revoke_tokens(&secret, "me").unwrap().len(), 1);
        assert_eq!(store.authenticate(&secret).unwrap(), None);
    }

    #[test]
    fn no_token_names_another_kind_of_caller() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        for name in ["local", &store.key_holder("sk").name, "a/b", ""] {
            assert!(store.create_token(name, &[], SignedDuration::MAX, "me").is_err(), "{name}");
        }
    }
}
