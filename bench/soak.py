"""Keeps parchin under a steady load, and watches its memory, file handles and threads. Linux only.

    python3 bench/soak.py [PARCHIN] [--minutes M] [--rate N]

`parchin mcp` and `parchin serve` share a store. Each step is one of: a small read, a result that is
redacted and cut, a denied call, an approved write, and a model request that is plain, streamed or
hung up on. Sessions and connections come and go. The exit status is 1 if a step goes wrong, or if a
figure's median over the last quarter of the run is above that of the second by more than its slack.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rig import ROOT, Http, Json, Project, Stdio, pending

SLACK = {"memory_mb": 3.0, "handles": 2.0, "threads": 2.0}
STEPS_IN_A_SESSION = 100
SAMPLES = 240


def expect(reply: str, words: str) -> None:
    if words not in reply:
        raise SystemExit(f"expected {words!r} in: {reply[:500]}")


def step(number: int, stdio: Stdio, http: Http) -> None:
    door = stdio if number % 2 else http
    session, args = f"s{number // STEPS_IN_A_SESSION}", {"id": str(number)}
    text = f"DB_PASSWORD=Xk{number}fjq8Lb\n" + "".join(f"row {number} {n}\n" for n in range(400))
    history = [{"type": "function_call_output", "call_id": f"c{number}", "output": text}]
    match number // 2 % 10:
        case 0:
            expect(door.call(session, "read", args | {"say": text}), "truncated")
        case 1:
            expect(door.call(session, "delete", args), "denied")
        case 2:
            door.answer(pending(door.call(session, "write", args)) or "none", "approve")
            expect(door.call(session, "write", args), "it ran")
        case 3:
            expect(http.ask(session, {"input": history}), "function_call")
        case 4 | 5:
            expect(http.ask(session, {"stream": True}), "response.completed")
        case 6 if door is http:
            http.ask(session, {"stream": True}, wait=False)
        case _:
            expect(door.call(session, "read", args), "it ran")


def sample(pid: int) -> dict[str, float]:
    """Memory is what is resident and belongs to no file, so that it leaves out the program."""
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return {
        "memory_mb": round(int(status["RssAnon"]) / 1024, 1),
        "handles": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"]),
    }


def quarters(samples: list[dict[str, float]], figure: str) -> list[float]:
    size = len(samples) // 4
    parts = (samples[n * size : (n + 1) * size] for n in range(4))
    return [round(statistics.median(it[figure] for it in part), 1) for part in parts]


def run(project: Project, seconds: float, rate: float) -> Json:
    stdio, http = Stdio(project), Http(project)
    processes = {"mcp": stdio.process, "serve": http.process}
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in processes}
    start, steps = time.monotonic(), 0
    try:
        while (elapsed := time.monotonic() - start) < seconds:
            step(steps, stdio, http)
            steps += 1
            if elapsed >= len(samples["mcp"]) * seconds / SAMPLES:
                for name, process in processes.items():
                    samples[name].append(sample(process.pid))
                if len(samples["mcp"]) % 24 == 0:
                    print(f"{elapsed:.0f} of {seconds:.0f} s", file=sys.stderr)
            time.sleep(max(0, start + steps / rate - time.monotonic()))
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    medians = {f"{name} {it}": quarters(samples[name], it) for name in processes for it in SLACK}
    grew = [name for name, it in medians.items() if it[3] > it[1] + SLACK[name.split()[1]]]
    log = project.json("log", "verify")
    faults = grew + ([] if log["ok"] else [log["problem"]])
    return {"steps": steps, "records": log["records"], "by_quarter": medians, "faults": faults}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parchin", nargs="?", type=Path, default=ROOT / "target/release/parchin")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=10, help="steps a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = run(Project(options.parchin, Path(folder)), options.minutes * 60, options.rate)
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["faults"]))


if __name__ == "__main__":
    main()
