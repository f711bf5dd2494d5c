//! Tool results inside a model request.
//!
//! A client sends its whole history again on every turn. Each result is screened and charged the
//! first time, and gets the same bytes ever after, whatever becomes of the policy or the budget, so
//! that the provider's cache holds. Where screening changed a result, the store keeps the new text
//! encrypted under a key made from the original: only a request that has the original can read it.

use std::time::Duration;

use jiff::SignedDuration;
use parchin_core::money::masking::{self, Cache};

use parchin_core::Json;
use parchin_core::observation::{self, Form};
use parchin_core::policy::OnInjection;
use serde::Serialize;
use serde_json::{Map, Value};

use super::ModelRequest;
use super::spent::day_of;
use crate::digest::{Digest, shorten};
use crate::edition::Edition;
use crate::permit::Ticket;
use crate::screen::Purpose;
use crate::store::{Durability, Event, Past, Shown, Txn};
use crate::{Error, Guard, Output, Paging, Result, Unscreened};

/// How long to wait for another request that is screening the same result, and in how many steps.
const OTHERS_WAIT: (Duration, u32) = (Duration::from_millis(20), 50);

/// A tool result that a door found in a request.
#[derive(Clone, Debug)]
pub struct ToolOutput {
    /// The id of the call, as the model gave it.
    pub call: String,
    /// The tool's name on the wire and its arguments, if the request has the call.
    pub origin: Option<(String, Value)>,
    /// A string, or blocks as in an MCP tool result.
    pub content: Value,
    /// How many replies of the model follow it.
    pub age: u64,
    /// About how many tokens of the prompt lie between it and the next result, or the end.
    pub tokens_after: u64,
}

/// What the model is to be shown of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Showing {
    /// The tool's name in the policy.
    pub tool: String,
    /// What replaces it, if anything does.
    pub changed: Option<Value>,
    /// Whether that is the note of a masked result.
    pub masked: bool,
}

/// Opens the log's account of a call of which only the result was seen.
#[derive(Serialize)]
struct Seen<'a> {
    caller: &'a str,
    turn: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

impl Event for Seen<'_> {
    const KIND: &'static str = "seen";
}

/// A result with its session, its tool and its keys.
struct Case<'a> {
    request: &'a ModelRequest,
    session: &'a str,
    output: &'a ToolOutput,
    content: Json,
    wire_name: &'a str,
    digest: Digest,
    /// Yields the key stream for the changed text.
    cipher: blake3::Hasher,
}

#[doc(hidden)]
impl Guard {
    /// Screens, charges and masks the tool results of a request, which are in the prompt's order.
    pub fn show(&self, request: &ModelRequest, outputs: &[ToolOutput]) -> Result<Vec<Showing>> {
        let edition = self.current()?;
        let (session, previous, turn) = self.store.write(Durability::Written, |txn| {
            let previous = edition.previous(txn, request)?;
            let session = edition.model_session(txn, request, previous.as_ref())?;
            txn.visit(&edition.visit(&request.payer.caller, &session, None), None)?;
            let turn = txn.turn(&session)? + 1;
            Ok((session, previous, turn))
        })?;
        let cases: Vec<_> = outputs
            .iter()
            .map(|output| edition.case(request, &session, output, previous.as_ref()))
            .collect();
        let known: Vec<_> = self
            .store
            .read(|txn| cases.iter().map(|case| txn.shown(&session, &case.digest)).collect())?;
        let mut shown = Vec::with_capacity(cases.len());
        for (case, known) in cases.iter().zip(known) {
            let screened = known.filter(|shown: &Shown| shown.tokens.is_some());
            shown.push(screened.map_or_else(|| edition.screen_once(case), Ok)?);
        }
        if let Some(recent_turns) = edition.policy.session.recent_turns {
            edition.mask_step(&cases, &mut shown, turn, recent_turns)?;
        }
        let showing = |(case, shown): (&Case, Shown)| {
            let changed = match shown.sealed {
                _ if shown.masked => Some(masking::note(shown.tokens.unwrap_or(0)).into()),
                Some(sealed) => {
                    Some(serde_json::from_slice(&case.seal(sealed)).map_err(|_| Error::Damaged)?)
                }
                None => None,
            };
            Ok(Showing { tool: edition.policy_name(case.wire_name), changed, masked: shown.masked })
        };
        cases.iter().zip(shown).map(showing).collect()
    }
}

impl Edition {
    fn case<'a>(
        &self,
        request: &'a ModelRequest,
        session: &'a str,
        output: &'a ToolOutput,
        previous: Option<&'a Past>,
    ) -> Case<'a> {
        let earlier =
            || previous?.calls.iter().find(|(id, _)| *id == output.call).map(|(_, tool)| tool);
        let wire_name = output.origin.as_ref().map(|(tool, _)| tool).or_else(earlier);
        let content = Json::from(output.content.clone());
        let secret =
            self.store.key.hasher().bytes(session).bytes(&output.call).json(&content).finish();
        let mut cipher = blake3::Hasher::new_derive_key("parchin 2026-12 shown result");
        cipher.update(&secret);
        let digest = shorten(&blake3::hash(&secret));
        Case {
            request,
            session,
            output,
            content,
            wire_name: wire_name.map_or("unknown", |name| name),
            digest,
            cipher,
        }
    }

    /// Takes a new result through the pipeline. Of requests that race to, one charges it.
    fn screen_once(&self, case: &Case) -> Result<Shown> {
        self.join(case)?;
        let (pause, mut tries) = OTHERS_WAIT;
        loop {
            let (mut shown, ticket) =
                self.store.write(Durability::Written, |txn| self.open(txn, case, tries == 0))?;
            let Some(ticket) = ticket else {
                if shown.tokens.is_some() {
                    return Ok(shown);
                }
                tries -= 1;
                std::thread::sleep(pause);
                continue;
            };
            let output = Output { paging: Paging::None, ..Output::new(case.content.clone()) };
            let screened = match self.settle(Unscreened { ticket: Box::new(ticket), output }) {
                Err(Error::NotOpen(_)) => continue,
                screened => screened?,
            };
            let changed =
                Some(screened.content.value()).filter(|content| *content != case.content.value());
            shown.sealed = changed.map(|content| case.seal(content.to_string().into_bytes()));
            shown.tokens = Some(screened.tokens);
            return self.store.write(Durability::Written, |txn| {
                txn.keep_shown(case.session, &case.digest, &shown)?;
                Ok(txn.shown(case.session, &case.digest)?.unwrap_or(shown))
            });
        }
    }

    /// What is known of a result, and the ticket to settle it with if that is still to be done.
    /// With neither tokens nor ticket, another request is just now keeping what it made of it;
    /// `take_over` says that it has had long enough.
    fn open(&self, txn: &Txn, case: &Case, take_over: bool) -> Result<(Shown, Option<Ticket>)> {
        match txn.shown(case.session, &case.digest)? {
            Some(shown) if shown.tokens.is_some() => return Ok((shown, None)),
            Some(shown) => match txn.ticket(case.session, shown.call) {
                Err(Error::NotOpen(_)) if take_over => {}
                Err(Error::NotOpen(_)) => return Ok((shown, None)),
                ticket => return Ok((shown, Some(ticket?))),
            },
            None => {}
        }
        let turn = txn.turn(case.session)?;
        let permitted = txn.heard(case.session, &self.tool_call_digest(&case.output.call))?;
        let permitted = match permitted.map(|(call, _)| txn.ticket(case.session, call)) {
            Some(Err(Error::NotOpen(_))) => None,
            ticket => ticket.transpose()?,
        };
        let call =
            permitted.as_ref().map_or_else(|| txn.next_call_id(), |ticket| Ok(ticket.call))?;
        let shown = Shown { call, turn: turn + 1, tokens: None, sealed: None, masked: false };
        txn.keep_shown(case.session, &case.digest, &shown)?;
        if permitted.is_some() {
            return Ok((shown, permitted));
        }
        let ticket = Ticket {
            call,
            session: case.session.into(),
            tool: self.policy_name(case.wire_name),
            turn,
            files: Vec::new(),
            source: Map::new(),
            paged_tool: None,
        };
        let traceparent = case.request.trace.map(|trace| trace.to_string());
        txn.record(
            ticket.subject(),
            &Seen { caller: &case.request.payer.caller.name, turn, traceparent },
        )?;
        txn.open_call(&ticket)?;
        Ok((shown, Some(ticket)))
    }

    /// Takes a result as it is, if another door has settled a call of this name with these
    /// arguments. A name proves little, so what has come must also be no larger than that result
    /// with a client's wrapping, and have no more in it for screening to find.
    fn join(&self, case: &Case) -> Result<()> {
        let Some((wire_name, args)) = &case.output.origin else { return Ok(()) };
        // A client that knows the gateway as `p` calls its tools `mcp__p__NAME`.
        let in_gateway = wire_name.strip_prefix("mcp__").and_then(|name| name.split_once("__"));
        let (name, args) =
            (in_gateway.map_or(&**wire_name, |(_, name)| name), Json::from(args.clone()));
        let digests = [name, &name.replacen("__", ".", 1)]
            .map(|name| self.store.key.hasher().bytes(name).json(&args).finish());
        let (session, is_local) = (case.session, case.request.payer.is_local);
        let find = |txn: &Txn| txn.settled_elsewhere(session, is_local, &digests);
        let Some(settled) = self.store.read(find)? else { return Ok(()) };
        let (content, form) = (case.content.value(), Form::of(case.content.value()));
        let is_the_same = observation::cost(content, form, settled.tokens * 3 + 200).is_some()
            && self.screen(content, form, Purpose::Data, OnInjection::Flag).findings.len()
                <= settled.findings;
        if !is_the_same {
            return Ok(());
        }
        self.store.write(Durability::Written, |txn| {
            if txn.is_shown(settled.call)? || txn.shown(session, &case.digest)?.is_some() {
                return Ok(());
            }
            let (call, turn, tokens) = (settled.call, txn.turn(session)? + 1, Some(settled.tokens));
            txn.keep_shown(
                session,
                &case.digest,
                &Shown { call, turn, tokens, sealed: None, masked: false },
            )
        })
    }

    /// The name under which the policy declares the tool that a model calls `wire_name`: `fs__read`
    /// and `mcp__fs__read` are `fs.read`. No server's name is dropped, or any server's tool could
    /// pass for a trusted one.
    pub(super) fn policy_name(&self, wire_name: &str) -> String {
        let dotted = wire_name.strip_prefix("mcp__").unwrap_or(wire_name).replacen("__", ".", 1);
        let is_declared = |name: &&str| self.policy.tool(name).is_some_and(|tool| tool.name != "*");
        [wire_name, &dotted].into_iter().find(is_declared).unwrap_or(wire_name).into()
    }

    fn mask_step(
        &self,
        cases: &[Case],
        shown: &mut [Shown],
        turn: u64,
        recent_turns: u64,
    ) -> Result<()> {
        let Some(Case { request, session, .. }) = cases.first() else { return Ok(()) };
        // History can be older than the session, so turns are counted from far enough back.
        let now = turn.max(cases.iter().map(|case| case.output.age).max().unwrap_or(0));
        let (mut open, mut tokens_to_end) = (Vec::new(), 0);
        for (at, (case, shown)) in cases.iter().zip(&*shown).enumerate().rev() {
            let tokens = if shown.masked { 0 } else { shown.tokens.unwrap_or(0) };
            tokens_to_end += tokens + case.output.tokens_after;
            let age = case.output.age.max(turn.saturating_sub(shown.turn));
            open.extend(
                (!shown.masked)
                    .then_some((at, masking::Shown { turn: now - age, tokens, tokens_to_end })),
            );
        }
        let (places, open): (Vec<_>, Vec<_>) = open.into_iter().rev().unzip();
        self.store.write(Durability::Written, |txn| {
            for at in masking::step(&open, now, recent_turns, self.cache(txn, request, session)?) {
                txn.mask(session, &cases[places[at]].digest)?;
                shown[places[at]].masked = true;
            }
            Ok(())
        })
    }

    /// Whether the provider still has this session's prompt, going by its latest requests.
    fn cache(&self, txn: &Txn, request: &ModelRequest, session: &str) -> Result<Cache> {
        let is_live = |past: &Past| {
            let keeps =
                SignedDuration::from_secs(past.spent.cache.map_or(0, |(_, seconds)| seconds));
            let was_used = past.spent.usage.cache_read > 0 || past.spent.usage.written() > 0;
            past.spent.model == request.model
                && was_used
                && txn.now.duration_since(past.spent.started) < keeps
        };
        let live = txn.latest_requests(session, 8)?.into_iter().find(is_live);
        let (Some(past), Some(lifetime)) = (live, request.demand.writes) else {
            return Ok(Cache::Cold);
        };
        let tariff = self.policy.prices.tariff(&request.model, day_of(txn.now));
        let rates =
            tariff.and_then(|tariff| tariff.rates(&past.spent.tier, past.spent.usage.all_input()));
        Ok(Cache::warm(rates.ok().as_ref(), lifetime))
    }
}

impl Case<'_> {
    /// Encrypts or decrypts. A key is used for one text only, since a row is written once.
    fn seal(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let mut stream = vec![0; bytes.len()];
        self.cipher.finalize_xof().fill(&mut stream);
        bytes.iter_mut().zip(stream).for_each(|(byte, key)| *byte ^= key);
        bytes
    }
}
