//! The log's record of one model request: metadata and money, and no content.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parchin_core::Verdict;
use parchin_core::money::{Cost, Lifetime, Tier, Usage, Usd};
use serde::{Deserialize, Serialize};

use crate::store::Event;

/// The id of a model request, which is also that of its span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RequestId(pub(crate) i64);

impl RequestId {
    pub(crate) fn random() -> crate::Result<Self> {
        Ok(Self((getrandom::u64()? >> 1).max(1) as i64))
    }

    /// The id of its span.
    pub fn span(self) -> u64 {
        self.0 as u64
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<RequestId> for String {
    fn from(id: RequestId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RequestId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        i64::from_str_radix(&text, 16).map(Self)
    }
}

/// How far a cost can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The reply's own usage, at listed prices.
    #[default]
    Exact,
    /// Something had to be assumed; the note says what.
    Estimate,
    /// An estimate that is the most it can have cost. The true usage replaces it if it comes.
    Held,
    /// No price is known.
    Unpriced,
}

impl Basis {
    /// The word for it in headers and reports, where a hold is one more estimate.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Estimate | Self::Held => "estimate",
            Self::Unpriced => "unpriced",
        }
    }
}

/// A model request, as the log has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    /// Its id.
    pub request: RequestId,
    /// Whether it was sent.
    pub verdict: Option<Verdict>,
    /// The gate that refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
    /// The policy key behind the refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Who sent it.
    pub caller: String,
    /// A keyed digest of the name of the caller's end user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The session that is charged for it, if that is not its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
    /// The version of the policy.
    pub policy: String,
    /// The session's turn.
    pub turn: u64,
    /// The provider's name in the policy.
    pub provider: String,
    /// The API's path, such as `chat/completions`.
    pub api: String,
    /// The model that it asked for.
    pub model: String,
    /// The model that the reply named, if that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    /// The tier that it is priced at.
    pub tier: Tier,
    /// Whether it was streamed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streamed: bool,
    /// Whether it is known only from an agent's telemetry.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
    /// Whether a flat-rate plan paid for it. Its `usd` is then what it would cost at list prices.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub subscription: bool,
    /// The cache lifetime that it asked for, and that lifetime in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<(Lifetime, i64)>,
    /// The output cap that parchin set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_cap: Option<u64>,
    /// When it was sent.
    pub started: Timestamp,
    /// Milliseconds until the reply began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_ms: Option<u64>,
    /// Milliseconds until it ended.
    pub ms: u64,
    /// The provider's HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// What went wrong, in a word of our own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The provider's id for the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// Why the reply ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish: Option<String>,
    /// The tools that the reply called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<String>,
    /// What it used.
    pub usage: Usage,
    /// What that cost, if it has a price.
    pub usd: Option<Usd>,
    /// What it would have cost with no cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncached_usd: Option<Usd>,
    /// What the budgets were charged: `usd`, the hold if there is no price, or nothing under a subscription.
    pub charged: Usd,
    /// How far the cost can be relied on.
    pub basis: Basis,
    /// Why it is not exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// For each tool, the input tokens that were its results, and their share of the cost.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub carried: BTreeMap<String, (u64, Usd)>,
    /// The earlier record that this one replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrects: Option<i64>,
    /// The request whose stopped calls it answers, if parchin made it and not the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<RequestId>,
    /// The caller's trace context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

impl Event for Spent {
    const KIND: &'static str = "model";
}

impl Spent {
    /// The day whose prices and daily limits apply to it.
    pub fn day(&self) -> Date {
        day_of(self.started)
    }

    /// Makes `cost` its cost.
    pub fn take_cost(&mut self, Cost { usd, uncached, notes }: Cost) {
        (self.usd, self.charged) = (Some(usd), if self.subscription { Usd::ZERO } else { usd });
        self.uncached_usd = (uncached != usd).then_some(uncached);
        self.basis = if notes.is_empty() { Basis::Exact } else { Basis::Estimate };
        self.note = (!notes.is_empty()).then(|| notes.join("; "));
    }

    /// The model that answered.
    pub fn answering_model(&self) -> &str {
        self.answered_by.as_deref().unwrap_or(&self.model)
    }
}

pub(super) fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}
