//! Expanding an entry's variables, and separating what may be written down from what may not.
//!
//! Hosts write `${NAME}`, `${NAME:-default}`, `${env:NAME}` and `${input:ID}`, and have names of
//! their own for the project and home folders. Only those folders are ever expanded into a policy:
//! the value of any other variable may be a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::secrets::{is_plain_setting, mask};
use super::{ConfigRoots, Entry};

/// A server, ready both to be started and to be written into a policy.
#[derive(Clone, Default)]
pub struct Resolved {
    /// The command with every variable expanded. It may hold secrets.
    pub live_command: Vec<String>,
    /// The variables that the config sets, expanded. They may hold secrets.
    pub live_env: BTreeMap<String, String>,
    /// Where the host starts it.
    pub live_folder: PathBuf,
    /// Why it cannot be started from here.
    pub cannot_start: Option<String>,
    /// The command, or a remote server's URL, with secrets hidden.
    pub command: Vec<String>,
    /// The variables that are plainly harmless.
    pub env: BTreeMap<String, String>,
    /// The names of all the others.
    pub pass_env: BTreeSet<String>,
    /// Those of `pass_env` that the user's environment does not supply under that name today.
    pub to_set: Vec<String>,
    /// Why a policy cannot start it, so that its command has to stay in the host's config.
    pub stays: Option<String>,
}

impl Entry {
    /// Expands the entry for a policy in `roots.project`.
    pub fn resolve(&self, roots: &ConfigRoots) -> Resolved {
        let mut server =
            Resolved { pass_env: self.pass_env.iter().cloned().collect(), ..Resolved::default() };
        let words: Vec<_> = self.url.iter().chain(&self.command).collect();
        let written: Vec<_> = words.iter().map(|word| Expansion::of(word, roots)).collect();
        let texts: Vec<_> = written.iter().map(|word| word.written.clone()).collect();
        server.command = mask(&texts);
        server.live_command = written.iter().map(|word| word.live.clone()).collect();
        server.cannot_start = written
            .iter()
            .find_map(|word| word.missing.as_ref())
            .map(|name| format!("its command needs `{name}`, which has no value here"));

        for (name, value) in &self.env {
            let expanded = Expansion::of(value, roots);
            if expanded.missing.is_none() {
                server.live_env.insert(name.clone(), expanded.live.clone());
            }
            if expanded.variables.is_empty() && is_plain_setting(name, &expanded.written) {
                server.env.insert(name.clone(), expanded.written);
                server.pass_env.remove(name);
                continue;
            }
            if expanded.variables != [name.as_str()] || std::env::var_os(name).is_none() {
                server.to_set.push(name.clone());
            }
            server.pass_env.insert(name.clone());
        }

        let cwd = self.cwd.as_ref().map(|cwd| roots.project.join(Expansion::of(cwd, roots).live));
        let is_elsewhere =
            |cwd: &Path| cwd.canonicalize().ok() != roots.project.canonicalize().ok();
        server.stays = if let Some(name) = written.iter().flat_map(|w| &w.variables).next() {
            Some(format!("its command uses the variable `{name}`"))
        } else if server.command != texts {
            Some("its command may hold a secret".into())
        } else if cwd.as_deref().is_some_and(is_elsewhere) {
            Some("it starts in another folder".into())
        } else {
            self.env_file.as_ref().map(|_| "its client reads variables for it from a file".into())
        };
        server.live_folder = cwd.unwrap_or_else(|| roots.project.clone());
        server
    }
}

/// A text from a config, expanded in both ways.
#[derive(Default)]
struct Expansion {
    /// As the host would expand it.
    live: String,
    /// With the folders expanded, and other variables left as `${NAME}`.
    written: String,
    /// The names of those other variables.
    variables: Vec<String>,
    /// One of them that has no value.
    missing: Option<String>,
}

impl Expansion {
    fn of(mut text: &str, roots: &ConfigRoots) -> Self {
        let mut all = Self::default();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((inside, after)) = rest.split_once('}')
        {
            all.push(before);
            all.push_variable(inside, roots);
            text = after;
        }
        all.push(text);
        all
    }

    fn push(&mut self, text: &str) {
        self.live.push_str(text);
        self.written.push_str(text);
    }

    fn push_variable(&mut self, inside: &str, roots: &ConfigRoots) {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
        match name.strip_prefix("env:").unwrap_or(name) {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" | "PWD" => {
                self.push(&roots.project.to_string_lossy());
            }
            "workspaceFolderBasename" => {
                self.push(&roots.project.file_name().unwrap_or_default().to_string_lossy());
            }
            "userHome" | "HOME" | "USERPROFILE" => self.push(&roots.home.to_string_lossy()),
            "pathSeparator" | "/" => self.push(std::path::MAIN_SEPARATOR_STR),
            name => {
                let value = std::env::var(name).ok().filter(|value| !value.is_empty());
                match value.as_deref().or(default) {
                    Some(value) => self.live.push_str(value),
                    None => self.missing = Some(name.into()),
                }
                self.written.push_str(&format!("${{{name}}}"));
                self.variables.push(name.into());
            }
        }
    }
}
