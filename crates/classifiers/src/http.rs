//! Blocking HTTP requests, for callers that may or may not be inside an async runtime.

use std::time::Duration;
use std::{io, panic, thread};

use reqwest::{ClientBuilder, Url};

/// Makes `builder` give a request `patience` in all.
pub(crate) fn with_limits(builder: ClientBuilder, patience: Duration) -> ClientBuilder {
    builder
        .connect_timeout(Duration::from_secs(15))
        .timeout(patience)
        .user_agent(concat!("parchin/", env!("CARGO_PKG_VERSION")))
        // A connection cannot outlive the runtime that `wait` made for it.
        .pool_max_idle_per_host(0)
}

/// Runs `work` on a thread and a runtime of its own, since a runtime cannot start inside another.
/// Neither is kept, so a process may fork between requests.
pub(crate) fn wait<T: Send>(work: impl Future<Output = T> + Send) -> io::Result<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let done = runtime.block_on(work);
        // A look-up of a name may still be stuck.
        runtime.shutdown_background();
        Ok(done)
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// `url` if it is a web address with no credentials in it, which errors would repeat.
pub(crate) fn web_address(url: &str) -> Option<Url> {
    let url = Url::parse(url).ok()?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    (is_plain && matches!(url.scheme(), "http" | "https")).then_some(url)
}
