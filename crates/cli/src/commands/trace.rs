//! `parchin trace`: the log as spans, printed or sent to a collector.

use anyhow::Result;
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
    let (mut after, mut sent, end) = (0, 0, store.head()?.seq);
    while after < end {
        let (mut spans, last) = store.spans(args.session.as_deref(), after, Collector::BATCH)?;
        spans.retain(|span| Some(span.end) >= args.since);
        match &collector {
            Some(collector) => runtime.block_on(collector.send(&spans))?,
            None => spans.iter().try_for_each(output::json_line)?,
        }
        sent += spans.len() as u64;
        after = if last == after { end } else { last };
    }
    if collector.is_some() {
        args.format.print(&json!({"sent": sent}), || format!("Sent {} spans.", count(sent)))?;
    }
    Ok(())
}
