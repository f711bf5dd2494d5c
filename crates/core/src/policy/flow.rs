//! The policy's declarations for flow control.

use std::collections::{BTreeMap, HashMap};

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::arg::{Kind, List};
use super::error::{Mistake, suggest};
use super::file::ToolEntry;
use super::pattern::Side;
use super::{Approval, Folders, Tool};
use crate::flow::Destination;

/// How careful the flow gate is.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FlowSettings {
    /// Whether a write that reaches nobody asks too. Default: false.
    pub strict: bool,
    /// The money that a session's calls may spend without asking. Default: 0.
    #[schemars(with = "f64")]
    pub allowance: Decimal,
    /// Whether a session counts as untainted until its first untrusted result. Set it only if
    /// everything that the agent reads passes through parchin. Default: false.
    pub starts_clean: bool,
}

/// Something with an audience, such as a shared document or a calendar event.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ObjectEntry {
    /// The field that holds its id.
    id: String,
    /// The fields that list who can read it, by kind.
    audience: Fields,
}

/// Dotted paths into a result, by kind. `.` is the result itself, and `*` an object's keys.
pub(super) type Fields = BTreeMap<String, Paths>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a field's path, or a list of them")]
pub(super) enum Paths {
    One(String),
    Many(Vec<String>),
}

/// Patterns of destinations, by kind.
pub(super) type Patterns = BTreeMap<String, Vec<String>>;

/// The policy's part in flow control.
#[derive(Debug)]
pub struct Flow {
    /// How careful the gate is.
    pub settings: FlowSettings,
    /// Whether any tool waits on the flow gate. If none does, nothing needs explaining.
    pub is_used: bool,
    pub(crate) objects: HashMap<String, Object>,
    pub(crate) allow: Destinations,
    pub(crate) public: Destinations,
    own_kinds: Vec<Kind>,
}

#[derive(Debug)]
pub(crate) struct Object {
    pub id: String,
    pub audience: Vec<(Kind, String)>,
}

/// A tool's part in flow control.
#[derive(Debug)]
pub struct ToolFlow {
    /// Whether no outsider can put text into its result.
    pub trusted: bool,
    /// Whether its result is secret.
    pub secret: bool,
    /// Whether anyone can read what it writes.
    pub public: bool,
    /// Whether it gives someone access.
    pub grants_access: bool,
    /// The argument that holds the money that it spends.
    pub spends: Option<String>,
    /// Whether a yes to one page is a yes to its site, as it is in a session's sandbox.
    pub opens_sites: bool,
    /// In lower case.
    pub(crate) topics: Vec<String>,
    pub(crate) vouches: Vec<(Kind, String)>,
    pub(crate) returns: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Destinations(Vec<(Kind, List)>);

impl Flow {
    pub(super) fn new<'a>(
        settings: FlowSettings,
        objects: BTreeMap<String, ObjectEntry>,
        [allow, public]: [&Patterns; 2],
        tools: impl Iterator<Item = &'a Tool> + Clone,
        folders: &Folders,
    ) -> Result<Self, Mistake> {
        let mut compiled = HashMap::new();
        for (name, ObjectEntry { id, audience }) in objects {
            let at = |mistake: Mistake| mistake.under(&["objects", &name]);
            let Kind::Other(kind) = Kind::named(&name).map_err(at)? else {
                return Err(at(Mistake::new(
                    format!("`{name}` is a built-in kind"),
                    "use another name",
                )));
            };
            compiled.insert(kind, Object { id, audience: by_kind(&audience).map_err(at)? });
        }
        let mut own_kinds = Vec::new();
        for tool in tools.clone() {
            if let Some((name, _)) = tool.flow.returns.iter().find(|r| !compiled.contains_key(&r.0))
            {
                let known: Vec<_> = compiled.keys().map(String::as_str).collect();
                let mistake =
                    Mistake::new(format!("there is no [objects.{name}]"), suggest(name, &known));
                return Err(mistake.under(&["tools", &tool.name, "returns"]));
            }
            for kind in tool.args.iter().map(|rule| &rule.kind) {
                if matches!(kind, Kind::Other(name) if !compiled.contains_key(name))
                    && !own_kinds.contains(kind)
                {
                    own_kinds.push(kind.clone());
                }
            }
        }
        Ok(Self {
            settings,
            is_used: { tools }.any(|tool| tool.approval == Some(Approval::Unvouched)),
            objects: compiled,
            allow: Destinations::new(allow, Side::Allow, folders)
                .map_err(|m| m.under(&["allow"]))?,
            public: Destinations::new(public, Side::Deny, folders)
                .map_err(|m| m.under(&["public"]))?,
            own_kinds,
        })
    }

    /// Whether `[allow]` covers `destination`.
    pub fn allows(&self, destination: &Destination) -> bool {
        self.allow.covers(destination)
    }

    /// The kinds of destination that the user made up, such as `channel`.
    pub(crate) fn own_kinds(&self) -> &[Kind] {
        &self.own_kinds
    }
}

impl ToolFlow {
    pub(super) fn new(entry: &ToolEntry) -> Result<Self, Mistake> {
        let returns = entry.returns.iter().flatten().flat_map(|(object, paths)| {
            paths.all().iter().map(|path| (object.to_lowercase(), path.clone()))
        });
        let vouches = entry.vouches.as_ref().map(by_kind).transpose();
        Ok(Self {
            trusted: entry.trusted.unwrap_or(false),
            secret: entry.secret.unwrap_or(false),
            public: entry.public.unwrap_or(false),
            grants_access: entry.grants_access.unwrap_or(false),
            spends: entry.spends.clone(),
            opens_sites: false,
            topics: entry.topics.iter().flatten().map(|word| word.to_lowercase()).collect(),
            vouches: vouches.map_err(|mistake| mistake.under(&["vouches"]))?.unwrap_or_default(),
            returns: returns.collect(),
        })
    }
}

impl Destinations {
    fn new(patterns: &Patterns, side: Side, folders: &Folders) -> Result<Self, Mistake> {
        let lists = patterns.iter().map(|(name, patterns)| {
            let at = |mistake: Mistake| mistake.under(&[name]);
            let kind = Kind::named(name).map_err(at)?;
            // Names are compared in their canonical form, so their patterns must be in it too.
            let canonical = |pattern: &String| match Destination::parse(&kind, pattern) {
                Some(destination) if matches!(kind, Kind::Other(_)) => destination.value,
                _ if kind.family() == "url" => pattern.replacen("http://", "https://", 1),
                _ => pattern.clone(),
            };
            let patterns: Vec<_> = patterns.iter().map(canonical).collect();
            List::new(&patterns, &kind, side, folders).map(|list| (kind, list)).map_err(at)
        });
        lists.collect::<Result<_, _>>().map(Self)
    }

    pub fn has_kind(&self, name: &str) -> bool {
        self.0.iter().any(|(kind, _)| kind.family() == name)
    }

    pub fn covers(&self, destination: &Destination) -> bool {
        let (url, value) = (destination.url(), &destination.value);
        self.0.iter().filter(|(kind, _)| kind.family() == destination.kind).any(|(_, list)| {
            list.texts.iter().any(|pattern| pattern.matches(value))
                || list.paths.iter().any(|pattern| pattern.matches(value.as_ref()))
                || list
                    .urls
                    .iter()
                    .any(|pattern| url.as_ref().is_some_and(|url| pattern.matches(url)))
        })
    }
}

impl Paths {
    fn all(&self) -> &[String] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }
}

fn by_kind(fields: &Fields) -> Result<Vec<(Kind, String)>, Mistake> {
    let mut all = Vec::new();
    for (name, paths) in fields {
        let kind = Kind::named(name).map_err(|mistake| mistake.under(&[name]))?;
        all.extend(paths.all().iter().map(|path| (kind.clone(), path.clone())));
    }
    Ok(all)
}
