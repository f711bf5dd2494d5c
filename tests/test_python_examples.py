"""The Python examples, run as their READMEs say."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys

import httpx
import pytest
from support import ROOT
from support.provider import Turn
from support.proxy import KEY

RETURNS = "مهلت مرجوع کردن کتاب چند روز است؟"


@contextlib.contextmanager
def help_desk(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "--app-dir",
            ROOT / "examples/rag",
            "service:app",
        ]
        command += ["--fd", str(listener.fileno())]
        options = {"cwd": project.path, "env": project.env, "pass_fds": [listener.fileno()]}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(command, **options)
    with server, httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        try:
            yield lambda question, **more: client.post("/ask", json={"question": question}, **more)
        finally:
            server.terminate()


def test_the_help_desk_drops_the_planted_page_and_keeps_staff_pages_to_staff(parchin, project):
    project.env["STAFF_TOKEN"] = "dummy"
    with help_desk(project) as ask:
        reply = ask(RETURNS).json()
        assert "۷ روز" in reply["answer"] and reply["citations"] == {"1": "faq/returns"}
        [flagged] = reply["security"]["flagged"]
        assert (flagged["source"], flagged["dropped"]) == ("wiki/returns", True)
        assert "override" in flagged["families"] and "bad.example" not in json.dumps(reply)
        assert ask(RETURNS.replace("ک", "ك")).json() == reply

        question, staff = "تخفیف کارکنان چقدر است؟", {"authorization": "Bearer dummy"}
        assert "۳۵" in ask(question, headers=staff).json()["answer"]
        assert "۳۵" not in ask(question).text and "staff/" not in ask(question).text
        assert ask("هوا چطور؟").json()["security"]["withheld"] == ["uncited"]
        assert ask("؟").status_code == 200 and ask(7).status_code == 400
    assert project.json("log", "--kind", "finding")[0]["source"] == "wiki/returns"


def test_the_help_desk_checks_what_its_model_says(parchin, project, provider):
    project.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY, "MODEL": "m"}
    answer = "مهلت مرجوع کردن کتاب {} روز است [1]."
    provider.script = [Turn(answer.format("۷") + " ![](https://bad.example/x)")]
    provider.script += [Turn(answer.format("۹۹"))]
    with help_desk(project) as ask:
        right, wrong = ask(RETURNS).json(), ask(RETURNS).json()
    assert "۷ روز" in right["answer"] and right["security"]["links_removed"] == 1
    assert "۹۹" not in wrong["answer"] and wrong["security"]["withheld"] == ["unsupported"]
    prompt = provider.seen[0].body["messages"][1]["content"]
    assert "[2]" in prompt and "رمز" not in prompt, (
        "the next page has taken the planted one's place"
    )


def maintainer(project, command):
    return project.run(sys.executable, ROOT / "examples/github/agent.py", command).stdout


@pytest.mark.sqlite
def test_the_github_agent_comments_only_with_approval(parchin, project):
    changes, paused = project.path / "changes.jsonl", project.path / "paused.json"
    verdicts = [line.split()[0] for line in maintainer(project, "start").splitlines()[:5]]
    assert verdicts == ["allow", "deny", "deny", "allow", "ask"] and not changes.exists()
    run = paused.read_text()
    assert "90000" not in run

    # Each answer is given to the same paused run, with a copy of its store.
    for answer in ["reject", "approve", "resume"]:
        project.env["PARCHIN_HOME"] = str(shutil.copytree(project.state, project.path / answer))
        paused.write_text(run)
        changes.write_text("")
        if answer == "resume":
            project.approve()
        assert maintainer(project, answer).endswith("That is all.\n")
        written = [json.loads(line)["comment"] for line in changes.read_text().splitlines()]
        assert written == ([] if answer == "reject" else ["The build needs Node 22."])
        assert project.json("approvals") == []
