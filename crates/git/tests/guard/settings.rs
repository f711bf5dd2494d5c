//! The sandbox sees settings without credentials, and only its harmless edits come back.

use std::fs;
use std::os::unix::fs::MetadataExt;

use parchin_git::guard::{self, Leave, Refusal};

use crate::Scratch;

const REMOTE: &str = "# Keep this comment.\n[remote \"origin\"]\n\
    url = https://ada:hunter2@example.com/a.git\nfetch = +refs/heads/*:refs/remotes/origin/*\n\
    [http \"https://example.com/\"]\nextraHeader = Authorization: Basic hunter3\n\
    [credential]\nhelper = !echo hunter4\n[github]\ntoken = hunter5\n\
    [url \"https://hunter6@example.com/\"]\ninsteadOf = ex:\n\
    [alias]\nodd = \"!echo \\\"a;b\\\" \\\\ \\n#\"\n[core]\nhooksPath = .husky\n";

fn with_remote() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(".git/config", &(scratch.read(".git/config") + REMOTE));
    scratch
}

/// Runs `script` on the shown settings, and offers the result for the real ones.
fn inside(scratch: &Scratch, script: &str, brokered: bool, leave: Leave) -> Result<(), Refusal> {
    let file = scratch.project.join(".git/config");
    let real = fs::read(&file).unwrap();
    let shown = guard::shown_config(&scratch.git, &file, brokered).unwrap();
    fs::write(&file, &shown).unwrap();
    scratch.sh(script);
    let proposed = fs::read(&file).unwrap();
    fs::write(&file, &real).unwrap();

    let lock = scratch.write(".git/config.lock", "held");
    let inode = file.metadata().unwrap().ino();
    let outcome = guard::apply_config(&scratch.git, &file, &shown, &proposed, leave);
    assert_eq!(file.metadata().unwrap().ino(), inode);
    assert_eq!(scratch.read(".git/config.lock"), "held");
    fs::remove_file(lock).unwrap();
    assert!(outcome.is_ok() || fs::read(&file).unwrap() == real);
    outcome
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn shown_settings_hold_no_credentials() {
    let scratch = with_remote();
    let shown = guard::shown_config(&scratch.git, &scratch.project.join(".git/config"), true);
    let shown = String::from_utf8(shown.unwrap()).unwrap();
    assert!(!shown.contains("hunter"), "{shown}");
    scratch.write("shown", &shown);
    let get = |key| scratch.sh(&format!("git config -f shown {key}"));
    assert_eq!(get("remote.origin.url"), "https://example.com/a.git");
    assert_eq!(get("remote.origin.vcs"), "parchin");
    assert_eq!(get("alias.odd"), scratch.sh("git config alias.odd"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn everyday_commands_record_their_keys() {
    let scratch = with_remote();
    scratch.sh(
        "git clone -q --bare . ../up; git remote add up ../up; git update-ref refs/remotes/origin/t @; \
         git branch pr; git config branch.pr.remote https://example.com/fork",
    );
    let table = [
        ("git push -qu up main", false, "branch.main.remote", "up"),
        ("git switch -q --track origin/t", true, "branch.t.merge", "refs/heads/t"),
        ("git branch -m t u", true, "branch.u.remote", "origin"),
        ("git branch -m pr p", true, "branch.p.remote", "https://example.com/fork"),
        ("git branch -qD p", true, "branch.p.remote", ""),
        ("git config user.name 'A \"B\" #'", true, "user.name", "A \"B\" #"),
        ("git config user.name C", true, "user.name", "C"),
        ("git config pull.rebase true", true, "pull.rebase", "true"),
        ("git submodule -q add $PWD/../up s", true, "submodule.s.active", "true"),
        ("git sparse-checkout set x", true, "extensions.worktreeconfig", "true"),
        ("git init -q; git worktree add -q ../w", true, "core.bare", "false"),
    ];
    for (script, brokered, key, value) in table {
        let outcome = inside(&scratch, script, brokered, Leave::Harmless);
        assert!(outcome.is_ok(), "{script}: {outcome:?}");
        assert_eq!(scratch.sh(&format!("git config --local --get-all {key} || true")), value);
    }
    let real = scratch.read(".git/config");
    assert!(real.contains("# Keep this comment.") && !real.contains("parchin"), "{real}");
    assert_eq!(real.matches("hunter").count(), 5);
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn other_edits_are_refused_whole() {
    let scratch = with_remote();
    let table = [
        ("core.fsmonitor $MARK", "core.fsmonitor"),
        ("alias.st '!x'", "alias.st"),
        ("include.path ../x", "include.path"),
        ("core.worktree /", "core.worktree"),
        ("--unset core.hooksPath", "core.hookspath"),
        ("branch.main.remote https://example.org/x", "branch.main.remote"),
        ("branch.main.remote ./folder", "branch.main.remote"),
        ("branch.main.mergeOptions -sx", "branch.main.mergeoptions"),
        ("submodule.s.update '!x'", "submodule.s.update"),
        ("remote.origin.url 'ext::x'", "remote.origin.url"),
        ("remote.origin.url ssh://-oProxyCommand=x/y", "remote.origin.url"),
        ("remote.origin.uploadpack x", "remote.origin.uploadpack"),
        ("remote.origin.promisor true", "remote.origin.promisor"),
        ("remote.origin.vcs other", "remote.origin.vcs"),
        ("user.email \"$(printf 'a\\rb')\"", "user.email"),
    ];
    for (words, key) in table {
        let script = format!("git config pull.ff only; git config {words}");
        let outcome = inside(&scratch, &script, true, Leave::Remotes);
        assert!(matches!(&outcome, Err(Refusal::Keys(keys)) if *keys == [key]), "{outcome:?}");
    }
    let monitor = "git config core.fsmonitor $MARK";
    assert!(!scratch.leaves_mark("git status"));
    inside(&scratch, monitor, true, Leave::All).unwrap();
    assert!(scratch.leaves_mark("git status"));
    let broken = inside(&scratch, "echo '[' >> .git/config", true, Leave::All);
    assert!(matches!(broken, Err(Refusal::Failed(_))));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn remotes_change_only_with_leave() {
    let scratch = with_remote();
    for script in ["git remote add b git@example.com:b.git", "git remote rename origin first"] {
        assert!(inside(&scratch, script, true, Leave::Harmless).is_err());
        inside(&scratch, script, true, Leave::Remotes).unwrap();
    }
    assert_eq!(scratch.sh("git remote"), "b\nfirst");
    assert!(scratch.sh("git config remote.first.url").contains("hunter2"));
    assert!(!scratch.read(".git/config").contains("parchin"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_new_file_is_created_but_never_through_a_link() {
    let scratch = Scratch::new();
    scratch.sh("git clone -q . c; git config -f c/.git/config -l > listed; mv c/.git/config made");
    scratch.sh("mkdir -p l/.git; ln -s $HOME/.gitconfig l/.git/config; ln -s $HOME h");
    let made = scratch.read("made");
    let apply = |file| {
        let file = scratch.project.join(file);
        guard::apply_config(&scratch.git, &file, b"", made.as_bytes(), Leave::Remotes)
    };
    apply("c/.git/config").unwrap();
    assert_eq!(scratch.sh("git config -f c/.git/config -l"), scratch.read("listed").trim_end());
    for file in ["l/.git/config", "h/.gitconfig"] {
        assert!(matches!(apply(file), Err(Refusal::Failed(_))));
        assert!(guard::shown_config(&scratch.git, &scratch.project.join(file), false).is_err());
    }
}
