//! Drafting a project's first policy from the servers that the user's hosts already have.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parchin::{Source, Store};
use serde::Serialize;
use serde_json::{Value, json};

use crate::configs::{self, ConfigRoots, Entry, Level};
pub use crate::draft::Matrix;
use crate::draft::{Draft, Server, with_observed};
use crate::{HOSTS, Host};

/// What becomes of the draft.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Save {
    /// It is neither written nor pinned.
    No,
    /// It becomes `parchin.toml`, which must not exist.
    New,
    /// It replaces any `parchin.toml`.
    Replace,
}

/// A draft that is being made.
pub struct Init {
    store: Store,
    project: PathBuf,
    save: Save,
    draft: Draft,
    problems: Vec<String>,
}

/// A finished draft.
#[derive(Serialize)]
pub struct Drafted {
    /// Where it was written, if it was.
    pub file: Option<PathBuf>,
    /// Its text.
    pub policy: String,
    /// A description of each server, with no secret.
    pub servers: Vec<Value>,
    /// What it lets an agent do.
    #[serde(flatten)]
    pub matrix: Matrix,
    /// What could not be read or listed.
    pub problems: Vec<String>,
    /// What the person still has to do for its servers and tools.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Init {
    /// Reads the servers of `hosts`, and starts nothing.
    pub fn new(hosts: &[&'static Host], save: Save) -> Result<Self> {
        let store = Store::open_default()?;
        let roots = ConfigRoots::find(&project(&store)?)?;
        let file = roots.project.join("parchin.toml");
        ensure!(
            save != Save::New || file.symlink_metadata().is_err(),
            "{} exists already. See a new draft with --print, or replace it with --force",
            file.display()
        );
        let (entries, problems) = configs::servers(hosts, &roots);
        Ok(Self {
            store,
            draft: Draft::new(entries, &roots)?,
            project: roots.project,
            save,
            problems,
        })
    }

    /// Lines that say what [`Self::list_tools`] would run. What looks like a secret may be a script,
    /// so a person who `is_asked` sees all of what the project wrote.
    pub fn servers_to_start(&self, is_asked: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for Server { name, entries, launch, .. } in self.draft.startable() {
            let entry = &entries[0];
            let in_full = is_asked && entry.config.level == Level::Project;
            lines.push(format!("{name}, from {}", entry.config.file.display()));
            let written: Vec<_> = entry.url.iter().chain(&entry.command).cloned().collect();
            lines.push(format!("  {:?}", if in_full { &written } else { &launch.command }));
            lines.extend(entry.cwd.iter().map(|folder| format!("  in {folder:?}")));
            lines.extend(entry.env.iter().map(|(name, value)| {
                match in_full || launch.env.contains_key(name) {
                    true => format!("  with {name}={value:?}"),
                    false => format!("  with {name}"),
                }
            }));
            let passed = launch.pass_env.iter().filter(|name| !entry.env.contains_key(*name));
            let passed = passed.chain(&launch.sent_variables);
            lines.extend(passed.map(|name| format!("  with your {name}")));
        }
        lines
    }

    /// Starts the servers, to learn their tools. This runs whatever the configs name.
    pub fn list_tools(&mut self) {
        self.draft.list_tools(&self.store);
        for Server { name, tools, .. } in &self.draft.servers {
            let unlisted = |why| format!("the tools of `{name}` were not listed: {why}");
            self.problems.extend(tools.as_ref().err().map(unlisted));
        }
    }

    /// Finishes the draft and saves it. With `observed`, it also declares the tools that were called
    /// in that session, or in the latest observed one.
    pub fn finish(self, observed: Option<Option<String>>) -> Result<Drafted> {
        let Self { store, project, save, draft, mut problems } = self;
        let (mut policy, matrix) = (draft.text()?, draft.matrix()?);
        if let Some(session) = observed {
            policy = with_observed(policy, &store, session, &project)?;
        }
        let file = (save != Save::No).then(|| project.join("parchin.toml"));
        if let Some(file) = &file {
            write(file, &policy, save == Save::Replace)
                .with_context(|| format!("cannot write {}", file.display()))?;
            for tool in draft.pin(store)? {
                problems
                    .push(format!("`{tool}` has changed since it was pinned; run `parchin pins`"));
            }
        }
        let (servers, notes) =
            (draft.servers.iter().map(describe).collect(), notes(&draft, &matrix));
        Ok(Drafted { file, policy, servers, matrix, problems, notes })
    }
}

/// The working folder if a host treats it as a project, and otherwise the project that it is in.
fn project(store: &Store) -> Result<PathBuf> {
    let here = ConfigRoots::find(&std::env::current_dir()?.canonicalize()?)?;
    let mut configs = HOSTS.iter().flat_map(|host| (host.configs)(&here));
    match configs.any(|config| config.level == Level::Project && config.file.is_file()) {
        true => Ok(here.project),
        false => Ok(Source::find(store, None, &here.project)?.project),
    }
}

/// Writes all of `text` or none of it, and never through a link.
fn write(file: &Path, text: &str, replace: bool) -> std::io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    let mut new = builder.tempfile_in(file.parent().unwrap_or(file))?;
    new.write_all(text.as_bytes())?;
    if replace { new.persist(file) } else { new.persist_noclobber(file) }?;
    Ok(())
}

fn describe(server: &Server) -> Value {
    let config = |Entry { host, config, .. }: &Entry| json!({"client": host.id, "level": config.level, "file": config.file});
    json!({
        "name": server.name,
        "command": server.launch.command,
        "pack": server.pack,
        "configs": server.entries.iter().map(config).collect::<Vec<_>>(),
        "wrapped": server.entries.iter().all(|entry| entry.is_wrapped),
        "listed": server.tools.is_ok(),
        "stays_in_client": server.launch.stays,
        "variables_to_set": server.launch.to_set,
    })
}

fn notes(draft: &Draft, matrix: &Matrix) -> Vec<String> {
    let mut notes = Vec::new();
    for Server { name, launch, .. } in &draft.servers {
        if let Some(reason) = &launch.stays {
            notes.push(format!("`{name}` stays in its client's config, because {reason}."));
        } else if !launch.to_set.is_empty() {
            let names = launch.to_set.join(", ");
            notes.push(format!("`{name}` needs these set in parchin's environment: {names}"));
        }
    }
    let undeclared = matrix.tools.iter().filter(|row| row.effect.is_none()).count();
    if undeclared > 0 {
        notes.push(format!("Tools that stay hidden until you declare them: {undeclared}"));
    }
    notes
}
