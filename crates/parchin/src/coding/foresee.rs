//! Turning the parts of a command line into facts, and foreseeing the openings that they will need.
//!
//! What is not foreseen here is refused by the sandbox, and asked about when the command is sent again.

use std::path::{Path, PathBuf};

use parchin_core::coding::{Fact, Opening, Push, Region, Step};
use parchin_core::visible;
use parchin_git::broker::{self, Forge};
use parchin_sandbox::lasting::Network;
use parchin_shell::{Act, Outside};
use parchin_text::settings::is_secret_variable;

use super::survey::Surveyor;
use crate::sandbox::session::{self, Registries};

impl Surveyor<'_> {
    pub(super) fn add_step(&mut self, act: Act) -> Result<(), String> {
        if let Some(step) = act.step().filter(|step| step.words.is_some()) {
            let folder = self.target(&step.folder, false)?;
            self.fact(Fact::WorkIn(folder));
        }
        match act {
            Act::Program(name) => {
                if let Some(file) = self.planted(&name) {
                    let why = format!(
                        "`{name}` is `{}`, which the agent may have written",
                        self.found.survey.places.show(&file)
                    );
                    self.fact(Fact::Opaque(Step { why, ..Step::default() }));
                }
            }
            Act::Opaque(step) => {
                self.fact(Fact::Opaque(because(&step, "is not known to be harmless")))
            }
            Act::Objects(step) => {
                self.fact(Fact::Question(
                    because(&step, "may show a secret file out of git's history").why,
                ));
                self.fact(Fact::Opaque(Step::default()));
            }
            Act::Destroy(how) => self.fact(Fact::Question(how.into())),
            Act::Registry(step) => self.registries(&step),
            Act::Site { host, port, step } => self.site(&host, port, &step)?,
            Act::Outside(kind, step) => self.outside(kind, &step)?,
            Act::Fetch { step, .. } => {
                self.fact(Fact::Connect(because(&step, "needs the network")))
            }
            Act::Push { folder, args, step } => self.push(&folder, args.as_deref(), &step)?,
            Act::Forge { folder, args, step } => self.forge(&folder, &args, &step)?,
            Act::Configure { folder, step } => {
                let git_dir = self
                    .repository(&folder)
                    .map_or_else(|| folder.join(".git"), |it| it.common_dir);
                if self.found.survey.places.region(&git_dir) == Region::Project {
                    self.fact(Fact::Need(Opening::Change(git_dir.join("config")), None));
                }
                self.fact(Fact::Opaque(because(&step, "changes git's settings")));
            }
            Act::Processes(pids) => {
                self.found.order.looked_at.extend(pids);
                self.fact(Fact::Machine);
            }
            Act::Sockets => {
                self.found.order.looks_at_sockets = true;
                self.fact(Fact::Machine);
            }
            Act::Machine => self.fact(Fact::Machine),
            Act::Signal(pids) => self.found.order.signalled.extend(pids),
            Act::Variable { name, is_shown } => self.variable(name, is_shown),
            Act::Operator => {
                return Err("parchin's own commands are for the user. Ask them to run it in their own terminal".into());
            }
            _ => {}
        }
        Ok(())
    }

    /// The file that the shell would run for `name`, if the agent can have written it.
    fn planted(&self, name: &str) -> Option<PathBuf> {
        let survey = &self.found.survey;
        let is_path = name.contains('/');
        let folders =
            if is_path { std::slice::from_ref(&survey.folder) } else { &survey.places.programs };
        let file = folders
            .iter()
            .map(|folder| survey.folder.join(folder).join(name))
            .find(|file| file.is_file())?;
        let is_planted = |file: &Path| {
            matches!(survey.places.region(file), Region::Project | Region::Temporary)
                || file.parent().is_some_and(|folder| {
                    parchin_sandbox::may_be_planted(folder, Some(&survey.places.project))
                })
        };
        (is_planted(&file) || file.canonicalize().is_ok_and(|real| is_planted(&real)))
            .then_some(file)
    }

    fn registries(&mut self, step: &parchin_shell::Step) {
        self.fact(Fact::Connect(because(step, "needs the network, and may run what it downloads")));
        // The policy says which registries the sandbox reaches.
        if !self.policy.sandbox.network.is_empty() || !self.has_sandbox() {
            return;
        }
        let of_machine = Registries::of_machine(self.found.survey.places.home.as_deref());
        let of_project = Registries::of_project(&step.folder);
        for opening in
            of_project.openings().map(|it| of_machine.widen(it)).chain([Opening::Registries])
        {
            // The agent may have written the project's settings, so no granted prefix covers what they name.
            let prefix = step.prefix.clone().filter(|_| opening == Opening::Registries);
            self.fact(Fact::Need(opening, prefix));
        }
    }

    fn site(&mut self, host: &str, port: u16, step: &parchin_shell::Step) -> Result<(), String> {
        if session::is_metadata(host) {
            return Err(format!("{host} hands out this machine's credentials. Go on without it"));
        }
        self.fact(Fact::Connect(because(step, "needs the network")));
        let opening = Opening::to_reach(host, port);
        let is_machines = || {
            let is_ours = self.hook.folder.ports().contains(&port)
                || self.hook.store().own_ports().contains(&port);
            !is_ours && Network::on_machine().contains(&port)
        };
        if self.has_sandbox()
            && !session::is_listed(self.policy, host, port)
            && (opening != Opening::Port(port) || is_machines())
        {
            let registries = Registries::of_machine(self.found.survey.places.home.as_deref());
            self.fact(Fact::Need(registries.widen(opening), step.prefix.clone()));
        }
        Ok(())
    }

    fn outside(&mut self, kind: Outside, step: &parchin_shell::Step) -> Result<(), String> {
        let why = match kind {
            Outside::Device => "needs a device or the desktop",
            Outside::Engine => "needs a container engine",
            Outside::Remote => "reaches another machine or server",
            Outside::Service => "needs your credentials for a service",
            Outside::System => "administers this machine",
        };
        let mut made = because(step, why);
        if let Some((name, file)) =
            made.words.first().and_then(|name| Some((name, self.planted(name)?)))
        {
            let shown = self.found.survey.places.show(&file);
            if parchin_sandbox::find_tool(name, Some(self.hook.project())).is_some() {
                return Err(format!(
                    "`{shown}` would run outside the sandbox in place of the real `{name}`. Delete it first"
                ));
            }
            made.why += &format!(", and is `{shown}`, which the agent may have written");
        }
        self.fact(Fact::Outside(made));
        Ok(())
    }

    fn push(
        &mut self,
        folder: &Path,
        args: Option<&[String]>,
        step: &parchin_shell::Step,
    ) -> Result<(), String> {
        self.fact(Fact::Connect(because(step, "needs the network")));
        let is_secret = |path: &Path| self.policy.is_secret(path);
        let known = self.git().zip(args).filter(|_| self.repository(folder).is_some());
        let plan =
            known.and_then(|(git, args)| broker::plan_push(git, folder, args, &is_secret).ok());
        if let Some(secret) = plan.as_ref().and_then(|plan| plan.secret.as_ref()) {
            return Err(format!("this push would publish a secret: {secret}"));
        }
        let before = self.acts.iter().filter_map(Act::step).take_while(|other| *other != step);
        let names = |step: &parchin_shell::Step, commands: &[&str]| {
            commands.iter().any(|it| step.what == format!("git {it}"))
        };
        let may_grow = before.clone().next().is_some();
        let may_switch =
            before.clone().any(|it| names(it, &["branch", "checkout", "switch", "tag"]));
        let destroys =
            self.acts.iter().any(|act| matches!(act, Act::Destroy(how) if how.contains("remote")));
        let push = match plan.map(|plan| session::push_opening(&plan, may_grow)) {
            Some(push) if may_switch => Push {
                refs: None,
                summary: format!(
                    "what this line switches to or tags, and now that is {}",
                    push.summary
                ),
                ..push
            },
            Some(push) => push,
            None => Push {
                url: None,
                refs: None,
                destroys,
                summary: "to a remote, and what it sends cannot be told beforehand".into(),
            },
        };
        if self.has_sandbox() {
            self.fact(Fact::Need(Opening::Push(push), step.prefix.clone()));
        }
        Ok(())
    }

    fn forge(
        &mut self,
        folder: &Path,
        args: &[String],
        step: &parchin_shell::Step,
    ) -> Result<(), String> {
        let repository = self.repository(folder);
        let kind = self
            .git()
            .filter(|_| self.has_sandbox())
            .map(|git| Forge::of(git, args, repository.as_ref()));
        let shows_token = args.first().is_some_and(|it| it == "auth")
            && args.iter().any(|it| it.contains("token") || it == "-t");
        match kind {
            _ if shows_token => {
                return Err("this would show the user's token. `gh` works here without it".into());
            }
            Some(Forge::Refused(why)) => {
                let why =
                    format!("`gh` cannot do this from the sandbox ({})", why.trim_end_matches('.'));
                self.fact(Fact::Outside(Step { why, ..because(step, "") }));
                return Ok(());
            }
            Some(Forge::Other) => {
                self.fact(Fact::Need(session::forge_opening(args), step.prefix.clone()))
            }
            Some(Forge::Read) | None => {}
        }
        self.fact(Fact::Connect(because(step, "needs the network")));
        Ok(())
    }

    fn variable(&mut self, name: String, is_shown: bool) {
        let is_secret = std::env::var(&name).is_ok_and(|value| is_secret_variable(&name, &value));
        if is_shown {
            self.fact(Fact::ShowVariable);
        }
        if !self.is_masked() && (name == "*" || (is_secret && is_shown)) {
            self.fact(Fact::Uncover("secret variables".into()));
        } else if is_secret && !is_shown && !self.policy.sandbox.pass_env.contains(&name) {
            self.fact(Fact::Need(Opening::Variable(name), None));
        }
    }
}

fn because(step: &parchin_shell::Step, why: &str) -> Step {
    let why = format!("`{}` {why}", visible::excerpt(&step.what));
    Step { why, prefix: step.prefix.clone(), words: step.words.clone().unwrap_or_default() }
}
