//! What the proxy must know about a model API.
//!
//! No field here has a default, so a new dialect does not compile until it has decided every case.
//! A dialect sees JSON values only: how a stream is framed is not its concern.

use std::collections::BTreeSet;
use std::fmt;

use http::HeaderMap;
use jiff::SignedDuration;
use parchin_core::money::prompt::Piece;
use parchin_core::money::reserve::{Allowance, Demand};
use parchin_core::money::{Bill, Lifetime};
use serde_json::Value;

use super::calls::Notes;
use super::stream::Meter;
use super::{Context, Framing, Next, Request, ToolCall, ToolResult, dialects, usage};

/// An API that the proxy meters, and how it writes its requests, replies and streams.
pub struct Api {
    /// What follows `/v1/`. It is also the API's name in the log, and only that if there is an `in_path`.
    pub path: &'static str,
    pub(super) in_path: Option<InPath>,
    pub(crate) framing: Framing,
    /// Whose conventions it follows.
    pub vendor: &'static Vendor,
    /// How its requests go through OpenAI's Batch API, if they can.
    pub batching: Option<Batching>,
    pub(crate) cache_probe: Option<CacheProbe>,
    pub(crate) counting: Option<Counting>,
    /// Whether a request can be sent in the flex tier.
    pub(super) has_flex: bool,

    pub(super) asked: fn(&Value) -> Asked<'_>,
    pub(super) prompt: fn(&Value) -> Prompt<'_>,
    /// The text of a request's first user message, if the model has not spoken in it yet.
    pub(super) opening_message: fn(&Request) -> Option<String>,
    /// The user message that a request ends with, if it offers tools.
    pub(super) closing_prompt: fn(&Value) -> Option<String>,
    /// What a request may use, apart from its input.
    pub(super) demand: fn(&Request) -> Demand,
    /// The name of a feature in a request whose cost can be neither bounded nor metered.
    pub(super) unmeterable: fn(&Value) -> Option<&str>,
    /// The policy's names for the tools in a request that the provider would run.
    pub(super) hosted_tools: fn(&Value) -> BTreeSet<String>,
    /// Whether a request makes no sense without the provider-run tool of this name.
    pub(crate) needs_hosted: fn(&Value, &str) -> bool,

    /// Takes the provider-run tools of this name out of a request.
    pub(crate) withhold: fn(&mut Request, &str),
    /// Limits a request's output, and the calls of its provider-run tools, to an allowance.
    pub(super) keep_to: fn(&mut Request, &Allowance),
    /// Makes a stream state its usage. True if the client had not asked, and so does not expect it.
    pub(crate) ask_for_usage: fn(&mut Request) -> bool,
    /// Gives `text` as the result of calls that the provider remembers from an earlier reply.
    pub(crate) answer_calls: fn(&mut Request, ids: &[String], text: &str),
    /// The JSON pointer of a request's model, if one model can stand in for another.
    pub(super) model: Option<&'static str>,
    /// The JSON pointer of a request's reasoning effort.
    pub(super) effort: Option<&'static str>,
    /// The `type` of a text part in a tool's result.
    pub(super) text_part: &'static str,
    /// The key under which a text takes the place of a result, if that must stay an object.
    pub(super) text_key: Option<&'static str>,

    /// Whether a saved reply, whose path is not known, is from this API.
    pub(super) is_reply: fn(&Value) -> bool,
    pub(super) metadata: Metadata,
    /// A reply's usage, with every token in one bucket.
    pub(super) bill: fn(&Value, &Context) -> usage::Read<Bill>,
    /// Whether a later request can continue a reply by its id.
    pub(crate) is_continuable: bool,
    /// Whether the path with these lower-case parts returns an earlier reply.
    pub(crate) is_stored_at: fn(&[&str]) -> bool,
    pub(super) stream: Option<&'static Stream>,
    pub(super) calls: Option<&'static Calls>,
}

/// How an API is asked whose path names the model.
#[derive(Clone, Copy)]
pub(super) struct InPath {
    /// What an endpoint's path asks for, if it is one of this API's.
    pub target: fn(&str) -> Option<Target>,
    /// Says why the reply to a request with this query could not be read.
    pub check: fn(&Request, &str) -> Result<(), &'static str>,
}

/// What a path asks for.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub model: String,
    /// `None` if the body says.
    pub is_streamed: Option<bool>,
}

/// How a provider counts a request's input for nothing.
#[derive(Clone, Copy)]
pub(crate) struct Counting {
    /// The endpoint and the body that count a request to the given endpoint.
    pub request: fn(&Request, &str) -> (String, Value),
    /// The key of the count in the reply.
    pub tokens: &'static str,
}

/// How an API streams a reply.
pub(super) struct Stream {
    /// Where in a stream a saved event belongs, if it shows that the stream is from this API.
    pub position: fn(&Value) -> Option<Position>,
    /// Adds an event to the reply that is gathered from a stream.
    pub gather: fn(&mut Meter, Value) -> Next,
}

/// How an API writes the calls that a reply asks the client to make.
pub(super) struct Calls {
    /// Tells it from the other forms. APIs that share a form may each have a copy of it.
    pub name: &'static str,
    /// A word that the JSON of every call contains.
    pub word: &'static str,
    /// Whether each event of a stream has the form of a whole reply.
    pub streams_replies: bool,
    pub in_reply: fn(&Value) -> Vec<ToolCall>,
    /// Replaces each stopped call of a reply by its note.
    pub stop_in_reply: fn(&mut Value, &Notes),
    /// Whether an event is, or may be, part of a call.
    pub begins: fn(&Value) -> bool,
    /// The calls in these events, each once. One that never ended has null arguments.
    pub in_stream: fn(Events) -> Vec<ToolCall>,
    pub stop_in_stream: fn(&Notes) -> Rewrite<'_>,
    /// With `None`, the model gets no turn after a denial, and the client gets the note.
    pub turns: Option<&'static Turns>,
}

/// How an API asks again after stopped calls, and gives the client all turns as one reply.
pub(super) struct Turns {
    /// A stream as the same reply unstreamed, with its usage and all that the model must get back.
    pub whole: fn(Events) -> Value,
    /// Adds a reply to its request, with each call's note as its result, and sets the choice of tool by
    /// [`next_choice`](super::turns::next_choice). False if that cannot be done.
    pub follow: fn(&mut Request, reply: &Value, &Notes, is_last: bool) -> bool,
    /// Makes the entry of `tools` that offers a function: from its `name`, `description` and `parameters`.
    pub tool: fn(function: Value) -> Value,
    /// Gives the last unstreamed reply what it needs of the first. Usage is added afterwards.
    pub join: fn(first: &Value, last: &mut Value),
    /// Rewrites the next turn's events to go on from those `shown`. The client never gets those `dropped`,
    /// which are the rest of the turn before, from its first call on.
    pub resume: fn(shown: &[Value], dropped: Vec<Value>) -> Resume,
    /// The JSON pointers of the counts to add up: each in a reply, and in an event.
    pub usage: &'static [(&'static str, &'static str)],
}

/// A request's blocks in the order in which they are cached, and the tool results among them.
pub(super) type Prompt<'a> = (Vec<Piece<'a>>, Vec<ToolResult<'a>>);
/// The data of a stream's events, in order.
pub(super) type Events<'a> = &'a mut dyn Iterator<Item = Value>;
/// Turns each event of a stream, in order, into those to send when some of its calls are stopped.
pub(super) type Rewrite<'a> = Box<dyn FnMut(Value) -> Vec<Value> + 'a>;
/// Turns each event of a later turn, in order, into those to send.
pub(super) type Resume = Box<dyn FnMut(Value) -> Vec<Value> + Send + Sync>;
/// Makes the body that has `prefix` cached, for the long lifetime or not, and asks `question`.
type CacheProbe = fn(model: &str, prefix: &str, is_long: bool, question: &str) -> Value;

/// How the requests of an API go through OpenAI's Batch API.
#[derive(Clone, Copy)]
pub struct Batching {
    /// The body that asks about an input.
    pub body: fn(&str) -> Value,
    /// Gives a body those of the defaults that it lacks.
    pub fill: fn(&mut Value, &Defaults),
    /// The text of a reply.
    pub text: fn(&Value) -> String,
}

/// What all requests of a batch have, unless one brings its own.
#[derive(Clone, Copy, Debug)]
pub struct Defaults<'a> {
    /// The model.
    pub model: Option<&'a str>,
    /// The reasoning effort.
    pub effort: Option<&'a str>,
    /// What comes before each input.
    pub instructions: Option<&'a str>,
    /// The output cap.
    pub max_output: u64,
}

/// What a request asks for, apart from its prompt.
pub(crate) struct Asked<'a> {
    pub model: &'a str,
    pub is_streamed: bool,
    /// The provider goes on with it after the connection has closed.
    pub is_background: bool,
    /// The reply that it continues, whose conversation it leaves out.
    pub previous: Option<&'a str>,
}

/// The JSON pointers of what a [`Reply`](super::Reply) says about itself.
#[derive(Clone, Copy)]
pub(super) struct Metadata {
    pub id: &'static str,
    pub model: &'static str,
    /// In seconds since 1970.
    pub created: &'static str,
    pub finish: &'static str,
}

/// Where in a stream an event belongs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    First,
    Anywhere,
}

impl Api {
    /// Every API, in the order of the list in `dialects`.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        dialects::ALL.iter().copied()
    }

    /// Whether its replies can hold tool calls.
    pub(crate) fn has_calls(&self) -> bool {
        self.calls.is_some()
    }

    /// The API at `path`, which is what follows `/v1/` or another version.
    pub fn at(path: &str) -> Option<&'static Self> {
        Self::all().find(|api| match api.in_path {
            Some(in_path) => (in_path.target)(path).is_some(),
            None => path.eq_ignore_ascii_case(api.path),
        })
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.path)
    }
}

/// A family of APIs with one error shape, one way to send a key, and one way of caching.
pub struct Vendor {
    /// The provider that serves them under `/v1/`.
    pub name: &'static str,
    /// The API to use when nobody has chosen one.
    pub main_api: &'static Api,
    /// Whether a model's name shows that it is this vendor's.
    pub(super) makes: fn(&str) -> bool,
    /// The header by which its SDKs are known, and the value that parchin's own requests give it.
    pub(crate) version_header: Option<(&'static str, &'static str)>,
    /// The header that takes a key in place of `Authorization`.
    pub(super) key_header: &'static str,
    /// The parameter of a URL that may hold the key in place of `key_header`.
    pub(super) key_parameter: Option<&'static str>,
    /// Whether a request with these headers, to this endpoint, must have its key in `key_header`.
    pub(super) needs_key_header: fn(&HeaderMap, &str) -> bool,
    /// How its clients use a flat-rate plan in place of a key.
    pub(crate) sign_in: SignIn,
    /// Whether the path with these lower-case parts costs nothing, whatever the method.
    pub(crate) is_free: fn(&[&str]) -> bool,
    /// How many minutes a short-lived and a long-lived cache write are kept.
    pub(super) cache_minutes: [i64; 2],
    /// The body of an error, from its HTTP status, code and message.
    pub(crate) error: fn(u16, &str, &str) -> Value,
}

/// A vendor's sign-in to a flat-rate plan.
pub(crate) struct SignIn {
    /// Whether a request with these headers is sent under it.
    pub is_used: fn(&HeaderMap) -> bool,
    /// The name of the provider that takes it.
    pub provider: &'static str,
    /// That provider's address, if it is not the vendor's API.
    pub base_url: Option<&'static str>,
}

impl Vendor {
    /// The vendor of each API, so that one may come more than once.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        Api::all().map(|api| api.vendor)
    }

    /// Whose SDK sent a request, going by its headers.
    pub fn of_client(headers: &HeaderMap) -> &'static Self {
        let sent = |(name, _)| headers.contains_key(name);
        Self::all().find(|vendor| vendor.version_header.is_some_and(sent)).unwrap_or(Self::DEFAULT)
    }

    /// The vendor that makes `model`, or that `provider` is named after.
    pub fn of_model(model: &str, provider: Option<&str>) -> &'static Self {
        let is_it = |vendor: &&Self| Some(vendor.name) == provider || (vendor.makes)(model);
        Self::all().find(is_it).unwrap_or(Self::DEFAULT)
    }

    /// The headers in which clients send a key. One may come more than once.
    pub fn key_headers() -> impl Iterator<Item = &'static str> {
        ["authorization"].into_iter().chain(Self::all().map(|vendor| vendor.key_header))
    }

    /// The header that must carry the key of a request, if `Authorization` will not do.
    pub fn needed_key_header(headers: &HeaderMap, endpoint: &str) -> Option<&'static str> {
        let vendor = Self::all().find(|vendor| (vendor.needs_key_header)(headers, endpoint));
        vendor.map(|vendor| vendor.key_header)
    }

    /// Moves a key from a URL's `query` to its header, where tokens and held keys are dealt with. Returns the rest.
    pub(crate) fn move_key(query: &str, headers: &mut HeaderMap) -> Option<String> {
        let mut rest: Vec<_> = query.split('&').collect();
        for vendor in Self::all() {
            rest.retain(|pair| {
                let key = pair.split_once('=').filter(|it| Some(it.0) == vendor.key_parameter);
                let key = key.and_then(|(_, key)| key.parse().ok());
                key.map(|key| headers.insert(vendor.key_header, key)).is_none()
            });
        }
        (!rest.is_empty()).then(|| rest.join("&"))
    }

    /// How long it keeps a cache write.
    pub fn keeps(&self, lifetime: Lifetime) -> SignedDuration {
        let [short, long] = self.cache_minutes;
        SignedDuration::from_mins(if lifetime == Lifetime::Long { long } else { short })
    }
}

/// Whether a request has a key, and every key that it has starts with `prefix`.
pub(super) fn has_only_keys_like(headers: &HeaderMap, prefix: &str) -> bool {
    let values = Vendor::key_headers().flat_map(|name| headers.get_all(name));
    let mut keys = values.map(|value| value.to_str().unwrap_or_default()).peekable();
    keys.peek().is_some()
        && keys.all(|key| key.strip_prefix("Bearer ").unwrap_or(key).starts_with(prefix))
}
