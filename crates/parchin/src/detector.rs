//! The detector that a policy describes, with its classifiers loaded.
//!
//! A classifier that cannot be loaded is an error: the guard never runs with less than was asked.

use std::path::Path;
use std::sync::Arc;

pub use parchin_classifiers::onnx::Progress as Download;
use parchin_classifiers::onnx::{Classifier, Hub, Options};
use parchin_classifiers::{Chat, Judge};
use parchin_core::policy::{Detect, JudgeEntry, OnnxEntry};
use parchin_text::detect::{Detector, ScorerError};
use parchin_text::rag::SupportJudge;

use crate::{Error, Result, Store};

/// The detector for `settings`. A model's folder is relative to `folder`; a model from a hub is
/// kept beside the `store`, and `progress` hears of its one download.
pub fn load_detector(
    settings: &Detect,
    folder: &Path,
    store: &Store,
    progress: impl FnMut(Download) + Send,
) -> Result<Detector> {
    let load = || -> Result<Detector, ScorerError> {
        let mut builder = settings.builder();
        if let Some(OnnxEntry { model, label }) = &settings.onnx {
            let model = match folder.join(model) {
                local if local.is_dir() => local,
                _ => Hub::from_environment(store.home().join("models")).fetch(model, progress)?,
            };
            let options = Options { label: label.clone(), ..Options::default() };
            builder = builder.scorer(Arc::new(Classifier::load(&model, &options)?));
        }
        if let Some(entry) = &settings.judge {
            builder = builder.scorer(judge(entry)?);
        }
        Ok(builder.build()?)
    };
    load().map_err(Error::Detector)
}

/// The judge of support that `entry` describes.
pub(crate) fn load_support_judge(entry: &JudgeEntry) -> Result<Arc<dyn SupportJudge>> {
    Ok(judge(entry).map_err(Error::Detector)?)
}

fn judge(entry: &JudgeEntry) -> Result<Arc<Judge>, ScorerError> {
    let chat = Chat::new(&entry.base_url, &entry.model, entry.api_key_env.as_deref())?;
    Ok(Arc::new(Judge::new(chat)))
}
