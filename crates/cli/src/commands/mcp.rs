//! `parchin mcp`: the stdio gateway.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parchin::{Caller, Guard, Store};
use parchin_core::policy::{ExtraRemote, ExtraServer};
use parchin_mcp::stdio::{self, Session};

use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").args(["server", "url", "url_env"])))]
#[command(group(clap::ArgGroup::new("address").args(["url", "url_env"]).requires("name")))]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Pass this environment variable on to the server after `--`; may be repeated
    #[arg(long = "env", value_name = "NAME", requires = "server")]
    pass_env: Vec<String>,
    /// Serve only the server after `--` or at --url, which the policy knows by this name
    #[arg(long = "as", value_name = "NAME", requires = "target")]
    name: Option<String>,
    /// A remote server's address, in place of a command line
    #[arg(long)]
    url: Option<String>,
    /// The same, from this environment variable
    #[arg(long, value_name = "NAME")]
    url_env: Option<String>,
    /// Send the remote server this header, with the value of this variable; may be repeated
    #[arg(long, value_name = "HEADER=NAME", requires = "address")]
    header_env: Vec<String>,
    /// Send the remote server the bearer token in this variable
    #[arg(long, value_name = "NAME", requires = "address")]
    token_env: Option<String>,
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
        Some(project) => parchin::Source::find(&store, args.policy.policy.as_deref(), project)
            .inspect(crate::setup::report_dead_rules)?,
        None => args.policy.source(&store)?,
    };
    let remote = args.remote()?;
    if !args.server.is_empty() || remote.is_some() {
        let Args { name, server: command, pass_env, .. } = args;
        source.extra_server = Some(ExtraServer { name, command, pass_env, remote });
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

impl Args {
    fn remote(&self) -> Result<Option<ExtraRemote>> {
        let from_variable = self.url_env.as_deref().map(|name| {
            std::env::var(name).with_context(|| format!("--url-env names {name}; set it"))
        });
        let Some(url) = from_variable.transpose()?.or(self.url.clone()) else { return Ok(None) };
        let headers = self.header_env.iter().map(|pair| {
            let (header, variable) = pair.split_once('=')?;
            Some((header.into(), variable.into()))
        });
        let headers_env = headers.collect::<Option<_>>();
        let headers_env = headers_env.context("--header-env takes HEADER=VARIABLE")?;
        Ok(Some(ExtraRemote { url, headers_env, token_env: self.token_env.clone() }))
    }
}
