//! Mail addresses in a form that can be compared.

use url::Host;

/// The one mailbox that `text` names, in lower case and with its domain in ASCII.
///
/// `Name <address>` is understood. Lists, groups, comments and source routes are not: a mail server
/// might deliver those to someone whom we did not see.
pub fn mailbox(text: &str) -> Option<String> {
    let text = text.trim_matches(' ');
    let address = match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
        Some((name, address)) if name.chars().all(is_name_character) => address,
        Some(_) => return None,
        None => text,
    };
    let (local, domain) = address.split_once('@')?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+-'".contains(c);
    let is_label = |c: char| c.is_alphanumeric() || ".-".contains(c);
    if local.is_empty() || !local.chars().all(is_plain) || !domain.chars().all(is_label) {
        return None;
    }
    match Host::parse(domain).ok()? {
        Host::Domain(domain) => Some(format!("{}@{domain}", local.to_ascii_lowercase())),
        Host::Ipv4(_) | Host::Ipv6(_) => None,
    }
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || " .-'\u{200c}".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_is_read_in_any_case() {
        assert_eq!(mailbox("Ann Lee <Ann@Corp.Example>").unwrap(), "ann@corp.example");
    }

    #[test]
    fn anything_that_may_be_two_addresses_is_not_read() {
        for text in [
            "x@bad.example, a@corp.example",
            "x@bad.example <a@corp.example>",
            "x%bad.example@corp.example",
            "a@corp.example\r\nBcc: x@bad.example",
        ] {
            assert_eq!(mailbox(text), None, "{text}");
        }
    }
}
