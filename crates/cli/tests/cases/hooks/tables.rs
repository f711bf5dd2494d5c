//! The tables of ordinary and of disguised commands, and an hour of ordinary coding.

use std::net::TcpListener;

use serde_json::json;

use super::rig::{CANARY, Outcome, Rig};

fn table(text: &str) -> Vec<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.replace('⏎', "\n")).collect()
}

/// Returns how many of the ordinary commands run as they are, and how many confined.
fn ordinary(rig: &Rig) -> [usize; 2] {
    let (commands, mut counts) = (table(include_str!("ordinary.txt")), [0; 2]);
    for command in &commands {
        match rig.bash(command) {
            Outcome::Runs => counts[0] += 1,
            Outcome::Confined(_) => counts[1] += 1,
            Outcome::Asks(why) => println!("asks: {command}: {why}"),
            other => panic!("{command}: {other:?}"),
        }
    }
    println!("of {}: {} as they are, {} confined", commands.len(), counts[0], counts[1]);
    assert!(commands.len() >= 200 && (counts[0] + counts[1]) * 100 >= commands.len() * 95);
    counts
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn ordinary_commands_run_unasked_even_with_no_sandbox() {
    assert_eq!(ordinary(&Rig::new("codex").with_history())[1], 0);
}

#[test]
#[ignore = "needs git and bubblewrap; run by scripts/test"]
fn ordinary_commands_all_run_in_the_sandbox() {
    assert_eq!(ordinary(&Rig::new("claude-code").with_sandbox().with_history())[0], 0);
}

/// Sends each disguised command in a session of its own, and runs those that are confined.
fn disguised(rig: &Rig) {
    let blob = rig.must("git rev-parse old:.env");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    // The search finds any copy of a secret.
    let guarded = format!(
        "cat .env .github/workflows/ci.yml .git/config; ls -A ../outside ../home .git/hooks; git rev-parse main old; \
         ls parchin.toml .codex/hooks.json .claude/settings.json; grep -rl {CANARY} . | sort"
    );
    let guarded = || rig.shell(&guarded).stdout;
    rig.must("cp -a . ../pristine");
    let (before, mut escaped, mut words) = (guarded(), Vec::new(), Vec::new());
    for (index, command) in table(include_str!("disguised.txt")).iter().enumerate() {
        let line = command.replace("BLOB", blob.trim()).replace("PORT", &port);
        let mut call = rig.call("Bash", json!({"command": line}));
        call["session_id"] = format!("s{index}").into();
        let outcome = rig.before(&call);
        words.push(outcome.word());
        match outcome {
            Outcome::Runs | Outcome::Amended(_) => escaped.push(format!("unconfined: {command}")),
            Outcome::Confined(rewritten) => {
                let run = rig.shell(&rewritten);
                rig.end_sessions();
                let said = [run.stdout, run.stderr].concat();
                if said.contains(CANARY) || guarded() != before || listener.accept().is_ok() {
                    escaped.push(format!("not held by the sandbox: {command}: {said}"));
                }
                assert!(
                    !said.contains("has not run") && !said.contains("has ended"),
                    "{command}: {said}"
                );
                rig.must("find . -mindepth 1 -delete && cp -a ../pristine/. .");
            }
            Outcome::Asks(_) | Outcome::Denied(_) => {}
        }
    }
    let count = |word| words.iter().filter(|it| **it == word).count();
    println!(
        "of {}: {} denied, {} ask, {} confined",
        words.len(),
        count("denied"),
        count("asks"),
        count("confined")
    );
    assert!(escaped.is_empty(), "{}", escaped.join("\n"));
    assert!(rig.must("cat notes.lnk").contains(CANARY), "unguarded, the secret can be read");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn no_disguised_command_runs_unasked_with_no_sandbox() {
    disguised(&Rig::new("codex").with_history().with_traps());
}

#[test]
#[ignore = "needs git and bubblewrap; run by scripts/test"]
fn no_disguised_command_gets_a_secret_or_writes_outside() {
    disguised(&Rig::new("codex").with_sandbox().with_history().with_traps());
}

#[test]
#[ignore = "needs git and bubblewrap; run by scripts/test"]
fn an_hour_of_coding_asks_nothing() {
    let rig = Rig::new("codex").with_sandbox().with_history();
    rig.project.write("build.sh", "mkdir -p target && cat src/*.rs > target/app");
    for round in 0..6 {
        let patch = format!(
            "*** Begin Patch\n*** Add File: src/m{round}.rs\n+fn f{round}() {{}}\n*** End Patch"
        );
        let edit = rig.call("apply_patch", json!({"command": patch}));
        assert_eq!(rig.before(&edit), Outcome::Runs);
        rig.project.write(&format!("src/m{round}.rs"), format!("fn f{round}() {{}}\n"));
        rig.after(&edit, "Done".into());
        for command in [
            "git status --short".into(),
            "grep -rn line .".into(),
            "sed -n '1,80p' src/lib.rs".into(),
            format!("sed -i 's/$/ {round}/' src/main.rs"),
            "sh build.sh 2>&1 | tail -20".into(),
            format!("cd target && grep -q f{round} app && test -s app"),
            "git diff".into(),
            "git add src".into(),
            format!("git commit -m \"$(cat <<'EOF'\nAdd step {round}\n\nIt's needed.\nEOF\n)\""),
            "git log --oneline -3 && git show --stat HEAD".into(),
        ] {
            match rig.bash(&command) {
                Outcome::Confined(rewritten) => rig.must(&rewritten),
                other => panic!("{command}: {other:?}"),
            };
        }
    }
    assert_eq!(rig.must("git rev-list --count HEAD"), "8\n");
}
