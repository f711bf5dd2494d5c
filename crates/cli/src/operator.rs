//! Keeping operator commands, such as `approve`, from an agent.
//!
//! The hook refuses them in a shell command that it can read, and the sandbox hides the store. This
//! is for the rest: a script that a person let out of the sandbox, or an agent that `parchin run`
//! started. It stops an agent that tries the obvious. One that runs unconfined under the user's
//! account can still write to the store itself.

use anyhow::{Result, ensure};
use clap::ArgMatches;
use parchin::agent::is_under_agent;
use parchin_shell::Audience;

/// Fails if the command in `line` is the operator's, and an agent started this process.
pub fn refuse_from_agent(line: &ArgMatches) -> Result<()> {
    let Some((command, own)) = line.subcommand() else { return Ok(()) };
    let is_watching = command == "approvals" && own.get_flag("watch");
    let action = if is_watching { Some("--watch") } else { own.subcommand_name() };
    let is_open = Audience::of(command, action.as_slice()) != Audience::User;
    ensure!(
        is_open || !is_under_agent(),
        "`parchin {}` is for the user, and an agent started this process. Ask the user to \
         run it in their own terminal",
        [command].into_iter().chain(action).collect::<Vec<_>>().join(" ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// The actions of a command that is for the user are for the user too, unless they are listed.
    #[test]
    fn every_command_has_an_audience() {
        let fix = "add it to crates/shell/src/own_commands.rs";
        let mut parchin = crate::Cli::command();
        parchin.build();
        for command in parchin.get_subcommands().filter(|it| it.get_name() != "help") {
            let name = command.get_name();
            let audience = Audience::listed(name, None);
            assert!(audience.is_some(), "`{name}` has no audience; {fix}");
            let actions = command.get_subcommands().map(clap::Command::get_name);
            for action in actions.filter(|it| *it != "help" && audience != Some(Audience::User)) {
                let audience = Audience::listed(name, Some(action));
                assert!(audience.is_some(), "`{name} {action}` has no audience; {fix}");
            }
        }
    }
}
