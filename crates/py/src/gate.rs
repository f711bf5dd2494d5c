//! A gate written in Python. Whatever goes wrong in it, the call is denied.

use std::collections::BTreeMap;
use std::sync::Arc;

use parchin::{Call, Context, Decision, Gate, Json};
use parchin_core::json::to_raw;
use parchin_core::policy::Effect;
use pyo3::prelude::*;
use serde::Serialize;

use crate::process::{as_gate, interrupt};

/// A callable from a call, as JSON, to `None` or a verdict and its reason.
#[derive(Clone)]
pub struct PythonGate {
    pub name: String,
    pub judge: Arc<Py<PyAny>>,
}

/// The fields of `parchin.Call`.
#[derive(Serialize)]
struct Seen<'a> {
    session: &'a str,
    tool: &'a str,
    args: &'a Json,
    effect: Option<Effect>,
    turn: u64,
    tokens: u64,
    paths: BTreeMap<&'a str, Vec<String>>,
}

impl Gate for PythonGate {
    fn name(&self) -> &str {
        &self.name
    }

    fn evaluate(&self, call: &Call, context: &Context) -> Decision {
        let mut paths = BTreeMap::<&str, Vec<String>>::new();
        for argument in context.arguments {
            for path in argument.resolved().into_iter().flat_map(|place| place.targets()) {
                paths.entry(&argument.name).or_default().push(path.to_string_lossy().into());
            }
        }
        let seen = to_raw(&Seen {
            session: &call.session,
            tool: &call.tool,
            args: &call.args,
            effect: context.tool.map(|tool| tool.effect),
            turn: context.state.turn,
            tokens: context.state.observed.used,
            paths,
        });
        let answer = as_gate(|| {
            Python::try_attach(|py| -> PyResult<Option<(String, String)>> {
                self.judge.bind(py).call1((seen.get(),))?.extract()
            })
        });
        match answer {
            Some(Ok(None)) => Decision::pass(),
            Some(Ok(Some((verdict, reason)))) if verdict == "ask" => Decision::ask(reason),
            Some(Ok(Some((_, reason)))) => Decision::deny(reason),
            Some(Err(error)) => {
                interrupt(error);
                Decision::deny("the gate was interrupted, so the call was not judged")
            }
            None => Decision::deny("Python is shutting down, so the call was not judged"),
        }
    }
}
