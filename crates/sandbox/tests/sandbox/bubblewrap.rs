//! What is particular to bubblewrap: the host's own toolchains, our own filter, and who starts it.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use parchin_sandbox::Spec;

use crate::rig::{Rig, host, run};

const OTHER_USER: u32 = 54321;

/// Root has control groups and needs mapped mounts; an ordinary user has neither.
#[test]
#[ignore = "needs root, bubblewrap and busybox-static; run by scripts/test"]
fn the_table_holds_for_an_ordinary_user() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("tests");
    host(Command::new("install").arg(std::env::current_exe().unwrap()).arg(&copy));
    chown(folder.path(), Some(OTHER_USER), Some(OTHER_USER)).unwrap();
    let mut tests = Command::new(copy);
    tests
        .args(["--ignored", "table::bubblewrap::", "oversight::"])
        .uid(OTHER_USER)
        .gid(OTHER_USER)
        .current_dir(&folder);
    let report = host(
        tests
            .env("HOME", folder.path())
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env_remove("TMPDIR"),
    );
    assert!(report.contains("the_memory_limit_is_named ... ok"), "{report}");
}

#[test]
#[ignore = "needs root and bubblewrap; run by scripts/test"]
fn root_works_in_another_users_workspace_as_that_user() {
    let rig = Rig::bubblewrap();
    chown(&rig.workspace, Some(OTHER_USER), Some(OTHER_USER)).unwrap();
    assert_eq!(rig.sh("echo >new; id -u").succeeded(), format!("{OTHER_USER}\n"));
    assert_eq!(rig.workspace.join("new").metadata().unwrap().uid(), OTHER_USER);
}

#[test]
#[ignore = "needs root and bubblewrap; run by scripts/test"]
fn no_set_user_id_file_can_be_made_for_root() {
    let rig = Rig::bubblewrap();
    rig.sh("echo >file && chmod 755 file").succeeded();
    rig.sh("chmod u+s file").failed("not permitted");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn no_namespace_can_be_made_and_no_descriptor_is_inherited() {
    let rig = Rig::bubblewrap();
    rig.sh("unshare --user true").failed("not permitted");
    assert_eq!(rig.sh("ls /proc/$$/fd").succeeded(), "0\n1\n2\n");
}

#[test]
#[ignore = "needs bubblewrap, and Python with pytest; run by scripts/test"]
fn cargo_test_and_pytest_work_with_the_users_toolchains() {
    let rig = Rig::bubblewrap();
    rig.write("Cargo.toml", "[package]\nname = 'inner'\nedition = '2021'\n");
    rig.write("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2); }");
    rig.write("test_inner.py", "import multiprocessing, ssl\ndef test_lock():\n    assert multiprocessing.Lock().acquire()\n");
    let mut spec = rig.spec("cargo test --offline --lib && python3 -m pytest -q");
    spec.add_toolchains();
    assert_eq!(run(spec).succeeded().matches("1 passed").count(), 2);
}

#[test]
#[ignore = "needs bubblewrap and git; run by scripts/test"]
fn a_linked_work_tree_sees_its_repository_and_a_forged_one_does_not() {
    let rig = Rig::bubblewrap();
    let git = "git init -q main && cd main && git -c user.name=t -c user.email=t@example.com commit -qm first --allow-empty \
               && git worktree add -qb linked \"$0\" && git worktree add -q ../other";
    host(
        Command::new("sh")
            .args(["-c", git])
            .arg(&rig.workspace)
            .current_dir(rig.path(""))
            .env("HOME", rig.path("")),
    );
    let log = || {
        run(Spec { command: ["git", "log", "--format=%s"].map(Into::into).into(), ..rig.spec("") })
    };
    assert_eq!(log().succeeded(), "first\n");
    fs::copy(rig.path("other/.git"), rig.workspace.join(".git")).unwrap();
    log().failed("not a git repository");
}
