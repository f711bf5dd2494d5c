//! What parchin has to know about a host, and the list of hosts.
//!
//! To add one, write a file that defines a [`Host`], and add that to [`HOSTS`]. No field has a
//! default, so the compiler asks for every decision.

mod claude_code;
mod claude_desktop;
mod codex;
mod cursor;
mod vs_code;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::configs::{Config, ConfigRoots};
use crate::doctor::Report;
use crate::document::Document;
use crate::hook::event::Event;
use crate::hook::reply::Reply;
use crate::launch::Launcher;
use crate::routing::ModelApi;

/// Every host, in the order in which `init` reads them and `doctor` shows them.
pub const HOSTS: &[&Host] =
    &[&codex::HOST, &claude_code::HOST, &cursor::HOST, &vs_code::HOST, &claude_desktop::HOST];

/// A program that runs an agent.
pub struct Host {
    /// Its name on the command line, in JSON output and in the log.
    pub id: &'static str,
    /// Other spellings that the command line takes.
    pub aliases: &'static [&'static str],
    /// Its name as its makers write it.
    pub title: &'static str,
    /// The file in parchin's state that records what was installed. It must never change.
    pub(crate) install_record: &'static str,
    /// Everywhere that it looks for MCP servers, whether or not the file exists. Where two name the
    /// same server, the earlier one wins.
    pub(crate) configs: fn(&ConfigRoots) -> Vec<Config>,
    /// How its own tools and model requests are guarded. With `None`, only its MCP calls are.
    pub hooks: Option<Hooks>,
}

impl Host {
    /// Whether it keeps logs of its sessions that say what its model used.
    pub fn keeps_session_logs(&self) -> bool {
        self.hooks.as_ref().is_some_and(|hooks| !hooks.log_folders.is_empty())
    }

    /// The folders that hold those logs, whether or not they exist.
    pub fn session_logs(&self) -> Result<Vec<PathBuf>> {
        let Some(hooks) = &self.hooks else { return Ok(Vec::new()) };
        let settings = (hooks.settings_file)(&ConfigRoots::find(&std::env::current_dir()?)?);
        Ok(hooks.log_folders.iter().map(|name| settings.with_file_name(name)).collect())
    }
}

/// The keys that lead to a setting in a host's file.
pub type Key = &'static [&'static str];

/// Settings for a host's file.
pub type Settings = Vec<(Key, Value)>;

/// How a host that has hooks sends events, is set up, and is checked.
pub struct Hooks {
    /// Reads the event that it sends to a hook.
    pub(crate) decode: fn(&[u8]) -> Result<Event>,
    /// Words a reply to an event. `None` if it has no way to hear that reply.
    pub(crate) encode: fn(&Event, Reply) -> Option<Value>,
    /// Set if it also sends its events to the hooks in another host's settings.
    pub(crate) guest: Option<Guest>,
    /// Whether it puts a hook's question to the user, and runs the call only if they agree.
    pub(crate) asks_user: bool,
    /// Whether its shell stays in the folder where the last command ended.
    pub(crate) keeps_folder: bool,
    /// Whether a hook can replace the output of a call that failed, as it can any other result.
    pub(crate) replaces_failures: bool,
    /// Whether it starts its MCP servers in the project, and gives them the id of each call.
    pub(crate) tells_servers_of_session: bool,
    /// JSON pointers to the strings that the model reads in a tool's response. `None` if it reads all.
    pub(crate) visible_texts: fn(tool: &str, response: &Value) -> Option<Vec<&'static str>>,
    /// What the session's sandbox has to know about it.
    #[cfg(unix)]
    pub(crate) sandbox_facts: fn(&Event, &ConfigRoots) -> parchin::coding::HostFacts,

    /// The user's settings file, which gets our hooks.
    pub(crate) settings_file: fn(&ConfigRoots) -> PathBuf,
    /// The folders beside that file which hold its session logs, if parchin can read them.
    pub(crate) log_folders: &'static [&'static str],
    /// Other files in the same folder that decide whether hooks run.
    pub(crate) other_hook_files: &'static [&'static str],
    /// Adds our hooks, or brings them up to date. `program` is the shell text that starts parchin.
    pub(crate) add: fn(&mut Document, program: &str) -> Result<()>,
    /// Takes our hooks out.
    pub(crate) remove: fn(&mut Document) -> Result<()>,
    /// The table of variables that it sets for the agent's commands, if it has one.
    pub(crate) variables: Option<Key>,
    /// How its model requests are sent to the proxy, if they can be.
    pub(crate) model_api: Option<ModelApi>,
    /// The settings that send its telemetry to the proxy and none to its vendor, if it has any.
    pub(crate) telemetry: Option<fn(proxy: &str) -> Settings>,
    /// How it is given hooks for one run, if it can be.
    pub(crate) launcher: Option<Launcher>,

    /// Adds `doctor`'s checks of our hooks in its settings, and says whether any are there.
    pub(crate) check: fn(&mut Report, &Document) -> bool,
    /// What it does that no hook sees.
    pub(crate) uncovered: &'static str,
}

/// How another host's hook deals with the events of a host that borrows it.
pub struct Guest {
    /// Whether an event is this host's.
    pub recognises: fn(&[u8]) -> bool,
    /// Whether the borrowed hook is to judge that event. It must not if the host's own hook does.
    pub takes: fn(&[u8]) -> Result<bool>,
}

/// The running program, and the files of every host that decide whether hooks run.
#[cfg(unix)]
pub fn hook_files(roots: &ConfigRoots) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(std::env::current_exe());
    for hooks in HOSTS.iter().filter_map(|host| host.hooks.as_ref()) {
        let settings = (hooks.settings_file)(roots);
        files.extend(hooks.other_hook_files.iter().map(|name| settings.with_file_name(name)));
        files.push(settings);
    }
    files.into_iter().map(|file| file.canonicalize().unwrap_or(file)).collect()
}
