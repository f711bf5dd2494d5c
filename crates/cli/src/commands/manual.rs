//! `parchin completions` and `parchin man`, both made from the definition of the command line.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to print a script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for every command into this folder [default: print the main page]
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut definition: Command) -> Result<()> {
    // The generator panics when it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "parchin", &mut script);
    std::io::stdout().lock().write_all(&script)?;
    Ok(())
}

pub fn man(args: &ManArgs, definition: Command) -> Result<()> {
    match &args.folder {
        None => {
            let page = clap_mangen::Man::new(definition.disable_help_subcommand(true));
            page.render(&mut std::io::stdout().lock())?;
        }
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(definition, folder))
            .with_context(|| format!("cannot write the pages into {}", folder.display()))?,
    }
    Ok(())
}
