"""A real PostgreSQL server on loopback, which takes only TLS and passwords."""

import base64
import datetime
import hashlib
import hmac
import ipaddress
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .remote import free_port

PASSWORD = "dummy-db-password"


def programs():
    """Debian keeps the server's programs off the PATH."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    assert found[0], "PostgreSQL is not installed; run scripts/install-test-tools"
    return Path(found[0]).resolve().parent


def certify(folder):
    """Writes ca.pem, and server.pem with server.key for the address 127.0.0.1 alone."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def write(name, public, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={it}") for it in (name, "ca"))
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, public, serial, now - day, now + day)
        signed = builder.add_extension(extension, critical=False).sign(authority, hashes.SHA256())
        (folder / f"{name}.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))

    write("ca", authority.public_key(), x509.BasicConstraints(ca=True, path_length=None))
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    write("server", key.public_key(), x509.SubjectAlternativeName([address]))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "server.key").write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
    (folder / "server.key").chmod(0o600)


def quick_verifier():
    """The password as SCRAM keeps it, hashed once. The server's own 4,096 rounds would be most of
    the time that a short command takes in an unoptimised build."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, 1)
    client, server = (hmac.digest(salted, key, "sha256") for key in (b"Client Key", b"Server Key"))
    parts = (
        base64.b64encode(it).decode() for it in (salt, hashlib.sha256(client).digest(), server)
    )
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


class Postgres:
    def __init__(self, folder):
        self.folder, self.port, self.numbers = folder, free_port(), itertools.count()
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        certify(folder)
        for path in [folder, *folder.iterdir()] if self.user else []:
            shutil.chown(path, self.user)
        self.run(
            "initdb", "--no-sync", "--username=admin", "--encoding=UTF8", "--no-locale", "data"
        )
        rules = "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        (folder / "data/pg_hba.conf").write_text(rules)
        # With this default, a crash loses the latest commits of a client that does not overrule it.
        (folder / "data/postgresql.auto.conf").write_text(f"""
            synchronous_commit = off
            fsync = off
            listen_addresses = '127.0.0.1'
            port = {self.port}
            unix_socket_directories = '{folder}'
            ssl = on
            ssl_cert_file = '{folder}/server.pem'
            ssl_key_file = '{folder}/server.key'
        """)
        self.start()
        self.sql(f"CREATE ROLE parchin LOGIN PASSWORD '{quick_verifier()}'")

    def run(self, program, *args):
        options = {"user": self.user, "cwd": self.folder, "env": {}, "text": True}
        done = subprocess.run([programs() / program, *args], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        self.run("pg_ctl", "-D", "data", "-l", "log", "-w", "start")

    def crash(self):
        """Stops it with no checkpoint, so that it must recover."""
        self.run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def sql(self, statement, database="postgres"):
        return self.client("psql", database, "-XAtq", "-c", statement).strip()

    def client(self, program, database, *args):
        where = ["-h", str(self.folder), "-p", str(self.port), "-U", "admin", "-d", database]
        return self.run(program, *where, *args)

    def load(self, dump, database):
        (self.folder / "dump.sql").write_text(dump)
        self.client("psql", database, "-Xq", "-v", "ON_ERROR_STOP=1", "-f", "dump.sql")

    def dump(self, database, *options):
        lines = self.client("pg_dump", database, *options).splitlines()
        return [line for line in lines if not line.startswith("\\")]

    def serve(self, project):
        """Moves the project's store into a new database, and returns that one's name."""
        name = f"store{next(self.numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER parchin")
        address = f"parchin:{PASSWORD}@127.0.0.1:{self.port}/{name}"
        project.env["PARCHIN_STORE"] = f"postgres://{address}?sslrootcert={self.folder}/ca.pem"
        return name


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        try:
            yield server
        finally:
            server.crash()
