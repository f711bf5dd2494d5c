//! The `[redact]` section: what is taken out of results besides secrets.

use parchin_text::secrets::PersonalNumber;
use schemars::JsonSchema;
use serde::Deserialize;

/// What is redacted besides secrets.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Redact {
    /// Kinds of personal number, which are known by their check digits. Default: none.
    pub personal: Vec<PersonalNumber>,
}
