//! Telling this process of each question that it has added to the queue, so that it can find a person.

use std::sync::OnceLock;

use parchin_core::CallId;

use super::{Store, Txn};

static LISTENER: OnceLock<fn(&Store, CallId)> = OnceLock::new();

impl Txn<'_> {
    /// Has the listener told of `call`, if this transaction commits.
    pub fn announce(&self, call: CallId) {
        self.announced.set(Some(call));
    }
}

impl Store {
    /// Sets the process's one listener. It is called once the question is in the queue and the store is
    /// unlocked, while the call waits for its verdict, so it must return at once.
    #[doc(hidden)]
    pub fn on_question(listener: fn(&Self, CallId)) {
        LISTENER.get_or_init(|| listener);
    }

    pub(super) fn tell_listener(&self, call: Option<CallId>) {
        if let Some((listener, call)) = LISTENER.get().zip(call) {
            listener(self, call);
        }
    }
}
