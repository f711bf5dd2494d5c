//! Turning a call to a built-in tool into facts, with its paths resolved.

use std::path::Path;

use parchin_core::argument::{Lookup, Place};
use parchin_core::coding::{Fact, Step, Survey};
use parchin_core::{Call, Policy, visible};
use parchin_shell::{Act, MAX_BYTES, Need, Query, Search};
use serde_json::Value;

use super::Host;
use super::look::{self, Disk};
use crate::paths;

/// Each costs several system calls to resolve.
const MAX_ACTS: usize = 10_000;
const MAX_QUERIES: usize = 16;

struct Surveyor<'a> {
    survey: Survey,
    policy: &'a Policy,
    state: &'a Path,
    /// How many more names the searches of this call may look at.
    budget: usize,
}

impl Host {
    /// `None` for a tool that the `coding` gate has no say in.
    pub(super) fn survey(&self, call: &Call, folder: &Path) -> Option<Survey> {
        let (args, policy) = (call.args.value(), &*self.edition.policy);
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let text = |key: &str| args[key].as_str().ok_or_else(|| format!("`{key}` must be text"));
        let home = policy.folders.home.as_deref();
        // Claude Code's tools read `~` as the shell does.
        let path = |name: &str| match Path::new(name).strip_prefix("~").ok().zip(home) {
            Some((rest, home)) => home.join(rest),
            None => folder.join(name),
        };
        let mut is_command = false;
        let acts = match call.tool.as_str() {
            "Bash" | "Monitor" => text("command").and_then(|command| {
                is_command = true;
                if command.len() > MAX_BYTES || command.contains('\0') {
                    return Err(format!(
                        "a command has at most {MAX_BYTES} bytes, and no NUL. Write long text with the edit tool"
                    ));
                }
                Ok(parchin_shell::analyse(command, &folder, &Disk(home)))
            }),
            "apply_patch" => text("command").and_then(|patch| {
                let acts = parchin_shell::patch::analyse(patch, &folder);
                if acts.is_empty() { Err("the patch names no file. Correct it and retry".into()) } else { Ok(acts) }
            }),
            "Edit" | "MultiEdit" | "Write" => text("file_path").map(|name| vec![Act::Write(path(name))]),
            "NotebookEdit" => text("notebook_path").map(|name| vec![Act::Write(path(name))]),
            "Read" => text("file_path").map(|name| vec![Act::Read(path(name))]),
            "Grep" => Ok(grep(args, &path(text("path").unwrap_or(".")), &folder)),
            _ => return None,
        };
        let (project, hook_files) = (self.project().to_owned(), self.hook_files.clone());
        let survey = Survey { project, folder, is_command, hook_files, ..Survey::default() };
        let mut surveyor =
            Surveyor { survey, policy, state: self.guard.store.home(), budget: look::MAX_NAMES };
        if let Err(why) = acts.and_then(|acts| surveyor.add_all(acts)) {
            surveyor.survey.facts.push(Fact::Forbidden(why));
        }
        Some(surveyor.survey)
    }
}

/// Claude Code's search, which is ripgrep with hidden files.
fn grep(args: &Value, root: &Path, folder: &Path) -> Vec<Act> {
    let globs = args["glob"].as_str().unwrap_or_default().split_whitespace();
    let globs = globs
        .flat_map(|glob| if glob.contains('{') { vec![glob] } else { glob.split(',').collect() });
    let globs = globs.filter(|glob| !glob.is_empty()).map(String::from).collect();
    let search =
        Search { root: root.into(), from: folder.into(), hidden: true, globs, ..Search::default() };
    [Act::Read(root.into())]
        .into_iter()
        .chain(root.is_dir().then_some(Act::Search(search)))
        .collect()
}

impl Surveyor<'_> {
    fn add_all(&mut self, acts: Vec<Act>) -> Result<(), String> {
        let queries = acts.iter().filter(|act| matches!(act, Act::History(_) | Act::Tracked(_)));
        if acts.len() > MAX_ACTS || queries.count() > MAX_QUERIES {
            return Err(format!(
                "the call names more than {MAX_ACTS} paths, or {MAX_QUERIES} views of git's history. Split it up"
            ));
        }
        if acts.contains(&Act::Patch) {
            // The host applies it, so it cannot go into the sandbox, and nothing may come with it.
            if !acts.iter().all(|act| matches!(act, Act::Patch | Act::Write(_) | Act::Remove(_))) {
                return Err("send `apply_patch` by itself, with no other command".into());
            }
            self.survey.is_command = false;
        }
        acts.into_iter().try_for_each(|act| self.add(act))
    }

    fn add(&mut self, act: Act) -> Result<(), String> {
        self.survey.looked_ahead |=
            matches!(act, Act::Expand | Act::Search(_) | Act::Repository(_));
        let fact = match act {
            Act::Read(path) => Some(Fact::Read(self.resolve(&path)?)),
            Act::Write(path) => Some(Fact::Write(self.resolve(&path)?)),
            Act::Remove(path) => Some(Fact::Remove(self.resolve(&path)?)),
            Act::Mention(path) => self.resolve(&path).ok().map(Fact::Mention),
            Act::Sweep(path) => {
                self.resolve(&path)?.names().find_map(|it| self.hidden(it)).map(Fact::Uncover)
            }
            Act::Search(search) => self.search(&search).map(Fact::Uncover),
            Act::Repository(folder) => look::is_planted_repository(&folder).then(|| {
                let why =
                    "git would obey the settings of a repository that is not in a `.git`".into();
                Fact::Opaque(Step { why, prefix: None })
            }),
            Act::History(query) => self.query(&query).map(|what| {
                Fact::Outside(Step { why: format!("git would show {what}"), prefix: None })
            }),
            Act::Tracked(query) => self.query(&query).map(Fact::Uncover),
            Act::Destroy(how) => Some(Fact::Destroy(how)),
            Act::Opaque(step) => Some(opaque(step)),
            // The policy lets the sandbox reach its registries.
            Act::Outside(Need::Registry, step) if !self.policy.sandbox.network.is_empty() => {
                Some(opaque(step))
            }
            Act::Outside(need, step) => {
                let need = match need {
                    Need::Registry => "needs the network, and may run what it downloads",
                    Need::Network => "needs the network",
                    Need::Git => "changes the repository",
                    Need::Machine => "reaches the machine outside the project",
                    Need::Objects => "may show a secret file out of git's history",
                };
                let why = format!("`{}` {need}", visible::excerpt(&step.what));
                Some(Fact::Outside(Step { why, prefix: step.prefix }))
            }
            Act::Operator => return Err(
                "parchin's own commands are for the user. Ask them to run it in their own terminal"
                    .into(),
            ),
            Act::Expand | Act::Patch => None,
        };
        self.survey.facts.extend(fact);
        Ok(())
    }

    fn resolve(&self, path: &Path) -> Result<Place, String> {
        let unusable = |why: String| format!("`{}` is not usable: {why}", self.survey.show(path));
        let path = path.to_str().ok_or_else(|| unusable("it is not valid Unicode".into()))?;
        let lookup = Lookup { path, base: None, tracked: false };
        paths::resolve(&lookup, std::slice::from_ref(&self.survey.folder), None).map_err(unusable)
    }

    /// Names `path`, if it is something that the sandbox hides.
    fn hidden(&self, path: &Path) -> Option<String> {
        let is_hidden = path.starts_with(self.state) || self.survey.is_secret(path, self.policy);
        is_hidden.then(|| format!("the secret file `{}`", self.survey.show(path)))
    }

    fn search(&mut self, search: &Search) -> Option<String> {
        let mut budget = self.budget;
        let found = look::search(search, &mut budget, |path| self.hidden(path));
        self.budget = budget;
        found
    }

    fn query(&self, query: &Query) -> Option<String> {
        let Some(names) = look::git_names(query) else {
            return Some("files that could not be listed beforehand".into());
        };
        // Git names a blob by its hash when it is given one.
        let is_blob = |name: &String| {
            query.args.contains(name)
                && !query.folder.join(name).exists()
                && name.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        names.iter().find_map(|name| match is_blob(name) {
            true => Some("an object whose file is not known".into()),
            false => self.hidden(&self.survey.project.join(name)),
        })
    }
}

fn opaque(step: parchin_shell::Step) -> Fact {
    let why = format!("`{}` is not known to be harmless", visible::excerpt(&step.what));
    Fact::Opaque(Step { why, prefix: step.prefix })
}
