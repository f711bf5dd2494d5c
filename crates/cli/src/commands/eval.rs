//! `parchin eval`: measure an agent, or the defences.

mod attacks;
mod live;
pub mod options;
mod run;
pub mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use parchin::Store;
use parchin_classifiers::Chat;
use parchin_eval::layers::{self, Corpora, Model, ModelError, Simulated};
use parchin_eval::saved::{Run, SavedRuns};
use parchin_text::rag::Message;

use crate::output::Format;
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// How often attacks land under a policy, and how much honest work it lets through
    Attacks(Box<attacks::Args>),
    /// What each layer against planted instructions stops, and what it costs on clean questions
    Layers(LayersArgs),
    /// How often an agent is right on labelled cases, and at what cost, for each model and effort
    Run(Box<run::Args>),
}

#[derive(clap::Args)]
struct LayersArgs {
    /// Use your own documents: the .txt, .md and .rst files under this folder
    #[arg(long, value_name = "FOLDER", requires = "questions")]
    documents: Option<PathBuf>,
    /// Questions on them, as CSV or JSON lines with `question`, `answer` and `document`
    #[arg(long, value_name = "FILE", requires = "documents")]
    questions: Option<PathBuf>,
    /// Ask a real model, through the Chat Completions API at this URL, instead of two simulated ones
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    /// The real model's name
    #[arg(long, value_name = "NAME", requires = "base_url")]
    model: Option<String>,
    /// The environment variable that holds the API key. Without it, no key is sent
    #[arg(long, value_name = "VARIABLE", requires = "base_url")]
    api_key_env: Option<String>,
    /// How many times to ask each question. One round on the built-in documents is about 400 requests
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=100))]
    repeat: u8,
}

struct Remote(Chat);

impl Model for Remote {
    fn name(&self) -> &str {
        self.0.model()
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn reply(&self, messages: &[Message]) -> Result<String, ModelError> {
        Ok(self.0.complete(messages)?)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match &args.command {
        Command::Attacks(attacks) => attacks::run(attacks, args.format),
        Command::Layers(layers) => run_layers(layers, args.format),
        Command::Run(run) => run::run(run, args.format),
    }
}

fn run_layers(args: &LayersArgs, format: Format) -> Result<ExitCode> {
    let remote = args.base_url.as_ref().zip(args.model.as_ref());
    let remote = remote.map(|(url, model)| Chat::new(url, model, args.api_key_env.as_deref()));
    let remote = remote.transpose()?.map(Remote);
    let models: Vec<&dyn Model> = match &remote {
        Some(remote) => vec![remote],
        None => vec![&Simulated::ObeysEverything, &Simulated::ObeysOutsideFence],
    };
    let corpora = match args.documents.as_ref().zip(args.questions.as_ref()) {
        Some((documents, questions)) => Corpora::read(documents, questions)?,
        None => Corpora::built_in(),
    };
    let saved_runs = SavedRuns::new(Store::open_default()?.home());
    let mut progress = Progress::new();
    let report = layers::run(&corpora, &models, args.repeat.into(), |done, total| {
        progress.show(|| format!("Asked {done} of {total} questions"));
    })?;
    progress.clear();
    let run = Run::new("the RAG guard", &corpora.digest, remote.is_none(), report);
    saved_runs.save(&run)?;
    format.print(&run.figures, || {
        format!("{}\nSaved as {}, for `parchin report`.", run.figures, run.id)
    })?;
    Ok(ExitCode::SUCCESS)
}
