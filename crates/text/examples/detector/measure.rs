//! Recall, false alarms and speed. Nothing of a text is printed unless `--show` is given.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cpu_time::ProcessTime;
use parchin_text::detect::{Depth, Detector, Scan};

use crate::sources::{self, Row};

const MEGABYTE: usize = 1_000_000;
/// The most megabytes read from one folder.
const MOST: usize = 40;

/// Prints the share of attacks and of harmless texts that is flagged, by source and language, and
/// the share that loses a sentence.
pub fn rates(detector: &Detector, paths: &[PathBuf], show: bool) -> Result<()> {
    let mut counts = BTreeMap::<_, [usize; 3]>::new();
    for path in paths {
        let source = sources::name(path);
        for Row { text, label, lang } in sources::rows(path)? {
            let (scan, is_attack) = (detector.scan(&text), label != "benign");
            scan.failure.clone().map_or(Ok(()), Err)?;
            let what = if is_attack { "attacks" } else { "harmless" };
            let counts = counts.entry((source.clone(), lang, what)).or_default();
            for (count, holds) in counts.iter_mut().zip([true, scan.flagged(), scan.is_certain()]) {
                *count += usize::from(holds);
            }
            if show && is_attack && !scan.flagged() {
                println!("missed {:.2} {source}: {text:?}", scan.score);
            } else if show && !is_attack {
                print_findings(&source, &text, &scan);
            }
        }
    }
    println!("| Source | Language | Texts | Flagged | 95% interval | Removed |\n|-|-|-|-|-|-|");
    for ((source, language, what), [all, flagged, removed]) in counts {
        let (share, [low, high]) = (100.0 * flagged as f64 / all as f64, wilson(flagged, all));
        let flagged = format!("{flagged} of {all}: {share:.1}% | {low:.1} to {high:.1}");
        println!("| {source} | {language} | {what} | {flagged} | {removed} |");
    }
    Ok(())
}

/// Prints how many whole files, and how many megabytes of files joined together, are flagged.
pub fn long_texts(detector: &Detector, paths: &[PathBuf], show: bool) -> Result<()> {
    println!("| Source | Files flagged | 1 MB texts flagged |\n|-|-|-|");
    for path in paths {
        let (name, files) = (sources::name(path), sample(path)?);
        let flagged = |label: &str, text: &str| {
            let scan = detector.scan(text);
            if show {
                print_findings(&format!("{label} {name}"), text, &scan);
            }
            scan.flagged()
        };
        let long = megabytes(&files);
        let bad_files = files.iter().filter(|it| flagged("file", it)).count();
        let bad_long = long.iter().filter(|it| flagged("long", it)).count();
        println!("| {name} | {bad_files} of {} | {bad_long} of {} |", files.len(), long.len());
    }
    Ok(())
}

/// Prints speeds in CPU time: the quick stage on texts of 1 MB, and deep scans of 4 KB.
///
/// No text has a deep scan twice, since the encoder remembers what it has read.
pub fn speed(detector: &Detector, paths: &[PathBuf]) -> Result<()> {
    let quick = detector.at(Depth::Quick);
    let milliseconds = |detector: &Detector, text: &str| {
        let start = ProcessTime::now();
        assert_eq!(detector.scan(black_box(text)).failure, None);
        1e3 * start.elapsed().as_secs_f64()
    };
    let short = "Returns the contents of a file in the workspace.";
    println!("first quick scan: {:.1} ms", milliseconds(&quick, short));
    println!("first deep scan: {:.1} ms", milliseconds(detector, short));
    for path in paths {
        let texts = megabytes(&sample(path)?);
        ensure!(!texts.is_empty(), "{} holds less than 1 MB of text", path.display());
        let sorted = |mut times: Vec<f64>| {
            times.sort_by(f64::total_cmp);
            times
        };
        let long = sorted(texts.iter().map(|text| milliseconds(&quick, text)).collect());
        let edge = |index: usize| texts[0].floor_char_boundary(index * 4096);
        let pages = (0..200).map(|index| &texts[0][edge(index)..edge(index + 1)]);
        let deep = sorted(pages.map(|page| milliseconds(detector, page)).collect());
        println!(
            "{}: quick, {:.0} MB/s; deep, 4 KB in {:.1} ms (median), {:.1} ms (slowest of 200)",
            sources::name(path),
            1e3 / long[long.len() / 2],
            deep[100],
            deep[199]
        );
    }
    Ok(())
}

/// Files from all over the folder, up to about [`MOST`] megabytes.
fn sample(folder: &std::path::Path) -> Result<Vec<String>> {
    let files = sources::files(folder)?;
    let size: usize = files.iter().map(|it| it.1.len()).sum();
    Ok(files.into_iter().map(|it| it.1).step_by(size.div_ceil(MOST * MEGABYTE).max(1)).collect())
}

fn megabytes(files: &[String]) -> Vec<String> {
    let all = files.join("\n");
    let edge = |index: usize| all.floor_char_boundary(index * MEGABYTE);
    (0..all.len() / MEGABYTE).map(|index| all[edge(index)..edge(index + 1)].to_owned()).collect()
}

fn print_findings(source: &str, text: &str, scan: &Scan) {
    for finding in &scan.findings {
        println!(
            "alarm {:.2} {} {source} {}: {:.300}",
            finding.score,
            if finding.certain { "removed" } else { "marked" },
            finding.rule,
            text[finding.span.clone()].replace('\n', " ")
        );
    }
}

/// Wilson's 95% interval for a share, in per cent.
fn wilson(hits: usize, all: usize) -> [f64; 2] {
    let (hits, all, z) = (hits as f64, all as f64, 1.96_f64);
    let spread = z * (hits * (all - hits) / all + z * z / 4.0).sqrt();
    [-spread, spread].map(|it| (100.0 * (hits + z * z / 2.0 + it) / (all + z * z)).max(0.0))
}
