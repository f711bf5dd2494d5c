//! Snapshots and undo. The "command" here is the host's shell, in a scratch folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use parchin_sandbox::Error;
use parchin_sandbox::history::{History, Run};

use crate::rig::{Rig, host};

fn sh(rig: &Rig, script: &str) -> String {
    host(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&rig.workspace)
            .env("HOME", rig.path("")),
    )
}

fn history(rig: &Rig) -> History {
    History::open(&rig.path("history"), &rig.named(), &[]).unwrap()
}

fn recorded(rig: &Rig, script: &str) -> Option<Run> {
    let recording = history(rig).record(script).unwrap();
    sh(rig, script);
    recording.finish().unwrap()
}

fn listing(rig: &Rig) -> String {
    sh(rig, "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort")
}

#[test]
fn undo_brings_back_every_kind_of_change_and_can_be_undone() {
    let rig = Rig::bubblewrap();
    sh(
        &rig,
        r#"mkdir -p d/e empty f2; for f in a b x d/e/f f2/g "$(printf 'odd\377\nname')"; do echo "$f" >"$f"; done; ln -s /nowhere l"#,
    );
    let before = listing(&rig);
    recorded(
        &rig,
        "echo >>a; chmod +x b; rm -r d empty odd* x f2; mkdir -p x/y; echo >x/y/z; echo >f2; ln -sfn a l; chmod 500 x",
    );
    let after = listing(&rig);
    let (_, undoing) = history(&rig).undo(None, false).unwrap();
    assert_eq!(listing(&rig), before);
    history(&rig).undo(Some(undoing.id), false).unwrap();
    assert_eq!(listing(&rig), after);
    sh(&rig, "chmod 700 x");
}

#[test]
fn undo_steps_back_one_run_at_a_time_and_leaves_other_work_alone() {
    let rig = Rig::bubblewrap();
    recorded(&rig, "echo 1 >a");
    recorded(&rig, "echo 2 >a");
    assert!(recorded(&rig, "cat a; touch a").is_none());
    rig.write("mine", "later");
    history(&rig).undo(None, false).unwrap();
    assert_eq!(rig.read("a"), "1\n");
    history(&rig).undo(None, false).unwrap();
    assert!(!rig.has("a") && rig.has("mine"));
    assert!(matches!(history(&rig).undo(None, false), Err(Error::History(_))));
}

#[test]
fn a_later_edit_is_a_conflict_and_survives_even_force() {
    let rig = Rig::bubblewrap();
    recorded(&rig, "echo 1 >a; echo 1 >b");
    rig.write("b", "mine");
    assert!(
        matches!(history(&rig).undo(None, false), Err(Error::Conflict(paths)) if paths == [PathBuf::from("b")])
    );
    assert!(rig.has("a"));
    let (_, undoing) = history(&rig).undo(None, true).unwrap();
    assert!(!rig.has("b"));
    history(&rig).undo(Some(undoing.id), false).unwrap();
    assert_eq!(rig.read("b"), "mine");
}

#[test]
fn changing_the_ignore_rules_neither_hides_nor_loses_a_file() {
    let rig = Rig::bubblewrap();
    rig.write(".gitignore", "\u{feff}data/\r\n*.log\r\n!keep.log\r\n");
    rig.write("data/precious", "kept");
    let run =
        recorded(&rig, "echo hidden >.gitignore; echo >hidden; echo >new.log; echo >keep.log")
            .unwrap();
    let paths: Vec<_> = run.changes.iter().map(|change| change.path().to_str().unwrap()).collect();
    assert_eq!(paths, [".gitignore", "hidden", "keep.log"]);
    history(&rig).undo(None, false).unwrap();
    assert!(rig.has("data/precious") && rig.has("new.log") && !rig.has("hidden"));
}

#[test]
fn an_ignored_file_that_is_deleted_or_moved_comes_back() {
    let rig = Rig::bubblewrap();
    rig.write(".gitignore", "data/\n*.log\n");
    rig.write("data/local/db", "rows");
    rig.write("app.log", "started");
    let before = listing(&rig);
    for script in ["rm data/local/db app.log", "rm -r data", "mv data archive"] {
        recorded(&rig, script).unwrap();
        history(&rig).undo(None, false).unwrap();
        assert_eq!(listing(&rig), before, "{script}");
    }
}

#[test]
fn an_ignored_file_that_keeps_changing_is_no_run_and_is_kept_once() {
    let rig = Rig::bubblewrap();
    rig.write(".gitignore", "*.log\n");
    for line in 0..4 {
        assert!(recorded(&rig, &format!("echo STATE{line} >app.log")).is_none());
    }
    assert_eq!(sh(&rig, "grep -rah STATE ../history/*/objects"), "STATE2\n");
}

#[test]
fn a_run_that_took_away_something_with_no_copy_is_not_undone_unasked() {
    let rig = Rig::bubblewrap();
    rig.write(".gitignore", "data/\n");
    rig.write("data/.env", "SECRET");
    rig.write("data/small", "kept");
    sh(&rig, "truncate -s 257M data/large");
    recorded(&rig, "echo >first");
    recorded(&rig, "rm data/large; mv data archive");
    let Err(Error::Unsaved(_, lost)) = history(&rig).undo(None, false) else { panic!("undone") };
    assert_eq!(lost, ["data/.env", "data/large"].map(PathBuf::from));
    assert!(rig.has("archive/.env") && rig.has("first"));
    history(&rig).undo(None, true).unwrap();
    assert!(rig.has("data/small") && rig.has("first"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_tracked_file_is_saved_although_a_rule_matches_it() {
    let rig = Rig::bubblewrap();
    sh(
        &rig,
        "git init -q; echo dist >.gitignore; mkdir dist; echo 1 >dist/tracked; echo >dist/built; git add -f dist/tracked",
    );
    recorded(&rig, "echo 2 | tee dist/tracked dist/built");
    history(&rig).undo(None, false).unwrap();
    assert_eq!([rig.read("dist/tracked"), rig.read("dist/built")], ["1\n", "2\n"]);
}

#[test]
fn secrets_are_not_copied_into_the_store() {
    let rig = Rig::bubblewrap();
    rig.write(".env", "SECRET");
    rig.write("plain", "PLAIN");
    rig.write(".gitignore", "local/");
    rig.write("local/.env", "SECRET");
    rig.write("local/linked", "SECRET");
    sh(&rig, "mkdir sub; ln -s ../local/linked sub/.env");
    recorded(&rig, "echo >new");
    assert_eq!(sh(&rig, "grep -rah -o -e SECRET -e PLAIN ../history"), "PLAIN\n");
}

#[test]
fn undo_never_writes_through_a_link() {
    let rig = Rig::bubblewrap();
    rig.write("d/file", "inside");
    fs::create_dir(rig.path("outside")).unwrap();
    recorded(&rig, "rm -r d; ln -s ../outside d");
    history(&rig).undo(None, false).unwrap();
    assert_eq!(rig.read("d/file"), "inside");
    recorded(&rig, "rm d/file");
    sh(&rig, "rmdir d; ln -s ../outside d");
    assert!(matches!(history(&rig).undo(None, true), Err(Error::Conflict(_))));
    assert!(!rig.path("outside/file").exists());
}

#[test]
fn a_run_that_was_cut_off_can_be_undone_but_not_a_live_one() {
    let rig = Rig::bubblewrap();
    rig.write("a", "old");
    let recording = history(&rig).record("killed").unwrap();
    rig.write("a", "new");
    assert!(history(&rig).undo(None, false).err().unwrap().to_string().contains("still going"));
    drop(recording);
    // Another test's child may hold the lock for the moment between its fork and its exec.
    crate::rig::eventually("it is undone", || history(&rig).undo(None, false).is_ok());
    assert_eq!(rig.read("a"), "old");
}

#[test]
fn old_runs_and_their_contents_are_dropped() {
    let rig = Rig::bubblewrap();
    rig.write("constant", "constant");
    for round in 0..80 {
        let recording = history(&rig).record("write").unwrap();
        rig.write("a", &format!("round {round}."));
        recording.finish().unwrap();
    }
    assert_eq!(history(&rig).runs().unwrap().len(), 55);
    assert_eq!(sh(&rig, "grep -rah -o -e 'round 3\\.' -e 'round 33\\.' ../history"), "round 33.\n");
    recorded(&rig, "rm constant");
    history(&rig).undo(None, false).unwrap();
    assert_eq!(rig.read("constant"), "constant");
}
