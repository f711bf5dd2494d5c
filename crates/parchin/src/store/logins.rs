//! The OAuth tokens that parchin holds for remote servers, and requests for wider ones.
//!
//! A refresh token may work only once, so a process takes a lease before it uses one. The lease is
//! a time in the row, not a lock: nothing is held across the network, and it lapses if its holder
//! dies. Every change names the version that it replaces, so a slow refresh cannot undo a newer
//! login or a logout.

use std::time::Duration;

use parchin_core::CallId;
use serde::Serialize;
use serde_json::json;

use super::{Durability, Event, Store, Subject, Txn, params};
use crate::Result;

/// A server's tokens, as the store has them.
#[derive(Clone)]
pub struct StoredLogin {
    /// In whatever form the OAuth client gave them.
    pub secrets: String,
    /// Differs after every change.
    pub version: i64,
}

/// A login, as the log records it.
#[derive(Serialize)]
pub struct Login<'a> {
    /// The server's name in the policy.
    pub server: &'a str,
    /// The authorization server.
    pub issuer: &'a str,
    /// What was asked for.
    pub scopes: &'a [String],
    /// Who did it.
    pub author: &'a str,
}

impl Event for Login<'_> {
    const KIND: &'static str = "login";
}

#[doc(hidden)]
impl Store {
    /// The login that is kept under `key`.
    pub fn login(&self, key: &str) -> Result<Option<StoredLogin>> {
        let sql = "SELECT secrets, version FROM logins WHERE server = ?1";
        self.read(|txn| {
            txn.one(sql, [key], |row| {
                Ok(StoredLogin { secrets: row.get(0)?, version: row.get(1)? })
            })
        })
    }

    /// Keeps a new login in place of any other, and closes the step-ups that it satisfies.
    pub fn save_login(&self, key: &str, secrets: &str, login: &Login) -> Result<()> {
        self.write(Durability::Synced, |txn| {
            txn.execute(
                "INSERT INTO logins VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (server)
                 DO UPDATE SET issuer = ?2, secrets = ?3, version = ?4, leased = 0",
                params![key, login.issuer, secrets, new_version()?],
            )?;
            let sql = "SELECT call, scopes FROM step_ups WHERE server = ?1";
            let asked = txn.all(sql, [key], |row| Ok((row.get(0)?, row.get::<String>(1)?)))?;
            for (call, scopes) in asked {
                if scopes.split(' ').all(|scope| login.scopes.iter().any(|held| held == scope)) {
                    txn.remove_approval(CallId::from_number(call))?;
                    txn.execute("DELETE FROM step_ups WHERE call = ?1", [call])?;
                }
            }
            txn.record(Subject::default(), login)
        })
    }

    /// Takes the sole right to refresh this version of a login, for `time`. False if another
    /// process has it, or the login has changed.
    pub fn lease_login(&self, key: &str, version: i64, time: Duration) -> Result<bool> {
        let sql =
            "UPDATE logins SET leased = ?4 WHERE server = ?1 AND version = ?2 AND leased <= ?3";
        self.write(Durability::Written, |txn| {
            let until = txn.millis() + time.as_millis() as i64;
            Ok(txn.execute(sql, params![key, version, txn.millis(), until])? == 1)
        })
    }

    /// Ends a lease, with `secrets` in place of the leased version's if that is still current.
    pub fn renew_login(&self, key: &str, version: i64, secrets: &str) -> Result<()> {
        let sql = "UPDATE logins SET secrets = ?3, version = ?4, leased = 0
                   WHERE server = ?1 AND version = ?2";
        self.write(Durability::Synced, |txn| {
            txn.execute(sql, params![key, version, secrets, new_version()?]).map(drop)
        })
    }

    /// Forgets a login, and returns its secrets so that they can be revoked.
    pub fn remove_login(&self, key: &str, server: &str, author: &str) -> Result<Option<String>> {
        self.write(Durability::Synced, |txn| {
            let sql = "DELETE FROM logins WHERE server = ?1 RETURNING secrets";
            let secrets = txn.all(sql, [key], |row| row.get(0))?.pop();
            if secrets.is_some() {
                let fields = json!({"server": server, "author": author});
                txn.record_fields("logout", Subject::default(), fields)?;
            }
            Ok(secrets)
        })
    }

    /// The further scopes that a person has approved for the login `key`.
    pub fn approved_scopes(&self, key: &str) -> Result<Vec<String>> {
        let sql = "SELECT scopes FROM step_ups JOIN approvals USING (call)
                   WHERE server = ?1 AND state = 'approved' AND expires > ?2 ORDER BY call";
        let lists =
            self.read(|txn| txn.all(sql, params![key, txn.millis()], |row| row.get::<String>(0)))?;
        Ok(lists.iter().flat_map(|list| list.split(' ')).map(String::from).collect())
    }
}

impl Txn<'_> {
    pub fn add_step_up(&self, call: CallId, key: &str, scopes: &str) -> Result<()> {
        self.execute("DELETE FROM step_ups WHERE call NOT IN (SELECT call FROM approvals)", ())?;
        let sql = "INSERT INTO step_ups VALUES (?1, ?2, ?3)";
        self.execute(sql, params![call.number(), key, scopes]).map(drop)
    }
}

fn new_version() -> Result<i64> {
    Ok(getrandom::u64()?.cast_signed())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const LOGIN: Login = Login { server: "a", issuer: "i", scopes: &[], author: "me" };
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn one_process_refreshes_until_its_lease_lapses() {
        let home = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Store::open(home.path()).unwrap());
        first.save_login("k", "old", &LOGIN).unwrap();
        let version = first.login("k").unwrap().unwrap().version;
        assert!(first.lease_login("k", version, MINUTE).unwrap());
        assert!(!second.lease_login("k", version, MINUTE).unwrap());
        let later = second.with_clock(|| Timestamp::now() + MINUTE);
        assert!(later.lease_login("k", version, MINUTE).unwrap());
    }

    #[test]
    fn a_slow_refresh_undoes_neither_a_login_nor_a_logout() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        store.save_login("k", "old", &LOGIN).unwrap();
        let version = store.login("k").unwrap().unwrap().version;
        store.save_login("k", "new", &LOGIN).unwrap();
        store.renew_login("k", version, "refreshed").unwrap();
        assert_eq!(store.remove_login("k", "a", "me").unwrap().as_deref(), Some("new"));
        store.renew_login("k", version, "refreshed").unwrap();
        assert!(store.login("k").unwrap().is_none());
    }
}
