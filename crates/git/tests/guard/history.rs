//! Only content out of the trusted history counts, whatever the agent does to the object store.

use std::path::Path;

use parchin_git::guard::Trusted;

use crate::Scratch;

const COMMIT: &str = "commit() { mkdir -p d; echo $1 > d/ci; git add d; git commit -qm $1; }";

fn has(scratch: &Scratch, trusted: &Trusted, path: &str, line: &str) -> bool {
    trusted.has(&scratch.git, Path::new(path), format!("{line}\n").as_bytes())
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn history_is_trusted_and_later_commits_are_not() {
    for format in ["sha1", "sha256"] {
        let scratch = Scratch::new();
        scratch.sh(&format!(
            "{COMMIT}; rm -rf .git; git init -q --object-format={format}; git add a; commit old; \
             commit tagged; git tag -am t t; git reset -q --hard @~; commit tip"
        ));
        let mut trusted = Trusted::now(&scratch.git, &scratch.repository());
        let later = scratch.sh(&format!("{COMMIT}; commit later; git gc -q; git rev-parse @"));
        trusted.add(["main".to_owned()]);
        let found = ["old", "tagged", "tip", "later"].map(|it| has(&scratch, &trusted, "d/ci", it));
        assert_eq!(found, [true, true, true, false]);
        assert!(has(&scratch, &trusted, "a", "one") && !has(&scratch, &trusted, "a", "tip"));
        trusted.add([later]);
        assert!(has(&scratch, &trusted, "d/ci", "later"));
    }
}

#[test]
#[ignore = "needs git; run by scripts/test"]
fn forged_history_is_not_trusted() {
    let forgeries = [
        "git replace main forged",
        "echo $(git rev-parse main forged) > .git/info/grafts",
        "cp -f $(object forged:d) $(object main:d)",
        "cp -f $(object forged:d/ci) $(object main:d/ci)",
    ];
    for forgery in forgeries {
        let scratch = Scratch::new();
        scratch.sh(&format!("{COMMIT}; commit good"));
        let trusted = Trusted::now(&scratch.git, &scratch.repository());
        scratch.sh(&format!(
            "{COMMIT}; object() {{ git rev-parse $1 | sed 's|..|.git/objects/&/|'; }}; \
             git switch -q --orphan forged; commit evil; {forgery}"
        ));
        let believed = scratch.sh("for c in $(git rev-list main); do git show $c:d/ci || :; done");
        assert!(believed.contains("evil"), "plain git is not fooled by `{forgery}`");
        assert!(!has(&scratch, &trusted, "d/ci", "evil"), "{forgery}");
    }
}
