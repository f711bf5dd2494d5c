//! What an overseer is told of a command under bubblewrap, and what comes of its answers.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use parchin_sandbox::oversight::{Answer, Attempt, Failure, Overseer, Who, is_overseen};
use parchin_sandbox::{Backend, Container, Spec};

use crate::rig::{Ran, Rig, run};

/// Notes each change, with paths relative to the workspace. It refuses those of a file called `kept`, and fails
/// links to one called `single`.
struct Recorder {
    workspace: PathBuf,
    told: Mutex<Vec<String>>,
}

impl Overseer for Recorder {
    fn answer(&self, attempt: Attempt, _: Who) -> Answer {
        let show =
            |path: &Path| path.strip_prefix(&self.workspace).unwrap_or(path).display().to_string();
        let line = match &attempt {
            Attempt::Change(deed, path) => format!("{deed:?} {}", show(path)),
            Attempt::Rename { from, to, swaps: false } => {
                format!("Rename {} {}", show(from), show(to))
            }
            Attempt::Rename { from, to, swaps: true } => {
                format!("Swap {} {}", show(from), show(to))
            }
            Attempt::Link { from, to } => format!("Link {} {}", show(from), show(to)),
            _ => return Answer::Proceed,
        };
        let answer = match &line {
            line if line.contains(" kept") => Answer::Refuse,
            line if line.starts_with("Link single") => Answer::Fail(Failure::CrossDevice),
            _ => Answer::Proceed,
        };
        self.told.lock().unwrap().push(line);
        answer
    }
}

/// Runs `script`, and also returns what the overseer was told.
fn overseen(rig: &Rig, script: &str) -> (Ran, Vec<String>) {
    let recorder = Arc::new(Recorder { workspace: rig.workspace.clone(), told: Mutex::default() });
    let ran = run(Spec { overseer: Some(recorder.clone()), ..rig.spec(script) });
    // Nothing else holds it any more, so no attempt is in flight.
    (ran, Arc::into_inner(recorder).unwrap().told.into_inner().unwrap())
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn the_commands_changes_are_reported_and_no_others() {
    assert!(is_overseen(&Backend::Bubblewrap));
    assert!(!is_overseen(&Backend::Container(Container::default())));
    let rig = Rig::bubblewrap();
    let script =
        "mkdir d && ln -s d l && echo 1 >l/a && ln l/a b && mv b c && chmod 600 c && rm d/a";
    let (ran, told) = overseen(&rig, script);
    ran.succeeded();
    let expected = [
        "MakeFolder d",
        "Place l",
        "Write d/a",
        "Link d/a b",
        "Rename b c",
        "SetMode c",
        "Remove d/a",
    ];
    assert_eq!(told, expected);
    assert_eq!(rig.read("c"), "1\n");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_refusal_holds() {
    let rig = Rig::bubblewrap();
    rig.write("kept", "mine");
    for script in
        ["echo >kept", "rm kept", "echo >other && mv other kept", "ln -s kept l && echo >l"]
    {
        overseen(&rig, script).0.failed("read-only");
    }
    overseen(&rig, "echo >single && ln single second").0.failed("cross-device");
    assert_eq!((rig.read("kept").as_str(), rig.has("second")), ("mine", false));
}
