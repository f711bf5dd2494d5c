//! `parchin report`: accuracy, attacks and cost on one page.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use parchin::{Store, read_text};
use parchin_core::visible;
use parchin_eval::report::Page;
use parchin_eval::report::promptfoo::Import;
use parchin_eval::saved::{self, Run, SavedRuns};

use crate::output::Format;

const MAX_IMPORT_BYTES: usize = 512 << 20;
const STDOUT: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    /// Write the page as one self-contained HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the page as Markdown; with no FILE, to stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = STDOUT)]
    markdown: Option<PathBuf>,
    /// Show this saved run, in place of the latest of its kind
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
    /// Import the attacks in promptfoo's JSON output. Give it twice for before and after
    #[arg(long, value_name = "FILE")]
    promptfoo: Vec<PathBuf>,
    /// What promptfoo attacked, which its output does not say
    #[arg(long, value_name = "KIND", requires = "promptfoo")]
    promptfoo_model: Option<Model>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Model {
    Real,
    Simulated,
}

/// One of the page's written forms.
type Form = fn(&Page) -> String;

pub fn run(args: &Args) -> Result<()> {
    let forms: [(_, Form); 2] = [(&args.html, Page::html), (&args.markdown, Page::markdown)];
    let forms = forms.into_iter().filter_map(|(file, form)| Some((file.as_deref()?, form)));
    let (piped, files): (Vec<_>, Vec<_>) = forms.partition(|(file, _)| *file == Path::new(STDOUT));
    ensure!(
        piped.len() + usize::from(args.format.json) <= 1,
        "only one of --json, --html and --markdown can go to stdout; give the others a file"
    );
    let store = Store::open_default()?;
    if !args.promptfoo.is_empty() {
        SavedRuns::new(store.home()).save(&import(args)?)?;
    }
    let page = Page::gather(&store, &args.run)?;
    for problem in &page.unreadable {
        eprintln!("parchin: {}", visible::line(problem));
    }
    for (file, form) in &files {
        fs::write(file, form(&page)).with_context(|| format!("cannot write {}", file.display()))?;
    }
    if let Some((_, form)) = piped.first() {
        io::stdout().lock().write_all(form(&page).as_bytes())?;
    } else {
        let written: Vec<_> =
            files.iter().map(|(it, _)| format!("Wrote {}", it.display())).collect();
        args.format
            .print(&page, || if files.is_empty() { page.text() } else { written.join("\n") })?;
    }
    Ok(())
}

fn import(args: &Args) -> Result<Run<Import>> {
    let simulated = args.promptfoo_model.map(|model| model == Model::Simulated);
    let (mut import, mut digests) = (Import::default(), String::new());
    for file in &args.promptfoo {
        let text = read_text(file, MAX_IMPORT_BYTES)?;
        import.add(&file.file_name().unwrap_or_default().to_string_lossy(), &text, simulated)?;
        digests += &saved::digest(text);
    }
    let is_simulated = import.targets.iter().any(|target| target.simulated == Some(true));
    Ok(Run::new("promptfoo", &saved::digest(digests), is_simulated, import))
}
