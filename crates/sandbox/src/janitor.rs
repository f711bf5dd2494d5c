//! Cleans up after us when we are killed.
//!
//! A janitor is a shell that waits on a pipe from this process. If the pipe closes before it is dismissed, however we
//! ended, it runs its script.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use crate::error::Doing;
use crate::{Error, platform};

/// Dropping it dismisses it: on an orderly end the owner cleans up, which is quicker.
pub(crate) struct Janitor(Option<Child>);

impl Janitor {
    /// `script` finds `paths` in `"$@"`. Windows has no shell to run it.
    pub fn hire(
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
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        platform::detach(&mut command).spawn().map(|child| Self(Some(child))).doing("start /bin/sh")
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let Some(child) = &mut self.0 else { return };
        if let Some(mut pipe) = child.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = child.wait();
    }
}
