//! Entries that spell a tool's name as a client does, or in another letter case.

use super::coding::built_in_tools;
use super::error::Mistake;
use super::merge::Entries;
use super::{SHELL, Server};
use crate::tool_name::{dotted, folded, split_mcp};

/// `written`, with each entry under the policy's own name for its tool. Of two entries for one tool
/// only one can have that name, so the other is noted in `dead`.
pub(super) fn respell(
    mut written: Entries,
    packed: &Entries,
    servers: &[Server],
    dead: &mut Vec<Mistake>,
) -> Entries {
    let prefixes = written.keys().filter_map(|name| Some(name.split_once('.')?.0.to_owned()));
    let servers: Vec<_> = servers.iter().filter(|it| it.prefix).map(|it| it.name.clone()).collect();
    let prefixes: std::collections::BTreeSet<_> = prefixes.collect();
    let packed_names: Vec<_> = packed.keys().map(|name| (folded(name), name)).collect();
    for given in written.keys().cloned().collect::<Vec<_>>() {
        let mut name = given.trim().to_owned();
        let with_dot = dotted(&name);
        let (server, own) = with_dot.split_once('.').unwrap_or_default();
        let alike = || servers.iter().find(|it| folded(it) == folded(server));
        let known = servers.iter().find(|it| *it == server).or_else(alike);
        let is_a_server = split_mcp(&name).is_some() || prefixes.contains(server);
        if let Some((server, own)) = known.map(|server| (server, own)) {
            // In `fs.a__b`, the tool's own name has the underscores.
            let is_dotted = |(start, _): &(&str, &str)| !start.contains("__");
            let own = name.split_once('.').filter(is_dotted).map_or(own, |(_, own)| own);
            name = format!("{server}.{own}");
        } else if is_a_server && !server.is_empty() && !server.contains('*') && !name.contains('.')
        {
            name = with_dot;
        }
        // An entry with a bare name and an effect may declare a tool of the user's own.
        let only_adjusts = written[&given].effect.is_none() && name != SHELL;
        if (only_adjusts || name.contains('.')) && !packed.contains_key(&name) {
            let wanted = folded(&name);
            let in_pack = packed_names.iter().find(|(it, _)| *it == wanted).map(|(_, it)| *it);
            let built_in = || built_in_tools().keys().find(|it| folded(it) == wanted);
            name = in_pack.or_else(|| only_adjusts.then(built_in)?).cloned().unwrap_or(name);
        }
        if name == given {
            continue;
        } else if written.contains_key(&name) {
            let cause = format!("`{given}` and `{name}` are the same tool");
            let fix = format!("move these keys to [tools.\"{name}\"]");
            dead.push(Mistake::new(cause, fix).under(&["tools", &given]));
        } else if let Some(mut entry) = written.remove(&given) {
            entry.written_as = Some(given);
            written.insert(name, entry);
        }
    }
    written
}
