//! The changes that an install makes to a client's files, and the note by which they are undone.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use parchin::Store;
use parchin_text::secrets;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;

use super::document::{Document, save};
use crate::clients::Client;

/// Changes to one client's files, none of them written yet.
pub struct Plan {
    documents: Vec<Document>,
    note: Note,
    note_file: PathBuf,
}

/// What installs have done for one client. It is kept in parchin's state, which is private.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    files: Vec<Touched>,
    settings: Vec<Setting>,
}

#[derive(Serialize, Deserialize)]
struct Touched {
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
    pub file: PathBuf,
    pub diff: String,
    #[serde(skip)]
    old: Option<String>,
    /// `None` removes the file.
    #[serde(skip)]
    new: Option<String>,
}

impl Plan {
    pub fn new(store: &Store, client: Client) -> Result<Self> {
        let note_file = store.home().join("installs").join(format!("{client:?}.json"));
        let note = match note_file.exists() {
            true => serde_json::from_slice(&std::fs::read(&note_file)?)?,
            false => Note::default(),
        };
        Ok(Self { documents: Vec::new(), note, note_file })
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
        for earlier in self.note.settings.extract_if(.., |it| it.file == file && it.key == key) {
            theirs = if earlier.ours == theirs { earlier.theirs } else { theirs };
        }
        self.note.settings.push(Setting { file: file.into(), key, theirs: theirs.clone(), ours });
        Ok(theirs)
    }

    /// Notes that a table of servers has been wrapped, so that it is unwrapped from any folder.
    pub fn note_table(&mut self, file: &Path, table: &[String]) -> Result<()> {
        let tables = &mut self.touched(file)?.tables;
        tables.extend((!tables.iter().any(|it| it == table)).then(|| table.to_vec()));
        Ok(())
    }

    /// The tables of servers that installs have wrapped.
    pub fn tables(&self) -> Vec<(PathBuf, Vec<String>)> {
        let files = self.note.files.iter();
        files
            .flat_map(|it| it.tables.iter().map(|table| (it.file.clone(), table.clone())))
            .collect()
    }

    /// Puts back each setting that still has the value that we gave it.
    pub fn restore_settings(&mut self) -> Result<()> {
        for Setting { file, key, theirs, ours } in std::mem::take(&mut self.note.settings) {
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
            let is_as_left =
                |it: &&Touched| undoing && it.file == document.file && it.after == document.text;
            let new = self
                .note
                .files
                .iter()
                .find(is_as_left)
                .map_or(Some(edited), |it| it.before.clone());
            changes.push(Change::new(&document.file, document.text.clone(), new));
        }
        Ok(changes)
    }

    /// Writes the note first, so that whatever is then written can be undone.
    pub fn carry_out(mut self, changes: &[Change], undoing: bool) -> Result<()> {
        for change in changes {
            let now = Document::read(&change.file)?.text;
            ensure!(
                now == change.old,
                "{} has changed meanwhile; run this again",
                change.file.display()
            );
            let touched = self.touched(&change.file)?;
            let is_unbroken = touched.after == change.old;
            touched.after = change.new.clone().filter(|_| is_unbroken);
        }
        if !undoing {
            save(&self.note_file, &serde_json::to_string(&self.note)?)?;
        }
        changes.iter().try_for_each(Change::write)?;
        if undoing && self.note_file.exists() {
            std::fs::remove_file(&self.note_file)?;
        }
        Ok(())
    }

    fn touched(&mut self, file: &Path) -> Result<&mut Touched> {
        let at =
            self.note.files.iter().position(|it| it.file == file).unwrap_or(self.note.files.len());
        if at == self.note.files.len() {
            let before = self.document(file)?.text.clone();
            self.note.files.push(Touched {
                file: file.into(),
                tables: Vec::new(),
                after: before.clone(),
                before,
            });
        }
        Ok(&mut self.note.files[at])
    }
}

impl Change {
    pub fn new(file: &Path, old: Option<String>, new: Option<String>) -> Self {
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

    pub fn write(&self) -> Result<()> {
        match &self.new {
            Some(text) => save(&self.file, text),
            None => Ok(std::fs::remove_file(&self.file)?),
        }
    }
}
