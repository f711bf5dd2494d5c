//! Dividing what one long-lived agent changes into steps and turns, for `parchin undo`.
//!
//! The calls of one reply are a step, from when the agent gets them until their results come back. What changes
//! at other times is a step under the agent's own name, which ends when the agent has been quiet for a while. So
//! whatever an idle agent has done can be taken back while it still runs.

use std::time::{Duration, Instant};

use parchin_sandbox::history::Watched;

use super::super::live::Live;
use super::super::lock;
use super::WholeAgent;
use crate::sandbox::Result;

/// A step outside any call ends once no file has been changed for this long, or this long after it used an approval.
const QUIET: Duration = Duration::from_secs(1);

pub(super) struct Steps {
    /// The agent's name, which labels what it changes outside any call.
    pub name: String,
    /// Whether calls have been handed out since the last results came.
    is_in_calls: bool,
    /// When the present step began.
    began: Instant,
    /// The steps that have ended, and in which a file is still being written.
    unfinished: Vec<Watched>,
}

impl Steps {
    /// Until a prompt is seen, the steps are listed under the agent's `command_line`.
    pub fn new(name: String, live: &Live, command_line: &str) -> Result<Self> {
        live.steps.iter().try_for_each(|steps| steps.begin_turn(command_line))?;
        Ok(Self { name, is_in_calls: false, began: Instant::now(), unfinished: Vec::new() })
    }

    pub fn note_prompt(&mut self, agent: &WholeAgent, prompt: &str, is_first: bool) {
        // A conversation that begins during a call is a sub-agent's, and belongs to the same turn.
        if is_first && self.is_in_calls {
            return;
        }
        // If this fails, the next steps are listed under the last prompt.
        agent.live.steps.iter().for_each(|steps| _ = steps.begin_turn(prompt));
        self.end_calls(agent);
    }

    pub fn begin_calls(&mut self, agent: &WholeAgent, label: &str) {
        self.begin(agent, label);
        self.is_in_calls = true;
    }

    pub fn end_calls(&mut self, agent: &WholeAgent) {
        self.begin(agent, &self.name.clone());
        self.is_in_calls = false;
    }

    /// Ends a step that has gone quiet, and lets go of what has been used up.
    pub fn tidy(&mut self, agent: &WholeAgent) {
        let changed = lock(&agent.command.changed).filter(|at| *at > self.began);
        let mut moments = changed.into_iter().chain(agent.command.approved.first_use());
        if !self.is_in_calls && moments.any(|at| at.elapsed() > QUIET) {
            self.end_calls(agent);
        }
        self.unfinished.retain(Watched::is_open);
    }

    fn begin(&mut self, agent: &WholeAgent, label: &str) {
        let (live, command) = (&agent.live, &agent.command);
        // What was approved for one use is judged while its approval still holds.
        if command.approved.first_use().is_some() {
            live.with_files(|files| files.review_all().and_then(|()| files.apply(&live.sandbox)));
        }
        command.approved.drop_used();
        command.written.iter().for_each(|written| lock(written).clear());
        self.began = Instant::now();
        let Some((steps, step)) = live.steps.as_ref().zip(command.step.as_ref()) else { return };
        // With this lock, no attempt is between being saved and being answered.
        let files = lock(&live.files);
        let last = steps.split(step, label);
        drop(files);
        if let Err(error) = last.end() {
            live.access.commands.note(None, format!("not all changes could be recorded: {error}"));
        }
        self.unfinished.extend(Some(last).filter(Watched::is_open));
    }
}
