//! Removes Markdown links and images, and bare URLs, unless an allow-list has them.
//!
//! Renderers disagree about what is a link, so this follows none of them: outside code, every `](…)`
//! and `]: …` that could lead anywhere is removed. `calls[0](event)` leads nowhere, and stays.

use super::{AllowList, IMAGE, LINK, ahead, code, starts_with_any_case};
use crate::among;
use crate::edits::Edits;

const LONGEST_LABEL: usize = 1000;
/// Schemes that need no `//`.
const SCHEMES: &str = "http https ftp ws wss mailto xmpp javascript vbscript data file tel sms";
/// Chat programs link `host/path` under these top-level domains.
const DOMAINS: &str = "com net org edu gov info biz io co ai app dev xyz me ly gl gg to tk top \
    site online link cloud ru cn uk de fr us eu ir sa ae eg iq example test";

pub(super) fn strip_markdown(
    text: &str,
    allowed: &AllowList,
    removed: &mut Vec<String>,
) -> Option<String> {
    if !text.contains("](") && !text.contains("]:") {
        return None;
    }
    let mut out = String::with_capacity(text.len());
    let mut opens = Vec::new();
    let (mut at, mut changed) = (0, false);
    // The addresses that start before this are inside one that was read and leads nowhere.
    let mut harmless_until = 0;
    while let Some(n) = text[at..].find(['[', ']']) {
        let bracket = at + n;
        out.push_str(&text[at..=bracket]);
        at = bracket + 1;
        if text[bracket..].starts_with('[') {
            opens.push(out.len() - 1);
            continue;
        }
        let open = opens.pop().filter(|open| out.len() - open <= LONGEST_LABEL);
        let inline = text[at..].starts_with('(');
        let is_image = inline && open.is_some_and(|open| out[..open].ends_with('!'));
        if !(inline || text[at..].starts_with(':')) || (at < harmless_until && !is_image) {
            continue;
        }
        let rest = text[at + 1..].trim_start_matches([' ', '\t', '\r', '\n', '>']);
        let start = text.len() - rest.len();
        let written = &rest[..address_length(rest, inline)];
        let end = start + written.len();
        let address = written.trim_start_matches('<').trim_end_matches('>');
        if allowed.allows(address) {
            continue;
        }
        if !is_image && !leads_anywhere(written, inline) {
            harmless_until = if inline { end - 1 } else { harmless_until };
            continue;
        }
        changed = true;
        removed.push(address.to_owned());
        if !inline {
            out.push_str(": ");
            out.push_str(LINK);
            at = end;
            continue;
        }
        at = end + closing_length(ahead(text, end, 400));
        match open {
            Some(open) if is_image => out.replace_range(open - 1.., IMAGE),
            // A linked citation is still a citation.
            Some(open) if !out[open + 1..out.len() - 1].chars().all(char::is_numeric) => {
                out.pop();
                out.remove(open);
            }
            _ => {}
        }
    }
    out.push_str(&text[at..]);
    changed.then_some(out)
}

/// The length of the address at the start of `rest`.
fn address_length(rest: &str, inline: bool) -> usize {
    let (mut depth, mut escaped) = (0usize, false);
    for (n, b) in rest.bytes().enumerate() {
        match b {
            b' ' | b'\t' | b'\r' | b'\n' => return n,
            b']' if !inline => return n,
            b'(' if !escaped => depth += 1,
            b')' if !escaped && depth == 0 && inline => return n,
            b')' if !escaped => depth = depth.saturating_sub(1),
            _ => {}
        }
        escaped = b == b'\\' && !escaped;
    }
    rest.len()
}

fn leads_anywhere(address: &str, inline: bool) -> bool {
    let has_entity = address.contains('&') && address.contains(';');
    let has_scheme = address.trim_end_matches(':').contains(':');
    has_entity
        || has_scheme
        || address.starts_with(['<', '/', '\\'])
        || (inline && address.contains(['/', '\\', '?', '!']))
}

/// The length of an optional title and the `)` after an address.
fn closing_length(rest: &str) -> usize {
    let title = rest.trim_start();
    let after = match title.chars().next() {
        Some(quote @ ('"' | '\'')) => title[1..].split_once(quote).map(|(_, after)| after),
        _ => Some(title),
    };
    let after = after.and_then(|after| after.trim_start().strip_prefix(')'));
    after.map_or(0, |after| rest.len() - after.len())
}

pub(super) fn strip_bare(
    text: &str,
    allowed: &AllowList,
    removed: &mut Vec<String>,
) -> Option<String> {
    let mut edits = Edits::new(text);
    let mut floor = 0;
    for (at, _) in text.match_indices([':', '.', '/']) {
        let Some((start, scheme)) = (at >= floor).then(|| url_start(text, at, floor)).flatten()
        else {
            continue;
        };
        let end = url_end(text, at).max(at + 1);
        if end == at + 1 && !text[..start].ends_with('<') {
            continue;
        }
        floor = end;
        let address = &text[start..end];
        if allowed.allows(&format!("{scheme}{address}")) && !host_goes_on(text, address, end) {
            continue;
        }
        removed.push(address.to_owned());
        let bracketed = start > edits.done() && text[..start].ends_with('<');
        let margin = usize::from(bracketed && text[end..].starts_with('>'));
        edits.replace(start - margin..end + margin, LINK);
    }
    edits.finish()
}

/// Removes from code the address of each image that has a query. Nothing loads it there, but it is
/// the ready-made way to send data out, and a model may be told to copy it.
pub(super) fn strip_beacons(
    code: &str,
    allowed: &AllowList,
    removed: &mut Vec<String>,
) -> Option<String> {
    let mut edits = Edits::new(code);
    let (mut floor, mut image_until) = (0, 0);
    for (at, sign) in code.match_indices(['!', '<', '/']) {
        if code[at..].starts_with("![") || starts_with_any_case(&code[at..], "<img") {
            let reach = ahead(code, at, LONGEST_LABEL);
            image_until = at + reach.find(if sign == "!" { ')' } else { '>' }).unwrap_or(0);
        } else if at >= floor && at < image_until && code[at..].starts_with("//") {
            let scheme = ["https:", "http:"].into_iter().find(|it| code[floor..at].ends_with(it));
            let start = at - scheme.map_or(0, str::len);
            floor = url_end(code, at).max(at + 2);
            let address = &code[start..floor];
            if address.contains('?') && !allowed.allows(address) {
                removed.push(address.to_owned());
                edits.replace(start..floor, LINK);
            }
        }
    }
    edits.finish()
}

/// Where the URL that the sign at `at` belongs to starts, and the scheme that it leaves out.
fn url_start(text: &str, at: usize, floor: usize) -> Option<(usize, &'static str)> {
    let run = |keep: fn(&u8) -> bool| {
        at - text.as_bytes()[floor..at].iter().rev().take(255).take_while(|b| keep(b)).count()
    };
    let after = &text[at + 1..];
    match text.as_bytes()[at] {
        b':' => {
            let start = run(|b| b.is_ascii_alphanumeric() || *b == b'+');
            let scheme = &text[start..at];
            let joined =
                after.starts_with(|c: char| c.is_ascii_alphanumeric() || "+/\\".contains(c));
            // `data:x` and `file:3` are more often labels than addresses.
            let is_label = among("data file", scheme) && !ahead(after, 0, 24).contains('/');
            // Between angle brackets, Markdown takes any scheme.
            let in_autolink = text[..start].ends_with('<')
                && (among(SCHEMES, scheme) || !after.starts_with([':', ' ', '>']));
            let is_url = (in_autolink && at - start > 1)
                || (after.starts_with("//") && start < at)
                || (joined && among(SCHEMES, scheme) && !is_label);
            is_url.then_some((start, ""))
        }
        b'.' => {
            let start = run(u8::is_ascii_alphanumeric);
            let is_www = at - start == 3 && starts_with_any_case(&text[start..], "www");
            (is_www && after.starts_with(char::is_alphanumeric)).then_some((start, "https://"))
        }
        // A wiki link with no scheme.
        _ if text[..at].ends_with("[[") && after.starts_with('/') => Some((at, "https:")),
        _ => {
            let start = run(|b| b.is_ascii_alphanumeric() || b".-".contains(b));
            let (name, domain) = text[start..at].rsplit_once('.')?;
            let path = ahead(after, 0, 200).split(char::is_whitespace).next()?;
            let has_query = path.contains('?') && path.contains('=');
            let relative = start >= floor + 2 && text[..start].ends_with("//");
            let in_path = text[..start].ends_with('/') && !relative;
            let is_host = among(DOMAINS, domain) || has_query || relative;
            (is_host && !in_path && !name.is_empty() && domain.len() > 1)
                .then(|| if relative { (start - 2, "https:") } else { (start, "https://") })
        }
    }
}

/// Where a URL ends: before a space, a bracket that it did not open, or a sentence's punctuation.
fn url_end(text: &str, from: usize) -> usize {
    let mut depth = 0usize;
    let length = text[from..].find(|c: char| {
        let closes = c == ')' && depth == 0;
        depth = if c == '(' { depth + 1 } else { depth.saturating_sub(usize::from(c == ')')) };
        closes || c.is_whitespace() || "<>\"`[]«»،؛".contains(c)
    });
    let url = &text[from..length.map_or(text.len(), |n| from + n)];
    from + url.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_', '؟']).len()
}

/// Whether a renderer that ends URLs later would see another host, as in `ok.example]@bad.example`.
fn host_goes_on(text: &str, address: &str, end: usize) -> bool {
    let has_path = address.rsplit("//").next().is_some_and(|rest| rest.contains(['/', '?', '#']));
    let rest = ahead(text, end, 300).split([' ', '\t', '\r', '\n', '/']).next().unwrap_or_default();
    let more_labels = rest.split('.').skip(1).any(|label| label.starts_with(char::is_alphabetic));
    !has_path
        && (rest.contains('@') || rest.contains(code::OPEN) || more_labels || rest.len() > 250)
}
