//! Pricing saved replies.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parchin::model::{Basis, Grouping, Report, Spent};
use parchin_core::money::{Prices, Tier};
use parchin_proxy::wire::Reply;
use parchin_proxy::wire::saved::{self, Saved};

use super::Args;

const MAX_FILE_BYTES: usize = 1 << 30;
/// The price table knows nothing of the time before 2025, so an older reply is priced as of today.
const HISTORY_STARTS: Timestamp = Timestamp::constant(1_735_689_600, 0);

pub(super) fn report(args: &Args, prices: &Prices, grouping: Grouping) -> Result<Report> {
    ensure!(
        !matches!(grouping, Grouping::Tool | Grouping::Caller),
        "saved replies name no caller and hold no tool results; use --by model, day or session"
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
            let spent = price(*reply, args, prices);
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

fn price(reply: Reply, args: &Args, prices: &Prices) -> Spent {
    let started =
        reply.created.filter(|time| *time >= HISTORY_STARTS).unwrap_or_else(Timestamp::now);
    let day = args.date.unwrap_or_else(|| TimeZone::UTC.to_datetime(started).date());
    let mut spent = Spent {
        model: reply.model.clone().unwrap_or_else(|| "unknown".into()),
        started,
        ..Spent::default()
    };
    let cost = reply.bill.map_err(String::from).and_then(|mut bill| {
        spent.usage = bill.usage();
        bill.tier = args.tier.as_deref().map_or(bill.tier, Tier::named);
        let model = reply.model.ok_or("the reply names no model")?;
        prices.cost(&model, &bill, day).map_err(|unpriced| unpriced.to_string())
    });
    match cost {
        Ok(cost) => spent.take_cost(cost),
        Err(why) => (spent.basis, spent.note) = (Basis::Unpriced, Some(why)),
    }
    spent
}
