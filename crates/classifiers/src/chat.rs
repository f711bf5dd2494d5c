//! A small client for any server that speaks the Chat Completions API.

use std::fmt;
use std::time::Duration;

use parchin_http::{cause, direct_builder, header_text, read_body};
use parchin_text::rag::Message;
use parchin_text::secrets;
use reqwest::{Client, Url};
use serde_json::{Value, json};

use crate::http;

const PATIENCE: Duration = Duration::from_secs(120);
const ATTEMPTS: u64 = 3;
const LONGEST_WAIT: u64 = 20;
const MAX_REPLY_BYTES: usize = 10 << 20;

/// One model on one server.
#[derive(Clone)]
pub struct Chat {
    client: Client,
    url: Url,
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
    Unreachable { url: String, reason: String },
    #[error("{url} answered {status}: {message}; check the base URL, the model's name and the key")]
    Refused { url: String, status: u16, message: String },
    #[error("{url} did not answer with a chat completion; check that the base URL ends like /v1")]
    Malformed { url: String },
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
        let client = http::with_limits(direct_builder(&url), PATIENCE).build();
        let client = client.map_err(|error| ChatError::Unreachable {
            url: url.to_string(),
            reason: cause(error),
        })?;
        Ok(Chat { client, url, model: model.into(), key: key.transpose()? })
    }

    /// The model's name.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The model's reply to `messages`. A busy server is tried three times.
    pub fn complete(&self, messages: &[Message]) -> Result<String, ChatError> {
        let body = json!({ "model": self.model, "messages": messages }).to_string();
        let sent = http::wait(self.send(body)).unwrap_or_else(|error| Err(error.to_string()));
        let (status, reply) = sent.map_err(|reason| ChatError::Unreachable {
            url: self.url.to_string(),
            reason: self.presentable(&reason),
        })?;
        self.read(status, &String::from_utf8_lossy(&reply))
    }

    /// The status and the body of the last reply, or why there is none.
    async fn send(&self, body: String) -> Result<(u16, Vec<u8>), String> {
        let mut attempt = 1;
        let mut response = loop {
            let mut request = self.client.post(self.url.clone()).body(body.clone());
            if let Some(key) = &self.key {
                request = request.bearer_auth(key);
            }
            let response =
                request.header("content-type", "application/json").send().await.map_err(cause)?;
            if !matches!(response.status().as_u16(), 429 | 502 | 503 | 529) || attempt == ATTEMPTS {
                break response;
            }
            let seconds =
                header_text(response.headers(), "retry-after").and_then(|it| it.parse().ok());
            tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(attempt).min(LONGEST_WAIT)))
                .await;
            attempt += 1;
        };
        let reply = read_body(&mut response, MAX_REPLY_BYTES).await.map_err(cause)?;
        let reply =
            reply.ok_or_else(|| format!("it sent more than {} MB", MAX_REPLY_BYTES >> 20))?;
        Ok((response.status().as_u16(), reply))
    }

    fn read(&self, status: u16, text: &str) -> Result<String, ChatError> {
        let (url, reply) =
            (self.url.to_string(), serde_json::from_str(text).unwrap_or(Value::Null));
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
        fields.field("url", &self.url.as_str()).field("model", &self.model).finish_non_exhaustive()
    }
}
