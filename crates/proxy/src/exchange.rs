//! One metered request, from its body to its settlement.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use parchin::model::{Claim, Ending, Hold, ModelAdmission, ModelSession, Spent, Used};
use parchin_core::money::budget::Delay;
use parchin_core::money::{Tier, Usage};
use parchin_core::policy::WIRE_PAGER;
use parchin_core::trace::TraceParent;
use parchin_http::header_text;
use serde_json::Value;

use crate::carry_on::{self, Turn};
use crate::door::{Answer, Arrival};
use crate::problem::Problem;
use crate::reply_calls::Judged;
use crate::upload::Upload;
use crate::upstream::{Failure, SILENCE, end_to_end};
use crate::wire::framework_tools::FrameworkTools;
use crate::wire::{Api, Context, Reply, Request, ToolCall, calls};
use crate::{body, hosted_tools, prompt, relay, reply_calls};

const FLEX_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// The pauses after each time that flex has no capacity, unless the provider names another.
const FLEX_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A request that holds its budget. It must end in [`Exchange::settle`].
pub(crate) struct Exchange {
    pub arrival: Arc<Arrival>,
    pub turn: Turn,
    pub request: Request,
    pub context: Context,
    /// The client did not ask for a chat stream's usage, so it must not get that chunk.
    pub hides_usage: bool,
    claim: Arc<Claim>,
    hold: Box<Hold>,
    started: Instant,
    first: Option<Duration>,
}

/// The start of a reply, with its body if that has been read.
pub(crate) type Answered = (reqwest::Response, Option<Bytes>);

/// An unstreamed reply that has been settled, or the error in its place.
pub(crate) struct Finished {
    /// Its status and headers. An error of parchin's own has its body here too.
    pub head: Response,
    pub body: Option<Bytes>,
    pub json: Value,
    pub calls: Vec<ToolCall>,
    pub judged: Judged,
}

pub(crate) async fn run(mut arrival: Arrival, api: &'static Api, body: Body, mut answer: Answer) {
    let (vendor, body) = (arrival.vendor, body::read(&arrival.headers, body).await);
    arrival.headers.remove(header::CONTENT_ENCODING);
    arrival.headers.remove(header::CONTENT_LENGTH);
    let opened = async { Exchange::open(arrival, Turn::first(api, body?), &mut answer).await };
    let mut exchange = match opened.await {
        Ok(exchange) => exchange,
        Err(problem) => return drop(answer.send(problem.answer(vendor))),
    };
    let response = match exchange.send(&mut answer).await {
        Ok((reply, None)) if exchange.is_stream(&reply) => {
            return relay::stream(exchange, reply, answer).await;
        }
        Ok(answered) => carry_on::reply(exchange, answered, &mut answer).await,
        Err(failure) => exchange.fail(failure).await.head,
    };
    let _ = answer.send(response);
}

impl Exchange {
    pub async fn open(
        mut arrival: Arrival,
        mut turn: Turn,
        answer: &mut Answer,
    ) -> Result<Self, Problem> {
        let api = turn.api;
        let prepare = || {
            let prepared = body::work_on(turn.body.len(), || prompt::prepare(&arrival, &turn));
            prepared.map(|(request, claim)| (request, Arc::new(claim)))
        };
        let (mut request, mut claim) = prepare()?;
        let hold = loop {
            let admission = tokio::select! {
                biased;
                admission = arrival.proxy.budgets.admit(&claim) => admission?,
                () = answer.closed() => return Err(hung_up().problem),
            };
            match admission {
                ModelAdmission::Held(hold) => break hold,
                ModelAdmission::Refused(decision) => return Err(Problem::refused(&decision)),
                ModelAdmission::Outdated => (request, claim) = prepare()?,
                ModelAdmission::Delayed(Delay::Wait) => {}
                ModelAdmission::Delayed(Delay::Measure) => {
                    let claim = Arc::make_mut(&mut claim);
                    if !prompt::measure(&request, claim)?
                        && let Some(tokens) = prompt::count(&arrival, &request).await
                    {
                        claim.counted(tokens);
                    }
                }
            }
        };
        turn.has_our_pager = request.has_our_pager;
        if turn.session.is_none() && !arrival.sender.may_have_hooks {
            let user_agent = header_text(&arrival.headers, "user-agent").unwrap_or_default();
            turn.framework_tools = Arc::new(FrameworkTools::of(
                request.body(),
                user_agent,
                &claim.session().loaded.policy,
            ));
        }
        request.keep_to(hold.allowance());
        if hold.allowance().hosted_calls == Some(0)
            && let Err(problem) =
                hosted_tools::withhold_for_budget(&arrival, claim.session(), &mut request)
        {
            arrival.proxy.budgets.settle(*hold, Ending::unsent("budget")).await;
            return Err(problem);
        }
        // A coding agent's first messages hold the project's files, so its hooks report its prompts.
        if hold.turn() == 1
            && !arrival.sender.may_have_hooks
            && let Some(text) = request.opening_message()
        {
            // If this fails, nothing is vouched for, and calls ask.
            let _ = tokio::task::block_in_place(|| claim.session().note_prompt(&text));
        }
        if let Some(sandbox) = &arrival.sender.sandbox
            && let Some(prompt) = request.closing_prompt()
        {
            let is_first = request.opening_message().is_some();
            tokio::task::block_in_place(|| sandbox.note_prompt(&prompt, is_first));
        }
        if let Some(trace) = arrival.sender.trace {
            set(
                &mut arrival.headers,
                "traceparent",
                TraceParent { span: hold.id().span(), ..trace },
            );
        }
        let (context, hides_usage) = (request.context(), (api.ask_for_usage)(&mut request));
        Ok(Self {
            arrival: Arc::new(arrival),
            turn,
            request,
            context,
            hides_usage,
            claim,
            hold,
            started: Instant::now(),
            first: None,
        })
    }

    pub fn session(&self) -> &Arc<ModelSession> {
        self.claim.session()
    }

    pub fn is_stream(&self, reply: &reqwest::Response) -> bool {
        let kind = header_text(reply.headers(), "content-type");
        reply.status().is_success()
            && self.request.api.framing.is_stream(kind, self.request.asked().is_streamed)
    }

    /// Sends the request, and waits for its reply to begin.
    pub async fn send(&mut self, answer: &mut Answer) -> Result<Answered, Failure> {
        let sent = self.send_in_any_tier(answer).await;
        self.first = Some(self.started.elapsed());
        sent
    }

    /// Sends it as flex while that is on and has capacity, and then as it is.
    async fn send_in_any_tier(&mut self, answer: &mut Answer) -> Result<Answered, Failure> {
        let pauses = FLEX_PAUSES.into_iter().chain([Duration::ZERO]).filter(|_| self.goes_flex());
        for pause in pauses.collect::<Vec<_>>() {
            let mut reply = self.attempt(Some("flex"), answer).await?;
            let mut body = None;
            if reply.status() == StatusCode::TOO_MANY_REQUESTS {
                let unbilled = |failure| Failure { was_sent: false, ..failure };
                body = Some(self.arrival.upstream.whole(&mut reply).await.map_err(unbilled)?);
            }
            if !body.as_deref().is_some_and(lacks_capacity) {
                self.context.tier = Some(Tier::FLEX);
                return Ok((reply, body));
            }
            let asked = header_text(reply.headers(), "retry-after")
                .and_then(|seconds| seconds.parse().ok());
            let asked = asked.map(Duration::from_secs).filter(|_| !pause.is_zero());
            tokio::time::sleep(asked.unwrap_or(pause).min(LONGEST_PAUSE)).await;
        }
        Ok((self.attempt(None, answer).await?, None))
    }

    /// Flex is used unless the price table knows the model and knows of no flex for it.
    fn goes_flex(&self) -> bool {
        self.arrival.upstream.flex && self.request.may_be_flex() && {
            let (policy, day) = (&self.claim.session().loaded.policy, self.hold.day());
            policy
                .prices
                .tariff(self.request.model(), day)
                .ok()
                .is_none_or(|tariff| tariff.rates(&Tier::FLEX, 0).is_ok())
        }
    }

    async fn attempt(
        &self,
        tier: Option<&str>,
        answer: &mut Answer,
    ) -> Result<reqwest::Response, Failure> {
        if answer.is_closed() {
            return Err(hung_up());
        }
        let unsent =
            |why| Failure { kind: "invalid", was_sent: false, problem: Problem::invalid(why) };
        let (body, upload) = Upload::of(self.request.to_bytes(tier).map_err(unsent)?);
        let Arrival { upstream, path, query, headers, .. } = &*self.arrival;
        let patience = if tier.is_some() { FLEX_TIMEOUT } else { SILENCE };
        let sending = upstream.send(
            Method::POST,
            (path, query.as_deref()),
            headers.clone(),
            Some(body),
            patience,
        );
        // Hanging up stops a stream. A plain request runs on and is billed, so it is seen out.
        let reply = tokio::select! {
            biased;
            reply = sending => reply,
            () = answer.closed(), if self.request.asked().is_streamed => Err(Failure { was_sent: true, ..hung_up() }),
        };
        reply.map_err(|it| Failure { was_sent: it.was_sent && upload.is_complete(), ..it })
    }

    /// Reads and settles an unstreamed reply.
    pub async fn finish(self, (mut reply, body): Answered, answer: &Answer) -> Finished {
        let status = reply.status();
        let body = match body {
            Some(body) => body,
            None => match self.arrival.upstream.whole(&mut reply).await {
                Ok(body) => body,
                Err(failure) => {
                    return self.fail(Failure { was_sent: status.is_success(), ..failure }).await;
                }
            },
        };
        let (mut ending, mut json, mut tool_calls) = (Ending::default(), Value::Null, Vec::new());
        if status.is_success() {
            json = body::work_on(body.len(), || read_json(&body));
            if json.is_null() && !self.arrival.sender.observes && calls::may_be_in(&body) {
                return self.fail(unreadable()).await;
            }
            let read = Reply::read(self.request.api, &json, &self.context);
            tool_calls.clone_from(&read.calls);
            ending = self.ending(read, None, body.len() as u64 / 2);
        }
        ending.status = Some(status.as_u16());
        let head = self.response(&mut reply, Body::empty());
        let judged = self.settle(ending, &tool_calls, || answer.is_closed()).await;
        Finished { head, body: Some(body), json, calls: tool_calls, judged }
    }

    pub async fn fail(self, failure: Failure) -> Finished {
        let used = match failure.was_sent {
            false => Used::Nothing,
            true if self.request.asked().is_streamed && !self.request.asked().is_background => {
                self.unknown("the stream was cut", None, 0)
            }
            true if matches!(failure.kind, "broken" | "timeout")
                && !self.request.asked().is_background =>
            {
                self.unknown("the connection broke before the reply was whole", None, 0)
            }
            true => Used::Open("the provider did not answer, and may have billed the request"),
        };
        let vendor = self.arrival.vendor;
        let ending = Ending { used, error: Some(failure.kind), ..Ending::default() };
        let (head, judged) =
            (failure.problem.answer(vendor), self.settle(ending, &[], || true).await);
        Finished { head, body: None, json: Value::Null, calls: Vec::new(), judged }
    }

    /// How the request ended, given what was read of its reply.
    pub fn ending(&self, reply: Reply, early: Option<Usage>, output_bytes: u64) -> Ending {
        let used = match &reply.bill {
            _ if self.request.asked().is_background
                && (reply.is_pending() || reply.finish.is_none()) =>
            {
                Used::Open("a background response is charged its hold until it is fetched")
            }
            Ok(bill) => Used::Billed(bill.clone()),
            Err(why) => self.unknown(why, early, output_bytes),
        };
        Ending { continuable: self.request.api.is_continuable, ..ending(reply, used) }
    }

    fn unknown(&self, why: &'static str, early: Option<Usage>, output_bytes: u64) -> Used {
        let mut claim = Claim::clone(&self.claim);
        // If this fails, the estimate goes by the prompt's size.
        let _ = prompt::measure(&self.request, &mut claim);
        Used::Unknown { why, early, output_bytes, input: claim.input }
    }

    /// The provider's status and headers on `body`, with word of any change to the request.
    pub fn response(&self, reply: &mut reqwest::Response, body: Body) -> Response {
        let mut response = mirror(reply, body);
        set(response.headers_mut(), "x-parchin-session", &self.claim.session().key);
        if !self.request.withheld.is_empty() {
            set(
                response.headers_mut(),
                "x-parchin-tools-removed",
                self.request.withheld.join(", "),
            );
        }
        if let Some(cap) = self.hold.allowance().output {
            set(response.headers_mut(), "x-parchin-output-cap", cap);
        }
        if let Some(calls) = self.hold.allowance().hosted_calls {
            set(response.headers_mut(), "x-parchin-hosted-calls", calls);
        }
        response
    }

    /// Settles it, and admits the `calls` in its reply. See [`reply_calls::admit`].
    pub async fn settle(
        self,
        ending: Ending,
        calls: &[ToolCall],
        is_gone: impl Fn() -> bool + Sync,
    ) -> Judged {
        let Self { arrival, turn, claim, hold, first, started, .. } = self;
        let ending = Ending { first, took: started.elapsed(), ..ending };
        if calls.is_empty() {
            let is_whole = ending.error.is_none()
                && ending.finish.as_deref().is_some_and(|it| !carry_on::is_cut_short(it));
            arrival.planting().filter(|_| is_whole).inspect(|planting| planting.note_answer());
            let spent = arrival.proxy.budgets.settle(*hold, ending).await;
            return Judged { spent, ..Judged::default() };
        }
        let session = Arc::clone(claim.session());
        // The hold is renewed for as long as its claim is kept.
        drop(claim);
        let (offered, ended) = (&turn.framework_tools, Some((*hold, ending)));
        let is_page = |call: &ToolCall| {
            let is_ours = || {
                tokio::task::block_in_place(|| session.has_cut(&call.arguments)).unwrap_or(false)
            };
            call.name == WIRE_PAGER && (turn.has_our_pager || is_ours())
        };
        let (pages, others): (Vec<_>, Vec<_>) = calls.iter().cloned().partition(is_page);
        let planting = arrival.planting();
        let judged = reply_calls::admit(&session, &others, offered, planting, ended, is_gone).await;
        judged.with_pages(pages, others.is_empty())
    }
}

pub(crate) fn ending(reply: Reply, used: Used) -> Ending {
    Ending {
        used,
        error: (reply.finish.as_deref() == Some("failed")).then_some("failed"),
        reply: reply.id,
        model: reply.model,
        finish: reply.finish,
        calls: reply
            .calls
            .into_iter()
            .map(|call| (call.id.chars().take(256).collect(), call.name))
            .collect(),
        ..Ending::default()
    }
}

/// A reply's JSON as a lenient client would read it, or null.
pub(crate) fn read_json(body: &[u8]) -> Value {
    serde_json::from_str(String::from_utf8_lossy(body).trim_start_matches('\u{feff}'))
        .unwrap_or_default()
}

/// A response with the status and headers of `reply`.
pub(crate) fn mirror(reply: &mut reqwest::Response, body: Body) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) =
        (reply.status(), std::mem::take(reply.headers_mut()));
    end_to_end(response.headers_mut());
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
}

/// Says in headers what a reply cost.
pub(crate) fn set_cost(headers: &mut HeaderMap, spent: &Spent) {
    headers.insert("x-parchin-cost-basis", HeaderValue::from_static(spent.basis.as_str()));
    spent.usd.into_iter().for_each(|usd| set(headers, "x-parchin-cost-usd", usd));
}

fn set(headers: &mut HeaderMap, name: &'static str, value: impl ToString) {
    if let Ok(value) = HeaderValue::try_from(value.to_string()) {
        headers.insert(name, value);
    }
}

/// A client might find a call in JSON that parchin cannot read.
pub(crate) fn unreadable() -> Failure {
    let message = "the provider's reply is not valid JSON, so its tool calls cannot be judged";
    Failure {
        kind: "unreadable",
        was_sent: true,
        problem: Problem::new(StatusCode::BAD_GATEWAY, "unreadable", message),
    }
}

fn hung_up() -> Failure {
    Failure {
        kind: "client_gone",
        was_sent: false,
        problem: Problem::invalid("the client hung up"),
    }
}

/// Whether a 429 is flex's lack of capacity, and not the caller's own rate limit or quota.
fn lacks_capacity(body: &[u8]) -> bool {
    let error =
        serde_json::from_slice::<Value>(body).unwrap_or_default().to_string().to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
    says(&["unavailable", "capacity"]) || !says(&["rate_limit", "quota"])
}
