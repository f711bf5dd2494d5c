//! `parchin trace`: the log as spans, printed or sent to a collector.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use parchin::Store;
use parchin_proxy::otlp::Collector;
use serde_json::json;

use super::log::parse_since;
use crate::output::{self, Format, count};

#[derive(clap::Args)]
pub struct Args {
    /// Only this session
    #[arg(long)]
    session: Option<String>,
    /// Only since this time, or this long ago: 2026-12-31, 90m
    #[arg(long, value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Send the spans to this OTLP/HTTP collector, in place of printing them as JSON lines
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// The variable that holds headers for the collector, as `name=value,name=value`
    #[arg(long, value_name = "NAME", requires = "otlp")]
    headers_env: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let store = Store::open_default()?;
    let collector = args
        .otlp
        .as_ref()
        .map(|url| Collector::new(url, args.headers_env.as_deref()))
        .transpose()?;
    let runtime = super::serve::runtime()?;
    let (mut after, mut sent, mut rejected, end) = (0, 0, 0, store.head()?.seq);
    while after < end {
        let (mut spans, last) = store.spans(args.session.as_deref(), after, Collector::BATCH)?;
        spans.retain(|span| Some(span.end) >= args.since);
        match &collector {
            Some(collector) => {
                let rejection = runtime.block_on(collector.send_patiently(&spans))?;
                rejection.tell();
                rejected += rejection.spans;
            }
            None => spans.iter().try_for_each(output::json_line)?,
        }
        sent += spans.len() as u64;
        after = if last == after { end } else { last };
    }
    if collector.is_some() {
        let sent = sent - rejected;
        let counts = json!({"sent": sent, "rejected": rejected});
        args.format.print(&counts, || format!("Sent {} spans.", count(sent)))?;
    }
    ensure!(rejected == 0, "the collector did not take every span");
    Ok(())
}
