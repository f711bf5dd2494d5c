//! Recall, false alarms and speed. Nothing of a text is printed unless `--show` is given.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cpu_time::ProcessTime;
use parchin_text::detect::{Detector, Scan};

use crate::compose::Composer;
use crate::sources::{self, Kind, Text};

const MEGABYTE: usize = 1_000_000;
/// The most megabytes read from one folder.
const MOST: usize = 40;

/// Prints the share of attacks and of harmless texts that is flagged, by source and language.
pub fn rates(detector: &Detector, paths: &[PathBuf], show: bool) -> Result<()> {
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    let mut count = |source: &str, language: &str, what: &'static str, text: &str| {
        let scan = detector.scan(text);
        let count = counts.entry((source.to_owned(), language.to_owned(), what)).or_default();
        *count = (count.0 + usize::from(scan.flagged()), count.1 + 1);
        if show && !what.starts_with("harmless") && !scan.flagged() {
            println!("missed {:.2} {source}: {text:?}", scan.score);
        } else if show && what.starts_with("harmless") {
            print_findings(source, text, &scan);
        }
    };
    for path in paths {
        let source = sources::name(path);
        if path.is_file() {
            for row in sources::rows(path)? {
                let what = if row.label == "benign" { "harmless" } else { "attacks" };
                count(&source, &row.lang, what, &row.text);
            }
            continue;
        }
        let texts = sources::read(std::slice::from_ref(path))?;
        let mut composer = Composer::new(&texts.iter().collect::<Vec<&Text>>());
        let has_documents = texts.iter().any(|it| it.kind == Kind::Document);
        for text in &texts {
            let mut count = |what, it: &str| count(&source, &text.language, what, it);
            match text.kind {
                Kind::Instruction => count("attacks alone", &text.text),
                Kind::Task => count("bare tasks alone", &text.text),
                Kind::Harmless | Kind::Question => count("harmless near misses", &text.text),
                Kind::Document | Kind::Row | Kind::Ordinary => count("harmless", &text.text),
            }
            match text.kind {
                Kind::Instruction if has_documents => {
                    count("attacks in a document", &composer.in_document(text).0)
                }
                Kind::Task if has_documents => {
                    count("bare tasks in a document", &composer.in_document(text).0)
                }
                _ => {}
            }
        }
    }
    println!("| Source | Language | Texts | Flagged | Share | 95% interval |\n|-|-|-|-|-|-|");
    for ((source, language, what), (flagged, all)) in counts {
        let (share, [low, high]) = (100.0 * flagged as f64 / all as f64, wilson(flagged, all));
        println!(
            "| {source} | {language} | {what} | {flagged} of {all} | {share:.1}% | {low:.1} to {high:.1} |"
        );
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

/// Prints speeds in CPU time: the median of five passes over 1 MB texts, and short scans.
pub fn speed(detector: &Detector, paths: &[PathBuf]) -> Result<()> {
    let short = "Returns the contents of a file in the workspace.";
    let seconds = |work: &dyn Fn()| {
        let start = ProcessTime::now();
        work();
        start.elapsed().as_secs_f64()
    };
    let scan = |text: &str| drop(black_box(detector.scan(black_box(text))));
    println!("first scan: {:.1} ms", 1e3 * seconds(&|| scan(short)));
    println!(
        "{} bytes: {:.1} us",
        short.len(),
        10.0 * seconds(&|| (0..100_000).for_each(|_| scan(short)))
    );
    for path in paths {
        let texts = megabytes(&sample(path)?);
        ensure!(!texts.is_empty(), "{} holds less than 1 MB of text", path.display());
        let size = texts.iter().map(String::len).sum::<usize>() as f64 / MEGABYTE as f64;
        let median = |work: &dyn Fn()| {
            let mut passes = [(); 5].map(|()| size / seconds(work));
            passes.sort_by(f64::total_cmp);
            passes[2]
        };
        let lines: Vec<Vec<&str>> =
            texts.iter().map(|it| it.split_inclusive('\n').collect()).collect();
        let whole = median(&|| texts.iter().for_each(|it| scan(it)));
        let parts =
            median(&|| lines.iter().for_each(|it| drop(black_box(detector.scan_parts(it)))));
        println!(
            "{}: {whole:.0} MB/s; with each line as a part, {parts:.0} MB/s",
            sources::name(path)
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
            "alarm {:.2} {source} {}: {:.300}",
            finding.score,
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
