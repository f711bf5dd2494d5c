//! Keeping a page to the runs of one project, since one user's projects share one folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parchin::{Source, Store};

use crate::saved::Run;

/// A run's id, time and folder.
type Origin<'a> = (&'a String, Timestamp, &'a String);

pub(super) fn origins<T>(runs: &[Run<T>]) -> impl Iterator<Item = Origin<'_>> {
    runs.iter().map(|run| (&run.id, run.at, &run.folder))
}

/// The folders in which the runs of one project were started. The project is that of a named run;
/// else the working folder's, if it has runs; else that of the latest.
pub(super) fn folders<'a>(
    store: &Store,
    named: &[String],
    runs: impl Iterator<Item = Origin<'a>>,
) -> Vec<String> {
    let of =
        |folder: &Path| Source::find(store, None, folder).map_or(folder.into(), |it| it.project);
    let (here, mut projects) = (of(Path::new(".")), HashMap::<&String, PathBuf>::new());
    let first = runs.max_by_key(|&(id, at, folder)| {
        let project = projects.entry(folder).or_insert_with(|| of(folder.as_ref()));
        (named.contains(id), *project == here, at)
    });
    let chosen = first.and_then(|(.., folder)| projects.get(folder));
    let folders = projects.iter().filter(|(_, project)| Some(*project) == chosen);
    folders.map(|(folder, _)| (*folder).clone()).collect()
}
