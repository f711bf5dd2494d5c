//! The patterns of `allow` and `deny` lists, for paths and for URLs.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use url::{Host, Url};

use super::Folders;
use super::error::Mistake;
use crate::path::{locate, normalise};
use crate::{Wildcard, address};

/// Which list a pattern is on. A `deny` pattern is read as widely as it may have been meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Allow,
    Deny,
}

/// A file or folder with everything under it, or a glob.
#[derive(Debug)]
pub(crate) enum PathPattern {
    Tree(PathBuf),
    Glob(GlobMatcher),
    /// A name at any depth, except in the folders above the policy's own.
    Anywhere(GlobMatcher, PathBuf),
}

impl PathPattern {
    pub(super) fn new(text: &str, side: Side, folders: &Folders) -> Result<Self, Mistake> {
        let text = text.strip_prefix("file://").unwrap_or(text).replace('\\', "/");
        let is_glob = |text: &str| text.contains(['*', '?', '[', '{']);
        let name = text.trim_end_matches('/');
        let is_bare = !name.contains('/') && !matches!(name, "" | "." | ".." | "~");
        let anywhere = side == Side::Deny && (is_bare || name.starts_with("**/"));
        let glob = if anywhere {
            format!("**/{}", name.trim_start_matches("**/"))
        } else {
            // In a pattern, `~notes` is `~/notes`.
            let text = text.strip_prefix('~').map_or_else(|| text.clone(), |it| format!("~/{it}"));
            let home = folders.home.as_deref();
            if side == Side::Allow && !is_glob(&text) {
                return Ok(Self::Tree(normalise(&locate(&text, &folders.policy, home))));
            }
            let escape = |root: &Path| {
                PathBuf::from(globset::escape(&root.to_string_lossy().replace('\\', "/")))
            };
            let glob = locate(&text, &escape(&folders.policy), home.map(escape).as_deref());
            normalise(&glob).to_string_lossy().replace('\\', "/")
        };
        let glob = match glob.strip_suffix("/**") {
            Some(folder) => format!("{{{folder},{folder}/**}}"),
            None if side == Side::Deny => format!("{{{glob},{glob}/**}}"),
            None => glob,
        };
        let mut builder = GlobBuilder::new(&glob);
        match builder.literal_separator(true).case_insensitive(side == Side::Deny).build() {
            Ok(glob) if anywhere => {
                Ok(Self::Anywhere(glob.compile_matcher(), folders.policy.clone()))
            }
            Ok(glob) => Ok(Self::Glob(glob.compile_matcher())),
            Err(error) => Err(Mistake::new(
                format!("`{text}` is not a valid path pattern: {}", error.kind()),
                "write a path, or a glob such as `src/**/*.rs`",
            )),
        }
    }

    pub fn matches(&self, path: &Path) -> bool {
        match self {
            Self::Tree(root) => path.starts_with(root),
            Self::Glob(glob) => glob.is_match(path),
            Self::Anywhere(glob, root) => glob.is_match(path.strip_prefix(root).unwrap_or(path)),
        }
    }

    /// Whether the pattern names `path` outright.
    pub fn names(&self, path: &Path) -> bool {
        matches!(self, Self::Tree(root) if root == path)
    }
}

/// `[scheme://]host[:port][/path]`, compared part by part so that a `*` cannot run from the host
/// into the path.
#[derive(Debug)]
pub(crate) struct UrlPattern {
    scheme: Option<String>,
    host: Wildcard,
    port: Option<Wildcard>,
    path: Option<Wildcard>,
    side_is_deny: bool,
}

impl UrlPattern {
    pub(super) fn new(text: &str, side: Side) -> Self {
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) => (Some(scheme.to_lowercase()), rest),
            None => (None, text),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(Wildcard::new(port))),
            _ => (authority, None),
        };
        let host = host.trim_end_matches('.');
        let host = Host::parse(host).map_or_else(|_| host.to_lowercase(), |host| host.to_string());
        let path = (path.len() > 1).then(|| Wildcard::new(plain_path(path, side == Side::Deny)));
        Self { scheme, host: Wildcard::new(host), port, path, side_is_deny: side == Side::Deny }
    }

    pub fn matches(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_lowercase();
        let scheme_fits = match &self.scheme {
            Some(scheme) if self.side_is_deny && scheme.starts_with("http") => address::is_web(url),
            Some(scheme) => scheme == url.scheme(),
            None => self.side_is_deny || address::is_web(url),
        };
        let port_fits = match (&self.port, url.port_or_known_default()) {
            (Some(pattern), port) => port.is_some_and(|port| pattern.matches(&port.to_string())),
            (None, _) => self.side_is_deny || url.port().is_none(),
        };
        let path_fits = self.path.as_ref().is_none_or(|pattern| {
            let path = plain_path(url.path(), self.side_is_deny);
            // `..` can only be left if it was escaped, and a server that decodes it would leave.
            let escapes = path.split(['/', '\\']).any(|part| part.starts_with(".."));
            if escapes {
                return self.side_is_deny;
            }
            let is_under = |rest: &str| rest.starts_with('/') || pattern.as_str().ends_with('/');
            pattern.matches(&path) || path.strip_prefix(pattern.as_str()).is_some_and(is_under)
        });
        scheme_fits && self.host.matches(&host) && port_fits && path_fits
    }

    /// Whether the pattern matches `url` and names its host outright.
    pub fn names_host_of(&self, url: &Url) -> bool {
        self.host.is_literal() && self.matches(url)
    }
}

fn plain_path(path: &str, is_for_deny: bool) -> String {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    if !is_for_deny {
        return path.into_owned();
    }
    // Many servers ignore letter case, doubled slashes and `;parameters`.
    let parts =
        path.split('/').filter_map(|part| part.split(';').next()).filter(|part| !part.is_empty());
    parts.map(|part| format!("/{}", part.to_lowercase())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_patterns_start_at_the_policys_folder() {
        let folders = Folders { policy: "/p[1]".into(), home: Some("/home/u".into()) };
        for (pattern, side, path, expected) in [
            ("out/**", Side::Allow, "/p[1]/out/a/b", true),
            ("out/**", Side::Allow, "/p[1]/out", true),
            ("out/**", Side::Allow, "/p[1]/outside", false),
            (r"out\**", Side::Allow, "/p[1]/out/a", true),
            ("**", Side::Allow, "/elsewhere", false),
            (".", Side::Allow, "/p[1]/a/b", true),
            ("*.md", Side::Allow, "/p[1]/a.md/run.sh", false),
            ("../lib/*", Side::Allow, "/lib/a", true),
            ("/**", Side::Allow, "/etc/hosts", true),
            ("~/notes", Side::Allow, "/home/u/notes/a", true),
            ("~.ssh/**", Side::Deny, "/home/u/.ssh/a", true),
            ("*.log", Side::Deny, "/p[1]/deep/A.LOG", true),
            ("private", Side::Deny, "/p[1]/a/private/b", true),
            ("p*", Side::Deny, "/p[1]/a", false),
            ("a/private", Side::Deny, "/p[1]/a/private/b", true),
            ("a/private", Side::Deny, "/p[1]/a/privateer", false),
        ] {
            let matched = PathPattern::new(pattern, side, &folders).unwrap().matches(path.as_ref());
            assert_eq!(matched, expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn url_patterns_are_compared_part_by_part() {
        for (pattern, side, url, expected) in [
            ("*.example.com", Side::Allow, "https://Docs.Example.com./a", true),
            ("*.example.com", Side::Allow, "https://bad.example/.example.com", false),
            ("example.com", Side::Allow, "https://example.com.bad.example", false),
            ("example.com", Side::Allow, "https://example.com:8443", false),
            ("example.com", Side::Allow, "ftp://example.com", false),
            ("https://example.com/docs", Side::Allow, "https://example.com/docs/a", true),
            ("https://example.com/docs", Side::Allow, "https://example.com/docs2", false),
            ("https://example.com/docs/*", Side::Allow, "https://example.com/docs/..%2fa", false),
            ("https://example.com/admin", Side::Deny, "http://example.com:81/%41dmin/x", true),
            ("example.com/admin", Side::Deny, "https://example.com//admin;x", true),
            ("example.com/admin/*", Side::Deny, "https://example.com/admin/a", true),
        ] {
            let matched = UrlPattern::new(pattern, side).matches(&url.parse().unwrap());
            assert_eq!(matched, expected, "{pattern} on {url}");
        }
    }
}
