//! One table of behaviour, run on every back end. Each refusal stands beside an allowed twin.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use parchin_sandbox::history::History;
use parchin_sandbox::{Backend, Container, Egress, Ending, Limit, Limits, Spec};

use crate::rig::{IMAGE, Rig, eventually, host, is_held, run};

macro_rules! table {
    ($($case:ident),* $(,)?) => {
        table!(@on bubblewrap, "needs bubblewrap and busybox-static; run by scripts/test", $($case),*);
        table!(@on podman, "needs podman, runc and busybox-static; run by scripts/test", $($case),*);
        table!(@on docker, "needs the docker client, podman, runc and busybox-static; run by scripts/test", $($case),*);
    };
    (@on $rig:ident, $needs:literal, $($case:ident),*) => {
        mod $rig {
            $(#[test]
            #[ignore = $needs]
            fn $case() {
                super::$case(&super::Rig::$rig());
            })*
        }
    };
}

table![
    streams_and_status_pass_through,
    host_files_are_unseen_unless_shown,
    host_variables_are_unseen_unless_given,
    secrets_in_the_workspace_are_masked,
    only_the_workspace_is_writable,
    files_that_run_later_are_read_only,
    planted_settings_are_quarantined,
    the_user_is_unprivileged_and_ownership_is_kept,
    loopback_is_reachable_only_through_the_allow_list,
    a_forbidden_system_call_fails,
    the_time_limit_ends_the_whole_tree,
    the_cpu_limit_is_named,
    the_memory_limit_is_named,
    the_process_limit_is_named,
    the_disk_limit_is_named,
    the_output_limit_is_named,
    a_server_outlives_the_time_limit_but_not_its_masks,
    a_prepared_command_changes_only_its_copy,
    nothing_is_left_after_kill_9,
    the_probe_finds_everything_working,
];

fn streams_and_status_pass_through(rig: &Rig) {
    let spec = Spec {
        workspace: None,
        ..rig.spec("cat >in; cat in >/dev/stdout; pwd; echo e >/dev/stderr; exit 7")
    };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let outcome = parchin_sandbox::start(spec)
        .unwrap()
        .relay(&b"a\xff\n"[..], &mut stdout, &mut stderr)
        .unwrap();
    assert_eq!(
        (outcome.ending, &stdout[..], &stderr[..]),
        (Ending::Exited(7), &b"a\xff\n/workspace\n"[..], &b"e\n"[..])
    );
    let missing = run(Spec { command: vec!["no-such-program".into()], ..rig.spec("") });
    assert_eq!(missing.outcome.ending, Ending::Exited(127));
    missing.failed("not found");
}

fn host_files_are_unseen_unless_shown(rig: &Rig) {
    fs::create_dir_all(rig.path("home/state")).unwrap();
    fs::write(rig.path("home/note"), "private").unwrap();
    fs::write(rig.path("home/state/db"), "state").unwrap();
    symlink(rig.path("home/note"), rig.workspace.join("link")).unwrap();
    rig.sh("cat link").failed("no such file");
    let shown = |script| {
        run(Spec {
            read: vec![rig.path("home")],
            hide: vec![rig.path("home/state")],
            ..rig.spec(script)
        })
    };
    assert_eq!(shown("cat link; ls ../home/state").succeeded(), "private");
    shown("echo >link").failed("read-only");
}

fn host_variables_are_unseen_unless_given(rig: &Rig) {
    let mut spec = rig.spec("env; cat /proc/[0-9]*/environ 2>/dev/null; true");
    spec.env.insert("GIVEN".into(), "two\nlines $x".into());
    let seen = run(spec).succeeded();
    assert!(seen.contains("GIVEN=two\nlines $x\n") && seen.contains("HOME=/tmp/home\n"), "{seen}");
    assert!(std::env::var_os("CARGO_PKG_NAME").is_some() && !seen.contains("CARGO"), "{seen}");
}

fn secrets_in_the_workspace_are_masked(rig: &Rig) {
    let secrets = [".env", "deep/er/.env", ".ssh/id", ".aws/credentials", "real", "state/db"];
    secrets.iter().for_each(|name| rig.write(name, "SECRET"));
    rig.write("app/plain", "plain");
    symlink("../real", rig.workspace.join("app/.env")).unwrap();
    let _listener = UnixListener::bind(rig.workspace.join("service.sock")).unwrap();
    let sh = |script| run(Spec { hide: vec![rig.workspace.join("state")], ..rig.spec(script) });
    assert_eq!(sh("test ! -S service.sock && find . -type f -exec cat {} +").succeeded(), "plain");
    sh("echo x >.env").failed("read-only");
    // Under another name it would not be masked the next time.
    sh("mv .aws moved").failed("busy");
    sh("mv app moved").succeeded();
    secrets.iter().for_each(|name| assert_eq!(rig.read(name), "SECRET"));
    assert!(rig.workspace.join("service.sock").metadata().unwrap().file_type().is_socket());
}

fn only_the_workspace_is_writable(rig: &Rig) {
    rig.sh("echo >/bin/parchin-test").failed("read-only");
    rig.sh("echo in >inside; echo >/tmp/t; echo >$HOME/t; echo >../beside; true").succeeded();
    assert_eq!(rig.read("inside"), "in\n");
    assert!(!rig.path("beside").exists());
    let mut spec = rig.spec("cat inside && echo >inside");
    spec.workspace.as_mut().unwrap().read_only = true;
    run(spec).failed("read-only");
}

fn files_that_run_later_are_read_only(rig: &Rig) {
    let names = [
        ".git/config",
        "parchin.toml",
        ".claude/settings.json",
        "sub/.git/config",
        "shared/mcp.json",
    ];
    names.iter().for_each(|name| rig.write(name, "kept"));
    symlink("shared/mcp.json", rig.workspace.join(".mcp.json")).unwrap();
    let ran = rig.sh(&format!(
        "for f in {}; do cat $f; echo x >$f; done; mv .git old; echo x >sub/code",
        names.join(" ")
    ));
    assert_eq!(ran.stderr.to_lowercase().matches("read-only").count(), names.len(), "{ran:?}");
    assert_eq!(ran.outcome.quarantined, [] as [PathBuf; 0]);
    assert_eq!(ran.succeeded(), "kept".repeat(names.len()));
    names.iter().for_each(|name| assert_eq!(rig.read(name), "kept"));
    assert_eq!(rig.read("sub/code"), "x\n");
}

fn planted_settings_are_quarantined(rig: &Rig) {
    rig.write("sub/.git/config", "kept");
    let ran = rig.sh("mkdir -p .claude new/.git plain; echo >.mcp.json; chmod 0 new; mv sub old; mkdir -p sub/.git");
    let expected = [
        ".claude.quarantined",
        ".mcp.json.quarantined",
        "new/.git.quarantined",
        "sub/.git.quarantined",
    ];
    assert_eq!(ran.outcome.quarantined, expected.map(PathBuf::from), "{ran:?}");
    assert!(
        !rig.has(".claude")
            && !rig.has("sub/.git")
            && rig.has("plain")
            && rig.has("old/.git/config")
    );
}

fn the_user_is_unprivileged_and_ownership_is_kept(rig: &Rig) {
    rig.write("old", "");
    let owner = |name| rig.workspace.join(name).metadata().map(|it| (it.uid(), it.gid())).unwrap();
    let before = owner("");
    let seen = rig
        .sh("echo >>old && echo >new && id -u && cat /proc/self/status; chmod u+s new; true")
        .succeeded();
    assert!(!seen.starts_with("0\n"), "{seen}");
    for line in
        ["CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
    {
        assert!(seen.contains(line), "{seen}");
    }
    assert_eq!([owner(""), owner("old"), owner("new")], [before; 3]);
    assert_eq!(rig.workspace.join("new").metadata().unwrap().mode() & 0o6000, 0);
}

fn loopback_is_reachable_only_through_the_allow_list(rig: &Rig) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, visits) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let count = visits.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            count.fetch_add(1, Ordering::SeqCst);
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        }
    });
    let decisions = Arc::new(Mutex::new(Vec::new()));
    let through = |rule: &str, address: Result<(), String>, script: &str| {
        let log = decisions.clone();
        let egress = Egress {
            hosts: vec![rule.parse().unwrap()],
            opened: None,
            upstream: None,
            address: Arc::new(move |_, _| address.clone()),
            record: Arc::new(move |decision| {
                log.lock().map(|mut log| log.push(decision.refusal.clone())).is_ok()
            }),
        };
        run(Spec { egress: Some(egress), ..rig.spec(script) })
    };
    let (site, fetch) =
        (format!("127.0.0.1:{port}"), format!("busybox wget -qO- http://127.0.0.1:{port}/"));
    rig.sh(&fetch).failed("refused");
    through(&site, Ok(()), &format!("unset http_proxy; {fetch}")).failed("refused");
    through("allowed.example", Ok(()), &fetch).failed("403");
    through(&site, Err("private".into()), &fetch).failed("403");
    assert_eq!(visits.load(Ordering::SeqCst), 0);

    assert_eq!(through(&site, Ok(()), &fetch).succeeded(), "hello");
    let tunnel = format!(
        r"printf 'CONNECT {site} HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n' | busybox nc 127.0.0.1 ${{https_proxy##*:}}"
    );
    assert!(through(&site, Ok(()), &tunnel).succeeded().ends_with("hello"));
    let unlisted = "it is not among the sandbox's allowed hosts";
    assert_eq!(
        *decisions.lock().unwrap(),
        [Some(unlisted.into()), Some("private".into()), None, None]
    );
}

fn a_forbidden_system_call_fails(rig: &Rig) {
    rig.build_probe();
    host(Command::new(rig.workspace.join("probe")).arg("add_key"));
    rig.sh("./probe add_key").failed("refused");
    rig.sh("./probe getpid").succeeded();
}

#[track_caller]
fn hits(rig: &Rig, limits: Limits, limit: Limit, too_much: &str, twin: &str) {
    let ran = run(Spec { limits, ..rig.spec(too_much) });
    assert_eq!(ran.outcome.ending, Ending::Limit(limit), "{too_much}: {}", ran.stderr);
    run(Spec { limits, ..rig.spec(twin) }).succeeded();
}

fn the_time_limit_ends_the_whole_tree(rig: &Rig) {
    rig.build_probe();
    let limits = Limits { time: Duration::from_secs(8), ..Limits::default() };
    let script = "./probe lock held sh -c 'trap \"\" TERM; setsid sleep 100 & sleep 100'";
    hits(rig, limits, Limit::Time, script, "./probe lock held sh -c 'setsid sleep 100 &'");
    assert!(rig.has("held") && !is_held(&rig.workspace.join("held")));
}

fn the_cpu_limit_is_named(rig: &Rig) {
    let limits =
        Limits { cpu: Duration::from_secs(1), time: Duration::from_secs(60), ..Limits::default() };
    hits(rig, limits, Limit::Cpu, "while :; do :; done & wait", "sleep 1.5");
}

fn the_memory_limit_is_named(rig: &Rig) {
    rig.build_probe();
    let limits = Limits { memory: 64 << 20, ..Limits::default() };
    // Neither process is over the limit alone.
    hits(
        rig,
        limits,
        Limit::Memory,
        "./probe hold 40 30 & ./probe hold 40 30; wait",
        "./probe hold 40 1",
    );
}

fn the_process_limit_is_named(rig: &Rig) {
    let limits = Limits { processes: 24, ..Limits::default() };
    let sleepers =
        |count, seconds| format!("for i in $(seq {count}); do sleep {seconds} & done; wait");
    hits(rig, limits, Limit::Processes, &sleepers(60, 30), &sleepers(10, 1));
}

fn the_disk_limit_is_named(rig: &Rig) {
    let limits = Limits { disk: 4 << 20, ..Limits::default() };
    let fill = |files: &str, mebibytes| {
        format!("for f in {files}; do dd if=/dev/zero of=$f bs=1M count={mebibytes}; done")
    };
    hits(rig, limits, Limit::Disk, &fill("/tmp/a /tmp/b", 3), &fill("/tmp/a", 3));
    hits(
        rig,
        limits,
        Limit::Disk,
        &fill("big", 9),
        "wc -c big >/tmp/size; rm big; grep -q 4194304 /tmp/size",
    );
    hits(
        rig,
        limits,
        Limit::Disk,
        &format!("{}; sleep 30", fill("a b", 3)),
        &format!("rm a b; {}", fill("a", 3)),
    );
}

fn the_output_limit_is_named(rig: &Rig) {
    let limits = Limits { output: 1000, ..Limits::default() };
    let ran = run(Spec { limits, ..rig.spec("yes | head -c 5000; sleep 30") });
    assert_eq!((ran.outcome.ending, ran.stdout), (Ending::Limit(Limit::Output), "y\n".repeat(500)));
    hits(
        rig,
        limits,
        Limit::Output,
        "head -c 600 /dev/zero; head -c 401 /dev/zero >&2",
        "head -c 1000 /dev/zero",
    );
}

fn a_server_outlives_the_time_limit_but_not_its_masks(rig: &Rig) {
    rig.write(".env", "SECRET");
    let limits = Limits { time: Duration::from_millis(1), output: 1, ..Limits::default() };
    let spec =
        Spec { limits, ..rig.spec("while read -r line; do sleep 0.2; echo \"got $line\"; done") };
    let (server, mut pipes) = parchin_sandbox::serve(spec).unwrap();
    let mut replies = BufReader::new(pipes.stdout).lines();
    for request in ["one", "two"] {
        writeln!(pipes.stdin, "{request}").unwrap();
        assert_eq!(replies.next().unwrap().unwrap(), format!("got {request}"));
    }
    // As an editor saves a file.
    rig.write("draft", "NEW SECRET");
    fs::rename(rig.workspace.join("draft"), rig.workspace.join(".env")).unwrap();
    assert_eq!(server.wait().unwrap().ending, Ending::Uncovered(rig.workspace.join(".env")));
}

fn a_prepared_command_changes_only_its_copy(rig: &Rig) {
    let files = [
        ("a", "old\n"),
        (".env", "SECRET"),
        (".gitignore", "node_modules\n"),
        (".git/HEAD", "head "),
    ];
    files.iter().for_each(|(name, text)| rig.write(name, text));
    rig.write("node_modules/dep", "dep");
    rig.write("node_modules/.env", "SECRET");
    rig.write("conf/real", "SECRET");
    symlink("real", rig.workspace.join("conf/.env")).unwrap();
    let history =
        History::open(&rig.path("history"), &rig.named(), &[], crate::history::ROOM).unwrap();
    let recording = history.prepare("edit", None).unwrap();
    let script = "cat .git/HEAD node_modules/dep node_modules/.env .env conf/real; echo >node_modules/dep; echo new >a";
    assert_eq!(
        run(Spec { workspace: Some(recording.workspace()), ..rig.spec(script) }).succeeded(),
        "head dep"
    );
    let prepared = recording.finish().unwrap().unwrap();
    assert_eq!((rig.read("a"), rig.read("node_modules/dep")), ("old\n".into(), "dep".into()));
    assert!(
        history
            .diff(&prepared.changes(), 1000)
            .unwrap()
            .ends_with("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n")
    );
    history.apply(prepared.id).unwrap();
    assert_eq!(rig.read("a"), "new\n");
    history.undo(&Default::default(), Default::default()).unwrap();
    assert_eq!(rig.read("a"), "old\n");
}

fn nothing_is_left_after_kill_9(rig: &Rig) {
    rig.build_probe();
    let mut owner = Command::new(std::env::current_exe().unwrap());
    owner
        .args(["--ignored", "--exact", "table::a_sandbox_ends_with_its_owner"])
        .env("OWNED_WORKSPACE", &rig.workspace)
        .stdout(Stdio::null());
    if let Backend::Container(Container { engine: Some(engine), .. }) = &rig.backend {
        owner.env("OWNED_ENGINE", engine);
    }
    let (mut owner, held) = (owner.spawn().unwrap(), rig.workspace.join("held"));
    let name = format!("parchin-{}-*", owner.id());
    let traces = || {
        let mut find = Command::new("find");
        find.arg("/sys/fs/cgroup").args(["-name", &name]);
        let mut scratch = Command::new("find");
        scratch.arg(std::env::temp_dir()).args(["-maxdepth", "1", "-name", &name]);
        let containers = (rig.backend != Backend::Bubblewrap)
            .then(|| host(Command::new(rig.path("podman")).args(["ps", "-aq"])));
        [
            find.output().unwrap().stdout,
            scratch.output().unwrap().stdout,
            containers.unwrap_or_default().into(),
        ]
        .concat()
    };
    eventually("the command runs", || is_held(&held));
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually("its processes are gone", || !is_held(&held));
    eventually("its groups, folders and container are gone", || traces().is_empty());
    assert!(rig.has("probe"));
}

/// Alone, this drops a live sandbox. `nothing_is_left_after_kill_9` runs it as the process to kill.
#[test]
#[ignore = "needs bubblewrap; run by scripts/test"]
fn a_sandbox_ends_with_its_owner() {
    let script = "./probe lock held sh -c 'setsid sleep 200 & sleep 200'";
    if let Some(workspace) = std::env::var_os("OWNED_WORKSPACE") {
        let engine = std::env::var_os("OWNED_ENGINE")
            .map(|path| Container { engine: Some(path.into()), image: IMAGE.into() });
        let backend = engine.map_or(Backend::Bubblewrap, Backend::Container);
        let workspace = Some(parchin_sandbox::Workspace::new(workspace));
        panic!(
            "not killed: {:?}",
            run(Spec { backend, workspace, ..Spec::new(["sh", "-c", script]) })
        );
    }
    let rig = Rig::bubblewrap();
    rig.build_probe();
    let command = parchin_sandbox::start(rig.spec(script)).unwrap();
    eventually("the command runs", || is_held(&rig.workspace.join("held")));
    drop(command);
    assert!(!is_held(&rig.workspace.join("held")));
}

fn the_probe_finds_everything_working(rig: &Rig) {
    let probe = parchin_sandbox::probe(&rig.backend).unwrap();
    assert!(probe.workspace.is_ok() && probe.egress.is_ok(), "{probe:?}");
}

#[test]
#[ignore = "needs podman, runc and busybox-static; run by scripts/test"]
fn a_missing_image_is_named_and_nothing_runs() {
    let rig = Rig::podman();
    let backend = Backend::Container(Container {
        engine: Some(rig.path("podman")),
        image: format!("{IMAGE}-absent"),
    });
    let error = parchin_sandbox::start(Spec { backend, ..rig.spec("echo >ran") })
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("1-absent") && error.contains("pull") && !rig.has("ran"), "{error}");
}

#[test]
#[ignore = "needs podman, runc and busybox-static; run by scripts/test"]
fn an_engine_that_drops_a_limit_is_found_out() {
    let rig = Rig::podman();
    let forgetful = format!(
        "#!/bin/sh\nfor a; do shift; [ \"$last\" = --pids-limit ] && a=4000; last=$a; set -- \"$@\" \"$a\"; done\nexec {} \"$@\"\n",
        rig.path("podman").display()
    );
    host(
        Command::new("sh")
            .args(["-c", r#"printf %s "$1" >"$0"; chmod +x "$0""#])
            .arg(rig.path("podman-2"))
            .arg(forgetful),
    );
    let backend =
        Backend::Container(Container { engine: Some(rig.path("podman-2")), image: IMAGE.into() });
    let error = parchin_sandbox::start(Spec { backend, ..rig.spec("echo >ran") })
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("does not enforce the process limit") && !rig.has("ran"), "{error}");
}

#[test]
fn a_missing_engine_is_named_and_nothing_runs() {
    let rig = Rig::bubblewrap();
    let backend =
        Backend::Container(Container { engine: Some(rig.path("absent")), image: IMAGE.into() });
    let error = parchin_sandbox::start(Spec { backend, ..rig.spec("echo >ran") })
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("absent was not found") && !rig.has("ran"), "{error}");
}

#[test]
fn an_unsafe_spec_is_refused() {
    let rig = Rig::bubblewrap();
    let refusal = |change: &dyn Fn(&mut Spec)| {
        let mut spec = rig.spec("true");
        change(&mut spec);
        parchin_sandbox::start(spec).err().unwrap().to_string()
    };
    assert!(
        refusal(&|spec| spec.workspace.as_mut().unwrap().path = "/".into())
            .contains("belongs to the system")
    );
    assert!(refusal(&|spec| spec.read.extend(std::env::home_dir())).contains("is the home folder"));
    assert!(refusal(&|spec| spec.hide.push(rig.path(""))).contains("always hidden"));
    assert!(refusal(&|spec| spec.directory = Some(rig.path(""))).contains("outside the workspace"));
    assert!(refusal(&|spec| spec.limits.disk = 0).contains("disk limit"));
    assert!(
        refusal(&|spec| drop(spec.env.insert("A;B".into(), "".into())))
            .contains("not a variable's name")
    );
    assert!(refusal(&|spec| spec.command.clear()).contains("name of a program"));
}
