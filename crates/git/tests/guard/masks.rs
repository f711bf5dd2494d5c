//! git inside a real sandbox sees no change in a masked file, and never records its stand-in.

use std::fs;
use std::process::Output;

use parchin_git::{Repository, guard};

use crate::{Scratch, succeeded};

const ODD: &str = "a \"b\"/[k]*.env";

/// Runs `script` with the made settings, and with a stand-in over each of `masked`.
fn inside(scratch: &Scratch, masked: &[&str], script: &str) -> Output {
    let masked: Vec<_> = masked.iter().map(|name| scratch.project.join(name)).collect();
    let folder = scratch.root.join("inside");
    fs::create_dir_all(&folder).unwrap();
    let repository = Repository::find(&scratch.project);
    let files = guard::inside_settings(&scratch.git, repository.as_ref(), &masked, &folder);
    for (name, content) in files.unwrap() {
        fs::write(folder.join(name), content).unwrap();
    }
    let mut command = scratch.command("bwrap");
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--bind"]);
    command.args([&scratch.root, &scratch.root]).arg("--tmpfs").arg(scratch.root.join("home"));
    for (number, path) in masked.iter().enumerate() {
        let real = path.metadata().unwrap();
        let stand_in = scratch.root.join(format!("stand-in-{number}"));
        fs::write(&stand_in, "X".repeat(real.len() as usize)).unwrap();
        fs::File::open(&stand_in).unwrap().set_modified(real.modified().unwrap()).unwrap();
        command.arg("--ro-bind").args([&stand_in, path]);
    }
    command.env("GIT_CONFIG_GLOBAL", folder.join("config"));
    command.args(["sh", "-ec", script]).output().unwrap()
}

#[test]
#[ignore = "needs git and bwrap; run by scripts/test"]
fn a_tracked_masked_file_never_changes() {
    // A time in the future keeps the index racily clean, so that git reads the file each time.
    for time in ["2001-01-01", "2037-01-01"] {
        let scratch = Scratch::new();
        scratch.write(".env", "KEY=real\n");
        scratch.write(ODD, "KEY=odd\n");
        scratch.sh(&format!(
            "touch -d {time} .env a*/*; git add -A; git commit -qm env; git switch -qc side; \
             echo b > b; git add b; git commit -qm b; git switch -q main"
        ));
        let script = "grep -q XXX .env; git status --porcelain; git diff; echo two > a; \
            git stash -q; git stash pop -q; git commit -qam two; echo c > c; git add -A; \
            git commit -qm c; git rebase -q side; git add --renormalize .; git status --porcelain; \
            git reset -q --hard; git switch -q side; git merge -q main";
        assert_eq!(succeeded(script, &inside(&scratch, &[".env", ODD], script)), "");
        assert_eq!(scratch.sh("git log --format=%s"), "c\ntwo\nb\nenv\none");
        assert!(!scratch.sh("git cat-file --batch-all-objects --batch").contains("XXX"));
        assert_eq!(scratch.sh("git status --porcelain; cat .env"), "KEY=real");

        let plain = "GIT_CONFIG_GLOBAL=/dev/null git add --renormalize .; git show :.env";
        assert_eq!(succeeded(plain, &inside(&scratch, &[".env"], plain)), "XXXXXXXXX");
    }
}

#[test]
#[ignore = "needs git and bwrap; run by scripts/test"]
fn the_persons_uncommitted_change_stays_visible_outside() {
    let scratch = Scratch::new();
    scratch.sh("echo KEY=old > .env; git add -A; git commit -qm env; echo KEY=newer > .env");
    scratch.sh("touch -d 2001-01-01 .env");
    let script = "echo two > a; git commit -qam two; git show @:.env";
    assert_eq!(succeeded(script, &inside(&scratch, &[".env"], script)), "KEY=old");
    assert_eq!(scratch.sh("git status --porcelain"), " M .env");
}

#[test]
#[ignore = "needs git and bwrap; run by scripts/test"]
fn an_untracked_masked_file_is_never_added() {
    for start in ["true", "rm -rf .git"] {
        let scratch = Scratch::new();
        scratch.write("../home/.config/git/ignore", "*.swp");
        scratch.write(ODD, "KEY=odd\n");
        scratch.sh(&format!("{start}; echo KEY=real > .env; touch x.swp"));
        let script = "git init -q; : > .gitignore; git add -A; git ls-files; \
            git add -f .env && exit 1; echo '!.env' > .gitignore; git add -A && exit 1; \
            git init -q ../other; cd ../other; echo plain > .env; git add -A; git show :.env";
        let printed = succeeded(script, &inside(&scratch, &[".env", ODD], script));
        assert_eq!(printed, ".gitignore\na\nplain");
    }
}

#[test]
#[ignore = "needs git and bwrap; run by scripts/test"]
fn identity_and_aliases_stay_and_credentials_go() {
    let scratch = Scratch::new();
    scratch.sh("put() { git config --global \"$@\"; }; put alias.last 'log -1 --format=%ae'; \
         put commit.gpgSign true; put credential.helper '!echo hunter2'; put github.token hunter3; \
         put includeIf.gitdir:$PWD/.path work; git config -f ~/work user.email ada@work.example");
    let script = "git commit -q --allow-empty -m x; git last; git config safe.directory; \
        grep -r hunter ../inside || true";
    assert_eq!(succeeded(script, &inside(&scratch, &[], script)), "ada@work.example\n*");
}
