//! Repositories are found, and what git obeys in them is named.

use std::path::{Path, PathBuf};

use parchin_git::Repository;
use parchin_git::guard::{self, Treatment};

use crate::Scratch;

#[test]
fn a_path_is_treated_by_its_name() {
    let table = [
        (
            Treatment::Free,
            "src/main.rs src/hooks/useThing.ts config/app.yml .gitignore .git/index .git/config.lock \
             .git/objects/ab/cd .git/refs/heads/main .git/hooks/pre-commit.sample \
             .git/refs/remotes/origin/main .git/modules/a/index .git/modules/a/refs/heads/x",
        ),
        (
            Treatment::Checked,
            "a/.git a/HEAD a/config a/objects a/hooks/pre-commit .git/hooks .git/HEAD \
             .git/worktrees/w/commondir .git/rebase-merge/git-rebase-todo .git/sequencer/opts \
             .git/refs/heads/config .git/modules/a/refs/heads/config .git/modules/libs/hooks/HEAD",
        ),
        (
            Treatment::Config,
            ".git/config .GIT/Config n/.git/config.worktree .git/modules/a/b/config \
             .git/worktrees/w/config.worktree .git/worktrees/w/modules/a/config",
        ),
        (
            Treatment::Closed,
            ".git/hooks/pre-commit .git/hooks/lib/x.sh .git/commondir .git/remotes/origin \
             .git/branches/origin .git/objects/info/alternates .git/modules/a/commondir \
             .git/modules/a/modules/b/hooks/post-checkout",
        ),
    ];
    for (treatment, paths) in table {
        for path in paths.split(' ') {
            assert_eq!(guard::treatment(&Path::new("/p").join(path)), treatment, "{path}");
        }
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn only_a_real_repository_is_found() {
    let scratch = Scratch::new();
    scratch.sh("mkdir -p e/.git f p; echo 'gitdir: nowhere' > f/.git; mkfifo p/.git");
    for folder in ["e", "f", "p"] {
        assert_eq!(Repository::find(&scratch.project.join(folder)), Some(scratch.repository()));
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn work_trees_are_checked_in_both_directions() {
    let scratch = Scratch::new();
    scratch.sh(
        "git worktree add -q ../w; git clone -q . ../lib; git submodule -q add ../lib sub; \
         mkdir ../planted; cp ../w/.git ../planted; \
         cp -r .git/worktrees/w .git/worktrees/x; echo $PWD/../lib/.git > .git/worktrees/x/gitdir",
    );
    let find = |folder| Repository::find(&scratch.root.join(folder)).unwrap();
    let linked = ["project", "w", "project/sub", "planted"].map(|folder| find(folder).is_linked());
    assert_eq!(linked, [false, true, true, false]);
    assert_eq!(find("project").other_work_trees(), [scratch.root.join("w")]);
    assert_eq!(find("w").other_work_trees(), [scratch.root.join("project")]);
    assert!(find("planted").other_work_trees().is_empty());
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn hooks_and_includes_are_listed_wherever_they_are() {
    let scratch = Scratch::new();
    scratch.sh(
        "git worktree add -q ../w; git clone -q . ../lib; git submodule -q add ../lib libs/a; \
         mkdir -p .husky/_ scripts; cp $MARK scripts/real; ln -s real scripts/link; \
         ln -s ../../scripts/link .git/hooks/pre-push; rm -rf .git/branches .git/modules/libs/a/branches; \
         git config includeIf.onbranch:other.path ../first; git config -f first include.path second; \
         git config -f second core.hooksPath .husky/_; git config include.path ../absent",
    );
    let in_project = |paths: Vec<PathBuf>| {
        let below = paths.iter().filter_map(|path| path.strip_prefix(&scratch.project).ok());
        below.map(|path| path.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let repository = scratch.repository();
    assert_eq!(
        in_project(guard::obeyed(&scratch.git, &repository)),
        ".git/hooks .git/modules/libs/a/hooks .husky first scripts/real second"
    );
    assert_eq!(
        in_project(guard::closed(&scratch.git, &repository)),
        ".git/hooks/pre-push absent scripts/link"
    );
    assert_eq!(in_project(guard::configs(&repository)), ".git/config .git/modules/libs/a/config");
}
