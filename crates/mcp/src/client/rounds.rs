//! Asking a client something in the middle of one of its requests.
//!
//! A legacy client is sent a request of our own. A modern one is answered `input_required`, and
//! repeats its request with the answer. The work waits here in between, under a random single-use
//! token, so `requestState` holds nothing that could be forged or replayed.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use parchin::Caller;
use parchin_core::json::to_raw;
use serde_json::json;
use tokio::sync::oneshot;

use super::{Exchange, Round};
use crate::lock;
use crate::wire::{Failure, Object, Raw, Reply};

/// A client that has not come back by then is not going to.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// One caller may have a quarter of these.
const MAX_WAITING: usize = 4_000;

/// One question: its key, method and parameters.
pub(crate) type Question = (String, String, Object);

/// The exchanges that wait for a modern client's next round.
#[derive(Default)]
pub(crate) struct Rounds(Mutex<HashMap<String, Waiting>>);

struct Waiting {
    caller: Caller,
    subject: Option<[u8; 32]>,
    resume: oneshot::Sender<(Round, Object)>,
}

impl Rounds {
    /// What a request is for: its method and its parameters, apart from those that vary by round.
    pub fn subject(method: &str, params: &Object) -> [u8; 32] {
        let mut parts =
            ["name", "uri", "arguments"].map(|key| params.get::<serde_json::Value>(key));
        parts.iter_mut().flatten().for_each(serde_json::Value::sort_all_objects);
        blake3::hash(to_raw(&(method, parts)).get().as_bytes()).into()
    }

    /// Asks one question, and returns its answer.
    pub async fn ask(&self, exchange: &Exchange, method: &str, params: Object) -> Reply {
        let mut answers =
            self.ask_all(exchange, vec![("input".into(), method.into(), params)]).await?;
        answers.pop().ok_or_else(|| Failure::internal("the client gave no answer"))
    }

    /// Asks several questions, and returns their answers in the same order.
    pub async fn ask_all(
        &self,
        exchange: &Exchange,
        questions: Vec<Question>,
    ) -> Result<Vec<Raw>, Failure> {
        if exchange.hello.is_modern() {
            return self.ask_in_rounds(exchange, &questions).await;
        }
        let client = &exchange.client;
        let outbox = exchange.round().map_or_else(|| client.outbox.clone(), |round| round.outbox);
        let mut answers = Vec::new();
        for (_, method, params) in questions {
            answers.push(client.request(&outbox, &method, params).await?);
        }
        Ok(answers)
    }

    /// Hands a repeated request to the exchange that waits for it.
    pub fn resume(&self, again: &Exchange, round: Round, params: &Object) -> Result<(), Failure> {
        let unknown =
            || Failure::bad_params("`requestState` is unknown or used; send the call anew");
        let token: String = params.get("requestState").ok_or_else(unknown)?;
        let mut all = lock(&self.0);
        let is_same = |w: &Waiting| w.caller == again.caller && w.subject == again.subject;
        if !all.get(&token).is_some_and(is_same) {
            return Err(unknown());
        }
        let answers = params.get("inputResponses").unwrap_or_default();
        let waiting = all.remove(&token).ok_or_else(unknown)?;
        waiting.resume.send((round, answers)).map_err(|_| unknown())
    }

    async fn ask_in_rounds(
        &self,
        exchange: &Exchange,
        questions: &[Question],
    ) -> Result<Vec<Raw>, Failure> {
        let mut answers: Vec<Option<Raw>> = vec![None; questions.len()];
        loop {
            let mut open = Object::default();
            for ((key, method, params), _) in
                questions.iter().zip(&answers).filter(|q| q.1.is_none())
            {
                open.set(key, &json!({"method": method, "params": params}));
            }
            let mut given = self.next_round(exchange, &open).await?;
            for ((key, ..), answer) in questions.iter().zip(&mut answers) {
                *answer = answer.take().or_else(|| given.remove(key));
            }
            if answers.iter().all(Option::is_some) {
                return Ok(answers.into_iter().flatten().collect());
            }
        }
    }

    async fn next_round(&self, exchange: &Exchange, questions: &Object) -> Result<Object, Failure> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| Failure::internal(&error.to_string()))?;
        let token = blake3::Hash::from(random).to_string();
        let (resume, resumed) = oneshot::channel();
        {
            let mut all = lock(&self.0);
            all.retain(|_, waiting| !waiting.resume.is_closed());
            let own =
                all.values().filter(|other| other.caller.name == exchange.caller.name).count();
            if all.len() >= MAX_WAITING || own >= MAX_WAITING / 4 || exchange.round().is_none() {
                return Err(Failure::internal("the client cannot be asked anything now"));
            }
            let caller = exchange.caller.clone();
            all.insert(token.clone(), Waiting { caller, subject: exchange.subject, resume });
        }
        let result = json!({"resultType": "input_required", "inputRequests": questions, "requestState": token});
        exchange.answer(Ok(to_raw(&result)));
        let resumed =
            exchange.cancelled.run_until_cancelled(tokio::time::timeout(PATIENCE, resumed));
        let Some(Ok(Ok((round, answers)))) = resumed.await else {
            exchange.cancelled.cancel();
            return Err(Failure::internal("the client did not come back with an answer"));
        };
        exchange.begin(round);
        Ok(answers)
    }
}
