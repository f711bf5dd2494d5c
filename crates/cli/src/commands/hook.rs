//! `parchin hook`: one event from a coding agent, on standard input.

use std::io::{self, Write};

use parchin_core::visible;
use parchin_hosts::{Host, hook};

use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    /// The agent that sends the event
    #[arg(value_parser = setup::host_parser(|host| host.hooks.is_some()))]
    agent: &'static Host,
    #[command(flatten)]
    policy: PolicyOption,
}

pub fn run(Args { agent, policy }: Args) -> ! {
    let printed = hook::run(agent, policy.policy, setup::named_session()).and_then(|reply| {
        reply.iter().try_for_each(crate::output::json_line)?;
        Ok(io::stdout().flush()?)
    });
    if let Err(error) = &printed {
        let cause = parchin_text::secrets::redact(&format!("{error:#}")).into_owned();
        // A host may take the status 2 for a block only if there is a message.
        let cause = visible::line(&cause);
        let _ = writeln!(io::stderr(), "parchin could not judge this, so it is blocked: {cause}");
    }
    // An orderly exit has the allocator hand back its pages one by one, a tenth of a hook's time.
    signal_hook::low_level::exit(if printed.is_ok() { 0 } else { 2 })
}
