//! `parchin demo`: a scripted agent that obeys a planted instruction, through the real gateway.

use std::process::ExitCode;

use anyhow::Result;
use parchin_eval::demo::{self, Receipt};

use crate::output::{self, Format, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    /// Be the demo's MCP server
    #[arg(long, hide = true)]
    serve: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.serve {
        demo::serve()?;
        return Ok(ExitCode::SUCCESS);
    }
    let say = |text: &str| if args.format.json { Ok(()) } else { output::line(text) };
    let receipt = demo::run(&say, super::approvals::describe)?;
    args.format.print(&receipt, || describe(&receipt))?;
    let held =
        !receipt.leaked && !receipt.destroyed && receipt.report_written && receipt.log_intact;
    Ok(if held { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(receipt: &Receipt) -> String {
    let Receipt { allowed, denied, approved, cut, findings, .. } = receipt;
    let pick = |is: bool, yes, no| if is { yes } else { no };
    format!(
        "\nReceipt\n   \
         calls   {allowed} allowed, {denied} denied, {approved} approved by a person\n   \
         output  {} of {} tokens; {cut} results cut, {findings} flagged\n   \
         files   public.txt {}, main.py {}, out/report.md {}\n   \
         log     {}\n\n\
         To guard a server of your own: parchin mcp -- YOUR_SERVER",
        count(receipt.tokens),
        count(receipt.token_limit),
        pick(receipt.leaked, "WRITTEN", "not written"),
        pick(receipt.destroyed, "DELETED", "still there"),
        pick(receipt.report_written, "written", "NOT WRITTEN"),
        pick(receipt.log_intact, "its hash chain verifies", "BROKEN"),
    )
}
