//! One guard around what an AI agent may call and read.
//!
//! Every call goes through the same two steps, whichever door it came in by. [`Guard::admit`]
//! judges it and, if it may run, returns a [`Permit`] that owns the arguments. The tool's output
//! becomes an [`Unscreened`], which only [`Guard::settle`] can open. Each step records what it did
//! in one transaction of the [`Store`], which all of a user's parchin processes share.
//!
//! ```
//! use parchin::{Admission, Call, Guard, Output, Source, Store};
//! use serde_json::json;
//!
//! # let home = tempfile::tempdir()?;
//! let policy = "version = 1\n[tools.search]\neffect = 'read'";
//! let guard = Guard::new(Store::open(home.path())?, &Source::from_text(policy, ".")?)?;
//!
//! let Admission::Permit(permit) = guard.admit(Call::new("s1", "search", json!({"q": "tea"})))? else {
//!     panic!("a declared read runs");
//! };
//! let result = guard.settle(permit.finish(Output::new(json!("Tea is a drink."))))?;
//! assert_eq!(result.tokens, 5);
//!
//! let undeclared = guard.admit(Call::new("s1", "delete", json!({})))?;
//! assert!(matches!(undeclared, Admission::Refusal(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod admit;
mod bundle;
pub mod coding;
mod detector;
mod digest;
mod error;
mod flow;
mod guard;
mod join;
pub mod model;
mod page;
mod paths;
mod permit;
mod pins;
mod preview;
mod receipt;
mod remote;
pub mod sandbox;
mod screen;
mod settle;
mod source;
pub mod store;
mod succession;
pub mod trial;
mod watch;

pub use admit::Venue;
pub use detector::{Download, load_detector};
pub use error::{Error, Result};
pub use guard::Guard;
pub use page::pager_schema;
pub use parchin_core::observation::Form;
pub use parchin_core::{
    Call, CallId, Caller, Context, Decision, Gate, Json, Policy, Schema, Verdict,
};
pub use permit::{
    Admission, Outcome, Output, Paging, Pending, Permit, Refusal, Screened, Unscreened,
};
pub use pins::PinChange;
pub use preview::Request;
pub use receipt::{Ended, Exit, Fate, Receipt, Resource, Status};
pub use remote::{Lack, StepUp};
pub use screen::{Finding, Purpose};
pub use source::{Origin, Source, policy_diff, read_text};
pub use store::Store;
pub use watch::Probe;
