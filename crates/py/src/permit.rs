//! A permit in Python's hands, where only a check at run time can keep it to one use.

use std::sync::{Arc, Mutex};

use parchin::{CallId, Json, Outcome, Output, Screened, frameworks};
use pyo3::prelude::*;

use crate::error::{UsageError, failed};
use crate::process::released;
use crate::shared::{Shared, lock};
use crate::value;

/// The content as JSON unless it is unchanged, its tokens, the session's total, whether it was
/// cut, and the findings as JSON if there are any.
pub type Settled = (Option<String>, u64, u64, bool, Option<String>);

/// The right to run one call.
#[pyclass(frozen, module = "parchin._native")]
pub struct Permit {
    shared: Arc<Shared>,
    call: CallId,
    unspent: Mutex<Option<parchin::Permit>>,
}

impl Permit {
    pub fn new(shared: &Arc<Shared>, permit: parchin::Permit) -> Self {
        Self { shared: Arc::clone(shared), call: permit.call(), unspent: Mutex::new(Some(permit)) }
    }

    fn spent(&self) -> PyErr {
        UsageError::new_err(format!("{} has ended already; a permit is for one call", self.call))
    }
}

#[pymethods]
impl Permit {
    fn call(&self) -> String {
        self.call.to_string()
    }

    fn args(&self, py: Python<'_>) -> PyResult<String> {
        released(py, || {
            let args = lock(&self.unspent).as_ref().map(|permit| value::text(permit.args()));
            args.ok_or_else(|| self.spent())
        })
    }

    fn finish(
        &self,
        py: Python<'_>,
        result: &Bound<'_, PyAny>,
        has_failed: bool,
        has_pager: bool,
    ) -> PyResult<Settled> {
        let content = value::result(result)?;
        self.shared.with(py, |guard| {
            let permit = lock(&self.unspent).take().ok_or_else(|| self.spent())?;
            let before = content.clone();
            let mut output = Output::new(content);
            output.failed |= has_failed;
            output.paging = frameworks::paging(has_pager);
            let screened = guard.settle(permit.finish(output)).map_err(failed)?;
            Ok(settled(screened, Some(&before)))
        })
    }

    /// Does nothing if the call has ended. `cause` goes into the log.
    fn close(&self, py: Python<'_>, outcome: &str, cause: &str) -> PyResult<()> {
        let outcome = match outcome {
            "succeeded" => Outcome::Succeeded,
            "failed" => Outcome::Failed,
            "interrupted" => Outcome::Interrupted,
            _ => Outcome::Unknown,
        };
        self.shared.with(py, |guard| {
            let permit = lock(&self.unspent).take();
            permit.map_or(Ok(()), |permit| guard.close(permit, outcome, cause).map_err(failed))
        })
    }
}

/// `screened` for Python, which still has what it was `before`.
pub fn settled(screened: Screened, before: Option<&Json>) -> Settled {
    let Screened { content, tokens, total, truncated, findings, .. } = screened;
    let is_changed = before.is_none_or(|before| before.value() != content.value());
    let findings = (!findings.is_empty()).then(|| value::text(&findings));
    (is_changed.then(|| value::text(&content)), tokens, total, truncated, findings)
}
