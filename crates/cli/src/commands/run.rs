//! `parchin run`: an agent behind a proxy of its own, in one session, with a receipt at the end.

use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use parchin::model::{Grouping, Scope};
use parchin::store::Filter;
use parchin::{Caller, Guard};
use parchin_core::money::Usd;
use parchin_core::visible;
use parchin_proxy::otlp::Collector;
use parchin_proxy::{Access, Proxy};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use super::serve;
use crate::output::{Format, count};
use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Let every tool call run, and record those that would have been stopped
    #[arg(long)]
    observe: bool,
    #[command(flatten)]
    format: Format,
    /// The agent's command line
    #[arg(last = true, required = true, value_name = "AGENT")]
    agent: Vec<String>,
}

#[derive(Default, Serialize)]
struct Receipt {
    session: String,
    status: Option<parchin::Status>,
    cause: Option<String>,
    calls: u64,
    refused: u64,
    /// Calls that ran only because of `--observe`.
    would_stop: u64,
    approved: u64,
    waiting: u64,
    model_requests: u64,
    refused_requests: u64,
    tokens: u64,
    usd: Usd,
    estimated: u64,
    unpriced: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let guard = Arc::new(args.policy.guard()?);
    let session = setup::named_session().map_or_else(|| setup::new_session("run"), Ok)?;
    let runtime = serve::runtime()?;
    let status = runtime.block_on(supervise(args, &guard, &session));
    runtime.shutdown_background();
    let status = status?;

    // Standard output is the agent's.
    let mut receipt = receipt(&guard, Caller::local().session_key(&session))?;
    let ended = guard.store().end_run(&receipt.session, status.into())?;
    (receipt.status, receipt.cause) = (Some(ended.status), ended.cause);
    let text = if args.format.json { serde_json::to_string(&receipt)? } else { as_text(&receipt) };
    eprintln!("{}", visible::block(&text));
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Ok(ExitCode::from(128 | signal as u8));
    }
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

async fn supervise(args: &Args, guard: &Arc<Guard>, session: &str) -> Result<ExitStatus> {
    let host = Host::new(guard, session, args.observe)?;
    let (listener, app, base) = host.listen().await?;
    let agent = host.command(&args.agent, session, &base).spawn();
    let mut agent = agent.with_context(|| format!("cannot start `{}`", args.agent[0]))?;

    let mut status = None;
    serve::serve(listener, app, async { status = Some(wait(&mut agent).await) }).await?;
    host.export_spans().await;
    status.context("the proxy stopped before the agent")?
}

/// A proxy for the agents that this process starts.
pub struct Host {
    pub guard: Arc<Guard>,
    pub proxy: Arc<Proxy>,
    access: Arc<Access>,
    collector: Option<Collector>,
}

impl Host {
    /// `session` is that of requests that have no other.
    pub fn new(guard: &Arc<Guard>, session: &str, observe: bool) -> Result<Self> {
        // An agent needs no token, since only it knows the path that the proxy is under.
        let access = Arc::new(Access {
            store: guard.store().clone(),
            exposed: false,
            no_auth: true,
            hosts: Vec::new(),
            origins: Vec::new(),
        });
        let proxy = Proxy::for_agent(Arc::clone(guard), Arc::clone(&access), session, observe)?;
        let traces = &guard.policy().traces;
        let endpoint = traces.otlp_endpoint.as_ref();
        let collector =
            endpoint.map(|url| Collector::new(url, traces.headers_env.as_deref())).transpose()?;
        collector.iter().try_for_each(|collector| collector.enlist(guard.store()))?;
        Ok(Self { guard: Arc::clone(guard), proxy, access, collector })
    }

    /// A port for one agent, the routes to serve on it, and their secret address.
    pub async fn listen(&self) -> Result<(TcpListener, Router, String)> {
        let path = format!("/{}{}", setup::new_session("p")?, setup::new_session("")?);
        let app = self.access.screen(Router::new().nest(&path, self.proxy.router()));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let base = format!("http://{}{path}", listener.local_addr()?);
        Ok((listener, app, base))
    }

    /// The command line `words`, with its SDKs pointed at `base`.
    pub fn command(&self, words: &[String], session: &str, base: &str) -> Command {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env("PARCHIN_SESSION", session)
            .env(crate::operator::AGENT_MARKER, "1")
            .env("OPENAI_BASE_URL", format!("{base}/v1"))
            .env("ANTHROPIC_BASE_URL", base)
            .env("PARCHIN_URL", base);
        // A custom base URL would otherwise make Claude Code send every tool's definition.
        if std::env::var_os("ENABLE_TOOL_SEARCH").is_none() {
            command.env("ENABLE_TOOL_SEARCH", "true");
        }
        for (name, provider) in &self.guard.policy().providers {
            // An SDK wants some key. It is not to have the one that parchin holds.
            let held = provider
                .api_key_env
                .iter()
                .flat_map(|held| [held.clone(), format!("{}_API_KEY", name.to_uppercase())]);
            command.envs(held.map(|variable| (variable, "held-by-parchin")));
        }
        command
    }

    /// Sends the spans of what has run to the policy's collector, if it names one.
    pub async fn export_spans(&self) {
        if let Some(collector) = &self.collector
            && let Err(error) = collector.catch_up(self.guard.store()).await
        {
            eprintln!("parchin: {error}. They are sent with the next run's.");
        }
    }
}

/// The terminal sends Ctrl-C to the agent too, and the proxy must outlive it.
#[cfg(unix)]
async fn wait(agent: &mut Child) -> Result<ExitStatus> {
    use tokio::signal::unix::{SignalKind, signal};
    let (_interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        status = agent.wait() => return Ok(status?),
        _ = terminate.recv() => {}
    }
    agent.kill().await?;
    Ok(agent.wait().await?)
}

#[cfg(not(unix))]
async fn wait(agent: &mut Child) -> Result<ExitStatus> {
    Ok(agent.wait().await?)
}

fn receipt(guard: &Guard, session: String) -> Result<Receipt> {
    let scope = Scope { session: Some(session.clone()), since: None };
    let total = guard.store().cost_report(&scope, Grouping::Session)?.total;
    let records = guard.store().records(&Filter { session: scope.session, ..Filter::default() })?;
    let mut receipt = Receipt {
        session,
        model_requests: total.requests,
        tokens: total.usage.tokens(),
        usd: total.usd,
        estimated: total.estimated,
        unpriced: total.unpriced,
        ..Receipt::default()
    };
    // A call's last word stands: one that asked is decided again once it is answered.
    let mut fates = std::collections::HashMap::new();
    for record in &records {
        let text = |key: &str| record.details.get(key).and_then(|value| value.as_str());
        let fate = match (record.kind.as_str(), text("verdict")) {
            ("model", Some("deny")) => {
                receipt.refused_requests += 1;
                continue;
            }
            ("decision", Some("allow")) if text("approver").is_some() => "approved",
            ("decision", Some(verdict)) => verdict,
            ("observed", _) => "observed",
            _ => continue,
        };
        fates.insert(record.call, fate);
    }
    let with = |fate: &str| fates.values().filter(|own| **own == fate).count() as u64;
    (receipt.calls, receipt.refused, receipt.would_stop) =
        (fates.len() as u64, with("deny"), with("observed"));
    (receipt.approved, receipt.waiting) = (with("approved"), with("ask"));
    Ok(receipt)
}

fn as_text(receipt: &Receipt) -> String {
    let remarks = |counts: &[(u64, &str)]| {
        let said = counts.iter().filter(|(number, _)| *number > 0);
        said.map(|(number, what)| format!(", {} {what}", count(*number))).collect::<String>()
    };
    let Receipt { session, refused, approved, waiting, would_stop, .. } = receipt;
    let calls = remarks(&[
        (*refused, "refused"),
        (*approved, "approved"),
        (*waiting, "waiting"),
        (*would_stop, "would have been stopped"),
    ]);
    let requests = remarks(&[
        (receipt.refused_requests, "more refused"),
        (receipt.estimated, "estimated"),
        (receipt.unpriced, "unpriced"),
    ]);
    let advice = match receipt.model_requests + receipt.refused_requests {
        0 => "No model request came through. Does the agent read OPENAI_BASE_URL or ANTHROPIC_BASE_URL?".into(),
        _ => format!("See `parchin log --session {session}`."),
    };
    let status = receipt.status.map(|status| format!("{status:?}").to_lowercase());
    let ending =
        [status, receipt.cause.clone()].into_iter().flatten().collect::<Vec<_>>().join(": ");
    format!(
        "parchin: session {session} is {ending}\n  tool calls      {}{calls}\n  model requests  {}{requests}\n  tokens          {}\n  cost            {}\n{advice}",
        count(receipt.calls),
        count(receipt.model_requests),
        count(receipt.tokens),
        receipt.usd.pretty(),
    )
}
