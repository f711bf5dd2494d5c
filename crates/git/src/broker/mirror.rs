//! The private repository in which git and `gh` run outside the sandbox.
//!
//! Each connection gets a new git dir, so connections need no lock and leave no settings behind.
//! Those of one repository share a store of objects. The store is filled from the shim's packs,
//! which git hashes afresh, so that a fetch downloads only what the agent's repository lacks.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::process::{self, listed};
use super::wire::{Reply, State, Wire, unexpected};
use super::{Broker, fail, is_object_id, is_ref_name, relay};
use crate::{Git, Repository};

const MAX_PACK: u64 = 8 << 30;
const PREFIX: &str = "mirror-";
/// The store is shared with git dirs that have other refs, so nothing may prune it.
const CONFIG: &str = "[core]\nrepositoryformatversion = 0\nbare = true\n[gc]\nauto = 0\n\
    [maintenance]\nauto = false\n[fetch]\nunpackLimit = 1\n";

pub(super) struct Mirror<'a> {
    git: &'a Git,
    folder: TempDir,
    /// Says that the folder is in use.
    _lock: fs::File,
    store: PathBuf,
    /// Tips whose whole history, down to the shallow boundary, is in the store.
    tips: BTreeSet<String>,
    /// Variables that git must not see.
    pub hidden: Vec<&'static str>,
}

/// Removes the mirrors in `scratch` whose process was killed. Their settings may hold credentials.
pub fn remove_abandoned(scratch: &Path) {
    for entry in fs::read_dir(scratch).into_iter().flatten().flatten() {
        let folder = entry.path();
        // A mirror is locked before it gets its settings.
        let is_mirror = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && folder.join("config").exists();
        if is_mirror && fs::File::open(&folder).is_ok_and(|it| it.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl<'a> Mirror<'a> {
    pub fn create(broker: &'a Broker, repository: Option<&Repository>) -> io::Result<Self> {
        let owner =
            repository.map(|repository| repository.common_dir.as_os_str().as_encoded_bytes());
        let store = broker
            .scratch
            .join(format!("store-{:.32}", blake3::hash(owner.unwrap_or_default()).to_hex()));
        fs::create_dir_all(store.join("objects/pack"))?;
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(24)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&broker.scratch)?;
        let _lock = fs::File::open(folder.path())?;
        _lock.lock_shared()?;
        std::os::unix::fs::symlink(
            store.canonicalize()?.join("objects"),
            folder.path().join("objects"),
        )?;
        fs::create_dir(folder.path().join("refs"))?;
        fs::write(folder.path().join("HEAD"), "ref: refs/heads/none\n")?;
        fs::write(folder.path().join("config"), CONFIG)?;
        let (tips, hidden) = Default::default();
        Ok(Self { git: &broker.git, folder, _lock, store, tips, hidden })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The name by which [`upload`] finds this mirror.
    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A git command that sees this mirror, and no settings but those of [`Self::configure`].
    pub fn command(&self) -> Command {
        let mut command = command_in(self.git, self.path());
        for name in &self.hidden {
            command.env_remove(name);
        }
        command
    }

    /// Writes the settings to a file, since other users can read a command's arguments.
    pub fn configure(&self, settings: &[(String, String)]) -> io::Result<()> {
        let quoted =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let mut text = String::new();
        for (key, value) in settings {
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            let heading = match section.split_once('.') {
                Some((section, subsection)) => format!("{section} \"{}\"", quoted(subsection)),
                None => section.to_owned(),
            };
            text += &format!("[{heading}]\n{name} = \"{}\"\n", quoted(value));
        }
        fs::write(self.path().join("settings"), text)
    }

    /// Copies in the history of the agent's refs and of `extra`, and returns those refs.
    pub fn seed(&mut self, wire: &Wire, extra: &[String]) -> io::Result<Vec<(String, String)>> {
        wire.send(&Reply::WantState)?;
        let State { refs, shallow } = wire.receive()?;
        let wanted: BTreeSet<_> = refs.iter().map(|(_, tip)| tip).chain(extra).cloned().collect();
        if !wanted.iter().chain(&shallow).all(|id| is_object_id(id))
            || !refs.iter().all(|(name, _)| is_ref_name(name))
        {
            return unexpected();
        }
        self.set_shallow(&shallow)?;
        let recorded = fs::read_to_string(self.record()).unwrap_or_default();
        self.tips =
            self.present(recorded.lines().filter(|id| is_object_id(id)))?.into_iter().collect();
        self.set_refs(&[])?;
        let tips: Vec<_> = wanted.difference(&self.tips).cloned().collect();
        if !tips.is_empty() {
            wire.send(&Reply::WantPack {
                tips: tips.clone(),
                known: self.tips.iter().cloned().collect(),
            })?;
            let mut pack = tempfile::tempfile_in(self.path())?;
            wire.receive_data(&mut pack, MAX_PACK)?;
            pack.rewind()?;
            self.lines_of(self.command().args(["index-pack", "--stdin"]).stdin(pack), "")?;
        }
        // The boundary is sent to the remote, so it may name only commits that exist.
        self.set_shallow(&self.present(&shallow)?)?;
        self.keep(&tips)?;
        Ok(refs)
    }

    /// Checks that the history of `tips` is complete, gives each a ref, and notes them for later.
    pub fn keep(&mut self, tips: &[String]) -> io::Result<()> {
        let new: Vec<_> = tips.iter().filter(|tip| !self.tips.contains(*tip)).cloned().collect();
        if !new.is_empty() {
            let range = listed("", &new) + &listed("^", &self.tips);
            self.lines_of(
                self.command().args(["rev-list", "--objects", "--quiet", "--stdin"]),
                &range,
            )?;
            let mut record = File::options().create(true).append(true).open(self.record())?;
            record.write_all(listed("", &new).as_bytes())?;
            self.tips.extend(new);
        }
        self.set_refs(&[])
    }

    /// Gives the mirror the refs `named`, and `refs/kept/ID` for each complete tip.
    pub fn set_refs(&self, named: &[(String, String)]) -> io::Result<()> {
        let kept = self.tips.iter().map(|tip| format!("{tip} refs/kept/{tip}\n"));
        let named = named.iter().map(|(name, tip)| format!("{tip} {name}\n"));
        fs::write(self.path().join("packed-refs"), kept.chain(named).collect::<String>())
    }

    /// Those of `ids` that the store has.
    pub fn present(&self, ids: impl IntoIterator<Item: AsRef<str>>) -> io::Result<Vec<String>> {
        let input = listed("", ids);
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let mut found = self
            .lines_of(self.command().args(["cat-file", "--batch-check=%(objectname)"]), &input)?;
        found.retain(|line| is_object_id(line));
        Ok(found)
    }

    pub fn is_shallow(&self) -> bool {
        self.path().join("shallow").exists()
    }

    fn set_shallow(&self, commits: &[String]) -> io::Result<()> {
        let file = self.path().join("shallow");
        match commits {
            [] if self.is_shallow() => fs::remove_file(file),
            [] => Ok(()),
            _ => fs::write(file, listed("", commits)),
        }
    }

    /// The file that lists the complete tips. What is complete depends on the shallow boundary.
    fn record(&self) -> PathBuf {
        let boundary = fs::read(self.path().join("shallow")).unwrap_or_default();
        self.store.join(format!("tips-{:.32}", blake3::hash(&boundary).to_hex()))
    }

    fn lines_of(&self, command: &mut Command, input: &str) -> io::Result<Vec<String>> {
        process::lines(command, input, process::in_seconds(relay::MAX_SECONDS))
    }
}

/// Serves the objects of another connection's mirror to `git fetch-pack` in the sandbox.
pub(super) fn upload(broker: &Broker, wire: &Wire, name: &str) -> io::Result<()> {
    let is_name = name
        .strip_prefix(PREFIX)
        .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let folder = broker.scratch.join(name);
    if !is_name || !folder.is_dir() {
        return fail("the fetch is already over. Send the command again.");
    }
    let socket = || wire.0.try_clone().map(OwnedFd::from);
    let mut command = command_in(&broker.git, &folder);
    command.args(["upload-pack", "--strict", "--timeout=600", "."]);
    command.stdin(socket()?).stdout(socket()?).stderr(Stdio::null()).status().map(drop)
}

fn command_in(git: &Git, folder: &Path) -> Command {
    let mut command = git.command();
    command.current_dir(folder).env("GIT_DIR", folder);
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", folder.join("settings"));
    command
}
