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

pub(super) struct Project<'a> {
    named: &'a [String],
    /// The folders in it in which runs were started.
    folders: Vec<String>,
}

impl<'a> Project<'a> {
    /// That of a named run; else the working folder's, if it has runs; else that of the latest.
    pub fn choose<'b>(
        store: &Store,
        named: &'a [String],
        runs: impl Iterator<Item = Origin<'b>>,
    ) -> Self {
        let of = |folder: &Path| {
            Source::find(store, None, folder).map_or(folder.into(), |it| it.project)
        };
        let (here, mut projects) = (of(Path::new(".")), HashMap::<&String, PathBuf>::new());
        let first = runs.max_by_key(|&(id, at, folder)| {
            let project = projects.entry(folder).or_insert_with(|| of(folder.as_ref()));
            (named.contains(id), *project == here, at)
        });
        let chosen = first.and_then(|(.., folder)| projects.get(folder));
        let folders = projects.iter().filter(|(_, project)| Some(*project) == chosen);
        Self { named, folders: folders.map(|(folder, _)| (*folder).clone()).collect() }
    }

    pub fn retain<T>(&self, runs: &mut Vec<Run<T>>) {
        runs.retain(|run| self.named.contains(&run.id) || self.folders.contains(&run.folder));
    }
}
