"""The limits on a coding agent's shell commands."""

from support.limits import trial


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
    lambda n: "cat " + " ".join(map(str, range(n))),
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


@trial("Names that a command's searches pass")
def _(door, most):
    # Each link leads to 1,000 names, with the folder's own.
    for n in range(999):
        door.project.write(f"many/{n}", "")
    (door.project.path / "empty").mkdir()
    links = [f"link-{n}" for n in range(most // 1000)]
    for link in links:
        (door.project.path / link).symlink_to("many")
    search = f"grep -r word {' '.join(links)}"
    assert door.hook(search) == ""
    assert "exec --ticket" in door.hook(f"{search} empty")


@trial("Views of git's history in a command")
def _(door, most):
    door.project.run("git", "init")
    views = [f"git log -p -{n + 1}" for n in range(most + 1)]
    assert door.hook("; ".join(views[1:])) == ""
    answer = door.hook("; ".join(views))
    assert '"deny"' in answer and f"{most} views" in answer
