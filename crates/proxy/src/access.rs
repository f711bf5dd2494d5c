//! Who may reach the server, and who each caller is.
//!
//! A web page can make a browser send requests to loopback, and can rebind its own name to it, so
//! `Host` and `Origin` are checked on every route. A request needs a parchin token if the server
//! is exposed, or if the route lends it authority, such as a provider's key or an MCP server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use parchin::store::TOKEN_PREFIX;
use parchin::{Caller, Store};
use parchin_http::header_text;

use crate::problem::Problem;
use crate::wire::Vendor;

/// The server's rules of entry.
pub struct Access {
    /// Where tokens are looked up.
    pub store: Store,
    /// Requests may come from other machines, so each needs a token.
    pub exposed: bool,
    /// Local requests need no token even where they are lent authority. Void if `exposed`.
    pub no_auth: bool,
    /// Names besides loopback's by which the server may be called. Exposed with none, any.
    pub hosts: Vec<String>,
    /// Origins besides its own whose pages may call it.
    pub origins: Vec<String>,
}

impl Access {
    /// Rules of entry that let any local request in, with no token.
    pub fn local(store: &Store) -> Arc<Self> {
        let (hosts, origins) = Default::default();
        Arc::new(Self { store: store.clone(), exposed: false, no_auth: true, hosts, origins })
    }

    /// Refuses, on all of `router`, a request with a foreign `Host` or `Origin`.
    pub fn screen(self: &Arc<Self>, router: Router) -> Router {
        let check = async |State(access): State<Arc<Self>>, request: Request, next: Next| {
            let Some(why) = access.why_foreign(request.headers()) else {
                return next.run(request).await;
            };
            Problem::new(StatusCode::FORBIDDEN, "origin", why)
                .answer(Vendor::of_client(request.headers()))
        };
        router.layer(from_fn_with_state(Arc::clone(self), check))
    }

    /// Makes the routes of `router` need a token, unless `no_auth` opens them. Their handlers can
    /// extract `Extension<Caller>`.
    pub fn authenticated(self: &Arc<Self>, router: Router) -> Router {
        let check = async |State(access): State<Arc<Self>>, mut request: Request, next: Next| {
            let caller = access.token_holder(request.headers(), true)?;
            request.extensions_mut().insert(caller.unwrap_or_else(Caller::local));
            Ok::<_, Problem>(next.run(request).await)
        };
        router.route_layer(from_fn_with_state(Arc::clone(self), check))
    }

    /// The caller that the request's token names, or `None` if it has none and needs none.
    pub(crate) fn token_holder(
        &self,
        headers: &HeaderMap,
        lends_authority: bool,
    ) -> Result<Option<Caller>, Problem> {
        let refuse = |message| Problem::new(StatusCode::UNAUTHORIZED, "token", message);
        let token = header_text(headers, "x-parchin-token")
            .or_else(|| keys(headers).find(|key| key.starts_with(TOKEN_PREFIX)));
        match token {
            Some(token) => match tokio::task::block_in_place(|| self.store.authenticate(token))? {
                None => Err(refuse(
                    "this token is unknown, expired or revoked; make one with `parchin token create`",
                )),
                caller => Ok(caller),
            },
            None if self.exposed || (lends_authority && !self.no_auth) => Err(refuse(
                "this needs a parchin token as its API key; make one with `parchin token create`",
            )),
            None => Ok(None),
        }
    }

    fn why_foreign(&self, headers: &HeaderMap) -> Option<&'static str> {
        let authority = header_text(headers, "host").unwrap_or_default();
        let is_ours = |authority: Authority| {
            let is_listed = |name: &String| name.eq_ignore_ascii_case(authority.host());
            is_loopback(authority.host())
                || self.hosts.iter().any(is_listed)
                || (self.exposed && self.hosts.is_empty())
        };
        if !authority.parse().is_ok_and(is_ours) {
            return Some("this server does not go by that host name; allow it with `--allow-host`");
        }
        let origin = headers.get(header::ORIGIN)?.to_str().unwrap_or_default();
        let is_own =
            origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(authority));
        let is_listed = self
            .origins
            .iter()
            .any(|listed| listed.trim_end_matches('/').eq_ignore_ascii_case(origin));
        (!is_own && !is_listed).then_some(
            "pages of that origin may not call this server; allow it with `--allow-origin`",
        )
    }
}

/// Whether a URL's host is this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// The keys that a request carries, without their scheme.
pub(crate) fn keys(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    Vendor::key_headers().filter_map(|name| header_text(headers, name)?.rsplit(' ').next())
}
