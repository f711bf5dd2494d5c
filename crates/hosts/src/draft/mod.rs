//! Drafting a policy for the servers that a user's hosts already have.
//!
//! The steps are separate, so that a person can be asked between them: [`Draft::new`] starts
//! nothing, [`Draft::list_tools`] runs the servers' code, and [`Draft::text`] gives a policy that
//! holds no secret. A draft has no effect until somebody applies it.

mod guess;
mod matrix;
mod observed;
mod render;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
pub use matrix::Matrix;
pub use observed::with_observed;
use parchin::{Guard, Policy, Source, Store};
use serde_json::Value;

use crate::configs::{ConfigRoots, Entry, Resolved};

const MAX_TOOLS: usize = 2_000;
const MAX_NAME_BYTES: usize = 32;

/// A policy in the making.
pub struct Draft {
    pub servers: Vec<Server>,
    project: PathBuf,
}

/// A server in a draft.
pub struct Server {
    /// Its name in the policy.
    pub name: String,
    /// Each place where a host has it. There is at least one.
    pub entries: Vec<Entry>,
    pub launch: Resolved,
    pub pack: Option<String>,
    /// Its tools' definitions as it gave them, or why they are not known.
    pub tools: Result<Vec<Value>, String>,
    /// A policy that has this server and nothing else.
    alone: Policy,
}

impl Draft {
    /// A draft for `entries`. Those that start the same thing become one server.
    pub fn new(entries: Vec<Entry>, roots: &ConfigRoots) -> Result<Self> {
        let mut servers: Vec<Server> = Vec::new();
        for entry in entries {
            let launch = entry.resolve(roots);
            let is_same = |other: &&mut Server| {
                let (theirs, first) = (&other.launch, &other.entries[0]);
                (&theirs.live_command, &theirs.live_env, &theirs.live_folder, &first.headers)
                    == (&launch.live_command, &launch.live_env, &launch.live_folder, &entry.headers)
            };
            if let Some(known) = servers.iter_mut().find(is_same) {
                known.launch.pass_env.extend(launch.pass_env);
                known.entries.push(entry);
                continue;
            }
            let stem = plain_name(&entry.name);
            let mut name = stem.clone();
            for number in 2.. {
                if !servers.iter().any(|server| server.name.eq_ignore_ascii_case(&name)) {
                    break;
                }
                name = format!("{stem}-{number}");
            }
            servers.push(Server::new(name, entry, launch, &roots.project)?);
        }
        Ok(Self { servers, project: roots.project.clone() })
    }

    /// The servers that [`Self::list_tools`] would start.
    pub fn startable(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.launch.cannot_start.is_none())
    }

    /// Starts every server whose tools are not known, asks for them, and stops it. This runs whatever
    /// the configs name, and sends a remote server its headers.
    pub fn list_tools(&mut self, store: &Store) {
        std::thread::scope(|scope| {
            let is_due = |it: &&mut Server| it.launch.cannot_start.is_none() && it.tools.is_err();
            for server in self.servers.iter_mut().filter(is_due) {
                scope.spawn(|| server.tools = server.list_tools(store));
            }
        });
    }

    /// The text of the policy, which is known to be valid.
    pub fn text(&self) -> Result<String> {
        let text = render::policy(&self.servers, render::Starts::WhatItCan);
        self.source(&text)?.parse()?;
        Ok(text)
    }

    /// What the policy would let an agent do.
    pub fn matrix(&self) -> Result<Matrix> {
        Ok(Matrix::new(&self.servers, &self.whole()?.parse()?))
    }

    /// Pins each listed tool that has no pin, and returns the tools that differ from theirs. An
    /// earlier pin stays, since nobody has seen the difference yet.
    pub fn pin(&self, store: Store) -> Result<Vec<String>> {
        let guard = Guard::new(store, &self.whole()?)?;
        let mut changed = Vec::new();
        for server in &self.servers {
            if let Ok(tools) = &server.tools {
                changed.extend(guard.note_definitions(&server.alone.servers[0], tools, None)?);
            }
        }
        Ok(changed)
    }

    /// The policy as if it started every server itself.
    fn whole(&self) -> Result<Source> {
        self.source(&render::policy(&self.servers, render::Starts::All))
    }

    fn source(&self, text: &str) -> Result<Source> {
        Ok(Source::from_text(text, &self.project)?)
    }
}

impl Server {
    fn new(name: String, entry: Entry, mut launch: Resolved, project: &Path) -> Result<Self> {
        if !launch.live_folder.is_dir() {
            launch.cannot_start = Some("the folder that it starts in does not exist".into());
        }
        let folder = if launch.live_folder.is_dir() { &launch.live_folder } else { project };
        let text = format!("version = 1\n[servers.{name}]\n{}", render::launch(&entry, &launch));
        let alone = Source::from_text(text, folder)?.parse();
        let alone = alone.map_err(|error| anyhow!("{}: {error}", entry.config.file.display()))?;
        let unlisted = launch.cannot_start.clone().unwrap_or_else(|| "it was not started".into());
        let pack = alone.servers[0].pack.clone();
        Ok(Self { name, entries: vec![entry], launch, pack, tools: Err(unlisted), alone })
    }

    fn list_tools(&self, store: &Store) -> Result<Vec<Value>, String> {
        let mut live = self.alone.servers[0].clone();
        match &self.launch.remote {
            Some(remote) => live.remote = Some(remote.clone()),
            None => live.command.clone_from(&self.launch.live_command),
        }
        live.env.clone_from(&self.launch.live_env);
        live.pass_env = self.launch.pass_env.iter().cloned().collect();
        // It only gives the server its folder. No call is judged, and nothing is recorded.
        let guard = Source::from_text("version = 1", &self.alone.folders.policy)
            .and_then(|source| Guard::new(store.clone(), &source));
        let guard = guard.map_err(|error| error.to_string())?.into();
        let mut tools = parchin_mcp::list_tools(&live, &guard).map_err(|reason| {
            // The reason names the program, which may be a word that has to stay hidden.
            let reason = reason.replace(&self.launch.live_command[0], &self.launch.command[0]);
            reason.split_once("is not available: ").map_or(&*reason, |(_, why)| why).to_owned()
        })?;
        // Of two tools with one name, the gateway offers the first.
        let mut seen = HashSet::new();
        tools.retain(|tool| tool["name"].as_str().is_some_and(|name| seen.insert(name.to_owned())));
        match tools.len() {
            ..=MAX_TOOLS => Ok(tools),
            _ => Err(format!("it has more than {MAX_TOOLS} tools")),
        }
    }

    /// The tools that it listed, by name.
    pub fn listed(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.tools.iter().flatten().filter_map(|tool| Some((tool["name"].as_str()?, tool)))
    }

    fn policy_name(&self, tool: &str) -> String {
        self.alone.servers[0].policy_name(tool)
    }
}

/// A host's name for a server, as one that can start a tool's name.
fn plain_name(name: &str) -> String {
    let name = parchin_text::secrets::redact(name);
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let mut name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
    name.truncate(MAX_NAME_BYTES);
    match name.trim_matches(['_', '-']) {
        "" | "parchin" => "mcp".into(),
        name => name.into(),
    }
}
