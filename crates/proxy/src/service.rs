//! Which end user and which conversation a request is for, when a service sends everybody's under one key.

use parchin::model::Sender;
use parchin_core::money::cache::Kind;

use crate::wire::Request;

/// Where the APIs take the name of an end user.
const USER: [&str; 3] = ["/safety_identifier", "/user", "/metadata/user_id"];

/// `sender`, with what the body of its request adds to the headers.
pub(crate) fn sender(mut sender: Sender, request: &Request) -> Sender {
    let text =
        |pointer: &str| request.body().pointer(pointer)?.as_str().filter(|it| !it.is_empty());
    // A coding agent puts its session's id there, so each session would be a new user.
    if !sender.may_have_hooks {
        sender.user = sender.user.or_else(|| USER.into_iter().find_map(text).map(String::from));
    }
    if sender.session.is_none() && request.api.has_calls() {
        let stored = text("/conversation").or_else(|| text("/conversation/id"));
        sender.opening = stored.map(|id| format!("conversation {id}")).or_else(|| opening(request));
    }
    sender
}

/// What the user said before the model first spoke. Instructions are left out, since a hand-off changes them.
fn opening(request: &Request) -> Option<String> {
    let pieces = request.prompt().0;
    let first = pieces.iter().skip_while(|piece| piece.kind != Kind::User);
    let first = first.take_while(|piece| matches!(piece.kind, Kind::User | Kind::Instructions));
    let texts: Vec<_> =
        first.filter(|piece| piece.kind == Kind::User).map(|piece| &*piece.text).collect();
    (!texts.is_empty()).then(|| format!("messages {}", texts.join("\n")))
}
