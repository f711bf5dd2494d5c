//! Recording, for `parchin undo`, what the host does by itself: its edits, and its commands outside the sandbox.
//!
//! The hook before a call saves what is about to change, and the hook after it records what has.

use std::collections::HashSet;

use parchin_core::coding::Confinement;
use parchin_core::{Call, Caller};
use parchin_sandbox::history::History;
use parchin_text::secrets;

use super::{HookGuard, Judged, call_id};
use crate::Admission;
use crate::sandbox::Result;

impl HookGuard {
    /// Saves what the host's own run of a judged call may change. After an error the call must not run.
    pub fn begin_step(&self, call: &Call, judged: &Judged) -> Result<()> {
        let (order, session) = (&judged.found.order, self.key());
        let is_asked = matches!(judged.admission, Admission::Pending(_))
            || judged.admission.decision().is_approval();
        let is_outside =
            judged.found.survey.is_command && order.terms.confinement == Confinement::None;
        let begun = if is_outside && !judged.only_reads {
            let begin = |history: History| {
                let recording =
                    history.begin_unwatched(&secrets::redact(&order.command), Some(&session))?;
                Ok((history, recording))
            };
            // A home folder is too much to snapshot, and a person decides on each command that runs outside.
            let is_home = self.policy().folders.home.as_deref() == Some(self.project());
            self.history()?.filter(|_| !is_home).map(begin).transpose()
        } else {
            self.loaded.begin_writing((&session, &call.tool), &judged.written, is_asked)
        };
        begun?.map_or(Ok(()), |(history, step)| {
            Ok(history.suspend(step, &session, &call_id(call))?)
        })
    }

    /// Records what a call has changed, if a step was begun for it.
    pub(super) fn finish_step(&self, call: &Call) -> Result<()> {
        let history = self.existing_history()?;
        let resumed = history.map(|it| it.resume(&self.key(), &call_id(call))).transpose()?;
        let Some(mut step) = resumed.flatten() else { return Ok(()) };
        if let Some(patch) =
            call.args.value()["command"].as_str().filter(|it| it.contains("*** Begin Patch"))
        {
            let patch = patch.to_owned();
            step.doubt_unless(move |before, after| explains(&patch, before, after));
        }
        Ok(step.finish().map(drop)?)
    }

    /// Lists the session's next steps under this prompt. Calls that the host has not reported by now never ran, or
    /// were cut off.
    pub(super) fn begin_turn(&self, prompt: &str) -> Result<()> {
        let Some(history) = self.history()? else { return Ok(()) };
        history.close_suspended(&self.key())?;
        Ok(history.begin_turn(&self.key(), &secrets::redact(prompt))?)
    }

    pub(super) fn close_steps(&self) -> Result<()> {
        self.existing_history()?.map_or(Ok(()), |history| Ok(history.close_suspended(&self.key())?))
    }

    fn history(&self) -> Result<Option<History>> {
        self.loaded.history_of(self.project())
    }

    fn existing_history(&self) -> Result<Option<History>> {
        if self.store().has_history(self.project()) { self.history() } else { Ok(None) }
    }

    fn key(&self) -> String {
        Caller::local().session_key(&self.session)
    }
}

/// Whether `patch` names every line that came or went. The host applies it to the file as that is by then, which may
/// hold an edit that a person made while the host was asking them.
fn explains(patch: &str, before: &str, after: &str) -> bool {
    let marked = |mark: char| {
        patch.lines().filter_map(|it| it.strip_prefix(mark)).map(str::trim).collect::<HashSet<_>>()
    };
    let lines =
        |text| str::lines(text).map(str::trim).filter(|it| !it.is_empty()).collect::<HashSet<_>>();
    let (old, new, context) = (lines(before), lines(after), marked(' '));
    let is_named = |lines: HashSet<&str>, mark| (&lines - &context).is_subset(&marked(mark));
    old.is_empty()
        || new.is_empty()
        || patch.contains("*** Add File:")
        || (is_named(&new - &old, '+') && is_named(&old - &new, '-'))
}
