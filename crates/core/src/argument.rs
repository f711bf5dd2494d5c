//! Finding the arguments of a call that a rule applies to.
//!
//! A rule applies to every item of a list, and to a name in any letter case, since some servers
//! read `Path` as `path`. Arguments that are plainly paths or URLs are judged as such even when no
//! rule mentions them.

use std::borrow::Cow;
use std::path::PathBuf;

use serde_json::Value;

use crate::address;
use crate::policy::{ArgRule, Kind, Tool};
use crate::state::Stamp;

/// The most paths that one call may name. Each costs several system calls to resolve.
pub const MAX_PATHS: usize = 1_000;

/// One value that a rule applies to.
#[derive(Debug)]
pub struct Argument<'a> {
    /// Its dotted name, such as `path` or `edits.file`.
    pub name: String,
    /// The rule.
    pub rule: &'a ArgRule,
    /// The value: never a list, and never null.
    pub value: &'a Value,
    /// Where it leads, if it names a file.
    pub place: Option<Result<Place, String>>,
}

/// Where a path leads, as the caller found by looking at the file system.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The file that the tool will open, with `..` and links resolved.
    pub path: PathBuf,
    /// Other files that it may well open instead. Each must be allowed too.
    pub alternatives: Vec<PathBuf>,
    /// The links on the way, and unlikely readings. None may be forbidden.
    pub aliases: Vec<PathBuf>,
    /// The content of `path`, if it is a file and the rule tracks it.
    pub stamp: Option<Stamp>,
}

impl Place {
    /// The files that the tool may open.
    pub fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.path).chain(&self.alternatives)
    }

    /// Every name that the path goes by.
    pub fn names(&self) -> impl Iterator<Item = &PathBuf> {
        self.targets().chain(&self.aliases)
    }
}

/// A path for the caller to resolve.
#[derive(Debug)]
pub struct Lookup<'a> {
    /// The path as the model wrote it.
    pub path: &'a str,
    /// The folder that it is relative to, if another argument gives that.
    pub base: Option<&'a str>,
    /// Whether [`Place::stamp`] is wanted.
    pub tracked: bool,
}

/// Lists the arguments in `args` that `tool` has a rule for, resolving paths with `resolve`.
pub fn collect<'a>(
    tool: &'a Tool,
    args: &'a Value,
    mut resolve: impl FnMut(Lookup) -> Result<Place, String>,
) -> Vec<Argument<'a>> {
    let mut found = Vec::new();
    walk(tool, "", None, args, &mut found);
    let mut paths = 0;
    for argument in &mut found {
        let Some(path) = argument.path() else { continue };
        paths += 1;
        let base = argument.rule.base.as_ref().and_then(|name| args.get(name)?.as_str());
        let place = match paths <= MAX_PATHS {
            true => resolve(Lookup { path: &path, base, tracked: argument.rule.tracked }),
            false => Err(format!("the call names more than {MAX_PATHS} paths")),
        };
        argument.place = Some(place);
    }
    found
}

impl<'a> Argument<'a> {
    /// Where the argument leads, if it names a file and could be resolved.
    pub fn resolved(&self) -> Option<&Place> {
        self.place.as_ref()?.as_ref().ok()
    }

    fn path(&self) -> Option<Cow<'a, str>> {
        let text = self.value.as_str()?;
        match self.rule.kind {
            Kind::Path => Some(text.into()),
            Kind::Revision => Some(text.rsplit_once(':')?.1.into()),
            Kind::Uri => {
                let url = address::parse_url(text).ok().filter(|url| url.scheme() == "file")?;
                Some(url.to_file_path().ok()?.to_string_lossy().into_owned().into())
            }
            Kind::Text | Kind::Url | Kind::Host | Kind::Email | Kind::Other(_) => None,
        }
    }
}

fn walk<'a>(
    tool: &'a Tool,
    name: &str,
    rule: Option<&'a ArgRule>,
    value: &'a Value,
    found: &mut Vec<Argument<'a>>,
) {
    match value {
        Value::Null => return,
        Value::Array(items) => {
            return items.iter().for_each(|item| walk(tool, name, rule, item, found));
        }
        Value::Object(members) => {
            for (key, member) in members {
                // No rule has so long a name, and copying it for each member below would be slow.
                let parent = &name[..name.floor_char_boundary(256)];
                let name = if name.is_empty() { key.clone() } else { format!("{parent}.{key}") };
                let implied = || ArgRule::implied(key).filter(|_| tool.implies_kinds);
                let rule = tool.arg(&name).or_else(implied);
                walk(tool, &name, rule, member, found);
            }
        }
        _ => {}
    }
    // A name only suggests a kind, so an implied rule leaves other types of value alone.
    if let Some(rule) = rule.filter(|rule| rule.is_declared() || value.is_string()) {
        let name = name[..name.floor_char_boundary(256)].to_owned();
        found.push(Argument { name, rule, value, place: None });
    }
}
