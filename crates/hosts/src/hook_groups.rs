//! Adding, removing and checking our hooks in the layout that several hosts' settings share:
//! `hooks.EVENT` is a list of groups, and each group has a `matcher` and a list of handlers.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::doctor::{self, Report, Status};
use crate::document::Document;
use crate::hook::HOST_TIMEOUT_SECONDS;
use crate::hook::event::EventKind;

/// One host's use of that layout.
pub struct HookGroups {
    /// The host's id, which ends the hook's command.
    pub host: &'static str,
    /// The events that it should send us.
    pub events: &'static [EventKind],
    /// Its settings files in a project.
    pub project_settings: &'static [&'static str],
    /// Whether a settings file switches all hooks off.
    pub switches_off: fn(&Value) -> bool,
}

/// One of our groups in a settings file. It has one handler.
pub struct Installed {
    pub event: EventKind,
    /// Its index among the event's groups.
    pub position: usize,
    pub group: Value,
}

impl HookGroups {
    /// Adds our hooks, or brings them up to date. `program` is the shell text that starts parchin.
    pub fn add(&self, settings: &mut Document, program: &str) -> Result<()> {
        let command = format!("{program} hook {}", self.host);
        for &event in self.events {
            let mut handler =
                json!({"type": "command", "command": command, "timeout": HOST_TIMEOUT_SECONDS});
            if event == EventKind::SessionEnd {
                // Not every host waits longer at the end of a session.
                handler["timeout"] = 3.into();
            } else if event.can_block() {
                handler["onFailure"] = "block".into();
            }
            let mut groups = Self::of(settings, event)?;
            let at = self.position(&groups).unwrap_or(groups.len());
            groups.splice(at..groups.len().min(at + 1), [json!({"hooks": [handler]})]);
            settings.set(&["hooks", &event.name()], groups.into())?;
        }
        Ok(())
    }

    /// Takes our hooks out.
    pub fn remove(&self, settings: &mut Document) -> Result<()> {
        self.remove_for(settings, self.events)
    }

    fn remove_for(&self, settings: &mut Document, events: &[EventKind]) -> Result<()> {
        for &event in events {
            let mut groups = Self::of(settings, event)?;
            let Some(at) = self.position(&groups) else { continue };
            groups.remove(at);
            let rest = if groups.is_empty() { Value::Null } else { groups.into() };
            settings.set(&["hooks", &event.name()], rest)?;
        }
        Ok(())
    }

    /// Adds our hooks for the events for which `other`, which the host also reads, has none.
    pub fn add_missing(
        &self,
        settings: &mut Document,
        other: &Document,
        program: &str,
    ) -> Result<()> {
        self.add(settings, program)?;
        let present: Vec<_> = self.installed(other).iter().map(|hook| hook.event).collect();
        self.remove_for(settings, &present)
    }

    /// The file of `project` that switches all hooks off, if one does.
    pub fn switch_in(&self, project: &Path) -> Option<String> {
        let mut files =
            self.project_settings.iter().flat_map(|name| Document::read(&project.join(name)));
        files.find(|it| (self.switches_off)(&it.value)).map(|it| it.file.display().to_string())
    }

    /// Our hooks in `settings`.
    pub fn installed(&self, settings: &Document) -> Vec<Installed> {
        let found = self.events.iter().filter_map(|&event| {
            let mut groups = Self::of(settings, event).ok()?;
            let position = self.position(&groups)?;
            Some(Installed { event, position, group: groups.remove(position) })
        });
        found.collect()
    }

    /// Reports whether our hooks work, and says whether any are in `settings`.
    pub fn check(&self, report: &mut Report, settings: &Document) -> bool {
        let installed = self.installed(settings);
        if installed.is_empty() {
            return false;
        }
        match self.fault(&report.roots.project, settings, &installed) {
            Some((fault, fix)) => report.add("hooks", Status::Problem, fault, Some(fix)),
            None => {
                report.add("hooks", Status::Ok, "a trial call that reads `.env` was refused", None)
            }
        }
        true
    }

    /// All the groups for `event`, ours and the user's.
    pub fn of(settings: &Document, event: EventKind) -> Result<Vec<Value>> {
        let groups = settings.get(&["hooks", &event.name()]);
        let groups = if groups.is_null() { Some(Vec::new()) } else { groups.as_array().cloned() };
        groups.with_context(|| {
            format!("{}: `hooks.{event:?}` must be a list; correct it", settings.file.display())
        })
    }

    /// Where ours is among `groups`.
    fn position(&self, groups: &[Value]) -> Option<usize> {
        groups.iter().position(|group| {
            let Some([handler]) = group["hooks"].as_array().map(Vec::as_slice) else {
                return false;
            };
            is_our_command(&handler["command"], self.host)
        })
    }

    /// The first thing that is wrong with our hooks, and its fix.
    fn fault(
        &self,
        project: &Path,
        settings: &Document,
        installed: &[Installed],
    ) -> Option<(String, &'static str)> {
        let again = "Run `parchin install CLIENT` again";
        let find = |event| installed.iter().find(|hook| hook.event == event);
        // Without `Stop`, a declined question only stays in the queue until the next prompt.
        let mut needed = self.events.iter().filter(|event| **event != EventKind::Stop);
        if let Some(event) = needed.find(|event| find(**event).is_none()) {
            return Some((format!("there is none for {event:?}"), again));
        }
        for Installed { event, group, .. } in installed {
            let handler = &group["hooks"][0];
            if !matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*")) {
                return Some((format!("the one for {event:?} fires only for some tools"), again));
            } else if event.can_block()
                && (handler["onFailure"] != "block" || handler["async"] == true)
            {
                return Some((
                    format!("the one for {event:?} lets the call run if it fails"),
                    again,
                ));
            }
        }
        let own =
            || (self.switches_off)(&settings.value).then(|| settings.file.display().to_string());
        if let Some(file) = self.switch_in(project).or_else(own) {
            return Some((format!("{file} switches all hooks off"), "Remove that setting"));
        }
        let command = find(EventKind::PreToolUse)?.command();
        let is_refused = try_hook(command, project).is_some_and(|why| why.contains("secret file"));
        (!is_refused)
            .then(|| (format!("`{command}` did not refuse a trial call that reads `.env`"), again))
    }
}

impl Installed {
    pub fn command(&self) -> &str {
        self.group["hooks"][0]["command"].as_str().unwrap_or_default()
    }
}

/// Whether `command` starts parchin's hook for the host with the id `host`.
pub fn is_our_command(command: &Value, host: &str) -> bool {
    let parts = command.as_str().unwrap_or_default().split_once(&format!(" hook {host}"));
    parts.is_some_and(|(program, _)| program.contains("parchin"))
}

/// Runs the hook `command` on `event` as its host would, and returns its reply.
pub fn run_hook(command: &str, project: &Path, event: Value) -> Option<Value> {
    let mut hook =
        doctor::start(Command::new("sh").args(["-c", command]).current_dir(project), &[event])?;
    drop(hook.stdin.take());
    doctor::first_reply(hook, |_| true)
}

/// Why the hook `command` refuses to let `.env` be read.
fn try_hook(command: &str, project: &Path) -> Option<String> {
    let event = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "doctor",
        "cwd": project,
        "tool_name": "Bash",
        "tool_input": {"command": "cat .env"},
        // Nothing will run, so nothing is recorded.
        "review_only": true,
    });
    let reply = run_hook(command, project, event)?;
    let output =
        Some(&reply["hookSpecificOutput"]).filter(|it| it["permissionDecision"] == "deny")?;
    output["permissionDecisionReason"].as_str().map(String::from)
}
