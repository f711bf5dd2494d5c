//! Steps and undo. The "command" here is the host's shell in a scratch folder, or a real one in the sandbox.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use parchin_sandbox::history::{
    Claim, Consent, Doubt, History, Recorder, Room, Selection, Span, State, Step, Undone, Watched,
};
use parchin_sandbox::oversight::{Answer, Attempt, Overseer, Who};
use parchin_sandbox::{Error, Spec};

use crate::rig::{Rig, host, run};

pub const ROOM: Room = Room { all: 8 << 20, file: 1 << 20 };

struct Keeper(Watched, PathBuf);

impl Overseer for Keeper {
    fn answer(&self, attempt: Attempt, _: Who) -> Answer {
        match attempt.paths().iter().all(|path| path.starts_with(&self.1)) {
            true => self.0.allow(&attempt, |_| false).unwrap_or(Answer::Refuse),
            false => Answer::Proceed,
        }
    }
}

fn sh(rig: &Rig, script: &str) -> String {
    let mut shell = Command::new("sh");
    host(shell.args(["-ec", script]).current_dir(&rig.workspace).env("HOME", rig.path("")))
}

fn history(rig: &Rig) -> History {
    History::open(&rig.path("history"), &rig.named(), &[], ROOM).unwrap()
}

/// Runs `script` in the sandbox, where each change is claimed.
fn watched(rig: &Rig, script: &str) -> Option<Step> {
    let step = Recorder::start().unwrap().watch(history(rig).begin(script, Some("session")));
    let keeper = Arc::new(Keeper(step, rig.workspace.clone()));
    let mut workspace = rig.named();
    workspace.protected.clear();
    let overseer = Some(Arc::clone(&keeper) as _);
    run(Spec { workspace: Some(workspace), overseer, ..rig.spec(script) }).succeeded();
    keeper.0.finish().unwrap()
}

/// Runs `script` between two snapshots.
fn unwatched(rig: &Rig, script: &str) -> Option<Step> {
    let recording = history(rig).begin_unwatched(script, Some("session")).unwrap();
    sh(rig, script);
    recording.finish().unwrap()
}

/// Writes one file, as an edit tool does.
fn edited(rig: &Rig, name: &str, text: &str) -> Step {
    let mut recording = history(rig).begin("edit", Some("session"));
    recording.claim(&rig.workspace.join(name), Claim::Replace, &|_| false).unwrap();
    rig.write(name, text);
    recording.finish().unwrap().unwrap()
}

type Way = (fn(&Rig, &str) -> Option<Step>, Consent);
const WAYS: [Way; 2] = [(watched, Consent::None), (unwatched, Consent::Doubts)];

fn undo(rig: &Rig, consent: Consent) -> Result<Undone, Error> {
    history(rig).undo(&Selection::default(), consent)
}

fn paths(step: &Step) -> Vec<String> {
    step.changes().iter().map(|change| change.path().to_string_lossy().into()).collect()
}

fn listing(rig: &Rig) -> String {
    let find = "find . -name .git -prune -o";
    sh(
        rig,
        &format!(
            "{find} -printf '%p %y %m %l\\n' | sort; {find} -type f -exec cksum {{}} + | sort"
        ),
    )
}

fn repository(rig: &Rig) {
    sh(rig, "git init -qb main; git config user.name t; git config user.email t@example.com");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn undo_brings_back_every_kind_of_change_and_can_be_undone() {
    for (record, consent) in WAYS {
        let rig = Rig::bubblewrap();
        sh(
            &rig,
            r#"mkdir -p d/e empty f2 m/n; for f in a b x d/e/f f2/g m/n/o "$(printf 'odd\377\nname')"; do echo "$f" >"$f"; done; ln -s /nowhere l"#,
        );
        let before = listing(&rig);
        record(
            &rig,
            "echo >>a; chmod +x b; rm -r d empty odd* x f2; mkdir -p x/y; echo >x/y/z; echo >f2; ln -sfn a l; \
             chmod 500 x; mv m moved; echo >>moved/n/o",
        );
        let after = listing(&rig);
        undo(&rig, consent).unwrap();
        assert_eq!(listing(&rig), before);
        history(&rig).redo(Consent::None).unwrap();
        assert_eq!(listing(&rig), after);
        undo(&rig, consent).unwrap();
        assert_eq!(listing(&rig), before);
    }
}

#[test]
fn undo_goes_back_one_step_at_a_time_and_leaves_other_work_alone() {
    let rig = Rig::bubblewrap();
    edited(&rig, "a", "1");
    edited(&rig, "a", "2");
    assert!(unwatched(&rig, "cat a; touch a").is_none());
    rig.write("mine", "later");
    undo(&rig, Consent::None).unwrap();
    assert_eq!(rig.read("a"), "1");
    undo(&rig, Consent::None).unwrap();
    assert!(!rig.has("a") && rig.has("mine"));
    assert!(matches!(undo(&rig, Consent::None), Err(Error::History(_))));
    for text in ["1", "2"] {
        history(&rig).redo(Consent::None).unwrap();
        assert_eq!(rig.read("a"), text);
    }
}

#[test]
fn a_later_edit_is_a_conflict_and_survives_even_force() {
    let rig = Rig::bubblewrap();
    unwatched(&rig, "echo 1 >a; echo 1 >b");
    rig.write("b", "mine");
    let Err(Error::Conflict { paths, .. }) = undo(&rig, Consent::Doubts) else { panic!("undone") };
    assert!(paths == [PathBuf::from("b")] && rig.has("a"));
    undo(&rig, Consent::Force).unwrap();
    assert!(!rig.has("b"));
    history(&rig).redo(Consent::None).unwrap();
    assert_eq!(rig.read("b"), "mine");
}

#[test]
fn a_turn_is_taken_back_whole_unless_a_person_edited_between_its_steps() {
    let rig = Rig::bubblewrap();
    let turn = Selection { span: Span::Turn, ..Selection::default() };
    history(&rig).begin_turn("session", "first").unwrap();
    edited(&rig, "a", "1");
    history(&rig).begin_turn("session", "second").unwrap();
    edited(&rig, "a", "2");
    edited(&rig, "b", "1");
    rig.write("b", "mine");
    edited(&rig, "b", "2");
    assert!(matches!(history(&rig).undo(&turn, Consent::None), Err(Error::Conflict { .. })));
    history(&rig)
        .keep(&Selection { files: vec![rig.workspace.join("b")], ..turn.clone() })
        .unwrap();
    history(&rig).undo(&turn, Consent::None).unwrap();
    assert_eq!([rig.read("a"), rig.read("b")], ["1", "2"]);
}

#[test]
fn what_nothing_watched_is_named_and_is_not_taken_back_unasked() {
    let rig = Rig::bubblewrap();
    let recording = history(&rig).begin_unwatched("container", None).unwrap();
    rig.write("whose", "?");
    edited(&rig, "tools", "known");
    assert_eq!(paths(&recording.finish().unwrap().unwrap()), ["tools", "whose"]);
    let first = Selection { step: Some(1), ..Selection::default() };
    let Err(Error::Unsure(Doubt::Unwatched, named)) = history(&rig).undo(&first, Consent::None)
    else {
        panic!("undone")
    };
    assert_eq!(named, [PathBuf::from("whose")]);
    history(&rig).undo(&first, Consent::Doubts).unwrap();
    assert!(!rig.has("whose") && rig.has("tools"));
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn ignored_files_count_but_what_a_build_makes_does_not() {
    for (record, consent) in WAYS {
        let rig = Rig::bubblewrap();
        rig.write(".gitignore", "\u{feff}data/\r\n*.log\r\ndist/\r\n");
        rig.write("data/db", "rows");
        rig.write("build/notes", "mine");
        let before = listing(&rig);
        let script = "echo build >>.gitignore; rm -r build; echo >data/db; echo >new.log; mkdir dist node_modules; \
                      echo >dist/out; echo >node_modules/dep; mkdir draft; echo >draft/x; echo >draft/CACHEDIR.TAG; \
                      mv draft .cache";
        let step = record(&rig, script).unwrap();
        assert_eq!(paths(&step), [".gitignore", "build", "build/notes", "data/db", "new.log"]);
        undo(&rig, consent).unwrap();
        sh(&rig, "rm -r dist node_modules .cache");
        assert_eq!(listing(&rig), before);
    }
}

#[test]
#[ignore = "needs bubblewrap and git; run by scripts/test"]
fn a_tracked_file_is_saved_although_a_rule_matches_it() {
    for (record, consent) in WAYS {
        let rig = Rig::bubblewrap();
        repository(&rig);
        sh(
            &rig,
            "echo dist >.gitignore; mkdir dist; echo 1 >dist/tracked; echo >dist/built; git add -f dist/tracked",
        );
        record(&rig, "echo 2 | tee dist/tracked dist/built");
        undo(&rig, consent).unwrap();
        assert_eq!([rig.read("dist/tracked"), rig.read("dist/built")], ["1\n", "2\n"]);
    }
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn what_has_no_copy_is_moved_back_and_no_secret_is_copied() {
    for (record, consent) in WAYS {
        let rig = Rig::bubblewrap();
        rig.write("data/small", "PLAIN");
        rig.write("data/node_modules/dep", "dep");
        sh(&rig, "truncate -s 2M data/large");
        let before = listing(&rig);
        record(&rig, "mv data archive");
        undo(&rig, consent).unwrap();
        assert_eq!(listing(&rig), before);
    }
    let rig = Rig::bubblewrap();
    rig.write("app/.env", "SECRET");
    rig.write("app/plain", "PLAIN");
    rig.write("local/linked", "SECRET");
    sh(&rig, "mkdir other; ln -s ../local/linked other/.env");
    let before = listing(&rig);
    unwatched(&rig, "mv app/.env notes.txt; mv local elsewhere; rm app/plain");
    assert_eq!(sh(&rig, "grep -rah -o -e SECRET -e PLAIN ../history/*/objects"), "PLAIN\n");
    undo(&rig, Consent::Doubts).unwrap();
    assert_eq!(listing(&rig), before);
    assert_eq!(sh(&rig, "grep -rah -o -e SECRET -e PLAIN ../history/*/objects"), "PLAIN\n");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn what_is_too_large_to_keep_cannot_be_destroyed_by_any_way_round() {
    let rig = Rig::bubblewrap();
    sh(&rig, "mkdir node_modules; head -c 2000000 /dev/urandom >large; echo small >small");
    let before = listing(&rig);
    let ways = [
        "echo >large",
        "rm large",
        "mv small large",
        "mv large node_modules",
        "ln large node_modules/x && echo >node_modules/x",
        "ln large x && echo >x",
        "mv large x && rm x",
    ];
    for way in ways {
        if watched(&rig, &format!("! ({way})")).is_some() {
            undo(&rig, Consent::None).unwrap();
        }
        assert_eq!(listing(&rig), before, "{way}");
    }
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_file_that_is_overwritten_under_another_name_comes_back() {
    let rig = Rig::bubblewrap();
    rig.write("a", "work");
    watched(&rig, "ln a b; echo gone >b");
    undo(&rig, Consent::None).unwrap();
    assert!(rig.read("a") == "work" && !rig.has("b"));
}

#[test]
fn a_step_that_took_away_something_with_no_copy_is_not_undone_unasked() {
    let rig = Rig::bubblewrap();
    rig.write("data/small", "kept");
    sh(&rig, "truncate -s 2M data/large");
    edited(&rig, "first", "");
    unwatched(&rig, "rm data/large; mv data archive");
    let Err(Error::NoCopy(lost)) = undo(&rig, Consent::Doubts) else { panic!("undone") };
    assert!(lost == [PathBuf::from("data/large")] && rig.has("archive/small"));
    assert_eq!(undo(&rig, Consent::Force).unwrap().left, lost);
    assert!(rig.has("data/small") && rig.has("first"));
}

#[test]
#[ignore = "needs bubblewrap and git; run by scripts/test"]
fn gits_state_comes_back() {
    let state = "git symbolic-ref HEAD; git for-each-ref; git stash list; git status --porcelain; git diff --cached; \
                 git fsck --no-dangling --no-progress";
    let scripts = [
        "git reset -q --hard HEAD~",
        "git branch -D packed loose; git tag -d v1",
        "git stash drop -q",
        "git commit -qam more; git tag v2; git checkout -qb other",
        "git stash -qu; git checkout -q packed",
        "git rm -qr --cached .",
        "git branch new; git pack-refs --all",
    ];
    let all_gone = "git branch -D loose; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now";
    for ((record, consent), extra) in WAYS.into_iter().zip([Some(all_gone), None]) {
        let rig = Rig::bubblewrap();
        repository(&rig);
        sh(
            &rig,
            "echo 1 >a; git add a; git commit -qm 1; git branch packed; git tag -am v1 v1; git pack-refs --all; \
             git checkout -qb loose; echo l >l; git add l; git commit -qm l; git checkout -q main; \
             echo 2 >a; git commit -qam 2; echo 3 >a; git stash -q; echo 4 >b; git add b; echo 5 >>a; echo >c",
        );
        let before = (sh(&rig, state), listing(&rig));
        assert!(record(&rig, "sleep 0.1; touch a b; git status").is_none());
        for script in scripts.into_iter().chain(extra) {
            record(&rig, script).unwrap();
            let after = (sh(&rig, state), listing(&rig));
            undo(&rig, consent).unwrap();
            assert_eq!((sh(&rig, state), listing(&rig)), before, "{script}");
            history(&rig).redo(Consent::None).unwrap();
            assert_eq!((sh(&rig, state), listing(&rig)), after, "{script}");
            undo(&rig, consent).unwrap();
        }
    }
}

#[test]
#[ignore = "needs bubblewrap and git; run by scripts/test"]
fn what_a_person_has_staged_since_stays_staged() {
    let rig = Rig::bubblewrap();
    repository(&rig);
    sh(&rig, "echo >first; git add first; git commit -qm 1; echo >agents; echo >mine");
    watched(&rig, "git add agents");
    sh(&rig, "git add mine");
    undo(&rig, Consent::None).unwrap();
    assert_eq!(sh(&rig, "git status --porcelain"), "A  mine\n?? agents\n");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_new_repository_goes_whole_unless_a_person_has_a_branch_in_it() {
    let rig = Rig::bubblewrap();
    let script = "git init -q new; cd new; echo >a; git add a; git -c user.name=t -c user.email=t@example.com commit -qm 1";
    unwatched(&rig, script);
    sh(&rig, "git -C new branch mine");
    assert!(matches!(undo(&rig, Consent::Force), Err(Error::Conflict { can_force: false, .. })));
    sh(&rig, "git -C new branch -D mine");
    undo(&rig, Consent::Doubts).unwrap();
    assert!(!rig.has("new"));
    history(&rig).redo(Consent::None).unwrap();
    assert_eq!(sh(&rig, "git -C new fsck --no-progress; git -C new log --format=%s"), "1\n");
}

#[test]
fn undo_never_writes_through_a_link() {
    let rig = Rig::bubblewrap();
    rig.write("d/file", "inside");
    fs::create_dir(rig.path("outside")).unwrap();
    unwatched(&rig, "rm -r d; ln -s ../outside d");
    undo(&rig, Consent::Doubts).unwrap();
    assert_eq!(rig.read("d/file"), "inside");
    unwatched(&rig, "rm d/file");
    sh(&rig, "rmdir d; ln -s ../outside d");
    assert!(matches!(undo(&rig, Consent::Force), Err(Error::Conflict { can_force: false, .. })));
    assert!(!rig.path("outside/file").exists());
}

#[test]
fn a_step_that_was_cut_off_is_named_and_a_live_one_is_left() {
    let rig = Rig::bubblewrap();
    rig.write("a", "old");
    let mut recording = history(&rig).begin("killed", None);
    recording.claim(&rig.workspace.join("a"), Claim::Write, &|_| false).unwrap();
    rig.write("a", "new");
    assert!(undo(&rig, Consent::Force).err().unwrap().to_string().contains("still going"));
    drop(recording);
    rig.write("mine", "later");
    // Another test's child may hold the lock for the moment between its fork and its exec.
    let is_named = || matches!(undo(&rig, Consent::None), Err(Error::Unsure(Doubt::CutOff, it)) if it.len() == 1);
    crate::rig::eventually("it is named", is_named);
    undo(&rig, Consent::Doubts).unwrap();
    assert!(rig.read("a") == "old" && rig.has("mine"));
}

#[test]
fn damage_stops_only_the_undo_that_needs_what_is_damaged() {
    let rig = Rig::bubblewrap();
    rig.write("c", "PRECIOUS");
    for name in ["a", "b", "c", "d"] {
        edited(&rig, name, "new");
    }
    sh(&rig, "printf x | dd of=$(echo ../history/*/steps/2) bs=1 seek=40 conv=notrunc status=none");
    sh(&rig, ": >$(grep -rl PRECIOUS ../history)");
    undo(&rig, Consent::None).unwrap();
    assert!(matches!(undo(&rig, Consent::None), Err(Error::NoCopy(_))) && rig.read("c") == "new");
    history(&rig).keep(&Selection::default()).unwrap();
    assert!(matches!(undo(&rig, Consent::None), Err(Error::Damaged(2))));
    history(&rig).keep(&Selection::default()).unwrap();
    undo(&rig, Consent::None).unwrap();
    assert_eq!(sh(&rig, "ls"), "b\nc\n");
}

#[test]
fn an_undo_that_was_cut_off_is_finished_by_the_next() {
    let rig = Rig::bubblewrap();
    sh(&rig, "echo old | tee a b c");
    let before = listing(&rig);
    edited(&rig, "first", "");
    unwatched(&rig, "echo new | tee a b c");
    undo(&rig, Consent::Doubts).unwrap();
    // As a kill would leave it: with no end on record, one file cleared, and one not reached.
    sh(&rig, "truncate -s -1 ../history/*/steps/3; rm b; echo new >c");
    assert_eq!(history(&rig).steps().unwrap()[0].state, State::Unfinished);
    undo(&rig, Consent::None).unwrap();
    undo(&rig, Consent::None).unwrap();
    assert_eq!(listing(&rig), before);
}

#[test]
fn the_oldest_steps_go_when_the_room_is_used_up() {
    let rig = Rig::bubblewrap();
    for round in 0..40 {
        edited(&rig, "a", &format!("round {round}.").repeat(60_000));
        let used: u64 = sh(&rig, "du -sb ../history | cut -f1").trim().parse().unwrap();
        assert!(used <= ROOM.all + (64 << 10), "{used}");
    }
    let steps = history(&rig).steps().unwrap();
    assert!(steps[0].id == 40 && (8..20).contains(&steps.len()), "{}", steps.len());
    let session = Selection { span: Span::Session, ..Selection::default() };
    assert!(
        history(&rig).undo(&session, Consent::None).err().unwrap().to_string().contains("dropped")
    );
    history(&rig).undo(&session, Consent::Force).unwrap();
    assert!(rig.read("a").starts_with(&format!("round {}.", 39 - steps.len())));
}
