//! A second opinion on support, such as a language model's.

use crate::detect::ScorerError;

/// Says whether passages support a sentence. It is asked only about sentences that the built-in
/// check has passed, so it can withhold more and never less.
pub trait SupportJudge: Send + Sync + std::fmt::Debug {
    /// One verdict for each of `questions`, in order. An error withholds the answer.
    fn supports(&self, questions: &[Question]) -> Result<Vec<bool>, ScorerError>;
}

/// What a [`SupportJudge`] is asked about one sentence.
#[derive(Clone, Debug)]
pub struct Question<'a> {
    /// The user's question.
    pub asked: &'a str,
    /// The passages that the sentence cites, or all if it cites none, without their planted parts.
    pub passages: Vec<&'a str>,
    /// The sentence, without its citations.
    pub sentence: &'a str,
}
