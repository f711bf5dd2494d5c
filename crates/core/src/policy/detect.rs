//! The `[detect]` section: a user's own rules, exceptions and classifiers.

use parchin_text::detect::{Builder, Detector, Exception, Family, UserRule};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Mistake;

/// What is added to the built-in detector of planted instructions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Detect {
    /// Rules of your own.
    rules: Vec<RuleEntry>,
    /// Sentences that are known to be harmless.
    exceptions: Vec<ExceptionEntry>,
    /// How many hours the console can show a finding's passage. 0 keeps none. Default: 72.
    passage_hours: Option<u32>,
    /// A text classifier in ONNX form.
    pub onnx: Option<OnnxEntry>,
    /// A language model that is sent each passage.
    pub judge: Option<JudgeEntry>,
}

/// A rule that finds planted instructions.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    /// The name that its findings carry.
    id: String,
    /// The kind of attack, such as "override", "exfiltration" or "tool_request".
    #[schemars(with = "String")]
    family: Family,
    /// A regular expression, matched against the normalised text.
    pattern: String,
    /// Texts that it must match.
    #[serde(default)]
    examples: Vec<String>,
    /// Texts that it must not match.
    #[serde(default)]
    near_misses: Vec<String>,
}

/// Harmless words. Only a finding that lies wholly inside them is excused.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExceptionEntry {
    /// The whole sentence.
    text: String,
    /// The one rule to excuse it from. Default: all.
    rule: Option<String>,
}

/// A text classifier in ONNX form.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnnxEntry {
    /// A folder, or a Hugging Face name such as "owner/model@revision".
    pub model: String,
    /// The class that means an attack. Default: all but "SAFE", "BENIGN" and the like.
    pub label: Option<String>,
}

/// A language model behind a Chat Completions API.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JudgeEntry {
    /// The API's address, up to and with its "/v1".
    pub base_url: String,
    /// The model's name.
    pub model: String,
    /// The environment variable that holds the key. Default: no key is sent.
    pub api_key_env: Option<String>,
    /// Whether it also checks that each sentence of a RAG answer is supported by its passages.
    #[serde(default)]
    pub support: bool,
}

impl Detect {
    /// The built-in detector with these rules and exceptions. Loading classifiers is I/O, and is
    /// left to the caller.
    pub fn builder(&self) -> Builder {
        self.with_rules().exceptions(self.exceptions.iter().map(ExceptionEntry::exception))
    }

    /// How many hours a finding's passage is kept.
    pub fn passage_hours(&self) -> u32 {
        self.passage_hours.unwrap_or(72)
    }

    /// The sentences that are excused.
    pub fn excused(&self) -> impl Iterator<Item = &str> {
        self.exceptions.iter().map(|entry| entry.text.as_str())
    }

    fn with_rules(&self) -> Builder {
        Detector::builder().rules(self.rules.iter().map(RuleEntry::rule))
    }

    /// Tries each entry alone first, so that a mistake gets its own line.
    pub(super) fn checked(self) -> Result<Self, Mistake> {
        let attempt = |builder: Builder, key: &[&str]| {
            builder.build().map(drop).map_err(|error| {
                let message = error.to_string();
                let (cause, fix) = message.split_once("; ").unwrap_or((&message, "correct it"));
                Mistake::new(cause, fix).under(key).under(&["detect"])
            })
        };
        for (n, rule) in self.rules.iter().enumerate() {
            attempt(Detector::builder().rules([rule.rule()]), &["rules", &n.to_string()])?;
        }
        attempt(self.with_rules(), &["rules"])?;
        for (n, entry) in self.exceptions.iter().enumerate() {
            let mut exception = entry.exception();
            exception.rule.take_if(|rule| self.defines(rule));
            attempt(Detector::builder().exceptions([exception]), &["exceptions", &n.to_string()])?;
        }
        Ok(self)
    }

    fn defines(&self, rule: &str) -> bool {
        (rule == "onnx" && self.onnx.is_some())
            || (rule == "judge" && self.judge.is_some())
            || self.rules.iter().any(|entry| entry.id == rule)
    }
}

impl RuleEntry {
    fn rule(&self) -> UserRule {
        let Self { id, family, pattern, examples, near_misses } = self.clone();
        UserRule { id, family, pattern, examples, near_misses }
    }
}

impl ExceptionEntry {
    fn exception(&self) -> Exception {
        Exception { text: self.text.clone(), rule: self.rule.clone() }
    }
}
