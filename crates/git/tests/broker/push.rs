//! Pushing, and the check for secrets.

use parchin_git::broker::Update;

use crate::world::{World, token};

#[test]
#[ignore = "needs git; run by scripts/test"]
fn push_and_its_options_behave_as_usual() {
    let world = World::new();
    world.inside("git switch -qc topic; commit a 1; commit b 2; git push --dry-run origin topic");
    assert_eq!((world.remote_tip("topic"), world.last_push()), (String::new(), None));
    assert!(world.inside("git push -u origin topic").contains("[new branch]"));
    let (push, tip) = (world.last_push().unwrap(), world.inside("git rev-parse @{upstream}"));
    assert_eq!(world.remote_tip("topic"), tip);
    assert_eq!((push.count, &push.commits[0]), (2, &format!("{tip:.7} Write b")));
    assert_eq!(
        push.updates,
        [Update { target: "refs/heads/topic".into(), tip: Some(tip), is_forced: false }]
    );

    world.refuses("git commit -q --amend -m Again; git push", "non-fast-forward");
    assert!(world.inside("git push --force-with-lease").contains("forced update"));
    assert!(world.last_push().unwrap().updates[0].is_forced);
    world.outside("cd ../other; commit c 3; git push -qf origin HEAD:topic");
    world.refuses("git push", "fetch first");
    world.refuses("git push --force-with-lease", "stale info");
    world.inside(
        "git push -f; git tag -am One v1; git push --atomic --tags; git push origin --delete topic",
    );
    assert_eq!(world.remote_tip("v1"), world.inside("git rev-parse v1"));
    assert_eq!(
        (world.remote_tip("topic"), &world.last_push().unwrap().updates[0].tip),
        (String::new(), &None)
    );
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn hooks_run_where_they_belong_and_a_no_stops_the_push() {
    let world = World::new();
    world.outside(
        r#"cd ../remote.git; git config receive.advertisePushOptions true
           printf '#!/bin/sh\necho "Got $GIT_PUSH_OPTION_0"; test -n "$GIT_PUSH_OPTION_0"' >hooks/pre-receive
           chmod +x hooks/pre-receive"#,
    );
    world.inside(
        "cd .git/hooks; printf '#!/bin/sh\\necho $HOME >>$ROOT/homes' >pre-push; chmod +x pre-push",
    );
    world.refuses(
        "commit a 1; git push",
        "[remote rejected] main -> main (pre-receive hook declined)",
    );
    *world.session.declines.lock().unwrap() = true;
    world.refuses("git push -o x", "The person said no.");
    *world.session.declines.lock().unwrap() = false;
    assert!(world.inside("git push -o 'a \"café\"'").contains("remote: Got a \"café\""));
    assert_eq!(world.inside("uniq -c ../homes"), format!("3 {}/inside", world.root.display()));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_push_that_adds_a_secret_is_refused_and_its_twin_is_not() {
    let world = World::new();
    let key = format!(
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "MIIEowIBAAKCAQEAx7Zq3kPb9Lw2Vn5T".repeat(2)
    );
    let cases = [
        ("commit a \"t = $VALUE\"", token(), "(github-token) in a"),
        ("commit a \"$VALUE\"; commit a gone", token(), "(github-token) in a"),
        (
            "commit .gitattributes '* -diff'; printf '\\0 %s' \"$VALUE\" >b; git add b; commit c 1",
            token(),
            "in b",
        ),
        ("commit id \"$VALUE\"", key, "(private-key) in id"),
        ("commit .env \"$VALUE\"", "DB_PASS=cat".into(), "(secret file) in .env"),
        (
            "commit a \"$VALUE\"; git mv a .env; git commit -qm Move",
            "DB_PASS=cat".into(),
            "in .env",
        ),
        ("git commit -q --allow-empty -m \"Use $VALUE\"", token(), "the message of commit"),
        (
            "git tag -fam \"Use $VALUE\" inner; git tag -fam Outer t inner; git tag -d inner",
            token(),
            "the message of tag",
        ),
        (
            "commit a 1; git merge -q --no-ff --no-commit $(git commit-tree -p HEAD~ -m Side HEAD~:); commit m \"$VALUE\"",
            token(),
            "in m",
        ),
        ("commit a \"$VALUE\"; git update-ref refs/remotes/origin/forged HEAD", token(), "in a"),
    ];
    for (number, (script, secret, reason)) in cases.into_iter().enumerate() {
        let push = |value: &str| {
            format!(
                "VALUE='{value}'; git switch -qC work main; git tag -d t || true; {script}
                     git push origin HEAD:refs/heads/b{number} $(git tag -l t)
                     git tag -l t | xargs -r git push -d origin"
            )
        };
        let printed = world.refuses(&push(&secret), reason);
        assert!(printed.contains("their own terminal") && !printed.contains(&secret));
        let logged = world.last_push().unwrap();
        assert!(logged.secret.is_some() && !format!("{logged:?}").contains(&secret));
        world.inside(&push("PORT=3000"));
        assert_eq!(world.remote_tip(&format!("b{number}")), world.inside("git rev-parse HEAD"));
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn fixtures_and_what_the_remote_already_has_do_not_block_a_push() {
    let (world, token) = (World::new(), token());
    world.outside(&format!("commit kept {token}; commit back {token}; commit back none; commit .env PASS=old; git push -q"));
    world.outside("cd ../other; git pull -q; commit moved on; git push -q");
    world.inside(&format!(
        "git update-ref -d refs/remotes/origin/main; commit test.py 'password = \"hunter2\"'
         git mv kept renamed; git commit -qm Rename; commit renamed '{token} edited'; commit back {token}
         commit .env 'PASS=old\nPORT=1'; git push origin HEAD:topic"
    ));
    assert_eq!(world.last_push().unwrap().count, 5);
    world.refuses("commit .env PASS=new; git push origin HEAD:topic", "(secret file) in .env");
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_push_that_cannot_be_checked_is_refused() {
    let world = World::new();
    world.refuses("git tag file HEAD:first; git push origin file", "names a file or a folder");
    world.refuses(
        "head -c 105000000 /dev/zero >large; git add large; commit a 1; git push",
        "larger than 100 MiB",
    );
    world.inside("git rm -q large; git commit -q --amend -m Smaller; git push");
    assert_eq!(world.remote_tip("main"), world.inside("git rev-parse HEAD"));
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_push_goes_to_each_push_url() {
    let world = World::new();
    world.outside("for n in a b; do git init -q --bare ../$n.git; git remote set-url --add --push origin ../$n.git; done");
    world.inside("commit a 1; git push");
    let tips = world.outside("git -C ../a.git rev-parse main; git -C ../b.git rev-parse main");
    assert_eq!(tips, world.inside("git rev-parse HEAD HEAD"));
    assert_ne!(world.remote_tip("main"), world.inside("git rev-parse HEAD"));
}
