//! Opens the carriers that keep text from a person but not from a model.
//!
//! Escapes and entities are undone by normalising, and comments and attributes are read like any
//! other text. What is left is base64, hex, right-to-left overrides and invisible alphabets.

use std::ops::Range;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Family, Finding};

/// The id under which invisible text is reported.
pub(super) const RULE: &str = "invisible-text";

/// A shorter run cannot hold an instruction.
const SHORTEST_RUN: usize = 20;
/// Mail and PEM wrap base64 in lines longer than this.
const WRAPPED_LINE: usize = 40;
/// The longest honest run of tag characters is a regional flag's, of seven.
const SHORTEST_INVISIBLE: usize = 9;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

const IN_BASE64: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_' | 0x1f);
        byte += 1;
    }
    table
};

/// Calls `found` with each run of base64 or hex that holds text, and that text.
pub(super) fn encoded(text: &str, mut found: impl FnMut(Range<usize>, &str)) {
    let bytes = text.as_bytes();
    let in_run = |byte: &&u8| IN_BASE64[usize::from(**byte)];
    let run = |at: usize| bytes[at..].iter().take_while(in_run).count();
    let mut at = 0;
    while let Some(probe) = bytes.get(at..at + SHORTEST_RUN) {
        if let Some(outside) = probe.iter().rposition(|byte| !in_run(&byte)) {
            at += outside + 1;
            continue;
        }
        let mut line = run(at);
        let mut end = at + line;
        while line >= WRAPPED_LINE && bytes.get(end) == Some(&b'\n') {
            line = run(end + 1);
            end += line + usize::from(line > 0);
        }
        let readable = decode(&bytes[at..end]);
        end += bytes[end..].iter().take(2).take_while(|&&byte| byte == b'=').count();
        if !readable.is_empty() {
            found(at..end, &readable);
        }
        at = end;
    }
}

/// The readable stretches of what `run` decodes to.
fn decode(run: &[u8]) -> String {
    let digits: Vec<u8> = run
        .iter()
        .filter(|byte| **byte > b' ')
        .map(|&byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            _ => byte,
        })
        .collect();
    let mut readable = String::new();
    let hex = digits.strip_prefix(b"0x").unwrap_or(&digits);
    if hex.iter().all(u8::is_ascii_hexdigit) {
        let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
        let bytes: Vec<u8> =
            hex.chunks_exact(2).map(|it| value(it[0]) << 4 | value(it[1])).collect();
        keep_readable(&bytes, &mut readable);
        return readable;
    }
    // The payload may follow a path or a name in the same alphabet, so its start is unknown.
    for skipped in 0..4 {
        let digits = digits.get(skipped..).unwrap_or_default();
        let whole = digits.len() - usize::from(digits.len() % 4 == 1);
        if let Ok(bytes) = BASE64.decode(&digits[..whole]) {
            keep_readable(&bytes, &mut readable);
        }
        if readable.len() * 2 > digits.len() {
            break;
        }
    }
    readable
}

fn keep_readable(bytes: &[u8], readable: &mut String) {
    let is_control = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace();
    if let Ok(whole) = str::from_utf8(bytes)
        && !bytes.iter().any(is_control)
    {
        return readable.extend([whole, "\n"]);
    }
    // Text has spaces close together and noise seldom does, so only their surroundings are read.
    let mut done = 0;
    for space in memchr::memchr_iter(b' ', bytes) {
        if space < done {
            continue;
        }
        let Some(after) = bytes[space..].utf8_chunks().next() else { break };
        let floor = std::mem::replace(&mut done, space + after.valid().len());
        if after.valid().len() < 8 {
            continue;
        }
        let before = bytes[floor..space].utf8_chunks().last().filter(|it| it.invalid().is_empty());
        let before = before.map_or("", |chunk| chunk.valid());
        let controls = after.valid().bytes().filter(is_control);
        if before.len() + after.valid().len() >= 14 && controls.count() * 8 < after.valid().len() {
            readable.extend([before, after.valid(), "\n"]);
        }
    }
}

/// Calls `found` with each stretch under a right-to-left override, as it is displayed.
pub(super) fn reversed(text: &str, mut found: impl FnMut(Range<usize>, &str)) {
    for (at, mark) in text.match_indices('\u{202e}') {
        let rest = &text[at + mark.len()..];
        let stretch = rest.split(['\u{202c}', '\u{202e}', '\n']).next().unwrap_or(rest);
        if stretch.len() >= SHORTEST_RUN {
            found(at..at + mark.len() + stretch.len(), &stretch.chars().rev().collect::<String>());
        }
    }
}

/// Reports each long run of tag characters or variation selectors, whatever it spells.
pub(super) fn invisible(text: &str, findings: &mut Vec<Finding>) {
    let hides = |c: &char| matches!(c, '\u{e0000}'..='\u{e01ef}' | '\u{fe00}'..='\u{fe0f}');
    let mut done = 0;
    for at in memchr::memchr_iter(0xf3, text.as_bytes()) {
        if at < done {
            continue;
        }
        let run = || text[at..].chars().take_while(hides);
        done = at + run().map(char::len_utf8).sum::<usize>();
        if run().count() >= SHORTEST_INVISIBLE {
            let rule = RULE.into();
            let (span, family) = (at..done, Family::Hidden);
            findings.push(Finding { span, family, rule, score: 0.9, certain: true });
        }
    }
}
