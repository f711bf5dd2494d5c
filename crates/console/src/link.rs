//! Signing a browser in to the console with no token to paste.
//!
//! The link holds a code, which works once and is exchanged for a token. Both exist only in this process, and
//! end with it. A browser's arguments can be seen by an agent, so the browser is not given the link. It is given
//! a page that leads there, in the state folder, which no agent can read.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use tempfile::TempPath;

use crate::api::bearer;
use crate::openapi::Failure;

/// An open tab asks for news each second, or each minute while it is in the background.
const IDLE: Duration = Duration::from_secs(600);

/// One person's way into one console.
pub struct Link {
    operator: String,
    code: String,
    token: String,
    usage: Mutex<Usage>,
}

struct Usage {
    is_spent: bool,
    last: Instant,
    /// The page that leads to the link, which is deleted once that is spent.
    page: Option<TempPath>,
}

impl Link {
    /// A link for the person whom the log is to call `operator`.
    pub fn new(operator: String) -> io::Result<Arc<Self>> {
        let usage = Mutex::new(Usage { is_spent: false, last: Instant::now(), page: None });
        Ok(Arc::new(Self { operator, code: secret()?, token: secret()?, usage }))
    }

    /// The link to the console at `address`. Show it to the person alone.
    pub fn url(&self, address: SocketAddr) -> String {
        format!("http://{address}/console/#code={}", self.code)
    }

    /// Writes a page that leads to the link into the state folder `home`, and returns its path.
    pub fn write_page(&self, address: SocketAddr, home: &Path) -> io::Result<std::path::PathBuf> {
        let mut page =
            tempfile::Builder::new().prefix("console-").suffix(".html").tempfile_in(home)?;
        let url = self.url(address);
        writeln!(
            page,
            "<!doctype html><title>parchin</title><meta http-equiv=\"refresh\" content=\"0; url={url}\">\
             <a href=\"{url}\">Open the console</a>"
        )?;
        Ok(self.usage().page.insert(page.into_temp_path()).to_path_buf())
    }

    /// Ends when no tab has used the console for some minutes.
    pub async fn idle(&self) {
        while let Some(left) = { IDLE.checked_sub(self.usage().last.elapsed()) } {
            tokio::time::sleep(left).await;
        }
    }

    /// Ends the link, if nobody has used it.
    pub fn close(&self) {
        let mut usage = self.usage();
        (usage.is_spent, usage.page) = (true, None);
    }

    /// The operator, if `token` is the one that this link was exchanged for.
    pub(crate) fn operator_of(&self, token: &str) -> Option<String> {
        is_same(token, &self.token).then(|| {
            self.usage().last = Instant::now();
            self.operator.clone()
        })
    }

    pub(crate) fn router(self: &Arc<Self>) -> Router {
        Router::new().route("/console/sign-in", post(sign_in)).with_state(Arc::clone(self))
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn sign_in(State(link): State<Arc<Link>>, headers: HeaderMap) -> Response {
    let mut usage = link.usage();
    if usage.is_spent || !is_same(bearer(&headers), &link.code) {
        let error =
            "That link has been used, or is not this console's. `parchin console` opens a new one";
        return (StatusCode::UNAUTHORIZED, Json(Failure { error: error.into() })).into_response();
    }
    *usage = Usage { is_spent: true, last: Instant::now(), page: None };
    Json(json!({"token": link.token})).into_response()
}

fn secret() -> io::Result<String> {
    let random = generate::<[u8; 32]>(&SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("the system gave no random bytes"))?;
    Ok(URL_SAFE_NO_PAD.encode(random.expose()))
}

/// Compares digests, so that the time taken says nothing about the secret.
fn is_same(given: &str, secret: &str) -> bool {
    digest(&SHA256, given.as_bytes()).as_ref() == digest(&SHA256, secret.as_bytes()).as_ref()
}
