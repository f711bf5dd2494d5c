"""The operations of `parchin check`, over HTTP."""


def test_each_caller_is_judged_by_its_own_token_in_its_own_sessions(project, serve):
    server = serve('tools = { read.effect = "read", other.effect = "read" }')
    ann = project.json("token", "create", "ann", "--scope", "read")["token"]
    bob = project.json("token", "create", "bob", "--scope", "read")["token"]
    call = {"op": "call", "session": "s", "tool": "read"}

    assert server.send("/api/check", call, key=None).status == 401
    assert server.send("/api/check", call | {"tool": "other"}, key=ann).json["gate"] == "scope"
    assert (
        "unknown `op`" in server.send("/api/check", call | {"op": "proxy"}, key=ann).json["error"]
    )
    allowed = server.send("/api/check", call, key=ann).json
    assert allowed["verdict"] == "allow"

    result = {"op": "result", "call": allowed["call"], "content": "hello"}
    session = {"x-parchin-session": "s"}
    assert "name a session" in server.send("/api/check", result, key=ann).json["error"]
    assert server.send("/api/check", result, session, bob).status == 400
    assert server.send("/api/check", result, session, ann).json["tokens"] == 1
