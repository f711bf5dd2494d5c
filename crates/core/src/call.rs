//! A call, who makes it, and its id.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::proposal::Proposal;
use crate::{Json, Via, Wildcard};

/// One request to use a tool, as a door hands it to the pipeline.
#[derive(Clone, Debug)]
pub struct Call {
    /// Who is calling.
    pub caller: Caller,
    /// The session, as the host names it. Never text that the model wrote.
    pub session: String,
    /// The tool's name in the policy.
    pub tool: String,
    /// The arguments.
    pub args: Json,
    /// The agent's turn, if the host counts turns. Otherwise each call is a turn.
    pub turn: Option<u64>,
    /// The W3C trace context that the call belongs to.
    pub traceparent: Option<String>,
    /// How it came in, if another door may see it too.
    pub via: Option<Via>,
    /// The structured proposal that it was made from.
    pub proposal: Option<Box<Proposal>>,
}

impl Call {
    /// A call by the local user. A model chooses the tool's name and the log keeps it, so a secret
    /// in the name is redacted.
    pub fn new(session: impl Into<String>, tool: impl Into<String>, args: impl Into<Json>) -> Self {
        let tool: String = tool.into();
        let (session, tool) = (session.into(), parchin_text::secrets::redact(&tool).into_owned());
        Self {
            caller: Caller::local(),
            session,
            tool,
            args: args.into(),
            turn: None,
            traceparent: None,
            via: None,
            proposal: None,
        }
    }
}

/// Whoever a door authenticated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// A stable name, shown in the log.
    pub name: String,
    /// The scopes of the caller's token. `None` leaves the policy's scopes as they are.
    pub scopes: Option<Vec<Wildcard>>,
}

impl Caller {
    const LOCAL: &str = "local";

    /// The user who started parchin.
    pub fn local() -> Self {
        Self { name: Self::LOCAL.into(), scopes: None }
    }

    /// The store's name for one of this caller's sessions. Callers choose their session ids, so
    /// the same id from two callers must not be the same session.
    pub fn session_key(&self, session: &str) -> String {
        let session = session.replace('%', "%25").replace('/', "%2F");
        if self.name == Self::LOCAL { session } else { format!("{}/{session}", self.name) }
    }

    /// The caller and the session that make the [key](Self::session_key) `key`.
    #[doc(hidden)]
    pub fn of_key(key: &str) -> (Self, String) {
        let (name, session) = key.split_once('/').unwrap_or((Self::LOCAL, key));
        (Self { name: name.into(), scopes: None }, session.replace("%2F", "/").replace("%25", "%"))
    }
}

/// The id of a call: its place in the log, then random digits so that a mistyped id names nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(i64);

/// Crockford's base 32, which has no letters that look like digits.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const RANDOM_BITS: u32 = 20;

/// Text that cannot be a [`CallId`].
#[derive(Debug, thiserror::Error)]
#[error("that is not a call id; ids look like `c1k7f3`")]
pub struct BadCallId;

impl CallId {
    /// The id of the call that the log's record number `record` opens.
    pub fn new(record: i64, random: u32) -> Self {
        Self(record << RANDOM_BITS | i64::from(random >> (32 - RANDOM_BITS)))
    }

    /// The id that the store keeps as `number`.
    pub fn from_number(number: i64) -> Self {
        Self(number)
    }

    /// The id as the store keeps it. Later calls have larger numbers.
    pub fn number(self) -> i64 {
        self.0
    }

    /// The number of the call's first record in the log.
    pub fn first_record(self) -> i64 {
        self.0 >> RANDOM_BITS
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let length = (i64::BITS - self.0.leading_zeros()).div_ceil(5);
        let digit = |place| char::from(DIGITS[(self.0 >> (5 * place) & 31) as usize]);
        f.pad(&std::iter::once('c').chain((0..length).rev().map(digit)).collect::<String>())
    }
}

impl FromStr for CallId {
    type Err = BadCallId;

    fn from_str(text: &str) -> Result<Self, BadCallId> {
        let digits = text.trim().strip_prefix(['c', 'C']).ok_or(BadCallId)?;
        let number = digits.bytes().try_fold(0i64, |number, byte| {
            let digit = DIGITS.iter().position(|digit| *digit == byte.to_ascii_lowercase())?;
            Some(number.checked_mul(32)? + digit as i64)
        });
        number.filter(|number| *number > 0).map(Self).ok_or(BadCallId)
    }
}

impl Serialize for CallId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CallId {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        String::deserialize(reader)?.parse().map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for CallId {
    fn schema_name() -> Cow<'static, str> {
        "CallId".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "description": "The id of a call.", "examples": ["c1k7f3"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_being_typed() {
        let id = CallId::new(1_000_000, 0xdead_beef);
        assert_eq!(id.to_string().to_uppercase().parse::<CallId>().unwrap(), id);
        assert_eq!(id.first_record(), 1_000_000);
        assert!("czzzzzzzzzzzzzzzzzz".parse::<CallId>().is_err());
    }

    #[test]
    fn no_session_id_reaches_another_callers_session() {
        let remote = |name: &str| Caller { name: name.into(), scopes: None };
        assert_ne!(Caller::local().session_key("bob/s"), remote("bob").session_key("s"));
        assert_ne!(remote("a").session_key("b/s"), remote("a/b").session_key("s"));
    }
}
