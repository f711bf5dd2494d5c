//! One guard around what an AI agent may call and read.
//!
//! A [`Guard`] enforces a policy on the tools of an agent that runs in your process. It shares its
//! [`Store`] with the `parchin` command, so approvals, kill switches, the log and the console work
//! as they do for any other agent.
//!
//! ```
//! use parchin::{Call, Guard, Ran, Source, Store, json};
//!
//! # let home = tempfile::tempdir()?;
//! let policy = "version = 1\n[tools.search]\neffect = 'read'";
//! // In a program of your own: `Guard::from_file("parchin.toml")?`.
//! let guard = Guard::new(Store::open(home.path())?, &Source::from_text(policy, ".")?)?;
//!
//! let search = Call::new("s1", "search", json!({"q": "tea"}));
//! let ran = guard.run(search, |_args| Ok::<_, String>(json!("Tea is a drink.")))?;
//! assert_eq!(ran.into_content(), "Tea is a drink.");
//!
//! let delete = Call::new("s1", "delete", json!({}));
//! let ran = guard.run(delete, |_| -> Result<_, String> { unreachable!("it is not declared") })?;
//! assert!(matches!(ran, Ran::Refusal(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | guard a tool | [`Guard::run`]; for an async one, [`Guard::admit`] and then [`Guard::settle`] |
//! | say what the user asked for, which vouches for destinations | [`Guard::prompt`] |
//! | answer a call that waits | [`Store::approve`], [`Store::reject`] |
//! | add a rule in code | [`Gate`], [`Guard::with_gate`] |
//! | have the model state its action first | [`Guard::proposal_schema`], [`Guard::propose`] |
//! | read a cut result, or see what was read | [`Guard::page`], [`Guard::ledger`], [`Guard::mask`] |
//! | see how a run went | [`Store::receipt`], [`Store::records`] |
//! | defend a retrieval service, or scan any text | [`text::rag`], [`text::detect`] |
//! | price a model's usage | [`money`] |
//!
//! [`examples`] has whole programs.
//!
//! # The two steps
//!
//! [`Guard::admit`] judges a call and, if it may run, returns a [`Permit`] that owns the arguments.
//! The tool's output becomes an [`Unscreened`], which only [`Guard::settle`] can open, so a loop that
//! forgets to screen a result has nothing to show its model. A refusal is a value. An [`Error`] means
//! that there is no decision, and then the call must not run.
//!
//! Each step is one transaction of the store and blocks while it runs. A guard can be shared between
//! threads; in async code, call it from `spawn_blocking` or its like.
//!
//! What is hidden from these pages serves parchin's own doors, and may change in any release.
//!
//! # Features
//!
//! All are on by default. With `default-features = false`, the crate has a store in SQLite and the
//! built-in detector, and compiles no TLS and no async runtime. Whatever needs a feature that is off
//! fails with [`Error::MissingFeature`], so a guard never runs with less than its policy asks for.
//!
//! | Feature | Is needed for |
//! |---|---|
//! | `postgres` | a store in PostgreSQL: [`Store::connect`], `PARCHIN_STORE` or a [`store::URL_FILE`] |
//! | `classifiers` | a policy with `[detect.onnx]` or `[detect.judge]` |
//! | `sandbox` | a call to `shell` under a policy with `[sandbox]`, and the hooks of coding agents |

#![cfg_attr(
    not(all(feature = "postgres", feature = "sandbox")),
    allow(dead_code, unused_imports, reason = "some shared code serves only these features")
)]

mod admit;
#[doc(hidden)]
pub mod agent;
mod bundle;
#[doc(hidden)]
#[cfg(all(unix, feature = "sandbox"))]
pub mod coding;
mod cut_note;
#[cfg_attr(not(feature = "classifiers"), path = "no_classifiers.rs")]
mod detector;
mod digest;
mod error;
mod flow;
#[doc(hidden)]
pub mod frameworks;
mod guard;
mod loaded_policy;
#[doc(hidden)]
pub mod model;
mod own_words;
mod page;
mod page_key;
mod passages;
mod paths;
mod permit;
mod pins;
mod preview;
mod proposal;
mod receipt;
mod retrieval;
mod run;
mod same_call;
#[doc(hidden)]
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod screen;
mod sealed;
mod secret_values;
mod settle;
mod source;
pub mod store;
mod surveyed;
mod tool_call;
#[doc(hidden)]
pub mod trial;
mod watch;
mod widen;
mod work;

pub use error::{Error, Result};
pub use guard::Guard;
#[doc(inline)]
pub use model::{Ledger, Masked};
pub use page::{PAGER_DESCRIPTION, pager_schema};
pub use parchin_core::event::Outcome;
pub use parchin_core::observation::Form;
pub use parchin_core::proposal::{BadActions, BadProposal, Proposal, Risk};
pub use parchin_core::{
    Call, CallId, Caller, Context, Decision, Gate, Json, Policy, Schema, Verdict,
};
pub use permit::{Admission, Output, Paging, Pending, Permit, Refusal, Screened, Unscreened};
pub use preview::Request;
pub use proposal::{Proposed, Reply};
pub use receipt::{Ended, Fate, Receipt, Resource, Status};
pub use run::Ran;
pub use screen::Finding;
#[doc(no_inline)]
pub use serde_json::{Value, json};
pub use source::{Origin, Source};
#[doc(inline)]
pub use store::Store;
pub use tool_call::Venue;
pub use work::{ChangedFile, Question, Work};
// For the doors.
#[doc(hidden)]
pub use {
    detector::{Download, load_detector},
    loaded_policy::LoadedPolicy,
    parchin_core::{event::Exit, intent::Lack},
    screen::Purpose,
    source::{policy_diff, read_text, read_text_from},
    store::PinChange,
    watch::Probe,
    widen::StepUp,
};

/// The parts of a [`Policy`], and of the [`Context`] that a [`Gate`] is given.
pub mod policy {
    pub use parchin_core::Wildcard;
    pub use parchin_core::argument::{Argument, Place};
    pub use parchin_core::flow::Destination;
    pub use parchin_core::policy::{
        Approval, ArgRule, Effect, Kind, OnInjection, PolicyError, Session, Tool,
    };
    pub use parchin_core::state::{Meter, State};
    pub use parchin_core::switch::{Switch, Target};
}

/// Prices and exact costs. A policy's own table is [`Policy::prices`].
pub mod money {
    pub use parchin_core::money::reserve::Amount;
    pub use parchin_core::money::{Bill, Cost, Prices, Tier, Unpriced, Usage, Usd};
}

/// Work on text alone, with no policy or store: detection, sanitising, redaction, and retrieval.
pub mod text {
    pub use parchin_text::{detect, rag, sanitise, secrets, tokens};
}

/// Whole programs. Each is also in the crate's `examples` folder.
///
/// # A loop that meets its budget
///
/// ```
#[doc = include_str!("../examples/budget.rs")]
/// ```
///
/// # A gate of your own
///
/// ```
#[doc = include_str!("../examples/custom_gate.rs")]
/// ```
///
/// # A structured proposal
///
/// ```
#[doc = include_str!("../examples/proposal.rs")]
/// ```
#[cfg(any(doc, doctest))]
pub mod examples {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
