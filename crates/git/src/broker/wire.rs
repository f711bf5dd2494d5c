//! The messages between a shim and the broker, and their framing.
//!
//! A frame is a tag, a length and that many bytes. Nothing is read ahead, so the socket can be
//! handed to another program between frames.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{SOCKET_VARIABLE, Update, fail};

const MAX_FRAME: usize = 64 << 20;

/// A shim's first message.
#[derive(Serialize, Deserialize)]
pub(super) enum Opening {
    /// Lists a remote's refs. [`Call`]s follow. `url` only chooses among the configured URLs.
    Remote {
        folder: PathBuf,
        remote: String,
        url: String,
        is_push: bool,
    },
    /// Gives the socket to `git upload-pack`, on the mirror that [`Reply::Fetched`] named.
    Upload {
        mirror: String,
    },
    Forge {
        folder: PathBuf,
        args: Vec<String>,
        branch: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Fetch { wants: Vec<String>, depth: Depth, shows_progress: bool },
    Push { updates: Vec<Update>, options: PushOptions, shows_progress: bool },
}

/// How much history a fetch asks for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Depth {
    pub commits: Option<u32>,
    /// Whether `commits` counts from the present boundary.
    pub is_relative: bool,
    /// A time, in seconds since 1970.
    pub since: Option<u32>,
    /// Refs whose history is left out.
    pub excluded: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PushOptions {
    pub is_dry_run: bool,
    pub is_atomic: bool,
    /// Refs, each with the tip that it must have for the push to overwrite it.
    pub leases: Vec<(String, String)>,
    /// The values of `--push-option`.
    pub for_server: Vec<String>,
}

/// The agent's refs, as the shim reports them.
#[derive(Serialize, Deserialize)]
pub(super) struct State {
    /// Each name with its tip.
    pub refs: Vec<(String, String)>,
    /// The commits whose parents a shallow repository lacks.
    pub shallow: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// Asks for the [`State`].
    WantState,
    /// Asks for a pack of what `tips` reach and `known` do not.
    WantPack {
        tips: Vec<String>,
        known: Vec<String>,
    },
    /// Asks for a file's content, or with `-` for standard input.
    WantFile(String),
    /// The remote's refs, as lines of git's remote helper protocol.
    Refs(Vec<String>),
    Fetched {
        mirror: String,
    },
    /// What became of each ref, as lines of git's remote helper protocol.
    Pushed(Vec<String>),
    Exited(u8),
    Failed(String),
}

/// What a frame holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tag {
    Json,
    /// Part of a pack, a file or standard output. An empty frame ends a pack or a file.
    Data,
    /// Text for standard error. An empty frame only tests that the shim is still there.
    Message,
}

pub(super) struct Wire(pub UnixStream);

impl Wire {
    /// Connects to the broker from inside the sandbox.
    pub fn open(opening: &Opening) -> io::Result<Self> {
        let Some(path) = std::env::var_os(SOCKET_VARIABLE) else {
            return fail(format!(
                "{SOCKET_VARIABLE} is not set. Run the command with the sandbox's own variables."
            ));
        };
        let wire = Self(UnixStream::connect(path).or_else(|error| {
            fail(format!(
                "cannot reach the broker outside the sandbox ({error}). Send the command again."
            ))
        })?);
        wire.send(opening)?;
        Ok(wire)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.write(Tag::Json, &serde_json::to_vec(message)?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        match self.read()? {
            (Tag::Json, bytes) => serde_json::from_slice(&bytes).or_else(|_| unexpected()),
            _ => unexpected(),
        }
    }

    /// Sends all of `source`. The receiver takes it for complete only after [`Self::end_data`].
    pub fn send_data(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = source.read(&mut buffer)? {
            self.write(Tag::Data, &buffer[..length])?;
        }
        Ok(())
    }

    pub fn end_data(&self) -> io::Result<()> {
        self.write(Tag::Data, &[])
    }

    /// Copies a pack or a file of at most `limit` bytes to `sink`.
    pub fn receive_data(&self, mut sink: impl Write, limit: u64) -> io::Result<()> {
        let mut total = 0;
        loop {
            let (Tag::Data, bytes) = self.read()? else { return unexpected() };
            total += bytes.len() as u64;
            if bytes.is_empty() {
                return Ok(());
            } else if total > limit {
                return fail(format!(
                    "more than {} MiB would have to leave the sandbox. Ask the user to run the \
                     command in their own terminal.",
                    limit >> 20
                ));
            }
            sink.write_all(&bytes)?;
        }
    }

    pub fn write(&self, tag: Tag, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        (&self.0).write_all(&[&[tag as u8][..], &length.to_be_bytes(), bytes].concat())
    }

    pub fn read(&self) -> io::Result<(Tag, Vec<u8>)> {
        let mut header = [0; 5];
        (&self.0).read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let length = u32::from_be_bytes(length);
        let tag = [Tag::Json, Tag::Data, Tag::Message].get(usize::from(tag)).copied();
        let Some(tag) = tag.filter(|_| length as usize <= MAX_FRAME) else { return unexpected() };
        let mut bytes = Vec::new();
        if (&self.0).take(length.into()).read_to_end(&mut bytes)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((tag, bytes))
    }
}

pub(super) fn unexpected<T>() -> io::Result<T> {
    fail(
        "a message between the sandbox and the broker is malformed or too long. Send the \
         command again.",
    )
}
