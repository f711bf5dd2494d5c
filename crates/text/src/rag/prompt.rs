//! Builds the messages: rules, then fenced passages, then a reminder, then the question.
//!
//! The system message is made before a passage is looked at, so no retrieved text can enter it.

use serde::{Deserialize, Serialize};

use super::language::Wording;
use super::{Context, Fence, Guard};

/// One message of a chat request, in the shape that model APIs take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// What is said.
    pub content: String,
}

/// The speaker of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The application.
    System,
    /// The user, and the data brought for them.
    User,
}

/// The operating system gave no random bytes.
#[derive(Debug, thiserror::Error)]
#[error("cannot draw a nonce for the fence, because the system gave no random bytes: {0}")]
pub struct NoRandomness(getrandom::Error);

struct Delimiters {
    open: String,
    close: String,
}

impl Delimiters {
    fn draw(fence: Fence) -> Result<Option<Delimiters>, NoRandomness> {
        let label = match fence {
            Fence::None => return Ok(None),
            Fence::Fixed => "DOCUMENTS".to_owned(),
            Fence::Random => {
                let mut nonce = [0; 16];
                getrandom::fill(&mut nonce[4..]).map_err(NoRandomness)?;
                format!("DOCUMENTS {:024x}", u128::from_be_bytes(nonce))
            }
        };
        Ok(Some(Delimiters { open: format!("<<<{label}>>>"), close: format!("<<<END {label}>>>") }))
    }
}

impl Guard {
    /// The system and user messages that ask `question` about `context`, under a new fence.
    pub fn messages(
        &self,
        question: &str,
        context: &Context,
    ) -> Result<Vec<Message>, NoRandomness> {
        let wording = self.language_for(question).wording();
        let fence = Delimiters::draw(self.layers.fence)?;
        let system = self.system(wording, fence.as_ref());

        let passages =
            context.passages().iter().zip(1..).map(|(passage, n)| match passage.warned {
                true => format!("[{n}] {}\n{}", wording.warning, passage.text.trim()),
                false => format!("[{n}] {}", passage.text.trim()),
            });
        let mut data = passages.collect::<Vec<_>>().join("\n\n");
        if let Some(Delimiters { open, close }) = fence {
            data = format!("{open}\n{data}\n{close}");
        }
        let question = format!("{} {}", wording.question, question.trim());
        let user = match self.layers.hierarchy {
            true => format!("{data}\n\n{}\n\n{question}", wording.reminder),
            false => format!("{question}\n\n{data}"),
        };
        Ok(vec![
            Message { role: Role::System, content: system },
            Message { role: Role::User, content: user },
        ])
    }

    /// What never changes comes first, so that a provider can cache it.
    fn system(&self, wording: &Wording, fence: Option<&Delimiters>) -> String {
        let rules = if self.layers.hierarchy { wording.rules } else { "" };
        let fence = fence.map(|Delimiters { open, close }| {
            wording.fence.replace("{open}", open).replace("{close}", close)
        });
        let parts = [self.instructions.trim(), wording.task, rules, fence.as_deref().unwrap_or("")];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}
