"""What a call and its result cost through `parchin check`, when one thing is ten times as large."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from figure import Figure
from mcp_overhead import Json, blob, peak_rss_mib

POLICY = (Path(__file__).resolve().parent / "open.toml").read_text()
CALLS = 200


@dataclass
class Load:
    result_bytes: int = 200
    earlier_calls: int = 0
    #: Calls that other sessions have made.
    other_calls: int = 0
    rules: int = 0
    store: str = ""


def policy(rules: int) -> str:
    tool = '[tools."t{n}"]\neffect = "read"\nargs.query.max_length = 100\n'
    pattern = "[[deny]]\nname = 'd{n}'\npattern = 'drop\\s+table{n}'\n"
    return POLICY + "".join((tool + pattern).format(n=n) for n in range(rules // 2))


def cost(parchin: str, load: Load) -> tuple[float, float]:
    """The median milliseconds, and the process's peak MiB."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "parchin.toml").write_text(policy(load.rules))
        command, pipe = [parchin, "check", "--policy", "parchin.toml"], subprocess.PIPE
        env = os.environ | {"PARCHIN_HOME": str(folder / "state"), "PARCHIN_STORE": load.store}
        check = subprocess.Popen(command, cwd=folder, env=env, stdin=pipe, stdout=pipe)
        stack.enter_context(check)

        def send(op: Json) -> tuple[Json, float]:
            assert check.stdin and check.stdout
            line, start = json.dumps(op).encode() + b"\n", time.perf_counter()
            check.stdin.write(line)
            check.stdin.flush()
            reply, took = check.stdout.readline(), time.perf_counter() - start
            return json.loads(reply), took

        def run(session: str, number: int, size: int) -> float:
            op = {"session": session, "op": "call", "tool": "t0", "args": {"query": f"q{number}"}}
            decision, deciding = send(op)
            op = {"session": session, "op": "result", "call": decision["call"]}
            result, settling = send(op | {"content": f"{number} {blob(size)}"})
            if decision["verdict"] != "allow" or result["truncated"]:
                raise RuntimeError(f"wrong answer: {decision}")
            return (deciding + settling) * 1e3

        for number in range(load.other_calls):
            run(f"other-{number // 50}", number, 200)
        for number in range(load.earlier_calls):
            run("timed", number, 200)
        times = [run("timed", -number, load.result_bytes) for number in range(CALLS)]
        return statistics.median(times), peak_rss_mib(check.pid)


def figures(parchin: str) -> Iterator[Figure]:
    for name, usual, tenfold, most in [
        ("a result of 640 KB", Load(result_bytes=64_000), Load(result_bytes=640_000), 12),
        ("5,000 earlier calls", Load(earlier_calls=500), Load(earlier_calls=5_000), 1.5),
        ("1,000 rules", Load(rules=100), Load(rules=1_000), 10),
        ("100,000 records in the store", Load(other_calls=5_000), Load(other_calls=50_000), 1.5),
    ]:
        small, large = cost(parchin, usual), cost(parchin, tenfold)
        yield Figure(f"A call with {name}", "a tenth of it", "ms", large[0], small[0], most=most)
        yield Figure("Its peak memory", "a tenth of it", "MiB", large[1], small[1], most=most)
