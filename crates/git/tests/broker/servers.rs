//! Small HTTP servers for the tests: `git http-backend` behind a password, and a mock of GitHub.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::world::{FORGE_TOKEN, World};

/// `me:` and the password, in Base64.
pub const BASIC: &str = "bWU6ZHVtbXktd29yZC1mb3ItdGhlLXJlbW90ZQ==";

/// Each request's first line and body, with the size of the reply.
pub type Log = Arc<Mutex<Vec<(String, usize)>>>;

struct Http {
    method: String,
    target: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

/// Serves the world's repositories, and returns the address.
pub fn git_server(world: &World) -> (String, Log) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, root) = (listener.local_addr().unwrap().to_string(), world.root.clone());
    let log = serve(
        move || listener.accept().unwrap().0,
        move |request| {
            let header = |name: &str| request.headers.get(name).cloned().unwrap_or_default();
            if header("authorization") != format!("Basic {BASIC}") {
                return b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm=\"git\"\r\n\r\n"
                    .to_vec();
            }
            let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
            let mut command = Command::new("git");
            command.arg("http-backend").env("GIT_PROJECT_ROOT", &root).env("HOME", &root);
            command.envs([
                ("GIT_HTTP_EXPORT_ALL", "1"),
                ("REMOTE_USER", "me"),
                ("PATH_INFO", path),
            ]);
            command.envs([("REQUEST_METHOD", request.method.as_str()), ("QUERY_STRING", query)]);
            command
                .env("CONTENT_TYPE", header("content-type"))
                .env("GIT_PROTOCOL", header("git-protocol"));
            command.env("HTTP_CONTENT_ENCODING", header("content-encoding"));
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            child.stdin.take().unwrap().write_all(&request.body).unwrap();
            [b"HTTP/1.0 200 OK\r\n".to_vec(), child.wait_with_output().unwrap().stdout].concat()
        },
    );
    (address, log)
}

/// Sends all of the outer `gh`'s requests to a mock, and makes the project `orchard-coop/orchard`.
pub fn forge_server(world: &World) -> Log {
    let socket = world.root.join("forge");
    fs::create_dir(world.root.join("home/gh")).unwrap();
    fs::write(
        world.root.join("home/gh/config.yml"),
        format!("http_unix_socket: {}\n", socket.display()),
    )
    .unwrap();
    world.outside("git remote set-url origin https://github.com/orchard-coop/orchard.git");
    let listener = UnixListener::bind(socket).unwrap();
    serve(
        move || listener.accept().unwrap().0,
        |request| {
            let body = String::from_utf8_lossy(&request.body);
            let reply = if !request.headers["authorization"].ends_with(FORGE_TOKEN) {
                "{}".to_owned()
            } else if body.contains("createPullRequest") {
                r#"{"data":{"createPullRequest":{"pullRequest":{"id":"P","url":"https://github.com/orchard-coop/orchard/pull/8"}}}}"#.to_owned()
            } else if body.contains(r#""headRefName":"reviewed""#) {
                r#"{"data":{"repository":{"pullRequests":{"nodes":[{"number":7,"state":"OPEN","headRefName":"reviewed"}]}}}}"#.to_owned()
            } else if body.contains("pullRequests(") {
                r#"{"data":{"repository":{"pullRequests":{"nodes":[]}}}}"#.to_owned()
            } else if request.target == "/graphql" {
                r#"{"data":{"repository":{"id":"R","name":"orchard","owner":{"login":"orchard-coop"},"defaultBranchRef":{"name":"main"},"viewerPermission":"WRITE"}}}"#.to_owned()
            } else {
                format!(r#"[{{"tag_name":"v1.4","echo":"{FORGE_TOKEN}"}}]"#)
            };
            format!("HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{reply}").into_bytes()
        },
    )
}

fn serve<S: Read + Write>(
    accept: impl Fn() -> S + Send + 'static,
    answer: impl Fn(&Http) -> Vec<u8> + Send + 'static,
) -> Log {
    let log = Log::default();
    let kept = log.clone();
    std::thread::spawn(move || {
        loop {
            let mut stream = BufReader::new(accept());
            let head: Vec<_> = stream
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let Some((first, headers)) = head.split_first() else { continue };
            let headers = headers.iter().filter_map(|line| line.split_once(": "));
            let headers: HashMap<_, _> =
                headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
            let mut body =
                vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut body).unwrap();
            while headers.contains_key("transfer-encoding") {
                let size = stream.by_ref().lines().next().unwrap().unwrap();
                let mut chunk = vec![0; usize::from_str_radix(&size, 16).unwrap() + 2];
                stream.read_exact(&mut chunk).unwrap();
                body.extend(&chunk[..chunk.len() - 2]);
                if size == "0" {
                    break;
                }
            }
            let mut words = first.split(' ').map(str::to_owned);
            let request = Http {
                method: words.next().unwrap(),
                target: words.next().unwrap(),
                headers,
                body,
            };
            let reply = answer(&request);
            kept.lock()
                .unwrap()
                .push((format!("{first} {}", String::from_utf8_lossy(&request.body)), reply.len()));
            stream.get_mut().write_all(&reply).unwrap();
        }
    });
    log
}

pub fn has(log: &Log, text: &str) -> bool {
    log.lock().unwrap().iter().any(|(request, _)| request.contains(text))
}
