//! What differs between the protocol's two eras.
//!
//! A legacy peer introduces itself once, in `initialize`. A modern one does so in the `_meta` of
//! every request, and expects every result to say what type of result it is.

use parchin_core::json::to_raw;
use serde_json::{Value, json};

use crate::wire::{Failure, Object, Raw};

pub(crate) const MODERN: &str = "2026-07-28";
/// The newest first.
pub(crate) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";

/// How a client introduces itself.
#[derive(Clone, Debug)]
pub(crate) struct Hello {
    pub version: &'static str,
    pub capabilities: Value,
    /// Self-declared, so for display only.
    pub info: Value,
}

impl Hello {
    pub fn from_initialize(params: &Object) -> Self {
        let asked = params.get::<String>("protocolVersion");
        let known = LEGACY.into_iter().find(|version| Some(*version) == asked.as_deref());
        Self {
            version: known.unwrap_or(LEGACY[0]),
            capabilities: params.get("capabilities").unwrap_or_default(),
            info: params.get("clientInfo").unwrap_or_else(own_info),
        }
    }

    /// The introduction in a modern request's `_meta`, if it has one.
    pub fn from_meta(meta: &Object) -> Result<Option<Self>, Failure> {
        let Some(asked) = meta.get::<String>(VERSION) else { return Ok(None) };
        if asked != MODERN {
            let mut failure = Failure::new(-32022, "unsupported protocol version");
            failure.0["data"] = json!({"supported": [MODERN], "requested": asked});
            return Err(failure);
        }
        let missing = || Failure::bad_params(&format!("`_meta` lacks `{CAPABILITIES}`"));
        Ok(Some(Self {
            version: MODERN,
            capabilities: meta.get(CAPABILITIES).ok_or_else(missing)?,
            info: meta.get(CLIENT_INFO).unwrap_or_else(own_info),
        }))
    }

    /// How we introduce ourselves in this one's era, when we speak for no client in particular.
    pub fn anonymous(&self) -> Self {
        let version = if self.is_modern() { MODERN } else { LEGACY[0] };
        Self { version, capabilities: json!({}), info: own_info() }
    }

    pub fn is_modern(&self) -> bool {
        self.version == MODERN
    }

    /// Whether the client can show a form. An empty `elicitation` means that it can.
    pub fn has_forms(&self) -> bool {
        let modes = self.capabilities["elicitation"].as_object();
        modes.is_some_and(|modes| modes.is_empty() || modes.contains_key("form"))
    }

    pub fn initialize_params(&self) -> Object {
        let version = if self.is_modern() { LEGACY[0] } else { self.version };
        let Self { capabilities, info, .. } = self;
        Object::of(
            &json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}),
        )
    }

    /// Puts the introduction into a request for a modern server.
    pub fn add_to(&self, meta: &mut Object) {
        meta.set(VERSION, &MODERN);
        meta.set(CAPABILITIES, &self.capabilities);
        meta.set(CLIENT_INFO, &self.info);
    }

    /// Takes any introduction out of a request for a legacy server.
    pub fn remove_from(meta: &mut Object) {
        [VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL]
            .iter()
            .for_each(|key| drop(meta.remove(key)));
    }
}

/// The protocol version that a request names, which only a modern one does.
pub(crate) fn version_in(params: &Object) -> Option<String> {
    params.get::<Object>("_meta")?.get(VERSION)
}

pub(crate) fn own_info() -> Value {
    json!({"name": "parchin", "version": env!("CARGO_PKG_VERSION")})
}

/// Gives an error the code that a modern client expects.
pub(crate) fn modernise_failure(mut failure: Failure) -> Failure {
    const NO_SUCH_RESOURCE: i64 = -32002;
    if failure.code() == Some(NO_SUCH_RESOURCE) {
        failure.0["code"] = (-32602).into();
    }
    failure
}

/// Adds to the result of `method` whatever a modern client requires and it lacks.
pub(crate) fn modernise(method: &str, result: Raw) -> Raw {
    let Some(mut object) = Object::parse(&result) else { return result };
    if object.raw("resultType").is_none() {
        object.set("resultType", &"complete");
    }
    if method.ends_with("/list") || matches!(method, "server/discover" | "resources/read") {
        // What a caller may see depends on who they are, and every read must reach the gates.
        object.set("ttlMs", &0);
        object.set("cacheScope", &"private");
    }
    to_raw(&object)
}
