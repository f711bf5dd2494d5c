//! `parchin install` and `parchin uninstall`: putting the guard into a client's path, and taking it out.
//!
//! Nothing is started or written before the person has seen it. The policy is applied before any
//! config changes, so no server is ever behind a gateway that does not know it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use parchin::agent::AGENT_MARKER;
use parchin::{Origin, Source, Store};
use parchin_core::policy::ExtraServer;
use parchin_core::visible;
use parchin_hosts::install::plan::{Change, Plan};
use parchin_hosts::install::{hooks, models, servers};
use parchin_shell::quote;
use serde_json::json;

use crate::output::{self, Format};
use crate::setup;
use parchin_hosts::clients::{self, Client, Level, Places};
use parchin_hosts::draft::Draft;
use parchin_hosts::hook::Agent;

const MAX_NAMED_TOOLS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: UninstallArgs,
    /// Where `parchin serve` listens, for model requests and telemetry
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8787")]
    proxy: String,
    /// Leave model requests as they are
    #[arg(long)]
    no_proxy: bool,
    /// Have Codex send its telemetry to parchin, with vendor analytics and prompt logging off
    #[arg(long)]
    telemetry: bool,
    /// Start no server, so that a drafted policy declares only what packs do
    #[arg(long)]
    no_start: bool,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    /// The client
    client: Client,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Show the changes, and start and write nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

/// An install in the making.
struct Install<'a> {
    args: &'a Args,
    store: Store,
    places: Places,
    plan: Plan,
    /// What the person should know afterwards.
    notes: Vec<String>,
}

pub fn install(args: &Args) -> Result<ExitCode> {
    let (common, store) = (&args.common, Store::open_default()?);
    let (client, server) =
        (common.client, args.proxy.trim_end_matches('/').trim_end_matches("/v1"));
    ensure!(
        server.starts_with("http://") || server.starts_with("https://"),
        "--proxy takes a URL, such as http://127.0.0.1:8787"
    );
    let url_file = store.home().join(parchin::store::URL_FILE);
    ensure!(
        !store.is_remote() || url_file.exists(),
        "the client may not pass PARCHIN_STORE on, and would then be guarded by another store. Put \
         the URL into {}, and run this again",
        url_file.display()
    );
    ensure!(!args.telemetry || client == Client::Codex, "--telemetry is only for Codex");
    let source = Source::find(&store, None, &std::env::current_dir()?)?;
    let places = Places::find(&source.project)?;
    ensure!(
        !places
            .home
            .canonicalize()
            .unwrap_or_else(|_| places.home.clone())
            .starts_with(&places.project),
        "{} would become the project, and with it all of your home folder. Run this in a project's own folder",
        places.project.display()
    );
    let (entries, problems) = clients::servers(&[client], &places);
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    let mut draft = Draft::new(entries, &places)?;
    let mut install =
        Install { args, plan: Plan::new(&store, client)?, store, places, notes: Vec::new() };
    install.wrap(&draft)?;
    let provider = install.hook(server)?;
    let mut changes = install.plan.changes(false)?;
    changes.iter().try_for_each(|change| common.show(&change.diff))?;

    let file = source.file.clone().unwrap_or_else(|| source.project.join("parchin.toml"));
    let is_drafted = source.origin == Origin::BuiltIn && !file.exists();
    let startable = draft.servers.iter().filter(|server| server.launch.cannot_start.is_none());
    let commands: Vec<_> =
        startable.map(|server| format!("  {}: {:?}", server.name, server.launch.command)).collect();
    let starts = !commands.is_empty()
        && !args.no_start
        && !common.dry_run
        && (is_drafted || !changes.is_empty());
    if starts {
        common.show(&format!(
            "To list their tools, these servers must be started. They run as you:\n{}",
            commands.join("\n")
        ))?;
        common.confirm("Start them?")?;
        draft.list_tools(&install.store);
    }
    let policy =
        install.policy(&source, &file, is_drafted.then(|| draft.text()).transpose()?, provider)?;
    let in_force = match &policy {
        Some((text, _)) => Source::from_text(text, file.parent().unwrap_or(&file))?,
        None => source,
    };
    install.announce(&draft, &in_force, starts)?;
    if let Some((text, _)) = &policy {
        common.show(&format!("This policy, {}, will be applied:\n\n{text}", file.display()))?;
    }
    let Install { store, plan, notes, places, .. } = install;
    notes.iter().try_for_each(|note| common.show(&visible::line(note)))?;

    let has_work = !changes.is_empty() || policy.is_some();
    if has_work && !common.dry_run {
        common.confirm("Make these changes?")?;
        if let Some((_, change)) = &policy {
            change.iter().try_for_each(Change::write)?;
            Source::apply(&store, &file, &places.project, &setup::operator())?;
        }
        if is_drafted {
            draft.pin(store)?;
        }
        plan.carry_out(&changes, false)?;
    }
    let applies = policy.is_some().then_some(&file);
    changes.extend(policy.and_then(|(_, change)| change));
    let report = json!({"changes": changes, "applies": applies, "notes": notes, "written": has_work && !common.dry_run});
    common.format.print(&report, || match (has_work, common.dry_run) {
        (false, _) => format!("{} is set up already.", client.title()),
        (true, true) => "Nothing was written.".into(),
        (true, false) => {
            format!("{} is set up. Restart it, and check with `parchin doctor`.", client.title())
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn uninstall(args: &UninstallArgs) -> Result<ExitCode> {
    let (store, client) = (Store::open_default()?, args.client);
    let places = Places::find(&Source::find(&store, None, &std::env::current_dir()?)?.project)?;
    let mut plan = Plan::new(&store, client)?;
    let configs = client.configs(&places).into_iter().map(|config| (config.file, config.key));
    for (file, table) in configs.chain(plan.tables()) {
        servers::unwrap(plan.document(&file)?, &table)?;
    }
    if let Some(agent) = agent(client) {
        hooks::remove(plan.document(&hooks::settings_file(agent, &places))?, agent)?;
    }
    plan.restore_settings()?;
    let changes = plan.changes(true)?;
    changes.iter().try_for_each(|change| args.show(&change.diff))?;
    let writes = !changes.is_empty() && !args.dry_run;
    if writes {
        args.confirm("Make these changes?")?;
        plan.carry_out(&changes, true)?;
    }
    args.format.print(&json!({"changes": changes, "written": writes}), || {
        match (changes.is_empty(), writes) {
            (true, _) => format!("parchin is not installed in {}.", client.title()),
            (false, false) => "Nothing was written.".into(),
            (false, true) => {
                format!("parchin is out of {}. The policy and the log are kept.", client.title())
            }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The client as one that has hooks.
pub fn agent(client: Client) -> Option<Agent> {
    [Agent::Codex, Agent::ClaudeCode].into_iter().find(|agent| agent.client() == client)
}

impl Install<'_> {
    fn wrap(&mut self, draft: &Draft) -> Result<()> {
        let (client, program, state) =
            (self.args.common.client, program(&self.places.project)?, self.unusual_state());
        for server in &draft.servers {
            for entry in server.entries.iter().filter(|it| it.url.is_none() && !it.is_wrapped) {
                let (file, launch) = (&entry.config.file, entry.resolve(&self.places));
                let passed = launch.env.into_keys().chain(launch.pass_env);
                let mut options: Vec<_> = passed.flat_map(|name| ["--env".into(), name]).collect();
                // The others start a user's servers in no project's folder.
                let knows_project = agent(client).is_some() || entry.config.level == Level::Project;
                if !knows_project || entry.cwd.is_some() {
                    options.extend(["--project".into(), text(&self.places.project)?]);
                }
                if entry.env_file.is_some() {
                    self.notes.push(format!("`{}` gets variables from a file. Add `--env NAME` before its `--` for each of them.", entry.name));
                }
                self.plan.note_table(file, &entry.config.key)?;
                servers::wrap(self.plan.document(file)?, entry, &program, &server.name, &options)?;
                if let Some(state) = &state {
                    self.plan.set(
                        file,
                        &servers::key(entry, &["env", "PARCHIN_HOME"]),
                        text(state)?.into(),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Adds what only a client with hooks has. Returns what [`models::redirect`] does.
    fn hook(&mut self, server: &str) -> Result<Option<(&'static str, Option<String>)>> {
        let (args, title) = (self.args, self.args.common.client.title());
        let Some(agent) = agent(args.common.client) else {
            self.notes.push(format!(
                "Only MCP calls are guarded in {title}: not its own tools, nor its model requests."
            ));
            return Ok(None);
        };
        let (file, mut command) =
            (hooks::settings_file(agent, &self.places), quote(&program(&self.places.project)?));
        if let Some(state) = self.unusual_state() {
            command = format!("PARCHIN_HOME={} {command}", quote(&text(&state)?));
        }
        hooks::add(self.plan.document(&file)?, agent, &command)?;
        let variables: &[_] =
            if agent == Agent::Codex { &["shell_environment_policy", "set"] } else { &["env"] };
        self.plan.set(&file, &[variables, &[AGENT_MARKER]].concat(), "1".into())?;

        let exporter = self.plan.document(&file)?.get(&["otel", "exporter"]).to_string();
        if agent == Agent::Codex && !exporter.contains(server) {
            let offer =
                "Send Codex's telemetry to parchin, with vendor analytics and prompt logging off?";
            let can_ask =
                !args.common.yes && !args.common.dry_run && std::io::stdin().is_terminal();
            if args.telemetry || (can_ask && output::is_agreed(offer)?) {
                models::take_telemetry(&mut self.plan, &file, server)?;
            } else {
                self.notes.push("With --telemetry, Codex sends its telemetry to parchin, with vendor analytics and prompt logging off.".into());
            }
        }
        if args.no_proxy {
            return Ok(None);
        }
        self.notes.push(format!(
            "{title} will send its model requests to {server}, and cannot work unless `parchin serve` runs there, started in this project. With --no-proxy they go as before, unmetered."
        ));
        models::redirect(&mut self.plan, agent, &file, server).map(Some)
    }

    /// The policy to apply and the change to its file, unless the one in force will do.
    fn policy(
        &self,
        source: &Source,
        file: &Path,
        drafted: Option<String>,
        provider: Option<(&str, Option<String>)>,
    ) -> Result<Option<(String, Option<Change>)>> {
        let is_applied = source.origin == Origin::Applied;
        let lacks = |source: &Source| -> Result<Option<String>> {
            let Some((vendor, Some(address))) = &provider else { return Ok(None) };
            let named = toml::from_str::<toml::Table>(source.text())?
                .get("providers")
                .is_some_and(|it| it.get(vendor).is_some());
            Ok((!named).then(|| {
                format!(
                    "\n[providers.{vendor}]\nbase_url = {}\n",
                    toml::Value::from(address.as_str())
                )
            }))
        };
        if is_applied && lacks(source)?.is_none() {
            return Ok(None);
        }
        let written = file.exists().then(|| Source::from_file(file)).transpose()?;
        let old = written.as_ref().map(|written| written.text().to_owned());
        let start = old.clone().or(drafted).unwrap_or_else(|| source.text().into());
        written.iter().try_for_each(|written| written.parse().map(drop))?;
        let text = format!(
            "{start}{}",
            lacks(&Source::from_text(&start, &source.project)?)?.unwrap_or_default()
        );
        let change =
            (old.as_ref() != Some(&text)).then(|| Change::new(file, old, Some(text.clone())));
        Ok(Some((text, change)))
    }

    /// Says which tools the policy leaves out.
    fn announce(&mut self, draft: &Draft, source: &Source, were_started: bool) -> Result<()> {
        let remedy = "Declare them in the policy (`parchin init --print` drafts that), then run `parchin policy apply`";
        let has_hooks = agent(self.args.common.client).is_some();
        for server in &draft.servers {
            let (name, mut source) = (&server.name, source.clone());
            let command = server.launch.live_command.clone();
            source.extra_server =
                Some(ExtraServer { name: Some(name.clone()), command, ..ExtraServer::default() });
            let policy = source.parse()?;
            let runs = |tool: &str| {
                policy.tool(&format!("{name}.{tool}")).is_some_and(|it| it.approval.is_some())
            };
            let listed = server.tools.iter().flatten().filter_map(|tool| tool["name"].as_str());
            let dark: Vec<_> = listed.filter(|tool| !runs(tool)).collect();
            let is_known = policy
                .tools()
                .iter()
                .any(|tool| tool.name == "*" || tool.name.starts_with(&format!("{name}.")));
            self.notes.extend(match &server.tools {
                _ if server.entries[0].url.is_some() && !has_hooks => {
                    Some(format!("`{name}` is a remote server, and stays unguarded."))
                }
                Ok(_) if !dark.is_empty() => {
                    let more = if dark.len() > MAX_NAMED_TOOLS { ", …" } else { "" };
                    let named =
                        visible::excerpt(&dark[..dark.len().min(MAX_NAMED_TOOLS)].join(", "));
                    Some(format!(
                        "{} of the tools of `{name}` will be denied ({named}{more}). {remedy}.",
                        dark.len()
                    ))
                }
                Err(why) if !is_known => Some(format!(
                    "All tools of `{name}` will be denied, as none is declared and {why}. {remedy}."
                )),
                Err(why) if were_started => {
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

    /// parchin's state folder, if a client might not find it by itself.
    fn unusual_state(&self) -> Option<PathBuf> {
        let is_moved =
            ["PARCHIN_HOME", "XDG_STATE_HOME"].iter().any(|name| std::env::var_os(name).is_some());
        is_moved.then(|| self.store.home().to_owned())
    }
}

impl UninstallArgs {
    /// With `--json`, standard output is for the report alone.
    fn show(&self, text: &str) -> Result<()> {
        match (self.format.json, self.yes || self.dry_run) {
            (false, _) => output::line(text)?,
            (true, false) => eprintln!("{}", visible::block(text)),
            (true, true) => {}
        }
        Ok(())
    }

    fn confirm(&self, question: &str) -> Result<()> {
        ensure!(
            self.yes || output::is_agreed(question)?,
            "nothing was written. Answer `y`, or add --yes"
        );
        Ok(())
    }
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
