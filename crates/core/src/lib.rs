//! The part of parchin that decides: no I/O, no clock, no async.
//!
//! A [`Policy`] says what is declared. [`Chain::decide`] gives the [`Decision`] on every
//! [`intent::Intent`]; for a [`Call`], it runs the [`Gate`]s. Whatever depends on the outside, such as a resolved path or
//! what a session has spent, is looked up by the caller and passed in, so the same inputs always
//! give the same decision.

pub mod address;
pub mod argument;
mod call;
pub mod coding;
mod decision;
pub mod event;
pub mod flow;
pub mod gate;
pub mod intent;
pub mod json;
pub mod money;
pub mod observation;
pub mod path;
pub mod policy;
pub mod proposal;
pub mod replay;
mod schema;
pub mod secret_files;
pub mod state;
pub mod switch;
pub mod tool_name;
pub mod trace;
pub mod verbs;
mod via;
pub mod visible;
mod wildcard;

pub use call::{BadCallId, Call, CallId, Caller};
pub use decision::{Decision, Verdict};
pub use gate::{Chain, Context, Gate, GateId};
pub use json::Json;
pub use policy::Policy;
pub use schema::Schema;
pub use via::{Door, Via};
pub use wildcard::Wildcard;
