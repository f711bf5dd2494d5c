"""The limits of the sandbox, undo and its egress proxy."""

import json
import textwrap

from support.limits import cap, trial
from support.wire import Wire

# For a script that runs in the sandbox, and talks to the egress proxy.
CLIENT = """
import os, socket

def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[-1])))

def status(connection, head=""):
    connection.sendall(head.encode())
    return connection.makefile().readline().split()[1]

def tunnel(address, headers=""):
    return f"CONNECT {address} HTTP/1.1\\r\\n{headers}\\r\\n"
"""


@trial("Secret and protected paths in the workspace of `exec` or a server")
def _(door, most):
    for n in range(most + 1):
        door.project.write(f"{n}.key", "")
    assert f"at most {most}" in door.run("exec", "-w", ".", "--", "true")


@trial("A file that undo keeps, unless `sandbox.undo_mb` is set")
def _(door, most):
    door.sparse("film.bin", most + 1)
    door.project.write("notes", "tea")
    assert "too large for undo" in door.run("exec", "-w", ".", "--", "rm", "film.bin", "notes")
    assert {"film.bin", "notes"} & {file.name for file in door.project.path.iterdir()} == {
        "film.bin"
    }


@trial("The diff of prepared changes")
def _(door, most):
    script = f"for n in $(seq {most // 500_000 + 1}); do yes | head -c 500000 > $n.txt; done"
    assert "dropped" in door.run("exec", "-w", ".", "--prepare", "--", "sh", "-c", script)
    assert not list(door.project.path.glob("*.txt"))


@trial("A file whose prepared change is shown")
def _(door, most):
    script = f"printf %{most}s fits > a.txt; printf %{most + 1}s over > b.txt"
    door.run("exec", "-w", ".", "--prepare", "--", "sh", "-c", script)
    fits, over = door.project.approve()["diff"].split("b.txt", 1)
    assert " fits" in fits and "NOT SHOWN" in over and "  over" not in over


@trial("An argument")
def _(door, most):
    # Linux would not pass parchin itself a longer one, so it comes from the policy.
    for size in most, most + 1:
        command = ["sh", "-c", 'printf %s "$0" > argument', "a" * size]
        policy = f"servers.up = {{ command = {json.dumps(command)}, sandbox.workspace = '.' }}"
        with Wire(door.project, door.project.policy(policy)) as gateway:
            cap(gateway.process)
            message = gateway.request("tools/list")["message"]
        assert ("over the limit" in message) == (size > most), message
        assert (door.project.path / "argument").stat().st_size == most


def through_proxy(door, script):
    """What `script` prints. It may reach the server at `listed`, and not that at `unlisted`."""
    listed, unlisted = (door.peer(lambda _: (200, {}, "")).address for _ in range(2))
    script = f"{CLIENT}\nlisted, unlisted = {listed!r}, {unlisted!r}\n{textwrap.dedent(script)}"
    policy = door.project.policy(f"sandbox.network = [{listed!r}]")
    return door.run("exec", *policy, "--", "python3", "-c", script).split()


@trial("Open connections")
def _(door, most):
    script = f"""
        held = [connect() for _ in range({most})]
        print(status(connect()), *(status(it, tunnel(listed)) for it in held))
    """
    assert through_proxy(door, script) == ["503"] + ["200"] * most


@trial("A request's headers at the egress proxy")
def _(door, most):
    script = f"""
        for size in {most}, {most + 1}:
            filler = "a" * (size - len(tunnel(listed, "a: \\r\\n")))
            print(status(connect(), tunnel(listed, f"a: {{filler}}\\r\\n")))
    """
    assert through_proxy(door, script) == ["200", "400"]


@trial("Headers in such a request")
def _(door, most):
    script = f"""
        for count in {most}, {most + 1}:
            print(status(connect(), tunnel(listed, "a: b\\r\\n" * count)))
    """
    assert through_proxy(door, script) == ["200", "400"]


@trial("Refused connections that are logged")
def _(door, most):
    script = f"""
        for address in [unlisted] * {most + 1} + [listed]:
            print(status(connect(), tunnel(address)))
    """
    assert through_proxy(door, script) == ["403"] * (most + 1) + ["200"]
    log = door.project.json("log", "--all", "--kind", "egress")
    assert [record["verdict"] for record in log] == ["deny"] * most + ["allow"]
    assert "not logged" in log[most - 1]["note"]
