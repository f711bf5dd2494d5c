//! Adding up a survey's facts: what is refused outright, and what the rest would need.

use std::path::{Path, PathBuf};

use super::{Fact, Opening, Region, Step, Survey, Target, files};
use crate::flow::Destination;
use crate::{Decision, Policy, secret_files, visible};

/// What a call's facts add up to.
pub(super) struct Needs<'a> {
    pub survey: &'a Survey,
    pub policy: &'a Policy,
    protected: &'a [PathBuf],
    /// Reasons to ask that no opening lifts.
    pub questions: Vec<String>,
    /// How many of those a `command` among the grants would lift.
    pub grantable_questions: usize,
    /// What `--remember` would grant besides the openings.
    pub grants: Vec<Destination>,
    /// Each with whether a granted prefix has it open for this command.
    pub openings: Vec<(Opening, bool)>,
    /// What it reads that the sandbox does not show.
    pub unseen: Vec<&'a Target>,
    /// The secret files that it hands to programs.
    pub handed: Vec<&'a Target>,
    pub opaque: Vec<&'a Step>,
    pub connecting: Vec<&'a Step>,
    pub outside: Vec<&'a Step>,
    pub uncovers: Option<&'a str>,
    pub looks_at_machine: bool,
    /// Whether it writes a file that it names, in the project or anywhere at all.
    pub writes_project: bool,
    pub writes: bool,
}

type Check = Result<(), Decision>;

impl<'a> Needs<'a> {
    pub fn of(
        survey: &'a Survey,
        policy: &'a Policy,
        protected: &'a [PathBuf],
    ) -> Result<Self, Decision> {
        let mut needs = Self {
            survey,
            policy,
            protected,
            questions: Vec::new(),
            grantable_questions: 0,
            grants: Vec::new(),
            openings: Vec::new(),
            unseen: Vec::new(),
            handed: Vec::new(),
            opaque: Vec::new(),
            connecting: Vec::new(),
            outside: Vec::new(),
            uncovers: None,
            looks_at_machine: false,
            writes_project: false,
            writes: false,
        };
        survey.facts.iter().try_for_each(|fact| needs.add(fact)).map(|()| needs)
    }

    fn add(&mut self, fact: &'a Fact) -> Check {
        match fact {
            Fact::Forbidden(why) => return Err(Decision::deny(why.clone())),
            Fact::Read(target) => self.read(target)?,
            Fact::Look(target) => self.see(target),
            Fact::Write(target) => self.write(target, false)?,
            Fact::Remove(target) => self.write(target, true)?,
            Fact::Mention(target) if self.is_secret(target) => self.handed.push(target),
            Fact::Mention(target) => self.see(target),
            Fact::Load(target) => self.load(target)?,
            Fact::WorkIn(target) => match self.region(target) {
                Region::Elsewhere => self.open_folder(Opening::Write(target.holder.clone())),
                _ => self.see(target),
            },
            Fact::Uncover(what) => self.uncovers = Some(what),
            Fact::Machine => self.looks_at_machine = true,
            Fact::ShowVariable => {}
            Fact::Question(why) => self.questions.push(why.clone()),
            Fact::Undeclared(tool) => {
                let grant = Destination { kind: "tool".into(), value: tool.clone() };
                if !self.survey.granted.contains(&grant) {
                    self.questions
                        .push(format!("no policy says what `{}` does", visible::excerpt(tool)));
                    self.grants.push(grant);
                }
            }
            Fact::Opaque(step) => self.opaque.push(step),
            Fact::Connect(step) => self.connecting.push(step),
            Fact::Need(opening, prefix) => {
                let destroys = matches!(opening, Opening::Push(push) if push.destroys);
                self.openings
                    .push((opening.clone(), !destroys && self.is_granted(prefix.as_deref())));
            }
            Fact::Outside(step) => self.outside.push(step),
        }
        Ok(())
    }

    /// Whether a person has allowed commands with this prefix to run unasked.
    pub fn is_granted(&self, prefix: Option<&str>) -> bool {
        prefix.map(command_grant).is_some_and(|grant| {
            self.survey.granted.contains(&grant) || self.policy.flow.allow.covers(&grant)
        })
    }

    pub fn open_folder(&mut self, opening: Opening) {
        if let Opening::Read(path) | Opening::Write(path) = &opening
            && self.survey.places.can_open(path)
        {
            self.openings.push((opening, false));
        }
    }

    fn region(&self, target: &Target) -> Region {
        self.survey.places.region(&target.place.path)
    }

    fn is_secret(&self, target: &Target) -> bool {
        let is_secret = |path: &PathBuf| match target.is_harmless {
            true => self.policy.hides(path),
            false => self.policy.is_secret(path),
        };
        target.place.names().any(is_secret)
    }

    fn see(&mut self, target: &'a Target) {
        let is_ours = self.protected.iter().any(|ours| target.place.path.starts_with(ours));
        if matches!(self.region(target), Region::Settings | Region::Elsewhere | Region::Cache)
            && !is_ours
            && !self.is_secret(target)
        {
            self.unseen.push(target);
        }
    }

    fn read(&mut self, target: &'a Target) -> Check {
        self.check_readable(target)?;
        let path = &target.place.path;
        if target.place.names().any(|name| self.survey.places.is_start_up_file(name)) {
            self.openings.push((Opening::Read(path.clone()), false));
        }
        self.see(target);
        Ok(())
    }

    pub fn check_readable(&self, target: &Target) -> Check {
        if self.is_secret(target) {
            Err(self.refuse(target, "is a secret file", "secret files"))
        } else if target.place.names().any(|path| secret_files::is_ours(path, self.protected)) {
            Err(self.refuse(target, "is parchin's own policy or state", "own files"))
        } else {
            Ok(())
        }
    }

    fn load(&mut self, target: &'a Target) -> Check {
        let (places, path) = (&self.survey.places, &target.place.path);
        let shows = self.survey.facts.iter().any(|fact| matches!(fact, Fact::ShowVariable));
        if target.place.names().any(|name| places.is_start_up_file(name)) {
            // The sandbox has the variables that it set, and an empty file in its place.
        } else if !self.is_secret(target) || shows || self.policy.hides(path) {
            self.read(target)?;
        } else {
            self.openings.push((Opening::SecretFile(path.clone()), false));
        }
        Ok(())
    }

    fn write(&mut self, target: &Target, is_removal: bool) -> Check {
        let (Survey { places, is_command, .. }, place) = (self.survey, &target.place);
        let settings = &self.policy.coding;
        let is_new_here = !target.exists
            && matches!(self.region(target), Region::Project | Region::Temporary)
            && !place
                .names()
                .any(|path| self.policy.hides(path) || secret_files::is_ours(path, self.protected));
        if !is_new_here && !place.names().all(|path| settings.names(path)) {
            self.check_readable(target)?;
        }
        let holds = |files: &[PathBuf]| {
            let reaches = |path: &PathBuf, file: &PathBuf| {
                path == file || (is_removal && file.starts_with(path))
            };
            place.names().any(|path| files.iter().any(|file| reaches(path, file)))
        };
        if holds(self.protected) {
            return Err(self.refuse(target, "holds parchin's own policy or state", "own files"));
        }
        // `mkdir -p .claude` changes nothing that is in it.
        let is_settings = |path: &PathBuf| {
            files::is_hook_settings(path)
                && (is_removal || !is_command || !path.ends_with(".claude"))
        };
        if holds(&places.hook_files) || place.names().any(is_settings) {
            let problem = "decides whether the agent's hooks run";
            return Err(self.refuse(target, problem, "hook settings"));
        }
        if !is_command && place.targets().all(|path| places.is_note(path)) {
            return Ok(());
        }
        self.writes = true;
        place.targets().try_for_each(|path| self.write_at(path, target))?;
        for path in place.names() {
            let tree = places.tree_of(path).unwrap_or(&target.holder);
            let is_obeyed =
                places.obeyed(path, tree).is_some() || (target.is_obeyed && *path == place.path);
            if places.region(path) != Region::Temporary && is_obeyed {
                self.openings.push((Opening::Change(path.clone()), false));
            }
        }
        Ok(())
    }

    fn write_at(&mut self, path: &Path, target: &Target) -> Check {
        let (Survey { places, is_command, .. }, settings) = (self.survey, &self.policy.coding);
        let region = places.region(path);
        // Only the sandbox has a layer over the caches, and their folders themselves are the user's.
        let is_cached =
            region == Region::Cache && *is_command && !places.caches.iter().any(|it| it == path);
        let is_sandboxed = matches!(self.survey.sandbox, super::Available::Ours { .. });
        if region == Region::Temporary || (is_cached && is_sandboxed) {
            return Ok(());
        }
        self.writes_project = true;
        let opening = Opening::Write(target.holder.clone());
        let (limit, rule) = match (settings.lists(path), region) {
            (None | Some(true), Region::Project) => return Ok(()),
            (Some(true), _) => {
                self.openings.push((opening, true));
                return Ok(());
            }
            (None, Region::Elsewhere) if places.can_open(&target.holder) => {
                self.openings.push((opening, false));
                return Ok(());
            }
            (None, _) if places.is_note(path) => {
                ("the host's notes take only its edit tools".into(), "project")
            }
            (None, _) => {
                (format!("the project, {}, and /tmp", places.project.display()), "project")
            }
            (Some(false), _) => (
                visible::excerpt(
                    &settings.write.iter().flatten().cloned().collect::<Vec<_>>().join(", "),
                ),
                "coding.write",
            ),
        };
        let path = places.show(path);
        let reason =
            format!("`{path}` is outside what may be written ({limit}). Write there instead");
        Err(Decision::deny(reason).by_rule(rule))
    }

    fn refuse(&self, target: &Target, problem: &str, rule: &str) -> Decision {
        let path = self.survey.places.show(&target.place.path);
        let remedy = "Go on without it, or ask the user for what you need";
        Decision::deny(format!("`{path}` {problem}. {remedy}")).by_rule(rule)
    }
}

/// The grant that allows commands with `prefix` to run unasked.
pub(super) fn command_grant(prefix: &str) -> Destination {
    Destination { kind: "command".into(), value: prefix.into() }
}
