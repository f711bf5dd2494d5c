//! What the pipeline has to know of the host that sends an event: its own folders, and its own sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parchin::coding::{Host, HostFiles};
use parchin::sandbox::session::real_tmp;
use serde_json::Value;

use super::Agent;
use super::event::Event;
use crate::clients::Places;
use crate::install;

/// Fills in what `host` cannot find out by itself.
pub fn describe(host: &mut Host, agent: Agent, event: &Event) -> Result<()> {
    let places = Places::find(host.project())?;
    host.files = HostFiles { hook_files: install::hook_files(&places), ..HostFiles::default() };
    host.agent = event.agent_id.clone().unwrap_or_default();
    host.is_remote = event.tool_target_is_remote;
    if agent == Agent::Codex {
        host.may_confine = event.permission_mode.as_deref() != Some("bypassPermissions");
        return Ok(());
    }
    let notes = places.claude.clone().unwrap_or_else(|| places.home.join(".claude"));
    let outputs = outputs(event, &notes, host.project());
    // The session's id is the host's own, but it still has to be one name.
    let session = Path::new(&event.session_id).file_name();
    host.files.scratch = session.map(|name| outputs.join(name).join("scratchpad"));
    host.files.outputs = Some(outputs);
    host.may_confine = has_sandbox(&notes, host.project());
    host.wants_outside = event.disables_sandbox();
    host.files.notes = Some(notes);
    Ok(())
}

/// Claude Code's folder in `/tmp` for the project, which has the name of its folder of transcripts.
fn outputs(event: &Event, notes: &Path, project: &Path) -> PathBuf {
    let transcripts = event
        .transcript_path
        .as_deref()
        .and_then(|it| it.strip_prefix(notes.join("projects")).ok());
    let name =
        transcripts.and_then(|it| it.iter().next()).map(PathBuf::from).unwrap_or_else(|| {
            project.to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "-").into()
        });
    real_tmp().join(format!("claude-{}", rustix::process::getuid().as_raw())).join(name)
}

/// Whether one of Claude Code's settings files turns its sandbox on.
fn has_sandbox(notes: &Path, project: &Path) -> bool {
    let own =
        ["settings.json", "settings.local.json"].map(|name| project.join(".claude").join(name));
    own.into_iter().chain([notes.join("settings.json")]).any(|file| {
        let settings = fs::read(file).ok().and_then(|it| serde_json::from_slice::<Value>(&it).ok());
        settings.is_some_and(|it| it["sandbox"]["enabled"] == true)
    })
}
