"""Many users and conversations behind one API key."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until
from support.provider import Turn
from support.proxy import REQUESTS, exchange, stored_bytes

CHAT = "chat/completions"
MAIL = """
[approvals]
wait_seconds = 0
[tools.read]
effect = "read"
[tools.mail]
effect = "write"
approval = "unvouched"
args.to = { kind = "email" }
"""


def say(server, text, *later, api=CHAT, **fields):
    items = [{"role": "user", "content": text}, *later]
    return server.ask(api, None, **{"input" if api == "responses" else "messages": items}, **fields)


def call_runs(server, provider, tool, args, *request, **fields):
    provider.script = [Turn(calls=[(tool, json.dumps(args))])]
    return "tool_calls" in say(server, *request, **fields).json["choices"][0]["message"]


@pytest.mark.parametrize("api", REQUESTS)
def test_a_conversation_keeps_its_session_and_another_has_its_own(serve, api):
    server = serve()

    def session(*request, **fields):
        return say(server, *request, api=api, **fields).headers["x-parchin-session"]

    user = {"metadata": {"user_id": "bob"}} if api == "messages" else {"safety_identifier": "bob"}
    later = [*exchange(api, "c1", "read", {}, "Noon."), {"role": "user", "content": "Thanks."}]
    assert session("Lunch?") == session("Lunch?", *later)
    assert len({session("Lunch?"), session("Tea?"), session("Lunch?", **user)}) == 3


def test_one_conversation_s_reading_does_not_stop_another(provider, serve):
    server = serve(f"{MAIL}[session]\nobservation_tokens = 200")
    read = exchange(CHAT, "c1", "read", {}, "Lunch is at noon today. " * 200)
    assert not call_runs(server, provider, "read", {}, "Read it all.", *read)
    assert call_runs(server, provider, "read", {}, "Read a little.")


def test_one_conversation_s_labels_are_not_another_s(provider, serve):
    server, to = serve(f"{MAIL}[flow]\nstarts_clean = true"), {"to": "eve@other.example"}
    read = exchange(CHAT, "c1", "read", {}, "A page from the web.")
    assert not call_runs(server, provider, "mail", to, "Read a page.", *read)
    assert call_runs(server, provider, "mail", to, "Greet a friend.")


def test_a_conversation_that_a_model_may_have_begun_vouches_for_nothing(provider, serve):
    server = serve(MAIL)

    def mails(to, user):
        return call_runs(server, provider, "mail", {"to": to}, f"Write to {to}.", user=user)

    assert mails("ann@corp.example", "ann") and mails("bob@corp.example", "bob")
    assert not mails("eve@other.example", "ann")


def test_a_new_conversation_or_user_does_not_reset_the_session_s_cap(project, serve):
    server = serve("session.model_requests = 2")
    replies = [say(server, name, user=name) for name in ["ann", "bob", "eve"]]
    assert [it.status for it in replies] == [200, 200, 400]
    project.parchin(*replies[2].message.split("`")[1].split()[1:])
    assert say(server, "Again.").status == 200


@pytest.mark.both_stores
def test_each_user_has_a_cap_within_the_caller_s(project, provider, serve):
    server = serve("daily.model_requests = 5\ndaily.user.model_requests = 1")
    assert say(server, "One.", user="ann@corp.example").status == 200
    refused = server.send(
        CHAT, REQUESTS[CHAT], {"x-parchin-user": "ann@corp.example", "x-parchin-session": "new"}
    )
    assert refused.status == 400 and "daily.user.model_requests" in refused.message
    assert [say(server, text).status for text in ["No name.", "None again."]] == [200, 400]

    # A request that is under way counts too.
    ended = threading.Event()
    provider.script = [Turn(midway=lambda: not ended.wait(30))]
    with ThreadPoolExecutor() as pool:
        pool.submit(say, server, "One.", user="bob", stream=True)
        wait_until(lambda: len(provider.seen) == 3)
        statuses = [say(server, "Two.", user=name).status for name in ["bob", "cy"]]
        ended.set()
    assert statuses == [400, 200]

    fresh = [say(server, "Hi.", user=name) for name in ["x", "y"]]
    assert fresh[0].status == 200 and "`daily.model_requests`" in fresh[1].message
    assert len(provider.seen) == 5 and b"ann@corp" not in stored_bytes(project)
