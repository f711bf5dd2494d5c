//! Takes a remote's URL apart as git does, so that its credentials can be left out.

/// A URL, an scp-like address such as `git@host:owner/name`, or a local path.
pub(super) struct Address<'a> {
    /// Empty for an scp-like address and for a path.
    pub scheme: &'a str,
    /// What stands before the `@`.
    pub user: &'a str,
    /// The host with its port. Empty for a path.
    pub host: &'a str,
    pub path: &'a str,
}

impl<'a> Address<'a> {
    pub fn of(url: &'a str) -> Self {
        let (scheme, authority, path) = match (url.split_once("://"), url.split_once(':')) {
            (Some((scheme, rest)), _) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (scheme, authority, path)
            }
            (None, Some((authority, path))) if !authority.contains('/') => ("", authority, path),
            _ => ("", "", url),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        Self { scheme, user, host, path }
    }

    pub fn is_local(&self) -> bool {
        self.scheme == "file" || self.host.is_empty()
    }

    /// The first two parts of the path in lower case, which name a repository on a forge.
    pub fn repository(&self) -> String {
        let parts: Vec<_> = self.path.trim_start_matches('/').split('/').take(2).collect();
        let name = parts.join("/").to_lowercase();
        name.strip_suffix(".git").unwrap_or(&name).to_owned()
    }
}

/// `url` without a password, a query, or a user name that may be a token.
pub(super) fn without_credentials(url: &str) -> String {
    let Address { scheme, user, host, path } = Address::of(url);
    if scheme.is_empty() {
        return url.to_owned();
    }
    let path = path.split('?').next().unwrap_or_default();
    match user.split(':').next() {
        Some(name) if scheme.contains("ssh") && !name.is_empty() => {
            format!("{scheme}://{name}@{host}{path}")
        }
        _ => format!("{scheme}://{host}{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_left_out_and_the_rest_is_kept() {
        for (url, shown) in [
            ("https://me:p@ss@example.test:8/o/r.git", "https://example.test:8/o/r.git"),
            ("https://token@example.test/o/r?key=1", "https://example.test/o/r"),
            ("ssh://git:word@example.test/o/r", "ssh://git@example.test/o/r"),
            ("git@example.test:o/r.git", "git@example.test:o/r.git"),
            ("../a:b@c.git", "../a:b@c.git"),
        ] {
            assert_eq!(without_credentials(url), shown);
        }
    }
}
