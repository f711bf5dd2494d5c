//! What the analysis reports: the acts of a command, and the details that they carry.

use std::path::PathBuf;

/// One thing that a command does. Paths are absolute, with their links and `..` as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Act {
    /// It reads a file that it names.
    Read(PathBuf),
    /// It reads a file that a pattern happened to match.
    Sweep(PathBuf),
    /// It has a pattern, whose matches were looked up before any part of it ran.
    Expand,
    /// It reads the files under a folder.
    Search(Search),
    /// It runs git, which obeys the settings of whichever repository it finds from this folder.
    Repository(PathBuf),
    /// It shows content out of git's objects.
    History(Query),
    /// It shows content of the files that git tracks, as they are in the working tree.
    Tracked(Query),
    /// It creates or changes a file.
    Write(PathBuf),
    /// It removes or replaces a file, or a folder with all that is in it.
    Remove(PathBuf),
    /// It calls `apply_patch`, which only the host has.
    Patch,
    /// It gives an existing file to a program that may do anything with it, or runs that file.
    Mention(PathBuf),
    /// It runs a command of parchin's that is for the operator.
    Operator,
    /// The other acts are right only if this program, as written, is the one that its name suggests.
    Program(String),
    /// It looks at names or facts there, and not at content.
    List(PathBuf),
    /// A program that can only read is given a word that is not known, so it may read any file.
    ReadUnknown,
    /// It deletes all that is at or under this path. It comes with [`Act::Remove`].
    Erase(PathBuf),
    /// It destroys work in a way that is known, and described here.
    Destroy(&'static str),
    /// It does something that cannot be told from its text.
    Opaque(Step),
    /// It may print content out of git's objects whose file cannot be told.
    Objects(Step),
    /// It surely needs a package registry.
    Registry(Step),
    /// It connects to a host.
    Site {
        /// In lower case. Every loopback address is `localhost`.
        host: String,
        /// The port that it names, or else the default of its scheme or program.
        port: u16,
        /// The part that connects.
        step: Step,
    },
    /// It cannot work in a sandbox at all.
    Outside(Outside, Step),
    /// git reads from a named remote, or from the default one.
    Fetch {
        /// Where git runs.
        folder: PathBuf,
        /// The part that fetches.
        step: Step,
    },
    /// It runs `git push`.
    Push {
        /// Where git runs.
        folder: PathBuf,
        /// The words after `push`, if all of them are known.
        args: Option<Vec<String>>,
        /// The part that pushes.
        step: Step,
    },
    /// It runs `gh`.
    Forge {
        /// Where `gh` runs.
        folder: PathBuf,
        /// The words after `gh`. A word that is not known is given as the part of it that is.
        args: Vec<String>,
        /// The part that runs it.
        step: Step,
    },
    /// It changes a remote, or a setting through which git would run a program or go elsewhere.
    Configure {
        /// Where git runs.
        folder: PathBuf,
        /// The part that changes it.
        step: Step,
    },
    /// It only looks at processes, and names these process ids.
    Processes(Vec<u32>),
    /// It only looks at sockets and open files.
    Sockets,
    /// It only looks at a local service or device, through that service's own client.
    Machine,
    /// It runs `kill` with these process ids. It comes with [`Act::Opaque`].
    Signal(Vec<u32>),
    /// It hands a file of variables to programs. It comes with [`Act::Opaque`].
    Load(PathBuf),
    /// It uses a variable that the command line did not set itself.
    Variable {
        /// The variable's name, or `*` for all of them.
        name: String,
        /// Whether the value is printed, as by `echo`.
        is_shown: bool,
    },
}

impl Act {
    /// The part of the line that is not understood in full, if this act is about one. A line with no
    /// such act does nothing but what its acts say.
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Opaque(step)
            | Self::Objects(step)
            | Self::Registry(step)
            | Self::Outside(_, step)
            | Self::Site { step, .. }
            | Self::Fetch { step, .. }
            | Self::Push { step, .. }
            | Self::Forge { step, .. }
            | Self::Configure { step, .. } => Some(step),
            _ => None,
        }
    }
}

/// Why a command cannot work in a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outside {
    /// It needs a device or the desktop.
    Device,
    /// It needs a container engine.
    Engine,
    /// It reaches a machine or a server in a way that an opened site does not carry, as `ssh` does.
    Remote,
    /// It needs the user's credentials for a service.
    Service,
    /// It administers this machine.
    System,
}

/// A part of a command line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// A program's name, or a few words on a piece of syntax.
    pub what: String,
    /// The leading words by which a person could allow commands like it, such as `git push origin`.
    /// There are none if the rest of the command could make it do anything at all.
    pub prefix: Option<String>,
    /// Where it runs.
    pub folder: PathBuf,
    /// The program as written, and its arguments up to the first that is not known: 64 words at most.
    /// There are none for a piece of syntax, or if a variable or a wrapper may change what they mean.
    pub words: Option<Vec<String>>,
}

/// A walk through a folder by a program that reads what it finds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Search {
    /// Where it starts.
    pub root: PathBuf,
    /// The folder that `globs` are relative to.
    pub from: PathBuf,
    /// Whether it reads names that start with a dot.
    pub hidden: bool,
    /// Whether it reads what `.gitignore` and the like leave out.
    pub ignored: bool,
    /// Whether it follows links.
    pub links: bool,
    /// Which files it picks and leaves, as in ripgrep's `--glob`.
    pub globs: Vec<String>,
}

impl Search {
    /// One that leaves out neither hidden nor ignored files. The caller fills in its folders.
    pub(crate) fn of_everything(links: bool, globs: Vec<String>) -> Self {
        Self { hidden: true, ignored: true, links, globs, ..Self::default() }
    }
}

/// A read-only git command that lists, each followed by NUL, the files that another would show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// Where to run it.
    pub folder: PathBuf,
    /// The arguments of `git`.
    pub args: Vec<String>,
}
