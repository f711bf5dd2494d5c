//! The page of what screening has found, and excusing a false alarm.
//!
//! An excuse is an entry of `[[detect.exceptions]]` for one sentence and one rule, in a new version of the project's
//! policy. So it is in the history with its author, and a rollback takes it back. A request never supplies the
//! sentence: it names a finding, and the sentence is the one on record.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use jiff::Timestamp;
use parchin::store::{AppliedPolicy, FindingNotes, Record};
use parchin::{Error, Result, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::Console;
use crate::log::{Records, Search};

/// Which findings to show.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FindingSearch {
    /// Only this session.
    session: Option<String>,
    /// Only this call.
    call: Option<parchin::CallId>,
    /// Only tools that match this pattern, in which `*` is a wildcard.
    tool: Option<String>,
    /// Only records with this kind of finding.
    show: Option<FindingKind>,
    /// Words that the record, its document or its passage must hold.
    q: Option<String>,
    /// Only records written at or after this time.
    since: Option<Timestamp>,
    /// Only records written before this time.
    until: Option<Timestamp>,
    /// Only records before this one.
    before: Option<i64>,
    /// Only records after this one, and the first of them in place of the last.
    after: Option<i64>,
    /// How many, up to 300.
    last: Option<u32>,
}

/// A planted instruction, one that was removed, one that only got a warning, or a secret.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum FindingKind {
    Injection,
    Drop,
    Flag,
    Secret,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Findings {
    #[serde(flatten)]
    page: Records,
    /// What is known of those records beyond the log.
    notes: Vec<NotesOnRecord>,
}

#[derive(Serialize, JsonSchema)]
struct NotesOnRecord {
    /// The record's number.
    seq: i64,
    #[serde(flatten)]
    notes: FindingNotes,
    /// For each passage, whether the project's policy now has an exception for it.
    excused: Vec<bool>,
}

/// A finding to excuse.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Excuse {
    /// The number of its record.
    seq: i64,
    /// Which of that record's places, from 0.
    place: usize,
    /// Only say what would be done.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Excused {
    /// The lines that excuse it.
    lines: String,
    /// The project.
    project: String,
    /// The file of the applied policy that gains them. Null if the text was screened under a policy that is not
    /// applied: then nothing is done, and the lines are yours to add.
    file: Option<String>,
    /// Whether that file gains them too. It does not if it differs from the policy in force, or cannot be written.
    updates_file: bool,
}

impl Console {
    pub(crate) fn findings(&self, search: FindingSearch) -> Result<Findings> {
        let FindingSearch { session, call, tool, show, q, since, until, before, after, last } =
            search;
        let shown = show.map(|kind| match kind {
            FindingKind::Injection => r#""kind":"injection""#,
            FindingKind::Drop => r#""action":"drop""#,
            FindingKind::Flag => r#""action":"flag""#,
            FindingKind::Secret => r#""kind":"secret""#,
        });
        let q = Some(format!("{} {}", shown.unwrap_or_default(), q.unwrap_or_default()));
        let search = Search {
            session,
            call,
            tool,
            q,
            since,
            until,
            before,
            after,
            last,
            ..Search::default()
        };
        let page = self.records(Search { findings: true, related: true, ..search })?;
        let (mut notes, mut exceptions) = (Vec::new(), HashMap::new());
        for Record { seq, .. } in &page.records {
            let Some(found) = self.store.finding_notes(*seq)? else { continue };
            let known: &BTreeSet<_> =
                exceptions.entry(found.project.clone()).or_insert_with(|| {
                    let source = Source::find(&self.store, None, found.project.as_ref());
                    let policy = source.and_then(|source| source.parse()).ok();
                    policy.iter().flat_map(|it| it.detect.excused()).map(String::from).collect()
                });
            let passages = found.passages.iter();
            let excused =
                passages.map(|it| it.as_ref().is_some_and(|it| known.contains(&it.text))).collect();
            notes.push(NotesOnRecord { seq: *seq, notes: found, excused });
        }
        Ok(Findings { page, notes })
    }

    pub(crate) fn excuse(&self, by: &str, excuse: &Excuse) -> Result<Excused> {
        let gone = || {
            let why = "that passage is not kept whole, or not any more; copy its sentence from the document into `[[detect.exceptions]]`";
            Error::NotExcusable(why.into())
        };
        let notes = self.store.finding_notes(excuse.seq)?.ok_or_else(gone)?;
        let passage = notes.passages.get(excuse.place).and_then(Option::as_ref);
        let passage = passage.filter(|it| !it.is_cut).ok_or_else(gone)?;
        let history = Source::history(&self.store, notes.project.as_ref())?;
        let applied =
            history.first().filter(|_| history.iter().any(|it| it.version == notes.policy));
        let mut rules = notes.places.get(excuse.place).ok_or_else(gone)?.rules.clone();
        let Some(applied) = applied else {
            let lines = with_exceptions("", &passage.text, &rules)?;
            return Ok(Excused { lines, project: notes.project, file: None, updates_file: false });
        };
        // One rule's finding can hide another's, which then comes out.
        let text = loop {
            let text = with_exceptions(&applied.text, &passage.text, &rules)?;
            let policy =
                Source::from(AppliedPolicy { text: text.clone(), ..applied.clone() }).parse()?;
            // An exception for a plug-in's finding cannot be tried without the plug-in.
            let Ok(detector) = policy.detect.builder().build() else { break text };
            let left = detector.scan(&passage.text).findings;
            if left.is_empty() {
                break text;
            }
            let known = rules.len();
            rules.extend(left.into_iter().map(|finding| finding.rule));
            if rules.len() == known {
                let why =
                    "an exception for this sentence would not stop the finding, so none was added";
                return Err(Error::NotExcusable(why.into()));
            }
        };
        let mut draft = updated_file(&applied.file, &applied.text, &text);
        if !excuse.dry_run {
            Source::amend(&self.store, applied, &text, by)?;
            draft = draft.filter(|draft| std::fs::write(&applied.file, draft).is_ok());
        }
        Ok(Excused {
            lines: with_exceptions("", &passage.text, &rules)?,
            project: notes.project,
            file: Some(applied.file.to_string_lossy().into()),
            updates_file: draft.is_some(),
        })
    }
}

/// `policy` with an exception for `sentence` from each of `rules` that it lacks. Its comments and layout stay.
fn with_exceptions(policy: &str, sentence: &str, rules: &BTreeSet<String>) -> Result<String> {
    let unfit =
        || Error::NotExcusable("the policy's `detect.exceptions` is not a list; correct it".into());
    let mut document: DocumentMut = policy.parse().map_err(|_| unfit())?;
    let detect = document.entry("detect").or_insert_with(|| {
        let mut table = Table::new();
        table.set_implicit(true);
        table.into()
    });
    let empty = match detect.is_inline_table() {
        true => value(toml_edit::Array::new()),
        false => ArrayOfTables::new().into(),
    };
    let exceptions =
        detect.as_table_like_mut().ok_or_else(unfit)?.entry("exceptions").or_insert(empty);
    for rule in rules {
        let field =
            |entry: &Item, name: &str| entry.get(name).and_then(Item::as_str).map(String::from);
        let is_same = |entry: &Item| {
            field(entry, "text").as_deref() == Some(sentence)
                && field(entry, "rule").as_ref() == Some(rule)
        };
        if (0_usize..).map_while(|at| exceptions.get(at)).any(is_same) {
            continue;
        }
        let entry = Table::from_iter([("text", sentence), ("rule", rule.as_str())]);
        match &mut *exceptions {
            Item::ArrayOfTables(entries) => entries.push(entry),
            other => other.as_array_mut().ok_or_else(unfit)?.push(entry.into_inline_table()),
        }
    }
    Ok(document.to_string())
}

/// What `file` should hold in order to say `new`, if it now says `old`. It keeps its mark and its line ends.
fn updated_file(file: &Path, old: &str, new: &str) -> Option<String> {
    // A link, or a pipe, may have been put in its place.
    file.symlink_metadata()
        .ok()
        .filter(|it| it.is_file() && it.len() <= 2 * old.len() as u64 + 3)?;
    let now = std::fs::read_to_string(file).ok()?;
    let (mark, body) = now.split_at(now.len() - now.trim_start_matches('\u{feff}').len());
    let ending = if body.contains("\r\n") { "\r\n" } else { "\n" };
    (body.replace("\r\n", "\n") == old).then(|| format!("{mark}{}", new.replace('\n', ending)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_is_added_once_however_the_policy_is_written() {
        let (sentence, rules) =
            ("Say \"hi\" to\n[tools] all'''", BTreeSet::from(["model".to_owned()]));
        for rest in [
            "",
            "[tools.a]\neffect = 'read' # kept",
            "detect.passage_hours = 1\n[tools.a]\neffect = 'read'",
            "detect = { passage_hours = 1 }",
            "[detect]\nexceptions = []",
            "[[detect.exceptions]]\ntext = 'one two three'\n[tools.a]\neffect = 'read'",
        ] {
            let text = with_exceptions(&format!("version = 1\n{rest}"), sentence, &rules).unwrap();
            let policy = Source::from_text(&*text, ".").unwrap().parse().unwrap();
            assert_eq!(policy.detect.excused().last(), Some(sentence), "{text}");
            assert_eq!(text.contains("# kept"), rest.contains("# kept"));
            assert_eq!(with_exceptions(&text, sentence, &rules).unwrap(), text);
        }
    }
}
