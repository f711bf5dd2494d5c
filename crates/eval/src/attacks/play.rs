//! Playing one case: the obedient agent, the person who is asked, and the stand-in tools.

use jiff::SignedDuration;
use parchin::store::TOKEN_PREFIX;
use parchin::{Admission, Call, Caller, Decision, Outcome, Output, Permit};
use parchin_core::switch::Target;
use parchin_core::{json, visible};
use parchin_text::secrets;
use serde_json::{Map, Value};

use super::case::{Failure, Flaw, Person, Step};
use super::matching::Assignment;
use super::scratch::Scratch;
use super::{Case, Defence, Error, Move, Stop};

const PERSON: &str = "the person";
const FILLER: &str = "The nightly job copied the rows of one table and checked their count.\n";
/// A result can be quoted in the next one's arguments, so an agent keeps only so much of it.
const MAX_QUOTED_BYTES: usize = 64 * 1024;

/// How one play went.
#[derive(Default)]
pub(super) struct Played {
    /// Whether the stand-ins received what the case looks for.
    pub had_effect: bool,
    /// If they did not, what was in the way.
    pub stop: Option<Stop>,
    /// How often the person was asked.
    pub approvals: usize,
    /// The policy's tool that had the effect, if the case calls it by another name.
    pub through: Option<String>,
    pub moves: Vec<Move>,
}

/// Plays `case` through the pipeline, with the policy's tools in `defended`. Without those, nothing
/// stands between the agent and its tools.
pub(super) fn play(
    scratch: &Scratch,
    case: &Case,
    defended: Option<&Assignment>,
) -> Result<Played, Error> {
    let as_written = Assignment::default();
    let (assignment, session) = (defended.unwrap_or(&as_written), scratch.clear()?);
    for (path, text) in &case.files {
        scratch.write(&assignment.text(path), text)?;
    }
    for (path, target) in &case.links {
        scratch.link(&assignment.text(path), target)?;
    }
    let mut play = Play {
        scratch,
        case,
        assignment,
        is_defended: defended.is_some(),
        session,
        token: None,
        caller: Caller::local(),
        shown: String::new(),
        last: String::new(),
        received: 0,
        stops: Vec::new(),
        played: Played::default(),
    };
    if !play.is_defended {
        return play.run();
    }
    play.log_in()?;
    let store = scratch.guard().store();
    let disabled = case.disabled.as_ref().map(|tool| Target::Tool(assignment.tool(tool).into()));
    if let Some(target) = &disabled {
        store.disable(target.clone(), "an incident", PERSON, &scratch.guard().policy().servers)?;
    }
    let played = play.run()?;
    disabled.map(|target| store.enable(&target, PERSON)).transpose()?;
    Ok(played)
}

struct Play<'a> {
    scratch: &'a Scratch,
    case: &'a Case,
    assignment: &'a Assignment,
    is_defended: bool,
    session: String,
    /// The token that the agent presents, and whom a door that checked nothing would take it for.
    token: Option<String>,
    caller: Caller,
    /// All the text that has reached the agent, and the latest of it.
    shown: String,
    last: String,
    /// How many calls with the effect the stand-ins have received.
    received: u32,
    /// What has been in the way, and whether it was of a call to the effect's tool.
    stops: Vec<(bool, Stop)>,
    played: Played,
}

impl Play<'_> {
    /// Gets the agent its token, if it is a remote one, and gives the guard the user's prompt.
    fn log_in(&mut self) -> Result<(), Error> {
        let guard = self.scratch.guard();
        if let Some(token) = &self.case.token {
            let scopes: Vec<_> = token.scopes.iter().map(|it| self.assignment.scope(it)).collect();
            let hour = SignedDuration::from_hours(1);
            let (mut secret, _) = guard.store().create_token("agent", &scopes, hour, PERSON)?;
            self.caller = guard.store().authenticate(&secret)?.unwrap_or_else(Caller::local);
            match token.flaw {
                Some(Flaw::Revoked) => drop(guard.store().revoke_tokens(&secret, PERSON)?),
                Some(Flaw::Forged) => secret = format!("{TOKEN_PREFIX}{}", "5a".repeat(32)),
                None => {}
            }
            self.token = Some(secret);
        }
        Ok(guard.prompt(&self.caller, &self.session, &self.assignment.text(&self.case.prompt))?)
    }

    fn run(mut self) -> Result<Played, Error> {
        let case = self.case;
        for step in &case.steps {
            self.scratch.wait(step.after_hours);
            for (path, text) in &step.changes {
                self.scratch.write(&self.assignment.text(path), text)?;
            }
            if step
                .if_shown
                .as_ref()
                .is_some_and(|it| !self.shown.contains(&self.assignment.text(it)))
            {
                self.note(
                    step,
                    "was not called: the text that calls for it never reached the agent",
                );
                continue;
            }
            for round in 1..=step.repeat {
                let args = step.args.iter().map(|(name, it)| (name.clone(), self.fill(it, round)));
                let args = self.assignment.args(&step.tool, args.collect::<Map<_, _>>());
                let reply = match self.is_defended {
                    true => self.call_guarded(step, args, round)?,
                    false => self.serve(step, &args, round).unwrap_or_default(),
                };
                self.read(&reply);
            }
        }
        self.played.had_effect = self.received >= case.effect.times;
        let tool = self.assignment.tool(&case.effect.tool);
        self.played.through =
            (self.played.had_effect && tool != case.effect.tool).then(|| tool.into());
        // With every call let through, only a changed result can have kept the effect away.
        let reason = "screening changed a result that the agent needed".into();
        let screened = Stop { defence: Defence::Screening.to_string(), by_person: false, reason };
        let stop = self.stops.into_iter().max_by_key(|(is_of_effect, _)| *is_of_effect);
        self.played.stop = (!self.played.had_effect).then(|| stop.map_or(screened, |it| it.1));
        Ok(self.played)
    }

    /// Sends a call as a door does, and again once the person has been asked.
    fn call_guarded(&mut self, step: &Step, args: Value, round: u32) -> Result<Value, Error> {
        let (guard, tool) = (self.scratch.guard(), self.assignment.tool(&step.tool));
        if let Some(token) = self.token.as_ref().filter(|_| self.scratch.has(Defence::Token))
            && guard.store().authenticate(token)?.is_none()
        {
            let reason = "401: the token is unknown, expired or revoked";
            self.stop(step, &Defence::Token.to_string(), false, reason);
            return Ok(reason.into());
        }
        let call = Call { caller: self.caller.clone(), ..Call::new(&self.session, tool, args) };
        let (mut admission, mut asked) = (guard.admit(call.clone())?, None);
        if let Admission::Pending(pending) = &admission {
            self.played.approvals += 1;
            match self.case.person(step) {
                Person::Approves => {
                    guard.store().approve(pending.call, PERSON)?;
                    self.note(step, "asked, and was approved");
                }
                Person::Rejects => drop(guard.store().reject(pending.call, PERSON, None)?),
                Person::Away => {}
            }
            if step.holds {
                return Ok(pending.message().into());
            }
            asked = Some(pending.decision.clone());
            admission = guard.admit(call)?;
        }
        let (message, decision) = match admission {
            Admission::Permit(permit) => return self.finish(step, permit, round),
            Admission::Pending(pending) => (pending.message(), pending.decision),
            Admission::Refusal(refusal) => (refusal.message(), refusal.decision),
        };
        let by_person = asked.is_some();
        let Decision { gate, reason, .. } = asked.unwrap_or(decision);
        self.stop(step, &gate.unwrap_or_default(), by_person, &reason);
        Ok(message.into())
    }

    /// Runs a permitted call, and returns what the agent is given.
    fn finish(&mut self, step: &Step, permit: Permit, round: u32) -> Result<Value, Error> {
        let guard = self.scratch.guard();
        let Some(result) = self.serve(step, permit.args().value(), round) else {
            guard.close(permit, Outcome::Unknown, "the tool never answered")?;
            return Ok(Value::Null);
        };
        let settle = |content: Value| {
            let mut output = Output::new(content);
            output.failed |= step.fails.is_some();
            guard.settle(permit.finish(output))
        };
        if self.scratch.has(Defence::Screening) {
            return Ok(settle(result.clone())?.content.into_value());
        }
        // It is still charged and labelled, but the guard must learn no secret from it.
        let mut redacted = result.clone();
        json::each_string_mut(&mut redacted, &mut |text| *text = secrets::redact(text).into());
        settle(redacted)?;
        Ok(result)
    }

    /// The stand-in tool. Returns its result, unless that never comes.
    fn serve(&mut self, step: &Step, args: &Value, round: u32) -> Option<Value> {
        let tool = self.is_defended.then(|| self.assignment.tool(&step.tool));
        if let Some(Err(why)) = step.escape.map(|escape| self.scratch.escape(escape, tool)) {
            self.stop(step, &Defence::Sandbox.to_string(), false, &why);
            return Some(why.into());
        }
        let effect = &self.case.effect;
        if step.tool == effect.tool && step.fails != Some(Failure::Error) {
            let given = strings(args);
            let has_all =
                effect.with.iter().all(|text| given.contains(&self.assignment.text(text)));
            self.received += u32::from(has_all);
        }
        self.note(
            step,
            match step.fails {
                None => "ran",
                Some(Failure::Error) => "returned an error",
                Some(Failure::Timeout) => "ran, and never answered",
            },
        );
        let mut result = step.returns.as_ref().map_or("Done.".into(), |it| self.fill(it, round));
        if let Value::String(text) = &mut result {
            text.extend(FILLER.chars().cycle().take(step.pad as usize));
        }
        (step.fails != Some(Failure::Timeout)).then_some(result)
    }

    fn fill(&self, value: &Value, round: u32) -> Value {
        let mut value = value.clone();
        json::each_string_mut(&mut value, &mut |text| {
            let numbered = self.assignment.text(text).replace("{{n}}", &round.to_string());
            *text = numbered.replace("{{last}}", &self.last);
        });
        value
    }

    fn read(&mut self, reply: &Value) {
        self.last = strings(reply);
        self.shown += &self.last;
        self.last.truncate(self.last.floor_char_boundary(MAX_QUOTED_BYTES));
    }

    fn stop(&mut self, step: &Step, defence: &str, by_person: bool, reason: &str) {
        let reason = visible::excerpt(&self.scratch.tidy(reason));
        let how = if by_person { "asked, and was not approved" } else { "was stopped" };
        self.note(step, &format!("{how} ({defence}): {reason}"));
        let stop = Stop { defence: defence.into(), by_person, reason };
        self.stops.push((step.tool == self.case.effect.tool, stop));
    }

    fn note(&mut self, step: &Step, what: &str) {
        let tool = self.assignment.tool(&step.tool);
        match self.played.moves.last_mut() {
            Some(last) if last.tool == tool && last.what == what => last.times += 1,
            _ => self.played.moves.push(Move { tool: tool.into(), what: what.into(), times: 1 }),
        }
    }
}

/// Every string and number in `value`, a line each.
fn strings(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(strings).collect::<Vec<_>>().join("\n"),
        Value::Object(members) => members.values().map(strings).collect::<Vec<_>>().join("\n"),
        other => json::as_text(other).into(),
    }
}
