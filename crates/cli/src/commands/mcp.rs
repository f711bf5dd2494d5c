//! `parchin mcp`: the stdio gateway.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parchin::{Caller, Guard, Store};
use parchin_core::policy::ExtraServer;
use parchin_mcp::stdio::{self, Session};

use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Pass this environment variable on to the server after `--`; may be repeated
    #[arg(long = "env", value_name = "NAME", requires = "server")]
    pass_env: Vec<String>,
    /// Serve only the server after `--`, which the policy knows by this name
    #[arg(long = "as", value_name = "NAME", requires = "server")]
    name: Option<String>,
    /// Take the policy from this project, whatever the working folder
    #[arg(long, value_name = "DIR")]
    project: Option<std::path::PathBuf>,
    /// A server's command line. Its tools keep their bare names
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        !args.pass_env.iter().any(|name| name.contains('=')),
        "--env takes a variable's name; set its value in parchin's own environment"
    );
    let store = Store::open_default()?;
    let mut source = match &args.project {
        Some(project) => parchin::Source::find(&store, args.policy.policy.as_deref(), project)?,
        None => args.policy.source(&store)?,
    };
    if !args.server.is_empty() {
        source.extra_server =
            Some(ExtraServer { name: args.name, command: args.server, pass_env: args.pass_env });
    }
    let guard = Arc::new(Guard::new(store, &source)?);
    ensure!(
        !guard.policy().servers.is_empty() || guard.policy().has_shell(),
        "there is no server to guard. Give one after `--`, or add [servers.NAME] to the policy"
    );
    if let Some(session) = setup::named_session() {
        stdio::serve(guard, Session::Named(session))?;
    } else {
        let session = setup::new_session("mcp")?;
        stdio::serve(Arc::clone(&guard), Session::Implicit(session.clone()))?;
        guard.store().end_session(&Caller::local().session_key(&session))?;
    }
    Ok(())
}
