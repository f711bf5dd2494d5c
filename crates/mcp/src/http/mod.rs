//! Serving many callers over Streamable HTTP, at `/mcp`.
//!
//! Every request is authenticated by itself, and is judged with its own token's scopes. A modern
//! request stands alone. A legacy one belongs to a session, which only its caller can use. That is
//! the transport's session: budgets belong to the guard's, so a new `initialize` resets nothing.
//!
//! `Host` and `Origin` are left to the server that mounts these routes.

mod entry;
mod reply;
mod sessions;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use entry::Entry;
use parchin::{Caller, Guard};
use parchin_http::header_text;
use reply::{Refusal, Replies};
use sessions::Sessions;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, Identity, Session};
use crate::lanes::Tenants;
use crate::wire::{Failure, Message, Object, batch, salvage_id};
use crate::{Gateway, era, headers};

/// Less than over stdio, since many callers may be sending at once.
const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const METADATA: &str = "/.well-known/oauth-protected-resource";

/// The gateway's HTTP endpoint.
pub struct Door {
    gateway: Arc<Gateway>,
    entry: Entry,
    sessions: Arc<Sessions>,
    local_session: Option<String>,
    closing: CancellationToken,
}

impl Door {
    /// A door to the guard's servers. With `no_auth`, a request with no token is the local user's,
    /// and is in `local_session` unless it names another. It needs a multi-threaded Tokio runtime.
    pub fn new(
        guard: Arc<Guard>,
        no_auth: bool,
        local_session: Option<String>,
    ) -> parchin_auth::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            entry: Entry::new(&guard, no_auth)?,
            gateway: Gateway::with(guard, || Tenants::Shared(Mutex::default())),
            sessions: Arc::default(),
            local_session,
            closing: CancellationToken::new(),
        }))
    }

    /// Its routes: `/mcp`, and the metadata that tells clients where to get a token.
    pub fn router(self: &Arc<Self>) -> Router {
        let paths = ["/mcp", "/mcp/", METADATA, &format!("{METADATA}/{{*resource}}")];
        let routes =
            paths.iter().fold(Router::new(), |routes, path| routes.route(path, any(enter)));
        routes.with_state(Arc::clone(self))
    }

    /// Starts the servers and loads the detector now, so that the first caller need not wait.
    pub fn warm_up(&self) {
        let guard = Arc::clone(&self.gateway.guard);
        if !self.gateway.upstreams.is_empty() {
            self.gateway.start_servers();
            std::thread::spawn(move || guard.warm_up());
        }
    }

    /// Ends the streams that would otherwise stay open for ever. Calls go on to their answers.
    pub fn close(&self) {
        self.closing.cancel();
    }

    /// Stops the servers, and waits until they have ended.
    pub async fn stop_servers(&self) {
        self.gateway.stop_servers().await;
    }

    async fn serve(self: &Arc<Self>, request: Request) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let headers = &head.headers;
        if head.uri.path().starts_with(METADATA) {
            return self.entry.metadata();
        }
        let caller = self.entry.admit(headers).await?;
        match head.method {
            Method::POST => self.post(caller, headers, read(headers, body).await?).await,
            Method::GET if headers.contains_key(headers::SESSION) => {
                Ok(self.sessions.find(&caller, headers)?.stream(self.lapse(headers)).await)
            }
            Method::DELETE if headers.contains_key(headers::SESSION) => {
                self.sessions.find(&caller, headers)?.client.gone.cancel();
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send MCP messages with POST")
                .with(header::ALLOW, "POST")),
        }
    }

    async fn post(
        self: &Arc<Self>,
        caller: Caller,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Response, Refusal> {
        let (messages, is_batch) = parse(&body)?;
        drop(body);
        let mut identity =
            Identity { session: self.session(&caller, headers)?, caller, headers: None };
        let request = match messages.as_slice() {
            [Message::Request { id, method, params }] if !is_batch => {
                Some((id, method.as_str(), params))
            }
            _ => None,
        };
        let version = header_text(headers, headers::VERSION);
        let says_modern = version.is_some_and(|version| !era::LEGACY.contains(&version));
        let (mut session_id, mut session) = (None, None);
        match request.map(|(id, method, params)| (id, method, params, era::version_in(params))) {
            Some((id, method, params, Some(version))) => {
                let hello = || era::Hello::from_meta(&params.get("_meta").unwrap_or_default());
                let checked =
                    headers::check(headers, &version, method, params).and_then(|()| hello());
                checked.map_err(|failure| Refusal::of(failure).about(Some(id.clone())))?;
                identity.headers = Some(headers.clone());
            }
            Some((_, "initialize", ..)) => {
                let (id, opened) = self.sessions.open(&self.gateway, &identity)?;
                (session_id, session) = (Some(id), Some(opened));
            }
            Some((id, ..)) if says_modern && !headers.contains_key(headers::SESSION) => {
                let failure = Failure::bad_params("`_meta` lacks the protocol version");
                return Err(Refusal::of(failure).about(Some(id.clone())));
            }
            // A modern client's notifications need nothing done: it cancels by hanging up.
            None if version == Some(era::MODERN) && !is_batch => {
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            _ if says_modern => {
                let message = "this request cannot be made in that `MCP-Protocol-Version`";
                return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
            }
            _ => session = Some(self.sessions.find(&identity.caller, headers)?),
        }
        let client = session.as_ref().map(|session| Arc::clone(&session.client));
        let client = client.unwrap_or_else(|| {
            Client::new(identity.caller.clone(), identity.session.clone(), Arc::new(drop))
        });
        let (mut replies, outbox) = Replies::new(self, &client, &identity, &messages, headers)?;
        replies.is_batch = is_batch;
        if request.is_some_and(|(_, method, _)| method == "subscriptions/listen") {
            replies.until = Some(self.lapse(headers));
        }
        for message in messages {
            self.gateway.receive(&client, &identity, message, outbox.clone());
        }
        drop(outbox);
        let mut response = replies.respond().await;
        response.headers_mut().extend(session_id);
        Ok(response)
    }

    fn session(&self, caller: &Caller, headers: &HeaderMap) -> Result<Session, Refusal> {
        let local = self.local_session.as_deref().filter(|_| *caller == Caller::local());
        Ok(match header_text(headers, "x-parchin-session").or(local) {
            Some(named) => Session::Named(named.into()),
            None => Session::Implicit(self.gateway.guard.implicit_session(caller)?),
        })
    }

    /// Done when a stream that these headers opened must end: its token has lapsed, or we are closing.
    fn lapse(self: &Arc<Self>, headers: &HeaderMap) -> reply::Until {
        let (door, headers) = (Arc::clone(self), headers.clone());
        Box::pin(
            async move { _ = door.closing.run_until_cancelled(door.entry.lapse(&headers)).await },
        )
    }
}

async fn enter(State(door): State<Arc<Door>>, request: Request) -> Response {
    let [origin, asked] = [header::ORIGIN, header::ACCESS_CONTROL_REQUEST_HEADERS]
        .map(|name| request.headers().get(name).cloned());
    let mut response = match *request.method() {
        Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        _ => door.serve(request).await.unwrap_or_else(IntoResponse::into_response),
    };
    // A request that has come this far is from an origin that the server allows.
    if let Some(origin) = origin {
        let fixed = HeaderValue::from_static;
        response.headers_mut().extend([
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (header::ACCESS_CONTROL_ALLOW_METHODS, fixed("GET, POST, DELETE")),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(fixed("authorization"))),
            (header::ACCESS_CONTROL_EXPOSE_HEADERS, fixed("mcp-session-id, www-authenticate")),
            (header::VARY, fixed("origin")),
        ]);
    }
    response
}

async fn read(headers: &HeaderMap, body: Body) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message =
            format!("the request is over the limit of {} MB; send less", MAX_BODY_BYTES >> 20);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, &message)
    };
    let kind = header_text(headers, "content-type").unwrap_or_default().to_ascii_lowercase();
    if !kind.starts_with("application/json") || headers.contains_key(header::CONTENT_ENCODING) {
        let message = "send uncompressed JSON, with `Content-Type: application/json`";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    } else if header_text(headers, "content-length").and_then(|n| n.parse().ok())
        > Some(MAX_BODY_BYTES)
    {
        return Err(too_large());
    }
    let bytes =
        tokio::time::timeout(UPLOAD_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive in time");
    bytes.map_err(slow)?.map_err(|_| too_large())
}

/// The messages in a body, and whether they came as a batch, as revision 2025-03-26 allows.
fn parse(body: &[u8]) -> Result<(Vec<Message>, bool), Refusal> {
    let body = parchin_http::sse::without_mark(body);
    let one = |bytes: &[u8]| {
        Message::parse(bytes).map_err(|failure| Refusal::of(failure).about(salvage_id(bytes)))
    };
    if !body.trim_ascii_start().starts_with(b"[") {
        return Ok((vec![one(body)?], false));
    }
    let items = batch(body).map_err(Refusal::of)?;
    let messages =
        items.iter().map(|item| one(item.get().as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let stands_alone =
        |method: &str, params: &Object| method == "initialize" || era::version_in(params).is_some();
    match messages.iter().any(
        |m| matches!(m, Message::Request { method, params, .. } if stands_alone(method, params)),
    ) {
        true => Err(Refusal::of(Failure::invalid("this request cannot be part of a batch"))),
        false => Ok((messages, true)),
    }
}
