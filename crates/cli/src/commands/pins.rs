//! `parchin pins`: reviewing tools whose definitions have changed.

use std::process::ExitCode;

use anyhow::Result;
use parchin::{PinChange, Store};
use parchin_core::visible;

use crate::output::Format;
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
    /// Accept a changed definition, so that its tool can be used again
    Accept {
        /// The change's id, from `parchin pins`
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

pub fn run(Args { action, format }: Args) -> Result<ExitCode> {
    let store = Store::open_default()?;
    if let Some(Action::Accept { ids }) = action {
        let accepted = ids.iter().map(|id| store.accept_pin(id, &operator()));
        let accepted = accepted.collect::<Result<Vec<_>, _>>()?;
        let tools: Vec<_> = accepted.iter().map(|change| visible::line(&change.tool)).collect();
        format
            .print(&accepted, || format!("Accepted the new definition of {}.", tools.join(", ")))?;
        return Ok(ExitCode::SUCCESS);
    }
    let changes = store.pin_changes()?;
    format.print(&changes, || match changes.is_empty() {
        true => "No tool has changed since it was pinned.".into(),
        false => changes.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    })?;
    Ok(if changes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(PinChange { id, project, tool, diff, .. }: &PinChange) -> String {
    let (tool, project) = (visible::line(tool), visible::line(project));
    format!("{tool} has changed, and is withheld in {project}\n{diff}parchin pins accept {id}")
}
