//! Putting the guard into a host's path, and taking it out.
//!
//! An install is planned in steps, so that a person can see each before anything is started or
//! written. The policy is applied before any config changes, so no server is ever behind a gateway
//! that does not know it.

mod models;
pub(crate) mod plan;
mod remote;
pub(crate) mod servers;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parchin::agent::AGENT_MARKER;
use parchin::model::ClientProvider;
use parchin::{Origin, Source, Store};
use parchin_core::policy::{ExtraRemote, ExtraServer};
use parchin_core::visible;
use parchin_shell::quote;
pub use plan::Change;
use plan::Plan;
pub use remote::remote_server;

use crate::configs::{self, ConfigRoots, Level, UNKNOWN_URL};
use crate::draft::Draft;
use crate::routing::Route;
use crate::{HOSTS, Host};

const MAX_NAMED_TOOLS: usize = 8;

/// An install that is being planned.
pub struct Install {
    /// What the person should know afterwards.
    pub notes: Vec<String>,
    host: &'static Host,
    /// The proxy's address.
    proxy: String,
    store: Store,
    roots: ConfigRoots,
    plan: Plan,
    /// The policy in force, and the file that holds it or is to.
    source: Source,
    policy_file: PathBuf,
    /// The host's servers, and whether the policy is drafted from them because the project has none.
    draft: Draft,
    is_drafted: bool,
    were_started: bool,
    /// Where the host has been sending its model requests, if the proxy must now forward them there.
    route: Option<(Route, ClientProvider)>,
}

/// A policy that an install applies.
pub struct NewPolicy {
    /// Its file.
    pub file: PathBuf,
    /// Its text.
    pub text: String,
    /// The change to the file, unless it holds that text already.
    pub change: Option<Change>,
}

/// The changes that take the guard out of a host, none of them written yet.
pub struct Uninstall {
    /// One for each file.
    pub changes: Vec<Change>,
    plan: Plan,
    routes_file: PathBuf,
}

impl Install {
    /// Plans the gateway for each of the host's servers, and its hooks if it has any.
    pub fn plan(host: &'static Host, proxy: &str) -> Result<Self> {
        let (store, proxy) =
            (Store::open_default()?, proxy.trim_end_matches('/').trim_end_matches("/v1"));
        ensure!(
            proxy.starts_with("http://") || proxy.starts_with("https://"),
            "--proxy takes a URL, such as http://127.0.0.1:8787"
        );
        let url_file = store.home().join(parchin::store::URL_FILE);
        ensure!(
            !store.is_remote() || url_file.exists(),
            "the client may not pass PARCHIN_STORE on, and would then be guarded by another store. \
             Put the URL into {}, and run this again",
            url_file.display()
        );
        let source = Source::find(&store, None, &std::env::current_dir()?)?;
        let roots = ConfigRoots::find(&source.project)?;
        let home = roots.home.canonicalize().unwrap_or_else(|_| roots.home.clone());
        ensure!(
            !home.starts_with(&roots.project),
            "{} would become the project, and with it all of your home folder. Run this in a \
             project's own folder",
            roots.project.display()
        );
        let (entries, problems) = configs::servers(&[host], &roots);
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        let policy_file =
            source.file.clone().unwrap_or_else(|| source.project.join("parchin.toml"));
        let mut install = Self {
            notes: Vec::new(),
            host,
            proxy: proxy.into(),
            draft: Draft::new(entries, &roots)?,
            is_drafted: source.origin == Origin::BuiltIn && !policy_file.exists(),
            were_started: false,
            route: None,
            plan: Plan::new(&store, host)?,
            store,
            roots,
            source,
            policy_file,
        };
        install.wrap_servers()?;
        install.add_hooks()?;
        Ok(install)
    }

    /// Plans to send the host's telemetry to the proxy, if that `is_wanted` or the person `accepts`
    /// the offer.
    pub fn route_telemetry(
        &mut self,
        is_wanted: bool,
        accepts: impl FnOnce(&str) -> Result<bool>,
    ) -> Result<()> {
        let of = |host: &'static Host| host.hooks.as_ref().and_then(|it| Some((it, it.telemetry?)));
        let Some((hooks, telemetry)) = of(self.host) else {
            let able: Vec<_> =
                HOSTS.iter().filter_map(|host| of(host).map(|_| host.title)).collect();
            ensure!(!is_wanted, "--telemetry is only for {}", able.join(" and "));
            return Ok(());
        };
        let (file, settings) = ((hooks.settings_file)(&self.roots), telemetry(&self.proxy));
        let document = self.plan.document(&file)?;
        if settings.iter().any(|(key, _)| document.get(key).to_string().contains(&self.proxy)) {
            return Ok(());
        }
        let title = self.host.title;
        let to = "telemetry to parchin, with vendor analytics and prompt logging off";
        if !is_wanted && !accepts(&format!("Send {title}'s {to}?"))? {
            self.notes.push(format!("With --telemetry, {title} sends its {to}."));
            return Ok(());
        }
        settings.into_iter().try_for_each(|(key, value)| self.plan.set(&file, key, value).map(drop))
    }

    /// The changes to the host's files that are planned so far.
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.plan.changes(false)
    }

    /// The name and command of each server that [`Self::list_tools`] would start. There are none if
    /// neither the policy nor the host's files are to change.
    pub fn servers_to_start(&self, changes: &[Change]) -> Vec<String> {
        let servers = self.draft.startable().filter(|_| self.is_drafted || !changes.is_empty());
        let line = |server: &crate::draft::Server| {
            let sent =
                server.launch.sent_variables.iter().map(|name| format!(", with your {name}"));
            format!("{}: {:?}{}", server.name, server.launch.command, sent.collect::<String>())
        };
        servers.map(line).collect()
    }

    /// Starts the host's servers, to learn their tools. This runs whatever its configs name.
    pub fn list_tools(&mut self) {
        self.draft.list_tools(&self.store);
        self.were_started = true;
    }

    /// The policy to apply, unless the one in force will do. Notes which tools will be denied.
    pub fn policy(&mut self) -> Result<Option<NewPolicy>> {
        let (policy, file) = (self.new_policy()?, &self.policy_file);
        let in_force = match &policy {
            Some(policy) => Source::from_text(&policy.text, file.parent().unwrap_or(file))?,
            None => self.source.clone(),
        };
        self.note_denied_tools(&in_force)?;
        self.note_model_trouble(&in_force.parse()?);
        Ok(policy)
    }

    /// Applies `policy` in the name of `operator`, and then writes `changes`.
    pub fn carry_out(
        mut self,
        changes: &[Change],
        policy: Option<&NewPolicy>,
        operator: &str,
    ) -> Result<()> {
        if let Some(NewPolicy { file, change, .. }) = policy {
            change.iter().try_for_each(Change::write)?;
            Source::apply(&self.store, file, &self.roots.project, operator)?;
        }
        self.save_routes()?;
        if self.is_drafted {
            self.draft.pin(self.store)?;
        }
        self.plan.carry_out(changes, false)
    }

    fn wrap_servers(&mut self) -> Result<()> {
        let (program, state) = (program(&self.roots.project)?, unusual_state(&self.store)?);
        for server in &self.draft.servers {
            for entry in server.entries.iter().filter(|it| it.url.is_none() && !it.is_wrapped) {
                let (file, launch) = (&entry.config.file, entry.resolve(&self.roots));
                let passed = launch.env.into_keys().chain(launch.pass_env);
                let mut options: Vec<_> = passed.flat_map(|name| ["--env".into(), name]).collect();
                if !servers::starts_in_project(entry) || entry.cwd.is_some() {
                    options.extend(["--project".into(), text(&self.roots.project)?]);
                }
                if entry.env_file.is_some() {
                    self.notes.push(format!("`{}` gets variables from a file. Add `--env NAME` before its `--` for each of them.", entry.name));
                }
                self.plan.record_table(file, &entry.config.key)?;
                servers::wrap(self.plan.document(file)?, entry, &program, &server.name, &options)?;
                if let Some(state) = &state {
                    let key = servers::key(entry, &["env", "PARCHIN_HOME"]);
                    self.plan.set(file, &key, state.as_str().into())?;
                }
            }
        }
        Ok(())
    }

    fn add_hooks(&mut self) -> Result<()> {
        let Some(hooks) = &self.host.hooks else {
            self.notes.push(format!(
                "Only MCP calls are guarded in {}: not its own tools, nor its model requests.",
                self.host.title
            ));
            return Ok(());
        };
        let file = (hooks.settings_file)(&self.roots);
        let program = hook_program(&self.store, &self.roots)?;
        (hooks.add)(self.plan.document(&file)?, &program)?;
        let Some(variables) = hooks.variables else { return Ok(()) };
        self.plan.set(&file, &[variables, &[AGENT_MARKER]].concat(), "1".into()).map(drop)
    }

    fn new_policy(&self) -> Result<Option<NewPolicy>> {
        let (source, file) = (&self.source, &self.policy_file);
        if source.origin == Origin::Applied && self.provider_lines(source.text())?.is_none() {
            return Ok(None);
        }
        let written = file.exists().then(|| Source::from_file(file)).transpose()?;
        written.iter().try_for_each(|written| written.parse().map(drop))?;
        let old = written.map(|written| written.text().to_owned());
        let drafted = self.is_drafted.then(|| self.draft.text()).transpose()?;
        let mut text = old.clone().or(drafted).unwrap_or_else(|| source.text().into());
        text.extend(self.provider_lines(&text)?);
        let change =
            (old.as_ref() != Some(&text)).then(|| Change::new(file, old, Some(text.clone())));
        Ok(Some(NewPolicy { file: file.clone(), text, change }))
    }

    fn note_denied_tools(&mut self, source: &Source) -> Result<()> {
        let remedy = "Declare them in the policy (`parchin init --print` drafts that), then run `parchin policy apply`";
        let has_hooks = self.host.hooks.is_some();
        for server in &self.draft.servers {
            let (name, mut source) = (&server.name, source.clone());
            let (command, is_remote) =
                (server.launch.live_command.clone(), server.entries[0].url.is_some());
            let remote =
                is_remote.then(|| ExtraRemote { url: UNKNOWN_URL.into(), ..Default::default() });
            source.extra_server =
                Some(ExtraServer { name: Some(name.clone()), command, remote, pass_env: vec![] });
            let policy = source.parse()?;
            let runs = |tool: &str| {
                policy.tool(&format!("{name}.{tool}")).is_some_and(|it| it.approval.is_some())
            };
            let listed = server.listed().map(|(name, _)| name);
            let denied: Vec<_> = listed.filter(|tool| !runs(tool)).collect();
            let is_known = policy
                .tools()
                .iter()
                .any(|tool| tool.name == "*" || tool.name.starts_with(&format!("{name}.")));
            self.notes.extend(match &server.tools {
                _ if is_remote && !has_hooks && server.entries.iter().any(|it| !it.is_wrapped) => {
                    Some(format!("`{name}` is a remote server, and stays unguarded."))
                }
                Ok(_) if !denied.is_empty() => {
                    let more = if denied.len() > MAX_NAMED_TOOLS { ", …" } else { "" };
                    let named =
                        visible::excerpt(&denied[..denied.len().min(MAX_NAMED_TOOLS)].join(", "));
                    Some(format!(
                        "{} of the tools of `{name}` will be denied ({named}{more}). {remedy}.",
                        denied.len()
                    ))
                }
                Err(why) if !is_known => Some(format!(
                    "All tools of `{name}` will be denied, as none is declared and {why}. {remedy}."
                )),
                Err(why) if self.were_started => {
                    Some(format!("The tools of `{name}` were not listed: {why}."))
                }
                _ => None,
            });
            if server.pack.is_none()
                && has_hooks
                && server.entries.iter().any(|it| it.config.level == Level::User)
            {
                self.notes.push(format!("In another project, the tools of `{name}` are denied until you run `parchin install` there."));
            }
        }
        Ok(())
    }
}

impl Uninstall {
    /// Plans to undo every install for `host`, in whichever project it was made.
    pub fn plan(host: &Host) -> Result<Self> {
        let store = Store::open_default()?;
        let (roots, mut plan) = (ConfigRoots::here(&store)?, Plan::new(&store, host)?);
        let configs = (host.configs)(&roots).into_iter().map(|config| (config.file, config.key));
        for (file, table) in configs.chain(plan.tables()) {
            servers::unwrap(plan.document(&file)?, &table)?;
        }
        if let Some(hooks) = &host.hooks {
            (hooks.remove)(plan.document(&(hooks.settings_file)(&roots))?)?;
        }
        plan.restore_settings()?;
        Ok(Self {
            changes: plan.changes(true)?,
            plan,
            routes_file: store.client_routes_file(host.id),
        })
    }

    /// Writes the changes.
    pub fn carry_out(self) -> Result<()> {
        self.plan.carry_out(&self.changes, true)?;
        if self.routes_file.exists() {
            std::fs::remove_file(&self.routes_file)?;
        }
        Ok(())
    }
}

/// The shell text by which a hook starts parchin.
pub(crate) fn hook_program(store: &Store, roots: &ConfigRoots) -> Result<String> {
    let state = unusual_state(store)?.map(|state| format!("PARCHIN_HOME={} ", quote(&state)));
    Ok(state.unwrap_or_default() + &quote(&program(&roots.project)?))
}

/// parchin's state folder, if a host might not find it by itself.
fn unusual_state(store: &Store) -> Result<Option<String>> {
    let is_moved =
        ["PARCHIN_HOME", "XDG_STATE_HOME"].iter().any(|name| std::env::var_os(name).is_some());
    is_moved.then(|| text(store.home())).transpose()
}

/// This program, by the name on the `PATH` if that leads to it: an upgrade keeps that name.
/// A name in the project will not do, since a confined command could point it elsewhere.
fn program(project: &Path) -> Result<String> {
    let own = std::env::current_exe()?.canonicalize()?;
    let folders: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let mut named = folders
        .iter()
        .filter(|folder| folder.is_absolute() && !folder.starts_with(project))
        .map(|folder| folder.join("parchin"));
    text(&named.find(|file| file.canonicalize().is_ok_and(|real| real == own)).unwrap_or(own))
}

fn text(path: &Path) -> Result<String> {
    path.to_str()
        .map(String::from)
        .with_context(|| format!("{path:?} is not valid Unicode; rename it"))
}
