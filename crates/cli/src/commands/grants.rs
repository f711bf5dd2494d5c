//! `parchin grants`: what approvals have allowed beyond one call.

use anyhow::Result;
use parchin::Store;
use parchin::store::{Grant, Scope};

use crate::output::{self, Format};
use crate::setup::operator;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the grants (the default)
    List,
    /// Take a grant back
    Withdraw {
        /// Its number, from `parchin grants`
        id: i64,
    },
}

pub fn run(Args { action, format }: Args) -> Result<()> {
    let store = Store::open_default()?;
    if let Some(Action::Withdraw { id }) = action {
        let grant = store.withdraw_grant(id, &operator())?;
        format.print(&grant, || format!("Withdrew the grant of {}.", grant.destination))
    } else {
        let grants = store.grants()?;
        let heading = ["ID", "GRANTS", "FOR", "BY", "SINCE"];
        format.print(&grants, || output::table(heading, grants.iter().map(row)))
    }
}

fn row(Grant { id, scope, holder, destination, author, at }: &Grant) -> [String; 5] {
    let holder = match scope {
        Scope::Session => format!("session {holder}"),
        Scope::Project => holder.clone(),
    };
    [id.to_string(), destination.to_string(), holder, author.clone(), output::time(*at)]
}
