//! Passwords in the addresses of databases that are not URLs, and in connection strings.

use std::ops::Range;

use super::nearby::is_strong;
use super::value::{is_code, is_stand_in};
use super::{Secret, is_word, run_end, run_start};

/// One of these comes before the password in a connection string of ADO.NET, ODBC, JDBC, libpq or Redis.
const CONNECTION_KEYS: [&str; 11] = [
    "server=",
    "source=",
    "host=",
    "database=",
    "dbname=",
    "dsn=",
    "uid=",
    "user id=",
    "jdbc:",
    ":6379,",
    ":6380,",
];

/// The password in `Server=db;Password=…;`, whose name is at `name`. There, even a plain word is one.
pub(super) fn in_connection_string(text: &str, name: Range<usize>) -> Option<Secret> {
    let is_named = ["password", "pwd"].iter().any(|it| text[name.clone()].eq_ignore_ascii_case(it));
    (is_named && text[name.end..].starts_with('=')).then_some(())?;
    let from =
        run_start(text, name.start, 256, |b| (b' '..=b'~').contains(&b) && !b"\"'`(".contains(&b));
    let before = text[from..name.start].to_ascii_lowercase();
    CONNECTION_KEYS.iter().find(|key| before.contains(**key))?;
    let separator = match before.as_bytes() {
        [.., b';'] | [.., b';', b' '] => b';',
        [.., b'?' | b'&'] => b'&',
        [.., b','] if before.contains(":63") => b',',
        [.., last, b' '] if *last != b',' => b' ',
        _ => return None,
    };
    let start = name.end + 1;
    // ODBC puts braces around a password that has a semicolon, and a template around a name.
    if text[start..].starts_with('{') {
        let span = start + 1..run_end(text, start + 1, 256, |b| b != b'}' && b.is_ascii_graphic());
        let real =
            text[span.end..].starts_with('}') && !span.is_empty() && is_strong(&text[span.clone()]);
        return judge(text, "", span).filter(|_| real);
    }
    let span = start..run_end(text, start, 256, |b| is_in_address(b) && b != separator);
    let password = &text[span.clone()];
    let is_word = password.bytes().all(|b| b.is_ascii_alphabetic());
    let is_whole = text.as_bytes().get(span.end).is_none_or(u8::is_ascii);
    judge(text, "", span).filter(|_| is_whole && (is_word || !is_code(password)))
}

/// The password before the `@` at `at`, in Go's `user:password@tcp(host)/db`.
pub(super) fn of_mysql(text: &str, at: usize) -> Option<Secret> {
    let start = run_start(text, at, 256, is_in_address);
    let login = text[start..at].rsplit("://").next()?;
    let (user, password) = login.split_once(':')?;
    judge(text, user, at - password.len()..at)
}

/// The password in `jdbc:oracle:thin:user/password@host`, where the driver's name starts at `start`.
pub(super) fn of_oracle(text: &str, start: usize) -> Option<Secret> {
    let slash = run_end(text, start, 80, |b| is_word(b) || b == b':' || b == b'#');
    let rest = text[slash..run_end(text, slash, 256, is_in_address)].strip_prefix('/')?;
    let user = text[start..slash].rsplit(':').next()?;
    judge(text, user, slash + 1..slash + 1 + rest.rfind('@')?)
}

fn is_in_address(b: u8) -> bool {
    b.is_ascii_graphic() && !b"\"'`<>\\".contains(&b)
}

fn judge(text: &str, user: &str, span: Range<usize>) -> Option<Secret> {
    let password = &text[span.clone()];
    let real = password.len() >= 4 && password != user && !password.contains(['{', '[', ']']);
    (real && !is_stand_in(password)).then(|| Secret::at(text, span, "password"))
}
