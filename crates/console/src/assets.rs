//! The page's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, Redirect};
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal: $kind:expr,)*) => {
        [$((concat!("/console/", $name), $kind, include_str!(concat!("../assets/", $name)))),*]
    };
}

pub(crate) fn router() -> Router {
    let files = files! {
        "icon.svg": "image/svg+xml",
        "style.css": "text/css; charset=utf-8",
        "app.js": SCRIPT,
        "dom.js": SCRIPT,
        "list.js": SCRIPT,
        "redraw.js": SCRIPT,
        "server.js": SCRIPT,
        "timeline.js": SCRIPT,
        "views/approvals.js": SCRIPT,
        "views/capabilities.js": SCRIPT,
        "views/changes.js": SCRIPT,
        "views/findings.js": SCRIPT,
        "views/grants.js": SCRIPT,
        "views/log.js": SCRIPT,
        "views/policy.js": SCRIPT,
        "views/sessions.js": SCRIPT,
        "views/spend.js": SCRIPT,
    };
    // Every address is relative, so that a proxy in front may add a prefix.
    let to_page = get(async || Redirect::temporary("console/"));
    let page = Router::new()
        .route("/", to_page.clone())
        .route("/console", to_page)
        .route("/console/", get(async || Html(include_str!("../assets/index.html"))));
    files.into_iter().fold(page, |router, (path, kind, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}
