//! The conversations and end users of a caller that names no session, as a service with one key does.
//!
//! Each conversation is a session, with its own reading budget and labels. A model can begin a conversation, as the
//! prompt of a sub-agent, so a new one gains nothing else: the caller's own session still pays for it, and its
//! first message vouches only if the same user has no other.

use parchin_core::money::budget::{Budget, Table};
use parchin_core::money::reserve::Limits;

use super::spent::day_of;
use super::{ModelSession, Sender};
use crate::digest::{Key, hex};
use crate::guard::IMPLICIT;
use crate::store::Txn;
use crate::{Caller, Guard, Result};

const CONVERSATION: &str = "auto-chat-";
/// The account of the requests that name no end user.
const NO_USER: &str = "none";

impl Key {
    /// What the store calls an end user, whose name may be an email address.
    pub(super) fn user_name(&self, user: &str) -> String {
        hex(&self.hasher().bytes("end user").bytes(user).finish())[..16].into()
    }

    /// How the names of the conversations of a sender's end user begin.
    fn conversations_of(&self, sender: &Sender) -> String {
        let user = sender.user.as_ref().map(|user| self.user_name(user));
        format!("{CONVERSATION}{}-", user.as_deref().unwrap_or(NO_USER))
    }
}

impl Guard {
    /// The key of the session of the conversation that has this `opening`.
    pub(super) fn conversation(&self, sender: &Sender, opening: &str) -> Result<String> {
        let key = &self.store.key;
        let opening = hex(&key.hasher().bytes("opening").bytes(opening).finish());
        let prefix = format!("{}{}-", key.conversations_of(sender), &opening[..16]);
        Ok(sender.caller.session_key(&self.session_by_prefix(&sender.caller, &prefix)?))
    }
}

impl ModelSession {
    /// The session whose limits on model requests apply.
    pub(super) fn paying_session(&self) -> &str {
        self.payer.as_ref().unwrap_or(&self.key)
    }

    /// The end user, as the store calls them. Unless users are capped, a request need not have one.
    pub(super) fn user(&self) -> Option<String> {
        let is_capped = self.loaded.policy.daily.user.limits() != Limits::default();
        let named = self.sender.user.as_ref().map(|user| self.loaded.store.key.user_name(user));
        let inherited = || self.previous.as_ref()?.spent.user.clone();
        named.or_else(inherited).or_else(|| is_capped.then(|| NO_USER.into()))
    }

    /// The end user's budget, if it has a limit.
    pub(super) fn user_budget(&self, txn: &Txn) -> Result<Option<Budget>> {
        let limits = self.loaded.policy.daily.user.limits();
        let Some(user) = self.user().filter(|_| limits != Limits::default()) else {
            return Ok(None);
        };
        let account =
            txn.user_account(&self.sender.caller.name, &user, &day_of(txn.now).to_string())?;
        Ok(Some(Budget { table: Table::User, limits, spent: account.spent, held: account.held }))
    }

    /// Whether this is a conversation that the same user's model may have begun from another.
    pub(super) fn may_be_models_own(&self) -> Result<bool> {
        if self.payer.is_none() {
            return Ok(false);
        }
        let store = &self.loaded.store;
        let prefix = self.sender.caller.session_key(&store.key.conversations_of(&self.sender));
        store.read(|txn| txn.has_other_live_session(&prefix, &self.key))
    }
}

impl Txn<'_> {
    /// The session whose limits on model requests apply to `session` now.
    pub(crate) fn payer_of(&self, session: &str) -> Result<String> {
        let (caller, name) = Caller::of_key(session);
        let own = name
            .starts_with(CONVERSATION)
            .then(|| self.live_session(&caller.session_key(IMPLICIT)));
        Ok(own.transpose()?.flatten().unwrap_or_else(|| session.into()))
    }
}
