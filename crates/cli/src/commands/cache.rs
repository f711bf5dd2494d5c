//! `parchin cache`: why a session missed the provider's cache, and whether caching pays.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use parchin_core::money::Usd;
use parchin_core::money::cache::{self, Cause};
use parchin_proxy::cache::{
    Diagnosis, Found, Place, Repayment, diagnose, diagnose_logged, lifetimes,
};
use parchin_proxy::wire::{CHAT, Vendor};
use parchin_proxy::{Access, Probe, Proxy};

use super::cost::Files;
use crate::output::{self, Format, count};
use crate::setup::{self, PolicyOption};

const MAX_PREFIX_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    files: Files,
    /// The session [default: the one with the latest model request]
    #[arg(long)]
    session: Option<String>,
    #[command(flatten)]
    policy: PolicyOption,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how many uses of a prefix repay each cache lifetime
    Lifetimes {
        /// The models
        #[arg(required = true, value_name = "MODEL")]
        models: Vec<String>,
        #[command(flatten)]
        policy: PolicyOption,
    },
    /// Send a prefix twice, at a small cost, and show both usages
    Probe(ProbeArgs),
}

#[derive(clap::Args)]
struct ProbeArgs {
    /// The model
    #[arg(long)]
    model: String,
    /// The prefix [default: about 5,000 tokens that no cache has seen]
    file: Option<PathBuf>,
    /// The provider [default: anthropic for a Claude model, else openai]
    #[arg(long)]
    provider: Option<String>,
    /// Use Chat Completions
    #[arg(long)]
    chat: bool,
    /// Ask for the long lifetime
    #[arg(long, conflicts_with = "chat")]
    long: bool,
    #[command(flatten)]
    policy: PolicyOption,
}

pub fn run(Args { action, files, session, policy, format }: Args) -> Result<ExitCode> {
    match action {
        Some(Action::Probe(args)) => probe(&args, format),
        Some(Action::Lifetimes { models, policy }) => {
            let prices = &policy.guard()?.policy().prices;
            let rows = models
                .iter()
                .map(|model| lifetimes(prices, model))
                .collect::<Result<Vec<_>, _>>()?;
            let rows: Vec<_> = rows.into_iter().flatten().collect();
            format.print(&rows, || lifetimes_table(&rows))?;
            Ok(ExitCode::SUCCESS)
        }
        None => {
            let guard = policy.guard()?;
            let diagnosis = if files.is_empty() {
                let session = session
                    .or_else(setup::named_session)
                    .or(guard.store().latest_model_session()?);
                let session = session.context(
                    "no model request has gone through `parchin serve` yet; `parchin cache \
                     --logs` reads the session logs of Claude Code and Codex",
                )?;
                diagnose(&guard, session)?
            } else {
                diagnose_logged(&guard.policy().prices, files.replies(session.as_deref())?)
                    .context("no session log of Claude Code or Codex has a reply with a usage")?
            };
            format.print(&diagnosis, || as_text(&diagnosis))?;
            Ok(if diagnosis.findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
    }
}

fn as_text(diagnosis: &Diagnosis) -> String {
    let Diagnosis { session, requests, findings, lifetimes, .. } = diagnosis;
    let session = parchin_core::visible::line(session);
    let hits = diagnosis.cache_hit_rate.unwrap_or(0.0) * 100.0;
    let mut parts = vec![format!(
        "Session {session}: {requests} requests, {hits:.0}% of input read from the cache."
    )];
    if findings.is_empty() {
        parts.push("No miss and no wasted write.".into());
    } else {
        let row = |found: &Found| {
            let block = found
                .block
                .as_ref()
                .map(|Place { kind, number }| format!("{kind:?} {number}").to_lowercase());
            let usd = found.usd.map_or("unpriced".into(), Usd::pretty);
            [
                found.turn.to_string(),
                count(found.tokens),
                usd,
                block.unwrap_or("-".into()),
                found.what.into(),
            ]
        };
        parts.push(output::table(
            ["TURN", "TOKENS", "COST", "FIRST CHANGE", "WHY"],
            findings.iter().map(row),
        ));
        let remedies: BTreeSet<_> =
            findings.iter().map(|found| format!("- {}: {}.", found.what, found.remedy)).collect();
        let remedies = remedies.into_iter().collect::<Vec<_>>().join("\n");
        parts.push(format!("These cost {} in all. Remedies:\n{remedies}", diagnosis.usd.pretty()));
    }
    parts.extend((!lifetimes.is_empty()).then(|| lifetimes_table(lifetimes)));
    parts.join("\n\n")
}

fn lifetimes_table(rows: &[Repayment]) -> String {
    let uses = |row: &Repayment| row.uses_to_repay.map_or("no discount is known".into(), count);
    let rows = rows.iter().map(|row| [row.model.clone(), row.lifetime.clone(), uses(row)]);
    output::table(["MODEL", "LIFETIME", "USES TO REPAY IT"], rows)
}

fn probe(args: &ProbeArgs, format: Format) -> Result<ExitCode> {
    let session = setup::new_session("probe")?;
    let prefix = match &args.file {
        Some(file) => parchin::read_text(file, MAX_PREFIX_BYTES)?,
        None => (1..=400).fold(format!("{session}\n"), |text, line| {
            format!("{text}This is line {line} of a test of the prompt cache.\n")
        }),
    };
    let vendor = Vendor::of_model(&args.model, args.provider.as_deref());
    let api = if args.chat { &CHAT } else { vendor.main_api };
    let provider = args.provider.as_deref().unwrap_or(vendor.name);
    // An SDK would send this key to this provider. No other provider gets it.
    let key = Vendor::all()
        .any(|vendor| vendor.name == provider)
        .then(|| format!("{}_API_KEY", provider.to_uppercase()));
    let key = key.and_then(|variable| std::env::var(variable).ok());
    let probe = Probe {
        provider,
        api,
        model: &args.model,
        prefix: &prefix,
        long: args.long,
        key: key.as_deref(),
    };

    let guard = Arc::new(args.policy.guard()?);
    let access = Access::local(guard.store());
    let probed = super::serve::runtime()?.block_on(async {
        let proxy = Proxy::new(guard, access, Some(session))?;
        anyhow::Ok([proxy.probe(&probe).await?, proxy.probe(&probe).await?])
    })?;
    let hit = probed[1].usage.cache_read > 0;
    format.print(&serde_json::json!({"hit": hit, "requests": probed}), || {
        let rows = ["first", "second"].into_iter().zip(&probed).map(|(name, probed)| {
            let usage = probed.usage;
            let [input, read, written, output] =
                [usage.input, usage.cache_read, usage.written(), usage.output].map(count);
            [
                name.into(),
                input,
                read,
                written,
                output,
                probed.usd.map_or("unpriced".into(), Usd::pretty),
            ]
        });
        let verdict = match hit {
            true => "The second request read the cache.".into(),
            false if probed[1].usage.all_input() < cache::LEAST_PREFIX => {
                format!("No hit: {}.", Cause::TooShort.explain().0)
            }
            false => "No hit: the provider did not cache this prefix, or does not say so.".into(),
        };
        output::table(["REQUEST", "PLAIN INPUT", "READ", "WRITTEN", "OUTPUT", "COST"], rows)
            + "\n\n"
            + &verdict
    })?;
    Ok(if hit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
