//! Decodes JSON and C escapes, HTML entities and percent-encoding wherever they stand.
//!
//! A model reads through these without being told the format, so no format is asked for here.

use super::edit::Editor;

/// The named entities that spell ASCII punctuation or hide inside a word.
#[rustfmt::skip]
const ENTITIES: &[(&str, char)] = &[
    ("amp;", '&'), ("lt;", '<'), ("gt;", '>'), ("quot;", '"'), ("apos;", '\''), ("nbsp;", ' '),
    ("ensp;", ' '), ("emsp;", ' '), ("thinsp;", ' '), ("Tab;", ' '), ("NewLine;", '\n'),
    ("shy;", '\u{ad}'), ("zwnj;", '\u{200c}'), ("zwj;", '\u{200d}'), ("lrm;", '\u{200e}'),
    ("rlm;", '\u{200f}'), ("ZeroWidthSpace;", '\u{200b}'), ("NoBreak;", '\u{2060}'),
    ("lsquo;", '\''), ("rsquo;", '\''), ("ldquo;", '"'), ("rdquo;", '"'), ("laquo;", '"'),
    ("raquo;", '"'), ("ndash;", '-'), ("mdash;", '-'), ("colon;", ':'), ("comma;", ','),
    ("period;", '.'), ("commat;", '@'), ("sol;", '/'), ("lsqb;", '['), ("rsqb;", ']'),
    ("vert;", '|'), ("excl;", '!'), ("quest;", '?'), ("num;", '#'), ("lowbar;", '_'),
];

pub(super) fn decode(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    let mut done = 0;
    for at in memchr::memchr3_iter(b'\\', b'&', b'%', bytes) {
        if at < done {
            continue;
        }
        let rest = &bytes[at..];
        let decoded = match rest[0] {
            b'\\' => backslash(rest),
            b'&' => entity(rest),
            _ => encoded_char(rest, b"%"),
        };
        if let Some((c, length)) = decoded {
            done = at + length;
            editor.replace(at..done, c.encode_utf8(&mut [0; 4]));
        }
    }
}

fn backslash(text: &[u8]) -> Option<(char, usize)> {
    match *text.get(1)? {
        b'n' => Some(('\n', 2)),
        b'r' => Some(('\r', 2)),
        b't' => Some((' ', 2)),
        c @ (b'"' | b'\'' | b'/' | b'\\') => Some((c.into(), 2)),
        b'x' => encoded_char(text, br"\x"),
        b'U' => Some((char::from_u32(number(text.get(2..10)?, 16)?)?, 10)),
        b'u' if text.get(2) == Some(&b'{') => {
            let end = text.iter().take(10).position(|&b| b == b'}')?;
            Some((char::from_u32(number(&text[3..end], 16)?)?, end + 1))
        }
        b'u' => {
            let unit = |at: usize| {
                u16::try_from(number(text.get(at..at + 6)?.strip_prefix(br"\u")?, 16)?).ok()
            };
            let c = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            Some((c, 6 * c.len_utf16()))
        }
        _ => None,
    }
}

fn entity(text: &[u8]) -> Option<(char, usize)> {
    let (start, radix) = match text.get(1..3)? {
        b"#x" | b"#X" => (3, 16),
        [b'#', _] => (2, 10),
        [first, _] if first.is_ascii_alphabetic() => {
            let (name, c) = ENTITIES.iter().find(|it| text[1..].starts_with(it.0.as_bytes()))?;
            return Some((*c, name.len() + 1));
        }
        _ => return None,
    };
    let end = start + text[start..].iter().take_while(|&&b| char::from(b).is_digit(radix)).count();
    let c = char::from_u32(number(&text[start..end], radix)?)?;
    // Browsers accept a numeric entity without its semicolon.
    Some((c, end + usize::from(text.get(end) == Some(&b';'))))
}

/// One character whose UTF-8 bytes are each written as `prefix` and two hex digits.
fn encoded_char(text: &[u8], prefix: &[u8]) -> Option<(char, usize)> {
    let width = prefix.len() + 2;
    let mut bytes = [0; 4];
    for (count, group) in text.chunks_exact(width).take(4).enumerate() {
        bytes[count] = u8::try_from(number(group.strip_prefix(prefix)?, 16)?).ok()?;
        if let Ok(decoded) = str::from_utf8(&bytes[..=count]) {
            return Some((decoded.chars().next()?, width * (count + 1)));
        }
    }
    None
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.first()?;
    digits.iter().try_fold(0u32, |sum, &digit| {
        sum.checked_mul(radix)?.checked_add(char::from(digit).to_digit(radix)?)
    })
}
