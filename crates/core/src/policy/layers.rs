//! Finding all the entries that cover a tool, and making one declaration of them.
//!
//! Wildcards can overlap in more ways than could be listed, so the declaration for an unusual set of
//! them is made when a call first needs it.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::file::{ArgEntry, ToolEntry, Written};
use super::merge::Entries;
use super::{Folders, Tool, request_in};
use crate::Wildcard;
use crate::tool_name::{dotted, dotted_pattern, folded};

/// A tool that would need one more declaration than this to be made is denied.
const MAX_MADE_LATER: usize = 1_024;

/// The entries of a policy and of its packs.
#[derive(Debug, Default)]
pub(super) struct Layers {
    /// The wildcards, widest first, and then the names.
    layers: Vec<Layer>,
    wildcard_count: usize,
    by_folded_name: HashMap<String, Vec<usize>>,
    /// The declarations of the wildcards, widest first.
    pub listed: Vec<Tool>,
    listed_at: HashMap<Vec<Match>, usize>,
    /// What declares a tool that no entry does.
    fallback: Option<ToolEntry>,
    made_later: OnceLock<Box<Made>>,
}

#[derive(Debug)]
struct Layer {
    name: String,
    entry: ToolEntry,
    is_packs: bool,
    /// The names that it declares.
    spellings: Vec<Wildcard>,
    /// The folded names that it restricts.
    folded: Wildcard,
}

/// A layer that covers a tool. One that spells the name otherwise only restricts it, or else any
/// tool could pass for a trusted one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Match {
    layer: usize,
    declares: bool,
}

/// A list that only grows, so that it can lend its declarations for as long as the policy lives.
#[derive(Debug)]
struct Made {
    of: Vec<Match>,
    tool: Option<Tool>,
    next: OnceLock<Box<Self>>,
}

impl Layers {
    /// `adjusting` are the entries that adjust a coding agent's built-in tools, and declare nothing.
    pub fn new(written: &Entries, packed: &Entries, adjusting: &Entries) -> Self {
        let layer = |name: &String, entry: &ToolEntry, is_packs, declares: bool| {
            let spellings = [Some(name.clone()), entry.written_as.clone(), with_dot(name)];
            let spellings = spellings.into_iter().flatten().filter(|_| declares);
            Layer {
                name: name.clone(),
                entry: entry.clone(),
                is_packs,
                spellings: spellings.map(Wildcard::new).collect(),
                folded: Wildcard::new(folded(&dotted_pattern(name))),
            }
        };
        let mut layers: Vec<_> = written.iter().map(|(n, it)| layer(n, it, false, true)).collect();
        layers.extend(adjusting.iter().map(|(name, it)| layer(name, it, false, false)));
        // Of two wildcards of one length, the first in the alphabet wins.
        layers.reverse();
        layers.extend(packed.iter().map(|(name, it)| layer(name, it, true, name.contains('*'))));
        layers.sort_by_key(|it| if it.name.contains('*') { it.name.len() } else { usize::MAX });
        let wildcard_count = layers.partition_point(|it| it.name.contains('*'));
        let mut by_folded_name = HashMap::<_, Vec<_>>::new();
        for (at, layer) in layers.iter().enumerate().skip(wildcard_count) {
            by_folded_name.entry(folded(&layer.name)).or_default().push(at);
        }
        let mut all = Self { layers, wildcard_count, by_folded_name, ..Self::default() };
        // A pack's wildcard is adjusted like the pack's tools.
        for at in 0..wildcard_count {
            if let Layer { name, entry, is_packs: true, .. } = &all.layers[at] {
                all.layers[at].entry = all.over_pack(name, entry, None);
            }
        }
        all
    }

    /// The whole entry for a tool that the policy names and no pack declares.
    pub fn under_name(&self, name: &str, own: &ToolEntry) -> ToolEntry {
        if own.inherit == Some(false) {
            return own.clone();
        }
        let mut matches = self.matches(name);
        matches.retain(|it| self.layers[it.layer].name != name);
        let wider = self.combine(&matches, ToolEntry::default()).1;
        match own.effect {
            Some(_) => own.within(&wider),
            None => own.over(&wider.for_several()),
        }
    }

    /// The whole entry for a pack's tool: first the pack's, then the wildcards, then the policy's `own`.
    pub fn over_pack(&self, name: &str, pack: &ToolEntry, own: Option<&ToolEntry>) -> ToolEntry {
        let mut entry = pack.clone();
        for (layer, declares) in self.around(name, own) {
            entry = match declares {
                // A pack has been reviewed, and `"*"` is written for the tools that have not.
                _ if layer.name == "*" => {
                    entry.over(&for_each_path(&layer.entry.argument_rules(), pack))
                }
                true => for_each_path(&layer.entry, pack).over(&entry),
                false => entry.tightened_by(&for_each_path(&layer.entry, pack)),
            };
        }
        own.map_or_else(|| entry.clone(), |own| for_each_path(own, pack).over(&entry))
    }

    /// As [`Layers::over_pack`], for a coding agent's built-in tool, which only its own entry can loosen.
    pub fn over_built_in(
        &self,
        name: &str,
        pack: &ToolEntry,
        own: Option<&ToolEntry>,
    ) -> ToolEntry {
        let mut entry = pack.clone();
        for (layer, _) in self.around(name, own) {
            entry = match layer.name.as_str() {
                "*" => entry.over(&layer.entry.argument_rules()),
                _ => entry.tightened_by(&layer.entry),
            };
        }
        match own {
            Some(own) if own.effect.is_some() => own.within(&entry),
            Some(own) => own.over(&entry),
            None => entry,
        }
    }

    /// Each wildcard that declares tools, with all that it takes from wider ones, and as it was written.
    pub fn declaring(&self) -> Vec<(String, ToolEntry, ToolEntry)> {
        let wildcards = &self.layers[..self.wildcard_count];
        let is_replaced =
            |at: usize| wildcards[at + 1..].iter().any(|it| it.name == wildcards[at].name);
        let declaring = (0..wildcards.len()).filter(|at| wildcards[*at].entry.effect.is_some());
        let whole = |at: usize| {
            let (Layer { name, entry, .. }, mut matches) =
                (&wildcards[at], self.matches(&wildcards[at].name));
            matches.retain(|it| it.layer <= at);
            (name.clone(), self.combine(&matches, ToolEntry::default()).1, entry.clone())
        };
        declaring.filter(|at| !is_replaced(*at)).map(whole).collect()
    }

    /// Keeps the declaration of one of [`Layers::declaring`].
    pub fn list(&mut self, tool: Tool) {
        let matches = self.matches(&tool.name);
        if matches.last().is_some_and(|it| self.layers[it.layer].name == tool.name) {
            self.listed_at.insert(matches, self.listed.len());
        }
        self.listed.push(tool);
    }

    /// Declares every tool that no entry does. Its arguments are judged only by the entries' rules.
    pub fn fall_back_on(&mut self, entry: ToolEntry) {
        (self.fallback, self.made_later) = (Some(entry), OnceLock::new());
    }

    /// The declaration of a tool that has none under its own name.
    pub fn tool(&self, name: &str, folders: &Folders) -> Option<&Tool> {
        let matches = self.matches(name);
        if let Some(at) = self.listed_at.get(&matches) {
            return self.listed.get(*at);
        }
        let is_declared = |it: &Match| it.declares && self.layers[it.layer].entry.effect.is_some();
        let implies_kinds = matches.iter().any(is_declared);
        let start = if implies_kinds { ToolEntry::default() } else { self.fallback.clone()? };
        let make = || {
            let (name, entry) = self.combine(&matches, start.clone());
            let tool = Tool::new(name, &entry, folders).ok().map(|it| Tool { implies_kinds, ..it });
            Box::new(Made { of: matches.clone(), tool, next: OnceLock::new() })
        };
        let mut place = &self.made_later;
        for _ in 0..MAX_MADE_LATER {
            let made = place.get_or_init(make);
            if made.of == matches {
                return made.tool.as_ref();
            }
            place = &made.next;
        }
        None
    }

    /// The layers that cover `name`, the widest first.
    fn matches(&self, name: &str) -> Vec<Match> {
        let folded_name = folded(name);
        let request = request_in(name);
        let named = |name: &str| self.by_folded_name.get(name).into_iter().flatten().copied();
        let for_any_server = request.filter(|request| *request != name).map(folded);
        let for_any_server = for_any_server.iter().flat_map(|request| named(request));
        let wildcards = 0..if request.is_some() { 0 } else { self.wildcard_count };
        let covering = wildcards.chain(named(&folded_name)).filter_map(|layer| {
            let Layer { spellings, folded, .. } = &self.layers[layer];
            let declares = spellings.iter().any(|it| it.matches(name));
            (declares || folded.matches(&folded_name)).then_some(Match { layer, declares })
        });
        for_any_server.map(|layer| Match { layer, declares: true }).chain(covering).collect()
    }

    /// The policy's other entries that cover a pack's tool, unless its `own` does without them.
    fn around(&self, name: &str, own: Option<&ToolEntry>) -> Vec<(&Layer, bool)> {
        let inherits = own.is_none_or(|own| own.inherit != Some(false));
        let layers = self.matches(name).into_iter().map(|it| (&self.layers[it.layer], it.declares));
        let is_other = |layer: &Layer| layer.name.contains('*') || layer.name != name;
        layers.filter(|(layer, _)| inherits && !layer.is_packs && is_other(layer)).collect()
    }

    /// One entry made of `matches`, and the name of the last that declares the tool.
    fn combine(&self, matches: &[Match], mut entry: ToolEntry) -> (&str, ToolEntry) {
        let mut name = "*";
        for Match { layer, .. } in matches.iter().filter(|it| it.declares) {
            let layer = &self.layers[*layer];
            if layer.entry.effect.is_none() {
                entry = entry.tightened_by(&layer.entry);
                continue;
            }
            name = &layer.name;
            entry = match layer.entry.inherit {
                Some(false) => layer.entry.clone(),
                _ => layer.entry.within(&entry),
            };
        }
        for Match { layer, .. } in matches.iter().filter(|it| !it.declares) {
            entry = entry.tightened_by(&self.layers[*layer].entry);
        }
        (name, entry)
    }
}

impl ToolEntry {
    /// This entry, as one whose rules were not written for the very tool that takes them.
    fn for_several(mut self) -> Self {
        self.args.values_mut().for_each(|arg| arg.written = arg.written.min(Written::ForSeveral));
        self
    }
}

/// `db.drop` for `db__drop`.
fn with_dot(name: &str) -> Option<String> {
    Some(dotted(name)).filter(|it| !name.contains('.') && it.contains('.'))
}

/// `written`, with its lists for `path` also on a tool that calls its paths something else.
fn for_each_path(written: &ToolEntry, pack: &ToolEntry) -> ToolEntry {
    let mut entry = written.clone();
    let stray = ["path", "paths"].into_iter().filter(|name| !pack.args.contains_key(*name));
    for (stray, rule) in stray.filter_map(|name| Some((name, written.args.get(name)?))) {
        for (name, arg) in pack.args.iter().filter(|(_, arg)| arg.kind.as_deref() == Some("path")) {
            // This must only narrow, so an `allow` list that the pack has stays.
            let allow = rule.allow.clone().filter(|_| arg.allow.is_none());
            let lists = ArgEntry { allow, deny: rule.deny.clone(), ..ArgEntry::default() };
            let own = entry.args.entry(name.clone()).or_default();
            *own = own.over(&lists);
            if let Some(carried) = entry.args.get_mut(stray)
                && (rule.allow.is_some() || rule.deny.is_some())
            {
                carried.written = Written::InPack;
            }
        }
    }
    entry
}
