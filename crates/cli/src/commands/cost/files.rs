//! Pricing saved replies.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use parchin::model::{Grouping, Report};
use parchin_core::money::Prices;
use parchin_proxy::wire::saved::{self, Saved};

use super::Args;

const MAX_FILE_BYTES: usize = 1 << 30;

pub(super) fn report(args: &Args, prices: &Prices, grouping: Grouping) -> Result<Report> {
    ensure!(
        !matches!(grouping, Grouping::Tool | Grouping::Caller | Grouping::Project),
        "saved replies name no caller or project, and hold no tool results; use --by model, day or session"
    );
    let mut report = Report::default();
    for file in &args.files {
        let name = file.display().to_string();
        let text = match name.as_str() {
            "-" => parchin::read_text_from(std::io::stdin(), Path::new("stdin"), MAX_FILE_BYTES),
            _ => parchin::read_text(file, MAX_FILE_BYTES),
        };
        let (text, mut records) = (text?, 0);
        let read = saved::read(&text, |line, saved| {
            records += 1;
            let Saved::Reply(reply) = saved else { return };
            let spent = saved::price(*reply, prices, args.date, args.tier.as_deref());
            if let (None, Some(why)) = (spent.usd, &spent.note)
                && !report.notes.contains_key(why)
            {
                eprintln!("parchin: {}, line {line}: {why}.", parchin_core::visible::line(&name));
            }
            report.add(grouping, &name, &spent);
        });
        read.map_err(|problem| anyhow!("{name}: {problem}"))?;
        ensure!(records > 0, "{name} has no reply in it");
    }
    Ok(report)
}
