//! Reads `.netrc` and `.pgpass`, where a value is known by its position.
//!
//! Whatever is out of place counts as not understood, such as the macros of a `.netrc`.

use std::iter::empty;

use super::Form;
use super::cursor::Cursor;
use crate::among;

/// `machine HOST login USER password SECRET`, with any white space between the words.
pub(super) fn read_netrc(cursor: &mut Cursor) {
    while !cursor.skip_whitespace().is_empty() || !cursor.rest.is_empty() {
        let keyword = cursor.rest.split(char::is_whitespace).next().unwrap_or_default();
        if among("machine login user password account", keyword) {
            cursor.take(keyword.len());
            cursor.skip_whitespace();
            let value = match cursor.rest.starts_with('"').then(|| cursor.take_quoted()) {
                Some(Some(inside)) => inside,
                _ => cursor.take_until(char::is_whitespace),
            };
            // An account is a second password.
            let name = if keyword == "account" { "password" } else { keyword };
            cursor.record(Form::Quoted, name, empty(), value);
        } else if !(keyword == "default" && cursor.eat(keyword)) {
            let form = if cursor.eat("#") { Form::Comment } else { Form::Unknown };
            let line = cursor.take_line();
            // An entry that is commented out still has its password.
            let has_password = line.contains("password ") && line.contains("login ");
            let form = if has_password || line.trim().starts_with("password ") {
                Form::Unknown
            } else {
                form
            };
            cursor.record_unnamed(form, line);
        }
    }
}

/// `host:port:database:user:password`, where a backslash escapes a colon.
pub(super) fn read_pgpass(cursor: &mut Cursor) {
    while !cursor.skip_whitespace().is_empty() || !cursor.rest.is_empty() {
        let is_comment = cursor.eat("#");
        let line = cursor.take_line();
        let mut colons = line.match_indices(':').filter(|(at, _)| !line[..*at].ends_with('\\'));
        match colons.nth(3) {
            Some((at, _)) => cursor.record(Form::Quoted, "password", empty(), &line[at + 1..]),
            None if is_comment => cursor.record_unnamed(Form::Comment, line),
            None => cursor.record_unnamed(Form::Unknown, line),
        }
    }
}
