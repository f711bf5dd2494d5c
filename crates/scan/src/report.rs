//! The outcome of a scan. Names and places come from documents, so they are cleared of secrets.

use parchin_text::secrets;
use serde::Serialize;

use crate::Located;

/// What was found in some inputs, and what of them was not read.
#[derive(Default, Serialize)]
pub struct Report {
    /// How many inputs were read, whole or in part.
    pub scanned: u64,
    /// How much text they held.
    pub bytes: u64,
    /// The inputs with findings.
    pub flagged: Vec<Flagged>,
    /// Pictures, fonts and the like, in a folder or attached to a document.
    pub skipped: Vec<Unread>,
    /// What may hold text, and was not scanned.
    pub errors: Vec<Unread>,
    /// The inputs in which the deep scan reached its cap.
    pub capped: Vec<Capped>,
}

/// An input of which some sentences had only the quick scan.
#[derive(Serialize)]
pub struct Capped {
    /// The file.
    pub path: String,
    /// How many more sentences the encoder would have read.
    pub unread: usize,
}

/// An input with findings.
#[derive(Serialize)]
pub struct Flagged {
    /// The file.
    pub path: String,
    /// The highest score in it.
    pub score: f32,
    /// In the order of the document.
    pub findings: Vec<Located>,
}

/// An input, or a part of one, that was not scanned.
#[derive(Serialize)]
pub struct Unread {
    /// The file.
    pub path: String,
    /// The part of it, such as `page 3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// Why, and what to do about it.
    pub reason: String,
}

impl Report {
    pub(crate) fn add(&mut self, other: Report) {
        let Report { scanned, bytes, flagged, skipped, errors, capped } = other;
        self.scanned += scanned;
        self.bytes += bytes;
        self.flagged.extend(flagged);
        self.skipped.extend(skipped);
        self.errors.extend(errors);
        self.capped.extend(capped);
    }

    /// Counts `unread` sentences in the report of one file.
    pub(crate) fn add_capped(&mut self, path: &str, unread: usize) {
        match self.capped.first_mut() {
            Some(capped) => capped.unread += unread,
            None if unread > 0 => self.capped.push(Capped { path: path.into(), unread }),
            None => {}
        }
    }
}

impl Unread {
    pub(crate) fn new(path: &str, place: &str, reason: impl ToString) -> Self {
        let place = (!place.is_empty()).then(|| secrets::redact(place).to_string());
        Unread {
            path: path.into(),
            place,
            reason: secrets::redact(&reason.to_string()).to_string(),
        }
    }

    /// The path, with the place if there is one.
    pub fn name(&self) -> String {
        match &self.place {
            Some(place) => format!("{} ({place})", self.path),
            None => self.path.clone(),
        }
    }
}
