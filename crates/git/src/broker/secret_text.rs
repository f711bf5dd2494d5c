//! Tells which parts of a file's content must not be pushed.
//!
//! A password in a test fixture looks like a real one, and a refusal lasts as long as the commit
//! does. So in an ordinary file only what has the shape of an issued token or a private key counts.
//! In a file whose name says that it holds secrets, every value counts that is not plainly a
//! setting.

use parchin_text::{secrets, settings};

/// The kind and the value of each issued token and private key in `text`.
pub(super) fn issued(text: &str) -> Vec<(&'static str, &str)> {
    let mut found = Vec::new();
    for secret in secrets::find(text) {
        let value = text.get(secret.span).unwrap_or_default();
        if secret.kind == "private-key" {
            found.push((secret.kind, value));
            continue;
        }
        // A secret that is still found without the name beside it is known by its shape.
        for inner in secrets::find(value) {
            let token = value.get(inner.span).unwrap_or_default();
            let stands_alone =
                secrets::find(token).iter().any(|alone| alone.span.len() == token.len());
            if stands_alone && !token.contains("EXAMPLE") {
                found.push((inner.kind, token));
            }
        }
    }
    found
}

/// The values in the secret file at `path` that the sandbox would hide. For a binary file, that is
/// all of it.
pub(super) fn hidden_values(path: &str, text: &str) -> Vec<String> {
    match settings::stand_in(path.rsplit('/').next().unwrap_or(path), text.as_bytes()) {
        Some(stand_in) if stand_in.values.is_empty() => vec![text.to_owned()],
        Some(stand_in) => stand_in.values,
        None => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shapes_count_in_an_ordinary_file() {
        let token = format!("ghp_{}", "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8");
        for text in [format!("x {token} y"), format!("Cookie: a=b; session={token}; c=d")] {
            assert_eq!(issued(&text), [("github-token", token.as_str())]);
        }
        let fixture =
            "password = \"hunter2\"\npostgres://app:s3cr3tpw@db/app\nAKIAIOSFODNN7EXAMPLE";
        assert_eq!(issued(fixture), []);
    }

    #[test]
    fn a_secret_file_may_hold_plain_settings() {
        let plain = "# Local\nPORT=3000\nAPI_KEY=\n";
        assert_eq!(hidden_values("app/.env", plain), [""; 0]);
        assert_eq!(hidden_values("app/.env", &format!("{plain}DB_PASS=cat\n")), ["cat"]);
        assert_eq!(hidden_values("keys.p12", "\0\x01"), ["\0\x01"]);
    }
}
