//! The sandboxes in which the `shell` tool runs, one for each session.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use parchin::sandbox::Error;
use parchin::sandbox::session::SessionSandbox;
use parchin::{Call, Guard};

use crate::lock;

/// One more ends the sandbox that has been unused for longest. Its session gets a new one when it needs it.
const MAX_SANDBOXES: usize = 32;

/// Each with its session's key, and the most recently used last.
#[derive(Default)]
pub(crate) struct Shells(Mutex<VecDeque<(String, Arc<SessionSandbox>)>>);

impl Shells {
    /// The sandbox of `call`'s session. There is none if each command works in a folder or a copy of its own.
    pub fn of(
        &self,
        guard: &Arc<Guard>,
        call: &Call,
    ) -> Result<Option<Arc<SessionSandbox>>, Error> {
        let policy = guard.policy();
        let Some(workspace) = policy.sandbox.workspace.as_ref().filter(|_| !policy.sandbox.prepare)
        else {
            return Ok(None);
        };
        let (key, mut all) = (call.caller.session_key(&call.session), lock(&self.0));
        let known = all.iter().position(|(other, _)| *other == key).and_then(|at| all.remove(at));
        let workspace = policy.locate(workspace);
        // Dropping one ends it, as is due if the policy now names another folder.
        let sandbox = match known.filter(|(_, it)| it.works_in(&workspace)) {
            Some((_, sandbox)) => sandbox,
            None => Arc::new(SessionSandbox::for_gateway(
                Arc::clone(guard),
                &call.caller,
                &call.session,
                &workspace,
            )?),
        };
        all.push_back((key, Arc::clone(&sandbox)));
        if all.len() > MAX_SANDBOXES {
            all.pop_front();
        }
        Ok(Some(sandbox))
    }

    /// Ends them all.
    pub fn end(&self) {
        lock(&self.0).drain(..).for_each(|(_, it)| it.end());
    }
}
