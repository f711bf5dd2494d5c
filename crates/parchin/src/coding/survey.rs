//! Turning a call to a built-in tool into facts, with its paths resolved.

use std::path::Path;
use std::sync::mpsc::Receiver;

use parchin_core::argument::{Lookup, Place};
use parchin_core::coding::{Fact, Step, Survey};
use parchin_core::{Policy, visible};
use parchin_shell::{Act, Need};

use super::look::{self, Listed};
use super::{Host, Scout};
use crate::paths;

struct Surveyor<'a> {
    survey: Survey,
    policy: &'a Policy,
    state: &'a Path,
    listings: std::vec::IntoIter<Receiver<Listed>>,
}

impl Host {
    pub(super) fn survey(&self, Scout { folder, is_command, acts, listings }: Scout) -> Survey {
        let (project, hook_files) = (self.project().to_owned(), self.hook_files.clone());
        let mut surveyor = Surveyor {
            survey: Survey { project, folder, is_command, hook_files, ..Survey::default() },
            policy: &self.edition.policy,
            state: self.guard.store.home(),
            listings: listings.into_iter(),
        };
        if let Err(why) = acts.and_then(|acts| acts.into_iter().try_for_each(|it| surveyor.add(it)))
        {
            surveyor.survey.facts.push(Fact::Forbidden(why));
        }
        surveyor.survey
    }
}

impl Surveyor<'_> {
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
            Act::Search(_) | Act::Tracked(_) => self.first_hidden().map(Fact::Uncover),
            Act::Repository(folder) => look::is_planted_repository(&folder).then(|| {
                let why =
                    "git would obey the settings of a repository that is not in a `.git`".into();
                Fact::Opaque(Step { why, prefix: None })
            }),
            Act::History(_) => self.first_hidden().map(|what| {
                Fact::Outside(Step { why: format!("git would show {what}"), prefix: None })
            }),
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

    /// The first thing in the next listing that the agent may not see.
    fn first_hidden(&mut self) -> Option<String> {
        for listed in self.listings.next().into_iter().flatten() {
            let found = match listed {
                Listed::Files(paths) => paths.iter().find_map(|path| self.hidden(path)),
                Listed::InProject(name) => self.hidden(&self.survey.project.join(name)),
                Listed::Unknown(what) => Some(what),
                Listed::End => return None,
            };
            if found.is_some() {
                return found;
            }
        }
        Some("files that could not be listed beforehand".into())
    }
}

fn opaque(step: parchin_shell::Step) -> Fact {
    let why = format!("`{}` is not known to be harmless", visible::excerpt(&step.what));
    Fact::Opaque(Step { why, prefix: step.prefix })
}
