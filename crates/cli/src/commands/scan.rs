//! `parchin scan`: look for planted instructions in files, folders, stdin or JSON lines.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use parchin::Store;
use parchin_core::policy::{JudgeEntry, OnnxEntry};
use parchin_core::visible;
use parchin_mcp::stdio::{read_line, too_long};
use parchin_scan::{Encoding, Event, Exclusion, Flagged, Located, Reply, Report, Scanner, Unread};
use parchin_text::detect::{Depth, Detector};

use crate::output::{self, Format, count};
use crate::progress::Progress;
use crate::setup::PolicyOption;

/// More findings than this in one file are left to `--json`.
const PRINTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Folders, and text, PDF, Office, HTML or mail files. With none, or `-`, standard input
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The encoding of text that is not UTF-8 and declares none, such as windows-1256
    #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = encoding)]
    encoding: &'static Encoding,
    /// Leave out what matches in a folder, such as '*.zip' or node_modules. May be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Exclusion>,
    /// Read {"id","text"} lines on stdin, and write {"id","flagged","score","findings"} lines
    #[arg(long, conflicts_with_all = ["paths", "encoding", "exclude"])]
    jsonl: bool,
    /// Run only the rules and the linear model. It is far faster, and finds much less
    #[arg(long)]
    quick: bool,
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

pub fn run(args: &Args) -> Result<ExitCode> {
    let depth = if args.quick { Depth::Quick } else { Depth::Deep };
    let detector = args.scorers.detector(&args.policy)?.at(depth);
    if args.jsonl {
        return scan_lines(&detector);
    }
    if args.paths.is_empty() && std::io::stdin().is_terminal() {
        bail!("nothing to scan; name files or folders, or pipe text in");
    }

    let (mut progress, started) = (Progress::new(), Instant::now());
    let inputs = parchin_scan::list(&args.paths, &args.exclude);
    let scanner = Scanner { detector: &detector, encoding: args.encoding };
    let report = scanner.scan(&inputs, |event| {
        match event {
            Event::Working { input, bytes } => progress.show(|| {
                let (seconds, name) = (started.elapsed().as_secs(), inputs[input].name());
                let so_far = format!("{} KB of text in {seconds} s", count(bytes >> 10));
                format!("Scanning {} of {} ({so_far}): {name}", input + 1, inputs.len())
            }),
            Event::Flagged(_) if args.format.json => {}
            Event::Flagged(flagged) => {
                progress.clear();
                print(flagged)?;
            }
        }
        Ok(())
    })?;
    progress.clear();
    for unread in &report.errors {
        let problem = format!("{} was not scanned: {}", unread.name(), unread.reason);
        writeln!(std::io::stderr(), "parchin: {}", visible::line(&problem))?;
    }
    match args.format.json {
        true => output::json_line(&report)?,
        false => output::line(&summary(&report))?,
    }
    Ok(status(!report.flagged.is_empty(), !report.errors.is_empty()))
}

fn encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .context("use a name such as windows-1256, iso-8859-6, latin1, shift_jis or utf-16le")
}

fn status(flagged: bool, failed: bool) -> ExitCode {
    ExitCode::from(if failed { 2 } else { u8::from(flagged) })
}

/// Writes one line for each line of the input, in order and at once.
fn scan_lines(detector: &Detector) -> Result<ExitCode> {
    let (flagged, failed) = (Cell::new(false), Cell::new(false));
    let has_read = Cell::new(false);
    let write = |reply: Reply| {
        has_read.set(true);
        flagged.set(flagged.get() || reply.flagged);
        failed.set(failed.get() || reply.error.is_some());
        output::json_line(&reply)
    };
    let mut input = std::io::stdin().lock();
    while let Some(line) = read_line(&mut input, |_| drop(write(Reply::failed(None, too_long()))))?
    {
        write(parchin_scan::judge(detector, &line))?;
    }
    if !has_read.get() {
        bail!("nothing to scan; standard input had no lines");
    }
    Ok(status(flagged.get(), failed.get()))
}

fn print(flagged: &Flagged) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let (on, off) =
        if out.is_terminal() && !plain { ("\x1b[1;31m", "\x1b[0m") } else { ("⟦", "⟧") };
    let path = visible::line(&flagged.path);
    for Located { finding, place, line, column, before, text, after } in
        flagged.findings.iter().take(PRINTED)
    {
        let (family, rule, score) = (finding.family, visible::line(&finding.rule), finding.score);
        let text = text.replace("\r\n", "\n");
        let [before, text, after] = [before, &text, after].map(|piece| visible::line(piece));
        let place = match place {
            Some(place) => format!(" ({})", visible::line(place)),
            None => format!(":{line}:{column}"),
        };
        let level = if finding.certain { "" } else { ", not certain" };
        writeln!(out, "{path}{place}: {family} ({rule}, {score:.2}{level})")?;
        writeln!(out, "    {before}{on}{text}{off}{after}")?;
    }
    if flagged.findings.len() > PRINTED {
        writeln!(out, "{path}: {} more; --json lists all", flagged.findings.len() - PRINTED)?;
    }
    writeln!(out)
}

fn summary(report: &Report) -> String {
    const NAMED: usize = 5;
    let (flagged, scanned) = (count(report.flagged.len() as u64), count(report.scanned));
    let mut summary = format!("{flagged} of {scanned} flagged, in {} bytes.", count(report.bytes));
    if !report.skipped.is_empty() {
        let names: Vec<_> = report.skipped.iter().take(NAMED).map(Unread::name).collect();
        let more = if report.skipped.len() > NAMED { ", … (--json lists all)" } else { "" };
        let skipped = count(report.skipped.len() as u64);
        let names = names.join(", ");
        let names = visible::line(&names);
        summary += &format!("\nSkipped {skipped} as media, fonts or programs: {names}{more}");
    }
    if let Some(most) = report.capped.iter().max_by_key(|file| file.unread) {
        let unread = count(report.capped.iter().map(|file| file.unread as u64).sum());
        let (files, name) = (count(report.capped.len() as u64), visible::line(&most.path));
        summary += &format!(
            "\nThe deep scan reached its cap in {files}, most of all in {name}. \
             Sentences that had only the quick scan: {unread}."
        );
    }
    if !report.errors.is_empty() {
        summary += &format!("\n{} could not be scanned.", count(report.errors.len() as u64));
    }
    summary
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
            settings.judge = Some(JudgeEntry { base_url, model, api_key_env, support: false });
        }
        let mut progress = Progress::new();
        Ok(parchin::load_detector(&settings, &folder, &store, |at| {
            let total = at.total.map_or(String::new(), |total| format!(" of {}", total >> 20));
            progress.show(|| format!("Downloading {}: {}{total} MB", at.file, at.done >> 20));
        })?)
    }
}
