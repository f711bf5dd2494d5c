//! Showing one waiting call as a desktop notification, for as long as it waits.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parchin::store::Approval;
use parchin::{CallId, Error, Store};
use parchin_core::visible;

use crate::desktop::{Fate, Notifier};

const POLL: Duration = Duration::from_millis(250);
/// Desktops cut a long body, and the reason must still be seen.
const LONGEST_SUBJECT: usize = 120;

/// Shows `call`, and returns its project if the person clicks on it.
///
/// The notification is taken down when the call is answered or expires. It also gives way to that of a later
/// call in the same session, so that an agent cannot fill the screen.
pub fn notify(
    notifier: &Notifier,
    store: &Store,
    call: CallId,
) -> std::io::Result<Option<PathBuf>> {
    let mut queue = Queue { store, call, waiting: Vec::new(), own: Vec::new() };
    if !queue.is_latest().map_err(std::io::Error::other)? {
        return Ok(None);
    }
    let approval = &queue.own[queue.own.len() - 1];
    let session = store.session(&approval.session).map_err(std::io::Error::other)?;
    let project = PathBuf::from(session.project);
    let (title, body) = (title(queue.own.len()), body(approval, &project));
    let mut notification = notifier.show(&title, &body, true)?;
    loop {
        std::thread::sleep(POLL);
        match notification.fate()? {
            Fate::Clicked => return Ok(Some(project)),
            Fate::Dismissed => return Ok(None),
            Fate::Failed => break,
            // While the store is down, the call still waits.
            Fate::Shown if queue.is_latest().unwrap_or(true) => {}
            Fate::Shown => return Ok(None),
        }
    }
    // An older `notify-send` takes no click.
    let mut plain = notifier.show(&title, &body, false)?;
    while matches!(plain.fate()?, Fate::Shown) && queue.is_latest().unwrap_or(false) {
        std::thread::sleep(POLL);
    }
    Ok(None)
}

/// The approval queue, as far as it concerns one call.
struct Queue<'a> {
    store: &'a Store,
    call: CallId,
    /// Every waiting call, when it was last looked at.
    waiting: Vec<CallId>,
    /// Those of the call's session, oldest first.
    own: Vec<Approval>,
}

impl Queue<'_> {
    /// Whether the call waits, and no later one of its session does.
    fn is_latest(&mut self) -> Result<bool, Error> {
        let waiting = self.store.waiting()?;
        if waiting != self.waiting {
            let mut all = self.store.approvals()?;
            let session = all.iter().find(|it| it.call == self.call).map(|it| it.session.clone());
            all.retain(|it| Some(&it.session) == session.as_ref());
            (self.waiting, self.own) = (waiting, all);
        }
        Ok(self.own.last().is_some_and(|latest| latest.call == self.call))
    }
}

fn title(waiting: usize) -> String {
    match waiting {
        1 => "parchin: an agent has a question".into(),
        _ => format!("parchin: an agent has {waiting} questions"),
    }
}

/// A notification may show on a locked screen and stay in the desktop's history, so it has only what the log
/// would keep of the call. The agent's text cannot start a line.
fn body(Approval { tool, request, .. }: &Approval, project: &Path) -> String {
    let command = request.args["command"].as_str().and_then(|it| it.trim_start().lines().next());
    let subject = command.or(request.targets.first().map(String::as_str)).unwrap_or_default();
    let mut subject = visible::excerpt(format!("{tool} {subject}").trim_end());
    if subject.len() > LONGEST_SUBJECT {
        subject.truncate(subject.floor_char_boundary(LONGEST_SUBJECT));
        subject.push('…');
    }
    let folder = project.file_name().unwrap_or(project.as_os_str()).to_string_lossy();
    format!(
        "In {}: {subject}\nWhy: {}\nAnswer in the console: parchin console",
        visible::excerpt(&folder),
        visible::excerpt(&request.reason),
    )
}
