//! Turning the paths of a call to a built-in tool into facts, with their links resolved.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use parchin_core::argument::Lookup;
use parchin_core::coding::{Available, Fact, Region, Step, Survey, Target};
use parchin_core::{Call, Policy};
use parchin_git::{Git, Repository};
use parchin_shell::{Act, Query, Search};
use serde_json::Value;

use super::tmp::Disk;
use super::{HookGuard, acts, look};
use crate::paths;
use crate::sandbox::session::{self, Order, real_tmp};

/// The most secret files that a search can be told to leave out.
const MAX_LEFT_OUT: usize = 100;

/// A survey, and what running its call takes besides.
#[derive(Default)]
pub(super) struct Findings {
    pub survey: Survey,
    /// What the sandbox is to be told of a command.
    pub order: Order,
    /// The names in `/tmp` that have to lead into the session's, for a tool or a command that runs outside.
    pub links: BTreeSet<OsString>,
    /// The arguments that one of the host's tools is to get in place of its own.
    pub input: Option<Value>,
}

pub(super) struct Surveyor<'a> {
    pub hook: &'a HookGuard,
    pub policy: &'a Policy,
    pub call: &'a Call,
    pub acts: &'a [Act],
    pub found: Findings,
    disk: Disk,
    git: OnceCell<Option<Git>>,
    names_left: usize,
}

impl HookGuard {
    /// `None` for a tool that the `coding` gate has no say in.
    pub(super) fn survey(&self, call: &Call, folder: &Path) -> Option<Findings> {
        let (args, policy, state) =
            (call.args.value(), &self.loaded.policy, self.guard.store.home());
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        let undeclared =
            self.unknown_tool.clone().filter(|it| *it == call.tool).map(Fact::Undeclared);
        let question = || acts::question(&call.tool, args).map(|why| Fact::Question(why.into()));
        if let Some(fact) = undeclared.or_else(question) {
            let survey = Survey { facts: vec![fact], folder, ..Survey::default() };
            return Some(Findings { survey, ..Findings::default() });
        }
        let is_shell = matches!(&*call.tool, "Bash" | "Monitor");
        (is_shell || call.tool == "apply_patch" || acts::path_argument(&call.tool).is_some())
            .then_some(())?;
        let (places, _) = session::places(policy, self.project(), &self.folder, &self.host.files);
        let sandbox = self.available();
        let tmp = matches!(sandbox, Available::Ours { .. }).then(|| self.folder.tmp.clone());
        let disk = Disk::new(&places, state, tmp);
        let acts = acts::read(&call.tool, args, &folder, &disk)?;
        let is_command = is_shell && acts.as_ref().is_ok_and(|acts| !acts.contains(&Act::Patch));
        let polls = acts::polls(&call.tool, args);
        let survey = Survey { places, folder, is_command, polls, sandbox, ..Survey::default() };
        let (all, found) =
            (acts.clone().unwrap_or_default(), Findings { survey, ..Findings::default() });
        let mut surveyor = Surveyor {
            hook: self,
            policy,
            call,
            acts: &all,
            found,
            disk,
            git: OnceCell::new(),
            names_left: look::MAX_NAMES,
        };
        let start = is_command.then(|| Act::List(surveyor.found.survey.folder.clone()));
        if let Err(why) = acts
            .and_then(|acts| start.into_iter().chain(acts).try_for_each(|act| surveyor.add(act)))
        {
            surveyor.fact(Fact::Forbidden(why));
        }
        Some(surveyor.found)
    }
}

impl Surveyor<'_> {
    fn add(&mut self, act: Act) -> Result<(), String> {
        self.found.survey.looked_ahead |=
            matches!(act, Act::Expand | Act::Search(_) | Act::Repository(_));
        let fact = match act {
            Act::Read(path) => Fact::Read(self.target(&path, false)?),
            Act::Write(path) => Fact::Write(self.target(&path, true)?),
            Act::Remove(path) => Fact::Remove(self.target(&path, true)?),
            Act::Load(path) => Fact::Load(self.target(&path, false)?),
            Act::List(path) => {
                let Ok(target) = self.target(&path, false) else { return Ok(()) };
                Fact::Look(target)
            }
            Act::Mention(path) => {
                let Ok(target) = self.target(&path, false) else { return Ok(()) };
                Fact::Mention(target)
            }
            Act::Sweep(path) => {
                let target = self.target(&path, false)?;
                let hidden = target
                    .place
                    .names()
                    .find(|it| !self.is_masked() && self.is_hidden(it))
                    .cloned();
                hidden.map_or(Fact::Look(target), |path| self.uncover(&path))
            }
            Act::Search(search) => return self.search(search),
            Act::Tracked(query) if self.is_masked() => {
                Fact::Look(self.target(&query.folder, false)?)
            }
            Act::Tracked(query) => {
                let Some(what) = self.first_hidden(&query) else { return Ok(()) };
                Fact::Uncover(what)
            }
            Act::History(query) => {
                let Some(what) = self.shown_by_history(&query) else { return Ok(()) };
                Fact::Question(format!("git would show {what}"))
            }
            Act::Repository(folder)
                if look::is_planted_repository(&self.disk.locate(&folder))
                    || self.is_temporary(&folder) =>
            {
                let why =
                    "git would obey the settings of a repository that the agent may have written"
                        .into();
                Fact::Opaque(Step { why, ..Step::default() })
            }
            Act::Repository(folder) => Fact::Look(self.target(&folder, false)?),
            Act::ReadUnknown if self.is_masked() => return Ok(()),
            Act::ReadUnknown => Fact::Uncover("files that its text does not name".into()),
            Act::Erase(path) => {
                let target = self.target(&path, false)?;
                if !self.holds_work(&target) {
                    return Ok(());
                }
                Fact::Question(format!(
                    "it deletes `{}` with all that is in it",
                    self.found.survey.places.show(&path)
                ))
            }
            Act::Expand | Act::Patch => return Ok(()),
            other => return self.add_step(other),
        };
        self.fact(fact);
        Ok(())
    }

    pub fn fact(&mut self, fact: Fact) {
        self.found.survey.facts.push(fact);
    }

    pub fn git(&self) -> Option<&Git> {
        self.git.get_or_init(|| session::trusted_git(self.hook.project())).as_ref()
    }

    /// Whether the call will run where secret files are masked.
    pub fn is_masked(&self) -> bool {
        let may_leave = self.hook.host.wants_outside
            || self.policy.lets_commands_out()
            || self.acts.iter().any(|act| matches!(act, Act::Outside(..)));
        self.has_sandbox()
            && self.found.survey.is_command
            && !(may_leave && self.acts.iter().any(|it| it.step().is_some()))
    }

    pub fn has_sandbox(&self) -> bool {
        matches!(self.found.survey.sandbox, Available::Ours { .. })
    }

    fn is_temporary(&self, folder: &Path) -> bool {
        self.found.survey.places.region(&self.disk.locate(folder)) == Region::Temporary
    }

    /// The repository at `folder`, if its settings are ones that the agent cannot have written.
    pub fn repository(&self, folder: &Path) -> Option<Repository> {
        let folder =
            self.disk.locate(folder).canonicalize().ok().filter(|it| !self.is_temporary(it))?;
        Repository::find(&folder).filter(|_| !look::is_planted_repository(&folder))
    }

    pub fn target(&mut self, named: &Path, writes: bool) -> Result<Target, String> {
        let located = self.locate(named, writes)?;
        let survey = &self.found.survey;
        let unusable =
            |why: String| format!("`{}` is not usable: {why}", survey.places.show(named));
        let path = located.to_str().ok_or_else(|| unusable("it is not valid Unicode".into()))?;
        let lookup = Lookup { path, base: None, tracked: false };
        let place = paths::resolve(&lookup, std::slice::from_ref(&survey.folder), None)
            .map_err(unusable)?;
        let (path, region) = (&place.path, survey.places.region(&place.path));
        let is_near = matches!(region, Region::Project | Region::Temporary);
        let holder = if is_near || region == Region::Shown {
            path.clone()
        } else {
            session::holder(&survey.places, path)
        };
        // In the sandbox, mounts and the trap know of these.
        let is_obeyed = writes && !self.is_masked() && {
            let obeyed = session::obeyed_indirectly(&survey.places, self.git(), path);
            obeyed.iter().any(|it| path.starts_with(it))
        };
        Ok(Target {
            is_obeyed,
            exists: path.symlink_metadata().is_ok(),
            is_harmless: is_near && is_harmless(self.policy, path),
            holder,
            place,
        })
    }

    /// Where `path` leads for this call, which for a path in `/tmp` may take a link or a rewritten argument.
    fn locate(&mut self, path: &Path, writes: bool) -> Result<PathBuf, String> {
        let Some((name, rest)) = self.disk.in_tmp(path) else { return Ok(path.into()) };
        let (own, real) = (self.disk.locate(path), real_tmp().join(&name));
        if !self.has_sandbox() {
            use std::os::unix::fs::MetadataExt;
            let is_others = real
                .symlink_metadata()
                .is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw());
            self.found
                .survey
                .places
                .temporary
                .extend((!is_others && !name.is_empty()).then_some(real));
            return Ok(path.into());
        } else if self.found.survey.is_command {
            self.found.links.extend(own.exists().then_some(name));
            return Ok(own);
        }
        let is_new = self.call.tool == "Write" || !real_tmp().join(&rest).exists();
        if !(own.exists() || (writes && is_new) || self.hook.folder.is_linked(&name)) {
            // Another program's file, such as a picture that the user has saved there.
            return Ok(path.into());
        }
        match acts::path_argument(&self.call.tool).filter(|_| self.call.tool != "view_image") {
            _ if self.hook.folder.can_link(&name) => drop(self.found.links.insert(name)),
            Some(key) => self.input()[key] = own.to_string_lossy().into(),
            None => {
                return Err(format!(
                    "another program has `{}`. Use another name in /tmp",
                    real.display()
                ));
            }
        }
        Ok(own)
    }

    fn input(&mut self) -> &mut Value {
        self.found.input.get_or_insert_with(|| self.call.args.value().clone())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        is_hidden(self.policy, self.hook.store().home(), &self.found.survey, path)
    }

    fn uncover(&self, path: &Path) -> Fact {
        Fact::Uncover(format!("the secret file `{}`", self.found.survey.places.show(path)))
    }

    fn search(&mut self, mut search: Search) -> Result<(), String> {
        let root = self.target(&search.root, false)?;
        let (is_near, real_root) = (
            matches!(
                self.found.survey.places.region(&root.place.path),
                Region::Project | Region::Temporary
            ),
            root.place.path.clone(),
        );
        self.fact(Fact::Look(root));
        if self.is_masked() {
            return Ok(());
        }
        search.root = self.locate(&search.root, false)?;
        let (is_hosts, host) = (self.call.tool == "Grep", &self.hook.host.search);
        search.links |= is_hosts && host.follows_links;
        let can_skip = is_hosts && is_near && !host.keeps_globs;
        let (policy, state, survey) = (self.policy, self.hook.store().home(), &self.found.survey);
        let found = look::search(&search, &mut self.names_left, &|path| {
            is_hidden(policy, state, survey, path)
        });
        match found.as_deref() {
            Some([]) => {}
            Some(paths) if can_skip && paths.len() <= MAX_LEFT_OUT => {
                // The host splits its globs at spaces and commas.
                let is_special = |c: char| c.is_whitespace() || "\\*?[]{},".contains(c);
                let name = |path: &PathBuf| {
                    path.strip_prefix(&real_root)
                        .unwrap_or(path)
                        .to_string_lossy()
                        .replace(is_special, "?")
                };
                let own = self.call.args.value()["glob"].as_str().map(String::from);
                let globs: Vec<_> = own
                    .into_iter()
                    .chain(paths.iter().map(|path| format!("!**/{}", name(path))))
                    .collect();
                self.input()["glob"] = globs.join(" ").into();
            }
            Some([path, ..]) => self.fact(self.uncover(path)),
            None => self.fact(Fact::Uncover(format!(
                "more than {} files, which is too many to check for secrets",
                look::MAX_NAMES
            ))),
        }
        Ok(())
    }

    /// No mask covers git's objects, so a command that would show a secret out of them asks.
    fn shown_by_history(&self, query: &Query) -> Option<String> {
        // These compare only the work tree with the index, in which a masked file has not changed.
        let mut options = query.args.iter().take_while(|word| *word != "--");
        let is_plain = |word: &String| {
            let is_staged = ["--cached", "--staged"]
                .iter()
                .any(|it| word.len() > 3 && it.starts_with(word.as_str()));
            (word.starts_with('-') && !is_staged) || query.folder.join(word).exists()
        };
        if self.is_masked()
            && options.next().is_some_and(|name| name == "diff")
            && options.all(is_plain)
        {
            return None;
        }
        self.first_hidden(query)
    }

    /// The first thing in the listing of `query` that the agent may not see.
    fn first_hidden(&self, query: &Query) -> Option<String> {
        let (folder, project) = (self.disk.locate(&query.folder), self.hook.project());
        let git = self.git().filter(|_| !self.is_temporary(&folder));
        let Some(names) = git.and_then(|git| {
            look::git_names(git, &Query { folder: folder.clone(), ..query.clone() })
        }) else {
            // In the sandbox any script can read the objects, so a doubt is not worth a question.
            return (!self.is_masked()).then(|| "files that could not be listed beforehand".into());
        };
        names.into_iter().find_map(|name| {
            // Git names a blob by its hash when it is given one.
            let is_blob = query.args.contains(&name)
                && !folder.join(&name).exists()
                && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            let path = project.join(&name);
            let what = || format!("the secret file `{}`", self.found.survey.places.show(&path));
            if is_blob || name == look::NO_NAME {
                Some("an object whose file is not known".into())
            } else {
                self.is_hidden(&path).then(what)
            }
        })
    }

    /// Whether deleting all of `target` would take more than a build makes again.
    fn holds_work(&self, target: &Target) -> bool {
        let (path, places) = (&target.place.path, &self.found.survey.places);
        let is_rebuilt = || {
            let inside = |it: &&Path| places.tree_of(it).is_some_and(|tree| tree != it);
            let query = Query {
                folder: path.clone(),
                args: ["ls-files", "-z", "--", "."].map(String::from).into(),
            };
            path.ancestors().take_while(inside).any(parchin_sandbox::history::is_rebuilt)
                && self
                    .git()
                    .and_then(|git| look::git_names(git, &query))
                    .is_some_and(|names| names.is_empty())
        };
        let has_files = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        has_files
            && !matches!(places.region(path), Region::Temporary | Region::Cache)
            && !is_rebuilt()
    }
}

/// A `.env` is for secrets, and stays closed to the model even while it seems to hold none.
fn is_harmless(policy: &Policy, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_env = name.ends_with(".env") || (name.starts_with(".env") && name != ".envrc");
    policy.is_secret(path) && !is_env && path.is_file() && session::stand_in(path).is_none()
}

/// Whether the sandbox would hide or mask `path`.
fn is_hidden(policy: &Policy, state: &Path, survey: &Survey, path: &Path) -> bool {
    let is_masked = || policy.hides(path) || !is_harmless(policy, path);
    path.starts_with(state)
        || survey.places.is_start_up_file(path)
        || (policy.is_secret(path) && is_masked())
}
