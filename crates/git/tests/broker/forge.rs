//! Judging and running `gh`.

use parchin_git::Repository;
use parchin_git::broker::Forge;

use crate::servers::{forge_server, has};
use crate::world::{FORGE_TOKEN, World};

const READS: &str = "
    auth status --hostname github.com
    pr view 42 --json reviews,mergeable
    run list --repo Orchard-Coop/orchard --limit 5
    -R orchard-coop/orchard pr ls
    run list -w CI
    run view 9001 -v --json jobs --jq .jobs[].env,.environment
    api repos/orchard-coop/orchard/releases --jq .[0].tag_name
    api -XGET /repos/{owner}/{repo}/compare/a...b?page=2 -H Accept:text/plain
    api https://api.github.com/repos/orchard-coop/orchard
    pr diff https://github.com/orchard-coop/orchard/pull/1
    pr list --search --web
    repo view orchard-coop/orchard
    pr create --help
    --version";
const OTHERS: &str = "
    pr create --fill --draft
    pr create -dt --help
    run cancel 9001
    pr view 1 -Rother/place
    pr view https://github.com/other/place/pull/1
    issue view other/place#1
    issue list -S repo:other/place
    repo view place
    search issues --owner other word
    api user
    api graphql -f query=x
    api repos/orchard-coop/orchard-two
    api repos/orchard-coop/orchard/%2e%2e/other
    api repos/{owner}/{repo}/issues -ftitle=x
    api repos/{owner}/{repo} -iXDELETE
    api repos/{owner}/{repo} -H X-HTTP-Method-Override:DELETE";
const REFUSED: &str = "
    auth token
    auth status -t
    auth status --show-token=true
    auth login
    alias set a b
    extension exec x
    config set pager x
    codespace ssh
    co 1
    help planted
    pr view -cw
    pr comment 1 --editor
    pr create --recover file
    pr create --fill --base=--output=file
    pr view --json url -q env.GH_TOKEN
    api repos/{owner}/{repo} --jq=$ENV
    api repos/{owner}/{repo} --verbose
    api https://example.test/repos/orchard-coop/orchard
    api https://example.test#@github.com/repos/orchard-coop/orchard
    api http://api.github.com/repos/orchard-coop/orchard
    api --hostname example.test user
    pr list -R example.test/orchard-coop/orchard
    search issues --web
    search issues -w
    pr checkout 1
    run download 1
    repo create orchard-coop/labels --public --source . --push
    pr view --repo";

#[test]
#[ignore = "needs git; run by scripts/test"]
fn commands_are_judged_by_their_words() {
    let world = World::new();
    world.outside("git remote set-url origin git@github.com:orchard-coop/orchard.git");
    let repository = Repository::find(&world.root.join("project"));
    for (table, expected) in [(READS, "Read"), (OTHERS, "Other"), (REFUSED, "Refused")] {
        for line in table.trim().lines() {
            let args: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
            let kind = Forge::of(&world.git, &args, repository.as_ref());
            assert!(format!("{kind:?}").starts_with(expected), "gh {line} is {kind:?}");
        }
    }
    assert_eq!(Forge::of(&world.git, &["pr".into(), "list".into()], None), Forge::Other);
}

#[test]
#[ignore = "needs git and gh; run by scripts/test"]
fn gh_reads_this_repository_and_the_token_stays_outside() {
    let world = World::new();
    let log = forge_server(&world);
    world.refuses("gh auth token", "not available in the sandbox");
    world.refuses("gh api repos/{owner}/{repo}/releases --jq env", "cannot use `env`");
    world.refuses("gh pr checkout 7", "git fetch origin pull/");
    assert!(log.lock().unwrap().is_empty());
    assert_eq!(world.inside("gh api repos/{owner}/{repo}/releases --jq '.[0].tag_name'"), "v1.4");
    assert!(has(&log, "GET /repos/orchard-coop/orchard/releases"));
    let echoed = world.inside("gh api repos/orchard-coop/orchard/releases");
    assert!(echoed.contains("[parchin:redacted credential]") && !echoed.contains(FORGE_TOKEN));
    world.refuses("gh pr view", "no pull requests found for branch \"main\"");
    let tracked =
        "git switch -qc mine -t origin/main; git config branch.mine.merge refs/heads/reviewed";
    assert_eq!(world.inside(&format!("{tracked}; gh pr view --json number -q .number")), "7");
    assert_eq!(world.inside("echo kept | { gh --version >/dev/null; cat; }"), "kept");
    assert!(world.inside("gh pr create --help").contains("--fill"));
}

#[test]
#[ignore = "needs git and gh; run by scripts/test"]
fn gh_writes_only_with_a_yes_and_gets_its_files_from_inside() {
    let world = World::new();
    let log = forge_server(&world);
    world.inside("git switch -qc topic; commit notes 'From a file'; git update-ref refs/remotes/origin/topic HEAD");
    *world.session.declines.lock().unwrap() = true;
    world.refuses("gh pr create --fill", "The person said no.");
    assert!(log.lock().unwrap().is_empty());
    *world.session.declines.lock().unwrap() = false;
    assert!(world.inside("gh pr create --fill --draft").ends_with("/pull/8"));
    assert!(has(&log, r#""headRefName":"topic""#) && has(&log, r#""title":"Write notes""#));
    world.inside("gh pr create -t Title -F notes");
    assert!(has(&log, r#""body":"From a file\n""#));
    world.inside(
        "gh api repos/{owner}/{repo}/issues -F text=@notes; echo piped | gh api user --input -",
    );
    assert!(has(&log, r#""text":"From a file\n""#) && has(&log, "piped"));
    // Where gh runs, there is a file of this name.
    world.refuses("gh api user --input config", "cannot read config");
    assert!(!has(&log, "repositoryformatversion"));
}
