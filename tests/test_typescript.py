"""The npm package, packed and installed outside the checkout. test_frameworks.py has its agents."""

import json

from support.npm import TSX

POLICY = """approvals.wait_seconds = 60
providers.openai.base_url = "{url}"
tools.read = {{ effect = "read", args.path.kind = "path" }}
tools.remove = {{ effect = "write", approval = "always" }}
tools.mail = {{ effect = "write", approval = "unvouched", args.to.kind = "email" }}
"""


def test_the_guard_itself(node_project, provider):
    node_project.policy(POLICY.format(url=provider.url))
    node_project.run(TSX, "guard.ts")


def test_a_program_that_handles_ctrl_c_keeps_its_guard(node_project):
    program = """
import { once } from "node:events";
import { Guard } from "parchin";

const guard = new Guard("parchin.toml");
await guard.approvals();
const alive = setInterval(() => {}, 1000);
const interrupted = once(process, "SIGINT");
process.kill(-process.pid, "SIGINT");
await interrupted;
console.log(await guard.approvals());
clearInterval(alive);
"""
    node_project.write("stop.js", program)
    assert node_project.run("node", "stop.js", start_new_session=True).stdout == "[]\n"


def test_programs_pass_the_type_checker_and_have_the_command(node_project):
    app = node_project
    settings = json.loads((app.path / "tsconfig.json").read_text())
    settings["files"] += ["scenario.ts", "guard.ts"]
    app.write("tsconfig.json", json.dumps(settings))
    app.run("node_modules/.bin/tsc")
    assert app.run("node_modules/.bin/parchin", "-V").stdout == app.parchin("-V").stdout
