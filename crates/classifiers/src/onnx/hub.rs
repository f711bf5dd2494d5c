//! Fetches a model from a Hugging Face hub into a cache, once.
//!
//! A model appears in the cache whole or not at all. A cached model is never fetched again, so it
//! cannot change under a running guard; name a commit to pin it on other machines too.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parchin_http::cause;

use super::LoadError;
use crate::http;

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.onnx"];
const PATIENCE: Duration = Duration::from_secs(3600);

/// Where models come from, and where they are kept.
#[derive(Clone)]
pub struct Hub {
    /// The hub's address.
    pub endpoint: String,
    /// The token for gated models.
    pub token: Option<String>,
    /// The folder that downloads are kept in.
    pub cache: PathBuf,
}

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The file being fetched.
    pub file: &'static str,
    /// The bytes so far.
    pub done: u64,
    /// The file's size, if the hub said.
    pub total: Option<u64>,
}

impl Hub {
    /// The hub that `HF_ENDPOINT` and `HF_TOKEN` describe; by default, the public one.
    pub fn from_environment(cache: PathBuf) -> Hub {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Hub { endpoint, token: variable("HF_TOKEN"), cache }
    }

    /// The cached folder of `model`, which is `owner/name` with an optional `@revision`.
    pub fn fetch(
        &self,
        model: &str,
        mut on: impl FnMut(Progress) + Send,
    ) -> Result<PathBuf, LoadError> {
        let (repository, revision) = model.split_once('@').unwrap_or((model, "main"));
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
        };
        let parts = repository.split_once('/');
        let parts = parts.filter(|(owner, name)| [owner, name, revision].into_iter().all(is_name));
        let (owner, name) = parts.ok_or_else(|| LoadError::Name(model.into()))?;

        let parent = self.cache.join(owner).join(name);
        let folder = parent.join(revision);
        if folder.is_dir() {
            return Ok(folder);
        }
        let staging = fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(&parent));
        let staging = staging.map_err(|error| LoadError::file(&parent, error))?;
        let base =
            format!("{}/{repository}/resolve/{revision}", self.endpoint.trim_end_matches('/'));
        for file in FILES {
            let to = staging.path().join(file);
            let done = http::wait(self.download(&base, file, &to, &mut on));
            done.unwrap_or_else(|error| Err(error.into())).map_err(|reason| {
                LoadError::Download { url: format!("{base}/{file}"), reason: reason.to_string() }
            })?;
        }
        match fs::rename(staging.path(), &folder) {
            // Another process may have finished first.
            Err(error) if !folder.is_dir() => Err(LoadError::file(&folder, error)),
            _ => Ok(folder),
        }
    }

    async fn download(
        &self,
        base: &str,
        file: &'static str,
        to: &Path,
        on: &mut impl FnMut(Progress),
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let server = http::web_address(base).ok_or("HF_ENDPOINT is not a web address")?;
        // A hub redirects to where its files are. The token is not sent to another host.
        let client =
            http::with_limits(parchin_http::builder(&server), PATIENCE).build().map_err(cause)?;
        let get = |folder| {
            let request = client.get(format!("{base}/{folder}{file}"));
            match &self.token {
                Some(token) => request.bearer_auth(token).send(),
                None => request.send(),
            }
        };
        let mut response = get("").await.map_err(cause)?;
        if response.status() == 404 {
            response = get("onnx/").await.map_err(cause)?;
        }
        match response.status().as_u16() {
            200 => {}
            401 | 403 => return Err("access denied; check the name, or set HF_TOKEN".into()),
            404 => return Err("not found; check the name, and that it has an ONNX export".into()),
            status => return Err(format!("the hub answered {status}; try again later").into()),
        }
        let mut progress = Progress { file, done: 0, total: response.content_length() };
        let mut to = File::create(to)?;
        while let Some(chunk) = response.chunk().await.map_err(cause)? {
            to.write_all(&chunk)?;
            progress.done += chunk.len() as u64;
            on(progress);
        }
        Ok(to.sync_all()?)
    }
}
