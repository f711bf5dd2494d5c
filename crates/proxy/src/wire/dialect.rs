//! What the proxy must know about a model API.
//!
//! No method and no field here has a default, so a new dialect does not compile until it has
//! decided every case. A dialect sees JSON values only: how a stream is framed is not its concern.

use std::collections::BTreeSet;
use std::fmt;

use http::HeaderMap;
use jiff::SignedDuration;
use parchin_core::money::prompt::Piece;
use parchin_core::money::reserve::{Allowance, Demand};
use parchin_core::money::{Bill, Lifetime};
use serde_json::Value;

use super::calls::Notes;
use super::stream::Gathered;
use super::{Context, Next, Request, ToolCall, ToolResult, dialects, usage};

/// The data of a stream's events, in order.
pub(super) type Events<'a> = &'a mut dyn Iterator<Item = Value>;

/// How one API writes its requests, replies and streams.
pub(super) trait Dialect: Sync {
    /// The paths at which it is metered, the main one first.
    fn endpoints(&self) -> &'static [Endpoint];

    /// What a request asks for, apart from its prompt.
    fn asked<'a>(&self, request: &'a Request) -> Asked<'a>;
    /// A request's blocks in the order in which they are cached, and the tool results among them.
    fn prompt<'a>(&self, body: &'a Value) -> (Vec<Piece<'a>>, Vec<ToolResult<'a>>);
    /// The text of a request's first user message, if the model has not spoken in it yet.
    fn opening_message(&self, request: &Request) -> Option<String>;
    /// What a request may use, apart from its input.
    fn demand(&self, request: &Request) -> Demand;
    /// The name of a feature in a request whose cost can be neither bounded nor metered.
    fn unmeterable<'a>(&self, body: &'a Value) -> Option<&'a str>;
    /// The policy's names for the tools in a request that the provider would run.
    fn hosted_tools(&self, body: &Value) -> BTreeSet<String>;

    /// Takes the provider-run tools of this name out of a request.
    fn withhold(&self, request: &mut Request, name: &str);
    /// Limits a request's output, and the calls of its provider-run tools, to `allowance`.
    fn keep_to(&self, request: &mut Request, allowance: &Allowance);
    /// Makes a stream state its usage. True if the client had not asked, and so does not expect it.
    fn ask_for_usage(&self, request: &mut Request) -> bool;
    /// Gives `text` as the result of calls that the provider remembers from an earlier reply.
    fn answer_calls(&self, request: &mut Request, ids: &[String], text: &str);
    /// Asks `model` in place of the request's own, if one model can stand in for another.
    fn set_model(&self, request: &mut Request, model: &str);

    /// Whether a saved reply, whose path is not known, is in this dialect.
    fn is_reply(&self, reply: &Value) -> bool;
    /// What a reply says about itself.
    fn metadata<'a>(&self, reply: &'a Value) -> Metadata<'a>;
    /// A reply's usage, with every token in one bucket.
    fn bill(&self, reply: &Value, context: &Context) -> usage::Read<Bill>;
    /// The calls that a reply asks the client to make.
    fn calls(&self, reply: &Value) -> Vec<ToolCall>;
    /// Replaces each stopped call of a reply by its note.
    fn stop_in_reply(&self, reply: &mut Value, notes: &Notes);

    /// Where in a stream a saved event belongs, if it shows that the stream is in this dialect.
    fn position(&self, event: &Value) -> Option<Position>;
    /// Adds an event to the reply that is gathered from a stream.
    fn meter(&self, gathered: &mut Gathered, event: Value) -> Next;
    /// Whether an event is, or may be, part of a tool call.
    fn begins_call(&self, event: &Value) -> bool;
    /// The calls in these events, each once. One that never ended has null arguments.
    fn streamed_calls(&self, events: Events) -> Vec<ToolCall>;
    /// A function that turns each event, in order, into those to send when these calls are stopped.
    fn stop_in_stream<'a>(&self, notes: &'a Notes) -> Box<dyn FnMut(Value) -> Vec<Value> + 'a>;
}

/// A path at which requests are metered.
pub(super) struct Endpoint {
    /// What follows `/v1/`. It is also the API's name in the log.
    pub path: &'static str,
    pub vendor: Vendor,
    /// A word that the JSON of every tool call contains.
    pub call_word: Option<&'static str>,
    /// The `type` of a text part in a tool's result.
    pub text_part: &'static str,
    /// The JSON pointer of a request's reasoning effort.
    pub effort: Option<&'static str>,
    /// Whether a request can be sent in the flex tier.
    pub has_flex: bool,
    /// Whether a later request can continue a reply by its id.
    pub is_continuable: bool,
    /// Whether the path with these parts returns an earlier reply.
    pub is_stored_at: fn(&[&str]) -> bool,
    /// The path that counts a request's input for nothing, and the keys that it takes.
    pub counting: Option<(&'static str, &'static [&'static str])>,
    pub batching: Option<Batching>,
    pub cache_probe: Option<CacheProbe>,
}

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
pub(super) struct Asked<'a> {
    pub model: &'a str,
    pub is_streamed: bool,
    /// The provider goes on with it after the connection has closed.
    pub is_background: bool,
    /// The reply that it continues, whose conversation it leaves out.
    pub previous: Option<&'a str>,
}

/// The members of a reply that [`Reply`](super::Reply) is made of.
pub(super) struct Metadata<'a> {
    pub id: &'a Value,
    pub model: &'a Value,
    /// In seconds since 1970.
    pub created: &'a Value,
    pub finish: &'a Value,
}

/// Where in a stream an event belongs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    First,
    Anywhere,
}

/// An API that the proxy meters: one endpoint of one dialect.
#[derive(Clone, Copy)]
pub struct Api {
    pub(super) dialect: &'static dyn Dialect,
    pub(super) endpoint: &'static Endpoint,
}

impl Api {
    /// Every API, in the order of the list in `dialects`.
    pub fn all() -> impl Iterator<Item = Self> {
        dialects::ALL.iter().flat_map(|&dialect| {
            dialect.endpoints().iter().map(move |endpoint| Self { dialect, endpoint })
        })
    }

    /// The API at `path`, which is what follows `/v1/`.
    pub fn at(path: &str) -> Option<Self> {
        Self::all().find(|api| path.eq_ignore_ascii_case(api.path()))
    }

    /// The API whose earlier replies are fetched from the path with these lower-case parts.
    pub fn stored_at(parts: &[&str]) -> Option<Self> {
        Self::all().find(|api| (api.endpoint.is_stored_at)(parts))
    }

    /// Its path after `/v1/`.
    pub fn path(self) -> &'static str {
        self.endpoint.path
    }

    /// Whose conventions it follows.
    pub fn vendor(self) -> Vendor {
        self.endpoint.vendor
    }

    /// Whether a later request can continue one of its replies by the id.
    pub fn is_continuable(self) -> bool {
        self.endpoint.is_continuable
    }

    /// How its requests go through OpenAI's Batch API, if they can.
    pub fn batching(self) -> Option<Batching> {
        self.endpoint.batching
    }

    /// The body that has `prefix` cached and asks for one word, if the API has a cache.
    pub fn cache_probe(self, model: &str, prefix: &str, is_long: bool) -> Option<Value> {
        Some(self.endpoint.cache_probe?(model, prefix, is_long, "Answer with one word: ready?"))
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path()
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.path())
    }
}

/// A family of APIs with one error shape, one way to send a key, and one way of caching.
#[derive(Clone, Copy)]
pub struct Vendor(pub(super) &'static Conventions);

/// What the APIs of one vendor, and of the servers that imitate it, have in common.
pub(super) struct Conventions {
    /// The provider that serves them under `/v1/`.
    pub name: &'static str,
    /// The API to use when nobody has chosen one.
    pub main_api: fn() -> Api,
    /// Whether a model's name shows that it is this vendor's.
    pub makes: fn(&str) -> bool,
    /// The header by which its SDKs are known, and the value that parchin's own requests give it.
    pub version_header: Option<(&'static str, &'static str)>,
    /// The header that takes a key in place of `Authorization`.
    pub key_header: &'static str,
    /// Whether a request with these headers must have its key in `key_header`.
    pub needs_key_header: fn(&HeaderMap) -> bool,
    /// Whether the path with these parts costs nothing, whatever the method.
    pub is_free: fn(&[&str]) -> bool,
    /// How many minutes a short-lived and a long-lived cache write are kept.
    pub cache_minutes: [i64; 2],
    /// The body of an error, from its HTTP status, code and message.
    pub error: fn(u16, &str, &str) -> Value,
}

impl Vendor {
    /// The vendor of each API, so that one may come more than once.
    pub fn all() -> impl Iterator<Item = Self> {
        Api::all().map(Api::vendor)
    }

    /// Whose SDK sent a request, going by its headers.
    pub fn of_client(headers: &HeaderMap) -> Self {
        let sent = |(name, _)| headers.contains_key(name);
        Self::all().find(|vendor| vendor.0.version_header.is_some_and(sent)).unwrap_or_default()
    }

    /// The vendor that makes `model`, or that `provider` is named after.
    pub fn of_model(model: &str, provider: Option<&str>) -> Self {
        let is_it = |vendor: &Self| Some(vendor.name()) == provider || (vendor.0.makes)(model);
        Self::all().find(is_it).unwrap_or_default()
    }

    /// The headers in which clients send a key. One may come more than once.
    pub fn key_headers() -> impl Iterator<Item = &'static str> {
        ["authorization"].into_iter().chain(Self::all().map(|vendor| vendor.0.key_header))
    }

    /// The header that must carry the key of a request, if `Authorization` will not do.
    pub fn needed_key_header(headers: &HeaderMap) -> Option<&'static str> {
        Some(Self::all().find(|vendor| (vendor.0.needs_key_header)(headers))?.0.key_header)
    }

    /// Whether the path with these lower-case parts is known to cost nothing.
    pub fn is_free(parts: &[&str]) -> bool {
        Self::all().any(|vendor| (vendor.0.is_free)(parts))
    }

    /// The provider that serves it under `/v1/`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The API to use when nobody has chosen one.
    pub fn main_api(self) -> Api {
        (self.0.main_api)()
    }

    /// The header that names the version of its APIs, with the value that parchin uses.
    pub fn version_header(self) -> Option<(&'static str, &'static str)> {
        self.0.version_header
    }

    /// How long it keeps a cache write.
    pub fn keeps(self, lifetime: Lifetime) -> SignedDuration {
        let [short, long] = self.0.cache_minutes;
        SignedDuration::from_mins(if lifetime == Lifetime::Long { long } else { short })
    }

    /// The body of an error with this HTTP `status`.
    pub fn error(self, status: u16, code: &str, message: &str) -> Value {
        (self.0.error)(status, code, message)
    }
}
