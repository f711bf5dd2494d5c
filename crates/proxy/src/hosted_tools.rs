//! Putting the tools that the provider runs to the pipeline, and taking out those that it refuses.
//!
//! None goes in silence. The log has each, the server and the reply's headers say so, and a coding agent's
//! model is told, so that it can tell its user. A request that makes no sense without the tool
//! is refused instead.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use parchin::model::{HostedAdmission, ModelSession};
use parchin_core::Decision;
use tokio::task::block_in_place;

use crate::door::Arrival;
use crate::problem::Problem;
use crate::wire::{Request, hosted};

/// Takes out the tools that the policy refuses. Returns the most tokens that one call to any of the
/// others brings in, if that is known.
pub(crate) fn admit(
    arrival: &Arrival,
    session: &ModelSession,
    request: &mut Request,
) -> Result<Option<u64>, Problem> {
    let mut most = Some(0);
    for tool in request.hosted_tools() {
        match block_in_place(|| session.admit_hosted(&tool))? {
            HostedAdmission::Withheld(refusal) => withhold(arrival, request, &tool, &refusal)?,
            HostedAdmission::Offered { call_tokens, is_declared } => {
                most = most.zip(call_tokens).map(|(most, tokens)| most.max(tokens));
                if !is_declared && hosted::keep_to_cache(request) {
                    say_once(
                        "`web_search` reads the provider's copies of pages, since nobody can be asked \
                         about a site that it would visit. To let it, add `[tools.web_search]` with \
                         `effect = \"read\"`",
                    );
                }
            }
        }
    }
    Ok(most)
}

/// Takes them all out of a request whose hold has no room for a call.
pub(crate) fn withhold_for_budget(
    arrival: &Arrival,
    session: &ModelSession,
    request: &mut Request,
) -> Result<(), Problem> {
    request.hosted_tools().iter().try_for_each(|tool| {
        let refusal = block_in_place(|| session.withhold_for_budget(tool))?;
        withhold(arrival, request, tool, &refusal)
    })
}

/// The answer to a request that is of no use without `tool`.
pub(crate) fn refused(tool: &str, refusal: &Decision) -> Problem {
    let mut refusal = refusal.clone();
    refusal.reason = format!("`{tool}` is not available: {}", refusal.reason).into();
    Problem::refused(&refusal)
}

fn withhold(
    arrival: &Arrival,
    request: &mut Request,
    tool: &str,
    refusal: &Decision,
) -> Result<(), Problem> {
    let is_coding_agent = arrival.sender.may_have_hooks;
    // Claude Code's WebSearch is a request of its own, whose reply it would take for search results.
    if (request.api.needs_hosted)(request.body(), tool)
        || (is_coding_agent && hosted::is_alone(request.body(), tool))
    {
        return Err(refused(tool, refusal));
    }
    (request.api.withhold)(request, tool);
    request.withheld.push(tool.into());
    let told = format!("`{tool}` is taken out of requests: {}", refusal.reason);
    if is_coding_agent {
        hosted::tell_model(request, &format!("[parchin: {told}. If you need it, tell the user.]"));
    }
    say_once(&told);
    Ok(())
}

fn say_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.into()) {
        eprintln!("parchin: {message}.");
    }
}
