//! What most commands need first: the store, the policy in force, and who is asking.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use parchin::{Guard, Origin, Source, Store};
use parchin_core::visible;
use parchin_hosts::{HOSTS, Host};

// The `--policy` option.
#[derive(clap::Args)]
pub struct PolicyOption {
    /// Use this policy file as it stands, in place of the one applied for the project
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

impl PolicyOption {
    /// The policy in force in the working folder. Says so if a file there is not it.
    pub fn source(&self, store: &Store) -> Result<Source> {
        let folder = std::env::current_dir()?;
        let source = Source::find(store, self.policy.as_deref(), &folder)?;
        if let Some(draft) = source.unapplied_draft(&folder) {
            let (state, in_force) = match source.origin {
                Origin::Applied => ("has changed since it was applied", "applied version"),
                Origin::Named | Origin::BuiltIn => ("has not been applied", "built-in policy"),
            };
            eprintln!(
                "parchin: {} {state}, so the {in_force} is in force. Read it, then run `parchin \
                 policy apply`.",
                visible::line(&draft.to_string_lossy())
            );
        }
        report_dead_rules(&source);
        Ok(source)
    }

    /// A guard on the user's store, with the policy in force.
    pub fn guard(&self) -> Result<Guard> {
        let store = Store::open_default()?;
        let source = self.source(&store)?;
        Ok(Guard::new(store, &source)?)
    }
}

/// Tells the person of the rules in an applied policy that can match nothing.
pub fn report_dead_rules(source: &Source) {
    let rules = source.dead_rules();
    if !rules.is_empty() {
        let rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
        eprintln!(
            "parchin: the applied policy has rules that cannot hold as written. Correct them, then run \
             `parchin policy apply`.\n{}",
            rules.join("\n")
        );
    }
}

/// Reads an argument that names one of the hosts for which `is_offered` holds.
pub fn host_parser(is_offered: fn(&Host) -> bool) -> impl TypedValueParser<Value = &'static Host> {
    let value = |host: &&Host| PossibleValue::new(host.id).aliases(host.aliases);
    let offered = HOSTS.iter().filter(|host| is_offered(host)).map(value);
    PossibleValuesParser::new(offered).try_map(move |name| {
        HOSTS.iter().copied().find(|host| value(host).matches(&name, false)).ok_or("no such client")
    })
}

/// The person at the terminal, as the log names them.
pub fn operator() -> String {
    let name =
        ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    name.unwrap_or_else(|| "operator".into())
}

/// The session that the host has named for this process.
pub fn named_session() -> Option<String> {
    std::env::var("PARCHIN_SESSION").ok().filter(|session| !session.is_empty())
}

/// A new session id that starts with `door`.
pub fn new_session(door: &str) -> Result<String> {
    Ok(format!("{door}-{:012x}", getrandom::u64().map_err(parchin::Error::from)? >> 16))
}
