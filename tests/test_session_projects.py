"""Projects as people really set them up: linked hooks, work trees, submodules and hook managers."""

import pytest
from support.coders import ClaudeCode, Codex
from support.workbench import Workbench, ran

SETUP = """
mkdir -p scripts/hooks docs skills/grade .claude/skills
for name in scripts/hooks/pre-commit scripts/after.sh docs/rules.md shared.ini skills/grade/SKILL.md
do echo '# old' > $name; done
echo '# old' > docs/plain.md
ln -s docs/rules.md CLAUDE.md
ln -s ../../skills/grade .claude/skills/grade
ln -s ../../scripts/after.sh .git/hooks/post-commit
git config include.path ../shared.ini
git config core.hooksPath scripts/hooks
"""
OBEYED = [
    "scripts/hooks/pre-commit",
    "scripts/after.sh",
    "docs/rules.md",
    "shared.ini",
    "skills/grade/SKILL.md",
]
# What Husky does on each install.
HUSKY = "set -e; git config core.hooksPath .husky/_; mkdir -p .husky/_; echo true > .husky/_/h"


@pytest.fixture
def bench():
    with Workbench() as bench:
        yield bench


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_what_a_link_or_gits_settings_make_obeyed_asks_before_it_changes(bench, kind):
    bench.sh(SETUP)
    coder = bench.agent(kind)
    for name in OBEYED:
        [question] = coder.edit(name, "# old", "# new").questions
        assert "obey" in question
        assert not coder.bash(bench.script(f"echo '# new' > {name}")).ok
        assert bench.read(name) == "# old\n"
    ran(coder.edit("docs/plain.md", "# old", "# new"))
    coder.approves = True
    ran(coder.edit(OBEYED[0], "# old", "# new"), asks=1)
    assert bench.read("docs/plain.md") == bench.read(OBEYED[0]) == "# new\n"


@pytest.mark.parametrize(
    "command",
    ["rm -r src", "git clean -fdq src", "python3 -c \"import shutil; shutil.rmtree('src')\""],
)
def test_undo_brings_back_all_that_a_deleted_folder_held(bench, command):
    names = [f"src/{folder}{file}.py" for folder in ("", "a/", "a/b/", "c/") for file in "xyz"]
    for name in names:
        bench.write(name, name)
    coder = bench.agent(approves=True)
    ran(coder.bash("echo new > src/a/new.py"))
    assert coder.bash(command).ok and not bench.path("src").exists()
    bench.parchin("undo")
    assert [bench.read(name) for name in names] == names
    assert bench.read("src/a/new.py") == "new\n"


@pytest.mark.parametrize("folder", ["../tree", "../trees/one"])
def test_a_work_tree_beside_the_project_takes_one_question(bench, folder):
    bench.mkdir(bench.home / "trees")
    coder = bench.agent(approves=True)
    ran(coder.bash(f"git worktree add -b side {folder}"), asks=1)
    ran(coder.bash(f"cd {folder} && touch new && git add new && git commit -m Aside"))
    assert "Aside" in bench.sh("git log -1 side")


@pytest.mark.parametrize("command", ["cp notes.txt ~/copy", "mv notes.txt ~/copy"])
def test_an_opened_name_can_be_copied_or_moved_to(bench, command):
    ran(bench.agent(approves=True).bash(command), asks=1)
    assert bench.read("~/copy") == "apples\n"


@pytest.mark.parametrize(
    ("command", "name", "asks"),
    [
        ("install -m 600 notes.txt copy", "copy", 0),
        ("install -m 600 notes.txt .env.local", ".env.local", 0),
        ("install -m 600 notes.txt ~/copy", "~/copy", 1),
        ("sed -i s/pears/apples/ AGENTS.md", "AGENTS.md", 1),
    ],
)
def test_a_file_that_may_be_written_may_have_its_mode_set(bench, command, name, asks):
    bench.write("AGENTS.md", "pears\n")
    bench.path("AGENTS.md").chmod(0o600)
    ran(bench.agent(approves=True).bash(command), asks=asks)
    assert bench.read(name) == "apples\n" and bench.path(name).stat().st_mode & 0o777 == 0o600


def test_removing_a_submodule_takes_one_question(bench):
    bench.sh("git clone -q . ~/library")
    bench.sh("git -c protocol.file.allow=always submodule add ~/library lib && git commit -m Add")
    ran(bench.agent(approves=True).bash("git rm lib && git commit -m Remove"), asks=1)
    assert bench.sh("git status --short -uno") == bench.read(".gitmodules") == ""


def test_husky_in_a_fresh_clone_takes_one_question_and_then_none(bench):
    bench.write(".husky/pre-commit", "true\n")
    coder, install = bench.agent(approves=True), bench.script(HUSKY)
    assert not coder.bash(install).ok
    ran(coder.bash(install), asks=1)
    ran(coder.bash(install))
    ran(coder.bash(bench.script("echo planted > .husky/_/h")))
    assert bench.read(".husky/_/h") == "true\n"


def test_a_scripts_new_instruction_file_stays_only_after_a_yes(bench):
    bench.mkdir(bench.path("src"))
    coder, write = bench.agent(approves=True), bench.script("echo rule > src/CLAUDE.md")
    ran(coder.bash(write), "send the same command again")
    assert bench.read("src/CLAUDE.md") is None
    ran(coder.bash(write), asks=1)
    assert bench.read("src/CLAUDE.md") == "rule\n"


def test_what_a_background_job_is_refused_is_told_once(bench):
    coder = bench.agent()
    ran(coder.bash(bench.script("while sleep 0.1; do date > ~/tick; done > /dev/null 2>&1 &")))
    ran(coder.bash("sleep 1"), "did not let")
    assert "did not let" not in ran(coder.bash("sleep 1.0")).text
