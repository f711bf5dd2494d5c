//! Finding and reading saved replies and the clients' session logs, for `cost` and `cache`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use parchin::model::{Grouping, Report, Spent};
use parchin_core::money::Prices;
use parchin_core::visible;
use parchin_hosts::{HOSTS, Host};
use parchin_proxy::session_logs::{self, Logged, Replies};
use parchin_proxy::wire::saved::{self, Saved};

use super::Args;
use crate::setup::host_parser;

const MAX_FILE_BYTES: usize = 1 << 30;

// The files to read in place of the store.
#[derive(clap::Args)]
#[group(id = "sources", multiple = true)]
pub struct Files {
    /// Session logs of Claude Code or Codex, folders of them, saved replies, or `-` for standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the session logs that Claude Code and Codex keep, or those of one of them
    #[arg(long, value_name = "CLIENT", value_parser = host_parser(Host::keeps_session_logs))]
    logs: Option<Option<&'static Host>>,
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.logs.is_none()
    }

    /// Their replies, each one once: all, or those of `session`.
    pub fn replies(&self, session: Option<&str>) -> Result<Vec<Logged>> {
        let mut replies = Replies::default();
        for file in &self.files {
            match file.is_dir() {
                true => read_folders(&mut replies, std::slice::from_ref(file))?,
                false => read_file(&mut replies, file)?,
            }
        }
        if let Some(only) = self.logs {
            let hosts = HOSTS.iter().filter(|host| only.is_none_or(|only| only.id == host.id));
            let folders = hosts.map(|host| host.session_logs()).collect::<Result<Vec<_>>>()?;
            read_folders(&mut replies, &folders.concat())?;
        }
        let mut replies = replies.all;
        if let Some(session) = session {
            replies.retain(|logged| logged.session == session);
            ensure!(!replies.is_empty(), "the files have no reply of the session `{session}`");
        }
        Ok(replies)
    }
}

fn read_folders(replies: &mut Replies, folders: &[PathBuf]) -> Result<()> {
    let mut logs = Vec::new();
    for folder in folders.iter().filter(|folder| folder.exists()) {
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if entry.path().is_file() && name.trim_end_matches(".zst").ends_with(".jsonl") {
                logs.push((entry.metadata()?.modified().ok(), entry.into_path()));
            }
        }
    }
    // A reply that a later session copied counts for the session that paid for it.
    logs.sort();
    let mut found = false;
    for (_, log) in logs {
        let (name, text) = (log.display().to_string(), text_of(&log)?);
        if session_logs::is_log(&text) {
            read_log(replies, &name, &text);
            found = true;
        }
    }
    let places: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    ensure!(found, "there is no session log of Claude Code or Codex in {}", places.join(" or "));
    Ok(())
}

fn read_file(replies: &mut Replies, file: &Path) -> Result<()> {
    let (name, text, mut records) = (file.display().to_string(), text_of(file)?, 0);
    if session_logs::is_log(&text) {
        read_log(replies, &name, &text);
        return Ok(());
    }
    let read = saved::read(&text, |line, saved| {
        records += 1;
        if let Saved::Reply(reply) = saved {
            replies.add_saved(&name, line, *reply);
        }
    });
    read.map_err(|problem| anyhow!("{name}: {problem}"))?;
    ensure!(records > 0, "{name} has no reply in it");
    Ok(())
}

fn read_log(replies: &mut Replies, name: &str, text: &str) {
    if let [first, more @ ..] = &replies.read_log(name, text)[..] {
        let more =
            if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let name = visible::line(name);
        eprintln!(
            "parchin: {name}: left out line {first}{more}, which cannot be read as a record."
        );
    }
}

fn text_of(file: &Path) -> Result<String> {
    Ok(match file.extension() {
        _ if file == Path::new("-") => {
            parchin::read_text_from(std::io::stdin(), Path::new("stdin"), MAX_FILE_BYTES)?
        }
        Some(extension) if extension == "zst" => {
            let packed = File::open(file).and_then(zstd::Decoder::new);
            let packed = packed.with_context(|| format!("cannot read {}", file.display()))?;
            parchin::read_text_from(packed, file, MAX_FILE_BYTES)?
        }
        _ => parchin::read_text(file, MAX_FILE_BYTES)?,
    })
}

pub(super) fn report(args: &Args, prices: &Prices, grouping: Grouping) -> Result<Report> {
    ensure!(
        grouping != Grouping::Tool,
        "only the store knows what each tool's results cost; use --by model, day or session"
    );
    let mut report = Report::default();
    for logged in args.files.replies(args.session.as_deref())? {
        let Logged { reply, place: (file, line), session, client, folder, .. } = logged;
        ensure!(
            client.is_some() || !matches!(grouping, Grouping::Caller | Grouping::Project),
            "saved replies name no caller or project; use --by model, day or session"
        );
        let spent = saved::price(reply, prices, args.date, args.tier.as_deref());
        if Some(spent.started) < args.since {
            continue;
        }
        if let (None, Some(why)) = (spent.usd, &spent.note)
            && !report.notes.contains_key(why)
        {
            eprintln!("parchin: {}, line {line}: {why}.", visible::line(&file));
        }
        // The agent's shell may leave the project, so a session is placed where it started.
        if let Some(folder) = folder {
            report.place(&session, folder);
        }
        report.add(grouping, &session, &Spent { caller: client.unwrap_or("").into(), ..spent });
    }
    Ok(report)
}
