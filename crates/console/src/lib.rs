//! What parchin does for its operator: the web console, desktop notifications, webhooks and health checks.
//!
//! The page is static and holds no data. All that it shows comes from `/api/operator/`, which takes
//! an operator's token in the `Authorization` header and in no other way. There is no cookie, so
//! another site cannot make a browser act with the operator's authority.
//!
//! It needs tokio's multi-threaded runtime.

mod api;
mod assets;
mod capabilities;
mod changes;
pub mod desktop;
mod endpoint;
mod findings;
mod grants;
mod health;
mod link;
mod list;
mod log;
pub mod openapi;
mod pages;
mod question;
mod sessions;
mod spend;
pub mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::map_response;
use axum::response::Response;
pub use health::Health;
pub use link::Link;
use parchin::{Guard, Store};
pub use question::notify;

const SWEEP: Duration = Duration::from_secs(5);

/// With Trusted Types required and no policy allowed, the browser refuses to read any string as markup.
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The console of one server.
pub struct Console {
    guard: Arc<Guard>,
    store: Store,
    link: Option<Arc<Link>>,
}

impl Console {
    /// `store` should be a connection of its own, so that no call waits for a page's query.
    pub fn new(guard: Arc<Guard>, store: Store) -> Arc<Self> {
        Arc::new(Self { guard, store, link: None })
    }

    /// A console that also lets in the browser that follows `link`.
    pub fn with_link(guard: Arc<Guard>, store: Store, link: Arc<Link>) -> Arc<Self> {
        Arc::new(Self { guard, store, link: Some(link) })
    }

    /// Its routes: `/`, `/console/…` and `/api/operator/…`. They do their own authentication.
    pub fn router(self: &Arc<Self>) -> Router {
        let sign_in = self.link.as_ref().map(Link::router).unwrap_or_default();
        assets::router()
            .merge(sign_in)
            .nest(endpoint::PREFIX, api::router(self))
            .layer(map_response(harden))
    }

    /// Adds its routes under `/api/` to an OpenAPI description.
    pub fn describe(description: &mut openapi::Description) {
        api::endpoints().iter().for_each(|endpoint| endpoint.describe(description));
    }

    /// A task that logs the calls whose process has died, so that a page need not write to show them. It also
    /// deletes the passages of findings that have expired.
    pub async fn sweep(self: Arc<Self>) {
        // A store that is down is reported by every call, and the next round looks at everything.
        let mut is_up_to_date = false;
        loop {
            let sweep = || match is_up_to_date {
                true => self.store.close_newly_abandoned(),
                false => self.store.close_abandoned(None),
            };
            let sweep = || sweep().and_then(|()| self.store.drop_expired_passages());
            is_up_to_date = tokio::task::block_in_place(sweep).is_ok();
            tokio::time::sleep(SWEEP).await;
        }
    }
}

async fn harden(mut response: Response) -> Response {
    let header = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    response.headers_mut().extend(HEADERS.map(header));
    response
}
