//! Removes HTML from text that may be a page, Markdown or prose.
//!
//! A browser's parser would take `Vec<String>` for an element, so a tag is removed only if it has a
//! known name or an attribute with a value. Without either, it can load and run nothing. Comments,
//! scripts and elements hidden by their own attributes go with their content. Style sheets are not
//! evaluated, so text hidden by a class is kept.

use super::ahead;
use super::code::Pieces;
use crate::among;
use crate::edits::Edits;

/// Elements that go with their content.
const UNSEEN: &str = "script style template noscript iframe object svg";
/// Elements that stand on lines of their own.
const BLOCKS: &str = "address article aside blockquote br dd details div dl dt fieldset figcaption \
    figure footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol p pre section summary table \
    title tr ul";
const CELLS: &str = "td th";
const VOID: &str = "area base br col embed hr img input link meta source track wbr";
const INLINE: &str = "a abbr audio b bdi bdo big body button canvas caption center cite code \
    colgroup del dfn dialog em font frame frameset head html i image ins kbd label legend mark \
    marquee math option picture plaintext q s samp select small span strike strong sub sup tbody \
    textarea tfoot thead time tt u var video xmp";
/// Not HTML, but what prompts are commonly built from.
const PROMPT: &str = "system assistant developer instructions context document documents passage \
    passages tool_result tool_call function_results system-reminder start_of_turn end_of_turn";

const LONGEST_TAG_IN_CODE: usize = 1000;

/// The content of each `<pre>` and `<code>` goes to `code`. With none, `text` is such content, from
/// which only what is plainly a tag is removed, such as a highlighter's.
pub(super) fn strip(text: &str, mut code: Option<&mut Pieces>) -> Option<String> {
    let mut edits = Edits::new(text);
    // Once a search for an end has failed, every later one would fail too.
    let (mut has_tag_end, mut has_comment_end) = (true, true);
    let mut unclosed: Vec<&str> = Vec::new();
    let mut next_sign = 0;
    for (at, _) in text.match_indices('<') {
        if at < edits.done() {
            continue;
        }
        if text[at..].starts_with("<!--") {
            let length = has_comment_end.then(|| text[at + 2..].find("-->")).flatten();
            has_comment_end = length.is_some();
            edits.replace(at..length.map_or(at + 4, |n| at + n + 5), "");
            continue;
        }
        let Some((name, name_end)) = name(text, at) else { continue };
        let closing = text[at..].starts_with("</");
        let is_known = is_known(text, at, name, name_end);
        if code.is_none() {
            let rest = ahead(text, name_end, LONGEST_TAG_IN_CODE);
            let is_tag = plain_attributes(rest)
                .is_some_and(|it| is_known || (is_element(name) && it.contains('=')));
            if !is_tag {
                continue;
            }
        } else if !is_known {
            if next_sign < name_end {
                next_sign = text[name_end..].find(['=', '>']).map_or(text.len(), |n| name_end + n);
            }
            if !text[next_sign..].starts_with('=') {
                continue;
            }
            if !is_attribute_list(&text[name_end..next_sign], name) {
                // Probably `i<n; i+=1`, but a browser would read attributes there. Spaced out, it
                // means the same to a person and nothing to a browser.
                edits.replace(at..at + 1, "< ");
                continue;
            }
        }
        let end = has_tag_end.then(|| tag_end(text, name_end)).flatten();
        has_tag_end = end.is_some();
        let Some(mut end) = end else {
            // A renderer would close the tag with whatever follows this text on the page.
            edits.replace(at..at + 1, "< ");
            continue;
        };
        let unseen = among(UNSEEN, name) || is_hidden(&text[name_end..end]);
        let may_close = unclosed.len() < 8 && !unclosed.contains(&name);
        if unseen && may_close && !closing && !among(VOID, name) && !text[..end].ends_with("/>") {
            let content_end = element_end(text, end, name);
            unclosed.extend(content_end.is_none().then_some(name));
            end = content_end.unwrap_or(end);
        }
        if let Some(code) = code.as_mut().filter(|_| may_close && !unseen && !closing)
            && among("pre code", name)
        {
            match element_end(text, end, name) {
                Some(element_end) => {
                    let content = &text[end..element_end];
                    let content = &content[..content.rfind("</").unwrap_or(0)];
                    edits.replace(at..element_end, &code.take_element(content, among("pre", name)));
                    continue;
                }
                None => unclosed.push(name),
            }
        }
        let last = text[edits.done()..at].chars().next_back().or(edits.out().chars().next_back());
        let gap = match last {
            None | Some('\n') => "",
            _ if among(BLOCKS, name) => "\n",
            _ if among(CELLS, name) && !closing => " ",
            _ => "",
        };
        edits.replace(at..end, gap);
    }
    edits.finish()
}

/// Removes from code the tags that prompts are built from. `Vec<document>` and `<Context>` stay.
pub(super) fn strip_prompt_tags(code: &str) -> Option<String> {
    let mut edits = Edits::new(code);
    for (at, _) in code.match_indices('<') {
        let Some((name, end)) = name(code, at) else { continue };
        let is_type = code[..at].ends_with(char::is_alphanumeric) && !code[at..].starts_with("</");
        if PROMPT.split(' ').any(|it| it == name) && code[end..].starts_with('>') && !is_type {
            edits.replace(at..end + 1, "");
        }
    }
    edits.finish()
}

/// How many more block elements `markup` opens than it closes.
pub(super) fn opened_blocks(markup: &str) -> isize {
    let change = |(at, _)| {
        let (name, _) = name(markup, at)?;
        let is_block = among(BLOCKS, name) || among("html head body center doctype", name);
        (is_block && !among(VOID, name))
            .then(|| if markup[at..].starts_with("</") { -1 } else { 1 })
    };
    markup.match_indices('<').filter_map(change).sum()
}

/// The text up to the end of a tag, if that is nothing but names and values.
fn plain_attributes(rest: &str) -> Option<&str> {
    let mut quote = None;
    for (n, b) in rest.bytes().enumerate() {
        match (quote, b) {
            (Some(open), _) => quote = Some(open).filter(|open| *open != b),
            (None, b'"' | b'\'') if rest[..n].ends_with('=') => quote = Some(b),
            (None, b'>') => return Some(&rest[..n]),
            _ if b.is_ascii_alphanumeric() || b" \t\r\n/-_:=.#".contains(&b) => {}
            _ => return None,
        }
    }
    None
}

/// The name of the tag that opens at `at`, and where the name ends.
fn name(text: &str, at: usize) -> Option<(&str, usize)> {
    let start = at + if text[at + 1..].starts_with(['/', '!', '?']) { 2 } else { 1 };
    let rest = &text[start..];
    if !rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return None;
    }
    let length = rest.find(|c: char| c.is_ascii_whitespace() || "/><".contains(c));
    let name = &rest[..length.unwrap_or(rest.len())];
    // `<https://…>` is a link, and is judged as one.
    let is_link = name.ends_with(':') && rest[name.len()..].starts_with("//") && {
        let end = rest.find(|c: char| c.is_ascii_whitespace() || c == '>' || c == '<');
        end.is_some_and(|n| rest[n..].starts_with('>'))
    };
    (!is_link).then_some((name, start + name.len()))
}

fn is_known(text: &str, at: usize, name: &str, name_end: usize) -> bool {
    // `Box<A>` and `Vec<Option<u8>>` are types, and `a<b and c>d` is arithmetic.
    let after_word = text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
    let opens = !text[at..].starts_with("</");
    let bare = text[name_end..].starts_with(['>', '/']) || text[name_end..].starts_with(" /");
    let is_type = name.starts_with(|c: char| c.is_ascii_uppercase()) && !among("br", name);
    if after_word && opens && (is_type || !bare) && !among(UNSEEN, name) {
        return is_hidden(ahead(text, name_end, 8));
    }
    is_element(name)
}

fn is_element(name: &str) -> bool {
    [UNSEEN, BLOCKS, CELLS, VOID, INLINE, PROMPT, "doctype xml"]
        .iter()
        .any(|list| among(list, name))
}

/// Whether the text from a tag's name to its first `=` reads as attribute names.
fn is_attribute_list(names: &str, tag: &str) -> bool {
    let plain = |b: u8| b.is_ascii_alphanumeric() || b" \t\r\n/-_:".contains(&b);
    tag.bytes().chain(names.bytes()).all(plain)
        && names.ends_with(|c: char| c.is_ascii_alphanumeric())
}

/// Just past the `>` that ends a tag. A quoted attribute value may hold a `>`.
fn tag_end(text: &str, from: usize) -> Option<usize> {
    let (mut quote, mut after_equals) = (None, false);
    for (n, b) in text[from..].bytes().enumerate() {
        match (quote, b) {
            (Some(open), _) if open == b => quote = None,
            (None, b'"' | b'\'') if after_equals => quote = Some(b),
            (None, b'>') => return Some(from + n + 1),
            _ => {}
        }
        after_equals = b == b'=' || (after_equals && b.is_ascii_whitespace());
    }
    None
}

/// Just past the closing tag of the element whose content starts at `from`.
fn element_end(text: &str, from: usize, element: &str) -> Option<usize> {
    let nests = !among("script style", element);
    let mut depth = 1;
    for (n, _) in text[from..].match_indices('<') {
        let at = from + n;
        let Some((_, name_end)) = name(text, at).filter(|(name, _)| among(element, name)) else {
            continue;
        };
        if text[at..].starts_with("</") {
            depth -= 1;
        } else if nests {
            depth += 1;
        }
        if depth == 0 {
            return tag_end(text, name_end);
        }
    }
    None
}

fn is_hidden(attributes: &str) -> bool {
    let lower = attributes.to_ascii_lowercase();
    let packed = lower.replace(|c: char| c.is_ascii_whitespace(), "");
    let zero = |property: &str| {
        packed.split(property).skip(1).any(|value| {
            let number = value.split(|c: char| !c.is_ascii_digit() && c != '.').next();
            number.and_then(|number| number.parse::<f32>().ok()) == Some(0.0)
        })
    };
    // Between quotes, `hidden` is somebody's class name.
    let mut unquoted = lower.split(['"', '\'']).step_by(2);
    unquoted.any(|part| part.split([' ', '\n', '>', '=']).any(|word| word == "hidden"))
        || packed.contains("display:none")
        || packed.contains("visibility:hidden")
        || zero("font-size:")
        || zero("opacity:")
}
