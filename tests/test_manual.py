"""The manual's commands, policies, transcripts and links, held against the product."""

import json
import re
import shlex
from pathlib import Path

import pytest
from support import PARCHIN, ROOT

PLACES = ["*.md", "docs/*.md", "examples/*/README.md", "crates/*/README.md", "crates/*/*/README.md"]
PAGES = sorted(page for place in PLACES for page in ROOT.glob(place))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
CALL_ID = r"\bc\d[0-9a-z]{4}\b"


def blocks(page, language):
    return [body for kind, body in FENCE.findall(page.read_text()) if kind == language]


def pages_with(find):
    found = [page for page in PAGES if find(page)]
    assert found
    return pytest.mark.parametrize("page", found, ids=lambda page: str(page.relative_to(ROOT)))


def commands(page):
    """The arguments of each `parchin` command in a page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.M)
    found = []
    for line in lines:
        for command in re.findall(r"(?:^|&& |\| |=\S+ )parchin ((?:'[^']*'|[^'#|&<>])*)", line):
            # Brackets mark what is optional.
            found.append(shlex.split(re.sub(r"[][]", "", command)))
    return found


@pages_with(commands)
def test_every_command_is_one_that_parchin_takes(page, project):
    """`--help` is met last, so a wrong word before it is an error, and nothing runs."""
    stand_ins = {"ID": "c1k7f3", "N": "1000", "SEQ:HASH": "1:" + "0" * 64}
    for words in commands(page):
        own = words[: words.index("--")] if "--" in words else words
        done = project.parchin(*(stand_ins.get(word, word) for word in own), "--help", status=None)
        assert (done.returncode, "Usage:" in done.stdout) == (0, True), (words, done.stderr)


def test_a_wrong_command_would_be_noticed(project):
    for words in [["log", "--colour"], ["policy", "aply"], ["install", "emacs", "--yes"]]:
        project.parchin(*words, "--help", status=2)


def policies(page):
    """Its TOML, but for attack cases and other programs' files."""
    others = ("[[attack]]", "[dependencies]", "# ~/")
    found = [block for block in blocks(page, "toml") if not block.startswith(others)]
    return [] if page.is_relative_to(ROOT / "crates") else found


@pages_with(policies)
def test_every_policy_is_valid(page, project):
    for block in policies(page):
        project.write("parchin.toml", block if "version = " in block else "version = 1\n" + block)
        done = project.parchin("policy", "check", status=None)
        assert done.returncode == 0, block + done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in link]


@pages_with(links)
def test_every_link_leads_somewhere(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= listed


def as_pattern(shown):
    """Lines in this order, in which `…` stands for anything, and an id for any id."""
    lines = [re.escape(line).replace("…", ".*") for line in shown.splitlines() if line != "…"]
    pattern = r"$[\s\S]*?^".join(lines)
    return "^" + re.sub(rf"{CALL_ID}|\b[0-9a-f]{{12}}\b", r"\\w+", pattern)


def test_the_first_steps_go_as_shown(project, tmp_path):
    page = ROOT / "docs/start.md"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/parchin").symlink_to(Path(PARCHIN).resolve())
    project = project.with_env(PATH=f"{tmp_path}/bin:{project.env['PATH']}")
    [policy] = blocks(page, "toml")
    project.write("parchin.toml", policy)
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    call = ""
    for command, shown in steps:
        printed = project.run("sh", "-c", re.sub(CALL_ID, call, command)).stdout
        assert re.search(as_pattern(shown), printed, re.M), f"$ {command}\n{printed}"
        call = [call, *re.findall(CALL_ID, printed)][-1]
    again = project.run("sh", "-c", "parchin check < call.json").stdout
    assert json.loads(again)["verdict"] == "ask"
