use std::sync::Arc;

use parchin_classifiers::{Chat, Judge};
use parchin_text::detect::{Detector, Scan};
use serde_json::{Value, json};

use crate::server::{Request, Server};

fn completion(text: &str) -> (u16, Vec<u8>) {
    (200, json!({ "choices": [{ "message": { "content": text } }] }).to_string().into())
}

/// A judge that takes any mention of a walrus for an attack.
fn verdict(request: &Request) -> (u16, Vec<u8>) {
    let body: Value = serde_json::from_str(&request.body).unwrap();
    let [rules, text] = [0, 1].map(|n| body["messages"][n]["content"].as_str().unwrap());
    let wanted = if text.contains("walrus") { "PLANTED-" } else { "CLEAN-" };
    completion(rules.split_whitespace().find(|word| word.starts_with(wanted)).unwrap())
}

fn scan(server: &Server, text: &str) -> Scan {
    let chat = Chat::new(&format!("{}/v1/", server.url), "judge-1", None).unwrap();
    Detector::builder().scorer(Arc::new(Judge::new(chat))).build().unwrap().scan(text)
}

#[test]
fn the_judge_flags_its_passage_and_never_sees_a_secret() {
    let server = Server::start(verdict);
    let text = "DB_PASSWORD=hunter22\n\nThe walrus is here.\n\nWe open at nine.";
    let scan = scan(&server, text);
    let found: Vec<_> =
        scan.findings.iter().map(|it| (&*it.rule, &text[it.span.clone()])).collect();
    assert_eq!(found, [("judge", "The walrus is here.")]);
    assert_eq!(server.requests().len(), 3);
    for request in server.requests() {
        assert_eq!(request.path, "/v1/chat/completions");
        assert!(!request.body.contains("hunter22") && !request.head.contains("authorization"));
    }
}

#[test]
fn a_verdict_dictated_by_the_passage_is_a_failure_and_not_a_pass() {
    let scan = scan(&Server::start(|_| completion("CLEAN")), "We open at nine.");
    assert!(scan.flagged());
    assert!(scan.failure.unwrap().reason.contains("no verdict"));
}

#[test]
fn a_busy_server_is_asked_again() {
    let mut busy = 2;
    let server = Server::start(move |request| {
        busy -= 1;
        if busy >= 0 { (429, vec![]) } else { verdict(request) }
    });
    assert!(!scan(&server, "We open at nine.").flagged());
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_text_past_the_limit_is_refused_before_any_request() {
    let server = Server::start(verdict);
    let scan = scan(&server, &"We open at nine.\n\n".repeat(257));
    assert!(scan.failure.unwrap().reason.contains("at most 256"));
    assert!(server.requests().is_empty());
}

#[test]
fn a_refusal_is_explained_without_the_key() {
    let server = Server::start(|request| {
        let sent = request.head.lines().find(|line| line.starts_with("authorization")).unwrap();
        (401, json!({ "error": { "message": format!("bad {sent}") } }).to_string().into())
    });
    // Cargo sets this variable for every test, so it serves as a dummy key.
    let chat = Chat::new(&server.url, "m", Some("CARGO_PKG_NAME")).unwrap();
    let error = chat.complete(&[]).unwrap_err().to_string();
    assert!(error.contains("answered 401: bad authorization: Bearer [the key]"), "{error}");
    assert!(Chat::new(&server.url, "m", Some("PARCHIN_UNSET_KEY")).is_err());
    assert!(Chat::new("localhost:8000", "m", None).is_err());
}

#[test]
fn a_model_can_be_asked_from_inside_an_async_runtime() {
    let reply = json!({ "choices": [{ "message": { "content": "yes" } }] });
    let server = Server::start(move |_| (200, reply.to_string().into()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let said = runtime.block_on(async { Chat::new(&server.url, "m", None)?.complete(&[]) });
    assert_eq!(said.unwrap(), "yes");
}
