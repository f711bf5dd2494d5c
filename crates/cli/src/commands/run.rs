//! `parchin run`: an agent behind a proxy of its own, in one session, with a receipt at the end. A coding agent
//! that parchin knows also gets its hooks.

use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parchin::model::{Grouping, Scope};
use parchin::store::Filter;
use parchin::{Caller, Guard};
use parchin_core::event::Logged;
use parchin_core::money::Usd;
use parchin_core::{Verdict, visible};
use parchin_hosts::launch::{Launch, Parts};
use parchin_proxy::AgentProxy;
use parchin_proxy::connections::{self, GRACE};
use serde::Serialize;
use tokio::process::{Child, Command};

use super::serve;
use crate::output::{Format, count};
use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Give Codex or Claude Code only the hooks and the sandbox, and leave its model requests unmetered
    #[arg(long, conflicts_with_all = ["observe", "sandbox"])]
    no_proxy: bool,
    /// Let every tool call run, and record those that would have been stopped
    #[arg(long)]
    observe: bool,
    /// Put the whole agent in the sandbox, so that one with no hooks is guarded too
    #[arg(long)]
    sandbox: bool,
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
    /// The part of `usd` that is the list price of requests under a subscription.
    subscription_usd: Usd,
    estimated: u64,
    unpriced: u64,
    #[serde(flatten)]
    work: parchin::Work,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let guard = Arc::new(args.policy.guard()?);
    let session = setup::named_session().map_or_else(|| setup::new_session("run"), Ok)?;
    let parts = Parts { hooks: !args.observe, proxy: !args.no_proxy };
    let mut launch =
        if args.sandbox { None } else { Launch::plan(guard.store(), &args.agent, parts)? };
    ensure!(
        launch.is_some() || parts.proxy,
        "with --no-proxy, nothing would guard `{}`",
        args.agent[0]
    );
    let notes = launch.iter().flat_map(|launch| &launch.notes);
    notes.for_each(|note| eprintln!("parchin: {}", visible::line(note)));
    // A coding agent may be told to work in another folder, which its first hook event names.
    if !launch.as_ref().is_some_and(Launch::has_hooks) || !guard.follows_applied() {
        guard.place_session(&session)?;
    }
    let runtime = serve::runtime()?;
    let status = runtime.block_on(supervise(args, &guard, &session, launch.as_mut()));
    runtime.shutdown_background();
    let status = status?;
    if let Some(Err(error)) = launch.as_ref().map(|launch| launch.end(&session)) {
        eprintln!("parchin: {}", visible::line(&format!("{error:#}")));
    }

    // Standard output is the agent's.
    let mut receipt = receipt(&guard, Caller::local().session_key(&session))?;
    let ended = guard.store().end_run(&receipt.session, status.into())?;
    (receipt.status, receipt.cause, receipt.work) = (Some(ended.status), ended.cause, ended.work);
    let text = if args.format.json {
        serde_json::to_string(&receipt)?
    } else {
        as_text(&receipt, launch.is_some())
    };
    eprintln!("{}", visible::block(&text));
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Ok(ExitCode::from(128 | signal as u8));
    }
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

async fn supervise(
    args: &Args,
    guard: &Arc<Guard>,
    session: &str,
    launch: Option<&mut Launch>,
) -> Result<ExitStatus> {
    if args.sandbox {
        return super::run_sandboxed::supervise(guard, session, &args.agent, args.observe).await;
    }
    let proxy = AgentProxy::new(guard, session, args.observe)?;
    let (listener, app, base) = proxy.listen().await?;
    let command = match launch {
        Some(launch) => {
            proxy.forward_for(launch.routes().unwrap_or_default());
            launch.command(proxy.program(&args.agent[0], session), &base)?
        }
        None => proxy.command(&args.agent, session, &base),
    };
    let agent = Command::from(command).spawn();
    let mut agent = agent.with_context(|| format!("cannot start `{}`", args.agent[0]))?;

    let mut status = None;
    connections::serve(listener, app, async { status = Some(wait(&mut agent).await) }, GRACE).await;
    proxy.export_spans().await;
    status.context("the proxy stopped before the agent")?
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
        subscription_usd: total.subscription_usd,
        estimated: total.estimated,
        unpriced: total.unpriced,
        ..Receipt::default()
    };
    // A call's last word stands: one that asked is decided again once it is answered.
    let mut fates = std::collections::HashMap::new();
    for record in &records {
        match record.event() {
            Some(Logged::Decided(it)) => {
                fates.insert(record.call, Some((it.decision.verdict, it.approver.is_some())));
            }
            Some(Logged::Observed(_)) => _ = fates.insert(record.call, None),
            _ => {
                receipt.refused_requests +=
                    u64::from(record.kind == "model" && record.details["verdict"] == "deny")
            }
        }
    }
    for fate in fates.into_values() {
        receipt.calls += 1;
        match fate {
            Some((Verdict::Allow, is_approved)) => receipt.approved += u64::from(is_approved),
            Some((Verdict::Ask, _)) => receipt.waiting += 1,
            Some((Verdict::Deny, _)) => receipt.refused += 1,
            None => receipt.would_stop += 1,
        }
    }
    Ok(receipt)
}

fn as_text(receipt: &Receipt, is_known_agent: bool) -> String {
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
        0 if !is_known_agent => "No model request came through. Does the agent read OPENAI_BASE_URL or ANTHROPIC_BASE_URL?".into(),
        _ => format!("See `parchin log --session {session}`."),
    };
    let cost = match (receipt.usd.pretty(), receipt.subscription_usd) {
        (all, Usd::ZERO) => all,
        (all, covered) if covered == receipt.usd => {
            format!("{all} at list prices, under your subscription")
        }
        (all, covered) => format!(
            "{all}, of which {} is the list price of requests under your subscription",
            covered.pretty()
        ),
    };
    let status = receipt.status.map(|status| format!("{status:?}").to_lowercase());
    let ending =
        [status, receipt.cause.clone()].into_iter().flatten().collect::<Vec<_>>().join(": ");
    format!(
        "parchin: session {session} is {ending}\n  tool calls      {}{calls}{}\n  model requests  {}{requests}\n  tokens          {}\n  cost            {}\n{advice}",
        count(receipt.calls),
        receipt.work.lines(16),
        count(receipt.model_requests),
        count(receipt.tokens),
        cost,
    )
}
