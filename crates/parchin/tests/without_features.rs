//! A build with no features guards a call, and refuses what it was built without.
#![cfg(not(any(feature = "classifiers", feature = "postgres", feature = "sandbox")))]

use parchin::{Call, Error, Guard, Result, Source, Store, Value, json};

/// Calls `tool` under a policy that declares it and ends with `more`.
fn call(tool: &str, more: &str) -> Result<Value> {
    let home = tempfile::tempdir().expect("there is a temporary folder");
    let policy = format!("version = 1\n[tools.{tool}]\neffect = 'read'\n{more}");
    let guard = Guard::new(Store::open(home.path())?, &Source::from_text(&policy, ".")?)?;
    let call = Call::new("s", tool, json!({"command": "true"}));
    Ok(guard.run(call, |_| Ok::<_, String>(json!("done")))?.into_content())
}

fn missing<T>(result: Result<T>) -> Option<&'static str> {
    match result {
        Err(Error::MissingFeature { feature, .. }) => Some(feature),
        _ => None,
    }
}

#[test]
fn a_call_that_needs_no_feature_runs() {
    assert_eq!(call("shell", "").unwrap(), "done");
    assert_eq!(call("search", "[sandbox]\nread_only = true").unwrap(), "done");
}

#[test]
fn what_needs_a_feature_names_it() {
    let judge = "[detect.judge]\nbase_url = 'http://127.0.0.1:1/v1'\nmodel = 'm'";
    assert_eq!(missing(call("search", judge)), Some("classifiers"));
    assert_eq!(missing(call("search", "[detect.onnx]\nmodel = 'm'")), Some("classifiers"));
    assert_eq!(missing(call("shell", "[sandbox]\nread_only = true")), Some("sandbox"));
    let home = tempfile::tempdir().unwrap();
    assert_eq!(missing(Store::connect("postgres://127.0.0.1:1/x", home.path())), Some("postgres"));
}
