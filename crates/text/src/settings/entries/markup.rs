//! Reads XML, where text is named by its element and an attribute by its own name.
//!
//! Entities are not expanded, and a closing tag is not compared with the element that it closes.

use super::Form;
use super::cursor::{Cursor, is_line_end};

/// Names are cut to this length, so that a long one is not read again for each value under it.
const LONGEST_NAME: usize = 256;

pub(super) fn read(cursor: &mut Cursor) {
    let mut open = Vec::new();
    while !cursor.rest.is_empty() {
        if cursor.eat("<!--") {
            for line in cursor.take_through("-->").split(is_line_end) {
                cursor.record_unnamed(Form::Comment, line);
            }
        } else if cursor.eat("</") {
            cursor.take_until(|c| !is_name(c));
            cursor.skip_whitespace();
            cursor.eat(">");
            open.pop();
        } else if !cursor.rest.starts_with("<![CDATA[") && cursor.eat("<") {
            read_tag(cursor, &mut open);
        } else {
            let is_data = cursor.eat("<![CDATA[");
            let text =
                if is_data { cursor.take_through("]]>") } else { cursor.take_until(|c| c == '<') };
            let mut names = open.iter().rev().copied();
            cursor.record(Form::Quoted, names.next().unwrap_or_default(), names, text.trim());
        }
    }
}

/// Reads a tag after its `<`, and adds the element to `open` unless the tag also closes it.
fn read_tag<'a>(cursor: &mut Cursor<'a>, open: &mut Vec<&'a str>) {
    let is_declaration = cursor.eat("?") || cursor.eat("!");
    let element = cursor.take_until(|c| !is_name(c));
    open.push(&element[..element.floor_char_boundary(LONGEST_NAME)]);
    loop {
        cursor.skip_whitespace();
        let is_closed = cursor.eat("/>") || cursor.eat("?>");
        if is_closed || cursor.eat(">") || cursor.rest.is_empty() {
            if is_closed || is_declaration {
                open.pop();
            }
            return;
        }
        let word = cursor.take_until(|c| !is_name(c));
        cursor.skip_whitespace();
        let name = cursor.eat("=").then_some(word);
        cursor.skip_whitespace();
        let value = if name.is_none() && !word.is_empty() {
            word
        } else if let Some(quote) = ["\"", "'"].into_iter().find(|quote| cursor.eat(quote)) {
            cursor.take_through(quote)
        } else {
            cursor.take_until(|c| c == '>')
        };
        cursor.record(Form::Quoted, name.unwrap_or_default(), open.iter().rev().copied(), value);
    }
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || "-_.:".contains(c)
}
