//! What is proved to only read, and what that proof rests on.

use super::{acts, check};
use crate::changes_folder;

#[test]
fn a_redirection_takes_no_file_from_the_next_line() {
    check(
        "Opaque",
        "echo a 2> b⏎cat c
        echo a 2> ⏎⏎cat c => Opaque
        cat <⏎cat c => Opaque
        cat <<<⏎cat c => Opaque",
    );
}

#[test]
fn a_proof_names_every_program_that_is_not_built_in() {
    check(
        "Program",
        "echo a; cd src; pwd; command -v docker
        ls | /usr/bin/wc -l => Program ls, Program /usr/bin/wc
        LC_ALL=C sort a.txt => Program sort
        command echo a
        env echo a => Program echo, Program env
        timeout 5 true => Program true, Program timeout
        bash -c 'echo a; git status' => Program git, Program bash
        /bin/echo a => Program /bin/echo",
    );
    check(
        "Opaque Mention",
        "./run.sh a.txt => Mention ./run.sh, Opaque, Mention a.txt
        LC_ALL=C 'TZ=a' ls => Opaque",
    );
}

#[test]
fn looks_at_names_are_listed() {
    check(
        "List Opaque",
        "ls -la => List /p
        ls /other src => List /other, List src
        stat -c %s a.txt => List a.txt
        tree -L 2 /other => List /other
        find /other -name x => List /other
        cd /other => List /other
        echo /other/* => List /other
        test -e /other/x => List /other/x
        [ -d ~/x ] => List /h/x
        cat a.txt",
    );
}

#[test]
fn only_a_program_that_can_do_nothing_else_may_read_an_unknown_word() {
    check(
        "ReadUnknown Read Opaque",
        r#"tail -n 3 "$(ls)" a.txt => Read a.txt, ReadUnknown
        grep "$(pwd -P)" a.txt => Read a.txt, ReadUnknown
        ls | xargs -n 1 wc -l => ReadUnknown
        ls | xargs -a a.txt wc => Opaque, ReadUnknown
        ls | xargs sort => Opaque
        sort "$(ls)" => Opaque
        sed -n p "$(ls)" => Opaque
        rg a "$(ls)" => Opaque
        find "$(ls)" => Opaque
        base64 "$(ls)" => Opaque"#,
    );
}

#[test]
fn a_variable_is_trusted_only_where_it_was_surely_set() {
    check(
        "Read ReadUnknown Opaque",
        r#"f=a.txt; cat "$f" => Read a.txt
        f=~/x; g=$f.y; cat $g => Read /h/x.y
        cd src && f=$(ls) && cat "$f" => ReadUnknown
        f=[a].txt; cat "$f" => Read [a].txt
        for f in a b; do g=$f.txt; cat $g; done => Read a.txt, Read b.txt
        F=a.txt; cat $F => Opaque, Read a.txt"#,
    );
    for command in [
        "f=.env; false && f=a; cat $f",
        "f=.env; true || f=a && cat $f",
        "f=.env; false && f=a || cat $f",
        "f=.env; (f=a); cat $f",
        "f=.env; f=a | cat $f",
        "f=.env; f=a & cat $f",
        "f=.env; echo $(f=a) $f",
        "f=.env; if false; then f=a; fi && cat $f",
        "f=.env; if false; then f=a; else cat $f; fi",
        "f=a; for i in $(ls); do cat $f; f=.env; done",
        "f=.env; cat $f <<'E' && f=a⏎x⏎E",
        "f=.env; cat <<'E' | f=a && cat $f⏎x⏎E",
        "f=.env; false && f=a && cat <<'E' || cat $f⏎x⏎E",
        "f=a; { f=.env; } <<'E' && cat $f⏎x⏎E",
        "f=.env; ls 2>&1 | ls | f=a && cat $f",
        "f=.e; f+=nv; cat $f",
        "f=a; echo {f}>/dev/null; cat $f",
        "f=a; bash -c 'cat $f'",
        "false && token=a; echo $token",
        "for token in $(true); do :; done && echo $token",
        "path=src; ls",
        "chpwd_functions=a; cd src",
        "f[1]=a",
        "f=(a b)",
    ] {
        assert!(acts(command).iter().any(|act| act.step().is_some()), "{command}");
    }
}

#[test]
fn a_value_that_doubles_stays_small() {
    let command = format!("f=ab; {} cat \"$f\"", "f=$f$f; ".repeat(200));
    check("Read ReadUnknown", &format!("{command} => ReadUnknown"));
}

#[test]
fn looks_at_processes_print_no_variables_and_change_nothing() {
    check(
        "Processes Sockets Signal Opaque",
        "ps aux --sort=-%mem => Processes []
        ps -ef => Processes []
        ps -eo pid,etime,cmd => Processes []
        ps -p 12,13 -o etime= => Processes [12, 13]
        pgrep -fl node => Processes []
        top -b -n 1 => Processes []
        top => Opaque
        ps eww 12 => Opaque
        ps -axe => Opaque
        ps -ef -o pid => Opaque
        ps -C go e => Opaque
        ps -E => Opaque
        ps -o environ => Opaque
        lsof -nP -iUDP -sTCP:ESTABLISHED => Sockets
        lsof -Db => Opaque
        ss -ltnp => Sockets
        ss -K dst a => Opaque
        fuser 80/tcp => Sockets
        fuser -k 80/tcp => Opaque
        kill -9 12 13 => Signal [12, 13], Opaque
        kill -s TERM 12 => Signal [12], Opaque
        kill -0 12 => Processes [12], Opaque
        kill %1 => Opaque
        pkill -f node => Opaque",
    );
}

#[test]
fn looks_at_the_machine_take_only_known_commands_and_options() {
    check(
        "Machine Outside Opaque",
        "docker ps -a --format '{{.Names}}' => Machine
        docker compose -f a.txt logs --tail 5 db => Machine
        podman image ls => Machine
        docker inspect db => Outside Engine
        docker -H tcp://a ps => Outside Engine
        podman ps --url tcp://a => Outside Engine
        docker compose config => Opaque
        systemctl --user status db --no-pager => Machine
        systemctl -H a status => Outside System
        systemctl restart db => Outside System
        journalctl -u db -n 20 => Machine
        journalctl -n --rotate => Outside System
        nvidia-smi --query-gpu=name --format=csv => Machine
        nvidia-smi -r => Opaque
        ip -br addr => Machine
        ip link set a down => Opaque",
    );
}

#[test]
fn a_change_of_folder_is_never_missed() {
    for command in
        ["cd a", "ls;cd", "a && pushd b", "c''d a", ". ./a", "if a; then . b; fi", "eval $a"]
    {
        assert!(changes_folder(command), "{command}");
    }
    for command in ["ls .", "git add . && make", "cat abcd", "./run.sh"] {
        assert!(!changes_folder(command), "{command}");
    }
}
