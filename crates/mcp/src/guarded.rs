//! The requests that go through the pipeline: tool calls, resource reads and prompts.
//!
//! Each is admitted, sent to its server with exactly the arguments that were judged, and settled.
//! A call whose answer never comes is recorded as unknown, and is never sent again by us.

use std::sync::Arc;

use parchin::{Admission, Form, Json, Outcome, Output, Paging, Permit, Purpose, Schema, Venue};
use parchin_core::json::to_raw;
use parchin_core::policy::WIRE_PAGER;
use parchin_core::visible;
use serde_json::{Value, json};

use crate::Gateway;
use crate::client::Exchange;
use crate::era;
use crate::listing::Route;
use crate::lock;
use crate::server::{Cause, Event};
use crate::wire::{Failure, Object, Raw, Reply};

/// Screening more than this takes long enough to hold up other calls on the same thread.
const QUICK_BYTES: usize = 256 * 1024;
/// A server that keeps asking for input is stopped after this many rounds.
const MAX_ROUNDS: usize = 32;

/// Why a request has no result.
pub(crate) enum Halt {
    /// parchin's own explanation, for the model.
    Ours(String),
    /// A protocol error. If it is the server's, it has been screened.
    Theirs(Failure),
}

/// How a permitted request ended without an answer, and why.
pub(crate) type Unanswered = (Outcome, String);

impl Gateway {
    pub(crate) async fn call_tool(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        mut params: Object,
    ) -> Reply {
        let name = text_param(&params, "name")?;
        let args = params.remove("arguments").filter(|args| args.get() != "null");
        let args = args.map_or_else(|| Ok(json!({}).into()), read_json)?;
        match self.run_tool(exchange, &name, args, params).await {
            Ok(result) => Ok(result),
            Err(Halt::Theirs(failure)) => Err(failure),
            // Clients show the model an error result, but not a protocol error.
            Err(Halt::Ours(text)) => {
                Ok(to_raw(&json!({"content": [{"type": "text", "text": text}], "isError": true})))
            }
        }
    }

    pub(crate) async fn read_resource(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        params: Object,
    ) -> Reply {
        let uri = text_param(&params, "uri")?;
        let route = self.find_resource(exchange, &uri).await?;
        let call =
            exchange.call(route.0.server.policy_name("resources/read"), json!({"uri": uri}).into());
        let permit = self.admit(exchange, call, None, &route.0.folders()).await?;
        Ok(self.run(exchange, &route, permit, params, Form::Resource, None).await?)
    }

    pub(crate) async fn get_prompt(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        mut params: Object,
    ) -> Reply {
        let (route, name) = self.find_prompt(exchange, &text_param(&params, "name")?).await?;
        params.set("name", &name);
        let mut args = Object::of(&json!({"name": name}));
        params.raw("arguments").into_iter().for_each(|given| args.set("arguments", &given));
        let call =
            exchange.call(route.0.server.policy_name("prompts/get"), read_json(to_raw(&args))?);
        let permit = self.admit(exchange, call, None, &route.0.folders()).await?;
        Ok(self.run(exchange, &route, permit, params, Form::Prompt, None).await?)
    }

    /// Suggestions for a prompt's or a template's argument, if the caller may use that.
    pub(crate) async fn complete(
        self: &Arc<Self>,
        exchange: &Exchange,
        mut params: Object,
    ) -> Reply {
        let mut target: Object = params.get("ref").unwrap_or_default();
        let ((upstream, connection), request, args) = match target.get::<String>("name") {
            Some(name) => {
                let (route, name) = self.find_prompt(exchange, &name).await?;
                target.set("name", &name);
                (route, "prompts/get", json!({"name": name}))
            }
            None => {
                let route = self.find_resource(exchange, &text_param(&target, "uri")?).await?;
                (route, "resources/read", Value::Null)
            }
        };
        if !self.offers(exchange, &upstream, request, args) {
            return Ok(to_raw(&json!({"completion": {"values": []}})));
        }
        params.set("ref", &target);
        let result = connection.query(&exchange.method, params).await;
        let result = result.map_err(|reason| Failure::internal(&upstream.unavailable(&reason)))?;
        Ok(to_raw(&self.screen_object(&upstream, "a completion", Purpose::Data, result)?))
    }

    async fn run_tool(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        wire_name: &str,
        args: Json,
        mut params: Object,
    ) -> Result<Raw, Halt> {
        if wire_name == WIRE_PAGER {
            let call = exchange.call(String::new(), args);
            let page =
                tokio::task::block_in_place(|| self.guard.page(call, Paging::Tool(WIRE_PAGER)))?;
            return page.map(|page| page.content.into_raw()).map_err(Halt::from);
        }
        if self.is_shell(wire_name) {
            return self.run_shell(exchange, args).await;
        }
        let Some((route, name, schemas)) = self.find_tool(exchange, wire_name).await? else {
            return Err(self.unknown_tool(exchange, wire_name, args)?);
        };
        if let Some(headers) = &exchange.headers {
            schemas.mirrors.check(headers, args.value()).map_err(Halt::Theirs)?;
        }
        let call = exchange.call(route.0.server.policy_name(&name), args);
        let permit =
            self.admit(exchange, call, schemas.input.as_deref(), &route.0.folders()).await?;
        params.set("name", &name);
        params.set("arguments", permit.args());
        exchange.mirrored.get_or_init(|| schemas.mirrors.headers(permit.args().value()));
        self.run(exchange, &route, permit, params, Form::Tool, schemas.output).await
    }

    /// An attempt on a tool that does not exist is still worth a line in the log.
    fn unknown_tool(&self, exchange: &Exchange, wire_name: &str, args: Json) -> Result<Halt, Halt> {
        let candidate = self.candidates(wire_name).pop();
        let tool = candidate.map_or(wire_name.into(), |(up, name)| up.server.policy_name(name));
        if self.guard.policy().tool(&tool).is_none() {
            return Ok(self.guard.admit_at(exchange.call(tool, args), Venue::default())?.into());
        }
        let name = visible::excerpt(wire_name);
        Ok(Halt::Ours(format!("parchin: no server has the tool `{name}`. Use a listed tool.")))
    }

    /// Sends a permitted request, and settles its answer.
    async fn run(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        route: &Route,
        permit: Permit,
        params: Object,
        form: Form,
        schema: Option<Arc<Schema>>,
    ) -> Result<Raw, Halt> {
        let step = match self.guard.begin_step(&permit) {
            Ok(step) => step,
            Err(error) => {
                self.guard.close(permit, Outcome::Failed, "its files could not be saved")?;
                return Err(Halt::Ours(format!(
                    "parchin: the call has not run, since undo could not have taken it back: {error}."
                )));
            }
        };
        let cancelled = || Err((Outcome::Interrupted, "the client cancelled it".into()));
        let answer =
            self.watched(exchange, &permit, self.converse(exchange, route, &permit, params));
        let answer = exchange.cancelled.run_until_cancelled(answer);
        let (content, is_error) = match answer.await.unwrap_or_else(cancelled) {
            Ok(answer) => answer,
            Err((outcome, cause)) => {
                self.guard.close(permit, outcome, &cause)?;
                let advice = match outcome {
                    Outcome::Unknown => {
                        " The call may or may not have had its effect; check before you repeat it."
                    }
                    _ => "",
                };
                return Err(Halt::Ours(format!("parchin: {cause}.{advice}")));
            }
        };
        // With no answer, or if this fails, the step stays open on its record, which an undo treats as a doubt.
        let _ = step.map(|step| tokio::task::block_in_place(|| step.finish()));
        let is_quick = content.original().is_none_or(|raw| raw.get().len() <= QUICK_BYTES);
        let output = Output {
            failed: is_error || content.value()["isError"] == true,
            form: if is_error { Form::Plain } else { form },
            content,
            schema,
            paging: Paging::Tool(WIRE_PAGER),
        };
        let probe = self.guard.probe(&permit).filter(|_| !output.failed);
        let settle = || self.guard.settle(permit.finish(output));
        let screened = if is_quick { settle() } else { tokio::task::block_in_place(settle) };
        let content = screened
            .map_err(|error| {
                Halt::Ours(format!("parchin: the call ran, but its result is withheld: {error}."))
            })?
            .content;
        match is_error {
            true => Err(Halt::Theirs(as_failure(content.into_value()))),
            false => Ok(self.read_back(exchange, probe, content).await.into_raw()),
        }
    }

    /// Talks to the server until it has answered. Returns the answer, and whether it is an error.
    pub(crate) async fn converse(
        self: &Arc<Self>,
        exchange: &Arc<Exchange>,
        (upstream, connection): &Route,
        permit: &Permit,
        mut params: Object,
    ) -> Result<(Json, bool), Unanswered> {
        // Tasks are not offered, and answers are only for questions that went through us.
        let mut early: Object = params.get("inputResponses").unwrap_or_default();
        ["task", "inputResponses", "requestState"].iter().for_each(|key| drop(params.remove(key)));
        let hello = upstream.introduce(&exchange.hello);
        let failed = |cause: String| (Outcome::Failed, cause);
        if let Some(level) = lock(&exchange.client.log_level).as_ref() {
            params.edit_meta(|meta| meta.set(era::LOG_LEVEL, level));
        }
        'rounds: for _ in 0..MAX_ROUNDS {
            let sent = connection.send(&exchange.method, params.clone(), Some((exchange, &hello)));
            let mut sent = sent.map_err(|reason| failed(upstream.unavailable(&reason)))?;
            let result = loop {
                match sent.next().await {
                    Event::Answer(Ok(result)) => break result,
                    Event::Answer(Err(Failure(error))) => return Ok((error.into(), true)),
                    Event::Progress(progress) => self.relay_progress(exchange, upstream, &progress),
                    Event::Unserved(Cause::Scopes(scopes), _) => {
                        self.step_up(upstream, permit, &scopes).await.map_err(failed)?;
                        continue 'rounds;
                    }
                    Event::Unserved(_, reason) => {
                        let name = upstream.name();
                        return Err(failed(format!(
                            "the server `{name}` has not run the call: {reason}"
                        )));
                    }
                    Event::Lost(reason) => {
                        let name = upstream.name();
                        let cause = format!("the server `{name}` never answered: {reason}");
                        return Err((Outcome::Unknown, cause));
                    }
                }
            };
            let result = Json::from_raw(result).map_err(|error| {
                (Outcome::Unknown, format!("the server's answer was refused, because {error}"))
            })?;
            match result.value().get("resultType").map(Value::as_str) {
                None | Some(Some("complete")) => return Ok((result, false)),
                Some(Some("input_required")) => {}
                Some(_) => {
                    return Err((
                        Outcome::Unknown,
                        "the server's answer has an unknown type".into(),
                    ));
                }
            }
            let (requests, early) = (&result.value()["inputRequests"], std::mem::take(&mut early));
            let answers = self.relay_questions(exchange, upstream, requests, early);
            params.set("inputResponses", &answers.await.map_err(failed)?);
            match result.value().get("requestState") {
                Some(state) => params.set("requestState", state),
                None => drop(params.remove("requestState")),
            }
        }
        Err(failed(format!("the server was still asking for input after {MAX_ROUNDS} rounds")))
    }
}

/// Ends a screened tool result with a `note` in parchin's own words. Such a note instructs the
/// model, so screening would take it for a planted one. It must quote nothing that a tool wrote.
pub(crate) fn with_note(result: Json, note: Option<String>) -> Json {
    let Some(note) = note else { return result };
    let mut result = result.into_value();
    if let Some(blocks) = result.get_mut("content").and_then(Value::as_array_mut) {
        blocks.push(json!({"type": "text", "text": note}));
    }
    result.into()
}

fn text_param(params: &Object, key: &str) -> Result<String, Failure> {
    params.get(key).ok_or_else(|| Failure::bad_params(&format!("`{key}` must be a string")))
}

fn read_json(raw: Raw) -> Result<Json, Failure> {
    Json::from_raw(raw).map_err(|error| Failure::bad_params(&format!("parchin: {error}")))
}

/// A cut can leave an error without its code or message.
fn as_failure(error: Value) -> Failure {
    match error["code"].is_i64() && error["message"].is_string() {
        true => Failure(error),
        false => Failure::internal(&error.to_string()),
    }
}

impl From<String> for Halt {
    fn from(problem: String) -> Self {
        Self::Ours(format!("parchin: {problem}. The call has not run."))
    }
}

impl From<parchin::Error> for Halt {
    fn from(error: parchin::Error) -> Self {
        error.to_string().into()
    }
}

impl From<Admission> for Halt {
    fn from(admission: Admission) -> Self {
        match admission {
            Admission::Pending(pending) => Self::Ours(pending.message()),
            Admission::Refusal(refusal) => Self::Ours(refusal.message()),
            Admission::Permit(_) => String::from("there is nothing to send the call to").into(),
        }
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Ours(text) => Self::new(Self::REFUSED, &text),
            Halt::Theirs(failure) => failure,
        }
    }
}
