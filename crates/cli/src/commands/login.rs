//! `parchin login` and `logout`: parchin's own tokens for a remote server.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parchin::Store;
use parchin_auth::{Credentials, Granted, LoggedOut};
use parchin_console::desktop::open_browser;
use parchin_core::policy::{Remote, is_scope};
use parchin_core::visible;
use serde_json::json;

use crate::output::Format;
use crate::setup::{PolicyOption, operator};

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    target: Target,
    /// Also ask for this scope; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// Only print the address to open. Otherwise $BROWSER or the system's browser opens it
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
pub struct Target {
    /// The server's name in the policy, or the one that `parchin install` gave it
    server: String,
    #[command(flatten)]
    policy: PolicyOption,
    #[command(flatten)]
    format: Format,
}

pub fn login(args: &LoginArgs) -> Result<()> {
    let Target { server, format, .. } = &args.target;
    let (remote, credentials) = args.target.find()?;
    ensure!(
        !remote.has_fixed_authorization(),
        "the policy gives `{server}` a fixed token, so there is nothing to log in to"
    );
    let scopes =
        args.scopes.iter().flat_map(|list| list.split([' ', ',']).filter(|s| !s.is_empty()));
    let scopes: Vec<_> = scopes.map(String::from).collect();
    ensure!(scopes.iter().all(|scope| is_scope(scope)), "a scope is plain ASCII, with no quotes");
    let granted = tokio::runtime::Runtime::new()?.block_on(async {
        if remote.oauth.client_credentials {
            return credentials.log_in_as_client(&scopes, &operator()).await;
        }
        in_browser(server, &credentials, &scopes, !args.no_browser).await
    });
    let granted = granted.with_context(|| format!("cannot log in to `{server}`"))?;
    format.print(&granted, || {
        let Granted { issuer, scopes, renewable } = &granted;
        let note = if *renewable { "" } else { " When the token expires, log in again." };
        format!("Logged in to `{server}` through {issuer}, with {}.{note}", list(scopes))
    })
}

/// Logs in to a server that no policy has yet, with its default scopes.
pub fn during_install(server: &str, remote: &Remote) -> Result<()> {
    let credentials = Credentials::new(Store::open_default()?, server, remote, "".as_ref());
    tokio::runtime::Runtime::new()?.block_on(in_browser(server, &credentials, &[], true))?;
    Ok(())
}

async fn in_browser(
    server: &str,
    credentials: &Arc<Credentials>,
    scopes: &[String],
    opens_browser: bool,
) -> parchin_auth::Result<Granted> {
    let login = credentials.begin_login(scopes).await?;
    let (asked, url) = (list(login.scopes()), login.url());
    eprintln!(
        "Logging in to `{server}` with {}. Go on in a browser:\n{url}",
        visible::line(&asked)
    );
    if opens_browser && open_browser(url.as_str(), None).is_err() {
        eprintln!("No browser could be started, so open that address yourself.");
    }
    login.finish(&operator()).await
}

pub fn logout(target: &Target) -> Result<()> {
    let (server, (_, credentials)) = (&target.server, target.find()?);
    let outcome = tokio::runtime::Runtime::new()?.block_on(credentials.logout(&operator()))?;
    let report = json!({
        "server": server,
        "was_logged_in": !matches!(outcome, LoggedOut::WasNotLoggedIn),
        "revoked": matches!(outcome, LoggedOut::Revoked),
    });
    target.format.print(&report, || match &outcome {
        LoggedOut::WasNotLoggedIn => format!("There is no login for `{server}`."),
        LoggedOut::Revoked => format!("Logged out of `{server}`, and revoked its tokens."),
        LoggedOut::Forgotten(why) => {
            format!("Logged out of `{server}`. Its tokens are deleted but not revoked: {why}.")
        }
    })
}

impl Target {
    fn find(&self) -> Result<(Remote, Arc<Credentials>)> {
        let store = Store::open_default()?;
        let (name, source) = (&self.server, self.policy.source(&store)?);
        let policy = source.parse()?;
        let remotes =
            policy.servers.iter().filter_map(|s| Some((s.name.as_str(), s.remote.as_ref()?)));
        let remote = match remotes.clone().find(|(known, _)| known == name) {
            Some((_, remote)) => Some(remote.clone()),
            None => parchin_hosts::install::remote_server(&store, &source, name)?,
        };
        let Some(remote) = remote else {
            match remotes.map(|(known, _)| known).collect::<Vec<_>>().join(", ").as_str() {
                "" => bail!("the policy has no server with a `url`; add [servers.{name}] with one"),
                known => bail!("the policy has no server `{name}` with a `url`; it has: {known}"),
            }
        };
        Ok((remote.clone(), Credentials::new(store, name, &remote, &policy.folders.policy)))
    }
}

fn list(scopes: &[String]) -> String {
    match scopes {
        [] => "the default scopes".into(),
        [scope] => format!("the scope `{scope}`"),
        _ => format!("the scopes `{}`", scopes.join(" ")),
    }
}
