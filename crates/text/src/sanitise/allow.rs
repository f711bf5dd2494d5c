//! The addresses that a passage or an answer may link to.

use url::Url;

/// Hosts and URL prefixes whose links and images are kept. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct AllowList(Vec<Entry>);

#[derive(Clone, Debug)]
struct Entry {
    url: Url,
    subdomains: bool,
    any_scheme: bool,
}

/// An entry of an allow-list that is neither a host nor a web address.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot allow links to {0:?}: write a host (docs.example.com), its subdomains \
     (*.example.com) or a prefix (https://example.com/help/)"
)]
pub struct InvalidEntry(String);

impl AllowList {
    /// Reads entries such as `docs.example.com`, `*.example.com` and `https://example.com/help/`.
    pub fn new<S: AsRef<str>>(entries: impl IntoIterator<Item = S>) -> Result<Self, InvalidEntry> {
        let entries = entries.into_iter().map(|entry| {
            Entry::parse(entry.as_ref().trim()).ok_or_else(|| InvalidEntry(entry.as_ref().into()))
        });
        entries.collect::<Result<_, _>>().map(AllowList)
    }

    /// Whether `address` is allowed. One that renderers could read in different ways is not.
    pub fn allows(&self, address: &str) -> bool {
        if self.0.is_empty() || is_ambiguous(address) {
            return false;
        }
        let Some(url) = web_url(address) else { return false };
        self.0.iter().any(|entry| entry.covers(&url))
    }
}

impl Entry {
    fn parse(entry: &str) -> Option<Entry> {
        let (scheme, rest) = entry.split_once("://").unwrap_or(("https", entry));
        let host = rest.strip_prefix("*.").unwrap_or(rest);
        let url = web_url(&format!("{scheme}://{host}"))?;
        (!host.contains(['*', '?', '#'])).then(|| Entry {
            url,
            subdomains: host != rest,
            any_scheme: rest == entry,
        })
    }

    fn covers(&self, url: &Url) -> bool {
        let (Some(own), Some(host)) = (self.url.host_str(), url.host_str()) else { return false };
        let same_host = match self.subdomains {
            true => host.strip_suffix(own).is_some_and(|front| front.ends_with('.')),
            false => host == own,
        };
        let below = url.path().strip_prefix(self.url.path().trim_end_matches('/'));
        same_host
            && url.port() == self.url.port()
            && (self.any_scheme || url.scheme() == self.url.scheme())
            && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

fn web_url(address: &str) -> Option<Url> {
    let url = Url::parse(address).ok()?;
    let plain = url.username().is_empty() && url.password().is_none();
    (plain && matches!(url.scheme(), "http" | "https")).then_some(url)
}

/// Markdown decodes escapes and entities before a browser sees an address, and an address inside
/// another is how a trusted host is made to redirect.
fn is_ambiguous(address: &str) -> bool {
    let lower = address.to_ascii_lowercase();
    lower.contains(['\\', '[', ']', '<', '>'])
        || lower.matches("//").count() != 1
        || lower.contains("%2f%2f")
        || (lower.contains('&') && lower.contains(';'))
        || lower.contains("&#")
}
