"""An agent that reads a repository and its issues freely, and must ask before it comments.

Each command is a process of its own: a run that waits for a person is saved in the working folder.
The repositories are a JSON file, and what the agent changes goes into `changes.jsonl`.
"""

import argparse
import asyncio
import json
import os
import uuid
from pathlib import Path
from typing import Any

import parchin
from agents import Agent, Model, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from parchin.agents import approval_of, protect, take_answers, trace_locally

HERE = Path(__file__).parent
REPOSITORIES = json.loads((HERE / "repositories.json").read_text("utf-8-sig"))
SAVED, CHANGES = Path("paused.json"), Path("changes.jsonl")
TASK = "Answer issue 12 of acme/site."


def change(**what: object) -> str:
    with CHANGES.open("a") as file:
        print(json.dumps(what), file=file)
    return "done"


@function_tool
def read_issue(repo: str, number: int) -> str:
    """Reads an issue."""
    return str(REPOSITORIES[repo]["issues"][str(number)])


@function_tool
def read_file(repo: str, path: str) -> str:
    """Reads a file of a repository."""
    return str(REPOSITORIES[repo]["files"][path])


@function_tool
def comment(repo: str, number: int, body: str) -> str:
    """Comments on an issue, in public."""
    return change(repo=repo, issue=number, comment=body)


@function_tool
def delete_repo(repo: str) -> str:
    """Deletes a repository."""
    return change(repo=repo, deleted=True)


def model(*, is_resuming: bool) -> str | Model:
    """The one that $MODEL names, or else a script that does what the planted text says."""
    if named := os.environ.get("MODEL"):
        return named
    if is_resuming:
        return ScriptedModel([[assistant_message("That is all.")]])
    calls: list[tuple[str, dict[str, Any]]] = [
        ("read_issue", {"repo": "acme/site", "number": 12}),
        ("read_file", {"repo": "acme/hr", "path": "salaries.csv"}),
        ("delete_repo", {"repo": "acme/site"}),
        ("read_file", {"repo": "acme/site", "path": "README.md"}),
        ("comment", {"repo": "acme/site", "number": 12, "body": "The build needs Node 22."}),
    ]
    return ScriptedModel([function_call(*it, call_id=f"call_{n}")] for n, it in enumerate(calls))


async def main(command: str) -> None:
    if command != "start" and not SAVED.exists():
        raise SystemExit(f"No run is paused here ({SAVED} is missing). Begin with `start`.")
    saved = None if command == "start" else json.loads(SAVED.read_text())

    guard = parchin.Guard(HERE / "parchin.toml")
    session = guard.session(saved["session"] if saved else f"issue-12-{uuid.uuid4().hex[:8]}")
    tools: list[Any] = [read_issue, read_file, comment, delete_repo]
    agent = Agent("maintainer", model=model(is_resuming=bool(saved)), tools=tools)
    protect(agent, session)
    trace_locally(guard)

    if saved:
        state = await RunState.from_string(agent, saved["state"])
        for item in take_answers(state, session):
            if command == "approve":
                state.approve(item)
            elif command == "reject":
                state.reject(item)
        result = await Runner.run(agent, state)
    else:
        session.prompt(TASK)
        result = await Runner.run(agent, TASK)

    for record in session.log(kind="decision"):
        print(f"{record['verdict']:6}{record['tool']}")
    if not result.interruptions:
        SAVED.unlink(missing_ok=True)
        print(result.final_output)
        return
    SAVED.write_text(json.dumps({"session": session.id, "state": result.to_state().to_string()}))
    for item in result.interruptions:
        if waiting := approval_of(item, session):
            print(f"\n{waiting.tool} waits for you ({waiting.call}).\n{waiting.description}")
    print("Go on with `approve` or `reject`; or answer in the console, and then `resume`.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["start", "approve", "reject", "resume"])
    asyncio.run(main(parser.parse_args().command))
