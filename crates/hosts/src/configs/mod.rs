//! Reading the MCP servers that hosts have in their config files.
//!
//! This module only reads, and starts nothing. An [`Entry`] is a server as its host has it,
//! secrets included, so it can be neither printed nor serialised. [`Entry::resolve`] separates what
//! may be written down from what may not.

mod entry;
pub mod remote;
mod resolve;
mod secrets;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use entry::Entry;
use parchin::{Source, Store};
pub use resolve::{Header, Resolved, UNKNOWN_URL};
use serde::Serialize;

use crate::Host;

/// Who wrote a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Anyone who could write to the project, such as the author of a cloned repository.
    Project,
    /// The user.
    User,
}

/// One table of servers in one of a host's files.
#[derive(Clone)]
pub struct Config {
    pub level: Level,
    /// TOML if that is its extension, and otherwise JSON with comments.
    pub file: PathBuf,
    /// The keys that lead to the table.
    pub key: Vec<String>,
    /// Whether the file is another host's, and so does not show that this one is in use.
    pub is_borrowed: bool,
}

impl Config {
    pub fn user(file: PathBuf, key: &[&str]) -> Self {
        let key = key.iter().map(|part| (*part).into()).collect();
        Self { level: Level::User, file, key, is_borrowed: false }
    }

    pub fn project(file: PathBuf, key: &[&str]) -> Self {
        Self { level: Level::Project, ..Self::user(file, key) }
    }
}

/// The folders under which hosts keep their configs.
pub struct ConfigRoots {
    pub project: PathBuf,
    pub home: PathBuf,
    /// The platform's folder for applications' settings.
    pub settings: PathBuf,
}

impl ConfigRoots {
    /// The current user's folders, for work in `project`.
    pub fn find(project: &Path) -> Result<Self> {
        let home = dirs::home_dir().context("cannot find your home folder; set HOME")?;
        let settings = dirs::config_dir().unwrap_or_else(|| home.join(".config"));
        Ok(Self { project: project.into(), home, settings })
    }

    /// The same, for the project that the working folder is in.
    pub fn here(store: &Store) -> Result<Self> {
        Self::find(&Source::find(store, None, &std::env::current_dir()?)?.project)
    }
}

/// The folder that the variable `name` holds, if it is set.
pub fn folder_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The servers that `hosts` have, and what kept any from being read. A table that two hosts
/// share is read once.
pub fn servers(hosts: &[&'static Host], roots: &ConfigRoots) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut problems) = (Vec::<Entry>::new(), Vec::new());
    let mut read = Vec::new();
    let configs = |&host: &&'static Host| std::iter::repeat(host).zip((host.configs)(roots));
    for (host, config) in hosts.iter().flat_map(configs) {
        let table = (config.file.clone(), config.key.clone());
        if read.contains(&table) {
            continue;
        }
        read.push(table);
        for entry in config.entries(host) {
            match entry {
                Ok(entry) => entries.push(entry),
                Err(problem) if problems.contains(&problem) => {}
                Err(problem) => problems.push(problem),
            }
        }
    }
    (entries, problems)
}
