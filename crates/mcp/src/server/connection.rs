//! A server that has been greeted, in whichever era it speaks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use parchin_core::json;
use serde_json::Value;
use tokio::time::timeout;

use super::link::{Cause, Link, Sent};
use crate::client::Exchange;
use crate::era::{self, Hello};
use crate::listing::Catalogue;
use crate::wire::{Failure, Message, Object, Raw};

/// Long enough for `npx` to download a server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Some legacy servers never answer `server/discover`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// For requests that a server answers from memory, such as a listing.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 200;
const MAX_LISTING_BYTES: usize = 16 * 1024 * 1024;

pub(crate) struct Connection {
    pub link: Arc<Link>,
    pub is_modern: bool,
    /// The server's answer to our greeting.
    pub greeting: Value,
    /// Its tools, until it says that they have changed.
    pub catalogue: Mutex<Option<Arc<Catalogue>>>,
    /// How we introduce ourselves when no client's request is behind ours.
    hello: Hello,
}

/// Why a server could not be greeted: the cause if it is known, and the reason in words.
pub(super) type Ungreeted = (Option<Cause>, String);

/// A way of greeting a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Greeting {
    Initialize,
    Discover,
    /// `Discover`, giving up early.
    Probe,
}

impl Connection {
    /// Greets the server at the other end of `link`.
    pub(super) async fn open(
        link: &Arc<Link>,
        how: Greeting,
        hello: &Hello,
    ) -> Result<Self, Ungreeted> {
        let is_modern = how != Greeting::Initialize;
        let greet = async || {
            let mut sent = if is_modern {
                let mut params = Object::default();
                params.edit_meta(|meta| hello.add_to(meta));
                link.request("server/discover", params, None)
            } else {
                link.request("initialize", hello.initialize_params(), None)
            }
            .map_err(|reason| (None, reason))?;
            let patience = if how == Greeting::Probe { PROBE_TIMEOUT } else { START_TIMEOUT };
            let Ok(answer) = timeout(patience, sent.answer()).await else {
                sent.abandon();
                return Err((
                    None,
                    format!("it did not answer within {} seconds", patience.as_secs()),
                ));
            };
            answer
        };
        let has_modern = |versions: &Value| {
            versions.as_array().is_some_and(|all| all.contains(&era::MODERN.into()))
        };
        let mut answer = greet().await?;
        // A server that turns down a version lists those to try, and replicas may disagree.
        if is_modern
            && answer.as_ref().is_err_and(|failure| has_modern(&failure.0["data"]["supported"]))
        {
            answer = greet().await?;
        }
        // The server's own words are not repeated: they would reach the model unscreened.
        let declined = |reason| (Some(Cause::Declined), reason);
        let answer =
            answer.map_err(|f| declined(format!("it refused the greeting ({})", code(&f))))?;
        let greeting = json::parse(answer.get()).map_err(|error| (None, error.to_string()))?;
        if is_modern && !has_modern(&greeting["supportedVersions"]) {
            return Err(declined("it speaks no protocol revision that parchin knows".into()));
        } else if !is_modern {
            link.send(Message::notification("notifications/initialized", Object::default()));
        }
        let (link, hello) = (Arc::clone(link), hello.clone());
        Ok(Self { link, is_modern, greeting, catalogue: Mutex::default(), hello })
    }

    /// The server's capability `name`, or null.
    pub fn capability(&self, name: &str) -> &Value {
        &self.greeting["capabilities"][name]
    }

    /// Sends a request in the server's era. `asker` is the client's request behind it, and how that
    /// client is introduced to this server.
    pub fn send(
        &self,
        method: &str,
        mut params: Object,
        asker: Option<(&Arc<Exchange>, &Hello)>,
    ) -> Result<Sent, String> {
        params.edit_meta(|meta| match self.is_modern {
            true => asker.map_or(&self.hello, |(_, hello)| hello).add_to(meta),
            false => Hello::remove_from(meta),
        });
        self.link.request(method, params, asker.map(|(exchange, _)| exchange))
    }

    /// Asks something of our own, and waits for the result. Fails with the reason.
    pub async fn query(&self, method: &str, params: Object) -> Result<Raw, String> {
        let mut sent = self.send(method, params, None)?;
        let answer = timeout(QUERY_TIMEOUT, sent.answer()).await;
        let answer = answer.map_err(|_| format!("it did not answer `{method}` in time"))?;
        let answer = answer.map_err(|(_, reason)| reason)?;
        answer.map_err(|failure| format!("it refused `{method}` ({})", code(&failure)))
    }

    /// Every item under `key` on every page of a listing.
    pub async fn list(&self, method: &str, key: &str) -> Result<Vec<Raw>, String> {
        let (mut items, mut params) = (Vec::new(), Object::default());
        let mut bytes = 0;
        for _ in 0..MAX_PAGES {
            let page = self.query(method, params.clone()).await?;
            bytes += page.get().len();
            if bytes > MAX_LISTING_BYTES {
                let limit = MAX_LISTING_BYTES >> 20;
                return Err(format!("its answer to `{method}` is over the limit of {limit} MB"));
            }
            let page = Object::parse(&page).unwrap_or_default();
            items.extend(page.get::<Vec<Raw>>(key).unwrap_or_default());
            match page.get::<String>("nextCursor").filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params.set("cursor", &cursor),
                None => return Ok(items),
            }
        }
        Err(format!("its answer to `{method}` has more than {MAX_PAGES} pages"))
    }
}

fn code(failure: &Failure) -> String {
    format!("error {}", failure.code().unwrap_or_default())
}
