//! The `gh` commands and options that may run outside the sandbox. Anything else is refused, since
//! it could be an alias, an extension, or an option that names a file.
//!
//! An option is written `name` or `n/name`. A final `=` means that it takes a value, `<` that the
//! value is a file, and `@` that it is a field whose value may be `@file`. `+json` stands for
//! `--json`, `--jq` and `--template`. `+files` says that the arguments after the first are files,
//! and `+all-files` that all are. `+any` lets other long options through.

/// The commands that only read. Whether they read this repository depends on their arguments.
pub(super) const READING: &[(&str, &str)] = &[
    (
        "api",
        "F/field@ f/raw-field= H/header= hostname= i/include input< q/jq= X/method= paginate p/preview= silent slurp t/template=",
    ),
    ("auth status", "a/active h/hostname= +json"),
    (
        "issue list",
        "+json app= a/assignee= A/author= l/label= L/limit= mention= m/milestone= S/search= s/state=",
    ),
    ("issue status", "+json"),
    ("issue view", "+json c/comments"),
    ("label list", "+json L/limit= order= S/search= sort="),
    ("pr checks", "+json fail-fast i/interval= required watch"),
    ("pr diff", "color= e/exclude= name-only patch"),
    (
        "pr list",
        "+json app= a/assignee= A/author= B/base= d/draft H/head= l/label= L/limit= S/search= s/state=",
    ),
    ("pr status", "+json c/conflict-status"),
    ("pr view", "+json c/comments"),
    ("release list", "+json exclude-drafts exclude-pre-releases L/limit= O/order="),
    ("release view", "+json"),
    ("repo view", "+json b/branch="),
    (
        "run list",
        "+json a/all b/branch= c/commit= created= e/event= L/limit= s/status= u/user= w/workflow=",
    ),
    ("run view", "+json a/attempt= exit-status j/job= log log-failed v/verbose"),
    ("run watch", "compact exit-status i/interval="),
    ("workflow list", "+json a/all L/limit="),
    ("workflow view", "r/ref= y/yaml"),
];

/// The commands that change something, or read beyond one repository.
pub(super) const OTHER: &[(&str, &str)] = &[
    ("cache delete", "a/all r/ref= succeed-on-no-caches"),
    ("cache list", "+json k/key= L/limit= O/order= r/ref= S/sort="),
    ("gist create", "+all-files d/desc= f/filename= p/public"),
    ("gist delete", "yes"),
    ("gist list", "L/limit= public secret"),
    ("gist view", "f/filename= files r/raw"),
    ("issue close", "c/comment= r/reason="),
    ("issue comment", "b/body= F/body-file< create-if-none delete-last edit-last yes"),
    ("issue create", "a/assignee= b/body= F/body-file< l/label= m/milestone= p/project= t/title="),
    ("issue delete", "yes"),
    ("issue develop", "b/base= l/list n/name="),
    (
        "issue edit",
        "add-assignee= add-label= add-project= b/body= F/body-file< m/milestone= remove-assignee= remove-label= remove-milestone remove-project= t/title=",
    ),
    ("issue lock", "r/reason="),
    ("issue pin", ""),
    ("issue reopen", "c/comment="),
    ("issue transfer", ""),
    ("issue unlock", ""),
    ("issue unpin", ""),
    ("label clone", "f/force"),
    ("label create", "c/color= d/description= f/force"),
    ("label delete", "yes"),
    ("label edit", "c/color= d/description= n/name="),
    ("org list", "L/limit="),
    ("pr close", "c/comment= d/delete-branch"),
    ("pr comment", "b/body= F/body-file< create-if-none delete-last edit-last yes"),
    (
        "pr create",
        "a/assignee= B/base= b/body= F/body-file< d/draft dry-run f/fill fill-first fill-verbose H/head= l/label= m/milestone= no-maintainer-edit p/project= r/reviewer= t/title=",
    ),
    (
        "pr edit",
        "add-assignee= add-label= add-project= add-reviewer= B/base= b/body= F/body-file< m/milestone= remove-assignee= remove-label= remove-milestone remove-project= remove-reviewer= t/title=",
    ),
    ("pr lock", "r/reason="),
    (
        "pr merge",
        "admin A/author-email= auto b/body= F/body-file< d/delete-branch disable-auto match-head-commit= m/merge r/rebase s/squash t/subject=",
    ),
    ("pr ready", "undo"),
    ("pr reopen", "c/comment="),
    ("pr review", "a/approve b/body= F/body-file< c/comment r/request-changes"),
    ("pr unlock", ""),
    ("pr update-branch", "rebase"),
    ("project", "+any q/jq= L/limit= t/template="),
    (
        "release create",
        "+files discussion-category= d/draft fail-on-no-commits generate-notes latest n/notes= F/notes-file< notes-start-tag= p/prerelease target= t/title= verify-tag",
    ),
    ("release delete", "cleanup-tag y/yes"),
    ("release delete-asset", "y/yes"),
    (
        "release edit",
        "discussion-category= draft latest n/notes= F/notes-file< prerelease tag= target= t/title= verify-tag",
    ),
    ("release upload", "+files clobber"),
    ("repo archive", "y/yes"),
    (
        "repo create",
        "add-readme d/description= disable-issues disable-wiki g/gitignore= h/homepage= include-all-branches internal l/license= private public t/team= p/template=",
    ),
    ("repo delete", "yes"),
    ("repo edit", "+any d/description= h/homepage="),
    ("repo fork", "default-branch-only fork-name= org="),
    ("repo list", "+json archived fork l/language= L/limit= no-archived source topic= visibility="),
    ("repo rename", "y/yes"),
    ("ruleset", "+any L/limit="),
    ("run cancel", "force"),
    ("run delete", ""),
    ("run rerun", "d/debug failed j/job="),
    ("search", "+any +json L/limit="),
    ("secret delete", "a/app= e/env= o/org= u/user"),
    ("secret list", "+json a/app= e/env= o/org= u/user"),
    ("secret set", "a/app= b/body= e/env= f/env-file< o/org= r/repos= u/user v/visibility="),
    ("status", "e/exclude= o/org="),
    ("variable delete", "e/env= o/org="),
    ("variable get", "+json e/env= o/org="),
    ("variable list", "+json e/env= o/org="),
    ("variable set", "b/body= e/env= f/env-file< o/org= r/repos= v/visibility="),
    ("workflow disable", ""),
    ("workflow enable", ""),
    ("workflow run", "F/field@ json f/raw-field= r/ref="),
];

/// What to do in place of a command that would change the files or the settings of the project.
pub(super) const INSTEAD: &[(&str, &str)] = &[
    ("pr checkout", "Run `git fetch origin pull/NUMBER/head:pr-NUMBER && git switch pr-NUMBER`."),
    (
        "run download",
        "Find the artifact with `gh api repos/{owner}/{repo}/actions/runs/RUN/artifacts`, then run `gh api repos/{owner}/{repo}/actions/artifacts/ID/zip > artifact.zip`.",
    ),
    (
        "release download",
        "Find the asset with `gh api repos/{owner}/{repo}/releases/tags/TAG`, then run `gh api -H 'Accept: application/octet-stream' repos/{owner}/{repo}/releases/assets/ID > FILE`.",
    ),
    ("repo clone", "Use `git clone` with the repository's https URL."),
    ("repo sync", "Use `git fetch` and `git push`."),
];
