//! The desktop's own programs: the one that shows a notification, and the browser.
//!
//! An agent can list the machine's processes, so nothing that is given to these programs may be secret.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parchin_sandbox::{find_tool, trusted_path};

/// The program that shows notifications here.
pub struct Notifier(PathBuf);

/// Why no notification can be shown.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Unavailable {
    #[error("this process is in no desktop session")]
    NoDesktop,
    #[error("{PROGRAM} was not found")]
    NoProgram,
}

/// A notification on the screen. Dropping it takes it down.
pub(crate) struct Notification(Child);

/// What has become of a notification.
pub(crate) enum Fate {
    Shown,
    Clicked,
    Dismissed,
    Failed,
}

const IS_MAC: bool = cfg!(target_os = "macos");
const PROGRAM: &str = if IS_MAC { "osascript" } else { "notify-send" };
/// The action that desktops take for a click on the notification itself.
const CLICK: &str = "default";

impl Notifier {
    /// Finds it among the programs that no agent can have written.
    pub fn find() -> Result<Self, Unavailable> {
        if !is_present() {
            return Err(Unavailable::NoDesktop);
        }
        find_tool(PROGRAM, None).map(Self).ok_or(Unavailable::NoProgram)
    }

    /// Shows `title`, which is our own text, and `body`, which may be anyone's. With `takes_click` it stays
    /// until it is clicked or taken down, which needs libnotify 0.7.10.
    pub(crate) fn show(
        &self,
        title: &str,
        body: &str,
        takes_click: bool,
    ) -> io::Result<Notification> {
        let mut command = Command::new(&self.0);
        if IS_MAC {
            let script = "display notification (item 2 of argv) with title (item 1 of argv)";
            command.args(["-e", "on run argv", "-e", script, "-e", "end run", title, body]);
        } else {
            command.args(["--app-name=parchin", "--icon=dialog-question"]);
            if takes_click {
                command.arg("--expire-time=0").arg(format!("--action={CLICK}=Answer"));
            }
            // It refuses text that its locale cannot spell.
            command.env("LC_ALL", "C.UTF-8").args(["--", title, &as_markup(body)]);
        }
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.spawn().map(Notification)
    }
}

impl Notification {
    /// Looks without waiting.
    pub fn fate(&mut self) -> io::Result<Fate> {
        let Some(status) = self.0.try_wait()? else { return Ok(Fate::Shown) };
        let mut chosen = String::new();
        if let Some(mut printed) = self.0.stdout.take() {
            printed.read_to_string(&mut chosen)?;
        }
        Ok(match status.success() {
            _ if chosen.trim() == CLICK => Fate::Clicked,
            true => Fate::Dismissed,
            false => Fate::Failed,
        })
    }
}

impl Drop for Notification {
    fn drop(&mut self) {
        // On this signal, `notify-send` closes its notification and ends.
        #[cfg(unix)]
        if let Ok(None) = self.0.try_wait() {
            use rustix::process::{Pid, Signal, kill_process};
            let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
        }
    }
}

/// Whether this process's variables lead to a desktop. It starts nothing, so a hook can afford it.
pub fn is_present() -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if IS_MAC {
        return variable("__CFBundleIdentifier").is_some();
    }
    variable("DBUS_SESSION_BUS_ADDRESS").is_some()
        || variable("XDG_RUNTIME_DIR").is_some_and(|folder| Path::new(&folder).join("bus").exists())
}

/// Starts `$BROWSER`, or else the system's, on an address or a file. That is one argument, and no shell sees it.
/// No program is looked for where an agent of `project`, or of the working folder, can write.
pub fn open_browser(target: impl AsRef<OsStr>, project: Option<&Path>) -> io::Result<()> {
    let usual = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "rundll32 url.dll,FileProtocolHandler",
        _ => "xdg-open",
    };
    let chosen = std::env::var("BROWSER").ok().filter(|browser| !browser.trim().is_empty());
    let line = chosen.as_deref().unwrap_or(usual);
    let mut words = match Path::new(line).is_file() {
        true => vec![line].into_iter(),
        false => {
            line.split_whitespace().filter(|word| *word != "%s").collect::<Vec<_>>().into_iter()
        }
    };
    let mut command = Command::new(words.next().unwrap_or(usual));
    command.args(words).arg(target);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", trusted_path(&path, project))));
    start_apart(&mut command)
}

/// Starts a program that has no part in this one's streams, or in its terminal's Ctrl-C, and does not wait for it.
pub fn start_apart(command: &mut Command) -> io::Result<()> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    let command = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    std::thread::Builder::new().spawn(move || child.wait()).map(drop)
}

/// Desktops read a body as markup, and before that `notify-send` reads its backslashes as escapes, such as `\074`.
/// They also make a link of whatever looks like an address, so that a click could open the agent's. A word joiner,
/// which has no width, prevents that.
fn as_markup(text: &str) -> String {
    let text = text.replace(':', ":\u{2060}").replace('.', ".\u{2060}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\\', r"\\")
}
