//! `parchin console`, and `parchin notify`, which opens the same console when its notification is clicked.
//!
//! The console has a port of its own. It then works whether `serve`, `run` or neither is running, lasts as long
//! as its tab, and is not on an address that an agent is given.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parchin::{CallId, Guard, Source, Store};
use parchin_console::desktop::{self, Notifier};
use parchin_console::{Console, Link};
use parchin_proxy::{Access, connections};
use tokio::net::TcpListener;

use super::serve;
use crate::{output, setup};

#[derive(clap::Args)]
pub struct Args {
    /// Only print the link, which works once. Otherwise $BROWSER or the system's browser opens it
    #[arg(long)]
    no_browser: bool,
    /// The port on loopback, such as one that an SSH tunnel leads to [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

#[derive(clap::Args)]
pub struct NotifyArgs {
    /// The waiting call
    id: CallId,
}

pub fn run(args: &Args) -> Result<()> {
    open(args, &std::env::current_dir()?)
}

pub fn notify(NotifyArgs { id }: &NotifyArgs) -> Result<()> {
    match parchin_console::notify(&Notifier::find()?, &Store::open_default()?, *id)? {
        Some(project) => open(&Args { no_browser: false, port: None }, &project),
        None => Ok(()),
    }
}

/// Starts `parchin notify` for a new question. The call's verdict neither waits for that nor depends on it.
pub fn announce(store: &Store, call: CallId) {
    let Some(program) = desktop::is_present().then(std::env::current_exe).and_then(Result::ok)
    else {
        return;
    };
    let project =
        store.approval(call).and_then(|it| store.session(&it.session)).map(|it| it.project);
    let Ok(project) = project else { return };
    // Its notifier must not be found among the agent's files.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = parchin_sandbox::trusted_path(&path, Some(project.as_ref()));
    let mut command = Command::new(program);
    command.arg("notify").arg(call.to_string()).current_dir("/");
    command.env("PATH", path).env("PARCHIN_HOME", store.home()).env_remove("PARCHIN_SESSION");
    let _ = desktop::start_apart(&mut command);
}

/// Serves the console, with the policy of `folder`, until its tab has been closed for a while.
fn open(args: &Args, folder: &Path) -> Result<()> {
    let store = Store::open_default()?;
    let source = Source::find(&store, None, folder)?;
    let guard = Arc::new(Guard::new(store.clone(), &source)?);
    let link = Link::new(setup::operator())?;
    let console = Console::with_link(guard, Store::open_default()?, Arc::clone(&link));
    let runtime = serve::runtime()?;
    let served = runtime.block_on(async {
        let port = args.port.unwrap_or(0);
        let listener = TcpListener::bind(("127.0.0.1", port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let address = listener.local_addr()?;
        let (_claim, stop) = (store.claim_port(address.port(), false)?, serve::stop_signal()?);
        match args.no_browser {
            true => output::line(&link.url(address))?,
            false => desktop::open_browser(
                link.write_page(address, store.home())?,
                Some(&source.project),
            )
            .context("cannot start a browser; `parchin console --no-browser` prints the link")?,
        }
        eprintln!(
            "parchin: the console is at http://{address} until you close its tab or press Ctrl-C."
        );
        tokio::spawn(Arc::clone(&console).sweep());
        let stop = async {
            tokio::select! {
                () = stop => {}
                () = link.idle() => {}
            }
        };
        let app = Access::local(&store).screen(console.router());
        connections::serve(listener, app, stop, Duration::from_secs(1)).await;
        Ok(())
    });
    link.close();
    runtime.shutdown_background();
    served
}
