//! Making the declarations of a policy from its entries and those of its packs.

use std::collections::{BTreeMap, HashMap};

use super::coding::built_in_tools;
use super::error::Mistake;
use super::file::{Effect, ToolEntry, Written};
use super::layers::Layers;
use super::{Folders, PAGER, SHELL, Tool};
use crate::Wildcard;
use crate::tool_name::folded;

pub(super) type Entries = BTreeMap<String, ToolEntry>;

/// All that a policy declares.
pub(super) struct Declarations {
    pub named: HashMap<String, Tool>,
    pub layers: Layers,
    /// The policy's changes to a coding agent's built-in tools, which declare nothing at any other door.
    pub adjusted: Vec<Tool>,
    /// The wildcards that have no effect of their own, each as if it declared a read.
    pub restricting: Vec<Tool>,
}

/// Notes which rules the user wrote for one tool, and which for several.
pub(super) fn mark_written(written: &mut Entries) {
    for (name, entry) in written {
        let written = if name.contains('*') { Written::ForSeveral } else { Written::ForThisTool };
        if let Some(amount) = &entry.spends {
            entry.args.entry(amount.clone()).or_default();
        }
        entry.args.values_mut().for_each(|arg| arg.written = written);
    }
}

/// `absent` has the tools of the policy's servers that this process does not start.
pub(super) fn merge(
    mut written: Entries,
    [packed, absent]: [&Entries; 2],
    folders: &Folders,
    dead: &mut Vec<Mistake>,
) -> Result<Declarations, Mistake> {
    let adjusts_built_in = |name: &String, entry: &mut ToolEntry| {
        entry.effect.is_none() && !packed.contains_key(name) && built_in_tools().contains_key(name)
    };
    let adjusting: Entries = written.extract_if(.., adjusts_built_in).collect();
    let mut layers = Layers::new(&written, packed, &adjusting);
    // A policy that is already applied must load, even if an entry cannot take what a wider one gives it.
    let mut declare = |name: &str, whole: &ToolEntry, alone: &ToolEntry| {
        let tool = Tool::new(name, whole, folders).or_else(|mistake| {
            let Ok(tool) = Tool::new(name, alone, folders) else { return Err(mistake) };
            dead.push(mistake.when_inherited().under(&["tools", name]));
            Ok(tool)
        });
        tool.map_err(|mistake| mistake.under(&["tools", name]))
    };

    let (mut named, mut adjusted, mut restricting) = (HashMap::new(), Vec::new(), Vec::new());
    for (name, pack) in packed.iter().filter(|(name, _)| !name.contains('*')) {
        let own = written.get(name);
        let mut whole = layers.over_pack(name, pack, own);
        // A page shows only what an allowed call has returned.
        if name == PAGER {
            whole.args.retain(|_, arg| arg.written == Written::ForThisTool);
        }
        let alone = own.map_or_else(|| pack.clone(), |own| own.over(pack));
        named.insert(name.clone(), declare(name, &whole, &alone)?);
    }
    for (name, own) in &adjusting {
        let pack = &built_in_tools()[name];
        adjusted.push(declare(
            name,
            &layers.over_built_in(name, pack, Some(own)),
            &own.over(pack),
        )?);
    }
    for (name, own) in written.iter().filter(|(name, _)| !packed.contains_key(*name)) {
        if name.contains('*') {
            if own.effect.is_none() {
                restricting.extend(restricting_wildcard(
                    name,
                    own,
                    &written,
                    [packed, absent],
                    folders,
                )?);
            }
            continue;
        }
        let whole = match built_in_tools().get(name) {
            Some(pack) => layers.under_name(name, &layers.over_built_in(name, pack, Some(own))),
            // Its name switches the gateway's shell on, which a size alone must not do.
            None if name == SHELL && own.effect.is_none() => own.clone(),
            None => layers.under_name(name, own),
        };
        if whole.effect.is_none() && absent.contains_key(name) {
            continue;
        } else if let Some(meant) =
            packed.keys().find(|it| whole.effect.is_none() && is_near(it, name, 2))
        {
            let mistake = Mistake::new(
                format!("no pack declares `{name}`"),
                format!("did you mean `{meant}`?"),
            );
            return Err(mistake.under(&["tools", name]));
        }
        named.insert(name.clone(), declare(name, &whole, own)?);
    }
    for (name, whole, alone) in layers.declaring() {
        layers.list(declare(&name, &whole, &alone)?);
    }
    Ok(Declarations { named, layers, adjusted, restricting })
}

/// Checks a wildcard with no effect. It adjusts the packs' tools, restricts others, and declares none.
fn restricting_wildcard(
    name: &str,
    entry: &ToolEntry,
    written: &Entries,
    packs: [&Entries; 2],
    folders: &Folders,
) -> Result<Option<Tool>, Mistake> {
    let names = Wildcard::new(name);
    let read = ToolEntry { effect: Some(Effect::Read), ..ToolEntry::default() };
    let tool = Tool::new(name, &read.tightened_by(entry), folders);
    if name != "*" && packs.into_iter().flat_map(Entries::keys).any(|it| names.matches(it)) {
        return Ok(tool.ok());
    }
    let names = Wildcard::new(folded(name));
    let declared = written.iter().filter(|(_, it)| it.effect.is_some()).map(|(name, _)| name);
    let mut declared =
        declared.chain(packs.into_iter().chain([built_in_tools()]).flat_map(Entries::keys));
    let restricts = declared.any(|it| names.overlaps(&Wildcard::new(folded(it))));
    let tool = if restricts && !entry.loosens() { tool } else { Tool::new(name, entry, folders) };
    tool.map(Some).map_err(|mistake| mistake.under(&["tools", name]))
}

/// Whether `given` is at most so many slips of the hand away from `known`.
pub(crate) fn is_near(known: &str, given: &str, slips: usize) -> bool {
    known.len().abs_diff(given.len()) <= 4 * slips
        && strsim::damerau_levenshtein(known, given) <= slips
}
