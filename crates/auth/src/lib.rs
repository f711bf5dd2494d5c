//! OAuth on both sides of the gateway.
//!
//! To its callers parchin is a resource server: a [`Verifier`] turns an access token into a caller
//! and its scopes. To its servers it is a client: [`Credentials`] logs in, keeps the tokens in the
//! store, and refreshes them. The two halves share no token, so a caller's is never forwarded.
//!
//! It needs tokio's multi-threaded runtime.

mod challenge;
mod client;
mod discovery;
mod error;
mod resource;
pub mod web;

pub use challenge::Challenge;
pub use client::{Credentials, Granted, LoggedOut, Login};
pub use error::{Error, Result};
pub use resource::{Rejection, Verifier};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The value of an environment variable that the policy names.
pub fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().map(|value| value.trim().to_owned());
    value.filter(|value| !value.is_empty()).ok_or_else(|| Error::Unset(name.into()))
}

/// Seconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
