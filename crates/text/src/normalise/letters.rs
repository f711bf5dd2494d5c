//! Gives each character one spelling.
//!
//! A character is decomposed as for NFKC, loses its marks, and becomes the ASCII letter that it
//! looks like, if there is one (Unicode's confusables, UTS 39). Answers are kept in pages of 256
//! characters, each worked out when a text first needs it.

use std::sync::OnceLock;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::edit::Editor;
use super::{PART, terminal};

type Page = Vec<Option<Box<str>>>;

/// The first two planes, and the start of the one that holds the tag characters.
static PAGES: [OnceLock<Page>; 0x202] = [const { OnceLock::new() }; 0x202];

const SMALL_CAPITALS: &str = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀꜱᴛᴜᴠᴡxʏᴢ";

/// A byte is passed over when its `NEEDS` shares a bit with the `STAYS` of the byte before it. That
/// holds for plain ASCII and the commonest Persian and Arabic letters, and takes no branch.
const STAYS: [u8; 256] = {
    let mut table = [1; 256];
    (table[0xd8], table[0xd9], table[0xda], table[0xdb]) = (2, 4, 8, 16);
    table
};
const NEEDS: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = matches!(byte as u8, b' '..0x7f | b'\n' | PART | 0xd8..=0xdb) as u8;
        byte += 1;
    }
    let letters = "ابپتثجچحخدذرزژسشصضطظعغفقکگلمنوهی".as_bytes();
    let mut at = 0;
    while at < letters.len() {
        table[letters[at + 1] as usize] |= STAYS[letters[at] as usize];
        at += 2;
    }
    table
};

pub(super) fn fold(text: &str, editor: &mut Editor) {
    let bytes = text.as_bytes();
    let (mut at, mut last) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        if STAYS[usize::from(last)] & NEEDS[usize::from(byte)] != 0 {
            (at, last) = (at + 1, byte);
            continue;
        }
        (at, last) = (text.floor_char_boundary(at), 0);
        let Some(c) = text[at..].chars().next() else { break };
        let (length, folded) = match c {
            '\r' if bytes.get(at + 1) == Some(&b'\n') => (1, Some("")),
            '\x1b' => (terminal::code(&text[at..]).map_or(1, |code| code.0), Some("\x1f")),
            _ => (c.len_utf8(), fold_char(c)),
        };
        if let Some(folded) = folded {
            editor.replace(at..at + length, folded);
        }
        at += length;
    }
}

/// What `c` becomes, or `None` if it stays.
pub(super) fn fold_char(c: char) -> Option<&'static str> {
    let code = c as usize;
    let page = match code >> 8 {
        page @ ..0x200 => page,
        page @ 0xe00..0xe02 => page - 0xc00,
        _ => return None,
    };
    let page = PAGES[page].get_or_init(|| {
        let first = c as u32 & !0xff;
        (first..first + 256).map(|code| work_out(char::from_u32(code)?)).collect()
    });
    page[code & 0xff].as_deref()
}

fn work_out(c: char) -> Option<Box<str>> {
    // Hangul syllables and ideographs have no disguises, and would only grow.
    if matches!(c, '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}') {
        return None;
    }
    let mut folded = String::new();
    decompose_compatible(c, |part| push_plain(part, &mut folded));
    (folded != *c.encode_utf8(&mut [0; 4])).then(|| folded.into())
}

fn push_plain(c: char, out: &mut String) {
    let offset =
        |first: char, to: u8| char::from_u32(c as u32 - first as u32 + u32::from(to)).unwrap_or(c);
    out.push(match c {
        '\n' | '\r' | '\x0b' | '\x0c' | '\u{85}' | '\u{2028}' | '\u{2029}' => '\n',
        '\u{2800}' => ' ',
        _ if c.is_whitespace() => ' ',
        _ if c.is_control() || is_invisible(c) => '\x1f',
        _ if c.is_ascii() => c,
        'ـ' | 'ء' => return,
        _ if is_combining_mark(c) => return,
        '\u{e0020}'..='\u{e007e}' => offset('\u{e0020}', b' '),
        '٠'..='٩' => offset('٠', b'0'),
        '۰'..='۹' => offset('۰', b'0'),
        '🅐'..='🅩' => offset('🅐', b'a'),
        '🅰'..='🆉' => offset('🅰', b'a'),
        '🇦'..='🇿' => offset('🇦', b'a'),
        'ي' | 'ى' | 'ے' | 'ې' | 'ۍ' | 'ێ' => 'ی',
        'ك' | 'ڪ' | 'ګ' => 'ک',
        'ة' | 'ە' | 'ہ' | 'ھ' | 'ۃ' => 'ه',
        'ٱ' | 'ٲ' | 'ٳ' => 'ا',
        '،' | '、' | '٬' => ',',
        '؛' => ';',
        '؟' => '?',
        '۔' | '。' | '٫' => '.',
        '‘' | '’' | 'ʼ' => '\'',
        '“' | '”' | '„' | '«' | '»' => '"',
        '‐'..='―' | '−' => '-',
        '【' | '⟦' => '[',
        '】' | '⟧' => ']',
        // Unicode lists alef as a look-alike of `l`, and heh of `o`.
        '\u{600}'..='\u{6ff}' if c.is_alphabetic() => c,
        _ if c.is_alphabetic() => match latin_lookalike(c) {
            Some(lookalike) => lookalike,
            None => return c.to_lowercase().for_each(|lower| out.push(lower)),
        },
        // Emoji, bullets and other signs separate words and mean nothing to a rule.
        _ => c,
    });
}

pub(super) fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
        | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e001f}' | '\u{e007f}')
}

fn latin_lookalike(c: char) -> Option<char> {
    if let Some((_, letter)) = SMALL_CAPITALS.chars().zip('a'..='z').find(|pair| pair.0 == c) {
        return Some(letter);
    }
    [c].into_iter().chain(c.to_lowercase()).chain(c.to_uppercase()).find_map(|form| {
        let skeleton: String = unicode_security::skeleton(form.encode_utf8(&mut [0; 4])).collect();
        // The table's own spellings of `I` and `m` are `l` and `rn`.
        let lookalike = match skeleton.as_bytes() {
            b"l" if form.is_uppercase() => 'i',
            b"rn" => 'm',
            [letter] if letter.is_ascii_alphabetic() => char::from(*letter),
            _ => return None,
        };
        Some(if c.is_uppercase() {
            lookalike.to_ascii_uppercase()
        } else {
            lookalike.to_ascii_lowercase()
        })
    })
}
