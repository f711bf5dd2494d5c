//! What the sandbox has written is not obeyed by git outside.

use parchin_git::guard::{self, Leave, Treatment};

use crate::Scratch;

/// Leaves `main` checked out, with a branch `side` that conflicts with it and then adds a file.
const DIVERGED: &str = "git switch -qc side; echo side > a; git commit -qam side; \
    echo b > b; git add b; git commit -qm b; git switch -q main; echo main > a; git commit -qam main";
const MONITOR: &str = r#"printf '[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nfsmonitor = %s\n' "$MARK""#;

/// Sets a trap twice. `outside` springs the first. The second is disarmed at `written` beforehand.
fn trap(plant: &str, written: &str, outside: &str) -> Scratch {
    let armed = Scratch::new();
    armed.sh(plant);
    assert!(armed.leaves_mark(outside), "the trap does not work on plain git");

    let guarded = Scratch::new();
    guarded.sh(plant);
    let path = guarded.project.join(written);
    assert!(path.is_dir() || guard::treatment(&path) != Treatment::Free, "{written} is free");
    assert_ne!(guarded.disarm(written), [""; 0]);
    assert_eq!(guarded.disarm(written), [""; 0], "a second look finds more");
    assert!(!guarded.leaves_mark(outside), "the trap still works");
    guarded
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn settings_lose_only_their_offending_lines() {
    let plant = "git config pull.rebase true; git config core.fsmonitor $MARK";
    let scratch = trap(plant, ".git/config", "git status");
    assert_eq!(scratch.sh("git config pull.rebase"), "true");
    assert!(scratch.read(".git/config.quarantined").contains("fsmonitor"));

    let plant = "git config -f x core.fsmonitor $MARK; git config include.path ../x";
    trap(plant, ".git/config", "git status");
    let plant = "git config extensions.worktreeConfig true; git worktree add -q w; \
        git -C w config --worktree core.fsmonitor $MARK";
    trap(plant, ".git/worktrees/w/config.worktree", "git -C w status");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn hooks_are_set_aside() {
    let commit = "git commit --allow-empty -m x";
    let scratch = trap("cp $MARK .git/hooks/pre-commit", ".git/hooks/pre-commit", commit);
    assert_eq!(scratch.read(".git/hooks/pre-commit.quarantined"), scratch.read("../mark"));
    let plant = "mkdir h; cp $MARK h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks";
    trap(plant, ".git/hooks", commit);
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_common_dir_cannot_be_redirected() {
    let copy =
        "mkdir x; cp -r .git/objects .git/refs x; git config -f x/config core.fsmonitor $MARK";
    trap(&format!("{copy}; echo ../x > .git/commondir"), ".git/commondir", "git status");
    let plant = format!("{copy}; git worktree add -q w; echo $PWD/x > .git/worktrees/w/commondir");
    trap(&plant, ".git/worktrees/w/commondir", "git -C w status");
    let plant = format!("{copy}; mkdir y; cp .git/HEAD y; echo ../x > y/commondir");
    trap(&plant, "y/commondir", "git -C y --work-tree=. status");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn nested_repositories_and_submodules_are_disarmed() {
    let nested = "git init -q d/n; git -C d/n commit -q --allow-empty -m n; git add d 2>&1; \
        git -C d/n config core.fsmonitor $MARK";
    trap(nested, "d/n/.git/config", "git status");
    trap(nested, "d", "git status");
    trap(&format!("{nested}; chmod 500 d/n/.git; chmod 100 d"), "d", "git status");

    let module = "git clone -q . ../lib; git submodule -q add ../lib libs/hooks; \
        git -C libs/hooks config core.fsmonitor $MARK";
    let scratch = trap(module, ".git/modules/libs/hooks/config", "git status");
    assert_eq!(scratch.sh("git -C libs/hooks ls-files"), "a");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_git_file_may_lead_only_to_a_guarded_folder() {
    let plant = "git init -q --separate-git-dir store n; git -C n config core.fsmonitor $MARK";
    trap(plant, "n/.git", "git -C n status");
    let elsewhere = "git init -q ../e; git -C ../e config core.fsmonitor $MARK; mkdir n";
    trap(
        &format!("{elsewhere}; echo 'gitdir: ../../e/.git' > n/.git"),
        "n/.git",
        "git -C n status",
    );
    trap(&format!("{elsewhere}; ln -s ../../e/.git n/.git"), "n/.git", "git -C n status");
    let plant = format!("{elsewhere}; ln -s ../e l; echo 'gitdir: ../l/.git' > n/.git");
    trap(&plant, "n/.git", "git -C n status");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn an_embedded_repository_is_found_whichever_part_comes_last() {
    let plant =
        format!("mkdir -p d/objects d/refs; cp .git/HEAD .git/index d; {MONITOR} > d/config");
    for last in ["d/HEAD", "d/objects", "d/refs", "d/config", "d"] {
        trap(&plant, last, "cd d; git status");
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_broken_head_falls_back_to_nothing_harmful() {
    let plant = format!(
        "git config alias.mine status; mkdir objects refs; cp .git/HEAD .git/index .; \
         {MONITOR} > config; echo broken > .git/HEAD"
    );
    let scratch = trap(&plant, "HEAD", "git status");
    assert!(scratch.read(".git/config").contains("mine"), "the person's own settings stay");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_stopped_rebase_runs_nothing_outside() {
    let finish = "git add a; git rebase --continue";
    let plant = format!("{DIVERGED}; git rebase --exec $MARK main side || true");
    let todo = ".git/rebase-merge/git-rebase-todo";
    let scratch = trap(&plant, todo, finish);
    assert_eq!(scratch.sh("git log --format=%s"), "b\nside\nmain\none");

    let running = Scratch::new();
    running.sh(&plant);
    let path = running.project.join(todo);
    assert!(
        guard::disarm(&running.git, &path, &running.project, Leave::Harmless, false).is_empty()
    );
    assert!(running.leaves_mark(finish));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_strategy_cannot_name_a_program() {
    let program = format!("{DIVERGED}; mkdir git-merge-x; cp $MARK git-merge-x/y");
    let plant = format!("{program}; git rebase main side || echo x/y > .git/rebase-merge/strategy");
    trap(&plant, ".git/rebase-merge/strategy", "git add a; git rebase --continue");
    let plant = format!(
        "{program}; git cherry-pick main..side || git config -f .git/sequencer/opts options.strategy x/y"
    );
    trap(&plant, ".git/sequencer/opts", "git add a; git cherry-pick --continue");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn an_old_style_remote_is_set_aside() {
    let plant = "mkdir -p .git/remotes; echo \"URL: ext::$MARK\" > .git/remotes/origin";
    trap(plant, ".git/remotes/origin", "git -c protocol.ext.allow=always fetch origin");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn alternates_are_set_aside() {
    let scratch = Scratch::new();
    let id = scratch.sh("git init -q ../e; echo private | git -C ../e hash-object -w --stdin");
    scratch.sh("echo $PWD/../e/.git/objects > .git/objects/info/alternates");
    assert_eq!(scratch.sh(&format!("git cat-file -p {id}")), "private");
    assert_eq!(scratch.disarm(".git/objects/info/alternates").len(), 1);
    assert!(!scratch.attempt(&format!("git cat-file -p {id}")).status.success());
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn git_outside_does_not_write_through_a_link() {
    let scratch = Scratch::new();
    scratch.sh("ln -sf $HOME/.profile .git/COMMIT_EDITMSG; git commit -q --allow-empty -m first");
    assert_eq!(scratch.read("../home/.profile"), "first\n");
    assert_eq!(scratch.disarm(".git/COMMIT_EDITMSG").len(), 1);
    scratch.sh("git commit -q --allow-empty -m second");
    assert_eq!(scratch.read("../home/.profile"), "first\n");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_locked_folder_hides_nothing() {
    let scratch = Scratch::new();
    scratch.sh("git init -q d/n; git -C d/n config core.fsmonitor $MARK");
    assert!(scratch.leaves_mark("git -C d/n status"));
    scratch.sh("chmod 0 d/n/.git d");
    assert_eq!(scratch.disarm("d/n/.git/config").len(), 1);
    assert!(!scratch.leaves_mark("chmod 700 d d/n/.git; git -C d/n status"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_hard_link_is_no_way_back_in() {
    let scratch = Scratch::new();
    scratch.sh("git init -q n; ln n/.git/config other");
    assert_eq!(scratch.disarm("n").len(), 1);
    assert!(!scratch.leaves_mark(&format!("{MONITOR} >> other; git -C n status")));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn pipes_huge_files_and_links_out_do_no_harm() {
    let scratch = Scratch::new();
    scratch.sh("git init -q p; rm p/.git/config; mkfifo p/.git/config; git init -q h");
    scratch.write("h/.git/config", &"# long\n".repeat(1_000_000));
    scratch.sh("git init -q ../e; cp $MARK ../e/.git/hooks/pre-commit; ln -s ../e out");
    assert_eq!(scratch.disarm("p").len(), 1);
    assert_eq!(scratch.disarm("h").len(), 1);
    for path in ["out", "out/.git", "out/.git/hooks/pre-commit", "missing/.git/config"] {
        assert_eq!(scratch.disarm(path), [""; 0]);
    }
    assert!(scratch.root.join("e/.git/hooks/pre-commit").exists());
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn what_git_itself_writes_is_left_alone() {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "{DIVERGED}; git branch config; git branch hooks/pre-commit; git gc -q; \
         git clone -q . clone; git init -q --bare bare; git worktree add -q w side; \
         git -C w sparse-checkout set x; git clone -q . ../lib; git submodule -q add ../lib libs/a; \
         git commit -qm lib; git worktree add -q v; git -C v submodule -q update --init; \
         git -C w rebase -s ort -X patience main || true; \
         git -C clone cherry-pick -X patience main..origin/side || true; \
         git format-patch -q -1 side~; git -C v am -p1 --whitespace=fix ../0001* || true; \
         mkdir -p app/hooks cache; echo '[core] pager = x' > app/config; touch app/HEAD cache/.git; \
         cp $MARK app/hooks/pre-commit; ln -s a link"
    ));
    assert_eq!(scratch.disarm(""), [""; 0]);
    for file in scratch.sh("find . -type f").lines().map(|file| &file[2..]) {
        let treatment = guard::treatment(&scratch.project.join(file));
        assert_ne!(treatment, Treatment::Closed, "{file}");
        assert_eq!(scratch.disarm(file), [""; 0]);
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_bare_common_dir_outside_the_project_keeps_the_persons_files() {
    let scratch = Scratch::new();
    scratch.sh(
        "git clone -q --bare . ../b; cp $MARK ../b/hooks/pre-push; git -C ../b worktree add -q ../w; \
         git -C ../w worktree add -q inner; cp $MARK ../b/hooks/pre-commit",
    );
    let disarm = |path| {
        let project = scratch.root.join("w");
        guard::disarm(&scratch.git, &scratch.root.join(path), &project, Leave::Harmless, true).len()
    };
    assert_eq!(["b/HEAD", "b/worktrees/inner", "w/inner/.git"].map(disarm), [0; 3]);
    assert_eq!(disarm("b/hooks/pre-commit"), 1);
    assert!(scratch.root.join("b/hooks/pre-push").exists());
}
