//! Cleans up after us when we are killed.
//!
//! A janitor is a shell that waits on a pipe from this process. If the pipe closes before it is dismissed, however we
//! ended, it runs its script.

use std::ffi::OsStr;
use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use crate::error::Doing;
use crate::{Error, platform};

/// Dropping it dismisses it: on an orderly end the owner cleans up, which is quicker.
pub struct Janitor(Option<PipeWriter>);

impl Janitor {
    /// One that removes `folders`, once what ran in them has had time to end.
    pub fn removing(folders: &[&Path]) -> Result<Self, Error> {
        Self::hire(r#"sleep 2; chmod -R u+rwx "$@"; rm -rf "$@""#, folders)
    }

    /// One that ends the process group that `leader` has started.
    pub fn killing(leader: u32) -> Result<Self, Error> {
        Self::hire(r#"kill -9 "-$1""#, [leader.to_string()])
    }

    /// `script` finds `paths` in `"$@"`. Windows has no shell to run it.
    pub(crate) fn hire(
        script: &str,
        paths: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Self, Error> {
        if cfg!(not(unix)) {
            return Ok(Self(None));
        }
        let mut command = Command::new("/bin/sh");
        command
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r _ && exit; {script}"))
            .arg("parchin-janitor");
        command
            .args(paths)
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .current_dir("/");
        let (lifeline, ours) = io::pipe().doing("make a pipe")?;
        platform::detach(&mut command).stdin(lifeline).stdout(Stdio::null()).stderr(Stdio::null());
        // On a thread, so that neither its start nor its end delays the command.
        thread::Builder::new().spawn(move || command.status()).doing("start a thread")?;
        Ok(Self(Some(ours)))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(pipe) = &mut self.0 {
            let _ = pipe.write_all(b"\n");
        }
    }
}
