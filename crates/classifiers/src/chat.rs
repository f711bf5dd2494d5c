//! A small client for any server that speaks the Chat Completions API.

use std::fmt;
use std::time::Duration;

use parchin_text::rag::Message;
use parchin_text::secrets;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Uri;

use crate::http;

const PATIENCE: Duration = Duration::from_secs(120);
const ATTEMPTS: u64 = 3;
const LONGEST_WAIT: u64 = 20;

/// One model on one server.
#[derive(Clone)]
pub struct Chat {
    agent: Agent,
    url: Uri,
    model: String,
    key: Option<String>,
}

/// Why a model gave no reply. It never holds the key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum ChatError {
    #[error(
        "the base URL must look like https://api.openai.com/v1, with no credentials or query in it"
    )]
    BaseUrl,
    #[error("the variable {0} should hold the API key, but is not set; export it")]
    NoKey(String),
    #[error("no reply from {url}: {reason}; check the base URL and that the server is up")]
    Unreachable { url: Uri, reason: String },
    #[error("{url} answered {status}: {message}; check the base URL, the model's name and the key")]
    Refused { url: Uri, status: u16, message: String },
    #[error("{url} did not answer with a chat completion; check that the base URL ends like /v1")]
    Malformed { url: Uri },
}

impl Chat {
    /// A client for `model` at `base_url`. A key is sent only if `key_variable` names the
    /// environment variable that holds it.
    pub fn new(base_url: &str, model: &str, key_variable: Option<&str>) -> Result<Self, ChatError> {
        let url = format!("{}/chat/completions", base_url.trim().trim_end_matches('/'));
        let url = http::web_address(&url).ok_or(ChatError::BaseUrl)?;
        let key = key_variable.map(|name| {
            let key = std::env::var(name).ok().map(|key| key.trim().to_owned());
            // People paste the key itself where its variable's name belongs.
            let missing = || ChatError::NoKey(secrets::redact(name).into());
            key.filter(|key| !key.is_empty()).ok_or_else(missing)
        });
        let agent = http::agent(&url, PATIENCE);
        Ok(Chat { agent, url, model: model.into(), key: key.transpose()? })
    }

    /// The model's name.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The model's reply to `messages`. A busy server is tried three times.
    pub fn complete(&self, messages: &[Message]) -> Result<String, ChatError> {
        let body = json!({ "model": self.model, "messages": messages }).to_string();
        let unreachable = |error: ureq::Error| ChatError::Unreachable {
            url: self.url.clone(),
            reason: self.presentable(&error.to_string()),
        };
        let mut attempt = 1;
        loop {
            let mut request = self.agent.post(&self.url).content_type("application/json");
            if let Some(key) = &self.key {
                request = request.header("authorization", format!("Bearer {key}"));
            }
            let mut response = request.send(&body).map_err(unreachable)?;
            let status = response.status().as_u16();
            if !matches!(status, 429 | 502 | 503 | 529) || attempt == ATTEMPTS {
                let text = response.body_mut().read_to_string().map_err(unreachable)?;
                return self.read(status, &text);
            }
            let asked = response.headers().get("retry-after");
            let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
            std::thread::sleep(Duration::from_secs(seconds.unwrap_or(attempt).min(LONGEST_WAIT)));
            attempt += 1;
        }
    }

    fn read(&self, status: u16, text: &str) -> Result<String, ChatError> {
        let (url, reply) = (self.url.clone(), serde_json::from_str(text).unwrap_or(Value::Null));
        if status != 200 {
            let message = self.presentable(reply["error"]["message"].as_str().unwrap_or(text));
            return Err(ChatError::Refused { url, status, message });
        }
        let message = &reply["choices"][0]["message"];
        let content = message["content"].as_str().or(message["refusal"].as_str());
        content.map(str::to_owned).ok_or(ChatError::Malformed { url })
    }

    /// A server's words, fit for an error message.
    fn presentable(&self, text: &str) -> String {
        let text = self.key.as_ref().map_or(text.into(), |key| text.replace(key, "[the key]"));
        secrets::redact(&text).chars().filter(|c| !c.is_control()).take(300).collect()
    }
}

impl fmt::Debug for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Chat");
        fields.field("url", &self.url).field("model", &self.model).finish_non_exhaustive()
    }
}
