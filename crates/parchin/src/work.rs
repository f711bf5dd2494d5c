//! The part of a receipt that a person reads at the end of the day: files, sites and questions.
//!
//! The files come from the steps that undo has saved, and the rest from the log.

use std::collections::BTreeSet;
use std::path::PathBuf;

use parchin_core::event::Logged;
use parchin_core::{CallId, Verdict, address, visible};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Store;
use crate::store::Record;

const MOST_LISTED: usize = 10;

/// What a session changed, where it went, and what it asked.
#[derive(Clone, Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Work {
    /// What it changed and nobody has taken back, as far as undo has saved it. Null if that record cannot be read.
    pub files: Option<Vec<ChangedFile>>,
    /// The hosts that its sandbox, its fetches and git reached, each with its port unless that is 80 or 443.
    pub sites: BTreeSet<String>,
    /// What a person was asked, in order.
    pub questions: Vec<Question>,
}

/// A file that a session changed, or a branch or tag.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct ChangedFile {
    /// Its path from the project, or a name such as `branch main`.
    pub name: String,
    /// `created`, `deleted` or `modified`.
    pub change: &'static str,
}

/// One question to a person.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Question {
    /// The call that it was about.
    pub call: CallId,
    /// The command, or the tool with what it was aimed at, or else with the start of the reason.
    pub about: String,
    /// Why it was asked.
    pub reason: String,
    /// `approved`, `rejected` or `withdrawn`. Null if nobody has answered.
    pub answer: Option<String>,
}

/// Gathers a session's [`Work`] from its records.
#[derive(Default)]
pub(crate) struct WorkReader {
    work: Work,
    /// The folders that its sandboxes could change.
    workspaces: BTreeSet<PathBuf>,
    /// The addresses of each fetch that was let through, until its result shows that it ran.
    fetches: Vec<(CallId, Vec<String>)>,
}

impl WorkReader {
    pub fn take(&mut self, record: &Record, event: Option<&Logged>) {
        let Work { sites, questions, .. } = &mut self.work;
        let text = |name| record.details.get(name).and_then(Value::as_str);
        match (event, record.call) {
            (Some(Logged::Decided(decided)), Some(call)) => {
                let is_fetch = decided.effect == Some(parchin_core::policy::Effect::Fetch);
                if is_fetch && decided.decision.verdict != Verdict::Deny {
                    self.fetches
                        .push((call, strings(&decided.args).filter_map(web_site).collect()));
                }
                if decided.decision.verdict == Verdict::Ask {
                    let reason = decided.decision.reason.to_string();
                    let about =
                        about(record.tool.as_deref().unwrap_or_default(), &decided.args, &reason);
                    questions.push(Question { call, about, reason, answer: None });
                }
            }
            (Some(Logged::Answered(answered)), Some(call)) => {
                let question = questions.iter_mut().rfind(|it| it.call == call);
                question.into_iter().for_each(|it| it.answer = Some(answered.answer.clone()));
            }
            // Nobody is asked in a session that is only observed.
            (Some(Logged::Observed(_)), Some(call)) => questions.retain(|it| it.call != call),
            (Some(Logged::Settled(_)), Some(call)) => {
                sites.extend(self.fetches.extract_if(.., |it| it.0 == call).flat_map(|it| it.1));
            }
            (Some(Logged::Sandboxed(sandboxed)), _) => {
                self.workspaces.extend(sandboxed.workspace.as_ref().map(PathBuf::from));
            }
            (None, _) if text("verdict") == Some("allow") => match record.kind.as_str() {
                "egress" => {
                    let port = record.details.get("port").and_then(Value::as_u64);
                    sites.extend(text("host").map(|host| site(host, port)));
                }
                "remote" => {
                    sites.extend(text("url").unwrap_or_default().split(", ").filter_map(git_site))
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Adds the files that `session` has changed, in its `project` and in its sandboxes' folders.
    pub fn finish(mut self, store: &Store, session: &str, project: Option<&str>) -> Work {
        self.workspaces.extend(project.map(PathBuf::from));
        Work { files: self.changed_files(store, session, project), ..self.work }
    }

    #[cfg(feature = "sandbox")]
    fn changed_files(
        &self,
        store: &Store,
        session: &str,
        project: Option<&str>,
    ) -> Option<Vec<ChangedFile>> {
        let mut files = Vec::new();
        for workspace in self.workspaces.iter().filter(|it| store.has_history(it)) {
            if store.would_change_evidence(workspace) {
                return None;
            }
            let changes = store.history_in(workspace).ok()?.changes_of_session(session).ok()?;
            let folder =
                project.and_then(|it| workspace.strip_prefix(it).ok()).unwrap_or(workspace);
            files.extend(changes.iter().filter(|it| it.is_notable()).map(|change| {
                let name = folder.join(change.name());
                let name = parchin_text::secrets::redact(&name.to_string_lossy()).into_owned();
                ChangedFile { name, change: change.verb() }
            }));
        }
        Some(files)
    }

    #[cfg(not(feature = "sandbox"))]
    fn changed_files(&self, _: &Store, _: &str, _: Option<&str>) -> Option<Vec<ChangedFile>> {
        Some(Vec::new())
    }
}

impl Work {
    /// Lines for a person, each after a line break, under labels that are `width` wide. What is empty has none.
    pub fn lines(&self, width: usize) -> String {
        let mut text = String::new();
        let mut section = |label: &str, summary: String, items: Vec<String>| {
            text += &format!("\n  {label:width$}{summary}");
            let more = items.len().saturating_sub(MOST_LISTED);
            let more = (more > 0).then(|| format!("and {more} more, which --json lists"));
            for item in items.into_iter().take(MOST_LISTED).chain(more) {
                text += &format!("\n  {:width$}{item}", "");
            }
        };
        match self.files.as_deref() {
            None => section("files", "unknown; `parchin undo --list` says why".into(), Vec::new()),
            Some([]) => {}
            Some(files) => {
                let line =
                    |it: &ChangedFile| format!("{:8}  {}", it.change, visible::excerpt(&it.name));
                section(
                    "files",
                    format!("{} changed", files.len()),
                    files.iter().map(line).collect(),
                );
            }
        }
        if !self.sites.is_empty() {
            let sites = self.sites.iter().map(|it| visible::excerpt(it)).collect();
            section("sites", format!("{} reached", self.sites.len()), sites);
        }
        if !self.questions.is_empty() {
            let line = |it: &Question| {
                let answer = it.answer.as_deref().unwrap_or("no answer");
                format!("{answer:9}  {}", visible::excerpt(&it.about))
            };
            let asked = self.questions.iter().map(line).collect();
            section("questions", format!("{} asked", self.questions.len()), asked);
        }
        text
    }
}

/// The texts among a call's guarded arguments.
fn strings(args: &Map<String, Value>) -> impl Iterator<Item = &str> {
    let values =
        args.values().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    values.filter_map(Value::as_str)
}

fn about(tool: &str, args: &Map<String, Value>, reason: &str) -> String {
    match args.get("command").and_then(Value::as_str) {
        Some(command) => command.into(),
        None if args.is_empty() => {
            format!("{tool}: {}", reason.split("; ").next().unwrap_or(reason))
        }
        None => [tool].into_iter().chain(strings(args)).collect::<Vec<_>>().join(" "),
    }
}

fn site(host: &str, port: Option<u64>) -> String {
    match port {
        None | Some(80 | 443) => host.into(),
        Some(port) => format!("{host}:{port}"),
    }
}

fn web_site(text: &str) -> Option<String> {
    let url = url::Url::parse(text).ok().filter(address::is_web)?;
    Some(site(url.host_str()?, url.port().map(u64::from)))
}

/// The host of a remote's address, which may be written `user@host:path`. A folder has none.
fn git_site(address: &str) -> Option<String> {
    if address.contains("://") {
        let url = url::Url::parse(address).ok()?;
        return Some(site(url.host_str()?, url.port().map(u64::from)));
    }
    let (login, _) = address.split_once(':').filter(|(login, _)| !login.contains('/'))?;
    login.rsplit('@').next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_has_a_site_unless_it_is_a_folder() {
        for (address, expected) in [
            ("https://git.example/a/b.git", Some("git.example")),
            ("ssh://git@git.example:2222/a", Some("git.example:2222")),
            ("git@git.example:a/b.git", Some("git.example")),
            ("/srv/a:b.git", None),
            ("file:///srv/a.git", None),
            ("", None),
        ] {
            assert_eq!(git_site(address).as_deref(), expected, "{address}");
        }
    }
}
