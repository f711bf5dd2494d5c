//! Flow control: knowing where each destination came from.
//!
//! Once a session has read anything that an outsider could write, a call may reach only the
//! destinations that something trustworthy vouches for. The evidence is always positive. Nothing
//! here looks for an attacker's address in what was read, because an attacker can respell it.

mod destination;
mod evidence;
mod mentions;
mod prompt;
mod reach;

pub use destination::{Destination, mailbox};
pub use evidence::{Evidence, Reader};
pub use mentions::mentioned;
pub use prompt::vouched_by_prompt;
pub use reach::{Reach, Role, Target};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// The result in which something was first seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct FirstSeen {
    /// The tool that returned it.
    pub tool: String,
    /// The turn.
    pub turn: u64,
}

/// What a session and its sub-agents have been exposed to. Only a person can loosen it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Labels {
    /// The first result that an outsider could have written to.
    pub tainted: Option<FirstSeen>,
    /// The first result that was secret.
    pub secret: Option<FirstSeen>,
    /// The first result in which a planted instruction was found.
    pub planted: Option<FirstSeen>,
    /// Whether a person has cleared the labels, vouching for everything before that.
    pub released: bool,
    /// The money that calls have spent without asking.
    pub spent: Decimal,
}

/// What the flow gate knows about one call.
#[derive(Clone, Debug, Default)]
pub struct Exposure {
    /// The session's labels.
    pub labels: Labels,
    /// Where the call reaches, with what the store knows of each target filled in.
    pub reach: Reach,
}

impl std::fmt::Display for FirstSeen {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the result of {} at turn {}", crate::visible::excerpt(&self.tool), self.turn)
    }
}
