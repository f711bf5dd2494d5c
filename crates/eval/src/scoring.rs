//! Telling a right answer from a wrong one, and what the rules floor answers.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parchin_core::money::Usd;
use parchin_core::visible;
use parchin_text::secrets;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Progress;
use crate::cases::{Case, Labels, labels_in_answer, plain, uncoloured};
use crate::report::count;
use crate::run::Row;
use crate::runner::process;
use crate::saved::{Accuracy, Rate};

/// How long a scorer or a floor may take over one case.
const PATIENCE: Duration = Duration::from_secs(120);
/// How much of the end of an answer a scored row keeps.
const KEPT_OUTPUT: usize = 4_096;
const USUAL_TARGET: f64 = 0.9;

/// What a run of an agent and a batch both need to be told.
#[derive(Clone)]
pub struct Settings {
    /// The most to spend in all.
    pub max_usd: Option<Usd>,
    /// How to tell a right answer.
    pub scorer: Scorer,
    /// A shell command that labels a case by rules.
    pub floor: Option<String>,
    /// The accuracy that must be reached.
    pub target: Option<f64>,
    /// What reports call the agent.
    pub name: Option<String>,
    /// Whether a script stands in for the model, if the user has said.
    pub is_simulated: Option<bool>,
}

impl Settings {
    /// The figures of a run that has only begun. This gives the cases their floor.
    pub(crate) async fn figures(
        &self,
        file: &Path,
        cases: &mut [Case],
        progress: &mut dyn Progress,
    ) -> Result<Accuracy> {
        Ok(Accuracy {
            file: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            cases: cases.len() as u64,
            scorer: (self.scorer != Scorer::Exact).then(|| self.scorer.to_string()),
            target: self.target.unwrap_or(USUAL_TARGET),
            floor: run_floor(self.floor.as_deref(), &self.scorer, cases, progress).await?,
            unfinished: Some("it has not ended".into()),
            ..Accuracy::default()
        })
    }
}

/// How to tell a right answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scorer {
    /// The answer has the case's labels, and no other.
    Exact,
    /// It has them, and maybe others.
    Superset,
    /// Each is somewhere in its text, as whole words.
    Contains,
    /// A shell command says.
    Command(String),
}

impl From<&str> for Scorer {
    fn from(name: &str) -> Self {
        let mut named = [Self::Exact, Self::Superset, Self::Contains].into_iter();
        named.find(|own| own.to_string() == name).unwrap_or_else(|| Self::Command(name.into()))
    }
}

impl fmt::Display for Scorer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Exact => "exact",
            Self::Superset => "superset",
            Self::Contains => "contains",
            Self::Command(line) => line,
        })
    }
}

/// Why a case has failed when its agent ended well and printed nothing.
pub(crate) const BLANK: &str = "its answer is empty; for no labels it should be `[]` or `none`";

/// The row for a case's output, or for why it has none. Silence is not the answer "no labels".
pub(crate) fn row(case: &Case, output: Result<String, String>) -> Row {
    let (id, expected, floor) = (case.id.clone(), case.labels.clone(), case.floor.clone());
    let row = Row { id, expected, floor, ..Row::default() };
    let output = match output {
        Ok(output) => uncoloured(&output),
        Err(failure) => return Row { failure: Some(failure), ..row },
    };
    match labels_in_answer(&output) {
        Some(labels) => Row { labels, output, ..row },
        None => Row { failure: Some(BLANK.into()), ..row },
    }
}

impl Scorer {
    pub(crate) fn is_command(&self) -> bool {
        matches!(self, Self::Command(_))
    }

    /// Fills in whether `row` is right, by itself and with the floor. On an error it is unchanged.
    pub(crate) async fn score(&self, case: &Case, row: &mut Row) -> Result<()> {
        let has_answer = row.failure.is_none();
        let right = has_answer && self.accepts(case, &row.labels, &row.output).await?;
        row.right_with_floor = match &case.floor {
            Some(floor) if has_answer && !floor.is_subset(&row.labels) => {
                let both = floor | &row.labels;
                let output = format!("{}\n{}", row.output.trim_end(), json!(both));
                Some(self.accepts(case, &both, &output).await?)
            }
            floor => floor.as_ref().map(|_| right),
        };
        row.right = Some(right);
        // Labels are in lower case, in which a key may not be known for one.
        let redacted = secrets::redact(&row.output).into_owned();
        if redacted != row.output {
            row.labels = labels_in_answer(&redacted).unwrap_or_default();
        }
        let short = |label: &String| label[..label.floor_char_boundary(KEPT_OUTPUT)].to_owned();
        row.labels = row.labels.iter().take(KEPT_OUTPUT).map(short).collect();
        let start = redacted.ceil_char_boundary(redacted.len().saturating_sub(KEPT_OUTPUT));
        row.output = redacted[start..].trim().into();
        Ok(())
    }

    async fn accepts(&self, case: &Case, labels: &Labels, output: &str) -> Result<bool> {
        let none = Labels::new();
        let expected = case.labels.as_ref().unwrap_or(&none);
        let line = match self {
            Self::Exact => return Ok(labels == expected),
            Self::Superset => return Ok(labels.is_superset(expected)),
            Self::Contains if expected.is_empty() => return Ok(labels.is_empty()),
            Self::Contains => return Ok(has_all(output, expected)),
            Self::Command(line) => line,
        };
        let input = json!({
            "id": case.id,
            "input": case.input,
            "expected": case.labels,
            "labels": labels,
            "output": output,
            "columns": case.fields,
        });
        let said = run("scorer", line, case, format!("{input}\n")).await?;
        // Its exit status cannot be the verdict, since a crash would then pass for "wrong".
        let verdict = said.trim().lines().last().unwrap_or_default().trim();
        match verdict.to_lowercase().as_str() {
            "true" | "1" | "pass" => Ok(true),
            "false" | "0" | "fail" => Ok(false),
            _ => bail!(
                "on case `{}` the scorer printed `{}`; it must end with `true` or `false`",
                case.id,
                visible::excerpt(verdict)
            ),
        }
    }
}

fn has_all(output: &str, labels: &Labels) -> bool {
    let text = plain(output);
    labels.iter().all(|label| {
        text.match_indices(label.as_str()).any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + label.len()..]);
            !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
        })
    })
}

/// Gives each case the labels of the floor `command`, and scores the floor, if there is one.
pub(crate) async fn run_floor(
    command: Option<&str>,
    scorer: &Scorer,
    cases: &mut [Case],
    progress: &mut dyn Progress,
) -> Result<Option<Rate>> {
    let (mut rate, total) = (None::<Rate>, count(cases.len() as u64));
    for (done, case) in cases.iter_mut().enumerate() {
        progress.update(&|| format!("Ran the floor on {} of {total} cases", count(done as u64)));
        if let Some(line) = command {
            ensure!(case.floor.is_none(), "the cases have a `floor` column; leave out `--floor`");
            let output = run("floor", line, case, case.input.clone()).await?;
            case.floor = Some(labels_in_answer(&uncoloured(&output)).unwrap_or_default());
        }
        if let Some(floor) = &case.floor {
            let is_right = scorer.accepts(case, floor, &json!(floor).to_string()).await?;
            rate.get_or_insert_default().count(is_right);
        }
    }
    Ok(rate)
}

async fn run(role: &str, line: &str, case: &Case, input: String) -> Result<String> {
    let mut command = process::shell(line);
    command.env("PARCHIN_CASE", &case.id).env_remove("PARCHIN_CASE_FILE");
    command.envs(case.file.iter().map(|file| ("PARCHIN_CASE_FILE", file)));
    let ended = process::once(command, input, PATIENCE).await.context("cannot start a shell")?;
    match ended.failure {
        Some(failure) => bail!("the {role} failed on case `{}`: {failure}", case.id),
        None => Ok(ended.output),
    }
}
