//! Tool results inside a model request.
//!
//! A client sends its whole history again on every turn. Each result is screened and charged the
//! first time, and gets the same bytes ever after, whatever becomes of the policy or the budget, so
//! that the provider's cache holds. Where screening changed a result, the store keeps the new text
//! encrypted under a key made from the original: only a request that has the original can read it.
//!
//! Screening writes nothing. The new results are charged in the transaction that admits the request.

use std::sync::{Mutex, PoisonError};

use parchin_core::event::Unjudged;
use parchin_core::money::masking;
use parchin_core::observation::Genre;
use parchin_core::policy::{OnInjection, WIRE_PAGER};
use parchin_core::{CallId, Door, tool_name};
use serde_json::Value;

use super::{ModelRequest, ModelSession, sandboxed};
use crate::digest::{Digest, shorten};
use crate::page_key::PageKey;
use crate::permit::OpenCall;
use crate::same_call::CallIdentity;
use crate::settle::{Earlier, Settlement, Stage};
use crate::store::{CallRow, CallState, Shown, Txn};
use crate::{LoadedPolicy, Output, Paging, Result, sealed};

const SEALED_FOR: &str = "parchin 2027-01 shown result";
/// No log gets this long, so an id made from it is like no other text.
const UNREACHED_RECORD: i64 = 1 << 36;

/// A tool result that a door found in a request.
#[derive(Clone, Debug)]
pub struct ToolOutput {
    /// The id of the call, as the model gave it.
    pub call: String,
    /// The tool's name on the wire and its arguments, if the request has the call.
    pub origin: Option<(String, Value)>,
    /// A string, or blocks as in an MCP tool result.
    pub content: Value,
    /// Whether the client marks it as an error.
    pub failed: bool,
    /// How many replies of the model follow it.
    pub age: u64,
    /// About how many tokens of the prompt lie between it and the next result, or the end.
    pub tokens_after: u64,
}

/// What the model is to be shown of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct ScreenedOutput {
    /// The tool's name in the policy.
    pub tool: String,
    /// What replaces it, if anything does.
    pub changed: Option<Value>,
    /// Whether that is the note of a masked result.
    pub masked: bool,
}

/// What screening a request's results has left to be written when the request is admitted.
#[derive(Default)]
pub struct Unsettled(Mutex<Writes>);

#[derive(Default)]
struct Writes {
    new: Vec<NewResult>,
    masked: Vec<Digest>,
}

struct NewResult {
    keys: Keys,
    shown: Shown,
    /// `None` if it was charged long ago, and only its encrypted text had to be made again.
    settlement: Option<Settlement>,
    /// What parchin adds to it.
    notes: Vec<String>,
}

/// What only the result itself yields: the digest that it is kept under, and its cipher's key.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub digest: Digest,
    secret: Digest,
}

/// What the store has on the results of a request.
struct Stored {
    turn: u64,
    hooks_are_live: bool,
    /// The calls of the last hour whose results or refusals have not come by the proxy yet.
    recent: Option<Vec<CallRow>>,
}

impl ModelSession {
    /// Screens and masks the tool results of a request, which are in the prompt's order.
    pub fn screen_results(
        &self,
        request: &ModelRequest,
        outputs: Vec<ToolOutput>,
    ) -> Result<(Vec<ScreenedOutput>, Unsettled)> {
        let (store, policy) = (&self.loaded.store, &self.loaded.policy);
        let keys: Vec<_> = outputs.iter().map(|output| self.keys(output)).collect();
        let (mut stored, known) = store.read(|txn| {
            let row = txn.session(&self.key)?;
            let known = keys.iter().map(|keys| txn.shown(&self.key, &keys.digest));
            let stored =
                Stored { turn: row.turn, hooks_are_live: row.hooks_are_live, recent: None };
            Ok((stored, known.collect::<Result<Vec<_>>>()?))
        })?;
        let places: Vec<_> = outputs.iter().map(|it| (it.age, it.tokens_after)).collect();
        let new = || outputs.iter().zip(&known).filter(|it| it.1.is_none()).map(|it| &it.0.content);
        let (mut left, sandbox) = (new().count(), self.sender.sandbox.as_ref());
        let sandbox = sandbox.filter(|_| left > 0);
        let notes = sandbox.map(|it| it.end_calls(&sandboxed::text_of(new()))).unwrap_or_default();
        let (mut screened, mut shown, mut writes) = (Vec::new(), Vec::new(), Writes::default());
        for ((output, keys), known) in outputs.into_iter().zip(&keys).zip(known) {
            let wire_name = self.wire_name(&output);
            let tool = self.guarded_name(wire_name).unwrap_or_else(|| policy.name_of(wire_name));
            // The sandbox's notes go after the last new result.
            let notes = if known.is_none() && left == 1 { &notes[..] } else { &[] };
            left -= usize::from(known.is_none());
            let new = writes.new.iter().find(|new| new.keys.digest == keys.digest);
            let known = new.map(|new| new.shown.clone()).or(known);
            let opened = known.as_ref().and_then(|known| match &known.sealed {
                Some(sealed) if !known.masked => keys.open(sealed).map(Some),
                _ => Some(None),
            });
            let (row, changed) = match (known, opened) {
                (Some(known), Some(changed)) => (known, changed),
                (known, _) => {
                    let (new, changed) =
                        self.screen_result(output, notes, *keys, known, &mut stored)?;
                    (writes.new.push_mut(new).shown.clone(), changed)
                }
            };
            screened.push(ScreenedOutput { tool, changed, masked: false });
            shown.push(row);
        }
        for at in self.mask_step(request, &places, &shown, stored.turn + 1)? {
            writes.masked.push(keys[at].digest);
            shown[at].masked = true;
        }
        for (output, shown) in screened.iter_mut().zip(shown).filter(|(_, shown)| shown.masked) {
            (output.changed, output.masked) = (Some(masking::note(shown.tokens).into()), true);
        }
        Ok((screened, Unsettled(Mutex::new(writes))))
    }

    /// Takes a result through the pipeline, up to its charge. It is `known` if it was charged before, and
    /// its encrypted text cannot be read.
    fn screen_result(
        &self,
        output: ToolOutput,
        notes: &[String],
        keys: Keys,
        known: Option<Shown>,
        stored: &mut Stored,
    ) -> Result<(NewResult, Option<Value>)> {
        let (wire_name, args) = (self.wire_name(&output), output.origin.as_ref().map(|it| &it.1));
        let guarded = self.guarded_name(wire_name);
        let from_library = guarded.is_some().then_some(&output.content);
        let tool = guarded.unwrap_or_else(|| self.loaded.policy.name_of(wire_name));
        let call = self.call(&output.call, &tool, args.cloned().unwrap_or_default());
        let identity = CallIdentity::of(&self.loaded.store.key, &call)?;
        // A client may know the gateway under any name, which it puts before the tool's.
        let in_gateway = tool_name::split_mcp(wire_name).map(|(_, name)| tool_name::dotted(name));
        let alias = in_gateway.map(|name| self.loaded.store.key.call_digest(&name, &call.args));
        let digests: Vec<_> = [identity.digest].into_iter().chain(alias).collect();
        let (own, mut others, is_declined) = self.loaded.store.read(|txn| {
            self.earlier_doors(txn, (&identity, &call.tool), &digests, from_library, stored)
        })?;

        let is_hosts = own.as_ref().map_or(stored.hooks_are_live, |own| own.door == Door::Hook);
        let with_tools = match self.sender.sandbox {
            Some(_) => Some(self.loaded.with_sandboxed_tools()?),
            None => is_hosts.then(|| self.loaded.with_host_tools()).transpose()?,
        };
        let loaded = with_tools.as_ref().unwrap_or(&self.loaded);
        let on_injection = own.is_none().then(|| of_running_calls(loaded, &others)).flatten();
        let (open, stage) = match own {
            Some(CallRow { open_call: Some(open), door: Door::Proxy | Door::Hook, .. }) => {
                (open, Stage::Permitted)
            }
            Some(row) => (row.reopened(), Stage::Again(Box::new(row))),
            None => {
                let (caller, turn) = (self.sender.caller.name.clone(), stored.turn);
                let unjudged = Unjudged { caller, turn, traceparent: call.traceparent };
                // It gets its real id with its charge, and a note on a cut is corrected then.
                let id = CallId::new(UNREACHED_RECORD, getrandom::u32()?);
                let mut open = OpenCall::new(id, &self.key, &call.tool, turn);
                open.instruction_files = loaded.instruction_files([].iter(), call.args.value());
                open.document = crate::passages::document(loaded, call.args.value());
                (open, Stage::Unjudged(unjudged))
            }
        };
        let has_hooks = self.sender.may_have_hooks && stored.hooks_are_live;
        let paging = if has_hooks { Paging::Command } else { Paging::Tool(WIRE_PAGER) };
        // Nothing is kept for paging a result that is only made again.
        let (genre, paging) = match known {
            Some(_) => (Genre::Document, Paging::None),
            None => (Genre::of_call(&call.tool, call.args.value()), paging),
        };
        let open = OpenCall { genre, page_key: Some(PageKey::of(&keys.secret)), ..open };
        let (original, notes) = (output.content.clone(), [notes, &open.reminders].concat());
        let content = Output::new(output.content);
        let content = Output { failed: content.failed || output.failed, paging, ..content };
        let earlier = Earlier { stage, others: &mut others, on_injection };
        let mut settlement = Settlement::screen(loaded, open, content, earlier)?;
        settlement.is_last_door = true;
        if is_declined {
            // A person's no must reach the model, also when the question was for more reading.
            settlement.waive_if_short();
        }
        if let Some(recent) = &mut stored.recent {
            recent.retain(|row| !settlement.is_result_of(row.id));
        }

        let changed = Some(with_notes(&settlement, &notes)).filter(|shown| *shown != original);
        let sealed = changed.as_ref().map(|changed| keys.seal(changed)).transpose()?;
        let (call, turn, tokens) = (settlement.call.call, stored.turn + 1, settlement.tokens());
        let settlement = known.is_none().then_some(settlement);
        let shown = known.unwrap_or(Shown { call, turn, tokens, sealed: None, masked: false });
        Ok((NewResult { keys, shown: Shown { sealed, ..shown }, settlement, notes }, changed))
    }

    /// The row of the call that a result is from, if that has run; and other calls whose results or
    /// refusals it may hold. In Codex's code mode, those are the calls that a script has made. Last,
    /// whether the host asked about the call and has not run it. `from_library` is the result, if a
    /// library guards its tool.
    fn earlier_doors(
        &self,
        txn: &Txn,
        (identity, tool): (&CallIdentity, &str),
        digests: &[Digest],
        from_library: Option<&Value>,
        stored: &mut Stored,
    ) -> Result<(Option<CallRow>, Vec<CallRow>, bool)> {
        use CallState::{Asked, Delivered, Permitted, Refused, Settled};
        let is_nested = stored.hooks_are_live;
        let mut recent = || -> Result<Vec<CallRow>> {
            if stored.recent.is_none() {
                let states = [Settled, Permitted, Refused, Asked];
                stored.recent = Some(txn.recent_calls(&self.key, &states)?);
            }
            Ok(stored.recent.clone().unwrap_or_default())
        };
        // A call that has no id is known by its tool, since a request need not repeat its arguments.
        let is_unnamed = |row: &CallRow| {
            (row.door, row.state) == (Door::Proxy, Permitted)
                && row.host_id.is_none()
                && row.tool == tool
        };
        let own = match (identity.find(txn, &mut recent)?, from_library) {
            (None, Some(content)) => self.library_call(tool, content, recent()?),
            (None, None) => recent()?.into_iter().rfind(is_unnamed),
            (own, _) => own,
        };
        let is_declined = own.as_ref().is_some_and(|own| own.state == CallState::Prompted);
        let own = own.filter(|own| matches!(own.state, Permitted | Settled | Delivered));
        let mut others = if own.is_none() { recent()? } else { Vec::new() };
        others.retain(|row| match row.state {
            Refused | Asked => true,
            _ => is_nested || row.digest.is_some_and(|digest| digests.contains(&digest)),
        });
        others.sort_by_key(|row| row.id);
        // A library or a gateway that was not told the session has settled it in one of its own.
        if self.sender.is_local
            && !is_nested
            && own.as_ref().is_none_or(|it| it.door == Door::Proxy)
        {
            for digest in digests {
                others.extend(txn.call_elsewhere(&self.key, digest)?);
            }
        }
        Ok((own, others, is_declined))
    }

    fn wire_name<'a>(&'a self, output: &'a ToolOutput) -> &'a str {
        self.tool_of(&output.call, output.origin.as_ref().map(|(tool, _)| tool.as_str()))
    }

    /// The name on the wire of the tool of `call`: as the request has `named` it, or else the reply that it continues.
    pub fn tool_of<'a>(&'a self, call: &str, named: Option<&'a str>) -> &'a str {
        let earlier = || self.previous.as_ref()?.calls.iter().find(|(id, _)| id == call);
        named.or_else(|| earlier().map(|(_, tool)| tool.as_str())).unwrap_or("unknown")
    }

    fn keys(&self, output: &ToolOutput) -> Keys {
        let mut hasher = self.loaded.store.key.hasher();
        let secret = hasher.bytes(&self.key).bytes(&output.call).parsed(&output.content).finish();
        Keys { digest: shorten(&blake3::hash(&secret)), secret }
    }
}

fn with_notes(settlement: &Settlement, notes: &[String]) -> Value {
    let content = settlement.content().clone();
    if notes.is_empty() { content } else { sandboxed::with_notes(content, notes) }
}

/// A script can pass on the output of a call that is still running, which no hook has seen yet. If
/// every such call keeps planted instructions under a warning, so does the script's result.
fn of_running_calls(loaded: &LoadedPolicy, calls: &[CallRow]) -> Option<OnInjection> {
    let running =
        calls.iter().filter(|row| row.state == CallState::Permitted && row.door == Door::Hook);
    let mut actions = running.map(|row| loaded.policy.tool(&row.tool).map(|it| it.on_injection));
    let first = actions.next()??;
    actions.all(|action| action == Some(first)).then_some(first)
}

impl Unsettled {
    /// Charges for the new results, once. False if one has not come out as it was screened: another
    /// request or door was quicker, the reading budget has cut it, or its cut has only now got an id.
    pub(super) fn commit(&self, txn: &Txn, session: &ModelSession) -> Result<bool> {
        let writes = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let (ModelSession { key, loaded, sender, .. }, mut is_as_screened) = (session, true);
        if !writes.new.is_empty() {
            txn.visit(loaded, &sender.caller, key)?;
        }
        for NewResult { keys, mut shown, settlement, notes } in writes.new {
            if let Some(mut settlement) = settlement {
                if txn.shown(key, &keys.digest)?.is_some() || !settlement.is_due(txn)? {
                    is_as_screened = false;
                    continue;
                }
                settlement.commit(txn, &loaded.store.key)?;
                let has_new_note = settlement.is_cut() && settlement.call.call != shown.call;
                if settlement.tokens() < shown.tokens || has_new_note {
                    (shown.sealed, is_as_screened) =
                        (Some(keys.seal(&with_notes(&settlement, &notes))?), false);
                }
                (shown.call, shown.tokens) = (settlement.call.call, settlement.tokens());
            }
            txn.keep_shown(key, &keys.digest, &shown)?;
        }
        writes.masked.iter().try_for_each(|digest| txn.mask(key, digest))?;
        Ok(is_as_screened)
    }
}

impl Keys {
    fn seal(&self, content: &Value) -> Result<Vec<u8>> {
        sealed::seal(SEALED_FOR, &self.secret, content.to_string().as_bytes())
    }

    fn open(&self, sealed: &[u8]) -> Option<Value> {
        serde_json::from_slice(&sealed::open(SEALED_FOR, &self.secret, sealed)?).ok()
    }
}
