//! The exceptions of `parchin.errors`, and which one stands for each failure.

use std::fmt::Display;

use parchin::{Admission, CallId, Decision, Error};
use pyo3::{PyErr, import_exception};

import_exception!(parchin.errors, ApprovalPending);
import_exception!(parchin.errors, Denied);
import_exception!(parchin.errors, InternalError);
import_exception!(parchin.errors, InvalidProposal);
import_exception!(parchin.errors, InvalidValue);
import_exception!(parchin.errors, NotPending);
import_exception!(parchin.errors, PolicyError);
import_exception!(parchin.errors, StoreError);
import_exception!(parchin.errors, Unpriced);
import_exception!(parchin.errors, UsageError);

/// The exception for a failure to decide.
pub fn failed(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Policy { .. } | Error::NotText { .. } | Error::Detector(_) => {
            PolicyError::new_err(message)
        }
        Error::TooLong { .. } | Error::NothingToRemember(_) | Error::Actions(_) => {
            InvalidValue::new_err(message)
        }
        Error::NotOpen(_) => UsageError::new_err(message),
        Error::NotPending(_) => NotPending::new_err(message),
        _ => StoreError::new_err(message),
    }
}

/// The exception for an argument that cannot be used.
pub fn invalid(error: impl Display) -> PyErr {
    InvalidValue::new_err(error.to_string())
}

/// The permit, or the exception that says why there is none. A verdict that is raised cannot be
/// overlooked.
pub fn permit_of(admission: Admission) -> Result<parchin::Permit, PyErr> {
    let details = |message: String, call: CallId, decision: Decision| {
        (message, call.to_string(), decision.gate, decision.reason.into_owned(), decision.rule)
    };
    match admission {
        Admission::Permit(permit) => Ok(permit),
        Admission::Pending(it) => {
            Err(ApprovalPending::new_err(details(it.message(), it.call, it.decision)))
        }
        Admission::Refusal(it) => Err(Denied::new_err(details(it.message(), it.call, it.decision))),
    }
}
