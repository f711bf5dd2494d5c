//! Fetching, and the route to a remote.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::servers::{BASIC, git_server, has};
use crate::world::{PASSWORD, World};

#[test]
#[ignore = "needs git; run by scripts/test"]
fn fetch_pull_and_listing_behave_as_usual() {
    let world = World::new();
    world.outside(
        "cd ../other; commit second two; git tag -am One v1; git push -q origin main main:old v1",
    );
    assert!(world.inside("git fetch").contains("[new tag]"));
    assert_eq!(world.inside("git pull -q --ff-only; cat second"), "two");
    assert_eq!(
        world.inside("git ls-remote --symref origin"),
        world.outside("git ls-remote --symref origin")
    );
    assert!(world.inside("git remote show origin").contains("HEAD branch: main"));
    assert!(world.session.tips.lock().unwrap().contains(&world.remote_tip("main")));
    world.outside(
        "cd ../other; git push -q origin :old; commit third 3; commit fourth 4; git push -q",
    );
    world.inside(&format!(
        "git fetch origin {}; git show FETCH_HEAD:third",
        world.remote_tip("main~")
    ));
    assert!(world.inside("git fetch --prune; git fsck").contains("[deleted]"));
    world.inside(
        "git worktree add -q ../linked; cd ../linked; git pull -q origin main; test -f fourth",
    );
    world.refuses("git fetch origin absent", "couldn't find remote ref");
    world.refuses("cd ../other; git fetch", "only the project's own repositories");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_shallow_repository_fetches_deepens_and_pushes() {
    let world = World::new();
    world.outside(
        "cd ../other; for n in 2 3 4 5 6; do commit f $n; done; git tag old HEAD~4; git push -q origin main old
         cd ..; rm -rf project; git clone -q --no-tags --depth 1 file://$ROOT/remote.git project
         cd other; commit f 7; git push -q",
    );
    let count = |fetch: &str| {
        world.inside(&format!(
            "git fetch -q {fetch}; git fsck --no-dangling; git rev-list --count origin/main"
        ))
    };
    assert_eq!(count(""), "2");
    assert_eq!(count("--deepen 2"), "4");
    assert_eq!(count("--depth 1"), "1");
    assert_eq!(count("--shallow-exclude old"), "5");
    assert_eq!(count("--depth 1 origin main"), "1");
    assert_eq!(count("--shallow-since 2001-01-01"), "7");
    assert_eq!(count("--depth 2"), "2");
    world.inside("git reset -q --hard origin/main; commit g 8; git push");
    assert_eq!(world.last_push().unwrap().count, 1);
    assert_eq!(count("--unshallow"), "8");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn each_kind_of_credential_works_and_stays_outside() {
    let world = World::new();
    let (address, _) = git_server(&world);
    let url = format!("http://{address}/remote.git");
    world.outside(&format!("git remote set-url origin {url}"));
    world.refuses("git fetch", "could not read Username");
    let helper = format!(
        "git config -f ~/work credential.helper '!f() {{ echo username=me; echo password={PASSWORD}; }}; f'
         git config --global includeIf.gitdir:$ROOT/project/.path ~/work"
    );
    let header =
        format!("rm ~/work; git config http.{url}.extraHeader 'Authorization: Basic {BASIC}'");
    let in_url = format!(
        "git config --unset http.{url}.extraHeader
         git config --global url.http://me:{PASSWORD}@{address}/.insteadOf http://{address}/"
    );
    for (number, set_up) in [helper, header, in_url].iter().enumerate() {
        world.outside(&format!(
            "{set_up}\ncd ../other; git pull -q; commit theirs {number}; git push -q"
        ));
        let printed = world.inside(&format!("git pull; commit ours {number}; git push"));
        assert_eq!(world.remote_tip("main"), world.inside("git rev-parse HEAD"));
        assert!(!printed.contains(PASSWORD) && !printed.contains(BASIC));
    }
    world.outside(&format!("cd ../remote.git/hooks; printf '#!/bin/sh\\necho {PASSWORD} is old; exit 1' >update; chmod +x update"));
    let printed =
        world.refuses("git push origin main:copy", "[parchin:redacted credential] is old");
    assert!(!format!("{printed}{:?}", world.session.requests).contains(PASSWORD));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_fetch_downloads_only_what_is_new_and_carries_no_chosen_text() {
    let world = World::new();
    let (address, log) = git_server(&world);
    world.outside(&format!(
        "cd ../other; head -c 2000000 /dev/urandom >large; git add large; commit f 1; git push -q
         cd ../project; git pull -q; git remote set-url origin http://me:{PASSWORD}@{address}/remote.git
         cd ../other; commit f 2; git push -q"
    ));
    assert_eq!(world.inside("git pull -q; cat f"), "2");
    assert!(log.lock().unwrap().iter().map(|(_, size)| size).sum::<usize>() < 20_000);
    let chosen = "ab".repeat(20);
    world.refuses(&format!("git fetch origin {chosen}"), "not on any of the remote's branches");
    world.refuses("git fetch --shallow-exclude=smuggled", "must name one of the remote's");
    world.refuses(
        &format!("git ls-remote parchin::http://{address}/smuggled"),
        "not one of this repository's remotes",
    );
    world.inside(&format!("echo list | git-remote-parchin origin http://{address}/smuggled"));
    assert!(has(&log, &world.remote_tip("main")) && !has(&log, &chosen) && !has(&log, "smuggled"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn ssh_is_the_users_program_and_never_the_projects() {
    let world = World::new();
    world.outside(
        r#"printf '#!/bin/sh\ntouch "$0.ran"; for last; do :; done; exec sh -c "$last"' >~/ssh
           chmod +x ~/ssh; cp ~/ssh ssh; cp ~/ssh ~/planted; ln -s $ROOT/project ~/link
           git remote set-url origin git@127.0.0.1:$ROOT/remote.git
           git config --global core.sshCommand ~/ssh; git config core.sshCommand '~/link/ssh -4'
           git config include.path ../shared; git config -f shared core.sshCommand ~/planted"#,
    );
    assert!(world.inside("commit f 1; git push").contains("core.sshcommand is ignored"));
    assert_eq!(world.remote_tip("main"), world.inside("git rev-parse HEAD"));
    assert_eq!(world.outside("cd ..; find . -name '*.ran'"), "./home/ssh.ran");
    world.refuses(
        "git config -f shared include.path $ROOT/inside/more; git fetch",
        "includes further git settings",
    );
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_remote_that_the_agent_can_write_is_refused() {
    let world = World::new();
    world.inside("git init -q --bare own.git; git init -q --bare ../opened/own.git; ln -s ../remote.git link");
    for url in ["own.git", "file://$ROOT/project/own.git", "../opened/own", "link", "."] {
        world.outside(&format!("git remote set-url origin {url}"));
        world.refuses("git push origin main:new", "a folder that the sandbox can write");
    }
    assert_eq!(
        world.outside("git -C own.git for-each-ref; git -C ../opened/own.git for-each-ref"),
        ""
    );
    world.outside("git remote set-url origin $ROOT/remote");
    world.inside("git push origin main:new");
    assert_eq!(world.remote_tip("new"), world.remote_tip("main"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn malformed_messages_are_answered_and_the_broker_goes_on() {
    let world = World::new();
    let framed = |json: &str| [&[0, 0, 0, 0, json.len() as u8], json.as_bytes()].concat();
    for (message, reason) in [
        (vec![0, 255, 255, 255, 255], "malformed or too long"),
        (vec![9, 0, 0, 0, 0], "malformed or too long"),
        (framed("[1]"), "malformed or too long"),
        (framed(r#"{"Upload":{"mirror":"../other/.git"}}"#), "already over"),
    ] {
        let mut stream = UnixStream::connect(world.root.join("socket")).unwrap();
        stream.write_all(&message).unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        assert!(String::from_utf8_lossy(&reply).contains(reason));
    }
    world.inside("git fetch");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_stalled_transport_ends_when_its_shim_does() {
    let world = World::new();
    world.outside(
        r#"printf '#!/bin/sh\nexec sleep 60 3>$HOME/pipe' >~/ssh; chmod +x ~/ssh; mkfifo ~/pipe
           git config core.sshCommand ~/ssh; git config ssh.variant simple
           git remote set-url origin 127.0.0.1:remote.git"#,
    );
    // The pipe opens once the transport runs, and closes when it has been ended.
    let script = "echo list | git-remote-parchin origin & exec 3<../home/pipe; kill $!
                  timeout 20 cat <&3; echo ended";
    assert!(world.inside(script).ends_with("ended"));
}
