//! Classifiers that a user can add to parchin's detector: an ONNX model and an LLM judge.
//!
//! Each is a [`Scorer`](parchin_text::detect::Scorer), so it can add findings but never remove
//! one, and a text that it fails to judge is flagged. They live here because they need files, the
//! network and a native library, which `parchin-text` keeps out.
//!
//! ```
//! use std::sync::Arc;
//!
//! use parchin_classifiers::{Chat, Judge};
//! use parchin_text::detect::Detector;
//!
//! let chat = Chat::new("http://127.0.0.1:11434/v1", "llama3.2", None)?;
//! let detector = Detector::builder().scorer(Arc::new(Judge::new(chat))).build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chat;
mod http;
mod judge;
pub mod onnx;

pub use chat::{Chat, ChatError};
pub use judge::Judge;
