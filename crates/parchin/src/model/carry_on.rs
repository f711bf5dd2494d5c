//! The session of a request that parchin makes itself, to tell a model why its calls were stopped.
//!
//! The client never sees that turn, so its history lacks it. Two things make up for that: the model is reminded of the
//! stopped calls with the result of its next one, and a stored reply that was followed stands for what followed it.

use std::sync::Arc;

use serde_json::Value;

use super::{ModelSession, ReplyCall, RequestId};
use crate::Result;
use crate::digest::Key;
use crate::store::{Past, Txn};

/// How many of a session's later requests are searched for the one that followed a reply.
const LOOK_AHEAD: u32 = 64;

/// What a request that parchin makes knows of those before it.
#[derive(Clone, Debug, Default)]
pub(super) struct Carried {
    /// The request whose calls it answers.
    pub follows: Option<RequestId>,
    /// A sentence on each call that has been stopped since the client's request.
    pub reminders: Vec<String>,
    /// The tool and the arguments of each call that a person has rejected in that time.
    rejected: Vec<(String, Value)>,
}

impl Carried {
    /// Whether the model repeats a call that a person has only just rejected. They are not asked again.
    pub fn was_rejected(&self, call: &ReplyCall) -> bool {
        self.rejected.iter().any(|(tool, args)| tool == call.tool && args == call.args)
    }
}

impl ModelSession {
    /// This session, for the request that `follows` one whose calls were `stopped`: each a tool and the reason.
    /// A person has `rejected` some of those. `previous` is the stored reply that the new request continues.
    pub fn carried_on(
        &self,
        follows: RequestId,
        previous: Option<&str>,
        stopped: &[(&str, &str)],
        rejected: &[(String, Value)],
    ) -> Result<Arc<Self>> {
        let (store, caller) = (&self.loaded.store, &self.sender.caller.name);
        let previous = previous.map(|id| store.read(|txn| txn.continued(&store.key, caller, id)));
        let new = stopped.iter().map(|(tool, reason)| {
            let reason = reason.trim_end_matches('.');
            format!("before this call, you made one to `{tool}` that did not run ({reason})")
        });
        let reminders = self.carried.reminders.iter().cloned().chain(new).collect();
        Ok(Arc::new(Self {
            key: self.key.clone(),
            loaded: Arc::clone(&self.loaded),
            guard: self.guard.share(),
            sender: self.sender.clone(),
            previous: previous.transpose()?.flatten(),
            payer: self.payer.clone(),
            carried: Carried {
                follows: Some(follows),
                reminders,
                rejected: [&self.carried.rejected, rejected].concat(),
            },
        }))
    }

    /// The id of the stored reply to continue, if that is one which followed the reply that the client has named.
    pub fn followed_reply(&self) -> Option<&str> {
        let previous = &self.previous.as_ref()?.spent;
        previous.follows.and(previous.reply.as_deref())
    }
}

impl Txn<'_> {
    /// The request whose reply `caller` continues by naming `id`. A stream begins with the id of its first turn, so
    /// that stands for the last.
    pub(super) fn continued(&self, key: &Key, caller: &str, id: &str) -> Result<Option<Past>> {
        let mut found = self.answered(&key.reply_digest(caller, id))?;
        while let Some(past) = found.as_ref().filter(|it| it.spent.streamed && !it.calls.is_empty())
        {
            let later = self.requests(Some(&past.session), past.seq, LOOK_AHEAD)?;
            let next = later.iter().find(|it| it.spent.follows == Some(past.spent.request));
            let next = next.and_then(|next| next.spent.reply.as_ref());
            let next = next.map(|id| self.answered(&key.reply_digest(caller, id))).transpose()?;
            match next.flatten().filter(|next| next.seq > past.seq) {
                None => break,
                next => found = next,
            }
        }
        Ok(found)
    }
}
