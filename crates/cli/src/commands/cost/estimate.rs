//! `parchin cost estimate`: what one request would cost on each model, in each tier.

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parchin::Store;
use parchin_core::money::estimate::{Row, estimate};
use parchin_core::money::{Usage, Usd};
use parchin_eval::run::csv_text;

use crate::output::{self, Format};
use crate::setup::PolicyOption;

#[derive(clap::Args)]
pub struct Args {
    /// All input tokens, cached or not: 24000, 24,000 or 24k
    #[arg(long, value_parser = parse_count)]
    input: u64,
    /// How many of them are read from the cache
    #[arg(long, visible_alias = "cached", default_value = "0", value_parser = parse_count)]
    cache_read: u64,
    /// How many are written to it for the short lifetime
    #[arg(long, default_value = "0", value_parser = parse_count)]
    cache_write: u64,
    /// How many are written to it for the long lifetime
    #[arg(long, default_value = "0", value_parser = parse_count)]
    cache_write_long: u64,
    /// Output tokens, reasoning included
    #[arg(long, value_parser = parse_count)]
    output: u64,
    /// A model; `*` is a wildcard; may be repeated [default: all]
    #[arg(long = "model", value_name = "MODEL", value_delimiter = ',')]
    models: Vec<String>,
    /// A tier; may be repeated [default: all that are listed if a model is named, else standard]
    #[arg(long = "tier", value_name = "TIER", value_delimiter = ',')]
    tiers: Vec<String>,
    #[command(flatten)]
    policy: PolicyOption,
}

pub fn run(args: &Args, format: Format, csv: bool) -> Result<()> {
    let &Args { cache_read, cache_write, cache_write_long, output, .. } = args;
    let input = args.input.checked_sub(cache_read + cache_write + cache_write_long);
    let input =
        input.context("--input is all of the input, so it cannot be less than its cached parts")?;
    let usage =
        Usage { input, cache_read, cache_write, cache_write_long, output, ..Usage::default() };
    let store = Store::open_default()?;
    let prices = args.policy.source(&store)?.parse_for(&store)?.prices;
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    print(&estimate(&prices, usage, &args.models, &args.tiers, today)?, format, csv)
}

fn print(rows: &[Row], format: Format, csv: bool) -> Result<()> {
    let cells = |row: &Row, text: fn(&str) -> String, money: fn(Option<Usd>) -> String| {
        let [model, tier, note] =
            [row.model, row.tier.name(), row.note.as_deref().unwrap_or_default()].map(text);
        [
            model,
            tier,
            money(row.usd),
            money(row.usd_per_1000_runs),
            money(row.cache_saved_usd),
            note,
        ]
    };
    if csv {
        output::line("model,tier,usd,usd_per_1000_runs,cache_saved_usd,note")?;
        let exact = |usd: Option<Usd>| usd.map(|usd| usd.to_string()).unwrap_or_default();
        return rows
            .iter()
            .try_for_each(|row| Ok(output::line(&cells(row, csv_text, exact).join(","))?));
    }
    format.print(&rows, || {
        let rows = rows
            .iter()
            .map(|row| cells(row, str::to_owned, |usd| usd.map_or("-".into(), Usd::pretty)));
        output::table(["MODEL", "TIER", "A RUN", "1,000 RUNS", "CACHE SAVES", ""], rows)
    })
}

fn parse_count(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase();
    let scaled = [("k", 1_000), ("m", 1_000_000)]
        .into_iter()
        .find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (digits, scale) = scaled.unwrap_or((&text, 1));
    // In `1,5k` the comma is a decimal mark, so it must not be dropped.
    let is_grouped = digits.split([',', '_']).skip(1).all(|group| group.len() == 3);
    let count = digits.replace([',', '_'], "").parse::<u32>().ok().filter(|_| is_grouped);
    count
        .map(|count| u64::from(count) * scale)
        .ok_or("write a whole number, such as 24000, 24,000 or 24k")
}
