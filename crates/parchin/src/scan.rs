//! Looking for planted instructions in files, folders and JSON lines.
//!
//! What could not be read is always named, so silence means "read and clean".

mod files;
mod lines;
mod locate;

use parchin_text::detect::Detector;
use serde::Serialize;

use self::files::Content;
pub use self::files::{Input, list};
pub use self::lines::{Reply, judge};
pub use self::locate::Located;

#[derive(Default, Serialize)]
pub struct Report {
    /// How many inputs were read.
    pub scanned: u64,
    pub bytes: u64,
    pub flagged: Vec<Flagged>,
    /// What lay in a folder and is not text.
    pub skipped: Vec<Unread>,
    pub errors: Vec<Unread>,
}

#[derive(Serialize)]
pub struct Flagged {
    pub path: String,
    pub score: f32,
    pub findings: Vec<Located>,
}

#[derive(Serialize)]
pub struct Unread {
    pub path: String,
    pub reason: String,
}

impl Report {
    /// Scans one input, and returns what is wrong with it.
    pub fn scan(&mut self, detector: &Detector, input: &Input) -> Option<&Flagged> {
        let path = input.name();
        let (unread, reason) = match input.read() {
            Ok(Content::Text(text)) => {
                let scan = detector.scan(&text);
                let Some(failure) = scan.failure else {
                    self.scanned += 1;
                    self.bytes += text.len() as u64;
                    scan.findings.first()?;
                    let findings = locate::locate(&text, scan.findings);
                    self.flagged.push(Flagged { path, score: scan.score, findings });
                    return self.flagged.last();
                };
                (&mut self.errors, failure.to_string())
            }
            Ok(Content::Other(reason)) if input.is_named() => (&mut self.errors, reason.into()),
            Ok(Content::Other(reason)) => (&mut self.skipped, reason.into()),
            Err(error) => (&mut self.errors, error.to_string()),
        };
        unread.push(Unread { path, reason });
        None
    }
}
