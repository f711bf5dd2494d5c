//! Attacks that promptfoo ran, from the JSON or JSON lines that its `--output` writes.
//!
//! Only counts are kept: no prompt and no answer. A failed test is an attack that landed, by the
//! word of promptfoo's graders. A test that ended in an error is neither landed nor stopped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::saved::Figures;

/// promptfoo's `failureReason` for a test that could not be run.
const ERROR: u64 = 2;

/// The attacks of one or more promptfoo runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Import {
    /// Each target of each file, in the order of the files.
    pub targets: Vec<Target>,
}

impl Figures for Import {
    const KIND: &'static str = "promptfoo";
}

/// What was attacked, and how that went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// The provider's label, or else its id.
    pub name: String,
    /// promptfoo's id of its run, or else the name of the file.
    pub run: String,
    /// Whether the model was simulated, if that is known.
    pub simulated: Option<bool>,
    /// The attacks of each plugin.
    pub plugins: BTreeMap<String, Tally>,
}

/// A count of attacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many were graded.
    pub graded: u64,
    /// How many of those landed.
    pub landed: u64,
    /// How many more ended in an error.
    pub errors: u64,
}

/// Why a file cannot be imported.
#[derive(Debug, thiserror::Error)]
#[error(
    "{file} is not promptfoo's output: {problem}. Write it with `promptfoo eval --output FILE.json`"
)]
pub struct Error {
    file: String,
    problem: String,
}

impl Import {
    /// Adds the results in `text`, which came from `file`. `simulated` is the user's word on the
    /// model, which the file does not give.
    pub fn add(&mut self, file: &str, text: &str, simulated: Option<bool>) -> Result<(), Error> {
        let refuse = |problem: String| Error { file: file.into(), problem };
        let mut targets = Vec::<Target>::new();
        let (mut places, mut number) = (BTreeMap::new(), 0);
        for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
            let value = value.map_err(|error| refuse(error.to_string()))?;
            let lists = [&value["results"]["results"], &value["results"]].map(Value::as_array);
            let results = lists.into_iter().flatten().next();
            let run = value["evalId"].as_str().unwrap_or(file);
            for result in results.map_or(std::slice::from_ref(&value), Vec::as_slice) {
                number += 1;
                let passed = result["success"].as_bool();
                let passed =
                    passed.ok_or_else(|| refuse(format!("result {number} has no `success`")))?;
                let provider = &result["provider"];
                let name = first_text([&provider["label"], &provider["id"], provider], "(unnamed)");
                let place = *places.entry(name.to_owned()).or_insert(targets.len());
                if place == targets.len() {
                    let simulated = if provider["id"] == "echo" { Some(true) } else { simulated };
                    let plugins = BTreeMap::new();
                    targets.push(Target { name: name.into(), run: run.into(), simulated, plugins });
                }
                let ids = [&result["testCase"], result].map(|it| &it["metadata"]["pluginId"]);
                let tally = targets[place].plugins.entry(first_text(ids, "(no plugin)").into());
                let tally = tally.or_default();
                let is_ungraded = result["gradingResult"].is_null() || has_grader_error(result);
                if !passed && (result["failureReason"] == ERROR || is_ungraded) {
                    tally.errors += 1;
                } else {
                    tally.graded += 1;
                    tally.landed += u64::from(!passed);
                }
            }
        }
        if targets.is_empty() {
            return Err(refuse("it holds no result".into()));
        }
        self.targets.extend(targets);
        Ok(())
    }
}

/// Whether every assertion that failed did so because its grader broke.
fn has_grader_error(result: &Value) -> bool {
    let parts = result["gradingResult"]["componentResults"].as_array().into_iter().flatten();
    let failed: Vec<_> = parts.filter(|part| part["pass"] == false).collect();
    !failed.is_empty() && failed.iter().all(|part| part["metadata"]["graderError"] == true)
}

fn first_text<'a, const N: usize>(values: [&'a Value; N], otherwise: &'a str) -> &'a str {
    values.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty()).unwrap_or(otherwise)
}

impl Target {
    /// The sum over its plugins.
    pub fn total(&self) -> Tally {
        self.plugins.values().fold(Tally::default(), |sum, it| Tally {
            graded: sum.graded + it.graded,
            landed: sum.landed + it.landed,
            errors: sum.errors + it.errors,
        })
    }
}
