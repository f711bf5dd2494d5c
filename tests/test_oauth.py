"""OAuth on both sides of the gateway, against oidc-provider."""

import base64
import hmac
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from support import FILESYSTEM, PARCHIN, wait_until
from support.browser import visit
from support.policies import BROWSER, OPEN, server
from support.remote import free_port, post
from support.wire import Wire, text

RESOURCE = "https://tools.example/mcp"
FILES = """
tools."read_text_file".scope = "read"
tools."write_file" = { scope = "write", approval = "never" }
""" + server(command=FILESYSTEM)
WRITE = {"name": "write_file", "arguments": {"path": "new.txt", "content": "written"}}


def auth(issuer, resource=RESOURCE, more=""):
    return f'{FILES}\n[auth]\nissuer = "{issuer.url}"\nresource = "{resource}"\n{more}'


def encode(part):
    part = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(part).decode().rstrip("=")


def wait_for_expiry(token):
    end = jwt.decode(token, options={"verify_signature": False})["exp"]
    wait_until(lambda: time.time() > end)


def test_a_read_only_token_reads_and_cannot_write(project, gateway, issuer):
    project.write("notes.txt", "tea")
    started, reader = gateway(auth(issuer)), issuer.token(RESOURCE, "read")
    metadata = "/.well-known/oauth-protected-resource/mcp"
    challenge = f'scope="read", resource_metadata="https://tools.example{metadata}"'
    assert post(started).headers["www-authenticate"] == f'Bearer realm="parchin", {challenge}'
    assert started.send(metadata, key=None).json["authorization_servers"] == [issuer.url]

    tools = post(started, reader).json["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["read_text_file", "parchin__more"]
    read = {"name": "read_text_file", "arguments": {"path": "notes.txt"}}
    assert text(post(started, reader, "tools/call", **read).json["result"]) == "tea"
    refused = post(started, reader, "tools/call", **WRITE)
    assert refused.status == 403 and not (project.path / "new.txt").exists()
    for part in ['error="insufficient_scope"', 'scope="read write"', metadata]:
        assert part in refused.headers["www-authenticate"]
    post(started, issuer.token(RESOURCE, "write"), "tools/call", **WRITE)
    assert (project.path / "new.txt").read_text() == "written"


def test_each_kind_of_bad_token_is_refused_for_its_own_reason(project, gateway, new_issuer):
    issuer, other = new_issuer(), new_issuer()
    started = gateway(auth(issuer, more='algorithms = ["RS256"]'))
    good, reader = (issuer.token(RESOURCE, scope) for scope in ("write", "read"))
    head, claims, _ = good.split(".")
    shared = f"{encode({'alg': 'HS256'})}.{claims}"
    mac = hmac.digest(issuer.http.get("/jwks").content, shared.encode(), "sha256")
    bad = [
        (issuer.token("https://other.example/mcp", "write"), "another audience"),
        (other.token(RESOURCE, "write"), "another issuer"),
        (f"{encode({'alg': 'none'})}.{claims}.", "algorithm is not allowed"),
        (f"{shared}.{encode(mac)}", "algorithm is not allowed"),
        (f"{head}.{claims}.{reader.split('.')[2]}", "signature is not valid"),
        (f"{head}.{claims}.", "signature is not valid"),
        ("opaque", "neither a JWT"),
    ]
    issuer.settings(seconds=1)
    wait_for_expiry(expired := issuer.token(RESOURCE, "write"))
    issuer.settings(seconds=3600, algorithm="ES256")
    bad += [(expired, "has expired"), (issuer.token(RESOURCE, "write"), "algorithm is not allowed")]
    for token, reason in bad:
        reply = post(started, token, "tools/call", **WRITE)
        assert reply.status == 401 and reason in reply.message, reason
        assert 'error="invalid_token"' in reply.headers["www-authenticate"]
    assert not (project.path / "new.txt").exists()
    assert post(started, good, "tools/call", **WRITE).status == 200
    assert (project.path / "new.txt").exists()


def test_keys_of_each_kind_work_and_can_be_rotated(gateway, issuer):
    started = gateway(auth(issuer))
    for algorithm in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "EdDSA"]:
        issuer.settings(algorithm=algorithm)
        assert post(started, old := issuer.token(RESOURCE, "read")).status == 200, algorithm
    issuer.http.get("/test/rotate")
    new = issuer.token(RESOURCE, "read")
    assert post(started, new).status == 200
    assert post(started, old).status == 401
    issuer.close()
    assert post(started, new).status == 200
    assert post(gateway(auth(issuer)), new).status == 503


def test_an_opaque_token_is_introspected(project, gateway, issuer):
    project.env["SECRET"] = "dummy"
    started = gateway(auth(issuer, more='client_id = "gateway"\nclient_secret_env = "SECRET"'))
    issuer.settings(format="opaque")
    reader, revoked = (issuer.token(RESOURCE, "read") for _ in range(2))
    issuer.http.post("/token/revocation", data={"token": revoked}, auth=("gateway", "dummy"))
    assert "." not in reader and post(started, reader).status == 200
    assert post(started, reader, "tools/call", **WRITE).status == 403
    assert "revoked" in post(started, revoked).message
    assert "audience" in post(started, issuer.token("https://other.example", "read")).message


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_client_finds_its_way_to_a_token(project, gateway, issuer, mode):
    callback, answer, port = "http://127.0.0.1/callback", {}, free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    started = gateway(auth(issuer, url), port=port)

    async def browse(page):
        answer.clear()
        answer.update(parse_qsl(urlsplit(visit(page, until=callback)).query))

    async def come_back():
        return AuthorizationCodeResult(**answer)

    about = OAuthClientMetadata(redirect_uris=[callback], token_endpoint_auth_method="none")
    oauth = OAuthClientProvider(url, about, Memory(), browse, come_back)
    async with (
        httpx2.AsyncClient(auth=oauth, trust_env=False, timeout=90) as http,
        Client(streamable_http_client(f"{started.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert "write_file" not in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool(**WRITE)).is_error
    asked = [set(seen["scope"].split()) for seen in issuer.settings()["authorizations"]]
    assert [scopes - {"offline_access"} for scopes in asked] == [{"read"}, {"read", "write"}]
    assert project.json("log", "--kind", "decision")[-1]["caller"] == "user:ann"


@pytest.fixture
def up(project, bridge, issuer):
    project.env["BROWSER"] = BROWSER
    return bridge("modern", issuer)


@pytest.mark.sqlite
def test_login_step_up_and_logout(project, issuer, up):
    policy = project.policy(OPEN + server(url=up.url))
    with Wire(project, policy, "modern") as wire:
        assert "run `parchin login up`" in text(wire.call("echo"))
        assert project.json("login", "up", *policy)["scopes"] == ["read"]
        [asked] = issuer.settings()["authorizations"]
        assert (asked["scope"], asked["resource"]) == ("read offline_access", up.url)
        assert asked["code_challenge_method"] == "S256"
        assert text(wire.call("echo", {"text": "in"})) == "in"

        for _ in range(2):
            assert "lacks the scope `write`" in text(wire.call("grow", {"why": "more"}))
        assert text(wire.call("echo", {"text": "meanwhile"})) == "meanwhile"
        assert project.json("login", "up", *policy)["scopes"] == ["read"]
        shown = project.approve()
        assert (shown["tool"], shown["args"]) == ("grow", {"why": "more"})
        assert "`write`" in shown["reason"]
        assert "must now run `parchin login up`" in text(wire.call("grow"))
        assert "grow" not in str(wire.reached_server("tools/call"))
        assert project.json("login", "up", *policy)["scopes"] == ["read", "write"]
        assert text(wire.call("grow")) == "done"
        assert issuer.settings()["registrations"] == 1

        token = up.calls()[-1]["authorization"].removeprefix("Bearer ")
        assert token not in project.parchin("log", "--json").stdout
        holders = [
            file for file in project.state.iterdir() if b"refresh_token" in file.read_bytes()
        ]
        assert holders and all(file.stat().st_mode & 0o077 == 0 for file in holders)
        assert project.json("logout", "up", *policy)["revoked"]
        assert "run `parchin login up`" in text(wire.call("echo"))
        assert not project.json("logout", "up", *policy)["was_logged_in"]


def test_racing_processes_refresh_once(project, issuer, up, closing):
    policy = project.policy(OPEN + server(url=up.url))
    project.parchin("login", "up", *policy)
    wires = [closing.enter_context(Wire(project, policy, "modern")) for _ in range(6)]
    issuer.settings(seconds=2)
    project.parchin("login", "up", *policy)
    issuer.settings(seconds=3600)
    time.sleep(2)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda w: text(w.call("echo", {"text": "hi"})), wires)) == ["hi"] * 6
    assert issuer.settings()["grants"] == ["authorization_code"] * 2 + ["refresh_token"]
    up.fault = 401
    assert text(wires[0].call("echo", {"text": "renewed"})) == "renewed"
    assert issuer.settings()["grants"][2:] == ["refresh_token"] * 2


def test_a_login_that_cannot_be_renewed_says_so(project, issuer, up):
    policy = project.policy(OPEN + server(url=up.url))
    issuer.settings(seconds=1)
    project.parchin("login", "up", *policy)
    issuer.http.get("/test/revoke")
    time.sleep(1)
    with Wire(project, policy, "modern") as wire:
        for _ in range(2):
            assert "the login has expired" in text(wire.call("echo"))
    assert issuer.settings()["grants"] == ["authorization_code", "invalid_grant"]


@pytest.mark.parametrize("client", ["robot", "signer"])
def test_client_credentials_need_no_login_but_more_scopes_need_a_person(
    project, issuer, up, client
):
    project.env["SECRET"] = "dummy secret: 100%"
    project.write("key.pem", issuer.client_key)
    keys = {"client_credentials": True, "client_id": client, "issuer": issuer.url}
    keys |= (
        {"client_secret_env": "SECRET"} if client == "robot" else {"private_key_file": "key.pem"}
    )
    policy = OPEN + server(url=up.url, **{f"oauth.{key}": value for key, value in keys.items()})
    with Wire(project, project.policy(policy), "modern") as wire:
        assert text(wire.call("echo", {"text": "in"})) == "in"
        assert "approval pending" in text(wire.call("grow"))
        project.parchin("reject", project.json("approvals")[0]["call"], "not today")
        assert "will not grant it: not today" in text(wire.call("grow"))
        assert "approval pending" in text(wire.call("grow", _meta={"sessionId": "later"}))
        assert issuer.settings()["grants"] == ["client_credentials"]
        project.approve()
        assert text(wire.call("grow", _meta={"sessionId": "later"})) == "done"
        assert [call["name"] for call in wire.reached_server("tools/call")] == ["echo", "grow"]


def test_a_login_that_goes_wrong_says_why_and_stores_nothing(project, issuer, up):
    def fails(words, name="up", **keys):
        policy = project.policy(OPEN + server(url=up.url, **keys))
        assert words in project.parchin("login", name, *policy, status=2).stderr

    fails("it has: up", "typo")
    fails("fixed token", token_env="TOKEN")
    fails("`oauth.issuer`", **{"oauth.issuer": up.origin})
    issuer.settings(user="nobody")
    fails("access_denied")
    up.metadata["resource"] = issuer.url
    fails("about another resource")
    assert project.json("log", "--kind", "login") == [] and issuer.settings()["grants"] == []


def test_a_callback_with_another_state_is_ignored(project, issuer, up):
    command = [PARCHIN, "login", "up", "--no-browser", *project.policy(server(url=up.url))]
    with subprocess.Popen(command, env=project.env, stderr=subprocess.PIPE, text=True) as login:
        page = next(line for line in login.stderr if line.startswith("http")).strip()
        callback = dict(parse_qsl(urlsplit(page).query))["redirect_uri"]
        assert visit(f"{callback}?code=planted&state=guess&iss={issuer.url}").status_code == 400
        assert visit(page).status_code == 200 and login.wait() == 0
    assert issuer.settings()["grants"] == ["authorization_code"]
