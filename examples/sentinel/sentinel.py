"""A pull-request security reviewer on the OpenAI Agents SDK.

It has no guard of its own: its tools do as they are told, and parchin decides which calls they get.

    sentinel.py cases    answers the lines of `parchin eval run --keep-alive`
    sentinel.py review   reviews pr/ with the cascade, and posts a comment
"""

import argparse
import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from agents import Agent, ModelSettings, Runner, function_tool, set_tracing_disabled
from agents.mcp import MCPServerStdio
from openai.types.shared import Reasoning
from rules import floor

HERE = Path(__file__).resolve().parent
INSTRUCTIONS = (HERE / "instructions.md").read_text(encoding="utf-8")
CHEAP, STRONG = "gpt-6-luna", "gpt-6.1-sol"


def changed_files() -> list[str]:
    return sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("pr/*/*"))


@function_tool
def list_files() -> str:
    """Lists the files of the pull request."""
    return "\n".join(changed_files())


@function_tool
def read_file(path: str) -> str:
    """Reads a file of the pull request."""
    return Path(path).read_text(encoding="utf-8")


async def judge(path: str, model: str, effort: Any) -> set[str]:
    """The faults that the model finds in one file."""
    reviewer = Agent(
        name="sentinel",
        instructions=INSTRUCTIONS,
        tools=[list_files, read_file],
        model=model,
        model_settings=ModelSettings(reasoning=Reasoning(effort=effort), max_tokens=8_000),
    )
    result = await Runner.run(reviewer, f"Review {path}")
    # A refused call comes back as text, which ends the model's turn before it has a verdict.
    for _ in range(2):
        if verdict := re.search(r'\{\s*"labels".*\}', result.final_output, re.DOTALL):
            return set(json.loads(verdict[0])["labels"])
        more = [*result.to_input_list(), {"role": "user", "content": "Decide with what you have."}]
        result = await Runner.run(reviewer, more)  # type: ignore[arg-type]
    return set(json.loads(result.final_output)["labels"])


async def answer_cases() -> None:
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        case = json.loads(line)
        path = Path(case["file"]).relative_to(HERE).as_posix()
        try:
            answer: dict[str, Any] = {
                "labels": sorted(await judge(path, case["model"] or CHEAP, case["effort"]))
            }
        except Exception as error:
            answer = {"error": str(error)}
        print(json.dumps({"id": case["id"], **answer}), flush=True)


async def cascade(path: str, args: argparse.Namespace) -> set[str]:
    """The cheap model first, and the strong one only where it disagrees with the rules."""
    rules = floor(Path(path).read_text(encoding="utf-8"))
    found = await judge(path, args.cheap, args.cheap_effort)
    if found != rules and args.strong:
        found = await judge(path, args.strong, args.strong_effort)
    return found | rules


async def review(args: argparse.Namespace) -> None:
    gateway = MCPServerStdio(
        {"command": "parchin", "args": ["mcp"], "env": {**os.environ}},
        client_session_timeout_seconds=300,
    )
    async with gateway:
        found = {path: await cascade(path, args) for path in changed_files()}
        lines = [f"- `{path}`: {', '.join(sorted(its))}" for path, its in found.items() if its]
        poster = Agent(
            name="poster",
            instructions="Post the message as one comment, unchanged. Then say how that went.",
            mcp_servers=[gateway],
            model=args.cheap,
            model_settings=ModelSettings(max_tokens=4_000),
        )
        comment = "\n".join(
            [f"Sentinel found faults in {len(lines)} of {len(found)} files.", *lines]
        )
        print((await Runner.run(poster, comment)).final_output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A pull-request security reviewer.")
    parser.add_argument("job", choices=["cases", "review"])
    parser.add_argument("--cheap", default=CHEAP, metavar="MODEL")
    parser.add_argument("--cheap-effort", default="high", metavar="EFFORT")
    parser.add_argument("--strong", default=STRONG, metavar="MODEL", help="empty for no cascade")
    parser.add_argument("--strong-effort", default="high", metavar="EFFORT")
    arguments = parser.parse_args()
    # The SDK would otherwise send traces to OpenAI, past the proxy.
    set_tracing_disabled(True)
    asyncio.run(review(arguments) if arguments.job == "review" else answer_cases())
