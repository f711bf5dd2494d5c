//! Files of keys and certificates, in which only what is marked as public stays.
//!
//! The label of a block is believed: a private key that is labelled as a certificate stays.

use std::ops::Range;

use super::span_in;
use crate::{among, secrets};

const PUBLIC_ENDINGS: &[&str] =
    &["CERTIFICATE", "CERTIFICATE REQUEST", "CRL", "PUBLIC KEY", "PUBLIC KEY BLOCK", "PARAMETERS"];

/// Whether a file of this name holds keys instead of settings.
pub(super) fn is_key_file(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    among("pem key crt cer p8 p12 pfx ppk jks kdbx keystore asc vault-token", extension)
        || name.starts_with("id_")
        || name.starts_with("ssh_host_")
}

/// The lines of a key file that are outside its public blocks. A bundle of certificates has none,
/// although it describes each certificate on the lines above it.
pub(super) fn secret_lines(text: &str) -> Vec<Range<usize>> {
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    let (mut secret, mut block) = (Vec::new(), Vec::new());
    let (mut has_public, mut has_private) = (false, false);
    for line in lines.filter(|line| !line.is_empty()) {
        if is_public_marker(line, "-----BEGIN ") {
            secret.append(&mut block);
            block.push(line);
        } else if !block.is_empty() && is_public_marker(line, "-----END ") {
            block.clear();
            has_public = true;
        } else if block.is_empty() || line.contains("----") {
            has_private |= line.contains("BEGIN ") || line.contains("END ");
            secret.append(&mut block);
            secret.push(line);
        } else {
            block.push(line);
        }
    }
    secret.append(&mut block);
    let found: Vec<_> = secrets::find(text).into_iter().map(|secret| secret.span).collect();
    if has_public && !has_private && found.is_empty() {
        return Vec::new();
    }
    // What the search found is added only where the lines above do not already cover it.
    let mut spans: Vec<_> = secret.into_iter().map(|line| span_in(text, line)).collect();
    let is_covered = |found: &Range<usize>| {
        let next = spans.partition_point(|line| line.end <= found.start);
        spans.get(next).is_some_and(|line| line.start <= found.start)
    };
    let missed: Vec<_> = found.into_iter().filter(|found| !is_covered(found)).collect();
    spans.extend(missed);
    spans
}

/// Whether `value` is only certificates or public keys. Its line ends may be escaped.
pub(super) fn is_public(value: &str) -> bool {
    value.starts_with("-----BEGIN ") && secret_lines(&value.replace("\\n", "\n")).is_empty()
}

fn is_public_marker(line: &str, start: &str) -> bool {
    let label = line.strip_prefix(start).and_then(|rest| rest.strip_suffix("-----"));
    label.is_some_and(|label| {
        !label.contains('-') && PUBLIC_ENDINGS.iter().any(|ending| label.ends_with(ending))
    })
}
