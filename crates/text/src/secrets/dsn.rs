//! Passwords in the addresses of databases that are not URLs.

use std::ops::Range;

use super::value::is_stand_in;
use super::{Secret, is_word, run_end, run_start};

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
