//! Tells which parts of a file's content must not be pushed.
//!
//! A password in a test fixture looks like a real one, and a refusal lasts as long as the commit
//! does. So in an ordinary file only what has the shape of an issued token or a private key counts.
//! In a file whose name says that it holds secrets, every line counts that is not plainly a setting.

use parchin_text::secrets;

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

/// The lines of a secret file that are not plainly harmless.
pub(super) fn doubtful_lines(text: &str) -> Vec<&str> {
    let mut is_public = false;
    let mut doubtful = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some(label) = line.strip_prefix("-----BEGIN ") {
            is_public = label.contains("CERTIFICATE") || label.contains("PUBLIC KEY");
        }
        if !is_public && !is_harmless(line) {
            doubtful.push(line);
        }
        is_public &= !line.starts_with("-----END ");
    }
    doubtful
}

fn is_harmless(line: &str) -> bool {
    let is_random = |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit());
    if !secrets::find(line).is_empty() || line.split(|c: char| !c.is_alphanumeric()).any(is_random)
    {
        return false;
    }
    let is_heading = line.starts_with('[') && line.ends_with(']') && !line.contains([':', ',']);
    if line.starts_with(['#', ';']) || is_heading || !line.contains(char::is_alphanumeric) {
        return true;
    }
    let Some((name, value)) = line.split_once('=').or_else(|| line.split_once(": ")) else {
        return line.ends_with(':');
    };
    let (name, value) = (name.to_lowercase(), value.trim_matches([' ', '"', '\'', ',']));
    let words = ["pass", "pwd", "secret", "token", "key", "auth", "credential", "salt"];
    let is_blank = ["", "true", "false"].contains(&value) || value.starts_with("${");
    !line.contains(['\0', '\u{fffd}'])
        && (is_blank || !words.iter().any(|word| name.contains(word)))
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
    fn a_secret_file_may_hold_plain_settings_and_certificates() {
        let plain = "# Local\nPORT=3000\nAPI_KEY=\n//registry.test/:_authToken=${TOKEN}\n[main]\n\
                     -----BEGIN CERTIFICATE-----\nMIIB0zCCAX2gAwIBAgIJAI1\n-----END CERTIFICATE-----\n";
        assert_eq!(doubtful_lines(plain), [""; 0]);
        for line in ["DB_PASS=cat", "ID=9f8e7d6c5b4a39281706", "hunter2", "db:5432:app:me:word"] {
            assert_eq!(doubtful_lines(&format!("{plain}{line}")), [line]);
        }
    }
}
