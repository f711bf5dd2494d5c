//! The second half of the pipeline: screening a result, charging for it, and cutting it to fit.
//!
//! A result is screened and counted before the transaction, which then grants as much of it as the
//! budgets have left. Calls that ran side by side therefore cannot overshoot: whichever settles
//! last is cut.

use parchin_core::observation::{self, Cut, Form};
use parchin_core::policy::Tool;
use parchin_core::{CallId, Caller};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::digest::hex;
use crate::edition::Edition;
use crate::guard::session_key;
use crate::permit::Ticket;
use crate::screen::{Purpose, Screening};
use crate::store::{Charge, Durability, Event};
use crate::{Finding, Guard, Outcome, Output, Paging, Permit, Result, Screened, Unscreened, paths};

/// The stretch of an earlier cut result that a page shows.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub call: CallId,
    pub start: usize,
    pub end: usize,
    pub total: usize,
}

/// A row of the ledger.
#[derive(Serialize)]
struct Settled<'a> {
    outcome: Outcome,
    turn: u64,
    tokens: u64,
    total: u64,
    truncated: bool,
    digest: String,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    findings: &'a [Finding],
    /// The document that the findings are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a Map<String, Value>>,
}

impl Event for Settled<'_> {
    const KIND: &'static str = "result";
}

#[derive(Serialize)]
struct Closed<'a> {
    outcome: Outcome,
    cause: &'a str,
}

impl Event for Closed<'_> {
    const KIND: &'static str = "result";
}

impl Guard {
    /// Screens a result, charges it to the session, and cuts it if it is over a limit.
    pub fn settle(&self, unscreened: Unscreened) -> Result<Screened> {
        self.known().settle(unscreened)
    }

    /// Takes the output of a call that was permitted earlier, perhaps in another process.
    pub fn resume(
        &self,
        caller: &Caller,
        session: &str,
        call: CallId,
        output: Output,
    ) -> Result<Unscreened> {
        let session = session_key(caller, session)?;
        let ticket = self.store.read(|txn| txn.ticket(&session, call))?;
        Ok(Unscreened { ticket: Box::new(ticket), output })
    }

    /// Records that a permitted call ended with no output for the model. `cause` must be our own words.
    pub fn close(&self, permit: Permit, outcome: Outcome, cause: &str) -> Result<()> {
        self.store.write(Durability::Written, |txn| {
            txn.close_call(permit.call())?;
            txn.record(permit.ticket.subject(), &Closed { outcome, cause })
        })
    }
}

impl Edition {
    pub(crate) fn settle(&self, Unscreened { ticket, output }: Unscreened) -> Result<Screened> {
        let tool = self.policy.tool(&ticket.tool);
        let action = tool.map(|tool| tool.on_injection);
        let purpose = match output.form {
            Form::Prompt => Purpose::Guidance,
            _ if tool.is_some_and(|tool| tool.web) => Purpose::Web,
            _ => Purpose::Data,
        };
        let screening =
            self.screen(output.content.value(), output.form, purpose, action.unwrap_or_default());
        self.deliver(&ticket, output, screening, None)
    }

    /// The most tokens that one result of `tool` may have.
    pub(crate) fn result_limit(&self, tool: &str) -> u64 {
        let own = self.policy.tool(tool).and_then(|tool| tool.result_tokens);
        own.unwrap_or(self.policy.session.result_tokens)
    }

    /// Charges for screened content and records it. `window` is set if it is a page.
    pub(crate) fn deliver(
        &self,
        ticket: &Ticket,
        output: Output,
        screening: Screening,
        window: Option<Window>,
    ) -> Result<Screened> {
        let Output { mut content, form, schema, failed, paging } = output;
        let digest = self.store.key.hasher().json(&content).finish();
        let learned =
            ticket.paged_tool.is_none().then(|| self.learn(ticket, content.value(), failed));
        if let Some(mut changed) = screening.changed {
            schema.iter().for_each(|schema| observation::conform(&mut changed, schema));
            content = content.changed_to(changed);
        }
        let cut_to = |limit, end: Ending| {
            observation::cut(content.value(), form, schema.as_deref(), limit, |shown, length| {
                let whole = Window { call: ticket.call, start: 0, end: length, total: length };
                note(window.unwrap_or(whole), shown, paging, end)
            })
        };
        let limit = self.result_limit(ticket.charged_tool());
        let reaches_end = window.is_none_or(|window| window.end >= window.total);
        let cost = observation::cost(content.value(), form, limit).filter(|_| reaches_end);
        let cut = cost.is_none().then(|| cut_to(limit, Ending::Limit));
        let claim = cost.or(cut.as_ref().map(|cut| cut.tokens)).unwrap_or(limit);

        let tool = self.policy.tool(ticket.charged_tool());
        let charge = Charge {
            session: &ticket.session,
            session_limit: self.policy.session.observation_tokens,
            tool: tool.and_then(|tool| Some((ticket.charged_tool(), tool.observation_tokens?))),
            tokens: claim,
        };
        // The agent knows what it read as of before the call, and what it wrote as of now.
        let writes = tool.is_some_and(Tool::writes);
        let files = ticket.files.iter().filter(|_| !failed).map(|(path, before)| {
            (path, if writes { paths::stamp(path.as_ref()) } else { *before })
        });
        let files: Vec<_> = files.collect();

        let findings = screening.findings;
        let (tokens, total) = self.store.write(Durability::Written, |txn| {
            txn.close_call(ticket.call)?;
            let (tokens, total) = txn.charge(&charge, &digest)?;
            let truncated = cut.is_some() || tokens < claim;
            if truncated && window.is_none() && paging != Paging::None {
                let text = observation::full_text(content.value(), form);
                txn.keep_pages(ticket, &content.with_exact_numbers(&text))?;
            }
            for (path, stamp) in files.iter().filter(|_| writes || tokens > 0 || claim == 0) {
                txn.sight(&ticket.session, path, ticket.turn, *stamp)?;
            }
            learned.iter().try_for_each(|learned| learned.remember(txn, &ticket.session))?;
            txn.remember_secrets(&ticket.session, &screening.secrets)?;
            let event = Settled {
                outcome: if failed { Outcome::Failed } else { Outcome::Succeeded },
                turn: ticket.turn,
                tokens,
                total,
                truncated,
                digest: hex(&digest),
                findings: &findings,
                source: (!findings.is_empty()).then_some(&ticket.source),
            };
            txn.record(ticket.subject(), &event)?;
            Ok((tokens, total))
        })?;

        let cut = if tokens < claim { Some(cut_to(tokens, Ending::Budget)) } else { cut };
        let truncated = cut.is_some();
        let content = cut.map(|Cut { value, .. }| content.changed_to(value)).unwrap_or(content);
        Ok(Screened { content, tokens, total, truncated, findings })
    }
}

/// Why a result stops where it does.
#[derive(Clone, Copy)]
enum Ending {
    Limit,
    Budget,
}

/// What the model is told about a cut, after `shown` bytes of `window`.
fn note(window: Window, shown: usize, paging: Paging, ending: Ending) -> String {
    let Window { call, total, .. } = window;
    let offset = window.start + shown;
    let next = match (ending, paging) {
        (Ending::Budget, Paging::None) => "The reading budget is spent".into(),
        (Ending::Budget, _) => {
            format!("The reading budget is spent; if the user extends it, the rest is in {call}")
        }
        (Ending::Limit, Paging::Tool(tool)) => format!(
            r#"Call {tool} with {{"call":"{call}","offset":{offset}}} to go on, or add "search""#
        ),
        (Ending::Limit, Paging::Host) => format!("Ask for less, or page {call} from that offset"),
        (Ending::Limit, Paging::None) => "Ask for a smaller part".into(),
    };
    format!("[parchin: result truncated at byte {offset} of {total}. {next}.]")
}
