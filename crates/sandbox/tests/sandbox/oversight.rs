//! What an overseer is told of a command under bubblewrap, and what comes of its answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use parchin_sandbox::lasting::{Lasting, Launch, Mount, Mounts, Plan, View};
use parchin_sandbox::oversight::{Answer, Attempt, Failure, Overseer, Who, is_overseen};
use parchin_sandbox::{Backend, Container, Ending, Limits, Spec, Stopper};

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

/// Answers with a function.
struct Answering<F>(F);

impl<F: Fn(Attempt) -> Answer + Send + Sync> Overseer for Answering<F> {
    fn answer(&self, attempt: Attempt, _: Who) -> Answer {
        self.0(attempt)
    }
}

fn answering(answer: impl Fn(Attempt) -> Answer + Send + Sync + 'static) -> Arc<dyn Overseer> {
    Arc::new(Answering(answer))
}

#[test]
#[ignore = "needs bubblewrap and a C compiler; run by scripts/test"]
fn every_call_has_the_result_that_the_kernel_gives() {
    let results = |overseer| {
        let rig = Rig::bubblewrap();
        rig.write(".git/config", "kept");
        rig.write(".env", "kept");
        rig.build("calls", include_str!("calls.c"));
        let results = run(Spec { overseer, ..rig.spec("./calls; true") }).succeeded();
        assert_eq!([rig.read(".git/config"), rig.read(".env")], ["kept", "kept"]);
        assert_eq!(
            rig.workspace.join("made").metadata().unwrap().uid(),
            rig.workspace.metadata().unwrap().uid()
        );
        results
    };
    let (kernels, ours) = (results(None), results(Some(answering(|_| Answer::Proceed))));
    // One part ends itself by passing its limit on a file's size.
    assert_eq!(kernels.matches("child ended with 0\n").count(), 8, "{kernels}");
    let only_in = |text: &str, other: &str| {
        let other: BTreeSet<_> = other.lines().collect();
        text.lines().filter(|line| !other.contains(line)).collect::<Vec<_>>().join("\n")
    };
    assert!(
        kernels == ours,
        "the kernel:\n{}\nthe trap:\n{}",
        only_in(&kernels, &ours),
        only_in(&ours, &kernels)
    );
}

#[test]
#[ignore = "needs bubblewrap and a C compiler; run by scripts/test"]
fn a_path_that_keeps_flipping_changes_only_the_file_that_was_allowed() {
    let rig = Rig::bubblewrap();
    rig.build("calls", include_str!("calls.c"));
    rig.write("b", "mine");
    let (kept, refusals) = (rig.workspace.join("b"), Arc::new(AtomicUsize::new(0)));
    let (mode, refused) = (kept.metadata().unwrap().mode(), Arc::clone(&refusals));
    let overseer = answering(move |attempt| match attempt {
        Attempt::Change(_, path) | Attempt::Rename { from: path, .. } if path == kept => {
            refused.fetch_add(1, Ordering::Relaxed);
            Answer::Refuse
        }
        _ => Answer::Proceed,
    });
    run(Spec { overseer: Some(overseer), ..rig.spec("./calls flip") }).succeeded();
    assert!(rig.has("moved") && refusals.load(Ordering::Relaxed) > 0, "both paths were tried");
    assert_eq!(
        (rig.read("b"), rig.workspace.join("b").metadata().unwrap().mode()),
        ("mine".into(), mode)
    );
}

#[test]
#[ignore = "needs bubblewrap and Python; run by scripts/test"]
fn a_descriptor_is_reported_by_its_files_path() {
    let rig = Rig::bubblewrap();
    rig.write("a", "");
    rig.write("b", "");
    let script = "exec 3<a; echo 1 >/dev/fd/3; echo >/dev/stdout; (echo 2 >>/proc/$$/fd/3); /usr/bin/python3 -Bc \"
import ctypes, os
os.fchmod(3, 0o600)
ctypes.CDLL(None).renameat2(-100, b'a', -100, b'b', 2)\"";
    let (ran, told) = overseen(&rig, script);
    assert_eq!((ran.succeeded(), rig.read("b")), ("\n".into(), "1\n2\n".into()));
    assert_eq!(told, ["Write a", "Write a", "SetMode a", "Swap a b"]);
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_change_is_asked_about_again_if_another_command_moved_its_file() {
    let rig = Rig::bubblewrap();
    rig.write("target", "first");
    rig.write("other", "second");
    let mover =
        Spec { overseer: Some(answering(|_| Answer::Proceed)), ..rig.spec("mv other target") };
    let (mover, seen) = (Mutex::new(Some(mover)), Arc::new(Mutex::new(Vec::new())));
    let copies = Arc::clone(&seen);
    let overseer = answering(move |attempt| {
        if let Attempt::Change(_, path) = attempt {
            copies.lock().unwrap().push(fs::read_to_string(path).unwrap());
            mover.lock().unwrap().take().map(|mover| run(mover).succeeded());
        }
        Answer::Proceed
    });
    run(Spec { overseer: Some(overseer), ..rig.spec("printf third >target") }).succeeded();
    assert_eq!(*seen.lock().unwrap(), ["first", "second"]);
    assert_eq!(rig.read("target"), "third");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn changes_to_a_layered_folder_stay_in_its_layer() {
    let rig = Rig::bubblewrap();
    for name in ["written", "removed", "moved"] {
        rig.write(name, "old");
    }
    let layered = Mount::Layered { source: rig.workspace.clone(), layer: rig.path("layer") };
    let plan = Plan {
        backend: Backend::Bubblewrap,
        root: rig.path("root"),
        workspace: rig.workspace.clone(),
        limits: Limits::NONE,
    };
    let sandbox = Lasting::start(plan, Mounts::from([(rig.workspace.clone(), layered)])).unwrap();
    let script = "printf er >>written && chmod 600 written && rm removed && mkdir d && mv moved d && cat * d/* 2>&-; ls";
    let launch = Launch {
        command: ["/bin/sh", "-c", script].map(Into::into).into(),
        env: BTreeMap::new(),
        directory: rig.workspace.clone(),
        view: View::Inside(Vec::new()),
        overseer: answering(|_| Answer::Proceed),
    };
    let (process, mut said) = (Arc::new(sandbox).spawn(launch).unwrap(), Vec::new());
    let ending = process.relay(io::empty(), [&mut said, &mut io::sink()], &Stopper::default());
    assert_eq!(
        (ending.unwrap(), &*String::from_utf8_lossy(&said)),
        (Ending::Exited(0), "olderoldd\nwritten\n")
    );
    assert_eq!(["written", "removed", "moved"].map(|name| rig.read(name)), ["old"; 3]);
}
