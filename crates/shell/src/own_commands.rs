//! Who may run each of parchin's own commands.
//!
//! Two checks go by this list: the hook, when it reads an agent's command line, and the `parchin`
//! program, when it finds that an agent started it.

/// Who may run a command, from the most open to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    /// It needs none of parchin's state, so an agent can run it in the sandbox.
    Anyone,
    /// It reports on parchin's state. The sandbox hides that, so an agent has to ask to run it outside.
    AgentIfApproved,
    /// It starts programs, sends requests or speaks for the host. A host or a test harness may start
    /// it in an agent's environment, but the agent's own shell may not.
    Host,
    /// It can loosen the guard, so only the user may run it.
    User,
}

/// Each command, and each action or option after one that has an audience of its own.
const COMMANDS: &[(Audience, &str)] = &[
    (Audience::Anyone, "completions, man, openapi, scan, policy check, policy schema, policy test"),
    (
        Audience::AgentIfApproved,
        "approvals, cost, cost estimate, doctor, log, log export, log receipt, log verify, \
         policy history, policy replay, report",
    ),
    (
        Audience::Host,
        "cache, cache lifetimes, cache probe, check, demo, eval, eval attacks, eval layers, \
         eval run, exec, hook, mcp, notify, proxy, run, trace",
    ),
    (
        Audience::User,
        "approvals --watch, approve, batch, console, disable, enable, grants, init, install, \
         log prune, login, logout, pins, policy, reject, serve, session, store, token, undo, \
         uninstall",
    ),
];

impl Audience {
    /// That of `command`, or of its `action`, if the list has an entry for exactly that.
    pub fn listed(command: &str, action: Option<&str>) -> Option<Self> {
        let is_entry = |entry: &str| entry.split(' ').eq([command].into_iter().chain(action));
        COMMANDS.iter().find(|(_, entries)| entries.split(", ").any(is_entry)).map(|it| it.0)
    }

    /// That of `parchin COMMAND ARGUMENTS`. What is not listed is for the user. Options can come
    /// before an action, so an action in any later place can make the audience narrower.
    pub fn of(command: &str, arguments: &[&str]) -> Self {
        let of_action = |word: &&str| Self::listed(command, Some(word));
        let first = arguments.first().and_then(of_action).or_else(|| Self::listed(command, None));
        arguments.iter().filter_map(of_action).fold(first.unwrap_or(Self::User), Self::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_counts_wherever_it_stands() {
        for (line, audience) in [
            ("policy check parchin.toml", Audience::Anyone),
            ("policy history", Audience::AgentIfApproved),
            ("policy apply check", Audience::User),
            ("log --json", Audience::AgentIfApproved),
            ("log --json prune", Audience::User),
            ("approvals --json --watch", Audience::User),
            ("cache --json probe", Audience::Host),
            ("hook codex", Audience::Host),
            ("unheard-of", Audience::User),
        ] {
            let words: Vec<_> = line.split(' ').collect();
            assert_eq!(Audience::of(words[0], &words[1..]), audience, "{line}");
        }
    }
}
