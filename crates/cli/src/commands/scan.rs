//! `parchin scan`: look for planted instructions in files, folders, stdin or JSON lines.
//!
//! It changes nothing. What it could not read is always named, so silence means "read and clean".

mod files;
mod lines;
mod show;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use parchin::Store;
use parchin_core::policy::{JudgeEntry, OnnxEntry};
use parchin_text::detect::Detector;
use serde::Serialize;

use self::files::{Content, Input};
use self::show::Located;
use crate::output::{self, Format, count};
use crate::progress::Progress;
use crate::setup::PolicyOption;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders. With none, or `-`, standard input
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Read {"id","text"} lines on stdin, and write {"id","flagged","score","findings"} lines
    #[arg(long, conflicts_with = "paths")]
    jsonl: bool,
    #[command(flatten)]
    policy: PolicyOption,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    scorers: Scorers,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Extra classifiers")]
struct Scorers {
    /// Also run an ONNX classifier: a folder, or a hub name such as owner/model[@revision]
    #[arg(long, value_name = "MODEL")]
    onnx: Option<String>,
    /// The classifier's class that means an attack, if its names do not say
    #[arg(long, value_name = "LABEL", requires = "onnx")]
    onnx_label: Option<String>,
    /// Also ask an LLM, sending it each passage: the base URL of a Chat Completions API
    #[arg(long, value_name = "URL", requires = "judge_model")]
    judge_url: Option<String>,
    /// The model that judges
    #[arg(long, value_name = "NAME", requires = "judge_url")]
    judge_model: Option<String>,
    /// The environment variable that holds the judge's API key
    #[arg(long, value_name = "VARIABLE", requires = "judge_url")]
    judge_key_env: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    /// How many inputs were read.
    scanned: u64,
    bytes: u64,
    flagged: Vec<Flagged>,
    /// What lay in a folder and is not text.
    skipped: Vec<Unread>,
    errors: Vec<Unread>,
}

#[derive(Serialize)]
struct Flagged {
    path: String,
    score: f32,
    findings: Vec<Located>,
}

#[derive(Serialize)]
struct Unread {
    path: String,
    reason: String,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let detector = args.scorers.detector(&args.policy)?;
    if args.jsonl {
        return lines::run(&detector);
    }
    if args.paths.is_empty() && std::io::stdin().is_terminal() {
        bail!("nothing to scan; name files or folders, or pipe text in");
    }

    let (mut report, mut progress) = (Report::default(), Progress::new());
    let inputs = files::list(&args.paths);
    for (done, input) in inputs.iter().enumerate() {
        progress.show(|| format!("Scanning {} of {}: {}", done + 1, inputs.len(), input.name()));
        let Some(flagged) = report.scan(&detector, input) else { continue };
        if !args.format.json {
            progress.clear();
            show::print(flagged)?;
        }
    }
    progress.clear();
    for Unread { path, reason } in &report.errors {
        let problem = format!("{path} was not scanned: {reason}");
        writeln!(std::io::stderr(), "parchin: {}", parchin_core::visible::line(&problem))?;
    }
    match args.format.json {
        true => output::json_line(&report)?,
        false => output::line(&report.summary())?,
    }
    Ok(status(!report.flagged.is_empty(), !report.errors.is_empty()))
}

fn status(flagged: bool, failed: bool) -> ExitCode {
    ExitCode::from(if failed { 2 } else { u8::from(flagged) })
}

impl Report {
    /// Scans one input, and returns what is wrong with it.
    fn scan(&mut self, detector: &Detector, input: &Input) -> Option<&Flagged> {
        let path = input.name();
        let (unread, reason) = match input.read() {
            Ok(Content::Text(text)) => {
                let scan = detector.scan(&text);
                let Some(failure) = scan.failure else {
                    self.scanned += 1;
                    self.bytes += text.len() as u64;
                    scan.findings.first()?;
                    let findings = show::locate(&text, scan.findings);
                    self.flagged.push(Flagged { path, score: scan.score, findings });
                    return self.flagged.last();
                };
                (&mut self.errors, failure.to_string())
            }
            Ok(Content::Other(reason)) if input.is_named() => (&mut self.errors, reason.into()),
            Ok(Content::Other(reason)) => (&mut self.skipped, reason.into()),
            Err(error) => (&mut self.errors, error.to_string()),
        };
        unread.push(Unread { path, reason });
        None
    }

    fn summary(&self) -> String {
        const NAMED: usize = 5;
        let (flagged, scanned) = (count(self.flagged.len() as u64), count(self.scanned));
        let mut summary =
            format!("{flagged} of {scanned} flagged, in {} bytes.", count(self.bytes));
        if !self.skipped.is_empty() {
            let names: Vec<_> = self.skipped.iter().take(NAMED).map(|it| &*it.path).collect();
            let more = if self.skipped.len() > NAMED { ", … (--json lists all)" } else { "" };
            let skipped = count(self.skipped.len() as u64);
            summary +=
                &format!("\nSkipped {skipped} as not UTF-8 text: {}{more}", names.join(", "));
        }
        summary
    }
}

impl Scorers {
    /// The policy's detector, with these classifiers in place of its own.
    fn detector(&self, policy: &PolicyOption) -> Result<Detector> {
        let store = Store::open_default()?;
        let policy = policy.source(&store)?.parse()?;
        let (mut settings, mut folder) = (policy.detect, policy.folders.policy);
        if let Some(model) = self.onnx.clone() {
            settings.onnx = Some(OnnxEntry { model, label: self.onnx_label.clone() });
            folder = std::env::current_dir()?;
        }
        if let Some((base_url, model)) = self.judge_url.clone().zip(self.judge_model.clone()) {
            let api_key_env = self.judge_key_env.clone();
            settings.judge = Some(JudgeEntry { base_url, model, api_key_env });
        }
        let mut progress = Progress::new();
        Ok(parchin::load_detector(&settings, &folder, &store, |at| {
            let total = at.total.map_or(String::new(), |total| format!(" of {}", total >> 20));
            progress.show(|| format!("Downloading {}: {}{total} MB", at.file, at.done >> 20));
        })?)
    }
}
