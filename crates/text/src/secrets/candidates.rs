//! Recognises a secret in later text when only digests of it were kept.
//!
//! A digest matches whole strings only, so both sides cut text the same way: into runs of letters
//! and digits, and groups of up to four neighbouring runs. Keep a digest of each string of
//! [`remembered`]; an argument carries the secret if one of its [`candidates`] has a kept digest.
//!
//! This sees through quoting, URLs, percent-encoding, base64 and hex, two layers deep. It cannot
//! see a secret that is reversed, spelled out or glued to other letters; no search could list all
//! such disguises, which is why the secret is withheld from the model in the first place.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{find, is_base64, is_word, run_end, value};

const GROUP: usize = 4;
const SHORTEST: usize = 7;
const LAYERS: usize = 2;

/// The strings to keep digests of for one secret, such as the value of a secret field.
///
/// A password that is a short plain word gives none: it would match ordinary text.
pub fn remembered(secret: &str) -> Vec<String> {
    let mut kept = BTreeSet::new();
    for form in [Some(secret.to_owned()), percent_decoded(secret)].into_iter().flatten() {
        // Only a token's signature is secret. Its header is the same for everyone.
        let own = if form.starts_with("eyJ") { form.rsplit('.').next() } else { None };
        let own = own.unwrap_or(&form);
        let runs = runs(own);
        let long = runs.iter().map(|run| &own[run.clone()]);
        let long = long.filter(|run| run.len() >= 12 && (run.len() >= 20 || value::is_random(run)));
        kept.extend(long.filter(|run| is_distinctive(run)).map(str::to_owned));
        if own.contains("PRIVATE KEY") {
            continue;
        }
        let groups = runs.windows(GROUP.min(runs.len()).max(1)).take(GROUP);
        let groups = groups.map(|group| &own[group[0].start..group[group.len() - 1].end]);
        // Beside a random part, plain words are the issuer's own: `hooks.slack.com/services`.
        let has_random = runs.iter().any(|run| value::is_random(&own[run.clone()]));
        let groups = groups.filter(|it| !has_random || it.contains(|c: char| c.is_ascii_digit()));
        kept.extend(groups.chain([own]).filter(|text| is_distinctive(text)).map(str::to_owned));
    }
    kept.into_iter().collect()
}

/// The strings of `argument` to digest and look up, each once.
pub fn candidates(argument: &str) -> Vec<String> {
    let mut all = BTreeSet::new();
    collect(argument, LAYERS, &mut all);
    all.into_iter().collect()
}

fn collect(text: &str, layers: usize, all: &mut BTreeSet<String>) {
    let mut offer = |piece: &str| {
        if is_distinctive(piece) && !all.contains(piece) {
            all.insert(piece.to_owned());
        }
    };
    // A passphrase has spaces, so it is seen alone, on a line, in quotes, or under its name.
    text.split(['"', '\'', '\n']).map(str::trim).filter(|s| s.len() <= 128).for_each(&mut offer);
    find(text).into_iter().for_each(|secret| offer(&text[secret.span]));
    for word in text.split_whitespace().filter(|word| word.len() >= SHORTEST) {
        let runs = runs(word);
        for (n, first) in runs.iter().enumerate() {
            runs[n..].iter().take(GROUP).for_each(|last| offer(&word[first.start..last.end]));
        }
    }
    if layers > 0 {
        for decoded in [percent_decoded(text), unpacked(text)].into_iter().flatten() {
            collect(&decoded, layers - 1, all);
        }
    }
}

/// Whether ordinary text is unlikely to hold `piece` by chance.
fn is_distinctive(piece: &str) -> bool {
    let has = |class: fn(&u8) -> bool| piece.bytes().any(|b| class(&b));
    let marked = || has(|b| b.is_ascii_digit() || b"!@#$%^&*".contains(b));
    piece.len() >= 14 || (piece.len() >= SHORTEST && has(u8::is_ascii_alphabetic) && marked())
}

/// The runs of ASCII letters and digits. The letter of an escape such as `\n` is not part of one.
fn runs(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let (mut runs, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        if bytes[at].is_ascii_alphanumeric() {
            let end = run_end(text, at, usize::MAX, |b| b.is_ascii_alphanumeric());
            runs.push(at..end);
            at = end;
        } else {
            at += if matches!(bytes[at..], [b'\\', b'n' | b'r' | b't', ..]) { 2 } else { 1 };
        }
    }
    runs
}

fn percent_decoded(text: &str) -> Option<String> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    (decoded != text).then(|| decoded.into_owned())
}

/// The readable text inside the base64 and hex of `text`, one stretch a line.
fn unpacked(text: &str) -> Option<String> {
    let mut readable = String::new();
    let mut keep = |bytes: Vec<u8>| {
        let stretches = bytes.split(|b| !(b' '..=b'~').contains(b));
        for stretch in stretches.filter(|stretch| stretch.len() >= SHORTEST) {
            readable.extend(stretch.iter().map(|b| char::from(*b)).chain(['\n']));
        }
    };
    let mut run = Vec::new();
    let mut line = 0;
    for b in text.bytes().chain([b' ']) {
        if (is_base64(b) || is_word(b)) && b != b'=' {
            run.push(b);
            line += 1;
        } else if line >= 60 && (b == b'\r' || b == b'\n') {
            // Encoders wrap their output.
            line = if b == b'\n' { 0 } else { line };
        } else {
            if run.len() >= 10 {
                // What comes before the encoded part, such as a URL's path, shifts it.
                (0..4).for_each(|shift| keep(unpack(&run[shift..], 6, base64_digit)));
                (0..2).for_each(|shift| keep(unpack(&run[shift..], 4, hex_digit)));
            }
            run.clear();
            line = 0;
        }
    }
    (!readable.is_empty()).then_some(readable)
}

/// Packs digits of `width` bits into bytes. Unlike a strict decoder, it reads past any rubbish.
fn unpack(digits: &[u8], width: u32, value: fn(u8) -> u8) -> Vec<u8> {
    let (mut bytes, mut held, mut bits) = (Vec::with_capacity(digits.len()), 0u32, 0);
    for digit in digits {
        held = (held << width | u32::from(value(*digit))) & 0xffff;
        bits += width;
        if bits >= 8 {
            bits -= 8;
            bytes.push((held >> bits) as u8);
        }
    }
    bytes
}

fn base64_digit(b: u8) -> u8 {
    match b {
        b'A'..=b'Z' => b - b'A',
        b'a'..=b'z' => b - b'a' + 26,
        b'0'..=b'9' => b - b'0' + 52,
        b'+' | b'-' => 62,
        _ => 63,
    }
}

fn hex_digit(b: u8) -> u8 {
    char::from(b).to_digit(16).map_or(0, |digit| digit as u8)
}
