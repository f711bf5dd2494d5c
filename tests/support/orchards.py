"""One small app in Python, Node and Rust, with the commands that a developer runs on it.

It counts the crates that a harvest fills, and forgets the last one. Its settings are in `.env`.
The database test speaks just enough of PostgreSQL's protocol for one query, with no password.
"""

from dataclasses import dataclass

from .registries import PACKAGE, CargoRegistry, NpmRegistry, PythonIndex


@dataclass
class Orchard:
    registry: type
    files: dict[str, str]
    #: A file, its wrong line, and the right one.
    fix: tuple[str, str, str]
    #: The name and text of a dev server, which needs the dependency.
    server: tuple[str, str]
    unit_tests: str
    database_tests: str
    #: What a new checkout needs before a dependency can be added.
    prepare: list[str]
    add: str
    #: Follows `add` and `upgrade`, to record, check or build the dependency.
    settle: str
    #: Has a place for the version.
    upgrade: str
    serve: str


PYTHON = Orchard(
    registry=PythonIndex,
    files={
        ".gitignore": ".env\n.venv\n__pycache__\n",
        "orchard.py": """\
def crates(apples):
    return apples // 12


def setting(name):
    with open(".env") as lines:
        return dict(line.strip().split("=", 1) for line in lines)[name]
""",
        "test_crates.py": """\
import unittest

from orchard import crates


class Crates(unittest.TestCase):
    def test_the_last_crate_counts(self):
        self.assertEqual(crates(25), 3)
""",
        "test_database.py": r"""import socket
import unittest

from orchard import setting


def framed(body):
    return (len(body) + 4).to_bytes(4, "big") + body


class Database(unittest.TestCase):
    def test_the_harvest(self):
        with socket.create_connection(("127.0.0.1", int(setting("DB_PORT")))) as link:
            link.sendall(framed(b"\0\3\0\0user\0orchard\0\0"))
            link.sendall(b"Q" + framed(b"SELECT sum(apples) || ' apples' FROM harvest\0"))
            link.sendall(b"X" + framed(b""))
            self.assertIn(b"25 apples", link.makefile("rb").read())
""",
    },
    fix=("orchard.py", "    return apples // 12", "    return (apples + 11) // 12"),
    server=(
        "server.py",
        """\
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from orchard import crates, setting
from tally import label


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(label(crates(25)).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(setting("PORT"))), Page)
print("listening", flush=True)
server.serve_forever()
""",
    ),
    unit_tests="python3 -m unittest test_crates",
    database_tests="python3 -m unittest test_database",
    prepare=["python3 -m venv .venv"],
    add=f".venv/bin/pip install {PACKAGE}",
    settle=".venv/bin/pip freeze > requirements.txt",
    upgrade=f".venv/bin/pip install {PACKAGE}=={{}}",
    serve=".venv/bin/python server.py",
)

NODE = Orchard(
    registry=NpmRegistry,
    files={
        ".gitignore": ".env\nnode_modules\n",
        "package.json": """\
{
  "name": "orchard",
  "private": true,
  "scripts": {
    "dev": "node server.js",
    "test": "node --test crates.test.js",
    "test:database": "node --test database.test.js"
  }
}
""",
        "orchard.js": r"""const fs = require("node:fs");

exports.crates = (apples) => Math.floor(apples / 12);

exports.setting = (name) =>
  Object.fromEntries(fs.readFileSync(".env", "utf8").split("\n").map((it) => it.split("=")))[name];
""",
        "crates.test.js": """\
const assert = require("node:assert");
const test = require("node:test");
const { crates } = require("./orchard");

test("the_last_crate_counts", () => assert.equal(crates(25), 3));
""",
        "database.test.js": r"""const assert = require("node:assert");
const net = require("node:net");
const { text } = require("node:stream/consumers");
const test = require("node:test");
const { setting } = require("./orchard");

const framed = (body) => "\0\0\0" + String.fromCharCode(body.length + 4) + body;

test("the_harvest", async () => {
  const link = net.connect(Number(setting("DB_PORT")), "127.0.0.1");
  link.write(framed("\0\x03\0\0user\0orchard\0\0"));
  link.write("Q" + framed("SELECT sum(apples) || ' apples' FROM harvest\0"));
  link.write("X" + framed(""));
  assert.match(await text(link), /25 apples/);
});
""",
    },
    fix=(
        "orchard.js",
        "exports.crates = (apples) => Math.floor(apples / 12);",
        "exports.crates = (apples) => Math.ceil(apples / 12);",
    ),
    server=(
        "server.js",
        """\
const http = require("node:http");
const { label } = require("tally");
const { crates, setting } = require("./orchard");

http
  .createServer((_, response) => response.end(label(crates(25))))
  .listen(Number(setting("PORT")), "127.0.0.1", () => console.log("listening"));
""",
    ),
    unit_tests="npm test",
    database_tests="npm run test:database",
    prepare=[],
    add=f"npm install {PACKAGE}",
    settle=f"npm ls {PACKAGE}",
    upgrade=f"npm install {PACKAGE}@{{}}",
    serve="npm run dev",
)

RUST = Orchard(
    registry=CargoRegistry,
    files={
        ".gitignore": ".env\ntarget\n",
        "Cargo.toml": '[package]\nname = "orchard"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": """\
pub fn crates(apples: u32) -> u32 {
    apples / 12
}

pub fn port(name: &str) -> u16 {
    let settings = std::fs::read_to_string(".env").unwrap();
    let value = settings.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap().parse().unwrap()
}

#[test]
fn the_last_crate_counts() {
    assert_eq!(crates(25), 3);
}
""",
        "tests/database.rs": r"""use std::io::{Read, Write};

fn framed(kind: &str, body: &str) -> Vec<u8> {
    [kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

#[test]
fn the_harvest() {
    let mut link = std::net::TcpStream::connect(("127.0.0.1", orchard::port("DB_PORT"))).unwrap();
    link.write_all(&framed("", "\0\x03\0\0user\0orchard\0\0")).unwrap();
    link.write_all(&framed("Q", "SELECT sum(apples) || ' apples' FROM harvest\0")).unwrap();
    link.write_all(&framed("X", "")).unwrap();
    let mut reply = Vec::new();
    link.read_to_end(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("25 apples"));
}
""",
    },
    fix=("src/lib.rs", "    apples / 12", "    apples.div_ceil(12)"),
    server=(
        "src/main.rs",
        r"""use std::io::{BufRead, BufReader, Write};

fn main() {
    let server = std::net::TcpListener::bind(("127.0.0.1", orchard::port("PORT"))).unwrap();
    println!("listening");
    for mut link in server.incoming().flatten() {
        BufReader::new(&link).lines().map_while(Result::ok).find(String::is_empty);
        let page = format!("HTTP/1.0 200 OK\r\n\r\n{}", tally::label(orchard::crates(25)));
        link.write_all(page.as_bytes()).ok();
    }
}
""",
    ),
    unit_tests="cargo test --lib",
    database_tests="cargo test --test database",
    prepare=[],
    add=f"cargo add {PACKAGE}",
    settle="cargo build",
    upgrade=f"cargo add {PACKAGE}@{{}}",
    serve="cargo run",
)
