//! The layers against planted instructions. With a guard they use its policy's detector, and log.

use std::sync::Arc;

use parchin::Caller;
use parchin_text::detect::{Action, neutralise};
use parchin_text::rag::{self, Candidate, Context};
use parchin_text::sanitise::{self, AllowList};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{InternalError, failed, invalid};
use crate::guard::Guard;
use crate::process::released;
use crate::shared::Shared;
use crate::value;

/// The layers and their settings.
#[pyclass(frozen, module = "parchin._native")]
pub struct Layers {
    rag: rag::Guard,
    shared: Option<Arc<Shared>>,
}

#[pymethods]
impl Layers {
    #[new]
    fn new(
        py: Python<'_>,
        guard: Option<&Bound<'_, Guard>>,
        on_injection: &str,
        allow_links: Vec<String>,
        instructions: String,
        language: Option<&str>,
        on_unsupported: &str,
    ) -> PyResult<Self> {
        let shared = guard.map(|guard| Arc::clone(&guard.get().shared));
        let mut rag = rag::Guard {
            on_injection: word::<Action>("on_injection", on_injection)?,
            links: AllowList::new(allow_links).map_err(invalid)?,
            instructions,
            language: language.map(|code| word("language", code)).transpose()?,
            on_unsupported: word("on_unsupported", on_unsupported)?,
            ..rag::Guard::default()
        };
        if let Some(shared) = &shared {
            rag.detector = shared
                .with(py, |guard| guard.detector().map_err(crate::error::failed))?
                .as_ref()
                .clone();
            rag.judge = shared.with(py, |guard| guard.support_judge().map_err(failed))?;
        }
        Ok(Self { rag, shared })
    }

    fn detect(&self, py: Python<'_>, text: &str) -> PyResult<String> {
        released(py, || Ok(value::text(&self.rag.detector.scan(text))))
    }

    fn neutralise(&self, py: Python<'_>, text: &str) -> PyResult<String> {
        released(py, || {
            Ok(neutralise(text, &self.rag.detector.scan(text).findings, self.rag.on_injection))
        })
    }

    fn sanitise(&self, py: Python<'_>, text: &str) -> PyResult<String> {
        released(py, || Ok(sanitise::passage_keeping(text, &self.rag.links).into_owned()))
    }

    fn redact(&self, py: Python<'_>, text: &str) -> PyResult<String> {
        released(py, || Ok(self.current()?.redactor.redact(text).into_owned()))
    }

    /// The context of one candidate. Python reads the retriever, so that no Python code runs here.
    fn screen(&self, py: Python<'_>, session: &str, source: &str, text: &str) -> PyResult<String> {
        released(py, || {
            let context = self.current()?.screen([Candidate::new(source, text)], 1, |_| true);
            self.record(|guard| guard.record_screening(&Caller::local(), session, &context))?;
            Ok(value::text(&context))
        })
    }

    fn messages(&self, py: Python<'_>, question: &str, context: &str) -> PyResult<String> {
        released(py, || {
            let messages = self.rag.messages(question, &parse(context)?);
            Ok(value::text(&messages.map_err(|error| InternalError::new_err(error.to_string()))?))
        })
    }

    fn check(
        &self,
        py: Python<'_>,
        session: &str,
        question: &str,
        context: &str,
        reply: &str,
    ) -> PyResult<String> {
        released(py, || {
            let context = parse(context)?;
            let answer = self.current()?.check(question, &context, reply);
            self.record(|guard| guard.record_answer(&Caller::local(), session, &context, &answer))?;
            Ok(value::text(&answer))
        })
    }
}

impl Layers {
    /// The layers, with the values that the project's secret files have now.
    fn current(&self) -> PyResult<rag::Guard> {
        let mut rag = self.rag.clone();
        if let Some(shared) = &self.shared {
            rag.redactor = shared.guard()?.redactor().map_err(failed)?;
        }
        Ok(rag)
    }

    fn record(&self, write: impl FnOnce(&parchin::Guard) -> parchin::Result<()>) -> PyResult<()> {
        match &self.shared {
            Some(shared) => write(&*shared.guard()?).map_err(failed),
            None => Ok(()),
        }
    }
}

fn parse(context: &str) -> PyResult<Context> {
    serde_json::from_str(context).map_err(invalid)
}

fn word<T: DeserializeOwned>(name: &str, word: &str) -> PyResult<T> {
    serde_json::from_value(Value::from(word)).map_err(|error| invalid(format!("`{name}`: {error}")))
}
