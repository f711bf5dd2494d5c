//! Read-only looks at a local service or device, through its own client.
//!
//! Commands and options are allowed by name, since these clients can also change the machine, print
//! secrets, or be pointed at another host.

use super::Run;
use crate::Act;
use crate::options::{Options, among, texts};
use crate::word::Word;

const ENGINE_VALUED: &str = "-n --filter --format --last --since --status --tail --until";
const ENGINE_PLAIN: &str = "-a -f -l -q -s -t --all --digests --follow --latest --no-color \
    --no-log-prefix --no-stream --no-trunc --quiet --services --short --size --timestamps";

/// Programs whose operands only pick what is shown, with their options that take a value and not.
const VIEWERS: &[(&str, &str, &str)] = &[
    (
        "journalctl",
        "-g -n -o -p -S -t -u -U --grep --identifier --lines --output --priority --since --unit \
         --until --user-unit",
        "-a -b -e -f -k -l -q -r -x --boot --disk-usage --dmesg --follow --list-boots --no-hostname \
         --no-pager --quiet --reverse --system --user --utc",
    ),
    ("lsblk", "-o --output", "-a -b -d -f -J -l -n -p"),
    ("lspci", "-d -s", "-k -m -n -t -v"),
    ("lsusb", "-d -s", "-t -v"),
];
const SYSTEMCTL_VALUED: &str = "-n -t --lines --state --type";
const SYSTEMCTL_PLAIN: &str =
    "-a -l -q --all --failed --full --no-legend --no-pager --plain --quiet --system --user";

pub(super) fn read(run: &mut Run, name: &str, args: &[Word]) -> Option<()> {
    let only_looks = match name {
        "docker" | "podman" if args.first()?.known()? == "compose" => compose(run, &args[1..])?,
        "docker-compose" => compose(run, args)?,
        "docker" | "podman" => match texts(args)?[..] {
            ["container" | "context" | "image" | "network" | "volume", "ls" | "list", ..]
            | ["container", "logs" | "ps", ..]
            | ["system", "df" | "info", ..]
            | ["images" | "info" | "logs" | "port" | "ps" | "stats" | "version", ..] => {
                has_plain_options(args)?
            }
            _ => false,
        },
        "systemctl" => {
            let options = Options::parse(args, SYSTEMCTL_VALUED)?;
            let verb = options.operand(0);
            let looks = options.operands.is_empty()
                || verb.starts_with("list-")
                || among("is-active is-enabled is-failed is-system-running status", verb);
            looks && options.only(&[SYSTEMCTL_VALUED, SYSTEMCTL_PLAIN])
        }
        "nvidia-smi" => texts(args)?.into_iter().all(|word| {
            let name = word.split('=').next().unwrap_or_default();
            among("-i -L -q --format --id --list-gpus --query-compute-apps --query-gpu", name)
                || word.parse::<u32>().is_ok()
        }),
        "ip" => {
            let words = texts(args)?;
            let mut words =
                words.into_iter().skip_while(|it| among("-4 -6 -br -brief -c -j -o -s", it));
            among("a addr address l link neigh r route", words.next()?)
                && words.next().is_none_or(|verb| among("get list show", verb))
        }
        "ifconfig" => matches!(texts(args)?[..], [] | ["-a"]),
        _ => {
            let (_, valued, plain) = VIEWERS.iter().find(|it| it.0 == name)?;
            let options = Options::parse(args, valued)?;
            options.only(&[valued, plain]) && has_no_hidden_option(&options)
        }
    };
    only_looks.then(|| run.walk.act(Act::Machine))
}

fn compose(run: &mut Run, mut args: &[Word]) -> Option<bool> {
    while let [option, value, rest @ ..] = args {
        match (option.known()?, value.known()) {
            ("-f" | "--file", Some(file)) if !file.contains(':') => run.read(value),
            ("-p" | "--project-name" | "--profile", Some(_)) => {}
            _ => break,
        }
        args = rest;
    }
    Some(
        among("images logs ls port ps version", args.first()?.known()?) && has_plain_options(args)?,
    )
}

fn has_plain_options(args: &[Word]) -> Option<bool> {
    let options = Options::parse(args, ENGINE_VALUED)?;
    Some(options.only(&[ENGINE_VALUED, ENGINE_PLAIN]) && has_no_hidden_option(&options))
}

/// After an option whose value may be left out, as journalctl's `-n`, the next one is no value.
fn has_no_hidden_option(options: &Options) -> bool {
    let is_option = |value: &str| {
        value.strip_prefix('-').is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    !options.flags.iter().filter_map(|flag| flag.1).any(is_option)
}
