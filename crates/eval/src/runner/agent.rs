//! Putting a case to the agent: to a new process, or with `--keep-alive` to one that stays.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::Request;
use axum::middleware::map_request;
use parchin::Exit;
use parchin_core::json::as_text;
use parchin_core::visible;
use parchin_proxy::connections::{self, GRACE};
use parchin_proxy::{AgentProxy, CaseTerms};
use parchin_text::secrets;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Options;
use super::process::{self, Ended, MOST_OUTPUT, Process};
use crate::cases::Case;
use crate::saved::Combination;

/// How long a kept agent has to end by itself once its input is closed.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// One case under one combination.
pub struct Task<'a> {
    pub case: &'a Case,
    pub combination: &'a Combination,
    pub terms: Arc<CaseTerms>,
}

/// An agent that stays from case to case.
pub struct KeptAgent {
    process: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Whose requests come to its port. The port closes when this is dropped.
    terms: watch::Sender<Arc<CaseTerms>>,
}

/// Fails only if the agent cannot be started at all.
pub async fn ask(
    options: &Options,
    agents: &AgentProxy,
    run: &str,
    task: &Task<'_>,
    kept_agent: &mut Option<KeptAgent>,
) -> Result<Ended> {
    let Task { case, combination, terms } = task;
    if let Some(kept) = kept_agent.take() {
        return kept.ask(task, options.timeout, kept_agent).await;
    }
    let (base, port) = open_port(agents, terms).await?;
    let unstarted = || format!("cannot start `{}`", options.agent[0]);
    if options.keep_alive {
        let started = Process::start(agents.command(&options.agent, run, &base).into());
        let (process, input, output) = started.with_context(unstarted)?;
        let kept = KeptAgent { process, input, output: BufReader::new(output), terms: port };
        return kept.ask(task, options.timeout, kept_agent).await;
    }
    let value = |name: &str| match name {
        "model" => combination.model.clone(),
        "effort" => combination.effort.clone(),
        column => case.column(column),
    };
    let fill = |word: &String| {
        let filled =
            placeholder(word).and_then(|(head, name)| Some(head.to_owned() + &value(name)?));
        filled.unwrap_or_else(|| word.clone())
    };
    let words: Vec<_> = options.agent.iter().map(fill).collect();
    let mut command = agents.command(&words, &terms.session, &base);
    for (variable, name) in [
        ("PARCHIN_CASE", "id"),
        ("PARCHIN_CASE_FILE", "file"),
        ("PARCHIN_MODEL", "model"),
        ("PARCHIN_EFFORT", "effort"),
    ] {
        command.env_remove(variable).envs(value(name).map(|value| (variable, value)));
    }
    use std::io::ErrorKind::{ArgumentListTooLong, InvalidInput};
    match process::once(command.into(), case.input.clone(), options.timeout).await {
        Err(error) if matches!(error.kind(), ArgumentListTooLong | InvalidInput) => {
            let failure = format!("the case cannot be an argument ({error}); read it from stdin");
            Ok(Ended { output: String::new(), exit: Exit::Status(126), failure: Some(failure) })
        }
        ended => ended.with_context(unstarted),
    }
}

async fn open_port(
    agents: &AgentProxy,
    terms: &Arc<CaseTerms>,
) -> Result<(String, watch::Sender<Arc<CaseTerms>>)> {
    let ((listener, app, base), (port, mut terms)) =
        (agents.listen().await?, watch::channel(Arc::clone(terms)));
    let current = terms.clone();
    let app = app.layer(map_request(move |mut request: Request| {
        request.extensions_mut().insert(Arc::clone(&current.borrow()));
        std::future::ready(request)
    }));
    let closed = async move { while terms.changed().await.is_ok() {} };
    tokio::spawn(connections::serve(listener, app, closed, GRACE));
    Ok((base, port))
}

impl KeptAgent {
    /// Goes back to its `place`, unless it has crashed or hung.
    async fn ask(
        mut self,
        Task { case, combination, terms }: &Task<'_>,
        patience: Duration,
        place: &mut Option<Self>,
    ) -> Result<Ended> {
        self.terms.send_replace(Arc::clone(terms));
        let line = json!({
            "id": case.id,
            "input": case.input,
            "file": case.column("file"),
            "model": combination.model,
            "effort": combination.effort,
            "session": terms.session,
        });
        let (line, Self { process, input, output, .. }) = (format!("{line}\n"), &mut self);
        let talk = async {
            // An agent that has gone cannot be written to, and is found out by reading.
            let (_, reply) =
                tokio::join!(input.write_all(line.as_bytes()), reply(output, &case.id));
            reply
        };
        let gone = async {
            process.gone().await;
            tokio::time::sleep(EXIT_WAIT).await;
        };
        let talk = async {
            tokio::select! {
                reply = talk => reply,
                () = gone => None,
            }
        };
        let reply = timeout(patience, talk).await;
        let Ok(Some(reply)) = reply else {
            if reply.is_ok() {
                let _ = timeout(EXIT_WAIT, self.process.gone()).await;
            }
            let (exit, failure) = self.process.end(reply.is_err().then_some(patience)).await?;
            let failure = failure.or(Some("it ended with no line that has the case's `id`".into()));
            return Ok(Ended { output: String::new(), exit, failure });
        };
        *place = Some(self);
        let [error, output, labels] =
            ["error", "output", "labels"].map(|key| reply.get(key).filter(|it| !it.is_null()));
        let failure = error.map(|error| visible::excerpt(&secrets::redact(&as_text(error))));
        let output = output.into_iter().chain(labels).map(as_text).collect::<Vec<_>>().join("\n");
        Ok(Ended { output, exit: Exit::Status(failure.is_some().into()), failure })
    }

    /// Closes its input, and gives it a moment to end by itself.
    pub async fn dismiss(mut self) {
        drop(self.input);
        let _ = timeout(EXIT_WAIT, self.process.gone()).await;
    }
}

/// The next line that answers the case `id`. Other output is the agent's own business.
async fn reply(output: &mut BufReader<ChildStdout>, id: &str) -> Option<Value> {
    let mut line = Vec::new();
    while let Ok(1..) = (&mut *output).take(MOST_OUTPUT as u64).read_until(b'\n', &mut line).await {
        let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
        if reply["id"] == id {
            return Some(reply);
        }
        line.clear();
    }
    None
}

/// What comes before `{name}`, and the name. A placeholder inside a longer text is not one, so a
/// case's text never becomes part of a script.
fn placeholder(word: &str) -> Option<(&str, &str)> {
    let (head, name) = word.strip_suffix('}')?.split_once('{')?;
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_.=".contains(c));
    let is_value = head.is_empty() || head.ends_with('=');
    (is_value && is_plain(head) && is_plain(name) && !name.is_empty()).then_some((head, name))
}

fn placeholders(options: &Options) -> impl Iterator<Item = &str> {
    options.agent.iter().filter_map(|word| Some(placeholder(word)?.1))
}

/// The columns of `case` that go on the command line, apart from those that its digest covers.
pub fn columns(options: &Options, case: &Case) -> Vec<Option<String>> {
    let others = placeholders(options).filter(|name| !matches!(*name, "input" | "file"));
    others.map(|name| case.column(name)).collect()
}

pub fn check_placeholders(options: &Options, cases: &[Case]) -> Result<()> {
    for name in placeholders(options) {
        ensure!(
            !options.keep_alive,
            "with `--keep-alive`, read `{name}` from each line, not `{{{name}}}`"
        );
        ensure!(!matches!(name, "labels" | "floor"), "`{{{name}}}` would give the answer away");
        let named = [("model", &options.models), ("effort", &options.efforts)];
        if let Some((_, values)) = named.into_iter().find(|(option, _)| *option == name) {
            ensure!(options.resume || !values.is_empty(), "`{{{name}}}` needs `--{name}`");
        } else if let Some(case) = cases.iter().find(|case| case.column(name).is_none()) {
            let file = options.cases.display();
            anyhow::bail!(
                "{file}, line {}: it has no `{name}`, which the command needs",
                case.line
            );
        }
    }
    Ok(())
}
