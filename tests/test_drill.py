"""The drill in docs/incidents.md, run from its text, against a live gateway and server."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import FILESYSTEM, PARCHIN, ROOT, wait_until
from support.proxy import Server
from support.wire import Wire, text

EXAMPLE = """
[[examples]]
tool = "fs.write_file"
args = { path = "src/main.rs", content = "" }
verdict = "deny"
"""


def steps():
    script = (ROOT / "docs/incidents.md").read_text().split("```sh\n")[1].split("```")[0]
    return re.split(r"^# \d\..*\n", script, flags=re.M)[1:]


@pytest.mark.both_stores
def test_the_drill(project, provider, tmp_path):
    project.env["PATH"] = f"{Path(PARCHIN).parent}:{project.env['PATH']}"
    base = f"""
        providers.openai.base_url = "{provider.url}"
        servers.fs.command = {json.dumps(FILESYSTEM)}
        session.max_repeats = 1_000_000
        [tools."fs.write_file"]
        approval = "never"
    """
    for policy in base + 'args.path.allow = ["out/**"]' + EXAMPLE, base:
        project.policy(policy)
        project.parchin("policy", "apply")
    for name in "README", "src/lib.rs", "out/.keep":
        project.write(name, "hello")
    old_token = project.json("token", "create", "bot")["token"]
    server = Server(project, [], tmp_path / "serve.log")
    over, reads, numbers = threading.Event(), [], itertools.count()

    def read_on():
        with Wire(project, []) as reader:
            while not over.wait(0.01):
                reads.append(text(reader.call("fs__read_text_file", {"path": "README"})))

    def write(folder):
        path = f"{folder}/{next(numbers)}"
        said = text(agent.call("fs__write_file", {"path": path, "content": "x"}))
        return "ran" if (project.path / path).exists() else re.search(r"\((\w+)\)", said)[1]

    def run(step):
        project.run("sh", "-ec", step)
        served = len(reads)
        wait_until(lambda: len(reads) > served + 1)

    disable, export, replace, roll_back, enable = steps()
    with ThreadPoolExecutor() as pool, Wire(project, []) as agent:
        reading = pool.submit(read_on)
        try:
            assert write("src") == "ran" and server.ask(key=old_token).status == 200
            run(disable)
            assert [write("src"), write("out")] == ["kill", "kill"]

            run(export)
            bundle = json.loads((project.path / "incident.json").read_text())
            [session] = bundle["sessions"]
            written = [r["resource"] for r in session["resources"] if r["writes"]]
            assert written == [str(project.path / "src/0")]

            run(replace)
            new_token = (project.path / "bot.token").read_text().strip()
            assert [server.ask(key=key).status for key in (old_token, new_token)] == [401, 200]

            run(roll_back)
            assert write("out") == "kill"
            run(enable)
            assert [write("src"), write("out")] == ["args", "ran"]
        finally:
            over.set()
            server.kill()
        reading.result()
    assert set(reads) == {"hello"}
    assert project.json("policy", "test", "--applied")["passed"] == 1
    assert project.json("log", "verify", "--head", bundle["log"]["head"])["ok"]
