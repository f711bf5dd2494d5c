//! Handing a judged call back to its host, and telling the session's sandbox what the host does with it.

use std::io;
use std::path::Path;

use parchin_core::Call;
use parchin_core::coding::Confinement;
use parchin_shell::quote;
use serde_json::Value;

use super::supervisor::Message;
use super::survey::Findings;
use super::ticket::{self, Ticket};
use super::{HookGuard, Judged, agent};
use crate::sandbox::session::{self, Order};
use crate::{Admission, Error, Result};

impl HookGuard {
    /// Makes ready for the host to run a call, now or after it has asked a person. Returns the arguments that it must
    /// use in place of the call's own, if any. With `keeps_folder`, its shell is to end up where the command does.
    pub fn hand_over(
        &self,
        call: &Call,
        judged: &Judged,
        keeps_folder: bool,
    ) -> io::Result<Option<Value>> {
        let Findings { survey, order, links, input } = &judged.found;
        let expect = |ticket| {
            self.start_and_tell(&Message::Expect { agent: agent::Process::of_agent(), ticket })
        };
        if order.terms.confinement == Confinement::None {
            let paths: Vec<_> = survey.targets().cloned().collect();
            let in_tmp = paths.iter().filter(|path| path.starts_with(&self.folder.tmp));
            if !links.is_empty() || in_tmp.clone().next().is_some() {
                // It removes the links when the session ends.
                expect(None)?;
                in_tmp
                    .filter_map(|path| path.parent())
                    .for_each(|folder| _ = std::fs::create_dir_all(folder));
                let is_taken = links.iter().filter(|name| !self.folder.link(name)).count() > 0
                    && !survey.is_command;
                (!is_taken)
                    .then_some(())
                    .ok_or(io::Error::other("another program has just taken that name in /tmp"))?;
            }
            (!paths.is_empty()).then(|| self.tell(&Message::Edit { paths }, false)).transpose()?;
            return Ok(input.clone());
        }
        let keeps_folder = keeps_folder && parchin_shell::changes_folder(&order.command);
        let asked =
            matches!(judged.admission, Admission::Pending(_)).then(|| judged.admission.call());
        let ticket = Ticket {
            order: Order { keeps_folder, command: ticket::digest(&order.command), ..order.clone() },
            asked,
            project: self.project().into(),
        };
        self.folder.make()?;
        // Codex starts the command in its folder, which may be in the session's `/tmp`.
        links
            .iter()
            .filter(|name| order.directory.starts_with(session::real_tmp().join(name)))
            .for_each(|name| _ = self.folder.link(name));
        let folder = ticket.save(&self.folder)?;
        expect(Some((folder.clone(), order.command.clone())))?;
        let text = |path: &Path| {
            path.to_str()
                .map(quote)
                .ok_or(io::Error::other("parchin's paths must be valid Unicode"))
        };
        let mut line = format!(
            "{} exec --ticket {} -- bash -c {}",
            text(&std::env::current_exe()?)?,
            text(&folder)?,
            quote(&order.command)
        );
        if keeps_folder {
            let last =
                text(&self.folder.path.join("last").join(folder.file_name().unwrap_or_default()))?;
            line += &format!(
                "; parchin_status=$?; [ -s {last} ] && builtin cd -- \"$(<{last})\"; (exit $parchin_status)"
            );
        }
        if judged.admission.decision().is_approval() {
            std::fs::write(folder.join(ticket::APPROVED), "")?;
        }
        std::fs::write(folder.join(ticket::digest(&line)), "")?;
        let mut input = call.args.value().clone();
        input["command"] = line.into();
        Ok(Some(input))
    }

    /// The host asks whether `command` may leave its own sandbox. Says whether that is one of our tickets for which a
    /// person has just said yes, and so need not be asked about again.
    pub fn escalate(&self, command: &str) -> bool {
        let folders = std::fs::read_dir(&self.folder.path).into_iter().flatten().flatten();
        let line = ticket::digest(command);
        folders.map(|entry| entry.path()).find(|it| it.join(&line).exists()).is_some_and(|folder| {
            std::fs::write(folder.join(ticket::ESCALATED), "").is_ok()
                && folder.join(ticket::APPROVED).exists()
        })
    }

    /// Lets the sandbox's processes move files again, once the host's tool of `call` has finished.
    pub fn release(&self, call: &str) {
        let _ =
            self.tell(&Message::Release { call: call.into(), agent: self.agent.clone() }, false);
    }

    /// Ends the session's sandbox.
    pub fn end(&self) -> Result<()> {
        self.tell(&Message::End, true).map_err(Error::Sandbox)?;
        let _ = self.close_steps();
        if !self.folder.is_served() && self.folder.path.exists() {
            self.folder.remove();
        }
        Ok(())
    }
}
