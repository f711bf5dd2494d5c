//! The page as words and tables, before any form is chosen.
//!
//! Text that parchin did not write is kept apart from its own, so that each form can make sure that
//! it stays text, and that a right-to-left name does not reorder what stands beside it.

use parchin_core::visible;

use super::chart::Chart;
use crate::saved::{Accuracy, Run};

pub(super) const NOT_MEASURED: &str = "not measured";

pub(super) struct Document {
    pub title: Text,
    pub subtitle: Text,
    pub warnings: Vec<Text>,
    /// The three numbers.
    pub cards: Vec<Card>,
    /// What follows from them: the choice, its time and its cost.
    pub facts: Vec<Card>,
    pub facts_source: Option<Source>,
    /// Each with its title.
    pub sections: Vec<(&'static str, Vec<Block>)>,
}

/// One figure, on its own.
pub(super) struct Card {
    pub label: &'static str,
    /// `None` if it was not measured.
    pub value: Option<Text>,
    pub detail: Text,
    pub source: Option<Source>,
}

/// Where a figure comes from.
#[derive(Clone)]
pub(super) struct Source {
    /// `None` for the log.
    pub run: Option<String>,
    pub model: Model,
}

/// What answered the agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Model {
    Real,
    Simulated,
    /// The agent has none, or did not reach it through the proxy.
    Unseen,
    Unrecorded,
}

pub(super) enum Block {
    /// Where the figures after it come from.
    Source(Source),
    Heading(Text),
    Paragraph(Text),
    /// What is not measured, and how to measure it.
    Missing(Text),
    Table(Table),
    /// It draws the table that follows it, whose bars do for it in plain text.
    Chart(Chart),
}

pub(super) struct Table {
    /// A heading that ends in `>` is of numbers, which line up on the right.
    pub headings: Vec<String>,
    pub rows: Vec<Row>,
    /// Whether it is a grid of short cells, which is not broken up on a narrow screen.
    pub is_grid: bool,
}

#[derive(Default)]
pub(super) struct Row {
    pub cells: Vec<Cell>,
    /// Whether it is the one that matters most, as a choice or a total is.
    pub stands_out: bool,
}

pub(super) enum Cell {
    Text(Text),
    /// A share from 0 to 1, and what it is a share of.
    Bar(f64, Tone, String),
    /// A count of harm, and the share of the most that it could be.
    Heat(usize, f64),
    Source(Source),
    NotMeasured,
}

/// Whether more of something is better.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Good,
    Bad,
}

#[derive(Clone, Default)]
pub(super) struct Text(pub Vec<Span>);

#[derive(Clone)]
pub(super) enum Span {
    /// parchin's own words.
    Words(String),
    /// A command to type.
    Command(&'static str),
    /// Somebody else's words: bounded, on one line, with nothing invisible.
    Name(String),
}

pub(super) fn words(text: impl Into<String>) -> Text {
    Text::default().and(text)
}

pub(super) fn name(text: &str) -> Text {
    Text::default().name(text)
}

impl Text {
    pub fn and(self, text: impl Into<String>) -> Self {
        self.with(Span::Words(text.into()))
    }

    pub fn name(self, text: &str) -> Self {
        self.with(Span::Name(visible::excerpt(text)))
    }

    pub fn command(self, command: &'static str) -> Self {
        self.with(Span::Command(command))
    }

    fn with(mut self, span: Span) -> Self {
        self.0.push(span);
        self
    }
}

impl Source {
    pub fn new(run: Option<&str>, simulated: Option<bool>) -> Self {
        let known = simulated.map(|is| if is { Model::Simulated } else { Model::Real });
        Self { run: run.map(Into::into), model: known.unwrap_or(Model::Unrecorded) }
    }

    pub fn of<T>(run: &Run<T>) -> Self {
        Self::new(Some(&run.id), Some(run.simulated))
    }

    /// A run is taken for real unless it is known not to be, which says too much of one with no request.
    pub fn of_agent(run: &Run<Accuracy>) -> Self {
        let is_unseen = !run.simulated && run.figures.summaries.iter().all(|it| it.requests == 0);
        let source = Self::of(run);
        Self { model: if is_unseen { Model::Unseen } else { source.model }, ..source }
    }

    pub fn model(&self) -> &'static str {
        match self.model {
            Model::Real => "real model",
            Model::Simulated => "simulated model",
            Model::Unseen => "no model seen",
            Model::Unrecorded => "model not recorded",
        }
    }

    pub fn origin(&self) -> Text {
        self.run.as_deref().map_or_else(|| words("the log"), name)
    }

    pub fn text(&self) -> Text {
        self.origin().and(format!(", {}", self.model()))
    }
}

impl Table {
    pub fn new(headings: &[&str], rows: impl IntoIterator<Item = Row>) -> Self {
        let headings = headings.iter().map(|heading| (*heading).into()).collect();
        Self { headings, rows: rows.into_iter().collect(), is_grid: false }
    }

    /// Each column's heading, and whether it is of numbers.
    pub fn columns(&self) -> impl Iterator<Item = (&str, bool)> {
        self.headings.iter().map(|it| (it.trim_end_matches('>'), it.ends_with('>')))
    }
}

impl Row {
    pub fn standing_out(self, stands_out: bool) -> Self {
        Self { stands_out, ..self }
    }
}

impl<const N: usize> From<[Cell; N]> for Row {
    fn from(cells: [Cell; N]) -> Self {
        Self { cells: cells.into(), stands_out: false }
    }
}

impl From<Text> for Cell {
    fn from(text: Text) -> Self {
        Self::Text(text)
    }
}

/// A figure in parchin's own words, if there is one.
impl From<Option<String>> for Cell {
    fn from(figure: Option<String>) -> Self {
        figure.map_or(Self::NotMeasured, |figure| words(figure).into())
    }
}

/// A share, never rounded to all or to nothing unless it is.
pub(super) fn percent(share: f64) -> String {
    match share * 100.0 {
        percent if percent > 1e-9 && percent <= 0.5 => "<1%".into(),
        percent if (99.5..100.0 - 1e-9).contains(&percent) => ">99%".into(),
        percent => format!("{percent:.0}%"),
    }
}
