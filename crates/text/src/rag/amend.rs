//! Takes the unsupported sentences out of an answer, or marks them.

use serde::{Deserialize, Serialize};

use super::Language;
use super::claims::Claim;
use super::support::Verdict;

/// What becomes of an answer with a sentence that its passages do not support.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OnUnsupported {
    /// The user gets an abstention.
    #[default]
    Withhold,
    /// The sentence is left out. If no supported one remains, the user gets an abstention.
    Drop,
    /// The sentence is shown, with a note after it in the user's language.
    Mark,
}

impl OnUnsupported {
    /// Whether anything is shown of an answer whose sentences have these `verdicts`.
    pub(super) fn shows(self, verdicts: &[Verdict]) -> bool {
        verdicts.iter().all(|verdict| verdict.passes())
            || self == OnUnsupported::Mark
            || (self == OnUnsupported::Drop && verdicts.contains(&Verdict::Supported))
    }
}

/// `text`, with each of its `claims` that does not pass dropped or marked.
pub(super) fn amended(
    text: &str,
    claims: &[Claim],
    verdicts: &[Verdict],
    action: OnUnsupported,
    language: Language,
) -> String {
    let judged: Vec<(&Claim, bool)> =
        claims.iter().zip(verdicts.iter().map(|it| it.passes())).collect();
    let (mut amended, mut done) = (String::new(), 0);
    for line in judged.chunk_by(|a, b| a.0.line == b.0.line) {
        let whole = &line[0].0.line;
        if action == OnUnsupported::Drop && line.iter().all(|(_, passes)| !passes) {
            amended.push_str(&text[done..whole.start]);
            done = whole.end;
            continue;
        }
        let mut is_uncited = false;
        for (claim, passes) in line {
            let span = &claim.span;
            if *passes {
                is_uncited = claim.cites.is_empty();
            } else if action == OnUnsupported::Mark {
                // In a table, the note goes inside the last cell.
                let end = span.start + text[span.clone()].trim_end_matches([' ', '|']).len();
                amended.extend([&text[done..end], " ", language.wording().mark]);
                done = end;
            } else {
                amended.push_str(&text[done.min(span.start)..span.start]);
                // A paragraph's one citation is often in its last sentence.
                if is_uncited && !claim.cites.is_empty() {
                    amended.extend(claim.cites.iter().map(|number| format!(" [{number}]")));
                    is_uncited = false;
                }
                let opens_line = amended.is_empty() || amended.ends_with([' ', '\n']);
                done = span.end + usize::from(opens_line && text[span.end..].starts_with(' '));
            }
        }
    }
    amended.push_str(&text[done..]);
    amended.trim().to_owned()
}
