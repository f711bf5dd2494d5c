"""The npm package, packed and installed outside the checkout, on the real frameworks."""

import json
import re
import shutil

import pytest
from support import PARCHIN, ROOT, Project
from support.provider import Turn
from support.proxy import KEY

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
TSX = "node_modules/.bin/tsx"
POLICY = """session = {{ usd = 1, result_tokens = 200 }}
providers.openai = {{ base_url = "{url}", api_key_env = "OPENAI_API_KEY" }}
tools.read = {{ effect = "read", args.path.kind = "path" }}
tools.remove = {{ effect = "write", approval = "always" }}
"""


@pytest.fixture(scope="session")
def modules(built, tmp_path_factory):
    """A `node_modules` with the two packed packages, and links to the pinned frameworks."""
    app = Project(tmp_path_factory.mktemp("npm"))
    # Compressing a whole debug build would take a minute, so the package gets a launcher for it.
    launcher = app.write("launcher", f'#!/bin/sh\nexec "{PARCHIN}" "$@"\n')
    packed = app.run(ROOT / "scripts/pack-npm", ".", launcher).stdout.split()
    app.write("package.json", "{}")
    app.run("npm", "install", "--offline", "--no-audit", *(f"./{name}" for name in packed))
    folder, pinned = app.path / "node_modules", ROOT / "target/typescript/node_modules"
    for each in [*pinned.glob("[!.]*"), *pinned.glob(".bin/*")]:
        link = folder / each.relative_to(pinned)
        if link.is_dir() and not any(
            link.iterdir()
        ):  # npm leaves one for an optional peer's scope.
            link.rmdir()
        link.symlink_to(each)
    return folder


@pytest.fixture
def app(project, modules, provider):
    shutil.copytree(
        ROOT / "examples/typescript-agent",
        project.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("node_modules"),
    )
    shutil.copytree(ROOT / "typescript/test", project.path, dirs_exist_ok=True)
    (project.path / "node_modules").symlink_to(modules)
    project.policy(POLICY.format(url=provider.url))
    project.write("ran.txt", "")
    project.env |= {"OPENAI_API_KEY": KEY, "PROVIDER": provider.url}
    return project


@pytest.fixture(params=["agents", "ai"])
def step(request, app):
    """Runs the agent in a new process, until it ends or is interrupted."""

    def step(name, **options):
        done = app.run(TSX, "scenario.ts", request.param, name, timeout=120, **options)
        return done.stdout.strip() or done.stderr

    return step


def usage(tokens=20):
    """For both APIs. The Agents SDK cannot save a run whose usage has nested details."""
    counts = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5}
    return {"usage": counts | {"prompt_tokens": tokens, "completion_tokens": 5}}


DONE = Turn(text="Done.", extra=usage())


def call(tool, **args):
    return Turn(calls=[(tool, json.dumps(args))], extra=usage())


def ran(app):
    return (app.path / "ran.txt").read_text().splitlines()


def shown(provider):
    return provider.seen[-1].raw.decode()


@pytest.mark.parametrize("cap", ["", "1"], ids=["direct", "capped"])
def test_it_allows_denies_and_carries_on(app, provider, step, cap):
    app.env["CAP"] = cap
    app.write("a.txt", f"Cut the hedge. {SECRET}")
    provider.script = [call("read", path=".env"), call("read", path="a.txt"), DONE]
    assert step("start") == "Done." and ran(app) == ["read a.txt"]
    assert "parchin denied this call" in shown(provider)
    assert "Cut the hedge" in shown(provider) and SECRET not in shown(provider)
    assert app.check("ledger")["results"] == 1


@pytest.mark.parametrize("where", ["app", "console"])
@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_one_answer_resumes_it_in_a_new_process(app, provider, step, where, answer):
    app.env["CAP"] = "1"
    provider.script = [call("remove", path="a.txt"), DONE]
    assert step("start") == "paused" and not ran(app)
    [waiting] = app.json("approvals")
    if where == "console":
        app.parchin(answer, waiting["call"], *["Not on a Friday."] * (answer == "reject"))
    assert step(answer if where == "app" else "console") == "Done."
    assert ran(app) == ["remove a.txt"] * (answer == "approve")
    assert ("Removed." if answer == "approve" else "Not on a Friday.") in shown(provider)
    assert not app.json("approvals") and len(app.json("log", "--kind", "approval")) == 1


def test_it_cuts_and_pages(app, provider, step):
    class Paging(Turn):
        """Follows the note that the cut result ends with."""

        @property
        def calls(self):
            [cut] = set(re.findall(r"\bc\d[0-9a-z]{4}\b", shown(provider)))
            return [("parchin__more", json.dumps({"call": cut, "search": "needle"}))]

        @calls.setter
        def calls(self, _):
            pass

    app.env["CAP"] = "1"
    app.write("long.txt", "A line of the report.\n" * 500 + "The needle is blue.\n")
    provider.script = [call("read", path="long.txt"), Paging(extra=usage()), DONE]
    assert step("start") == "Done." and ran(app) == ["read long.txt"]
    assert b"is blue" not in provider.seen[1].raw and "is blue" in shown(provider)
    assert '"search"' in json.dumps(provider.seen[0].body["tools"])


def test_the_cap_stops_the_model(app, provider, step):
    app.env["CAP"] = "1"
    app.write("a.txt", "Hello.")
    costly = call("read", path="a.txt")
    costly.extra = usage(100_000)
    provider.script = [costly, DONE]
    assert "budget" in step("start", status=1)
    assert len(provider.seen) == 1


@pytest.mark.parametrize("step", ["agents"], indirect=True)
def test_local_traces_charge_replies_with_no_proxy(app, provider, step):
    provider.script = [DONE]
    assert step("start") == "Done."
    assert app.json("cost", "--session", "s")["usd"] == "0.00045"


def test_the_guard_itself(app):
    app.run(TSX, "guard.ts", timeout=120)


def test_programs_pass_the_type_checker_and_have_the_command(app):
    settings = json.loads((app.path / "tsconfig.json").read_text())
    settings["files"] += ["scenario.ts", "guard.ts"]
    app.write("tsconfig.json", json.dumps(settings))
    app.run("node_modules/.bin/tsc")
    assert app.run("node_modules/.bin/parchin", "-V").stdout == app.parchin("-V").stdout


def test_the_example_asks_before_it_writes_and_traces_locally(app, provider):
    policy = (ROOT / "examples/typescript-agent/parchin.toml").read_text()
    app.write("parchin.toml", policy.replace("https://api.openai.com/v1", provider.url))
    paths = ["notes/../ran.txt", "notes/no.md", "notes/yes.md"]
    writes = [call("write_note", path=path, content="Hedge.") for path in paths]
    provider.script = [call("read_note", path="notes/monday.md"), *writes, DONE]
    done = app.run(TSX, "agent.ts", "A private task.", input="n\ny\n", timeout=120)
    assert done.stdout == "Done.\n" and done.stderr.count("Allow it?") == 2
    assert not ran(app) and not (app.path / "notes/no.md").exists()
    assert (app.path / "notes/yes.md").read_text() == "Hedge."
    spans = app.json("log", "--kind", "telemetry")
    assert {"agent", "function", "response"} <= {span.get("event") for span in spans}
    assert "private task" not in json.dumps(spans)
    assert app.json("cost")["requests"] == 5
