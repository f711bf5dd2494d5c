//! Removes characters that a person cannot see, but for those that spelling and emoji need.

use crate::edits::Edits;
use crate::normalise::terminal;

const HALF_SPACE: char = '\u{200c}';
const JOINER: char = '\u{200d}';
/// The flags of England, Scotland and Wales: the only emoji made of tag characters.
const FLAGS: [&str; 3] = [
    "🏴\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

pub(super) fn strip(text: &str) -> Option<String> {
    let mut edits = Edits::new(text);
    let (mut previous, mut flag_end) = (' ', 0);
    for (at, c) in text.char_indices() {
        if at < edits.done() {
            continue;
        } else if matches!(c, '\x1b' | '\u{9b}')
            && let Some((length, with)) = terminal::code(&text[at..])
        {
            // The rest of a colour's code would stay in a word, and hide it from redaction.
            edits.replace(at..at + length, with);
            continue;
        } else if c == '🏴' {
            let flag = FLAGS.iter().find(|flag| text[at..].starts_with(*flag));
            flag_end = at + flag.map_or(0, |flag| flag.len());
        }
        let end = at + c.len_utf8();
        let next = || text[end..].chars().next().unwrap_or(' ');
        let keep = match c {
            ' '..='~' | '\n' | '\r' | '\t' => true,
            _ if at < flag_end => true,
            // Persian also writes a half-space between a Latin word or a number and its suffix.
            HALF_SPACE => is_joining(previous) || (is_joining(next()) && !is_invisible(previous)),
            JOINER => is_joining(previous) || (is_emoji(previous) && is_emoji(next())),
            '\u{fe0e}' | '\u{fe0f}' => {
                !is_invisible(previous) && (!previous.is_alphanumeric() || next() == '\u{20e3}')
                    || previous == 'ℹ'
            }
            _ => !is_invisible(c),
        };
        if keep {
            previous = c;
        } else {
            let breaks_line = matches!(c, '\x0b' | '\x0c' | '\u{85}' | '\u{2028}' | '\u{2029}');
            edits.replace(at..end, if breaks_line { "\n" } else { "" });
        }
    }
    edits.finish()
}

/// Controls, and the code points that Unicode tells a renderer to ignore.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// The Arabic script and those of South Asia, in which a joiner changes the spelling.
fn is_joining(c: char) -> bool {
    matches!(c, '\u{620}'..='\u{dff}' | '\u{fb50}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
}

fn is_emoji(c: char) -> bool {
    matches!(c, '\u{2190}'..='\u{2bff}' | '\u{fe0f}' | '\u{1f000}'..='\u{1faff}')
}
