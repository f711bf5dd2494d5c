//! Clients that connect to a host that they name: where they connect, and the files that they use.

use super::Run;
use crate::Outside;
use crate::address::Address;
use crate::options::{Options, among, texts};
use crate::word::Word;

const CURL_WRITTEN: &str =
    "-c -D -o --cookie-jar --dump-header --output --stderr --trace --trace-ascii";
const CURL_READ: &str = "-K -T --config --upload-file";
/// Options whose value names a file after an `@`.
const CURL_SENT: &str = "-d -H --data --data-ascii --data-binary --header --json";
const CURL_FIELDS: &str = "-F --data-urlencode --form";
const CURL_VALUED: &str = "-A -b -C -e -E -m -r -u -U -w -x -X -y -Y -z --cacert --cert --connect-timeout \
    --connect-to --cookie --data-raw --form-string --interface --key --limit-rate --max-filesize \
    --max-redirs --max-time --noproxy --oauth2-bearer --output-dir --proto --proxy --range --referer \
    --request --resolve --retry --retry-delay --retry-max-time --unix-socket --url --user \
    --user-agent --write-out";
const WGET_WRITTEN: &str = "-a -o -O --append-output --output-document --output-file";
const WGET_READ: &str = "-i --body-file --input-file --post-file";
const WGET_VALUED: &str = "-A -e -l -P -R -t -T -U -w --body-data --directory-prefix --header --method \
    --password --post-data --timeout --tries --user --user-agent";
/// Past this many in one command, the sandbox finds out the rest.
const MAX_SITES: usize = 32;
const POSTGRES: &str = "createdb dropdb pg_dump pg_dumpall pg_isready pg_restore pgbench psql";

/// `None` if the program is no such client, or its host is not known.
pub(super) fn read(
    run: &mut Run,
    name: &str,
    args: &[Word],
    prefix: &Option<String>,
) -> Option<()> {
    let mut addresses = match name {
        "curl" => curl(run, args)?,
        "wget" => wget(run, args),
        "http" | "https" | "xh" => vec![httpie(name, args)],
        "nc" | "ncat" | "netcat" | "telnet" => vec![netcat(name, args)],
        _ => match database(name, args, run.is_altered)? {
            Server::At(address) => vec![Some(address)],
            Server::Local => {
                run.outside(Outside::Remote, prefix.clone());
                return Some(());
            }
        },
    };
    addresses.dedup();
    addresses.truncate(MAX_SITES);
    (!addresses.is_empty()).then_some(())?;
    addresses.into_iter().for_each(|address| run.connect(address, prefix.clone()));
    Some(())
}

fn curl(run: &mut Run, args: &[Word]) -> Option<Vec<Option<Address>>> {
    let valued = [CURL_WRITTEN, CURL_READ, CURL_SENT, CURL_FIELDS, CURL_VALUED].join(" ");
    let options = Options::guess(args, &valued);
    note_files(run, &options, CURL_READ, CURL_WRITTEN);
    let sent = options.values(CURL_SENT).into_iter().filter_map(|value| value.strip_prefix('@'));
    let fields = options.values(CURL_FIELDS).into_iter().filter_map(|field| {
        let file = match field.split_once('=') {
            Some((_, value)) => value.strip_prefix(['@', '<'])?,
            None => field.split_once('@')?.1,
        };
        file.split(';').next()
    });
    let local = options.operands.iter().filter_map(|url| url.known()?.strip_prefix("file://"));
    sent.chain(fields).chain(local).for_each(|name| run.read(&Word::new(name)));
    // With these, it does not connect to the host in its URL.
    (!options.names("-x --proxy --connect-to --resolve --unix-socket")).then_some(())?;
    let named: Vec<_> = options.values("--url").into_iter().map(Word::new).collect();
    Some(urls(options.operands.iter().copied().chain(&named).collect()))
}

fn wget(run: &mut Run, args: &[Word]) -> Vec<Option<Address>> {
    let options = Options::guess(args, &[WGET_WRITTEN, WGET_READ, WGET_VALUED].join(" "));
    note_files(run, &options, WGET_READ, WGET_WRITTEN);
    urls(options.operands)
}

fn note_files(run: &mut Run, options: &Options, read: &str, written: &str) {
    options.values(read).into_iter().for_each(|name| run.read(&Word::new(name)));
    options.values(written).into_iter().filter(|it| *it != "-").for_each(|name| run.write(name));
}

/// The addresses of `operands`. One with no scheme may be the value of an option that is not known.
fn urls(mut operands: Vec<&Word>) -> Vec<Option<Address>> {
    if operands.iter().any(|word| word.text.contains("://")) {
        operands.retain(|word| word.text.contains("://") || word.known().is_none());
    }
    let address = |word: &&Word| {
        let is_host = |it: &Address| it.host == "localhost" || it.host.contains('.');
        Address::of_url(word, 80).filter(|it| word.text.contains("://") || is_host(it))
    };
    operands.iter().map(address).collect()
}

fn httpie(name: &str, args: &[Word]) -> Option<Address> {
    let options = Options::guess(args, "-a -A -o -p --auth --output --print --session --timeout");
    let is_method = among("DELETE GET HEAD OPTIONS PATCH POST PUT", options.operand(0));
    let url = *options.operands.get(usize::from(is_method))?;
    let port = if name == "https" { 443 } else { 80 };
    match url.known().filter(|text| text.starts_with(':')) {
        Some(short) => {
            Address::of_url(&Word::new(format!("localhost{short}").replace(":/", "/")), port)
        }
        None => Address::of_url(url, port),
    }
}

fn netcat(name: &str, args: &[Word]) -> Option<Address> {
    let options = Options::guess(args, "-G -i -p -q -s -w -x -X");
    (!options.names("-l -u -U -x --listen --udp --unixsock")).then_some(())?;
    match options.operands[..] {
        [host] if name == "telnet" => Address::new(host.known()?, 23),
        [host, port] => Address::new(host.known()?, port.known()?.parse().ok()?),
        _ => None,
    }
}

/// The server that a database's client connects to.
enum Server {
    At(Address),
    /// The machine's own, through a socket file that a sandbox does not show.
    Local,
}

/// `is_altered` says that a variable may name the host.
fn database(name: &str, args: &[Word], is_altered: bool) -> Option<Server> {
    let is_mysql = among("mariadb mysql mysqladmin mysqldump", name);
    let (port_option, port, valued) = match name {
        _ if among(POSTGRES, name) => ("-p --port", 5432, "-c -f -F -o -U -v --command"),
        _ if is_mysql => ("-P --port", 3306, "-D -e -S -u --execute --socket"),
        "redis-cli" | "valkey-cli" => ("-p", 6379, "-a -n -s"),
        "mongo" | "mongosh" => ("--port", 27017, "-p -u --eval"),
        _ => return None,
    };
    // MySQL's `-p` has its password attached, or none.
    let mut args = args.to_vec();
    args.retain(|word| !is_mysql || !word.text.starts_with("-p"));
    let options = Options::guess(&args, &format!("-h --host {port_option} {valued}"));
    let is_url = |word: &&Word| {
        let scheme = word.start().split_once("://").map(|it| it.0);
        scheme.is_some_and(|it| {
            ["postgres", "mysql", "redis", "mongodb"].iter().any(|s| it.starts_with(s))
        })
    };
    if let Some(url) = args.iter().find(is_url) {
        return Address::of_url(url, port).map(Server::At);
    }
    // PostgreSQL also takes `host=… port=…` in one word.
    let setting = |key: &str| {
        let mut parts =
            options.operands.iter().filter_map(|it| it.known()).flat_map(|it| it.split(' '));
        parts.find_map(|part| part.strip_prefix(key))
    };
    let port = match options.values(port_option).pop().or_else(|| setting("port=")) {
        Some(number) => number.parse().ok()?,
        None => (!options.names(port_option)).then_some(port)?,
    };
    let host = match options.values("-h --host").pop().or_else(|| setting("host=")) {
        Some(host) => host,
        None if options.names("-h --host -S --socket") || name == "pg_isready" => return None,
        None if is_mysql || among(POSTGRES, name) => {
            return (!is_altered && texts(&args).is_some()).then_some(Server::Local);
        }
        None if options.names("-s -u") && name.ends_with("-cli") => return None,
        None if name.starts_with("mongo") && texts(&args).is_none() => return None,
        None => "localhost",
    };
    Address::new(host, port).or_else(|| Address::of_url(&Word::new(host), port)).map(Server::At)
}
