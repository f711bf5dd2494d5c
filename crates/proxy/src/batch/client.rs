//! The Files and Batches endpoints of one provider.

use std::io::Write;
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode, header};
use jiff::Timestamp;
use parchin::{Caller, Guard};
use parchin_core::visible;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::door::is_plain;
use crate::retry_after::retry_after;
use crate::upstream::{Failure, SILENCE, Upstream, secret};
use crate::{SetupError, inherit_address, variable};

/// A client with the key that parchin holds for the provider, or else the user's own.
pub struct Client {
    upstream: Upstream,
    headers: HeaderMap,
    caller: Caller,
}

/// A batch, as the provider describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the provider's own fields")]
pub struct Remote {
    pub id: String,
    pub status: String,
    pub created_at: i64,
    pub input_file_id: String,
    pub output_file_id: Option<String>,
    pub error_file_id: Option<String>,
    pub request_counts: Option<Counts>,
    errors: Option<Value>,
}

/// How far a batch has got.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the provider's own fields")]
pub struct Counts {
    pub completed: u64,
    pub failed: u64,
}

impl Remote {
    /// Whether it will change no more.
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status, "completed" | "failed" | "expired" | "cancelled")
    }

    /// Why the batch as a whole failed.
    pub fn cause(&self) -> Option<String> {
        self.errors.as_ref()?["data"][0]["message"].as_str().map(visible::excerpt)
    }
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    status: Option<StatusCode>,
    was_sent: bool,
    retry_after: Option<Duration>,
}

impl Error {
    /// Whether the provider may have done it all the same.
    pub fn may_have_worked(&self) -> bool {
        self.was_sent && !self.is_refusal()
    }

    /// Whether the provider understood and said no.
    pub fn is_refusal(&self) -> bool {
        self.status.is_some_and(|status| status.is_client_error() && status != 408)
    }

    /// If asking again may work, how long the provider wants to be left alone first.
    pub fn pause(&self) -> Option<Duration> {
        let is_passing = !self.is_refusal() || self.status == Some(StatusCode::TOO_MANY_REQUESTS);
        is_passing.then(|| self.retry_after.unwrap_or_default())
    }

    fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), status: None, was_sent: true, retry_after: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { was_sent: failure.was_sent, ..Self::new(failure.problem.message) }
    }
}

impl Client {
    /// A client for the policy's provider `name`, at the address that `parchin run` would use.
    pub fn new(guard: &Guard, name: &str) -> Result<Self, SetupError> {
        let provider = guard.policy().providers.get(name).cloned();
        let mut provider = provider.ok_or_else(|| SetupError::NoProvider(name.into()))?;
        inherit_address(name, &mut provider);
        let (upstream, mut headers) = (Upstream::new(name, &provider)?, HeaderMap::new());
        let mut caller = Caller::local();
        let source = format!("{}_API_KEY", name.to_uppercase().replace('-', "_"));
        match variable("", &source) {
            _ if upstream.holds_key() => {}
            Ok(key) => {
                headers.insert(header::AUTHORIZATION, secret(&source, &format!("Bearer {key}"))?);
                caller = guard.store().key_holder(&key);
            }
            Err(_) if provider.free => {}
            Err(_) => return Err(SetupError::NoKey(source)),
        }
        for (header, source) in
            [("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")]
        {
            if let Some(value) = variable("", source).ok().filter(|_| name == "openai") {
                headers.insert(header, secret(source, &value)?);
            }
        }
        Ok(Self { headers: upstream.headers(headers, "batches"), upstream, caller })
    }

    /// Whose daily limits its batches fall under: the same caller as at the proxy.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The provider's scheme, host and port.
    pub fn origin(&self) -> String {
        self.upstream.base.origin().ascii_serialization()
    }

    /// Whether the provider is taken for a script that stands in for a model.
    pub fn seems_simulated(&self) -> bool {
        self.upstream.seems_simulated
    }

    /// Uploads an input file, and returns its id. `name` is a plain word, and `lines` are JSON.
    pub async fn upload(
        &self,
        name: &str,
        lines: impl Iterator<Item = String>,
    ) -> Result<String, Error> {
        // A boundary counts only at the start of a line, where JSON lines have `{`.
        let part = "--parchin-batch\r\nContent-Disposition: form-data; name=";
        let mut body = format!(
            "{part}\"purpose\"\r\n\r\nbatch\r\n{part}\"file\"; filename=\"{name}.jsonl\"\r\n\
             Content-Type: application/jsonl\r\n\r\n"
        );
        body.extend(lines);
        body += "\r\n--parchin-batch--\r\n";
        let body = ("multipart/form-data; boundary=parchin-batch", body);
        let file: Value = self.call(Method::POST, ("files", None), Some(body)).await?;
        let id = file["id"].as_str().map(String::from);
        id.ok_or_else(|| Error::new("the provider gave the file no id"))
    }

    /// Starts a batch on an uploaded file. `job` is shown in the provider's own list.
    pub async fn create(&self, file: &str, api: &str, job: &str) -> Result<Remote, Error> {
        let body = json!({
            "input_file_id": file,
            "endpoint": format!("/v1/{api}"),
            "completion_window": "24h",
            "metadata": {"parchin": job},
            "output_expires_after": {"anchor": "created_at", "seconds": 30 * 86_400},
        });
        self.call(Method::POST, ("batches", None), Some(("application/json", body.to_string())))
            .await
    }

    /// The batch `id`, as it is now.
    pub async fn get(&self, id: &str) -> Result<Remote, Error> {
        self.call(Method::GET, (&format!("batches/{id}"), None), None).await
    }

    /// Asks the provider to stop the batch `id`.
    pub async fn cancel(&self, id: &str) -> Result<Remote, Error> {
        self.call(Method::POST, (&format!("batches/{id}/cancel"), None), None).await
    }

    /// The batch that was made from `file`, no earlier than `since`, if any was.
    pub async fn find(&self, file: &str, since: Timestamp) -> Result<Option<Remote>, Error> {
        #[derive(Deserialize)]
        struct Page {
            data: Vec<Remote>,
            has_more: Option<bool>,
        }
        // The provider's clock may differ from ours.
        let (oldest, mut query) = (since.as_second() - 86_400, "limit=100".to_owned());
        loop {
            let page: Page = self.call(Method::GET, ("batches", Some(&query)), None).await?;
            if let Some(found) = page.data.iter().find(|batch| batch.input_file_id == file) {
                return Ok(Some(found.clone()));
            }
            let last = page.data.last().filter(|last| last.created_at >= oldest);
            let next = last.map(|last| format!("limit=100&after={}", last.id));
            match next.filter(|next| page.has_more == Some(true) && *next != query) {
                Some(next) => query = next,
                None => return Ok(None),
            }
        }
    }

    /// Writes the content of `file` to `sink`. False if the provider no longer has it.
    pub async fn download(&self, file: &str, sink: &mut impl Write) -> Result<bool, Error> {
        let path = format!("files/{file}/content");
        let mut reply = match self.send(Method::GET, (&path, None), None).await {
            Err(error) if error.status == Some(StatusCode::NOT_FOUND) => return Ok(false),
            reply => reply?,
        };
        while let Some(chunk) = self.upstream.chunk(&mut reply).await? {
            sink.write_all(&chunk)
                .map_err(|cause| Error::new(format!("cannot save it: {cause}")))?;
        }
        Ok(true)
    }

    /// Deletes `file`, unless it is gone already.
    pub async fn delete(&self, file: &str) -> Result<(), Error> {
        match self.call::<Value>(Method::DELETE, (&format!("files/{file}"), None), None).await {
            Ok(reply) if reply["deleted"] == true => Ok(()),
            Ok(_) => Err(Error::new("the provider did not confirm that it is deleted")),
            Err(error) if error.status == Some(StatusCode::NOT_FOUND) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: (&str, Option<&str>),
        body: Option<(&'static str, String)>,
    ) -> Result<T, Error> {
        let reply = self.upstream.whole(&mut self.send(method, target, body).await?).await?;
        serde_json::from_slice(&reply)
            .map_err(|cause| Error::new(format!("the provider's reply cannot be read: {cause}")))
    }

    async fn send(
        &self,
        method: Method,
        target: (&str, Option<&str>),
        body: Option<(&'static str, String)>,
    ) -> Result<reqwest::Response, Error> {
        if !is_plain(target.0) {
            return Err(Error::new("the provider gave an id that cannot be part of a URL"));
        }
        let mut headers = self.headers.clone();
        let body = body.map(|(kind, body)| {
            headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
            body.into()
        });
        let mut reply = self.upstream.send(method, target, headers, body, SILENCE).await?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let retry_after = retry_after(reply.headers(), Timestamp::now());
        let body = self.upstream.whole(&mut reply).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = match status {
            // The provider's own words quote the key.
            StatusCode::UNAUTHORIZED => "check the key",
            _ => body["error"]["message"].as_str().unwrap_or("it gave no reason"),
        };
        let said: String = said.chars().take(400).collect();
        let message = format!("the provider answered {status}: {}", said.trim_end_matches('.'));
        Err(Error { status: Some(status), retry_after, ..Error::new(message) })
    }
}
