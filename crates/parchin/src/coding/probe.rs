//! Finding out what can confine a session's commands.
//!
//! That takes a trial run, so the answer is kept for a while. A stale yes is safe: the command then
//! fails to start.

use std::fs;
use std::time::Duration;

use parchin_core::coding::Available;
use parchin_sandbox::{Backend, Error};

use super::HookGuard;
use crate::digest::hex;
use crate::sandbox::backend;

const YES_LASTS: Duration = Duration::from_secs(24 * 3_600);
const NO_LASTS: Duration = Duration::from_secs(60);

impl HookGuard {
    pub(super) fn available(&self) -> Available {
        let backend = backend(&self.loaded.policy.sandbox);
        match self.why_no_sandbox(&backend) {
            None => Available::Ours { can_look_around: backend == Backend::Bubblewrap },
            Some(cause)
                if self.host.may_confine && !self.folder.path.join(super::UNCONFINED).exists() =>
            {
                Available::Host(cause)
            }
            Some(cause) => Available::None(cause),
        }
    }

    fn why_no_sandbox(&self, backend: &Backend) -> Option<String> {
        let (store, project) = (&self.guard.store, self.project());
        if self.loaded.policy.folders.home.as_deref() != Some(project)
            && let Err(error) =
                parchin_sandbox::shown_path(project, "project", &[store.home().into()])
        {
            return Some(error.to_string());
        }
        let subject = format!("lasting {backend:?} {project:?} {:?}", std::env::var_os("PATH"));
        let answers = store.home().join("probes");
        let file = answers.join(hex(&store.key.digest(subject)));
        let age = fs::metadata(&file).ok().and_then(|it| it.modified().ok()?.elapsed().ok());
        match fs::read_to_string(&file).ok().zip(age) {
            Some((answer, age)) if answer == "yes" && age < YES_LASTS => return None,
            Some((answer, age)) if answer.len() > 3 && age < NO_LASTS => return Some(answer),
            _ => {}
        }
        let problem =
            parchin_sandbox::probe_lasting(backend, Some(project)).err().map(|error| match error {
                Error::Unavailable { cause, .. } => format!("{cause} (see `parchin doctor`)"),
                error => format!("the sandbox does not work: {error} (see `parchin doctor`)"),
            });
        // Without the file, the next call only tries again.
        let _ = fs::create_dir_all(answers)
            .and_then(|()| fs::write(file, problem.as_deref().unwrap_or("yes")));
        problem
    }
}
