//! Lets `git fetch`, `git push` and `gh` work in a sandbox that has no network and no credentials.
//!
//! Inside, a [`shim`] stands in for git's transport and for `gh`. Outside, a [`Broker`] does the
//! part that needs the user's credentials, and believes nothing that the shim says.
//!
//! - A remote's URL and the settings for reaching it come from files that the agent cannot write.
//! - The broker opens no object or ref of the agent's. Objects cross the socket as packs, into and
//!   out of a private mirror, so a link in the agent's `.git` leads the broker nowhere.
//! - The [`Authority`] is asked before anything reaches the network.
//! - A push that adds an issued token, a private key or a secret file is refused. This catches
//!   accidents: a secret that has been encoded or split is not found.
//!
//! Partial clones, SHA-256 repositories and Git LFS are not supported.

mod address;
mod forge;
mod forge_commands;
mod forge_words;
mod gh;
mod helper;
mod mirror;
mod outgoing;
mod plan;
mod process;
mod relay;
mod route;
mod secret_text;
mod server;
mod settings;
mod shims;
mod transport;
mod wire;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::forge::Forge;
pub use self::mirror::remove_abandoned;
pub use self::plan::plan_push;
pub use self::shims::shim;
use crate::{Git, Repository};

/// The variable that holds the path of the broker's socket inside the sandbox.
pub const SOCKET_VARIABLE: &str = "PARCHIN_BROKER";
/// The names under which the program acts as a shim.
pub const SHIMS: [&str; 2] = ["git-remote-parchin", "gh"];

/// Serves the shims, outside the sandbox and with the user's credentials.
#[derive(Clone)]
pub struct Broker {
    /// The git to run. `gh` gets the same `PATH` and variables.
    pub git: Git,
    /// A `gh` that the agent cannot have written, if the machine has one.
    pub gh: Option<PathBuf>,
    /// A private folder that the sandbox cannot see. It comes to hold a copy of each repository's
    /// objects. If it is kept between sessions, that copy is made only once.
    pub scratch: PathBuf,
    /// Whether the file at an absolute path is one that usually holds secrets.
    pub is_secret_file: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    /// Decides what may reach the network.
    pub authority: Arc<dyn Authority>,
}

/// What the broker needs to know of the session.
pub trait Authority: Send + Sync {
    /// The repository that the shim's working folder belongs to, if it is one of the project's.
    fn repository(&self, folder: &Path) -> Option<Repository>;

    /// Called before a request reaches the network. The shim prints an `Err` as the reason.
    ///
    /// A push is two requests: a [`Request::Fetch`] to learn what the remote has, and then a
    /// [`Request::Push`], unless it is a dry run or there is nothing to send.
    fn permit(&self, request: &Request) -> Result<(), String>;

    /// Reports the tips of branches and tags that a remote really has.
    fn fetched(&self, tips: Vec<String>);

    /// Whether the agent can write `path`, which lies outside the repository: the session's `/tmp`,
    /// say, or an opened folder. The broker takes no settings, programs or remotes from there.
    fn is_writable(&self, _path: &Path) -> bool {
        false
    }
}

/// Something that is about to reach the network.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Reading refs and objects from a configured remote.
    Fetch {
        /// The repository that has the remote.
        repository: Repository,
        /// The remote's name.
        remote: String,
        /// The remote's URL, without credentials.
        url: String,
    },
    /// Changing a remote's refs.
    Push(Push),
    /// Running `gh`.
    Forge {
        /// The words after `gh`, as the agent gave them.
        args: Vec<String>,
        /// What they would do.
        kind: Forge,
    },
}

/// What a push sends, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    /// The remote's name.
    pub remote: String,
    /// The remote's URL, without credentials.
    pub url: String,
    /// The refs that change.
    pub updates: Vec<Update>,
    /// The newest 20 commits that the remote lacks, each as `abc1234 subject`.
    pub commits: Vec<String>,
    /// How many commits the remote lacks.
    pub count: usize,
    /// Which commit and file add what kind of secret, if any does. It never holds the value.
    pub secret: Option<String>,
}

/// A change to one of a remote's refs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// The ref's full name, such as `refs/heads/main`.
    pub target: String,
    /// The object that it is to name. `None` deletes the ref. In a plan, it is empty if the source
    /// does not exist yet.
    pub tip: Option<String>,
    /// Whether the push asks to overwrite what is there, with or without a lease.
    pub is_forced: bool,
}

/// A failure whose message is a sentence for the agent to read.
fn fail<T>(message: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(message.into()))
}

fn is_object_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `name` is the full name of a ref, by the rules of `git check-ref-format`.
fn is_ref_name(name: &str) -> bool {
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.len() <= 1024
        && name.split('/').all(is_part)
        && !name.ends_with('.')
        && !name.contains("..")
        && !name.contains("@{")
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
}
