//! Rules that can match nothing. Such a rule restricts nothing, and nobody would notice.
//!
//! A new policy is refused for one. A policy that is already applied loads, and has them reported.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::coding::built_in_tools;
use super::error::{Mistake, suggest};
use super::file::{PolicyFile, Written};
use super::merge::{Entries, is_near};
use super::{ArgRule, Kind, Policy, REQUESTS, Server, Tool, WEB_SEARCH, is_same_name};
use crate::Wildcard;
use crate::tool_name::{ToolPattern, dotted_pattern, folded};

/// By pack and tool, the names of the arguments, with spaces between.
static ARGUMENTS: LazyLock<BTreeMap<String, BTreeMap<String, String>>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../packs/arguments.toml")).expect("bundled packs are tested")
});

/// The patterns and names in `file` that have a control character.
pub(super) fn control_characters(file: &PolicyFile, dead: &mut Vec<Mistake>) {
    let mut check = |key: &[&str], patterns: &[String]| {
        // `*\n*` forbids that very character, and can mean nothing else.
        let is_meant = |pattern: &str| {
            let forbids = key.first() == Some(&"tools") && key.last() == Some(&"deny");
            forbids && ["*\t*", "*\n*", "*\r*", "*\0*"].contains(&pattern)
        };
        // After `(?x)`, a regular expression may be laid out on several lines.
        let is_layout = |pattern: &str, c: char| {
            let flags = pattern.trim_start().strip_prefix("(?").and_then(|it| it.split_once(')'));
            let is_free = flags.is_some_and(|(it, _)| it.contains('x') && it.len() <= 6);
            key.last() == Some(&"pattern") && is_free && c.is_ascii_whitespace()
        };
        for pattern in patterns.iter().filter(|pattern| !is_meant(pattern)) {
            if let Some(c) = pattern.chars().find(|c| c.is_control() && !is_layout(pattern, *c)) {
                let cause = format!("this has the control character U+{:04X}", u32::from(c));
                let fix = r"in double quotes, `\b`, `\n` and `\t` each stand for one; use single quotes, as in '\bword\b'";
                dead.push(Mistake::new(cause, fix).under(key));
            }
        }
    };
    for (index, entry) in file.deny.iter().enumerate() {
        let index = index.to_string();
        check(&["deny", &index, "pattern"], std::slice::from_ref(&entry.pattern));
        check(&["deny", &index, "tools"], entry.tools.as_deref().unwrap_or_default());
    }
    for (name, entry) in &file.tools {
        check(&["tools", name], std::slice::from_ref(name));
        for (arg, rule) in &entry.args {
            for (key, list) in [("allow", &rule.allow), ("deny", &rule.deny)] {
                check(&["tools", name, "args", arg, key], list.as_deref().unwrap_or_default());
            }
        }
    }
    for (table, lists) in [("allow", &file.allow), ("public", &file.public)] {
        lists.iter().for_each(|(kind, patterns)| check(&[table, kind], patterns));
    }
    check(&["session", "scopes"], file.session.scopes.as_deref().unwrap_or_default());
    check(&["coding", "write"], file.coding.write.as_deref().unwrap_or_default());
    check(&["sandbox", "read"], &file.sandbox.read);
    check(&["sandbox", "hide"], &file.sandbox.hide);
    check(&["sandbox", "reveal"], &file.sandbox.reveal);
    check(&["sandbox", "unprotect"], &file.sandbox.unprotect);
}

/// What the rules of a policy could match, in any process that uses it.
pub(super) struct Known<'a> {
    pub policy: &'a Policy,
    /// The policy's entries, under its own names.
    pub written: &'a Entries,
    /// The tools of its servers that this process does not start.
    pub absent: &'a Entries,
}

impl Known<'_> {
    /// The names in `[[deny]] tools` that cover no tool.
    pub fn check_deny(&self, lists: &[Option<Vec<String>>], dead: &mut Vec<Mistake>) {
        if lists.iter().all(Option::is_none) {
            return;
        }
        let names = self.names();
        let all: Vec<_> =
            names.iter().map(|name| Wildcard::new(folded(&dotted_pattern(name)))).collect();
        for (index, list) in
            lists.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            let mut note = |cause: String, fix: String| {
                dead.push(Mistake::new(cause, fix).under(&["deny", &index.to_string(), "tools"]));
            };
            if list.is_empty() {
                let fix = "name its tools, or remove `tools` to have it hold for all";
                note("this rule is for no tool".into(), fix.into());
            }
            for given in list {
                let pattern = ToolPattern::new(given);
                if !all.iter().any(|declared| pattern.overlaps(declared)) {
                    let cause =
                        format!("`{given}` matches no tool, so the rule does not hold there");
                    let fix = "correct the name, or declare the tool under [tools]";
                    note(cause, did_you_mean(given, &names).unwrap_or(fix.into()));
                }
            }
        }
    }

    /// The entries whose names, arguments or patterns miss.
    pub fn check_entries(&self, dead: &mut Vec<Mistake>) {
        for (name, entry) in self.written {
            let mut note = |mistake: Mistake| dead.push(mistake.under(&["tools", name]));
            self.check_name(name).into_iter().for_each(&mut note);
            let tools = self.declared_by(name);
            for given in entry.args.keys() {
                let mut rules = tools.iter().filter_map(|tool| tool.arg(given));
                let found = self.check_argument(name, given, &tools).or_else(|| {
                    // The tools under a wildcard may read it as different kinds.
                    let first = check_rule(rules.next()?, &entry.args[given])?;
                    rules.all(|it| check_rule(it, &entry.args[given]).is_some()).then_some(first)
                });
                found.into_iter().for_each(|mistake| note(mistake.under(&["args", given])));
            }
        }
    }

    /// The kinds in `[allow]` or `[public]` that no destination has, and the patterns that none can match.
    pub fn check_destinations(
        &self,
        table: &str,
        lists: &BTreeMap<String, Vec<String>>,
        dead: &mut Vec<Mistake>,
    ) {
        let flow = &self.policy.flow;
        let mut kinds = vec!["command", "email", "outside", "path", "tool", "url"];
        let audiences = flow.objects.values().flat_map(|object| &object.audience);
        kinds.extend(flow.own_kinds().iter().chain(audiences.map(|it| &it.0)).map(Kind::family));
        kinds.extend(flow.objects.keys().map(String::as_str));
        for (name, patterns) in lists {
            let Ok(kind) = Kind::named(name) else { continue };
            let found = match kinds.contains(&kind.family()) {
                true => patterns.iter().find_map(|pattern| check_pattern(pattern, &kind)),
                false => Some(Mistake::new(
                    format!("no tool has a destination of the kind `{name}`"),
                    suggest(name, &kinds),
                )),
            };
            dead.extend(found.map(|mistake| mistake.under(&[table, name])));
        }
    }

    /// The examples that would be denied only because their tool is misspelt.
    pub fn check_examples(&self, dead: &mut Vec<Mistake>) {
        for (index, example) in self.policy.examples.iter().enumerate() {
            let tool = &example.tool;
            if example.verdict != crate::Verdict::Deny
                || example.gate.as_deref() == Some("tool")
                || self.policy.tool(&self.policy.meant_by(tool)).is_some()
                || self.absent.contains_key(tool)
            {
                continue;
            }
            let mut declared = self.policy.tools().into_iter().map(|it| &it.name);
            if let Some(meant) = declared.find(|it| it.len() > 4 && is_near(it, tool, 1)) {
                let cause = format!("this example passes only because `{tool}` is not declared");
                let fix = format!("did you mean `{meant}`? If not, add `gate = \"tool\"`");
                dead.push(Mistake::new(cause, fix).under(&[
                    "examples",
                    &index.to_string(),
                    "tool",
                ]));
            }
        }
    }

    /// The name or wildcard of each tool that can be called.
    fn names(&self) -> Vec<String> {
        let policy = self.policy;
        let mut names: Vec<_> = policy.tools().into_iter().map(|it| it.name.clone()).collect();
        for request in REQUESTS.into_iter().filter(|it| policy.named.contains_key(*it)) {
            names.extend(policy.servers.iter().map(|server| server.policy_name(request)));
        }
        names.extend(self.absent.keys().chain(built_in_tools().keys()).cloned());
        names.extend([WEB_SEARCH, super::PAGER].map(String::from));
        names
    }

    /// The declarations that the entry `name` has gone into.
    fn declared_by(&self, name: &str) -> Vec<&Tool> {
        let policy = self.policy;
        let adjusted = policy.coding.adjusted.iter();
        if !name.contains('*') {
            return policy
                .named
                .get(name)
                .into_iter()
                .chain(adjusted.filter(|it| it.name == name))
                .collect();
        }
        let names = Wildcard::new(name);
        let all = policy.named.values().chain(&policy.layers.listed).chain(adjusted);
        all.filter(|it| it.name != super::PAGER && names.overlaps(&Wildcard::new(&it.name)))
            .collect()
    }

    fn check_name(&self, name: &str) -> Option<Mistake> {
        if dotted_pattern(name).ends_with(".*") && !name.contains('*') {
            let fix = format!("for all its tools, write [tools.\"{}\"]", dotted_pattern(name));
            return Some(Mistake::new(format!("`{name}` is a server, and not a tool"), fix));
        }
        let (server, tools, own) =
            self.policy.servers.iter().filter(|it| it.prefix).find_map(|it| {
                Some((it, pack_of(it)?, name.strip_prefix(&it.name)?.strip_prefix('.')?))
            })?;
        let is_unknown = !own.contains('*') && !tools.contains_key(own);
        let meant = tools.keys().find(|known| is_unknown && is_near(known, own, 1))?;
        Some(Mistake::new(
            format!("the server `{}` has no tool `{own}`", server.name),
            format!(
                "did you mean `{}`? If your version does have it, write \"{name}*\"",
                server.policy_name(meant)
            ),
        ))
    }

    fn check_argument(&self, name: &str, given: &str, tools: &[&Tool]) -> Option<Mistake> {
        let lacks = |tool: &Tool| {
            let rule =
                tool.arg(given).filter(|it| tool.check_schema && it.written != Written::InPack)?;
            let first = rule.name.split('.').next()?;
            let taken: Vec<_> = match self.arguments_of(&tool.name) {
                Some(names) => names.split_whitespace().map(String::from).collect(),
                // The pack's rules name some of its arguments.
                None => {
                    let packs = tool.args.iter().filter(|it| it.written == Written::InPack);
                    let mut packs =
                        packs.filter(|it| it.name.len() > 3 && !first.starts_with("path"));
                    vec![packs.find(|it| is_near(&it.name, given, 1))?.name.clone()]
                }
            };
            taken.iter().all(|it| !is_same_name(it, first)).then_some(taken)
        };
        // A wildcard may also be for a coding agent's tools, which are declared later.
        let names = Wildcard::new(folded(name));
        if !names.is_literal() && built_in_tools().keys().any(|it| names.matches(&folded(it))) {
            return None;
        }
        let mut taken: Vec<_> =
            tools.iter().map(|it| lacks(it)).collect::<Option<Vec<_>>>()?.concat();
        tools.first()?;
        taken.sort();
        taken.dedup();
        let advice = suggest(given, &taken.iter().map(String::as_str).collect::<Vec<_>>());
        Some(Mistake::new(
            format!("`{name}` has no argument `{given}`"),
            format!("{advice}. If your version does take it, add `check_schema = false`"),
        ))
    }

    /// The arguments of the tool `name`, if a pack lists them.
    fn arguments_of(&self, name: &str) -> Option<&'static str> {
        let of_server =
            self.policy.servers.iter().find_map(|server| {
                pack_of(server)?.get(name.strip_prefix(&server.policy_name(""))?)
            });
        let built_in = || built_in_tools().get(name).and_then(|_| ARGUMENTS["coding"].get(name));
        of_server.or_else(built_in).map(String::as_str)
    }
}

fn pack_of(server: &Server) -> Option<&'static BTreeMap<String, String>> {
    let pack = server.pack.as_ref()?.to_lowercase();
    ARGUMENTS.get(&pack)
}

/// Checks what `written` has given to `rule`.
fn check_rule(rule: &ArgRule, written: &super::file::ArgEntry) -> Option<Mistake> {
    if written.min_length.zip(written.max_length).is_some_and(|(least, most)| least > most) {
        return Some(Mistake::new("no value is both so long and so short", "lower `min_length`"));
    }
    let is_text = matches!(rule.kind, Kind::Text | Kind::Revision | Kind::Other(_));
    if let Some(pattern) = written.deny.iter().flatten().find(|it| is_text && it.trim() != *it) {
        let cause = format!(
            "`{pattern}` can match nothing, as a value is compared without the spaces around it"
        );
        return Some(
            Mistake::new(cause, "remove the space, or put `*` beside it").under(&["deny"]),
        );
    }
    [("allow", &written.allow), ("deny", &written.deny)].into_iter().find_map(|(key, list)| {
        let found = list.iter().flatten().find_map(|pattern| check_pattern(pattern, &rule.kind));
        found.map(|mistake| mistake.under(&[key]))
    })
}

fn check_pattern(pattern: &str, kind: &Kind) -> Option<Mistake> {
    let (why, fix) = match kind {
        Kind::Email if pattern.starts_with('@') || !pattern.contains(['@', '*']) => {
            let domain = pattern.trim_start_matches('@');
            ("it is not a whole address", format!("for a domain, write `*@{domain}`"))
        }
        Kind::Url | Kind::Uri | Kind::Host if !pattern.starts_with("file://") => {
            let (scheme, rest) = pattern.split_once("://").unwrap_or(("", pattern));
            let host = rest.split('/').next().unwrap_or_default();
            if scheme.contains('*') {
                ("a scheme takes no `*`", "leave the scheme out".into())
            } else if pattern.contains(['?', '#']) {
                ("a URL is compared without its query and fragment", "end it before those".into())
            } else if host.starts_with('.') {
                ("no host starts with a dot", format!("write `*{host}`"))
            } else if host.contains([' ', '@', '\\', '^', '$', '|', ','])
                || (host.is_empty() && scheme.is_empty())
            {
                ("it does not start with a host", "write `[scheme://]host[:port][/path]`".into())
            } else {
                return None;
            }
        }
        _ => return None,
    };
    Some(Mistake::new(format!("`{pattern}` can match nothing, as {why}"), fix))
}

fn did_you_mean(given: &str, names: &[String]) -> Option<String> {
    let wanted = folded(&given[..given.floor_char_boundary(128)]);
    let likeness = |name: &String| {
        let name = folded(name);
        let is_its_own = name.split_once('.').is_some_and(|(_, own)| own == wanted);
        strsim::jaro_winkler(&wanted, &name) + f64::from(is_its_own)
    };
    let nearest = names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) > 0.8)
        .then(|| format!("did you mean `{nearest}`? If not, declare the tool under [tools]"))
}
