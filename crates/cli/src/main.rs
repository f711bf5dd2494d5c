//! The `parchin` command. It reads arguments and prints results; the `parchin` crate decides.

mod commands;
mod operator;
mod output;
mod progress;
mod setup;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::*;

/// A request is allocated on one thread and freed on another, which glibc does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One guard around everything an AI agent does.
#[derive(Parser)]
#[command(
    name = "parchin",
    version,
    after_help = "Exit status: 0 fine, 1 a finding, 2 could not do it."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Building every command's arguments would take a tenth of a hook's time.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Watch a hijacked agent meet the guard
    Demo(demo::Args),
    /// Guard MCP servers, over stdio
    Mcp(mcp::Args),
    /// Guard one run of an agent, and print its receipt
    Run(run::Args),
    /// Guard model APIs, over HTTP
    Serve(serve::Args),
    /// Serve the model proxy for as long as a coding agent's session needs it
    #[command(hide = true)]
    Proxy,
    /// Log in to a remote MCP server
    Login(login::LoginArgs),
    /// Delete and revoke the tokens for a remote MCP server
    Logout(login::Target),
    /// Judge calls and screen results, as JSON lines
    Check(check::Args),
    /// Judge one event of a coding agent, on stdin
    Hook(hook::Args),
    /// Put the guard into a client's path
    Install(install::Args),
    /// Take the guard out of a client
    Uninstall(install::UninstallArgs),
    /// Run a command in the sandbox
    Exec(Box<exec::Args>),
    /// Review what an agent changed, and take it back
    Undo(undo::Args),
    /// Show what works on this machine, and how to get the rest
    Doctor(doctor::Args),
    /// Show the calls that wait for a person
    Approvals(approvals::ListArgs),
    /// Let a waiting call through, once
    Approve(approvals::ApproveArgs),
    /// Refuse a waiting call
    Reject(approvals::RejectArgs),
    /// Open the web console in your browser, signed in
    Console(console::Args),
    /// Show a waiting call as a desktop notification
    #[command(hide = true)]
    Notify(console::NotifyArgs),
    /// List or withdraw what approvals have granted
    Grants(grants::Args),
    /// Review tools whose definitions have changed
    Pins(pins::Args),
    /// List sessions, or give one more room
    Session(session::Args),
    /// Make or revoke the tokens of `serve`
    Token(token::Args),
    /// Draft a policy for the MCP servers that your clients have
    Init(init::Args),
    /// Turn off a tool, a server, a caller or everything, at once
    Disable(switch::DisableArgs),
    /// Turn it back on
    Enable(switch::EnableArgs),
    /// Check, test, apply or roll back a policy
    Policy(policy::Args),
    /// Show, verify, export or prune the audit log
    Log(log::Args),
    /// Go on after the store is lost or replaced
    Store(store::Args),
    /// Show what model requests cost
    Cost(cost::Args),
    /// Explain a session's cache misses
    Cache(cache::Args),
    /// Run one-shot cases through OpenAI's Batch API, at half price
    Batch(batch::Args),
    /// Export the log as spans
    Trace(trace::Args),
    /// Look for planted instructions in files, documents, folders or stdin
    Scan(scan::Args),
    /// Measure the defences
    Eval(eval::Args),
    /// Print the OpenAPI description of what `serve` offers under /api/
    Openapi,
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the manual page, or write one for every command
    Man(manual::ManArgs),
    /// Show accuracy, attacks and cost on one page
    Report(report::Args),
}

fn main() -> ExitCode {
    #[cfg(unix)]
    if let Some(status) = as_shim() {
        return ExitCode::from(status);
    }
    let line = Cli::command().get_matches();
    let Cli { command } = Cli::from_arg_matches(&line).unwrap_or_else(|error| error.exit());
    let result = operator::refuse_from_agent(&line).and_then(|()| run(command));
    result.unwrap_or_else(|error| {
        // Whoever read our output, such as `head`, has seen enough.
        if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = parchin_text::secrets::redact(&format!("{error:#}")).into_owned();
        let _ = writeln!(std::io::stderr(), "parchin: {}", parchin_core::visible::block(&message));
        ExitCode::from(2)
    })
}

/// Only a command that can end in a finding chooses its exit status.
fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The questions of a demo or an evaluation are not for the person at the desktop.
    if !matches!(command, Command::Demo(_) | Command::Eval(_) | Command::Policy(_)) {
        parchin::Store::on_question(console::announce);
    }
    match command {
        Command::Demo(args) => return demo::run(&args),
        Command::Mcp(args) => mcp::run(args)?,
        Command::Check(args) => check::run(&args)?,
        Command::Hook(args) => hook::run(args),
        Command::Install(args) => install::install(&args)?,
        Command::Uninstall(args) => install::uninstall(&args)?,
        Command::Exec(args) => return exec::run(*args),
        Command::Undo(args) => undo::run(&args)?,
        Command::Doctor(args) => return doctor::run(&args),
        Command::Approvals(args) => approvals::list(&args)?,
        Command::Approve(args) => approvals::approve(&args)?,
        Command::Reject(args) => approvals::reject(&args)?,
        Command::Console(args) => console::run(&args)?,
        Command::Notify(args) => console::notify(&args)?,
        Command::Grants(args) => grants::run(args)?,
        Command::Pins(args) => return pins::run(args),
        Command::Session(args) => session::run(args)?,
        Command::Init(args) => return init::run(&args),
        Command::Disable(args) => switch::disable(args)?,
        Command::Enable(args) => return switch::enable(args),
        Command::Policy(args) => return policy::run(args),
        Command::Log(args) => return log::run(args),
        Command::Store(args) => store::run(args)?,
        Command::Run(args) => return run::run(&args),
        Command::Serve(args) => serve::run(args)?,
        Command::Proxy => proxy::run()?,
        Command::Login(args) => login::login(&args)?,
        Command::Logout(args) => login::logout(&args)?,
        Command::Token(args) => token::run(args)?,
        Command::Cost(args) => return cost::run(args),
        Command::Cache(args) => return cache::run(args),
        Command::Batch(args) => return batch::run(&args),
        Command::Trace(args) => trace::run(&args)?,
        Command::Scan(args) => return scan::run(&args),
        Command::Eval(args) => return eval::run(&args),
        Command::Openapi => check::print_description()?,
        Command::Completions(args) => manual::completions(&args, Cli::command())?,
        Command::Man(args) => manual::man(&args, Cli::command())?,
        Command::Report(args) => report::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Inside a session's sandbox, this program also stands in for `gh` and git's remote helpers.
#[cfg(unix)]
fn as_shim() -> Option<u8> {
    let mut words = std::env::args_os();
    let program = std::path::PathBuf::from(words.next()?);
    parchin_git::broker::shim(program.file_name()?, words.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A doc comment on a struct of arguments would replace it, since those are added later.
    #[test]
    fn each_command_keeps_its_own_summary() {
        let (listed, mut built) = (Cli::command(), Cli::command());
        built.build();
        for (listed, built) in listed.get_subcommands().zip(built.get_subcommands()) {
            assert_eq!(built.get_about(), listed.get_about());
        }
    }
}
