//! The loopback address to which the browser brings the authorization code (RFC 8252).

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use crate::{Error, Result};

const PATIENCE_MINUTES: u64 = 10;

pub(super) struct Callback {
    pub uri: String,
    path: String,
    listener: TcpListener,
}

impl Callback {
    /// Listens at `uri`, or on any free port.
    pub async fn listen(uri: Option<&str>) -> Result<Self> {
        let text = uri.unwrap_or("http://127.0.0.1:0/callback");
        let failed = |cause| Error::Listen { uri: text.into(), cause };
        let url = Url::parse(text).map_err(|error| failed(std::io::Error::other(error)))?;
        let host = if url.host_str() == Some("[::1]") { "::1" } else { "127.0.0.1" };
        let listener = TcpListener::bind((host, url.port().unwrap_or(0))).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let uri = uri.map_or_else(|| format!("http://{address}/callback"), String::from);
        Ok(Self { uri, path: url.path().into(), listener })
    }

    /// The parameters of the first visit that has `state`. Any page can make the browser send
    /// others, so those neither end the wait nor count.
    pub async fn wait(self, state: String) -> Result<HashMap<String, String>> {
        let (found, mut visits) = mpsc::channel(1);
        let path = self.path;
        let page = async move |uri: Uri| {
            let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            let query: HashMap<_, _> = query.into_owned().collect();
            let headers = [(header::CONNECTION, "close"), (header::CACHE_CONTROL, "no-store")];
            if uri.path() != path || query.get("state") != Some(&state) {
                return (
                    StatusCode::BAD_REQUEST,
                    headers,
                    "This is not the login that parchin awaits.\n",
                );
            }
            let _ = found.try_send(query);
            (StatusCode::OK, headers, "You can close this page. The terminal says how it went.\n")
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let server = axum::serve(self.listener, Router::new().fallback(page));
        let server =
            tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
        let visit = timeout(Duration::from_secs(PATIENCE_MINUTES * 60), visits.recv()).await;
        drop(stop);
        // The page must go out, but a browser's spare connection need not be waited for.
        let _ = timeout(Duration::from_millis(500), server).await;
        visit.ok().flatten().ok_or(Error::NoCallback(PATIENCE_MINUTES))
    }
}
