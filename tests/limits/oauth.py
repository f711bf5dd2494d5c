"""The limits on what an identity provider, or a server that wants a token, sends."""

import json

from support.limits import cap, trial
from support.policies import OPEN
from support.policies import server as server_table
from support.remote import post
from support.wire import Wire

RESOURCE = "http://127.0.0.1/mcp"


def behind_issuer(door, size=0, redirects=0):
    """A gateway whose identity provider takes any token, and has its first word as the subject.

    The provider's metadata has `size` bytes, and is reached after `redirects`.
    """

    def answer(request):
        if request.command == "POST":
            subject = request.body.decode().removeprefix("token=").split("&")[0].split("-")[0]
            return 200, {}, {"active": True, "aud": RESOURCE, "sub": subject}
        if (hops := request.path.count("~")) < redirects:
            return 302, {"location": "/" + "~" * (hops + 1)}, ""
        metadata = {"issuer": issuer.url, "introspection_endpoint": f"{issuer.url}/introspect"}
        return 200, {}, json.dumps(metadata).ljust(size)

    issuer = door.peer(answer)
    door.project.env["SECRET"] = "dummy"
    return door.serve(f"""
        [auth]
        issuer = "{issuer.url}"
        resource = "{RESOURCE}"
        client_id = "gateway"
        client_secret_env = "SECRET"
    """)


@trial("An identity provider's token")
def _(door, most):
    server = behind_issuer(door)
    fits, over = (post(server, "ann-".ljust(n, "a")) for n in (most, most + 1))
    assert (fits.status, over.status) == (200, 401) and "too long" in over.message


@trial("The subject of such a token")
def _(door, most):
    server = behind_issuer(door)
    fits, over = (post(server, "a" * n) for n in (most, most + 1))
    assert (fits.status, over.status) == (200, 401) and "subject" in over.message


@trial("An OAuth document")
def _(door, most):
    assert post(behind_issuer(door, size=most), "ann").status == 200
    server = behind_issuer(door, size=most + 1)
    assert post(server, "ann").status == 503
    assert f"limit of {most >> 20} MB" in server.log.read_text()


@trial("Redirects on the way to one")
def _(door, most):
    assert post(behind_issuer(door, redirects=most), "ann").status == 200
    server = behind_issuer(door, redirects=most + 1)
    assert post(server, "ann").status == 503 and "redirects too often" in server.log.read_text()


def are_offered(door, scopes):
    """Whether the person is told to log in with the scopes that a server says are lacking."""
    challenge = f'Bearer error="insufficient_scope", scope="{" ".join(scopes)}"'
    peer = door.peer(lambda _: (403, {"www-authenticate": challenge}, ""))
    with Wire(door.project, door.project.policy(OPEN + server_table(url=peer.url))) as gateway:
        cap(gateway.process)
        message = gateway.request("tools/list")["message"]
    assert (f"--scope {scopes[-1]}" in message) != ("does not name" in message), message
    return "--scope" in message


@trial("Scopes that it says a token lacks")
def _(door, most):
    scopes = [f"s{n}" for n in range(most + 1)]
    assert are_offered(door, scopes[1:]) and not are_offered(door, scopes)


@trial("Such a scope")
def _(door, most):
    assert are_offered(door, ["s" * most]) and not are_offered(door, ["s" * (most + 1)])
