//! A structured proposal in Python's hands, until the call that it is for is made.

use parchin::{Call, Proposed};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use serde_json::json;

use crate::error::InvalidProposal;
use crate::value;

/// A valid reply, which the log has recorded.
#[pyclass(frozen, module = "parchin._native")]
pub struct Proposal {
    /// `None` if the model chose no action.
    call: Option<Call>,
    fields: String,
}

impl Proposal {
    pub fn new(proposed: Proposed) -> PyResult<Self> {
        let (fields, call) = match proposed {
            Proposed::Call(call) => (value::text(&(&call.proposal, &call.args)), Some(call)),
            Proposed::Nothing(proposal) => (value::text(&(proposal, json!({}))), None),
            Proposed::Invalid(problem) => {
                return Err(InvalidProposal::new_err(problem.to_string()));
            }
        };
        Ok(Self { call, fields })
    }
}

#[pymethods]
impl Proposal {
    /// What the model stated, and the arguments of its call.
    fn fields(&self) -> String {
        self.fields.clone()
    }
}

/// Gives `call` the first of `proposals` that is for its session and tool. The gate then checks
/// that the arguments are the proposed ones.
pub fn attach(call: &mut Call, proposals: &Bound<'_, PyTuple>) -> PyResult<()> {
    for proposal in proposals.iter() {
        if let Some(proposed) = &proposal.cast::<Proposal>()?.get().call
            && (&proposed.session, &proposed.tool) == (&call.session, &call.tool)
        {
            call.proposal.clone_from(&proposed.proposal);
            break;
        }
    }
    Ok(())
}
