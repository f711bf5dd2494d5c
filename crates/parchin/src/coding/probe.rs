//! Finding out whether a command can be confined in a project.
//!
//! That takes a trial run, so the answer is kept for a while. A stale yes is safe: the command then
//! fails to start.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use parchin_sandbox::{Ending, Error, Spec, Workspace};

use super::Host;
use crate::digest::hex;
use crate::sandbox::backend;

const YES_LASTS: Duration = Duration::from_secs(24 * 3_600);
const NO_LASTS: Duration = Duration::from_secs(60);

impl Host {
    /// Why a command that starts in `folder` cannot run in the sandbox, if it cannot.
    pub fn why_no_sandbox(&self, folder: &Path) -> Option<String> {
        if !folder.starts_with(self.project()) {
            return Some("it starts in a folder outside the project".into());
        }
        let (store, backend) = (&self.guard.store, backend(&self.edition.policy.sandbox));
        let subject = format!("{backend:?} {:?} {:?}", self.project(), std::env::var_os("PATH"));
        let answers = store.home().join("probes");
        let file = answers.join(hex(&store.key.digest(subject)));
        let age = fs::metadata(&file).ok().and_then(|it| it.modified().ok()?.elapsed().ok());
        match fs::read_to_string(&file).ok().zip(age) {
            Some((answer, age)) if answer == "yes" && age < YES_LASTS => return None,
            Some((answer, age)) if answer.len() > 3 && age < NO_LASTS => return Some(answer),
            _ => {}
        }
        let workspace = Some(Workspace::new(self.project()));
        let trial =
            parchin_sandbox::start(Spec { backend, workspace, ..Spec::new(["bash", "-c", ":"]) });
        let problem = match trial.and_then(|trial| trial.relay(io::empty(), io::sink(), io::sink()))
        {
            Ok(outcome) if outcome.ending == Ending::Exited(0) => None,
            Ok(_) => Some("bash does not run in the sandbox".into()),
            Err(Error::Unavailable { cause, .. }) => {
                Some(format!("{cause} (see `parchin doctor`)"))
            }
            Err(error) => Some(error.to_string()),
        };
        // Without the file, the next call only tries again.
        let _ = fs::create_dir_all(answers)
            .and_then(|()| fs::write(file, problem.as_deref().unwrap_or("yes")));
        problem
    }
}
