//! `parchin approvals`, `approve` and `reject`: the approval queue.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use parchin::store::{Approval, ApprovalState, Scope};
use parchin::{CallId, Store};
use parchin_core::GateId;
use parchin_core::visible;
use serde_json::json;

use crate::output::{self, Format};
use crate::setup::operator;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct ListArgs {
    /// Keep showing calls as they come; at a terminal, ask about each
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The call's id, from `parchin approvals`
    id: CallId,
    /// Also grant what the approval shows under `grants`, for the project or the session
    #[arg(long, value_name = "FOR", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "project", value_parser = ["project", "session"])]
    remember: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct RejectArgs {
    /// The call's id, from `parchin approvals`
    id: CallId,
    /// What to tell the model
    #[arg(short, long)]
    message: Option<String>,
    /// The same, without the option
    #[arg(value_name = "MESSAGE", conflicts_with = "message")]
    words: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub fn list(args: &ListArgs) -> Result<()> {
    let store = Store::open_default()?;
    if args.watch {
        return watch(&store, args.format);
    }
    let approvals = store.approvals()?;
    args.format.print(&approvals, || match approvals.is_empty() {
        true => "No call is waiting.".into(),
        false => approvals.iter().map(with_commands).collect::<Vec<_>>().join("\n\n"),
    })
}

pub fn approve(args: &ApproveArgs) -> Result<()> {
    let store = Store::open_default()?;
    // A yes in the host's own prompt has answered the call already.
    if args.remember.as_deref() == Some("project")
        && !store.approvals()?.iter().any(|it| it.call == args.id)
        && let Ok(grants) = store.remember(args.id, &operator())
    {
        let lines = grants.iter().map(|grant| format!("Granted for the project: {grant}"));
        let text = || lines.collect::<Vec<_>>().join("\n");
        let report = json!({"call": args.id, "approved": true, "grants": grants});
        return args.format.print(&report, text);
    }
    let approval = match args.remember.as_deref() {
        None => store.approve(args.id, &operator())?,
        Some("session") => store.approve_and_remember(args.id, &operator(), Scope::Session)?,
        Some(_) => store.approve_and_remember(args.id, &operator(), Scope::Project)?,
    };
    let (scope, grants) = match args.remember.as_deref() {
        Some(scope) => (scope, approval.request.grants.clone()),
        None => ("session", approval.request.for_the_session()),
    };
    args.format.print(&json!({"call": args.id, "approved": true, "grants": grants}), || {
        let granted = grants.iter().map(|grant| format!("\nGranted for the {scope}: {grant}"));
        let (call, granted) = (summary(&approval), granted.collect::<String>());
        if approval.request.gate.as_deref().and_then(GateId::named) == Some(GateId::Scope) {
            return format!("Approved {call}: {}.", approval.request.reason);
        }
        format!("Approved {call}. It runs once, when the agent sends it again.{granted}")
    })
}

pub fn reject(args: &RejectArgs) -> Result<()> {
    let message = args.message.clone().unwrap_or_else(|| args.words.join(" "));
    let approval = Store::open_default()?.reject(args.id, &operator(), Some(&message))?;
    let text = || format!("Rejected {}.", summary(&approval));
    args.format.print(&json!({"call": args.id, "approved": false}), text)
}

/// Everything that a person needs in order to answer.
pub fn describe(approval: &Approval) -> String {
    let (tool, session) = (visible::line(&approval.tool), visible::line(&approval.session));
    let (call, expires) = (approval.call, output::time(approval.expires));
    format!(
        "{call}  {tool}  (session {session}, expires {expires})\n{}",
        approval.request.describe()
    )
}

fn with_commands(approval: &Approval) -> String {
    let call = approval.call;
    format!("{}parchin approve {call}  |  parchin reject {call} [MESSAGE]", describe(approval))
}

fn summary(approval: &Approval) -> String {
    let words = [&approval.tool].into_iter().chain(&approval.request.targets);
    let words = words.map(String::as_str).collect::<Vec<_>>().join(" ");
    format!("{} ({})", approval.call, visible::excerpt(&words))
}

fn watch(store: &Store, format: Format) -> Result<()> {
    let typed = (!format.json && std::io::stdin().is_terminal()).then(typed_lines);
    eprintln!("Waiting for calls. Press Ctrl-C to stop.");
    let mut shown = HashSet::new();
    loop {
        let waiting = store.approvals()?;
        shown.retain(|call| waiting.iter().any(|approval| approval.call == *call));
        match (waiting.iter().find(|approval| shown.insert(approval.call)), &typed) {
            (None, _) => std::thread::sleep(POLL),
            (Some(approval), None) => format.print(approval, || with_commands(approval) + "\n")?,
            (Some(approval), Some(typed)) if ask(store, approval, typed)? => {}
            (Some(_), Some(_)) => return Ok(()),
        }
    }
}

/// Asks about one call. Returns false when there is no more input.
fn ask(store: &Store, approval: &Approval, typed: &Receiver<String>) -> Result<bool> {
    // What was typed before the call was on the screen is not an answer to it.
    typed.try_iter().for_each(drop);
    output::line(&format!("\n{}", describe(approval)))?;
    print!("Approve? y = yes, n [message] = no, Enter = later: ");
    std::io::stdout().flush()?;
    let line = loop {
        match typed.recv_timeout(POLL) {
            Ok(line) => break line,
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
            Err(_) if store.approval_state(approval.call)? == ApprovalState::Pending => {}
            Err(_) => return Ok(output::line("\nIt is no longer waiting.").map(|()| true)?),
        }
    };
    let (word, message) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let done = match word.to_lowercase().as_str() {
        "y" | "yes" => store.approve(approval.call, &operator()).map(|_| "Approved."),
        "n" | "no" => store.reject(approval.call, &operator(), Some(message)).map(|_| "Rejected."),
        _ => Ok("Left waiting."),
    };
    output::line(&done.map_or_else(|error| error.to_string(), String::from))?;
    Ok(true)
}

fn typed_lines() -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}
