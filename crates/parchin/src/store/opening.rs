//! Finding and opening the store, reading a copy of one, and going on after one is lost.

use std::fs::{self, DirBuilder, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::json;

use super::continuity::{Continuity, Loss};
use super::marks::Marks;
use super::sql::{Database, IfMissing, Sqlite, postgres};
use super::{Durability, Head, Store, Subject};
use crate::{Error, Result};

/// The file in parchin's home that names a database, for processes that are given no environment.
pub const URL_FILE: &str = "store.url";
const MAX_URL_BYTES: usize = 64 * 1024;
const DATABASE_FILE: &str = "parchin.db";
/// What SQLite adds to a database's name for each of its files.
const ENDINGS: [&str; 3] = ["", "-wal", "-shm"];

/// Where a store is.
struct Place {
    /// With its links resolved. It may not exist.
    home: PathBuf,
    url: Option<String>,
    /// A digest of the address in `url`, or nothing.
    database: String,
    /// Whether `home` leads to this store with no help from the environment.
    is_homes_own: bool,
}

impl Store {
    /// Opens the store that the `parchin` command uses: the database that `$PARCHIN_STORE` names,
    /// or else the one in `$PARCHIN_HOME`, or in the platform's folder for state.
    pub fn open_default() -> Result<Self> {
        Self::open_default_in(default_home()?)
    }

    /// As [`Store::open_default`], with `home` for `$PARCHIN_HOME`.
    pub fn open_default_in(home: impl AsRef<Path>) -> Result<Self> {
        Place::by_environment(home.as_ref())?.open()
    }

    /// Opens the store in the folder `home`, creating or upgrading it as needed. That is a SQLite
    /// file, unless the folder has a [`URL_FILE`]. If the folder has had a store that is now gone
    /// or replaced, this fails with [`Error::StoreLost`].
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        Place::new(home.as_ref(), None)?.open()
    }

    /// Opens the store in the PostgreSQL database at `url`, creating or upgrading it as needed.
    /// The folder `home` is for what stays on this machine, such as the sandbox's snapshots.
    pub fn connect(url: &str, home: impl AsRef<Path>) -> Result<Self> {
        Place::new(home.as_ref(), Some(url.into()))?.open()
    }

    /// Opens a copy of a state folder, or of its database file, for reading. It needs no right to
    /// write there, since it works on a temporary copy of its own.
    pub fn open_copy(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().canonicalize().map_err(Error::file(path.as_ref()))?;
        // A folder's own mark tells if its database lacks records, as when its log was not copied.
        let (marks, file) = match path.is_dir() {
            true => (Marks::of(&path, None).read_only(), path.join(DATABASE_FILE)),
            false => (Marks::default(), path),
        };
        let home = file.parent().unwrap_or(&file).to_owned();
        let place = Place { home, url: None, database: String::new(), is_homes_own: true };
        place.open_copy(&file, marks)
    }

    /// As [`Store::open_default`], but a store that is read-only or lost is opened for reading.
    /// [`Store::verify`] then tells of the loss.
    #[doc(hidden)]
    pub fn open_default_as_evidence() -> Result<Self> {
        let place = Place::by_environment(&default_home()?)?;
        let file = place.file();
        if place.url.is_none() && [&place.home, &file].into_iter().any(|it| is_read_only(it)) {
            return place.open_copy(&file, place.marks().read_only());
        }
        match place.open() {
            Err(lost @ Error::StoreLost { .. }) => {
                let opened = match place.url {
                    Some(_) => place.open_with(Marks::default(), IfMissing::Fail),
                    None => place.open_copy(&file, Marks::default()),
                };
                let loss = Some(lost.to_string());
                Ok(Self { is_evidence: true, loss, ..opened.map_err(|_| lost)? })
            }
            opened => opened,
        }
    }

    /// Starts an empty store in place of the default one, which is lost. Returns the folder to which
    /// the remains of the old one were moved, if there were any.
    #[doc(hidden)]
    pub fn start_new(author: &str) -> Result<Option<PathBuf>> {
        let place = Place::by_environment(&default_home()?)?;
        let remains = match &place.url {
            Some(url) => match postgres::open(url, IfMissing::Fail) {
                Ok(_) => return Err(Error::StoreInTheWay),
                Err(Error::StoreLost { .. }) => None,
                Err(other) => return Err(other),
            },
            None => place.loss().and_then(|_| place.set_aside())?,
        };
        let store = place.open_with(Marks::default(), IfMissing::Create)?;
        place.adopt(&store, "new", author).map(|()| remains)
    }

    /// Goes on with the default store as it now is, though it is not the one that was there.
    #[doc(hidden)]
    pub fn accept(author: &str) -> Result<Self> {
        let place = Place::by_environment(&default_home()?)?;
        // Other replicas may miss what this machine never saw, so a database can always be accepted.
        if place.url.is_none() && place.loss()? == Loss::Mixed {
            return Err(Error::StoreUnsound);
        }
        let store = place.open_with(Marks::default(), IfMissing::Fail).map_err(|it| match it {
            Error::StoreLost { loss: Loss::Damaged | Loss::Mixed, .. } => Error::StoreUnsound,
            Error::StoreLost { .. } => Error::NothingToAccept,
            other => other,
        })?;
        if !store.is_remote && !store.is_sound() {
            store.lock_database().trust(false);
            return Err(Error::StoreUnsound);
        }
        place.adopt(&store, "accept", author).map(|()| store)
    }

    /// Whether this process can no longer use the store, because it is lost or has been replaced.
    pub fn is_lost(&self) -> bool {
        matches!(self.read(|_| Ok(())), Err(Error::StoreLost { .. } | Error::NoKey))
    }

    fn is_sound(&self) -> bool {
        let said = self.read(|txn| txn.one("PRAGMA quick_check(1)", (), |it| it.get::<String>(0)));
        said.is_ok_and(|said| said.as_deref() == Some("ok"))
    }
}

impl Place {
    fn by_environment(home: &Path) -> Result<Self> {
        let url = std::env::var_os("PARCHIN_STORE").filter(|url| !url.is_empty());
        Self::new(home, url.map(|url| url.to_string_lossy().into_owned()))
    }

    fn new(home: &Path, named: Option<String>) -> Result<Self> {
        let file = home.join(URL_FILE);
        let own = match file.try_exists().map_err(Error::file(&file)) {
            Ok(true) => crate::read_text(&file, MAX_URL_BYTES).map(Some),
            other => other.map(|_| None),
        };
        let own = if named.is_some() { own.unwrap_or_default() } else { own? };
        let [own, named] = [own, named].map(|url| url.map(|url| url.trim().to_owned()));
        let is_homes_own = named.is_none() || named == own;
        let url = named.or(own);
        let address = url.as_deref().map(postgres::address).transpose()?;
        let database = address.map(|it| blake3::hash(it.as_bytes()).to_hex()[..16].to_owned());
        let home = resolve(home).map_err(Error::file(home))?;
        Ok(Self { home, url, database: database.unwrap_or_default(), is_homes_own })
    }

    fn file(&self) -> PathBuf {
        self.home.join(DATABASE_FILE)
    }

    fn marks(&self) -> Marks {
        Marks::of(&self.home, Some(&*self.database).filter(|_| !self.is_homes_own))
    }

    fn open(&self) -> Result<Store> {
        let marks = self.marks();
        let seen = marks.read();
        if self.url.is_none() && seen.iter().any(|(_, it)| !it.database.is_empty()) {
            return Err(Loss::Unnamed.at(self.home.display()));
        }
        let was_here = seen.iter().any(|(_, it)| it.database == self.database);
        self.open_with(marks, if was_here { IfMissing::Fail } else { IfMissing::Create })
    }

    fn open_with(&self, marks: Marks, if_missing: IfMissing) -> Result<Store> {
        if if_missing == IfMissing::Create || self.url.is_some() {
            create_private(&self.home).map_err(Error::file(&self.home))?;
        }
        match &self.url {
            Some(url) => self.check(postgres::open(url, if_missing)?, marks),
            None => self.check(Sqlite::open(&self.file(), if_missing)?, marks),
        }
    }

    fn check(&self, mut database: impl Database + 'static, marks: Marks) -> Result<Store> {
        let is_remote = self.url.is_some();
        let name = if is_remote { postgres::NAME.into() } else { self.home.display().to_string() };
        let mut continuity = Continuity::new(marks, name, self.database.clone());
        Ok(Store {
            key: continuity.check(&mut database)?,
            database: Arc::new(Mutex::new(database)),
            outside_mark: continuity.outside_mark().map(Arc::from),
            continuity: Arc::new(Mutex::new(continuity)),
            is_remote,
            clock: None,
            home: self.home.clone(),
            commits: true,
            is_evidence: false,
            loss: None,
            _copy: None,
            backlog: Arc::default(),
        })
    }

    /// SQLite has to write beside a file in order to read its write-ahead log, or to upgrade it.
    fn open_copy(&self, file: &Path, marks: Marks) -> Result<Store> {
        let folder = tempfile::tempdir().map_err(Error::file(std::env::temp_dir()))?;
        let copy = folder.path().join(DATABASE_FILE);
        copy_contents(file, &copy)?;
        if with_ending(file, "-wal").exists() {
            copy_contents(&with_ending(file, "-wal"), &with_ending(&copy, "-wal"))?;
        }
        let open = |marks| match Sqlite::open(&copy, IfMissing::Fail) {
            Err(Error::StoreLost { loss, .. }) => Err(loss.at(self.home.display())),
            opened => self.check(opened?, marks),
        };
        let (store, loss) = match open(marks) {
            Err(lost @ Error::StoreLost { .. }) => {
                (open(Marks::default())?, Some(lost.to_string()))
            }
            opened => (opened?, None),
        };
        Ok(Store { is_evidence: true, loss, _copy: Some(Arc::new(folder)), ..store })
    }

    /// Fails if nothing is wrong with the store.
    fn loss(&self) -> Result<Loss> {
        match self.open() {
            Ok(_) => Err(Error::StoreNotLost),
            Err(Error::StoreLost { loss, .. }) => Ok(loss),
            Err(Error::NoKey) => Ok(Loss::Emptied),
            Err(other) => Err(other),
        }
    }

    /// Moves what is left of a SQLite store to a folder of its own, as evidence.
    fn set_aside(&self) -> Result<Option<PathBuf>> {
        let is_left = |ending: &&str| with_ending(&self.file(), ending).symlink_metadata().is_ok();
        let left: Vec<_> = ENDINGS.into_iter().filter(is_left).collect();
        if left.is_empty() {
            return Ok(None);
        }
        let prefix = Timestamp::now().strftime("lost-%Y-%m-%d-").to_string();
        let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(&self.home);
        let folder = folder.map_err(Error::file(&self.home))?.keep();
        for ending in left {
            let from = with_ending(&self.file(), ending);
            let to = with_ending(&folder.join(DATABASE_FILE), ending);
            fs::rename(&from, to).map_err(Error::file(from))?;
        }
        Ok(Some(folder))
    }

    /// Logs a person's decision in `store`, and makes it the one that the marks know.
    fn adopt(&self, store: &Store, action: &str, author: &str) -> Result<()> {
        let marks = self.marks();
        let heads = marks.read().into_iter().flat_map(|(_, seen)| seen.head.parse::<Head>());
        let earlier = heads.max_by_key(|head| head.seq).map(|head| head.to_string());
        store.write(Durability::Synced, |txn| {
            txn.set_meta("accepted", &txn.millis().to_le_bytes())?;
            let fields = json!({"action": action, "author": author, "earlier_head": earlier});
            txn.record_fields("store", Subject::default(), fields)
        })?;
        marks.remove()?;
        self.open().map(drop)
    }
}

fn default_home() -> Result<PathBuf> {
    let named = std::env::var_os("PARCHIN_HOME").filter(|home| !home.is_empty());
    let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("parchin"));
    named.map(PathBuf::from).or_else(usual).ok_or(Error::NoHome)
}

/// Resolves the links of a folder without making it, so that a lost one can be moved back.
fn resolve(home: &Path) -> std::io::Result<PathBuf> {
    home.canonicalize().or_else(|error| {
        let home = std::path::absolute(home)?;
        let (parent, name) = home.parent().zip(home.file_name()).ok_or(error)?;
        create_private(parent)?;
        Ok(parent.canonicalize()?.join(name))
    })
}

/// Makes the folder, for the user alone.
fn create_private(folder: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Whether it is there, and is marked read-only or cannot be written.
fn is_read_only(path: &Path) -> bool {
    #[cfg(unix)]
    if path.exists() && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_err() {
        return true;
    }
    path.metadata().is_ok_and(|it| it.permissions().readonly())
}

fn with_ending(file: &Path, ending: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// Unlike `fs::copy`, this does not pass on that the original is read-only.
fn copy_contents(from: &Path, to: &Path) -> Result<()> {
    let mut original = File::open(from).map_err(Error::file(from))?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let copy = options.write(true).create_new(true).open(to);
    copy.and_then(|mut it| std::io::copy(&mut original, &mut it)).map(drop).map_err(Error::file(to))
}
