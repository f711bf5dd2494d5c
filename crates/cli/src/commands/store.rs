//! `parchin store`: going on after the store is lost or replaced.

use anyhow::Result;
use parchin::Store;
use serde_json::json;

use crate::output::Format;
use crate::setup::operator;

const NEXT: &str = "Run `parchin policy apply` in each project, disable again what must stay off, and \
                    restart `parchin serve` and your agents.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start an empty store, with no policies, kill switches, tokens or spending
    New,
    /// Go on with the store that is there now, such as a backup that you have restored
    Accept,
}

pub fn run(Args { action, format }: Args) -> Result<()> {
    match action {
        Action::New => {
            let remains = Store::start_new(&operator())?;
            let kept =
                remains.as_ref().map(|it| format!(" The old files are in {}.", it.display()));
            format.print(&json!({"remains": remains}), || {
                format!(
                    "Started an empty store.{}\nThe built-in policy is in force, and nothing is \
                     disabled. {NEXT}",
                    kept.unwrap_or_default()
                )
            })
        }
        Action::Accept => {
            let head = Store::accept(&operator())?.head()?;
            format.print(&json!({"head": head.to_string()}), || {
                format!(
                    "Accepted the store, whose log now ends at record {}.\nWhat it lacks no longer \
                     holds, so check `parchin token list` for tokens that you had revoked. {NEXT}",
                    head.seq
                )
            })
        }
    }
}
