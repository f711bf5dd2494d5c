"""The limits on a coding agent's shell commands."""

import os

from support import wait_until
from support.limits import SECRET, trial


def shell_trial(what, command, slack=0, reason="harmless"):
    @trial(what)
    def _(door, most):
        assert door.is_understood(command(most - slack))
        answer = door.hook(command(most + 1))
        assert '"deny"' in answer and reason.format(most) in answer


shell_trial("A shell command", lambda n: "echo ".ljust(n, "a"), reason="at most {} bytes")
shell_trial("Pipe signs in a command", lambda n: "echo '" + "|" * n + "'")
shell_trial("Levels of shell syntax", lambda n: "( " * (n - 1) + "pwd" + " )" * (n - 1), slack=3)
shell_trial("Words that one brace pattern makes", lambda n: "cat {" + "a," * (n - 1) + "a}")
shell_trial("Characters of a pattern", lambda n: "cat " + "*/".ljust(n, "?"))
shell_trial("Folders that `cd` may have left it in", lambda n: "cd a; " * (n - 1))
shell_trial(
    "Files that a command names",
    lambda n: "cat " + " ".join(f"f{it}" for it in range(n)),
    reason="more than {} paths",
)
shell_trial(
    "Words and syntax in all",
    lambda n: f"for a in {'x ' * 100}; do echo {'y ' * (n // 100)}; done",
    slack=60_000,
)


@trial("Files that one pattern matches")
def _(door, most):
    for n in range(most):
        door.project.write(f"many/{n}", "")
    assert door.is_understood("ls many/*")
    door.project.write("many/more", "")
    assert not door.is_understood("ls many/*")


@trial("Text that the parser reads, counting each rereading")
def _(door, most):
    for unit in "a=(", "<<a\n":
        count = 100_000 // len(unit)
        assert count * count * len(unit) / 2 > most
        assert not door.is_understood(unit * count)


@trial("Names that the host's own search passes")
def _(door, most):
    # Names of one file are far quicker to make than files.
    for folder in range(most // 1000):
        first = door.project.write(f"many/{folder}/0", "")
        for n in range(1, 999):
            os.link(first, first.with_name(str(n)))
    first.unlink()
    assert door.event("Grep", "claude-code", pattern="word", path="many") == ""
    door.project.write("many/one", "")
    door.project.write("many/more", "")
    answer = door.event("Grep", "claude-code", pattern="word", path="many")
    assert '"deny"' in answer and f"more than {most} files" in answer


@trial("Secret files that such a search leaves out")
def _(door, most):
    for n in range(most):
        door.project.write(f"keys/{n}/.env", SECRET)
    assert door.event("Grep", "claude-code", pattern="word", path="keys").count("!**/") == most
    door.project.write("keys/.env", SECRET)
    assert '"deny"' in door.event("Grep", "claude-code", pattern="word", path="keys")


@trial("Allowed commands that the host has yet to start")
def _(door, most):
    oldest, second, *_ = [door.ticket(f"echo {n}") for n in range(most + 1)]
    wait_until(lambda: len(list(door.project.state.glob("sessions/*/t*/status"))) == most)
    assert "has lapsed" in door.run("-c", oldest, program="bash")
    assert door.run("-c", second, program="bash") == "1\n"


@trial("Views of git's history in a command")
def _(door, most):
    door.project.run("git", "init")
    views = [f"git log -p -{n + 1}" for n in range(most + 1)]
    assert door.is_understood("; ".join(views[1:]))
    answer = door.hook("; ".join(views))
    assert '"deny"' in answer and f"{most} views" in answer
