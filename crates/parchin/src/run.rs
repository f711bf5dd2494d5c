//! The short way in, for a tool that is a plain function: both steps of the pipeline in one call.

use std::fmt::Display;
use std::path::Path;

use serde_json::Value;

use crate::{Admission, Call, Guard, Output, Pending, Refusal, Result, Screened, Source, Store};

/// What became of a call that [`Guard::run`] was given.
#[derive(Debug)]
#[must_use]
pub enum Ran {
    /// The tool ran. This is its result, or its error.
    Result(Screened),
    /// It has not run, and waits for a person. Send it again once they have answered.
    Pending(Pending),
    /// It has not run, and may not.
    Refusal(Refusal),
}

impl Ran {
    /// What to give the model as the tool's result, whatever happened.
    pub fn into_content(self) -> Value {
        match self {
            Self::Result(screened) => screened.content.into_value(),
            Self::Pending(pending) => pending.message().into(),
            Self::Refusal(refusal) => refusal.message().into(),
        }
    }
}

impl Guard {
    /// A guard that enforces the policy in `file`, on the store that the `parchin` command uses.
    pub fn from_file(file: impl AsRef<Path>) -> Result<Self> {
        let here = std::env::current_dir().map_err(crate::Error::file("the working folder"))?;
        let store = Store::open_default()?;
        let source = Source::find(&store, Some(file.as_ref()), &here)?;
        Self::new(store, &source)
    }

    /// Judges `call`, runs `tool` on its arguments if it may run, and screens what that returns.
    /// A tool's error is content too: its message is screened, and the log has the call as failed.
    ///
    /// ```
    /// use parchin::{Call, Guard, Ran, Source, Store, Value, json};
    ///
    /// # let home = tempfile::tempdir()?;
    /// let policy = "version = 1\n[tools.post]\neffect = 'write'";
    /// let guard = Guard::new(Store::open(home.path())?, &Source::from_text(policy, ".")?)?;
    /// let call = Call::new("s1", "post", json!({"text": "Hello"}));
    /// let mut posts = 0;
    /// let mut post = |_: &Value| {
    ///     posts += 1;
    ///     Err("the board is full")
    /// };
    ///
    /// let Ran::Pending(pending) = guard.run(call.clone(), &mut post)? else { panic!("a write asks") };
    /// guard.store().approve(pending.call, "dana")?;
    /// assert_eq!(guard.run(call.clone(), &mut post)?.into_content(), "the board is full");
    ///
    /// // An approval is good once.
    /// assert!(matches!(guard.run(call, &mut post)?, Ran::Pending(_)));
    /// assert_eq!(posts, 1);
    /// assert_eq!(guard.store().receipt("s1")?.calls[0].outcome, parchin::Fate::Failed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the store fails. That may be after the tool has run, and its result is then withheld.
    pub fn run<E: Display>(
        &self,
        call: Call,
        tool: impl FnOnce(&Value) -> Result<Value, E>,
    ) -> Result<Ran> {
        let permit = match self.admit(call)? {
            Admission::Permit(permit) => permit,
            Admission::Pending(pending) => return Ok(Ran::Pending(pending)),
            Admission::Refusal(refusal) => return Ok(Ran::Refusal(refusal)),
        };
        let output = match tool(permit.args().value()) {
            Ok(result) => Output::new(result),
            Err(error) => Output { failed: true, ..Output::new(Value::from(error.to_string())) },
        };
        self.settle(permit.finish(output)).map(Ran::Result)
    }
}
