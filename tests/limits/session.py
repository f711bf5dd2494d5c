"""The limits of a session's sandbox, and of the git commands that it hands to the outside."""

import contextlib
import itertools
import socket
import textwrap
import threading

from support import wait_until
from support.git_remote import PASSWORD, USER, GitRemote
from support.limits import SECRET, cap, trial
from support.remote import free_port
from support.wire import Wire, text

SHELL = "tools.shell = { effect = 'write', approval = 'never' }\nsandbox.workspace = '.'"


def session_trial(what):
    """A trial in a repository, under a policy that lets any command run inside."""

    def register(function):
        @trial(what)
        def _(door, most):
            door.project.policy("")
            # Ports and connections have threads, and the cap counts all that a stack reserves.
            door.project.env["RUST_MIN_STACK"] = str(512 << 10)
            door.project.write("../home/.gitconfig", "[user]\nname = T\nemail = t@example.test\n")
            door.project.run("git", "init", "--initial-branch=main")
            door.project.run("git", "commit", "--allow-empty", "--message=Start")
            function(door, most)

    return register


def python(door, script, then=""):
    door.project.write("script.py", textwrap.dedent(script))
    return door.shell(f"/usr/bin/python3 script.py {then}")


@trial("Sandboxes of the `shell` tool, one for each session")
def _(door, most):
    def shell(session, command):
        return text(gateway.call("shell", {"command": command}, _meta={"sessionId": f"s{session}"}))

    with Wire(door.project, door.project.policy(SHELL)) as gateway:
        cap(gateway.process)
        for session in range(most + 1):
            assert shell(session, "echo tea >/tmp/note") == "exit status 0\n"
        assert shell(1, "cat /tmp/note").endswith("tea\n")
        assert "No such file" in shell(0, "cat /tmp/note")


@session_trial("Secret and protected paths that it covers")
def _(door, most):
    # Some of git's own files are covered too.
    for n in range(most - 100):
        door.project.write(f"keys/.env.{n}", SECRET)
    assert "API_TOKEN=parchin-masked" in python(door, "print(open('keys/.env.7').read())")
    door.project.end_sessions()
    for n in range(most - 100, most + 1):
        door.project.write(f"keys/.env.{n}", SECRET)
    assert f"more than {most} secret" in door.shell("touch ran")
    assert not (door.project.path / "ran").exists()


@session_trial("A secret file whose settings are kept")
def _(door, most):
    for name, size in ("fits", most), ("over", most + 1):
        door.project.write(f"{name}/.env", f"PORT=8000\n{SECRET}".ljust(size, "\n"))
    script = "print([open(f'{name}/.env').readline() for name in ('fits', 'over')])"
    assert python(door, script).startswith("['PORT=8000\\n', '']")


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True


@session_trial("Its ports that answer on the machine")
def _(door, most):
    # These lie below the ports that the system hands out, which another test could take meanwhile.
    ports = list(itertools.islice(filter(is_free, range(20_000, 32_000)), most + 1))
    script = f"""
        import signal, socket
        held = [socket.create_server(("127.0.0.1", port)) for port in {ports}]
        signal.pause()
    """
    notes = [python(door, script, ">/dev/null 2>&1 &")]
    wait_until(lambda: notes.append(door.shell("true")) or "answers only inside" in "".join(notes))
    assert "".join(notes).count("answers only inside") == 1


@session_trial("Connections through one port")
def _(door, most):
    port, closing = free_port(), door.fixture("closing")
    script = f"""
        import socket
        server, held = socket.create_server(("127.0.0.1", {port})), []
        while True:
            held.append(server.accept()[0])
            held[-1].send(b"!")
    """
    python(door, script, ">/dev/null 2>&1 &")

    def greeting():
        with contextlib.suppress(ConnectionError):
            return closing.enter_context(socket.create_connection(("127.0.0.1", port), 10)).recv(1)

    wait_until(greeting)
    assert all(greeting() for _ in range(most - 1)) and not greeting()


@session_trial("Host names that are looked up in it")
def _(door, most):
    # The sandbox answers these itself, and asks nobody.
    script = f"""
        import socket
        for n in range({most + 1}):
            try:
                socket.gethostbyname(f"host-{{n}}.test.")
            except OSError:
                print(n)
    """
    assert python(door, script).split()[0] == str(most)


@session_trial("Git settings that one edit changes")
def _(door, most):
    for name, count in ("fits", most), ("over", most + 1):
        settings = (f'[branch "{name}-{n}"]\nrebase = true\n' for n in range(count))
        door.project.write(name, "".join(settings))
        script = """
            import os, sys
            with open(".git/config.lock", "w") as lock:
                lock.write(open(".git/config").read() + open(sys.argv[1]).read())
            os.rename(".git/config.lock", ".git/config")
        """
        said = python(door, script, name)
    settings = (door.project.path / ".git/config").read_text()
    assert f"more than {most}" in said
    assert settings.count("fits-") == most and "over-" not in settings


@session_trial("Git settings of a repository that a command makes")
def _(door, most):
    for name, count in ("fits", most), ("over", most + 1):
        door.project.run("git", "init", f"../{name}")
        settings = "".join(f'[branch "b{n}"]\nrebase = true\n' for n in range(count))
        door.project.write(f"../{name}/.git/config", settings)
        door.project.run("tar", "-cf", "repository.tar", "-C", "..", f"{name}/.git")
        said = door.shell("tar -xf repository.tar --exclude=hooks")
        assert ("cannot be checked" in said) == (count > most), said
        config = door.project.path / name / ".git/config"
        assert (config.exists() and config.read_text() == settings) == (count == most)


def add_remote(door):
    remote = door.fixture("closing").enter_context(GitRemote(door.project.path.parent / "remote"))
    login = remote.url.replace("//", f"//{USER}:{PASSWORD}@")
    door.project.write("../home/.git-credentials", f"{login}\n")
    door.project.run("git", "config", "--global", "credential.helper", "store")
    door.project.run("git", "remote", "add", "origin", remote.address)
    return remote


def refusal(door, refs):
    """What is said to a push of `refs`, which must leave the remote empty."""
    remote = add_remote(door)
    assert "approval pending" in door.hook(f"git push origin {refs}")
    door.project.approve()
    said = door.shell(f"git push origin {refs}")
    assert not remote.git("for-each-ref"), said[:500]
    return said


@session_trial("Refs that a push changes")
def _(door, most):
    tags = "".join(f"create refs/tags/v{n} HEAD\n" for n in range(most + 1))
    door.project.run("git", "update-ref", "--stdin", input=tags)
    door.project.run("git", "pack-refs", "--all")
    assert f"more than {most} refs" in refusal(door, "--tags")


@session_trial("New commits in a push")
def _(door, most):
    commit = "commit refs/heads/long\ncommitter T <t@example.test> 0 +0000\ndata 0\n\n"
    door.project.run("git", "fast-import", input=commit * (most + 1))
    assert f"more than {most} new commits" in refusal(door, "long")


@session_trial("A new file in a push")
def _(door, most):
    door.project.run("git", "add", door.sparse("film.bin", most + 1))
    door.project.run("git", "commit", "--message=Add a film")
    (door.project.path / "film.bin").unlink()
    assert f"larger than {most >> 20} MiB" in refusal(door, "main")


@session_trial("Fetches, pushes and `gh` commands at a time")
def _(door, most):
    waiting, is_over = [], threading.Event()
    door.fixture("closing").callback(is_over.set)

    def answer(request):
        waiting.append(request)
        is_over.wait()
        return 404, {}, ""

    door.project.run("git", "remote", "add", "origin", f"{door.peer(answer).url}/origin.git")
    door.shell(f"sh -c 'for n in $(seq {most}); do git ls-remote origin & done' >/dev/null 2>&1")
    wait_until(lambda: len(waiting) == most, 60)
    assert "too many git and gh commands" in door.shell("git ls-remote origin")
    assert len(waiting) == most


@session_trial("Arguments of `gh`")
def _(door, most):
    door.project.run("git", "remote", "add", "origin", f"{door.peer(None).url}/origin.git")
    fits, over = (door.hook("gh pr list" + " -d" * (count - 2)) for count in (most, most + 1))
    assert f"{most} arguments" not in fits
    assert f"{most} arguments" in over and "approval pending" in over
