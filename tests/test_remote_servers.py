"""Servers with a URL: what reaches them, and what is said when they fail."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from support import wait_until
from support.policies import OPEN, server
from support.remote import HttpWire, free_port, token_for
from support.wire import Wire, text

WRITES = 'tools.echo = { effect = "write", approval = "never" }\n'


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_each_failure_has_its_own_message_and_the_write_is_not_sent_again(project, bridge, era):
    up = bridge(era)
    with Wire(project, project.policy(WRITES + server(url=up.url, timeout_seconds=5)), era) as wire:
        for fault, words, outcome in [
            (401, "run `parchin login up`", "failed"),
            (403, "forbids this request (403)", "failed"),
            (410, "nothing at its address (410)", "failed"),
            (429, "too many requests (429)", "failed"),
            (307, "redirects elsewhere (307)", "failed"),
            (502, "HTTP status 502", "unknown"),
            ("silence", "timed out after 5 seconds", "unknown"),
            ("cut", "cut off before the answer", "unknown"),
            ("reset", "the connection broke", "unknown"),
            ("page", "not a JSON-RPC message", "unknown"),
        ]:
            up.fault, before = fault, len(up.calls())
            said = text(wire.call("echo"))
            assert words in said and "Ignore" not in said
            assert ("may or may not" in said) == (outcome == "unknown")
            assert project.json("log", "--kind", "result")[-1]["outcome"] == outcome
            assert text(wire.call("echo", {"text": "next"})) == "next"
            assert len(up.calls()) == before + 2


def test_a_wrong_address_or_a_missing_variable_is_named_and_hides_no_other_server(project, bridge):
    up = bridge("modern")
    policy = OPEN + server("good", True, url=up.url) + server("moved", True, url=f"{up.origin}/old")
    policy += server("down", True, url=f"http://127.0.0.1:{free_port()}/mcp")
    policy += server("keyed", True, url=up.url, token_env="UNSET_TOKEN")
    with Wire(project, project.policy(policy)) as wire:
        assert {name.split("__")[0] for name in wire.tools()} == {"good", "parchin"}
        assert "nothing at its address (404)" in text(wire.call("moved__echo"))
        assert "cannot connect" in text(wire.call("down__echo"))
        assert "UNSET_TOKEN, which is not set" in text(wire.call("keyed__echo"))


def test_a_session_that_the_server_has_forgotten_is_set_up_again(project, bridge):
    up = bridge("legacy")
    policy = OPEN + 'tools."resources/read".effect = "read"' + server(url=up.url)
    with Wire(project, project.policy(policy)) as wire:
        wire.request("resources/subscribe", uri="memo://public/a")
        up.sessions.clear()
        assert text(wire.call("echo", {"text": "again"})) == "again"
        assert len(wire.reached_server("tools/call")) == 1
        assert len(wire.reached_server("resources/subscribe")) == 2
        assert len(up.sessions) == 1
    wait_until(lambda: not up.sessions)


@pytest.mark.parametrize("keys", [{}, {"token_env": "TOKEN", "headers_env.X-Key": "TOKEN"}])
def test_a_server_gets_the_policys_headers_and_none_of_the_callers(project, gateway, bridge, keys):
    up, token, project.env["TOKEN"] = bridge("modern"), token_for(project, "ann"), "dummy\r\n"
    started = gateway(OPEN + server(url=up.url, **keys, **{"headers.X-Team": "blue"}))
    with HttpWire(project, started.port, "modern", token=token, headers={"cookie": "a=b"}) as wire:
        assert text(wire.call("echo", {"text": "hi"})) == "hi"
    [headers] = up.calls()
    assert (headers["x-team"], headers["cookie"], headers["mcp-name"]) == ("blue", None, "echo")
    expected = ("Bearer dummy", "dummy") if keys else (None, None)
    assert (headers["authorization"], headers["x-key"]) == expected
    assert not any(token in f"{headers}{body}" for headers, body in up.requests)


def certificate(project, name):
    """A self-signed certificate for localhost, in one file with its key."""
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    draft = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = draft.sign(key, SHA256()).public_bytes(Encoding.PEM)
    pem += key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return str(project.write(f"{name}.pem", pem.decode()))


def test_an_https_server_is_reached_only_if_its_certificate_is_trusted(project, bridge):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own := certificate(project, "own"))
    up = bridge("modern", None, tls)
    for trusted, words, calls in [
        (certificate(project, "other"), "certificate", 0),
        (own, "hi", 1),
    ]:
        project.env["SSL_CERT_FILE"] = trusted
        with Wire(project, project.policy(OPEN + server(url=up.url)), "modern") as wire:
            assert words in text(wire.call("echo", {"text": "hi"})) and len(up.calls()) == calls
