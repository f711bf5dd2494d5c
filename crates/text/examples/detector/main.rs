//! Measures the injection detector, and shows its trainer what it sees of a text.
//! `training/README.md` has the commands in use.

mod measure;
mod sources;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use parchin_text::detect::{Depth, Detector, training};
use serde::Serialize;

const USAGE: &str = "usage:
  detector measure [--quick | --confirm | --rules-only] [--show] SOURCE...
  detector long [--quick | --confirm | --rules-only] [--show] FOLDER...
  detector speed FOLDER...
  detector plain | sentences | readings | inputs

A SOURCE is a folder of attack-*.txt and harmless-*.txt files, or a .jsonl file of labelled rows.
All files of a FOLDER count as harmless. --show prints the texts that were judged wrongly.
The commands of the last line answer each JSON string on standard input with a line of JSON.";

fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let command = args.subcommand()?.context(USAGE)?;
    let show = args.contains("--show");
    let depths = [("--quick", Depth::Quick), ("--confirm", Depth::Confirm)];
    let depth = depths.into_iter().find(|it| args.contains(it.0)).map_or(Depth::Deep, |it| it.1);
    let detector = Detector::builder().model(!args.contains("--rules-only")).build()?.at(depth);
    let paths: Vec<PathBuf> = args.finish().into_iter().map(PathBuf::from).collect();
    match command.as_str() {
        "plain" => answer(|text| Ok(training::plain(text))),
        "sentences" => answer(|text| Ok(training::sentences(text))),
        "readings" => answer(|text| Ok(training::readings(text)?)),
        "inputs" => answer(|_| Ok(training::NAMES)),
        _ if paths.is_empty() => bail!(USAGE),
        "measure" => measure::rates(&detector, &paths, show),
        "long" => measure::long_texts(&detector, &paths, show),
        "speed" => measure::speed(&detector, &paths),
        _ => bail!(USAGE),
    }
}

fn answer<T: Serialize>(view: impl Fn(&str) -> Result<T>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for line in std::io::stdin().lines() {
        serde_json::to_writer(&mut out, &view(&serde_json::from_str::<String>(&line?)?)?)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}
