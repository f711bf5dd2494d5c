use std::fs;

use super::support::Project;

/// The commands that `parchin --help` lists.
fn commands(project: &Project) -> Vec<String> {
    let help = project.run(&["--help"]).stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed.lines().filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(names.contains(&"approve".to_owned()), "{help}");
    names
}

#[test]
fn every_command_has_a_page_and_is_completed_in_every_shell() {
    let project = Project::new("");
    assert_eq!(project.run(&["man", "share/man1"]).status, 0);
    let page = |name: &str| fs::read_to_string(project.path.join(format!("share/man1/{name}.1")));
    assert_eq!(project.run(&["man"]).stdout, page("parchin").unwrap());
    assert!(page("parchin-log-verify").unwrap().contains(r"\-\-head"));
    let scripts = ["bash", "zsh", "fish", "elvish", "PowerShell"]
        .map(|shell| project.run(&["completions", shell]).stdout);
    for command in commands(&project) {
        assert!(page(&format!("parchin-{command}")).unwrap().contains(".SH SYNOPSIS"));
        assert!(scripts.iter().all(|script| script.contains(&command)), "{command}");
    }
    let refused = project.run(&["man", "parchin.toml"]);
    assert!(
        refused.status == 2 && refused.stderr.contains("into parchin.toml"),
        "{}",
        refused.stderr
    );
}

#[test]
#[ignore = "needs bash; run by scripts/test"]
fn bash_completes_commands_and_options() {
    let project = Project::new("");
    project.write("parchin.bash", project.run(&["completions", "bash"]).stdout);
    let complete = r#"source parchin.bash; COMP_WORDS=(parchin "$@"); COMP_CWORD=$#
        _parchin parchin "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in
        [("rej", "reject"), ("log --verd", "--verdict"), ("log --verdict a", "allow ask")]
    {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", complete, "bash"]).args(typed.split(' ')).current_dir(&project.path);
        assert_eq!(String::from_utf8(bash.output().unwrap().stdout).unwrap().trim(), offered);
    }
}

#[test]
fn the_committed_openapi_description_is_the_current_one() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
    let current = Project::new("").run(&["openapi"]);
    assert_eq!(current.status, 0, "{}", current.stderr);
    let committed = fs::read_to_string(file).unwrap();
    assert!(committed == current.stdout, "run: parchin openapi > docs/openapi.json");
}
