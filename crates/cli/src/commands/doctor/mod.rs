//! `parchin doctor`: what works on this machine, and how to get what does not.
//!
//! Each section is one function, which tries things and returns a [`Check`] for each.

mod sandbox;

use std::process::ExitCode;

use anyhow::Result;
use parchin::{Guard, Source, Store};
use parchin_console::desktop::{Notifier, Unavailable};
use parchin_core::visible;
use parchin_hosts::doctor::{self, Check, Status};
use serde::Serialize;

use crate::output::Format;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
    /// Also try the sandbox back ends that the policy does not use
    #[arg(long)]
    all_backends: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Found {
    section: &'static str,
    #[serde(flatten)]
    check: Check,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let store = Store::open_default()?;
    let source = args.policy.source(&store)?;
    let guard = Guard::new(store, &source)?;
    let sections = [
        ("policy", dead_rules(&source)),
        ("sandbox", sandbox::checks(&guard, args.all_backends)),
        ("clients", doctor::checks(&guard)),
        ("questions", vec![notifications(&guard)]),
    ];
    let found = sections.into_iter().flat_map(|(section, checks)| {
        checks.into_iter().map(move |check| Found { section, check })
    });
    let found: Vec<_> = found.collect();
    args.format.print(&found, || describe(&found))?;
    let is_well = found.iter().all(|found| found.check.status != Status::Problem);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn dead_rules(source: &Source) -> Vec<Check> {
    let checks = source.dead_rules().into_iter().map(|rule| Check {
        name: format!("line {}", rule.line),
        status: Status::Problem,
        detail: rule.cause,
        fix: Some(format!("Correct it, then run `parchin policy apply`: {}", rule.fix)),
    });
    checks.collect()
}

fn notifications(guard: &Guard) -> Check {
    let watch = "Keep `parchin approvals --watch` or `parchin console` open to see questions";
    let (status, detail, fix) = match Notifier::find() {
        _ if !guard.policy().approvals.notify => {
            (Status::Note, "the policy turns them off".into(), Some(watch))
        }
        Ok(_) => (Status::Ok, "a desktop session and its notifier were found".into(), None),
        Err(why @ Unavailable::NoDesktop) => (Status::Note, why.to_string(), Some(watch)),
        Err(why @ Unavailable::NoProgram) => (
            Status::Note,
            why.to_string(),
            Some("Install it; on Debian and Ubuntu it is in libnotify-bin"),
        ),
    };
    Check { name: "notifications".into(), status, detail, fix: fix.map(String::from) }
}

fn describe(found: &[Found]) -> String {
    let mut lines = Vec::new();
    for section in found.chunk_by(|a, b| a.section == b.section) {
        lines.push(section[0].section.to_owned());
        for Found { check: Check { name, status, detail, fix }, .. } in section {
            let status = match status {
                Status::Ok => "ok",
                Status::Note => "note",
                Status::Problem => "PROBLEM",
            };
            lines.push(format!("  {status:7}  {name}: {}", visible::line(detail)));
            lines.extend(fix.iter().map(|fix| format!("{:11}{}.", "", visible::line(fix))));
        }
    }
    lines.join("\n")
}
