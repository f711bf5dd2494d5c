//! The built-in `shell` tool: a command line, run in the sandbox.
//!
//! It is admitted and settled like any server's tool. It exists only if the policy declares it by
//! name, and then it takes that name from any server that has a tool called so.

use std::io;
use std::sync::{Arc, LazyLock};

use parchin::sandbox::{Author, Ending, Error, Job, Report, Review, SHELL_OUTPUT_MB, Stopper};
use parchin::{Call, Json, Outcome, Output, Paging, Pending, Permit, Schema, Venue};
use parchin_core::json::to_raw;
use parchin_core::policy::SHELL;
use parchin_core::policy::WIRE_PAGER;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};

use crate::client::Exchange;
use crate::guarded::{Halt, with_note};
use crate::wire::{Object, Raw};
use crate::{Gateway, notice};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(input_schema()));
/// Commands take turns, so that each snapshot shows the work of one.
static TURN: Mutex<()> = Mutex::const_new(());

/// How a command ended, and its two streams.
type Ran = (Report, Vec<u8>, Vec<u8>);

fn input_schema() -> Value {
    json!({
        "type": "object",
        "properties": {"command": {"type": "string", "description": "A POSIX shell command line"}},
        "required": ["command"],
        "additionalProperties": false,
    })
}

impl Gateway {
    pub(crate) fn is_shell(&self, wire_name: &str) -> bool {
        wire_name == SHELL && self.guard.policy().has_shell()
    }

    /// Puts the tool into a listing, if the caller may use it.
    pub(crate) fn list_shell(&self, exchange: &Exchange, tools: &mut Vec<Object>) {
        tools.retain(|tool| !tool.get::<String>("name").is_some_and(|name| self.is_shell(&name)));
        let call = exchange.call(SHELL.into(), Value::Null.into());
        if !self.is_shell(SHELL) || !self.guard.offers(&call, Venue::default()) {
            return;
        }
        let settings = &self.guard.policy().sandbox;
        let place = match (&settings.workspace, settings.read_only) {
            (None, _) => "an empty folder that is discarded afterwards",
            (Some(_), true) => "the project's folder, which is read-only",
            (Some(_), false) if settings.prepare => {
                "a copy of the project's folder, where secret files look empty"
            }
            (Some(_), false) => {
                "the project's folder, where secrets are masked. /tmp and background processes last for the session"
            }
        };
        let network = match settings.network.is_empty() {
            true => "There is no network".into(),
            false => format!("Only these hosts can be reached: {}", settings.network.join(", ")),
        };
        tools.push(Object::of(&json!({
            "name": SHELL,
            "description": format!("Run a command with sh in a sandbox. It starts in {place}. {network}."),
            "inputSchema": input_schema(),
            "annotations": {"openWorldHint": !settings.network.is_empty()},
        })));
    }

    pub(crate) async fn run_shell(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        args: Json,
    ) -> Result<Raw, Halt> {
        let call = exchange.call(SHELL.into(), args);
        let mut job = self.job(&call, call.args.value());
        // The command has been admitted and has run already, if its changes wait for an answer.
        if self.guard.offers(&call, Venue::default())
            && let Some(review) = self.review(exchange, &job, None).await?
        {
            let failed = !matches!(review, Review::Applied(_));
            return Ok(to_raw(&result(vec![format!("parchin: {}.", review.message())], failed)));
        }
        let permit = self.admit(exchange, call.clone(), Some(&SCHEMA), &[]).await?;
        job = self.job(&call, permit.args().value());
        job.author.call = Some(permit.call());
        let (report, stdout, stderr) = match self.execute(exchange, &call, &permit, &job).await {
            Ok(ran) => ran,
            Err((outcome, cause)) => {
                self.guard.close(permit, outcome, &cause)?;
                return Err(Halt::Ours(format!("parchin: {cause}.")));
            }
        };
        let Report { ending, mut notes, pending, .. } = report;
        let mut failed = ending != Ending::Exited(0);
        let mut waiting = None;
        if pending.is_some() {
            let review = self.review(exchange, &job, pending).await;
            failed |= !matches!(review, Ok(Some(Review::Applied(_))));
            match review {
                Ok(Some(review @ Review::Waiting(_))) => waiting = Some(review.message()),
                Ok(Some(review)) => notes.push(review.message()),
                Ok(None) => {
                    notes.push("the changes were not applied, as their approval has lapsed".into())
                }
                Err(problem) => notes.push(format!("the changes were not applied: {problem}")),
            }
        }
        // Our own lines come first and apart, so that a cut or a drop of the output leaves them. They
        // can name files that the command made, so they are screened too.
        let mut text = String::new();
        if let Ending::Exited(status) = ending {
            text += &format!("exit status {status}\n");
        }
        text.extend(notes.iter().map(|note| format!("parchin: {note}.\n")));
        let mut blocks = vec![text];
        for (name, bytes) in [("stdout", stdout), ("stderr", stderr)] {
            if !bytes.is_empty() {
                blocks.push(format!("{name}:\n{}", String::from_utf8_lossy(&bytes)));
            }
        }
        let output =
            Output { paging: Paging::Tool(WIRE_PAGER), ..Output::new(result(blocks, failed)) };
        let screened = block_in_place(|| self.guard.settle(permit.finish(output)));
        let screened = screened.map_err(|error| {
            Halt::Ours(format!("parchin: the command ran, but its output is withheld: {error}."))
        })?;
        Ok(with_note(screened.content, waiting.map(|note| format!("parchin: {note}."))).into_raw())
    }

    fn job(&self, call: &Call, args: &Value) -> Job {
        let mut settings = self.guard.policy().sandbox.clone();
        settings.output_mb.get_or_insert(SHELL_OUTPUT_MB);
        let command = ["sh", "-c", "--", args["command"].as_str().unwrap_or_default()];
        let session = Some(call.caller.session_key(&call.session));
        let author = Author { session, call: None, tool: SHELL.into() };
        Job { command: command.map(Into::into).into(), settings, directory: None, author }
    }

    /// Runs the command until it ends or the client or a kill switch cancels it.
    async fn execute(
        &self,
        exchange: &Exchange,
        call: &Call,
        permit: &Permit,
        job: &Job,
    ) -> Result<Ran, (Outcome, String)> {
        let cancelled = || (Outcome::Interrupted, "the client cancelled it".to_owned());
        let _turn =
            exchange.cancelled.run_until_cancelled(TURN.lock()).await.ok_or_else(cancelled)?;
        self.look_at_switches(exchange, permit)?;
        let (stopper, mut work) = block_in_place(|| self.start(call, permit, job))
            .map_err(|error| (Outcome::Failed, format!("the command has not run: {error}")))?;
        let ran = self.watched(exchange, permit, async { Ok((&mut work).await) });
        let ran = exchange.cancelled.run_until_cancelled(ran).await;
        let ran = match ran.unwrap_or_else(|| Err(cancelled())) {
            Ok(ran) => ran,
            Err(why) => {
                stopper.stop();
                let _ = work.await;
                return Err(why);
            }
        };
        let unknown =
            |problem: String| (Outcome::Unknown, format!("the command ran, but {problem}"));
        ran.map_err(|error| unknown(error.to_string()))?.map_err(|error| unknown(error.to_string()))
    }

    /// Starts the command in its session's sandbox, or else in one of its own.
    fn start(
        &self,
        call: &Call,
        permit: &Permit,
        job: &Job,
    ) -> Result<(Stopper, JoinHandle<Result<Ran, Error>>), Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        #[cfg(unix)]
        if let Some(sandbox) = self.shells.of(&self.guard, call)? {
            let (order, stopper) = (sandbox.order(permit, job.author.clone()), Stopper::default());
            let (prepared, own) = (sandbox.prepare(&order)?, stopper.clone());
            let work = spawn_blocking(move || {
                let report = sandbox.run(
                    &order,
                    prepared,
                    (io::empty(), [&mut stdout, &mut stderr]),
                    &own,
                )?;
                Ok((report, stdout, stderr))
            });
            return Ok((stopper, work));
        }
        let started = self.guard.start_sandboxed(permit, job.clone())?;
        let stopper = started.stopper();
        let work = spawn_blocking(move || {
            let report = started.relay(io::empty(), &mut stdout, &mut stderr)?;
            Ok((report, stdout, stderr))
        });
        Ok((stopper, work))
    }

    /// Acts on the answer about a prepared command's changes, after waiting a little for one.
    async fn review(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        job: &Job,
        pending: Option<Pending>,
    ) -> Result<Option<Review>, String> {
        let look = || block_in_place(|| self.guard.review(job)).map_err(|error| error.to_string());
        let review = pending.map_or_else(look, |pending| Ok(Some(Review::Waiting(pending))))?;
        let Some(Review::Waiting(pending)) = &review else { return Ok(review) };
        notice(&format!("a command's changes wait for you: parchin approve {}", pending.call));
        match exchange.cancelled.run_until_cancelled(self.wait(exchange, pending)).await {
            Some(waited) => waited.map_err(|error| error.to_string()).and_then(|_| look()),
            None => Ok(review),
        }
    }
}

fn result(blocks: Vec<String>, failed: bool) -> Value {
    let content: Value = blocks.iter().map(|text| json!({"type": "text", "text": text})).collect();
    json!({"content": content, "isError": failed})
}
