//! Trains and measures the injection detector. `model/README.md` has the commands in use.

mod compose;
mod first_stage;
mod measure;
mod second_stage;
mod sources;
mod train;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use parchin_text::detect::{Detector, training};

const USAGE: &str = "usage:
  detector train --out FILE [--show] SOURCE...
  detector measure [--model FILE] [--rules-only] [--show] SOURCE...
  detector long [--model FILE] [--rules-only] [--show] FOLDER...
  detector speed FOLDER...

A SOURCE is a folder of attack-*.txt and harmless-*.txt files named for its language, a .jsonl
file of labelled rows, or any other folder, whose files count as harmless.
--show prints the texts that were judged wrongly.";

fn main() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    let command = args.subcommand()?.context(USAGE)?;
    let out: Option<PathBuf> = args.opt_value_from_str("--out")?;
    let model: Option<PathBuf> = args.opt_value_from_str("--model")?;
    let show = args.contains("--show");
    let mut detector = Detector::builder().model(!args.contains("--rules-only")).build()?;
    let paths: Vec<PathBuf> = args.finish().into_iter().map(PathBuf::from).collect();
    if let Some(path) = model {
        let bytes = std::fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        let model = training::Model::from_bytes(bytes.leak()).context("--model names no model")?;
        detector = training::with_model(detector, model);
    }
    match (command.as_str(), out) {
        _ if paths.is_empty() => bail!(USAGE),
        ("train", Some(out)) => Ok(std::fs::write(out, train::run(&sources::read(&paths)?, show))?),
        ("measure", None) => measure::rates(&detector, &paths, show),
        ("long", None) => measure::long_texts(&detector, &paths, show),
        ("speed", None) => measure::speed(&detector, &paths),
        _ => bail!(USAGE),
    }
}
