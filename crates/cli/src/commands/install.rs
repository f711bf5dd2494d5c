//! `parchin install` and `parchin uninstall`. Nothing is started or written before the person has
//! seen it.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use parchin_core::visible;
use parchin_hosts::Host;
use parchin_hosts::install::{Install, Uninstall};
use serde_json::json;

use crate::output::{self, Format};
use crate::setup;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: UninstallArgs,
    /// Where the proxy listens, for model requests and telemetry. On loopback, the hooks start it
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8787")]
    proxy: String,
    /// Let model requests go straight to their provider, unmetered
    #[arg(long)]
    no_proxy: bool,
    /// Leave remote MCP servers as they are
    #[arg(long)]
    no_remote: bool,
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
    #[arg(value_parser = setup::host_parser(|_| true))]
    client: &'static Host,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Show the changes, and start and write nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn install(args: &Args) -> Result<()> {
    let (common, title) = (&args.common, args.common.client.title);
    let mut install = Install::plan(common.client, &args.proxy)?;
    let can_ask = !common.yes && !common.dry_run && std::io::stdin().is_terminal();
    install.route_telemetry(args.telemetry, |offer| Ok(can_ask && output::is_agreed(offer)?))?;
    install
        .route_model_requests(!args.no_proxy, |offer| Ok(!can_ask || output::is_agreed(offer)?))?;
    if !args.no_remote {
        install.wrap_remote_servers()?;
    }
    let changes = install.changes()?;
    changes.iter().try_for_each(|change| common.show(&change.diff))?;

    let servers = install.servers_to_start(&changes);
    if !servers.is_empty() && !args.no_start && !common.dry_run {
        common.show(&format!(
            "To list their tools, these servers must be started or contacted. They run as you:\n  {}",
            servers.join("\n  ")
        ))?;
        common.confirm("Start them?")?;
        install.list_tools();
        for (name, remote) in install.servers_to_log_in_to().into_iter().filter(|_| can_ask) {
            if output::is_agreed(&format!("`{name}` needs a login. Log in now?"))? {
                match super::login::during_install(&name, &remote) {
                    Ok(()) => install.list_tools(),
                    Err(error) => common.show(&visible::line(&format!(
                        "The login failed: {error:#}. With --no-remote, `{name}` stays as it is."
                    )))?,
                }
            }
        }
    }
    let policy = install.policy()?;
    if let Some(policy) = &policy {
        let file = policy.file.display();
        common.show(&format!("This policy, {file}, will be applied:\n\n{}", policy.text))?;
    }
    let notes = std::mem::take(&mut install.notes);
    notes.iter().try_for_each(|note| common.show(&visible::line(note)))?;

    let has_work = !changes.is_empty() || policy.is_some() || install.changes_routes()?;
    let writes = has_work && !common.dry_run;
    if writes {
        common.confirm("Make these changes?")?;
        install.carry_out(&changes, policy.as_ref(), &setup::operator())?;
    }
    let applies = policy.as_ref().map(|policy| &policy.file);
    let changes: Vec<_> = changes.iter().chain(policy.iter().flat_map(|it| &it.change)).collect();
    let report = json!({"changes": changes, "applies": applies, "notes": notes, "written": writes});
    common.format.print(&report, || match (has_work, writes) {
        (false, _) => format!("{title} is set up already."),
        (true, false) => "Nothing was written.".into(),
        (true, true) => format!("{title} is set up. Restart it, and check with `parchin doctor`."),
    })
}

pub fn uninstall(args: &UninstallArgs) -> Result<()> {
    let (uninstall, title) = (Uninstall::plan(args.client)?, args.client.title);
    let changes = &uninstall.changes;
    changes.iter().try_for_each(|change| args.show(&change.diff))?;
    let (has_work, writes) = (!changes.is_empty(), !changes.is_empty() && !args.dry_run);
    let report = json!({"changes": changes, "written": writes});
    if writes {
        args.confirm("Make these changes?")?;
        uninstall.carry_out()?;
    }
    args.format.print(&report, || match (has_work, writes) {
        (false, _) => format!("parchin is not installed in {title}."),
        (true, false) => "Nothing was written.".into(),
        (true, true) => format!("parchin is out of {title}. The policy and the log are kept."),
    })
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
