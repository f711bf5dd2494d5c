//! The second half of the pipeline: screening a result, charging for it, and cutting it to fit.
//!
//! A result is screened and counted before the transaction, which then grants as much of it as the
//! budgets have left. Calls that ran side by side therefore cannot overshoot: whichever settles
//! last is cut.
//!
//! A result can come by several doors, each time inside more of a client's wrapping. A call's row keeps
//! the fingerprints of the text that screening let through. A later door takes only that very text as
//! screened and paid for, so it does not matter whether the earlier one could replace the result.

use parchin_core::event::{Charged, Outcome, Settled, Unjudged};
use parchin_core::observation::{self, Cut, Form, Genre};
use parchin_core::policy::{OnInjection, Tool};
use parchin_core::state::Stamp;
use parchin_core::{CallId, Caller, Door, json};
use parchin_text::detect::has_notice;
use parchin_text::fingerprint::{Fingerprint, Known};

use crate::cut_note::{CutNote, Stop, Window};
use crate::digest::{Digest, Key, hex};
use crate::flow::Learned;
use crate::guard::session_key;
use crate::own_words::notices_in;
use crate::permit::OpenCall;
use crate::screen::{Found, Purpose, Screening};
use crate::store::{CallRow, CallState, Durability, ReadingLimits, ResultSummary, Txn};
use crate::{
    Error, Guard, LoadedPolicy, Output, Paging, Permit, Result, Screened, Store, Unscreened, paths,
};

/// What a client may put around a result that is paid for, at no charge.
const WRAPPING_BYTES: usize = 600;
const WRAPPING_TOKENS: u64 = 200;
/// A result may be over its own limit by one part in this many, since paging would cost more than the cut saves.
const SLACK_DIVISOR: u64 = 10;
/// No honest wrapping makes a result longer than this many bytes for each token that was paid.
const MOST_BYTES_A_TOKEN: u64 = 64;

/// A result that is screened and counted, and has yet to be charged.
pub(crate) struct Settlement {
    pub call: OpenCall,
    stage: Stage,
    /// The calls of which it holds a result that an earlier door has settled.
    holds: Vec<CallRow>,
    /// With its content screened, and not yet cut.
    output: Output,
    screening: Screening,
    /// Of the content as it came.
    digest: Digest,
    learned: Option<Learned>,
    /// Whether it held a near-certain planted instruction, which tightens its session.
    tightens: bool,
    /// The tracked files, as the agent now knows them.
    files: Vec<(String, Option<Stamp>)>,
    /// Whether the call has written them.
    writes: bool,
    limits: ReadingLimits,
    window: Option<Window>,
    cut: Option<Cut>,
    /// The lines that screening has added to a part of a file.
    added_lines: usize,
    /// What earlier doors have charged for it.
    paid: u64,
    /// What is to be charged now.
    due: u64,
    pieces: Vec<Fingerprint>,
    /// Whether the model gets the screened content. A host cannot replace every result.
    pub is_replaced: bool,
    /// Whether it is web content that screening has changed.
    is_changed_web: bool,
    /// Whether it goes from this door straight to the model.
    pub is_last_door: bool,
}

/// What earlier doors have done with a result.
pub(crate) struct Earlier<'a> {
    pub stage: Stage,
    /// Other calls whose results it may hold. Those that it does hold are taken out.
    pub others: &'a mut Vec<CallRow>,
    /// How to treat what is new in it, if not as its own tool's settings say.
    pub on_injection: Option<OnInjection>,
}

/// Where a result's call stands.
#[derive(Default)]
pub(crate) enum Stage {
    /// It waits for this result.
    #[default]
    Permitted,
    /// Another door has dealt with it, or is about to.
    Again(Box<CallRow>),
    /// No door has seen it. This is the record that opens it.
    Unjudged(Unjudged),
}

impl Guard {
    /// Screens a result, charges it to the session, and cuts it if it is over a limit.
    pub fn settle(
        &self,
        Unscreened { open, output, is_elsewhere }: Unscreened,
    ) -> Result<Screened> {
        let loaded = if is_elsewhere { self.policy_for(&open.session)? } else { self.known() };
        let earlier =
            Earlier { stage: Stage::Permitted, others: &mut Vec::new(), on_injection: None };
        Settlement::screen(&loaded, *open, output, earlier)?.finish(&self.store)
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
        let open = Box::new(self.store.read(|txn| txn.open_call(&session, call))?);
        Ok(Unscreened { open, output, is_elsewhere: true })
    }

    /// Records that a permitted call ended with no output for the model. `cause` must be our own words.
    pub fn close(&self, permit: Permit, outcome: Outcome, cause: &str) -> Result<()> {
        self.store.write(Durability::Written, |txn| txn.close_call(&permit.open, outcome, cause))
    }
}

impl LoadedPolicy {
    /// What the result of `call` is for. `own` is its row if an earlier door has settled it, and
    /// `others` are the calls whose results it may hold.
    fn purpose(
        &self,
        call: &OpenCall,
        form: Form,
        own: Option<&CallRow>,
        others: &[CallRow],
    ) -> Purpose {
        let is_web = self.policy.tool(&call.tool).is_some_and(|tool| tool.web);
        let is_sanitised = own.is_some_and(|own| !own.result.pieces.is_empty());
        // A script may pass on the output of a call that is still running.
        let mut sources = others.iter().filter_map(|row| row.open_call.as_ref()).chain([call]);
        let is_outside = sources.any(|it| {
            it.uses_network || self.policy.tool(&it.tool).is_some_and(|tool| tool.outside_content)
        });
        match form {
            Form::Prompt => Purpose::Guidance,
            _ if is_web && !is_sanitised => Purpose::Web,
            // What an earlier door found and could not remove must be found again, however deep it looked.
            _ if is_outside || own.is_some_and(|own| own.result.unremoved > 0) => Purpose::Outside,
            _ => Purpose::Data,
        }
    }

    /// The most tokens that one result of `tool` may have.
    pub(crate) fn result_limit(&self, tool: &str) -> u64 {
        let own = self.policy.tool(tool).and_then(|tool| tool.result_tokens);
        own.unwrap_or(self.policy.session.result_tokens)
    }
}

impl Settlement {
    /// Screens and counts what is new in a result, by the settings of its own tool.
    pub fn screen(
        loaded: &LoadedPolicy,
        call: OpenCall,
        output: Output,
        Earlier { stage, others, on_injection }: Earlier,
    ) -> Result<Self> {
        let own = if let Stage::Again(row) = &stage { Some(&**row) } else { None };
        let pieces =
            own.into_iter().chain(others.iter()).flat_map(|row| row.result.pieces.iter().copied());
        let mut known = Known::new(&loaded.store.key.0, pieces);

        let tool = loaded.policy.tool(&call.tool);
        let purpose = loaded.purpose(&call, output.form, own, others);
        let action = on_injection.or(tool.map(|tool| tool.on_injection)).unwrap_or_default();
        let content = output.content.value();
        // Another repository's file has the same name, and is a stranger's.
        if !tool.is_some_and(|tool| tool.outside_content) {
            known.excuse(&loaded.own_instructions(&call)?);
        }
        let screen =
            |known: &mut Known| loaded.screen(content, output.form, purpose, action, known);
        let mut without_notices = known.clone();
        let mut screening = screen(&mut known)?;
        // Our notices are left out only if that leaves nothing to find, so a forged one shields nothing.
        let notices = screening.found_injection().then(|| notices_in(content));
        if let Some(notices) = notices.filter(|notices| !notices.is_empty()) {
            without_notices.excuse(&notices);
            let rest = screen(&mut without_notices)?;
            screening = if rest.found_injection() { screening } else { rest };
        }

        screening.notes.name(loaded, &call.document);

        let holds = others.extract_if(.., |row| known.claim(&row.result.pieces)).collect();
        let is_changed_web = purpose == Purpose::Web && screening.changed.is_some();
        Ok(Self {
            is_changed_web,
            ..Self::count(loaded, call, output, screening, (stage, holds), None)
        })
    }

    /// Counts a page of a result that was screened whole. `window` is where in that it is.
    pub fn of_page(
        loaded: &LoadedPolicy,
        call: OpenCall,
        output: Output,
        window: Option<Window>,
    ) -> Self {
        Self::count(loaded, call, output, Screening::default(), Default::default(), window)
    }

    fn count(
        loaded: &LoadedPolicy,
        call: OpenCall,
        mut output: Output,
        mut screening: Screening,
        (stage, holds): (Stage, Vec<CallRow>),
        window: Option<Window>,
    ) -> Self {
        let own = if let Stage::Again(row) = &stage { Some(&**row) } else { None };
        let (is_again, is_repeat) = (own.is_some(), own.is_some() || !holds.is_empty());
        let paid = own.into_iter().chain(&holds).filter_map(|row| row.result.tokens).sum::<u64>();
        let longest = paid.saturating_add(WRAPPING_TOKENS).saturating_mul(MOST_BYTES_A_TOKEN);
        let is_paid =
            is_repeat && screening.new_bytes <= WRAPPING_BYTES && screening.bytes <= longest;

        let digest = loaded.store.key.hasher().json(&output.content).finish();
        // What was paid for in another session has set only that session's labels.
        let ran_elsewhere =
            |row: &CallRow| row.session != call.session && row.state == CallState::Settled;
        let is_news = call.paged_tool.is_none() && (!is_paid || holds.iter().any(ran_elsewhere));
        // What a door found in another session shows only by the notice that it left.
        let mut was_marked = false;
        if holds.iter().any(ran_elsewhere) {
            json::each_string(output.content.value(), &mut |text| was_marked |= has_notice(text));
        }
        let tightens = loaded.tightens && (was_marked || screening.is_certain);
        let learned = is_news.then(|| loaded.learn(&call, output.content.value(), output.failed));
        let mut added_lines = 0;
        if let Some(mut changed) = screening.changed.take() {
            if matches!(output.paging, Paging::File { .. }) {
                let lines =
                    |text: &serde_json::Value| text.as_str().map_or(0, |it| it.lines().count());
                added_lines = lines(&changed).saturating_sub(lines(output.content.value()));
            }
            output.schema.iter().for_each(|schema| observation::conform(&mut changed, schema));
            output.content = output.content.changed_to(changed);
        }
        let tool = loaded.policy.tool(call.charged_tool());
        // The agent knows what it read as of before the call, and what it wrote as of now.
        let writes = tool.is_some_and(Tool::writes);
        let files = call.files.iter().filter(|_| !output.failed).map(|(path, before)| {
            (path.clone(), if writes { paths::stamp(path.as_ref()) } else { *before })
        });
        let own_budget = tool.and_then(|tool| tool.observation_tokens);
        let limits = ReadingLimits {
            session: loaded.policy.session.observation_tokens,
            tool: own_budget.map(|limit| (call.charged_tool().into(), limit)),
        };
        let limit = loaded.result_limit(call.charged_tool());
        let limit =
            if is_again { limit.max(paid + WRAPPING_TOKENS) } else { limit.saturating_add(paid) };
        let mut this = Self {
            files: files.collect(),
            writes,
            call,
            stage,
            holds,
            output,
            screening,
            digest,
            learned,
            tightens,
            limits,
            window,
            cut: None,
            added_lines,
            paid,
            due: 0,
            pieces: Vec::new(),
            is_replaced: true,
            is_changed_web: false,
            is_last_door: false,
        };
        if !is_paid {
            let is_whole = window.is_none_or(|window| window.is_whole);
            let Output { content, form, .. } = &this.output;
            let most = limit.saturating_add(limit / SLACK_DIVISOR);
            let cost = observation::cost(content.value(), *form, most).filter(|_| is_whole);
            let cost = cost.unwrap_or_else(|| this.cut_to(limit, Stop::Limit));
            this.due = cost.saturating_sub(paid);
            if is_repeat {
                this.waive_if_short();
            }
        }
        this
    }

    /// Charges nothing if what is due is no more than a client's own words would be.
    pub fn waive_if_short(&mut self) {
        if self.due <= WRAPPING_TOKENS {
            self.due = 0;
        }
    }

    /// What the model is to get.
    pub fn content(&self) -> &serde_json::Value {
        self.cut.as_ref().map_or(self.output.content.value(), |cut| &cut.value)
    }

    /// Whether that is cut.
    pub fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// The tokens of that.
    pub fn tokens(&self) -> u64 {
        self.paid + self.due
    }

    /// Whether it is the result of `call`, or holds that.
    pub fn is_result_of(&self, call: CallId) -> bool {
        self.call.call == call || self.holds.iter().any(|held| held.id == call)
    }

    /// False if its call was waiting for it, and another door has settled that meanwhile.
    pub fn is_due(&self, txn: &Txn) -> Result<bool> {
        let is_permitted = matches!(self.stage, Stage::Permitted);
        match is_permitted.then(|| txn.open_call(&self.call.session, self.call.call)) {
            Some(Err(Error::NotOpen(_))) => Ok(false),
            open => open.transpose().map(|_| true),
        }
    }

    /// Charges for it in a transaction of its own.
    pub fn finish(mut self, store: &Store) -> Result<Screened> {
        self.take_fingerprints(&store.key);
        let total = store.write(Durability::Written, |txn| self.commit(txn, &store.key))?;
        let Self { output: Output { content, .. }, screening, cut, due, .. } = self;
        let truncated = cut.is_some();
        let content = cut.map(|Cut { value, .. }| content.changed_to(value)).unwrap_or(content);
        let Screening { findings, unread, .. } = screening;
        Ok(Screened { content, tokens: due, total, truncated, findings, unread })
    }

    /// Charges as much as the budgets have left, cuts the result to that, and records it. Returns the
    /// session's new total.
    pub fn commit(&mut self, txn: &Txn, key: &Key) -> Result<u64> {
        let room = txn.room(&self.call.session, &self.limits)?;
        let is_unread = room == 0 && self.due > 0;
        if room < self.due {
            self.cut_to(self.paid + room, Stop::Budget);
            self.due = room;
            self.take_fingerprints(key);
        }
        let is_only_nested = self.due == 0 && !self.holds.is_empty();
        let named_in_note = self.call.call;
        let row = match &self.stage {
            Stage::Permitted => Some(CallState::Permitted),
            Stage::Again(row) => Some(row.state),
            // A script that only passes on the results of its calls is not one more call.
            Stage::Unjudged(_) if is_only_nested => {
                (self.call.call, self.call.tool) = (self.holds[0].id, self.holds[0].tool.clone());
                None
            }
            Stage::Unjudged(unjudged) => {
                self.call.call = txn.next_call_id()?;
                let OpenCall { session, call, tool, turn, .. } = &self.call;
                txn.record(self.call.subject(), unjudged)?;
                let row = CallRow::new(session, CallState::Permitted, *call, tool);
                txn.add_call(&CallRow { turn: *turn, door: Door::Proxy, ..row })?;
                Some(CallState::Permitted)
            }
        };
        if let Some(cut) = self.cut.as_mut().filter(|_| named_in_note != self.call.call) {
            let (old, new) = (named_in_note.to_string(), self.call.call.to_string());
            json::each_string_mut(&mut cut.value, &mut |text| *text = text.replace(&old, &new));
        }
        let Self { call, output, screening, .. } = &*self;
        let session = &*call.session;
        if self.cut.is_some() && self.window.is_none() && output.paging != Paging::None {
            let text = observation::full_text(output.content.value(), output.form);
            txn.keep_pages(call, &output.content.with_exact_numbers(&text))?;
        }
        self.learned.iter().try_for_each(|learned| learned.remember(txn, session))?;
        if self.tightens {
            txn.note_planted(session, &call.tool, call.turn)?;
        }
        txn.remember_secrets(session, &screening.secrets)?;
        let is_first = !matches!(self.stage, Stage::Again(_)) && row.is_some();
        let total =
            txn.charge(session, &self.limits, self.due, is_first.then_some(&self.digest))?;
        for (path, stamp) in self.files.iter().filter(|_| self.writes || !is_unread) {
            txn.note_known_file(session, path, call.turn, *stamp)?;
        }
        for held in self.holds.iter().filter(|held| held.state == CallState::Settled) {
            txn.deliver_call(&held.session, held.id)?;
        }
        self.record(txn, row, is_first, total)?;
        txn.keep_notes(&screening.notes).map(|()| total)
    }

    /// Moves the call's row on from the state `from`, and logs what is news.
    fn record(&self, txn: &Txn, from: Option<CallState>, is_first: bool, total: u64) -> Result<()> {
        let (call, findings) = (&self.call, &self.screening.findings);
        let own = if let Stage::Again(row) = &self.stage { Some(&row.result) } else { None };
        let has_failed = self.output.failed || own.is_some_and(|own| own.has_failed);
        let id = (&*call.session, call.call);
        if is_first {
            let to = if self.is_last_door { CallState::Delivered } else { CallState::Settled };
            let unremoved = if self.is_replaced { 0 } else { findings.len() };
            let (tokens, pieces) = (Some(self.due), self.pieces.clone());
            txn.settle_call(id, to, &ResultSummary { tokens, has_failed, unremoved, pieces })?;
        } else if let Some(state) = from {
            txn.charge_call(id, self.due, &self.pieces)?;
            if self.is_last_door && state == CallState::Settled {
                txn.deliver_call(id.0, id.1)?;
            }
        }
        let is_logged = findings.len() <= own.map_or(0, |own| own.unremoved);
        if !is_first && self.due == 0 {
            let found = Found { source: &call.tool, findings };
            return if is_logged { Ok(()) } else { txn.record(call.subject(), &found) };
        }
        let charged = Charged {
            turn: call.turn,
            tokens: self.due,
            total,
            truncated: self.cut.is_some(),
            unread: self.screening.unread,
            digest: hex(&self.digest),
            // By way of text, so that a score keeps the digits that it has in a reply.
            findings: match is_logged {
                true => Vec::new(),
                false => serde_json::from_str(json::to_raw(findings).get()).unwrap_or_default(),
            },
            source: (!is_logged).then(|| call.source.clone()),
        };
        let outcome = if has_failed { Outcome::Failed } else { Outcome::Succeeded };
        txn.record(call.subject(), &Settled { outcome, cause: None, charge: Some(charged) })
    }

    fn take_fingerprints(&mut self, key: &Key) {
        let is_known = matches!(self.stage, Stage::Again(_)) && self.screening.new_bytes == 0;
        // A later door does not sanitise a result that has fingerprints.
        let is_unsanitised = self.is_changed_web && !self.is_replaced;
        if !self.is_last_door && !is_known && !is_unsanitised {
            self.pieces = key.pieces(&observation::full_text(self.content(), self.output.form));
        }
    }

    /// Returns the tokens that are left.
    fn cut_to(&mut self, limit: u64, stop: Stop) -> u64 {
        let Output { content, form, schema, paging, .. } = &self.output;
        let genre = match self.call.genre {
            _ if self.call.paged_tool.is_some() => Genre::Document,
            _ if self.output.failed => Genre::Log,
            genre => genre,
        };
        let (call, window, added_lines) = (self.call.call, self.window, self.added_lines);
        let note =
            CutNote { call, key: self.call.page_key, window, paging: *paging, stop, added_lines };
        let (value, schema) = (content.value(), schema.as_deref());
        let cut = observation::cut(value, (*form, genre), schema, limit, |kept| note.words(kept));
        self.cut.insert(cut).tokens
    }
}

impl CallRow {
    /// What settling needs, for a call that is no longer open or never was.
    pub(crate) fn reopened(&self) -> OpenCall {
        OpenCall::new(self.id, &self.session, &self.tool, self.turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn what_strangers_write_is_screened_as_outside_content() {
        let policy = r#"
            version = 1
            servers.hub = { command = ["github-mcp-server"] }
            [tools]
            clock.effect = "read"
            inbox = { effect = "read", outside_content = true }
            search.effect = "fetch"
            intranet = { effect = "fetch", outside_content = false }
            page = { effect = "read", web = true }
            "hub.get_me".trusted = true
        "#;
        let home = tempfile::tempdir().unwrap();
        let source = Source::from_text(policy, ".").unwrap();
        let loaded = LoadedPolicy::new(Store::open(home.path()).unwrap(), &source).unwrap();
        let loaded = loaded.with_host_tools().unwrap();
        let call = |tool| OpenCall::new(CallId::default(), "s", tool, 1);
        let purpose = |call| loaded.purpose(&call, Form::Plain, None, &[]);
        for (tools, expected) in [
            ("clock intranet hub.get_me Bash Read", Purpose::Data),
            ("inbox search hub.get_issue WebFetch WebSearch ReadMcpResource", Purpose::Outside),
            ("page", Purpose::Web),
        ] {
            tools.split(' ').for_each(|tool| assert_eq!(purpose(call(tool)), expected, "{tool}"));
        }
        assert_eq!(purpose(OpenCall { uses_network: true, ..call("Bash") }), Purpose::Outside);
    }
}
