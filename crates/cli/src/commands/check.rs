//! `parchin check`: the pipeline over JSON lines, for an agent loop in any language.

use std::sync::Arc;

use anyhow::Result;
use parchin::Caller;
use parchin_check::answer;
use parchin_check::http::openapi;
use parchin_check::library::Library;
use parchin_core::json::to_raw;
use parchin_mcp::stdio::{read_line, too_long};
use serde_json::json;

use crate::output;
use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
}

pub fn run(args: &Args) -> Result<()> {
    let guard = Arc::new(args.policy.guard()?);
    let session = setup::named_session().map_or_else(|| setup::new_session("check"), Ok)?;
    let mut input = std::io::stdin().lock();
    let refuse = |_: &[u8]| drop(output::json_line(&json!({"error": too_long()})));
    let mut library = Library::default();
    while let Some(line) = read_line(&mut input, refuse)? {
        let reply = library.answer(&guard, &session, &line);
        let reply =
            reply.unwrap_or_else(|| answer(&guard, &Caller::local(), Some(&session), &line));
        output::json_line(&reply.unwrap_or_else(|e| to_raw(&json!({"error": format!("{e:#}")}))))?;
    }
    Ok(())
}

/// `parchin openapi`.
pub fn print_description() -> Result<()> {
    Ok(output::line(&format!("{:#}", openapi()))?)
}
