//! `/health` and `/ready`, for a supervisor and a load balancer.
//!
//! They take no token and any `Host`, since a probe sends neither, so they tell nothing but the
//! status. The cause goes to the server's own output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use parchin::Guard;
use parchin_core::visible;
use tokio::sync::Mutex;

/// One look at the store answers for this long, so that strangers cannot keep it busy.
const FRESH: Duration = Duration::from_millis(500);

/// Whether one server can take requests.
pub struct Health {
    guard: Arc<Guard>,
    is_stopping: AtomicBool,
    /// When the store was last tried, and whether it worked.
    last: Mutex<Option<(Instant, bool)>>,
}

impl Health {
    /// It is ready while the store and the policy of `guard` can be read.
    pub fn new(guard: Arc<Guard>) -> Arc<Self> {
        Arc::new(Self { guard, is_stopping: false.into(), last: Mutex::default() })
    }

    /// Its routes.
    pub fn router(self: &Arc<Self>) -> Router {
        let this = Arc::clone(self);
        let ready = async move || match this.is_ready().await {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        };
        Router::new().route("/health", get(async || "ok\n")).route("/ready", get(ready))
    }

    /// Fails `/ready` from now on.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    async fn is_ready(&self) -> bool {
        if self.is_stopping.load(Ordering::Relaxed) {
            return false;
        }
        let mut last = self.last.lock().await;
        if let Some((_, works)) = last.filter(|(at, _)| at.elapsed() < FRESH) {
            return works;
        }
        let tried = tokio::task::block_in_place(|| {
            self.guard.store().probe().and_then(|()| self.guard.refresh())
        });
        match (&tried, last.is_none_or(|(_, worked)| worked)) {
            (Err(error), true) => {
                eprintln!("parchin: not ready: {}", visible::block(&error.to_string()))
            }
            (Ok(_), false) => eprintln!("parchin: ready again"),
            _ => {}
        }
        last.insert((Instant::now(), tried.is_ok())).1
    }
}
