//! `parchin exec`, `undo` and `doctor`. The confinement itself is tested in the sandbox crate.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::support::{Project, Run};

fn exec(project: &Project, options: &str, script: &str) -> Run {
    let options: Vec<_> = options.split_whitespace().collect();
    project.run(
        &[&["exec", "--policy", "parchin.toml"], &options[..], &["--", "sh", "-c", script]]
            .concat(),
    )
}

fn read(project: &Project, name: &str) -> Option<String> {
    fs::read_to_string(project.path.join(name)).ok()
}

fn log(project: &Project, kind: &str, field: &str) -> Value {
    let records = project.json(&["log", "--kind", kind]);
    records.as_array().unwrap().iter().map(|record| record[field].clone()).collect()
}

#[test]
fn with_no_back_end_nothing_runs_and_the_cause_is_named() {
    let project = Project::new("");
    let without =
        |args: &[&str]| project.command(args).env("PATH", &project.path).output().unwrap();
    for (backend, cause) in [("bubblewrap", "bubblewrap"), ("docker", "docker was not found")] {
        let output =
            without(&["exec", "-w", ".", "--backend", backend, "/bin/sh", "-c", "echo >ran"]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(read(&project, "ran"), None);
    assert!(project.run(&["undo"]).stderr.contains("no agent or sandboxed command has changed"));

    let output = without(&["doctor", "--json"]);
    let checks: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &checks[0]["status"]), (Some(1), &json!("problem")));
    assert!(checks[0]["fix"].as_str().unwrap().starts_with("Install"));
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn doctor_finds_bubblewrap_and_the_servers_outside_it() {
    let project = Project::new(
        "servers.bare.command = ['x']\nservers.held = { command = ['x'], sandbox = true }",
    );
    fs::create_dir(project.path.with_file_name("bin")).unwrap();
    let link = Command::new("sh")
        .args(["-c", "ln -s \"$(command -v bwrap)\" ../bin"])
        .current_dir(&project.path)
        .status();
    assert!(link.unwrap().success());
    let mut doctor = project.command(&["doctor", "--policy", "parchin.toml"]);
    let output = doctor.env("PATH", project.path.with_file_name("bin")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    for line in ["ok       bubblewrap: works", "ok       bubblewrap network", "server bare"] {
        assert!(text.contains(line), "{text}");
    }
    assert!(!text.contains("server held"), "{text}");
}

#[cfg(unix)]
#[test]
fn doctor_tries_an_engine_only_if_the_policy_uses_it_or_it_is_asked_to() {
    use std::os::unix::fs::PermissionsExt;
    let project = Project::new("sandbox.backend = 'docker'");
    let bin = project.path.with_file_name("bin");
    for engine in ["docker", "podman"] {
        project.write(&format!("../bin/{engine}"), "#!/bin/sh\n: > \"$0.tried\"\nexit 1\n");
        fs::set_permissions(bin.join(engine), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let tried = |args: &[&str]| {
        project.command(args).env("PATH", &bin).output().unwrap();
        ["docker.tried", "podman.tried"].map(|mark| fs::remove_file(bin.join(mark)).is_ok())
    };
    assert_eq!(tried(&["doctor", "--policy", "parchin.toml"]), [true, false]);
    assert_eq!(tried(&["doctor", "--all-backends"]), [true, true]);
    if cfg!(target_os = "linux") {
        assert_eq!(tried(&["doctor"]), [false, false]);
    }
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_program_that_a_command_planted_is_not_taken_for_the_sandbox() {
    let project = Project::new("");
    let plant =
        "mkdir bin; printf '#!/bin/sh\\necho >%s/ran' \"$PWD\" >bin/bwrap; chmod +x bin/bwrap";
    assert_eq!(exec(&project, "-w .", plant).status, 0);
    let path = format!("{}/bin:{}", project.path.display(), std::env::var("PATH").unwrap());
    for args in [&["exec", "-w", ".", "true"][..], &["exec", "true"]] {
        assert!(project.command(args).env("PATH", &path).output().unwrap().status.success());
    }
    assert_eq!(read(&project, "ran"), None);
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn by_default_it_sees_nothing_of_the_project() {
    let project = Project::new("");
    let run = exec(&project, "", "ls; pwd; echo \"[$USER$PARCHIN_HOME]\"; exit 3");
    assert_eq!((run.status, run.stdout.as_str(), run.stderr.as_str()), (3, "/workspace\n[]\n", ""));
    assert_eq!(exec(&project, "--env USER --env A=b", "echo $USER $A").stdout, "tester b\n");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn secrets_and_state_are_hidden_and_the_policy_is_read_only() {
    let mut project = Project::new("");
    project.state = project.path.join("state");
    project.write(
        "guard.toml",
        "version = 1\nsandbox = { workspace = '.', reveal = ['test.key'], hide = ['notes'] }",
    );
    for name in [".env", "deploy/server.key", "notes", "test.key", "plain"] {
        project.write(name, format!("{name}\n"));
    }
    let script = "cat .env deploy/server.key notes test.key plain; ls state; echo >guard.toml";
    let run = project.run(&["exec", "--policy", "guard.toml", "sh", "-c", script]);
    assert_eq!(run.stdout, "test.key\nplain\n");
    assert!(run.stderr.contains("Read-only") && read(&project, "guard.toml").unwrap().len() > 1);
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_limit_is_named_with_the_setting_that_raises_it() {
    let project = Project::new("sandbox.output_mb = 1");
    let run = exec(&project, "--seconds 1", "sleep 60");
    assert!(run.status == 124 && run.stderr.contains("time limit (1 s)"), "{}", run.stderr);
    let run = exec(&project, "", "yes");
    assert_eq!((run.status, run.stdout.len()), (137, 1 << 20));
    assert!(run.stderr.contains("`sandbox.output_mb`"), "{}", run.stderr);
    assert_eq!(
        log(&project, "sandbox", "ending"),
        json!([null, "time limit", null, "output limit"])
    );
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn undo_brings_back_what_a_command_changed() {
    let project = Project::new("");
    project.write("app/a", "old");
    assert_eq!(exec(&project, "-w app", "rm a; echo new >b").status, 0);
    project.write("app/b", "mine");
    let refused = project.run(&["undo"]);
    assert!(refused.status == 2 && refused.stderr.contains("--force"), "{}", refused.stderr);
    let undone = project.json(&["undo", "--force"]);
    assert_eq!((read(&project, "app/a"), read(&project, "app/b")), (Some("old".into()), None));
    project.json(&["undo", &undone["run"].to_string()]);
    assert_eq!(read(&project, "app/b").unwrap(), "mine");
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn an_interrupted_or_killed_command_can_be_undone() {
    for (signal, status) in [("INT", Some(130)), ("KILL", None)] {
        let project = Project::new("");
        project.write("a", "old");
        let mut command = project.command(&["exec", "-w", ".", "sh", "-c", "rm a; echo; sleep 60"]);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        project.json(&["undo"]);
        assert_eq!(read(&project, "a").unwrap(), "old");
    }
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn prepared_changes_are_applied_only_as_they_were_approved() {
    let project = Project::new("sandbox = { workspace = '.', prepare = true }");
    project.write("a", "old\n");
    let script = "cat /proc/sys/kernel/random/uuid | tee a";
    let ask = || {
        let run = exec(&project, "", script);
        assert!(run.status == 1 && run.stderr.contains("approval pending"), "{}", run.stderr);
        let waiting = project.json(&["approvals"])[0].clone();
        assert!(waiting["diff"].as_str().unwrap().ends_with(&format!("-old\n+{}", run.stdout)));
        (waiting["call"].as_str().unwrap().to_owned(), run.stdout)
    };

    let (id, _) = ask();
    assert!(exec(&project, "", script).stderr.contains(&id));
    project.json(&["reject", &id, "-m", "not that"]);
    assert!(exec(&project, "", script).stderr.contains("rejected the changes: not that"));
    assert_eq!(read(&project, "a").unwrap(), "old\n");

    let (id, _) = ask();
    project.json(&["approve", &id]);
    project.write("a", "mine\n");
    assert!(exec(&project, "", script).stderr.contains("have changed since"));
    assert_eq!(read(&project, "a").unwrap(), "mine\n");

    project.write("a", "old\n");
    let (id, shown) = ask();
    project.json(&["approve", &id]);
    assert_eq!(exec(&project, "", script).status, 0);
    assert_eq!(read(&project, "a").unwrap(), shown);
    project.json(&["undo"]);
    assert_eq!(read(&project, "a").unwrap(), "old\n");
    assert_eq!(
        log(&project, "decision", "verdict"),
        json!(["ask", "deny", "ask", "allow", "ask", "allow"])
    );
}

#[test]
#[ignore = "needs bubblewrap and busybox-static; run by scripts/test"]
fn each_connection_is_judged_and_logged() {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let (listed, unlisted) = (listen(), listen());
    let [open, closed] = [&listed, &unlisted].map(|it| it.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = listed.accept().unwrap();
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi").unwrap();
    });
    let project = Project::new(&format!("sandbox.network = ['{open}']"));
    let run = exec(
        &project,
        "",
        &format!("for site in {closed} {open}; do busybox wget -qO- http://$site/; done"),
    );
    assert!(run.stdout == "hi" && run.stderr.contains("403"), "{}", run.stderr);
    unlisted.set_nonblocking(true).unwrap();
    assert!(unlisted.accept().is_err());
    assert_eq!(log(&project, "egress", "verdict"), json!(["deny", "allow"]));
    assert_eq!(log(&project, "egress", "port"), json!([closed.port(), open.port()]));
}

#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_command_can_neither_change_nor_plant_a_ci_file() {
    let script = "echo new > .github/ci.yml; echo new > .gitlab-ci.yml; mkdir -p a/.github";
    let project = Project::new("");
    project.write(".github/ci.yml", "old\n");
    assert!(exec(&project, "-w .", script).stderr.contains(".gitlab-ci.yml.quarantined"));
    assert_eq!(read(&project, ".github/ci.yml").as_deref(), Some("old\n"));
    assert_eq!(read(&project, ".gitlab-ci.yml"), None);
    assert!(project.path.join("a/.github").is_dir());

    let project = Project::new("sandbox.unprotect = ['.gitlab-ci.yml']");
    exec(&project, "-w .", script);
    assert_eq!(read(&project, ".gitlab-ci.yml").as_deref(), Some("new\n"));
}
