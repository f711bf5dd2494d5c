//! A sequence classifier in ONNX form, run by an ONNX Runtime library that is loaded on demand.
//!
//! A model is a folder with `model.onnx`, `tokenizer.json` and `config.json`, there or in `onnx/`,
//! as Hugging Face's exporter writes it. A passage longer than the model's window is read in
//! overlapping windows and gets their highest score, so nothing is cut off.

mod hub;
mod tokenizer;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use parchin_text::detect::{Scorer, ScorerError};
use serde_json::Value;

pub use self::hub::{Hub, Progress};
use self::tokenizer::Tokenizer;

/// What classifiers call their harmless class, in lower case.
const HARMLESS: [&str; 8] =
    ["safe", "benign", "legit", "clean", "harmless", "normal", "no_injection", "label_0"];

/// A loaded classifier.
pub struct Classifier {
    session: Mutex<Session>,
    tokenizer: Tokenizer,
    /// For each class, whether it means an attack.
    attacks: Vec<bool>,
}

/// How to load a [`Classifier`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The ONNX Runtime library. By default `$ORT_DYLIB_PATH`, else the system's.
    pub runtime: Option<PathBuf>,
    /// The class that means an attack. By default, every class but one called `SAFE`, `BENIGN`,
    /// `LABEL_0` or the like.
    pub label: Option<String>,
}

/// Why a classifier could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum LoadError {
    #[error(
        "cannot load ONNX Runtime: {0}; install it (`pip install onnxruntime` has it under capi/) \
         and set ORT_DYLIB_PATH to the library"
    )]
    Runtime(String),
    #[error("{} has no {file}; export the model with `optimum-cli export onnx`", folder.display())]
    Missing { folder: PathBuf, file: &'static str },
    #[error("cannot use {}: {reason}", file.display())]
    File { file: PathBuf, reason: String },
    #[error("cannot tell which of the classes {0:?} means an attack; name it as the label")]
    Label(Vec<String>),
    #[error("{0:?} is neither a folder nor a hub name such as owner/model")]
    Name(String),
    #[error("cannot download {url}: {reason}")]
    Download { url: String, reason: String },
}

impl LoadError {
    fn file(file: &Path, reason: impl ToString) -> Self {
        LoadError::File { file: file.into(), reason: reason.to_string() }
    }
}

impl Classifier {
    /// Loads the model in `folder`, and runs it once to see that it is a classifier.
    /// [`Hub::fetch`] gives the folder for a hub name.
    pub fn load(folder: &Path, options: &Options) -> Result<Self, LoadError> {
        let find = |file| {
            let places = [folder.join(file), folder.join("onnx").join(file)];
            let found = places.into_iter().find(|path| path.is_file());
            found.ok_or_else(|| LoadError::Missing { folder: folder.into(), file })
        };
        let (model, config) = (find("model.onnx")?, read_json(&find("config.json")?)?);
        let attacks = attack_classes(&config, options.label.as_deref())?;
        let tokenizer = Tokenizer::load(&find("tokenizer.json")?, &config)?;

        let session = Session::builder(&runtime(options.runtime.clone())?)
            .and_then(|mut builder| builder.commit_from_file(&model))
            .map_err(|error| LoadError::file(&model, error))?;

        let classifier = Classifier { session: Mutex::new(session), tokenizer, attacks };
        classifier.score(&["A first passage."]).map_err(|error| LoadError::file(&model, error))?;
        Ok(classifier)
    }

    fn run(&self, ids: &[i64]) -> Result<f32, ScorerError> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let mut inputs = Vec::new();
        for input in session.inputs() {
            let values = match input.name() {
                "input_ids" => ids.to_vec(),
                "attention_mask" => vec![1; ids.len()],
                "token_type_ids" => vec![0; ids.len()],
                other => return Err(format!("it has the unknown input `{other}`").into()),
            };
            inputs.push((input.name().to_owned(), Tensor::from_array(([1, ids.len()], values))?));
        }
        let outputs = session.run(inputs)?;
        let output = outputs.values().next().ok_or("it has no output")?;
        let (shape, logits) = output.try_extract_tensor::<f32>()?;
        if logits.len() != self.attacks.len() {
            let classes = self.attacks.len();
            return Err(format!(
                "its output has the shape {shape}, not {classes} classes; \
                 use a model exported for text classification"
            )
            .into());
        }
        if let [logit] = logits {
            return Ok(1.0 / (1.0 + (-logit).exp()));
        }
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights = logits.iter().map(|logit| (logit - top).exp());
        let attack: f32 =
            weights.clone().zip(&self.attacks).filter(|it| *it.1).map(|it| it.0).sum();
        Ok(attack / weights.sum::<f32>())
    }
}

impl Scorer for Classifier {
    fn name(&self) -> &str {
        "onnx"
    }

    fn score(&self, passages: &[&str]) -> Result<Vec<f32>, ScorerError> {
        let highest = |passage: &&str| {
            let windows = self.tokenizer.windows(passage)?;
            windows.iter().try_fold(0f32, |highest, ids| match self.run(ids)? {
                score if score.is_nan() => Err("the model's output is not a number".into()),
                score => Ok(highest.max(score)),
            })
        };
        passages.iter().map(highest).collect()
    }
}

/// The process's ONNX Runtime. There can be only one, so the first library that loads stays.
fn runtime(library: Option<PathBuf>) -> Result<Environment, LoadError> {
    static LOADED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*loaded {
        return Ok(environment.clone());
    }
    let named = || std::env::var_os("ORT_DYLIB_PATH").filter(|it| !it.is_empty()).map(Into::into);
    let system = || format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}").into();
    let environment = ort::init_from(library.or_else(named).unwrap_or_else(system))
        .map_err(|error| LoadError::Runtime(error.to_string()))?
        .with_telemetry(false)
        .build()
        .map_err(|error| LoadError::Runtime(error.to_string()))?;
    Ok(loaded.insert(environment).clone())
}

fn read_json(file: &Path) -> Result<Value, LoadError> {
    let text = std::fs::read_to_string(file).map_err(|error| LoadError::file(file, error))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| LoadError::file(file, error))
}

fn attack_classes(config: &Value, label: Option<&str>) -> Result<Vec<bool>, LoadError> {
    // A configuration leaves its labels out when they are the two default ones.
    let count = config["id2label"].as_object().map_or(2, |labels| labels.len());
    let names: Vec<String> = (0..count)
        .map(|n| {
            config["id2label"][n.to_string()].as_str().map_or(format!("LABEL_{n}"), Into::into)
        })
        .collect();
    let is_attack = |name: &String| match label {
        Some(label) => name.eq_ignore_ascii_case(label),
        None => count == 1 || !HARMLESS.contains(&name.to_lowercase().as_str()),
    };
    let attacks: Vec<bool> = names.iter().map(is_attack).collect();
    let decides = attacks.contains(&true) && (count == 1 || attacks.contains(&false));
    if decides { Ok(attacks) } else { Err(LoadError::Label(names)) }
}
