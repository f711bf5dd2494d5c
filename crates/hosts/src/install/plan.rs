//! The changes that an install makes to a host's files, and the record by which they are undone.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use parchin::Store;
use parchin_text::secrets;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;

use crate::Host;
use crate::document::{Document, save};
use crate::routing::ModelApi;

/// Changes to one host's files, none of them written yet.
pub struct Plan {
    documents: Vec<Document>,
    record: Record,
    record_file: PathBuf,
}

/// What installs have done for one host. It is kept in parchin's state, which is private.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    files: Vec<ChangedFile>,
    settings: Vec<Setting>,
}

#[derive(Serialize, Deserialize)]
struct ChangedFile {
    file: PathBuf,
    /// The tables of servers in it.
    tables: Vec<Vec<String>>,
    /// Its text before the first install; `None` if it did not exist.
    before: Option<String>,
    /// Its text as we left it, unless someone else has changed it between two installs.
    after: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Setting {
    file: PathBuf,
    key: Vec<String>,
    theirs: Value,
    ours: Value,
}

/// One file's change.
#[derive(Serialize)]
pub struct Change {
    file: PathBuf,
    /// A unified diff, with secrets redacted.
    pub diff: String,
    #[serde(skip)]
    old: Option<String>,
    /// `None` removes the file.
    #[serde(skip)]
    new: Option<String>,
}

impl Plan {
    pub fn new(store: &Store, host: &Host) -> Result<Self> {
        let record_file = store.home().join("installs").join(host.install_record);
        let record = match record_file.exists() {
            true => serde_json::from_slice(&std::fs::read(&record_file)?)?,
            false => Record::default(),
        };
        Ok(Self { documents: Vec::new(), record, record_file })
    }

    pub fn document(&mut self, file: &Path) -> Result<&mut Document> {
        let at =
            self.documents.iter().position(|it| it.file == file).unwrap_or(self.documents.len());
        if at == self.documents.len() {
            self.documents.push(Document::read(file)?);
        }
        Ok(&mut self.documents[at])
    }

    /// Sets a setting, and returns what the user had there before any install.
    pub fn set(&mut self, file: &Path, key: &[impl AsRef<str>], ours: Value) -> Result<Value> {
        let key: Vec<String> = key.iter().map(|part| part.as_ref().into()).collect();
        let document = self.document(file)?;
        let mut theirs = document.get(&key).clone();
        document.set(&key, ours.clone())?;
        for earlier in self.record.settings.extract_if(.., |it| it.file == file && it.key == key) {
            theirs = if earlier.ours == theirs { earlier.theirs } else { theirs };
        }
        self.record.settings.push(Setting { file: file.into(), key, theirs: theirs.clone(), ours });
        Ok(theirs)
    }

    /// Records that a table of servers has been wrapped, so that it is unwrapped from any folder.
    pub fn record_table(&mut self, file: &Path, table: &[String]) -> Result<()> {
        let tables = &mut self.changed_file(file)?.tables;
        tables.extend((!tables.iter().any(|it| it == table)).then(|| table.to_vec()));
        Ok(())
    }

    /// The tables of servers that installs have wrapped.
    pub fn tables(&self) -> Vec<(PathBuf, Vec<String>)> {
        let files = self.record.files.iter();
        files
            .flat_map(|it| it.tables.iter().map(|table| (it.file.clone(), table.clone())))
            .collect()
    }

    /// Puts back each setting that still has the value that we gave it.
    pub fn restore_settings(&mut self) -> Result<()> {
        self.restore(|_| true)
    }

    /// The same, for the settings in `file` by which model requests go to the proxy.
    pub fn restore_route(&mut self, file: &Path, api: &ModelApi) -> Result<()> {
        self.restore(|setting| {
            let is_address =
                setting.key.last().is_some_and(|it| it.to_lowercase().ends_with("base_url"));
            let is_needed = api.proxy_settings.iter().any(|(key, _)| setting.key == *key);
            setting.file == file && (is_address || is_needed)
        })
    }

    fn restore(&mut self, is_meant: impl Fn(&Setting) -> bool) -> Result<()> {
        let meant: Vec<_> = self.record.settings.extract_if(.., |it| is_meant(it)).collect();
        for Setting { file, key, theirs, ours } in meant {
            let document = self.document(&file)?;
            if *document.get(&key) == ours {
                document.set(&key, theirs)?;
            }
        }
        Ok(())
    }

    /// With `undoing`, a file that nobody has changed since gets back its very bytes.
    pub fn changes(&self, undoing: bool) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for document in &self.documents {
            let Some(edited) = document.edited()? else { continue };
            let is_as_left = |it: &&ChangedFile| {
                undoing && it.file == document.file && it.after == document.text
            };
            let as_left = self.record.files.iter().find(is_as_left);
            let new = as_left.map_or(Some(edited), |it| it.before.clone());
            changes.push(Change::new(&document.file, document.text.clone(), new));
        }
        Ok(changes)
    }

    /// Writes the record first, so that whatever is then written can be undone.
    pub fn carry_out(mut self, changes: &[Change], undoing: bool) -> Result<()> {
        for change in changes {
            let now = Document::read(&change.file)?.text;
            ensure!(
                now == change.old,
                "{} has changed meanwhile; run this again",
                change.file.display()
            );
            let changed = self.changed_file(&change.file)?;
            let is_unbroken = changed.after == change.old;
            changed.after = change.new.clone().filter(|_| is_unbroken);
        }
        if !undoing {
            save(&self.record_file, &serde_json::to_string(&self.record)?)?;
        }
        changes.iter().try_for_each(Change::write)?;
        if undoing && self.record_file.exists() {
            std::fs::remove_file(&self.record_file)?;
        }
        Ok(())
    }

    fn changed_file(&mut self, file: &Path) -> Result<&mut ChangedFile> {
        let before = self.document(file)?.text.clone();
        let files = &mut self.record.files;
        let at = files.iter().position(|it| it.file == file).unwrap_or(files.len());
        if at == files.len() {
            let (file, after) = (file.into(), before.clone());
            files.push(ChangedFile { file, tables: Vec::new(), before, after });
        }
        Ok(&mut files[at])
    }
}

impl Change {
    pub(super) fn new(file: &Path, old: Option<String>, new: Option<String>) -> Self {
        let [from, to] = [&old, &new]
            .map(|text| secrets::redact(text.as_deref().unwrap_or_default()).replace("\r\n", "\n"));
        let name = file.to_string_lossy();
        let diff = TextDiff::from_lines(&from, &to)
            .unified_diff()
            .context_radius(1)
            .header(&name, &name)
            .to_string();
        Self { file: file.into(), diff, old, new }
    }

    pub(super) fn write(&self) -> Result<()> {
        match &self.new {
            Some(text) => save(&self.file, text),
            None => Ok(std::fs::remove_file(&self.file)?),
        }
    }
}
