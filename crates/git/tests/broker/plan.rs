//! The forecast of a push.

use parchin_git::broker::{Push, plan_push};

use crate::world::{World, is_secret_file, token};

fn plan(world: &World, args: &str) -> Result<Push, String> {
    let args: Vec<_> = args.split_whitespace().map(str::to_owned).collect();
    plan_push(&world.git, &world.root.join("project"), &args, &is_secret_file)
        .map_err(|error| error.to_string())
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_plan_is_what_the_push_then_sends() {
    let world = World::new();
    for (number, (set_up, args)) in [
        ("", ""),
        ("git switch -qc topic", "-u origin HEAD"),
        ("", "origin +HEAD~0:refs/heads/copy topic:main"),
        ("git config push.default upstream; git branch -qu origin/copy", ""),
        ("git config push.default current; git tag -am One v1", "--follow-tags"),
        ("git tag -d v1; git tag v2", "origin topic --tags"),
        ("git branch -f main", "--all origin"),
        ("git commit -q --amend -m Again", "--force-with-lease origin topic"),
        ("git tag v3", "origin tag v3"),
        ("", "origin -d copy v3"),
    ]
    .into_iter()
    .enumerate()
    {
        world.inside(&format!("{set_up}\ncommit f {number}"));
        let mut planned = plan(&world, args).unwrap();
        world.inside(&format!("git push {args}"));
        let mut sent = world.last_push().unwrap();
        for push in [&mut planned, &mut sent] {
            push.updates.sort_by_key(|update| update.target.clone());
        }
        assert_eq!(planned, sent, "git push {args}");
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn a_plan_tells_what_it_can_and_says_what_it_cannot() {
    let world = World::new();
    let later = plan(&world, "-u origin later").unwrap().updates.remove(0);
    assert_eq!((later.target.as_str(), later.tip.as_deref()), ("refs/heads/later", Some("")));
    world.outside("git remote add fork https://me:word@example.test/r; git config branch.main.pushRemote fork");
    world.inside(&format!("commit a {}", token()));
    let push = plan(&world, "").unwrap();
    assert_eq!(
        (push.remote.as_str(), push.url.as_str(), push.count),
        ("fork", "https://example.test/r", 2)
    );
    assert!(push.secret.unwrap().ends_with("adds a secret (github-token) in a"));
    assert!(
        plan(&world, "https://example.test/r main")
            .unwrap_err()
            .contains("not one of this repository's remotes")
    );
    assert!(plan(&world, "--mirror").unwrap_err().contains("--mirror"));
    world.inside("rm -r .git/objects; ln -s $ROOT/other/.git/objects .git/objects");
    assert!(plan(&world, "").unwrap_err().contains("behind a link"));
}
