//! The rule for one argument.

use std::sync::LazyLock;

use serde_json::Value;

use super::Folders;
use super::error::{Mistake, suggest};
use super::file::{ArgEntry, Written};
use super::pattern::{PathPattern, Side, UrlPattern};
use crate::Wildcard;

/// How an argument is read before it is judged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// As it stands.
    #[default]
    Text,
    /// As a file's path.
    Path,
    /// As a web address.
    Url,
    /// As a URI of any scheme. A `file:` URI is judged as a path.
    Uri,
    /// As the name of a host, with or without a port.
    Host,
    /// As one mail address.
    Email,
    /// As a git revision, in which `REVISION:PATH` names a file.
    Revision,
    /// As it stands, and as a destination of the user's own kind, such as `iban`.
    Other(String),
}

/// What one argument may be.
#[derive(Debug, Default)]
pub struct ArgRule {
    /// How it is read.
    pub kind: Kind,
    /// Whether the tool reads or writes the content of the file that it names.
    pub tracked: bool,
    /// Whether the flow gate takes it for a place that the call reaches.
    pub is_destination: bool,
    /// Whether it is money that the call spends.
    pub(crate) is_amount: bool,
    /// Whether an `unvouched` call asks whenever it is given.
    pub(crate) asks: bool,
    /// Its key in the policy. Empty for a rule that the argument's name implies.
    pub(crate) key: String,
    pub(crate) name: String,
    pub(crate) allow: Option<List>,
    pub(crate) deny: Option<List>,
    pub(crate) one_of: Option<Vec<Value>>,
    pub(crate) min_length: Option<usize>,
    pub(crate) max_length: Option<usize>,
    pub(crate) max_items: Option<usize>,
    pub(crate) required: bool,
    pub(crate) base: Option<String>,
    pub(crate) written: Written,
}

/// An `allow` or `deny` list, compiled for its argument's kind.
#[derive(Debug, Default)]
pub(crate) struct List {
    pub written: Vec<String>,
    pub texts: Vec<Wildcard>,
    pub paths: Vec<PathPattern>,
    pub urls: Vec<UrlPattern>,
}

impl ArgRule {
    pub(super) fn new(
        tool_key: &str,
        name: &str,
        entry: &ArgEntry,
        folders: &Folders,
    ) -> Result<Self, Mistake> {
        let kind = match &entry.kind {
            Some(kind) => Kind::named(kind).map_err(|mistake| mistake.under(&["kind"]))?,
            None => Kind::implied(name.rsplit('.').next().unwrap_or(name)),
        };
        let list = |patterns: &Option<Vec<String>>, side, key| {
            let list = patterns.as_ref().map(|patterns| List::new(patterns, &kind, side, folders));
            list.transpose().map_err(|mistake| mistake.under(&[key]))
        };
        Ok(Self {
            key: format!("{tool_key}.args.{name}"),
            name: name.into(),
            allow: list(&entry.allow, Side::Allow, "allow")?,
            deny: list(&entry.deny, Side::Deny, "deny")?,
            one_of: entry.one_of.clone(),
            min_length: entry.min_length,
            max_length: entry.max_length,
            max_items: entry.max_items,
            required: entry.required.unwrap_or(false),
            base: entry.base.clone(),
            written: entry.written,
            is_destination: entry.destination.unwrap_or(true)
                && !matches!(kind, Kind::Text | Kind::Revision),
            is_amount: false,
            asks: entry.ask.unwrap_or(false),
            tracked: entry.tracked.unwrap_or(kind == Kind::Path),
            kind,
        })
    }

    /// The rule for an argument that the policy does not mention, if its name gives away its kind.
    pub(crate) fn implied(name: &str) -> Option<&'static Self> {
        static PATH: LazyLock<ArgRule> = LazyLock::new(|| ArgRule {
            kind: Kind::Path,
            tracked: true,
            is_destination: true,
            ..ArgRule::default()
        });
        static URI: LazyLock<ArgRule> = LazyLock::new(|| ArgRule {
            kind: Kind::Uri,
            is_destination: true,
            ..ArgRule::default()
        });
        match Kind::implied(name) {
            Kind::Path => Some(&PATH),
            Kind::Uri => Some(&URI),
            _ => None,
        }
    }

    /// Whether the policy or a pack has this rule, as opposed to the argument's name implying it.
    pub fn is_declared(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether the rule is about what the value is, and not just its size. The log keeps those.
    pub fn guards_value(&self) -> bool {
        self.kind != Kind::Text || self.is_amount || self.allow.is_some() || self.one_of.is_some()
    }
}

impl Kind {
    const BUILT_IN: [(&str, Self); 7] = [
        ("text", Self::Text),
        ("path", Self::Path),
        ("url", Self::Url),
        ("uri", Self::Uri),
        ("host", Self::Host),
        ("email", Self::Email),
        ("revision", Self::Revision),
    ];

    pub(super) fn named(name: &str) -> Result<Self, Mistake> {
        let name = name.to_lowercase();
        if let Some((_, kind)) = Self::BUILT_IN.into_iter().find(|(known, _)| *known == name) {
            return Ok(kind);
        }
        // Taking a misspelt `path` for a kind of the user's own would switch its checks off.
        let known = Self::BUILT_IN.map(|(name, _)| name);
        if ["path", "url", "email"]
            .iter()
            .any(|known| strsim::damerau_levenshtein(known, &name) <= 1)
            || Self::implied(&name) != Self::Text
        {
            let cause = format!("the kind `{name}` is too like a built-in one");
            return Err(Mistake::new(cause, suggest(&name, &known)));
        }
        Ok(Self::Other(name))
    }

    /// The name under which its values are compared. URLs, URIs and hosts share one.
    pub fn family(&self) -> &str {
        match self {
            Self::Text | Self::Revision => "text",
            Self::Path => "path",
            Self::Url | Self::Uri | Self::Host => "url",
            Self::Email => "email",
            Self::Other(name) => name,
        }
    }

    fn implied(name: &str) -> Self {
        const PATHS: &[&str] =
            &["cwd", "dir", "directory", "file", "filename", "filepath", "path", "workdir"];
        // The last word of `file_path`, `filePath` or `PATHS`.
        let mut pairs = name.as_bytes().windows(2);
        let hump = pairs.rposition(|p| p[0].is_ascii_lowercase() && p[1].is_ascii_uppercase());
        let word = name[hump.map_or(0, |at| at + 1)..].rsplit(['_', '-']).next().unwrap_or(name);
        let is_any = |words: &[&str]| {
            [word, name]
                .into_iter()
                .map(|w| w.trim_end_matches(['s', 'S', 'ſ']))
                .any(|singular| words.iter().any(|known| known.eq_ignore_ascii_case(singular)))
        };
        if is_any(PATHS) || is_any(&["file_name"]) {
            Self::Path
        } else if is_any(&["uri", "url"]) {
            Self::Uri
        } else {
            Self::Text
        }
    }
}

impl List {
    pub(super) fn new(
        patterns: &[String],
        kind: &Kind,
        side: Side,
        folders: &Folders,
    ) -> Result<Self, Mistake> {
        let mut list = Self { written: patterns.to_vec(), ..Self::default() };
        for pattern in patterns {
            match kind {
                Kind::Path => list.paths.push(PathPattern::new(pattern, side, folders)?),
                Kind::Uri if pattern.starts_with("file://") => {
                    list.paths.push(PathPattern::new(pattern, side, folders)?);
                }
                Kind::Url | Kind::Uri | Kind::Host => {
                    list.urls.push(UrlPattern::new(pattern, side))
                }
                Kind::Email => list.texts.push(Wildcard::new(pattern.to_lowercase())),
                Kind::Text | Kind::Revision | Kind::Other(_) => list.texts.push(match side {
                    Side::Allow => Wildcard::new(pattern),
                    Side::Deny => Wildcard::new(pattern.to_lowercase()),
                }),
            }
        }
        Ok(list)
    }
}
