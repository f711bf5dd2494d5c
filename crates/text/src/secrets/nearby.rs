//! Secrets that stand near their name in no notation that we parse: prose, Markdown, tables, SQL,
//! command lines, XML pairs, typed declarations and YAML that goes on in the next line.
//!
//! Only punctuation and a few filler words may come between the two. Since that says less than
//! `name = value` does, the value itself must look more like a secret than like any name.

use std::ops::Range;

use super::assignment::{Name, classify, is_generated, name_start};
use super::value::{self, is_code, is_password_like, is_random, is_stand_in};
use super::{Secret, run_end};

/// Words that may stand between a name and its value.
const FILLERS: [&str; 10] = ["is", "was", "now", "str", "string", "name", "key", "value", "b", "r"];
const MOST_STEPS: usize = 12;
/// Programs, and the short option that gives each a password.
const PROGRAMS: [(&str, &str); 7] = [
    ("mysql", " -p"),
    ("mariadb", " -p"),
    ("sshpass", " -p"),
    ("docker login", " -p"),
    ("podman login", " -p"),
    ("redis-cli", " -a "),
    ("valkey-cli", " -a "),
];

/// The secret that follows the name that ends with `anchor`.
pub(super) fn after_name(text: &str, anchor: Range<usize>) -> Option<Secret> {
    let span = candidate(text, anchor.end)?;
    let (bridge, found) = (&text[anchor.end..span.start], &text[span.clone()]);
    let written = &text[name_start(text, anchor.start)..anchor.end];
    let is_option = written.starts_with("--");
    let assigns = bridge.contains([':', '=', '：']);
    if !is_option && bridge.contains(',') {
        return None;
    }
    let (kind, plausible) = match classify(written).or_else(|| weak(written).filter(|_| assigns))? {
        Name::Chosen(kind) if is_option => (kind, is_password_like(found)),
        Name::Chosen(kind) => (kind, is_strong(found)),
        Name::Generated(kind) => (kind, is_generated(found)),
        Name::Authorization | Name::Cookie => return None,
    };
    (plausible && !is_code(found) && !is_stand_in(found)).then(|| Secret::at(text, span, kind))
}

/// The password after words such as `IDENTIFIED BY`, which end at `end`.
pub(super) fn after_phrase(text: &str, end: usize) -> Option<Secret> {
    let span = candidate(text, end)?;
    let (is_quoted, found) = (text[..span.start].ends_with('\''), &text[span.clone()]);
    (is_quoted && is_password_like(found) && !is_stand_in(found))
        .then(|| Secret::at(text, span, "password"))
}

/// The password after the short option at `option`.
pub(super) fn after_short_option(text: &str, option: Range<usize>) -> Option<Secret> {
    let start = run_end(text, option.end, 3, |b| b" \"'".contains(&b));
    let found = text[start..run_end(text, start, 256, is_in_value)].trim_end_matches(';');
    let span = start..start + found.len();
    (is_password_like(found) && !is_code(found) && !is_stand_in(found)).then_some(())?;
    let before = &text[text.ceil_char_boundary(option.start.saturating_sub(200))..option.start];
    let command = before.rsplit(['\n', ';', '|', '&']).next()?;
    let is_run =
        |(program, its): &(&str, &str)| *its == &text[option.clone()] && command.contains(program);
    let (program, _) = PROGRAMS.into_iter().find(is_run)?;
    // After a space, what follows MySQL's `-p` is a database.
    let is_database = program.starts_with('m') && text[option.end..].starts_with(' ');
    (!is_database).then(|| Secret::at(text, span, "password"))
}

/// What a name says that is also used for other things, like `RENDER_PASS` and `CACHE_KEY`.
fn weak(name: &str) -> Option<Name> {
    let words = value::words(name);
    match words.last()?.as_str() {
        "pass" | "pw" => Some(Name::Chosen("password")),
        "credentials" => Some(Name::Generated("secret")),
        "key" if words.len() > 1 && value::is_constant_name(name) && !name.contains("PUB") => {
            Some(Name::Generated("api-key"))
        }
        _ => None,
    }
}

fn is_in_value(b: u8) -> bool {
    b.is_ascii_graphic() && !b"\"'`<>|\\".contains(&b)
}

/// The first word after `from` that is no filler, if it has a digit and is long enough.
fn candidate(text: &str, from: usize) -> Option<Range<usize>> {
    let is_mark = |b: u8| b" \t\r\n*`|:=<>/!,\"'\\".contains(&b);
    let mut at = from;
    for _ in 0..MOST_STEPS {
        let start = run_end(text, at, 48, is_mark);
        let wide =
            ["\u{a0}", "：", "-\n", "-\r"].into_iter().find(|it| text[start..].starts_with(it));
        if let Some(mark) = wide {
            at = start + mark.chars().next()?.len_utf8();
            continue;
        }
        (start > from).then_some(())?;
        at = run_end(text, start, 8, |b| b.is_ascii_alphabetic());
        let is_filler = FILLERS.iter().any(|word| word.eq_ignore_ascii_case(&text[start..at]));
        if is_filler && text.as_bytes().get(at).is_some_and(|b| is_mark(*b)) {
            continue;
        }
        let end = run_end(text, start, 256, is_in_value);
        let found = text[start..end].trim_end_matches("**").trim_end_matches(['.', ',']);
        let bridge = &text[from..start];
        let is_alone = matches!(text.as_bytes()[end..], [] | [b'\r' | b'\n' | b'<', ..]);
        let goes_on = bridge.starts_with([':', '<']) && is_alone && !bridge.contains("\n\n");
        let fits = found.len() >= 7
            && found.bytes().any(|b| b.is_ascii_digit())
            && !found.contains([';', ')', '}', ']', ':'])
            && !found.starts_with('-')
            && !text[end..].starts_with(" =")
            && !bridge.contains("==")
            && !bridge.contains("::")
            && !bridge.starts_with(['/', '\\'])
            && (!bridge.contains(['\r', '\n']) || goes_on);
        return fits.then_some(start..start + found.len());
    }
    None
}

/// Whether `value` is more like a password than like `Argon2id` or `PBKDF2-SHA256`.
pub(super) fn is_strong(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.bytes().any(|b| class(&b));
    let digits_at_end = value.bytes().rev().take_while(u8::is_ascii_digit).count();
    let is_mixed = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    let is_marked = value[1..].contains(['!', '@', '#', '$', '%', '^', '&', '*']);
    value.len() >= 8
        && !value.contains('=')
        && (is_random(value) || (is_mixed && (is_marked || digits_at_end == 4)))
}
