//! Expanding an entry's variables, and separating what may be written down from what may not.
//!
//! Hosts write `${NAME}`, `${NAME:-default}`, `${env:NAME}` and `${input:ID}`, and have names of
//! their own for the project and home folders. Only those folders are ever expanded into a policy:
//! the value of any other variable may be a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parchin_core::policy::Remote;

use super::secrets::{is_plain_setting, mask};
use super::{ConfigRoots, Entry, remote};

/// Stands for an address that is not known or may not be written down. It is never contacted.
pub const UNKNOWN_URL: &str = "https://unknown.invalid/";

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
    /// How to reach a remote server from here, with every variable expanded. It may hold secrets.
    pub remote: Option<Remote>,
    /// A remote server's headers, as a policy can have them.
    pub headers: BTreeMap<String, Header>,
    /// The variables whose values a remote server gets, in its URL or its headers.
    pub sent_variables: BTreeSet<String>,
    /// Why the gateway cannot reach a remote server at all.
    pub obstacle: Option<String>,
}

/// The value of a header, with no secret.
#[derive(Clone)]
pub enum Header {
    /// A value that is plainly harmless.
    Plain(String),
    /// The variable that holds the value.
    Variable(String),
    /// The variable that holds a bearer token.
    Token(String),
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
        let what = if self.url.is_some() { "URL" } else { "command" };
        server.cannot_start = written
            .iter()
            .find_map(|word| word.missing.as_ref())
            .map(|name| format!("its {what} needs `{name}`, which has no value here"));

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
            Some(format!("its {what} uses the variable `{name}`"))
        } else if server.command != texts {
            Some(format!("its {what} may hold a secret"))
        } else if cwd.as_deref().is_some_and(is_elsewhere) {
            Some("it starts in another folder".into())
        } else {
            self.env_file.as_ref().map(|_| "its client reads variables for it from a file".into())
        };
        server.live_folder = cwd.unwrap_or_else(|| roots.project.clone());
        if self.url.is_some() {
            server.sent_variables.extend(written[0].variables.iter().cloned());
            self.resolve_remote(&mut server, roots);
        }
        server
    }

    /// Whether `install` puts it behind the gateway.
    pub fn can_be_wrapped(&self, roots: &ConfigRoots) -> bool {
        self.url.is_none() || !(self.has_login_settings || self.resolve(roots).obstacle.is_some())
    }

    fn resolve_remote(&self, server: &mut Resolved, roots: &ConfigRoots) {
        let (mut live, has_url) = (BTreeMap::new(), server.cannot_start.is_none());
        let mut lacking = None;
        for (name, value) in &self.headers {
            let Expansion { live: value, written, variables, missing } =
                Expansion::of(value, roots);
            let only = variables.first().filter(|it| !it.contains(':')).cloned();
            let header = match only.map(|variable| (format!("${{{variable}}}"), variable)) {
                Some((whole, variable)) if written == whole => Header::Variable(variable),
                Some((whole, variable))
                    if name.eq_ignore_ascii_case("authorization")
                        && written == format!("Bearer {whole}") =>
                {
                    Header::Token(variable)
                }
                _ if variables.is_empty()
                    && is_plain_setting(&remote::variable_name(name), &written) =>
                {
                    Header::Plain(written)
                }
                _ => {
                    let variable = remote::variable_name(&format!("MCP_{}_{name}", self.name));
                    server.to_set.push(variable.clone());
                    Header::Variable(variable)
                }
            };
            server.sent_variables.extend(variables);
            server.headers.insert(name.clone(), header);
            live.insert(name.clone(), value);
            lacking = lacking.or(missing);
        }
        // A URL that only the host can complete is taken on trust.
        let url = if has_url { &server.live_command[0] } else { UNKNOWN_URL };
        match self.obstacle.map_or_else(|| remote::checked(url, &live), |why| Err(why.into())) {
            Ok(remote) => server.remote = has_url.then_some(remote),
            Err(why) => {
                server.obstacle = Some(why);
                server.cannot_start.clone_from(&server.obstacle);
                server.stays.clone_from(&server.obstacle);
            }
        }
        let lacking =
            lacking.map(|name| format!("a header needs `{name}`, which has no value here"));
        server.cannot_start = server.cannot_start.take().or(lacking);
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
