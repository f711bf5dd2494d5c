//! `parchin check`: the pipeline over JSON lines, for an agent loop in any language.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use parchin::{Admission, Call, CallId, Caller, Guard, Json, Output, Paging, Venue};
use parchin_core::json::to_raw;
use parchin_mcp::stdio::{read_line, too_long};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::output;
use crate::setup::{self, PolicyOption};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOption,
}

/// The fields that every operation has.
#[derive(Deserialize)]
struct Header {
    op: String,
    session: Option<String>,
    /// The session that started this one, if it is a sub-agent.
    parent: Option<String>,
}

#[derive(Deserialize)]
struct PromptOp {
    text: String,
    /// Whether a model wrote it, as it does a summary.
    #[serde(default)]
    generated: bool,
}

#[derive(Deserialize)]
struct CallOp {
    tool: String,
    args: Option<Box<RawValue>>,
    turn: Option<u64>,
    /// Where the tool reads relative paths from.
    cwd: Option<PathBuf>,
    traceparent: Option<String>,
}

#[derive(Deserialize)]
struct ResultOp {
    call: CallId,
    content: Box<RawValue>,
    #[serde(default)]
    failed: bool,
}

#[derive(Deserialize, Serialize)]
struct PageOp {
    call: CallId,
    #[serde(default)]
    offset: u64,
    #[serde(default)]
    search: String,
    #[serde(skip_serializing)]
    turn: Option<u64>,
}

#[derive(Deserialize)]
struct MaskOp {
    turn: Option<u64>,
    /// Whether the provider's cache has expired, so that a rewrite costs nothing.
    #[serde(default)]
    cold: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let guard = args.policy.guard()?;
    let session = setup::named_session().map_or_else(|| setup::new_session("check"), Ok)?;
    let mut input = std::io::stdin().lock();
    let refuse = |_: &[u8]| drop(output::json_line(&json!({"error": too_long()})));
    while let Some(line) = read_line(&mut input, refuse)? {
        let reply = answer(&guard, &Caller::local(), Some(&session), &line);
        output::json_line(&reply.unwrap_or_else(|e| to_raw(&json!({"error": format!("{e:#}")}))))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Carries out one operation. `session` is for an operation that names none.
pub fn answer(
    guard: &Guard,
    caller: &Caller,
    session: Option<&str>,
    line: &[u8],
) -> Result<Box<RawValue>> {
    let header: Header = parse(line)?;
    let session = header
        .session
        .as_deref()
        .or(session)
        .context("name a session, in `session` or in the header x-parchin-session")?;
    if let Some(parent) = &header.parent {
        guard.adopt(caller, session, parent)?;
    }
    let call = |tool, args: Json, turn| Call {
        caller: caller.clone(),
        turn,
        ..Call::new(session, tool, args)
    };
    Ok(match header.op.as_str() {
        "prompt" => {
            let PromptOp { text, generated } = parse(line)?;
            guard.prompt(caller, session, if generated { "" } else { &text })?;
            to_raw(&json!({"ok": true}))
        }
        "call" => {
            let CallOp { tool, args, turn, cwd, traceparent } = parse(line)?;
            let args = args.map_or_else(|| Ok(json!({}).into()), Json::from_raw)?;
            let cwd = cwd.map(std::path::absolute).transpose()?;
            let venue = Venue { schema: None, folders: cwd.as_slice() };
            verdict(&guard.admit_at(Call { traceparent, ..call(tool, args, turn) }, venue)?)
        }
        "result" => {
            let op: ResultOp = parse(line)?;
            let mut output = Output::new(Json::from_raw(op.content)?);
            output.failed |= op.failed;
            to_raw(&guard.settle(guard.resume(caller, session, op.call, output)?)?)
        }
        "page" => {
            let op: PageOp = parse(line)?;
            let page = guard.page(call(String::new(), json!(op).into(), op.turn), Paging::Host)?;
            page.map_or_else(|admission| verdict(&admission), |page| to_raw(&page))
        }
        "mask" => {
            let MaskOp { turn, cold } = parse(line)?;
            to_raw(&json!({"masked": guard.mask(caller, session, turn, cold)?}))
        }
        "ledger" => to_raw(&guard.ledger(caller, session)?),
        op if op.starts_with("rag.") => super::rag::answer(guard, caller, session, op, line)?,
        _ => bail!("unknown `op`; use prompt, call, result, page, mask, ledger or one of rag.*"),
    })
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).context("the line is not a valid operation")
}

fn verdict(admission: &Admission) -> Box<RawValue> {
    #[derive(Serialize)]
    struct Reply<'a> {
        call: CallId,
        #[serde(flatten)]
        decision: &'a parchin::Decision,
    }
    to_raw(&Reply { call: admission.call(), decision: admission.decision() })
}
