//! Looking for planted instructions in files, folders, documents and JSON lines.
//!
//! What could not be read is always named, so silence means "read and clean". This is a crate of
//! its own so that a program that only guards its tools does not build the parsers.

pub mod document;
mod files;
mod lines;
mod locate;
mod report;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

pub use encoding_rs::Encoding;
use parchin_text::detect::Detector;

use self::document::{Piece, Text};
pub use self::files::{Exclusion, Input, list};
pub use self::lines::{Reply, judge};
pub use self::locate::Located;
pub use self::report::{Capped, Flagged, Report, Unread};

/// Each thread may hold a large file, and may be waiting on a judge's API.
const MAX_THREADS: usize = 4;
/// Enough for the deepest nesting that the readers accept.
const STACK: usize = 32 << 20;
const NO_TEXT: &str = "it is a picture, sound, video, font or compiled program";

/// Scans files.
pub struct Scanner<'a> {
    /// What judges each text.
    pub detector: &'a Detector,
    /// The encoding of text that has no byte-order mark and declares none.
    pub encoding: &'static Encoding,
}

/// What happens during a scan.
pub enum Event<'a> {
    /// The scan goes on. This comes several times a second.
    Working {
        /// The index of the first input that is not done.
        input: usize,
        /// How much text has been scanned.
        bytes: u64,
    },
    /// An input has findings. These come in the order of the inputs.
    Flagged(&'a Flagged),
}

impl Scanner<'_> {
    /// Scans several inputs at a time. It stops early if `watch` fails.
    pub fn scan(
        &self,
        inputs: &[Input],
        mut watch: impl FnMut(Event) -> io::Result<()>,
    ) -> io::Result<Report> {
        let (next, bytes) = (&AtomicUsize::new(0), &AtomicU64::new(0));
        let threads = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            for _ in 0..threads.min(MAX_THREADS).min(inputs.len()) {
                let sender = sender.clone();
                thread::Builder::new().stack_size(STACK).spawn_scoped(scope, move || {
                    loop {
                        let index = next.fetch_add(1, Relaxed);
                        let Some(input) = inputs.get(index) else { break };
                        if sender.send((index, self.scan_input(input, bytes))).is_err() {
                            break;
                        }
                    }
                })?;
            }
            drop(sender);

            let (mut report, mut waiting, mut done) = (Report::default(), BTreeMap::new(), 0);
            while done < inputs.len() {
                watch(Event::Working { input: done, bytes: bytes.load(Relaxed) })?;
                match receiver.recv_timeout(Duration::from_millis(200)) {
                    Ok((index, one)) => drop(waiting.insert(index, one)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(stopped) => return Err(io::Error::other(stopped)),
                }
                while let Some(one) = waiting.remove(&done) {
                    one.flagged.iter().try_for_each(|flagged| watch(Event::Flagged(flagged)))?;
                    report.add(one);
                    done += 1;
                }
            }
            if report.bytes == 0 && report.errors.is_empty() {
                let path = inputs.first().map_or(String::new(), Input::name);
                report.errors.push(Unread::new(&path, "", "it is empty, so nothing was read"));
            }
            Ok(report)
        })
    }

    fn scan_input(&self, input: &Input, progress: &AtomicU64) -> Report {
        let (path, mut report) = (input.name(), Report::default());
        match input.read() {
            Ok(Some(bytes)) => {
                document::read(&path, &bytes, self.encoding, &mut |piece| match piece {
                    Piece::Text(text) => {
                        self.scan_text(&path, &text, &mut report);
                        progress.fetch_add(text.content().len() as u64, Relaxed);
                    }
                    Piece::Skipped { place } => {
                        report.skipped.push(Unread::new(&path, &place, NO_TEXT))
                    }
                    Piece::Unread { place, problem } => {
                        report.errors.push(Unread::new(&path, &place, problem));
                    }
                })
            }
            Ok(None) if input.is_named() => {
                let reason = format!("{NO_TEXT}; extract its text, and scan that");
                report.errors.push(Unread::new(&path, "", reason));
            }
            Ok(None) => report.skipped.push(Unread::new(&path, "", NO_TEXT)),
            Err(error) => report.errors.push(Unread::new(&path, "", error)),
        }
        if report.bytes == 0 && !report.errors.is_empty() {
            report.scanned = 0;
        }
        report
    }

    /// Every text of every file goes to the detector here. `report` is that of the one file.
    fn scan_text(&self, path: &str, text: &Text, report: &mut Report) {
        let scan = self.detector.scan(text.content());
        if let Some(failure) = scan.failure {
            return report.errors.push(Unread::new(path, "", failure));
        }
        report.scanned = 1;
        report.add_capped(path, scan.unread);
        if !text.content().trim().is_empty() {
            report.bytes += text.content().len() as u64;
        }
        if scan.flagged() {
            let findings = locate::locate(text, scan.findings);
            match report.flagged.first_mut() {
                Some(file) => {
                    file.score = file.score.max(scan.score);
                    file.findings.extend(findings);
                }
                None => {
                    report.flagged.push(Flagged { path: path.into(), score: scan.score, findings })
                }
            }
        }
    }
}
