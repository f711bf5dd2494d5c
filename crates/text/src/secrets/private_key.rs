//! PEM, OpenSSH and PGP private keys: whole or cut short, raw, escaped or with line numbers.
//!
//! A marker with no key material beside it, as in the source of a PEM parser, is not a secret.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Secret, is_base64, run_end, run_start};

const KIND: &str = "private-key";
/// A line of key material is 64 to 76 characters long, but for the last.
const LINE: usize = 40;
/// Room for the headers of an encrypted key before its first line.
const FIRST_GAP: usize = 200;
/// Room for a short last line, quotes, indentation and a `file:line:` prefix.
const GAP: usize = 160;

/// The key beside the words `PRIVATE KEY` at `words`. It starts at `floor` or later.
pub(super) fn at_marker(text: &str, words: Range<usize>, floor: usize) -> Option<Secret> {
    let marker = marker(text, words)?;
    let span = if text[marker.clone()].contains("BEGIN") {
        marker.start..key_end(text, marker.end)?
    } else {
        tail_start(text, marker.start, floor)?..marker.end
    };
    Some(Secret::sure(span, KIND))
}

/// A whole PEM file in base64, as in a kubeconfig, that starts at `start`.
pub(super) fn encoded(text: &str, start: usize) -> Option<Secret> {
    let head = STANDARD.decode(text.as_bytes().get(start..start + 56)?).ok()?;
    String::from_utf8_lossy(&head)
        .contains("PRIVATE KEY")
        .then(|| Secret::sure(start..run_end(text, start, usize::MAX, is_base64), KIND))
}

/// The whole of `-----BEGIN RSA PRIVATE KEY-----` or its `END` twin.
fn marker(text: &str, words: Range<usize>) -> Option<Range<usize>> {
    let label = |b: u8| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b' ';
    let (from, to) = (run_start(text, words.start, 32, label), run_end(text, words.end, 8, label));
    let start = run_start(text, from, 5, |b| b == b'-');
    let end = run_end(text, to, 5, |b| b == b'-');
    let name = text[from..to].trim_start();
    let known = name.starts_with("BEGIN ") || name.starts_with("END ");
    (known && from - start >= 4 && end - to >= 4).then_some(start..end)
}

/// Where the key whose first marker ends at `from` ends.
fn key_end(text: &str, from: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut last_line) = (from, None);
    while at < bytes.len() && at < last_line.map_or(from + FIRST_GAP, |end| end + GAP) {
        if bytes[at..].starts_with(b"----") {
            let ahead = &text[at..text.floor_char_boundary(at + 48)];
            let words = ahead.find("PRIVATE KEY").filter(|_| ahead.contains("END "));
            let closing = words.and_then(|n| marker(text, at + n..at + n + "PRIVATE KEY".len()));
            match closing {
                Some(closing) => return last_line.map(|_| closing.end),
                None => break,
            }
        }
        if !is_base64(bytes[at]) {
            at += 1;
            continue;
        }
        let end = run_end(text, at, usize::MAX, is_base64);
        let run = &text[at..end];
        // DER starts with `MI` in base64; the `n` is that of an escaped line end.
        if run.len() >= LINE || (run.len() >= 16 && run.trim_start_matches('n').starts_with("MI")) {
            last_line = Some(end);
        }
        at = end;
    }
    // The key was cut short, perhaps inside a line.
    let end = last_line?;
    let next = run_end(text, end, 2, |b| b == b'\r' || b == b'\n');
    let cut = run_end(text, next, LINE, is_base64);
    let ends_line = matches!(bytes.get(cut), None | Some(b'\r' | b'\n'));
    Some(if cut > next && ends_line { cut } else { end })
}

/// Where the lines of key material before a closing marker start, when the first marker is missing.
fn tail_start(text: &str, marker: usize, floor: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut first_line) = (marker, None);
    while at > floor && at + GAP > first_line.unwrap_or(marker) && !bytes[..at].ends_with(b"----") {
        let start = run_start(text, at, at - floor, is_base64);
        if at - start >= LINE {
            first_line = Some(start);
        }
        at = start.min(at - 1);
    }
    first_line
}
