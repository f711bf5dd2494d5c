//! How long a server asks its client to wait.

use std::time::Duration;

use axum::http::HeaderMap;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parchin_http::header_text;

/// The longest wait that is heeded, so that a wrong header cannot stop a task for good.
const LONGEST: Duration = Duration::from_secs(600);

/// The wait in `Retry-After`, which is seconds or a date (RFC 9110, section 10.2.3).
pub(crate) fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = header_text(headers, "retry-after")?;
    let until = || {
        let time = DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(time.duration_since(now).try_into().unwrap_or_default())
    };
    Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_seconds_or_a_date_and_has_a_limit() {
        let seconds = |text: &str| {
            let headers = [(axum::http::header::RETRY_AFTER, text.parse().unwrap())];
            let now = "2026-12-31T12:00:00Z".parse().unwrap();
            retry_after(&headers.into_iter().collect(), now).map(|wait| wait.as_secs())
        };
        assert_eq!(["7", "86400", "soon"].map(seconds), [Some(7), Some(600), None]);
        let dates = ["Thu, 31 Dec 2026 12:00:30 GMT", "Thu, 31 Dec 2026 11:00:00 GMT"];
        assert_eq!(dates.map(seconds), [Some(30), Some(0)]);
    }
}
