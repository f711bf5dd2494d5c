//! Destinations in a form that can be compared.
//!
//! Two spellings get the same form only if they lead to the same place. What cannot be read as one
//! destination of its kind has no form, and so nothing can vouch for it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::address;
use crate::policy::{Kind, Tool};

const MAX_BYTES: usize = 4_096;

/// Somewhere that a call can reach, or anything else that can be granted by name.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Destination {
    /// `email`, `url`, `path`, or a kind of the user's own.
    pub kind: String,
    /// Its one canonical spelling.
    pub value: String,
}

impl Destination {
    /// Reads `text` as a destination of `kind`. A path must already be absolute and resolved.
    pub fn parse(kind: &Kind, text: &str) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        let value = match kind {
            Kind::Text | Kind::Revision => return None,
            Kind::Email => mailbox(text)?,
            Kind::Url | Kind::Uri => link(text)?,
            Kind::Host => link(text).filter(|_| !text.contains(['/', '?', '#']))?,
            Kind::Path => Path::new(text).is_absolute().then(|| text.to_owned())?,
            Kind::Other(kind) if kind == "iban" => name(&text.replace(' ', ""))?,
            Kind::Other(_) => name(text)?,
        };
        Some(Self { kind: kind.family().into(), value })
    }

    /// The destinations that cover this one: itself, and the sites or folders that it is inside.
    pub fn covered_by(&self) -> Vec<Self> {
        let wider = match self.kind.as_str() {
            "url" => self.url().map(|url| parents(&url)).unwrap_or_default(),
            "path" => {
                let folders = Path::new(&self.value).ancestors().skip(1);
                folders.map(|folder| folder.to_string_lossy().into_owned()).collect()
            }
            _ => Vec::new(),
        };
        let wider = wider.into_iter().map(|value| Self { kind: self.kind.clone(), value });
        std::iter::once(self.clone()).chain(wider).collect()
    }

    /// Stands in for the destination of a call that has none.
    pub(super) fn tool(tool: &Tool) -> Self {
        Self { kind: "tool".into(), value: tool.name.clone() }
    }

    pub(crate) fn url(&self) -> Option<Url> {
        (self.kind == "url").then(|| Url::parse(&self.value).ok()).flatten()
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, crate::visible::line(&self.value))
    }
}

fn link(text: &str) -> Option<String> {
    let mut url = address::parse_url(text).ok()?;
    url.set_fragment(None);
    if address::is_web(&url) {
        let host = url.host_str()?.trim_end_matches('.').to_owned();
        url.set_host(Some(&host)).ok()?;
        // The same site answers on both, and people rarely say which they mean.
        url.set_scheme("https").ok()?;
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&path);
    }
    Some(url.into())
}

/// `url` without its query, then with less and less of its path.
fn parents(url: &Url) -> Vec<String> {
    // A server that decodes an escaped slash or dot may leave the folder that we think it is in.
    let path = url.path().to_lowercase();
    let may_escape = ["%2f", "%5c", "%2e", "%25", ".."].iter().any(|part| path.contains(part));
    let ends = url.path().match_indices('/').map(|(at, _)| at).chain([url.path().len()]);
    let parents = ends.take(if may_escape { 1 } else { 16 }).map(|end| {
        let mut parent = url.clone();
        parent.set_query(None);
        parent.set_path(&url.path()[..end]);
        parent.into()
    });
    parents.collect()
}

/// A name such as a channel or a user. Only ASCII letter case and a leading `#` or `@` are ignored.
fn name(text: &str) -> Option<String> {
    let name = text.strip_prefix(['#', '@']).unwrap_or(text);
    let is_one = !name.is_empty() && name.trim() == name;
    (is_one && !name.contains(|c: char| c.is_control() || ",;".contains(c)))
        .then(|| name.to_ascii_lowercase())
}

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
