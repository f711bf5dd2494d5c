//! Reading the `Bearer` challenge in a `WWW-Authenticate` header (RFC 6750, RFC 9728).

use parchin_core::policy::is_scope;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// What a server says when it refuses a request's token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// Such as `invalid_token` or `insufficient_scope`.
    pub error: Option<String>,
    /// The scopes that the request needs.
    pub scopes: Vec<String>,
    /// Where the server describes itself.
    pub resource_metadata: Option<String>,
}

impl Challenge {
    /// The challenge in a response's headers. It is empty if they have none.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|v| v.to_str().ok());
        for (name, value) in values.flat_map(bearer_parameters) {
            match name.to_ascii_lowercase().as_str() {
                "error" => challenge.error = Some(value),
                "resource_metadata" => challenge.resource_metadata = Some(value),
                "scope" => {
                    challenge.scopes =
                        value.split(' ').filter(|s| is_scope(s)).map(String::from).collect();
                }
                _ => {}
            }
        }
        challenge
    }
}

/// One header may hold several schemes, each followed by its parameters.
fn bearer_parameters(mut rest: &str) -> Vec<(&str, String)> {
    let (mut parameters, mut is_bearer) = (Vec::new(), false);
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return parameters;
        }
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        let Some(after) = after.trim_start().strip_prefix('=').map(str::trim_start) else {
            (is_bearer, rest) = (word.eq_ignore_ascii_case("bearer"), after);
            continue;
        };
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => unquote(quoted),
            None => {
                let (value, rest) = after.split_at(after.find([' ', ',']).unwrap_or(after.len()));
                (value.to_owned(), rest)
            }
        };
        parameters.extend(is_bearer.then_some((word, value)));
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> (String, &str) {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_is_read() {
        let header = r#"Basic realm="a, scope=\"x\"", bearer Error=insufficient_scope,
            error_description="no \"scope=y\"", scope = "read  write", DPoP scope="z", Other =="#;
        let headers = [(WWW_AUTHENTICATE, header.replace('\n', "").parse().unwrap())];
        let expected = Challenge {
            error: Some("insufficient_scope".into()),
            scopes: vec!["read".into(), "write".into()],
            resource_metadata: None,
        };
        assert_eq!(Challenge::of(&headers.into_iter().collect()), expected);
    }
}
