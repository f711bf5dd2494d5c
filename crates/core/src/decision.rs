//! What a gate, or the whole chain, says about a call.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::flow::Destination;
use crate::{Gate, GateId};

/// The reason of a decision that a person has made.
pub(crate) const APPROVED: &str = "approved";

/// The three answers, from the most lenient to the strictest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The call runs.
    Allow,
    /// The call runs once a person approves it.
    Ask,
    /// The call does not run.
    Deny,
}

/// A verdict with its grounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Decision {
    /// The answer.
    pub verdict: Verdict,
    /// The gate that asked or denied. The chain fills this in.
    pub gate: Option<String>,
    /// Why; and for a denial, what the agent may do instead. Written for the model to read.
    pub reason: Cow<'static, str>,
    /// The policy key or built-in rule behind the verdict, for the person who maintains the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// For an ask: what a person could grant, so that the same question does not come again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Destination>,
}

impl Default for Decision {
    fn default() -> Self {
        Self::pass()
    }
}

impl Decision {
    /// The rule of a question that asks about nothing but its grants, and so does not come once they hold.
    #[doc(hidden)]
    pub const NOT_GRANTED: &str = "not granted";

    /// No objection.
    pub fn pass() -> Self {
        Self::new(Verdict::Allow, "")
    }

    /// The call needs a person's approval.
    pub fn ask(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Verdict::Ask, reason)
    }

    /// The call must not run.
    pub fn deny(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Verdict::Deny, reason)
    }

    /// Names the rule behind this decision.
    #[must_use]
    pub fn by_rule(self, rule: impl Into<String>) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    /// Names the gate behind this decision.
    #[must_use]
    pub fn at_gate(self, gate: &str) -> Self {
        Self { gate: Some(gate.into()), ..self }
    }

    /// Names the built-in gate behind this decision.
    #[must_use]
    pub fn by_gate(self, gate: GateId) -> Self {
        self.at_gate(gate.name())
    }

    /// Whether it allows because a person has said yes.
    pub fn is_approval(&self) -> bool {
        self.verdict == Verdict::Allow && self.reason == APPROVED
    }

    /// The built-in gate that asked or denied, if it was one.
    pub fn gate_id(&self) -> Option<GateId> {
        GateId::named(self.gate.as_deref()?)
    }

    pub(crate) fn new(verdict: Verdict, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { verdict, gate: None, reason: reason.into(), rule: None, grants: Vec::new() }
    }
}
