//! The detector of a build without the feature `classifiers`.

use std::path::Path;
use std::sync::Arc;

use parchin_core::policy::{Detect, JudgeEntry};
use parchin_text::detect::Detector;
use parchin_text::rag::SupportJudge;

use crate::{Error, Result, Store};

/// Nothing is ever downloaded.
pub enum Download {}

/// The built-in detector, unless `settings` ask for more.
pub fn load_detector(
    settings: &Detect,
    _: &Path,
    _: &Store,
    _: impl FnMut(Download) + Send,
) -> Result<Detector> {
    if settings.onnx.is_some() || settings.judge.is_some() {
        let what = "a policy with `[detect.onnx]` or `[detect.judge]`";
        return Err(Error::MissingFeature { what, feature: "classifiers" });
    }
    settings.builder().build().map_err(|error| Error::Detector(error.into()))
}

pub(crate) fn load_support_judge(_: &JudgeEntry) -> Result<Arc<dyn SupportJudge>> {
    Err(Error::MissingFeature { what: "a policy with `[detect.judge]`", feature: "classifiers" })
}
