"""Kills parchin at random moments under load, then holds its log against two witnesses.

    python3 bench/crash.py [PARCHIN] [--kills N] [--seed N]

`parchin serve` and `parchin mcp` take turns on one store. Clients read, make model requests, and
race each other to run writes, each of which is approved once and then sent again. The tool server
and the provider note what reached them. The exit status is 1 if the log does not verify, if it
lacks anything that reached a witness, or if a write ran more often than it was approved.
"""

import argparse
import contextlib
import itertools
import json
import random
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import GONE, ROOT, Http, Json, Project, Stdio, pending

#: A hold of a process that has gone is charged after five seconds.
LEASE_SECONDS = 6


class Load:
    """The clients, which carry on where they were after each kill."""

    def __init__(self) -> None:
        self.numbers, self.lock, self.answered = itertools.count(), threading.Lock(), 0
        self.write_number = 0
        #: For each write, the one call of it that may be approved.
        self.first_ask: dict[int, str] = {}

    def read(self, door: Stdio | Http) -> None:
        number = next(self.numbers)
        door.call(f"r{number // 50}", "read", {"id": str(number)})
        self.answered += 1

    def write(self, door: Stdio | Http) -> None:
        number = self.write_number
        if call := pending(door.call(f"w{number // 10}", "write", {"id": str(number)})):
            if self.first_ask.setdefault(number, call) == call:
                door.answer(call, "approve")
            else:
                with self.lock:
                    self.write_number = max(self.write_number, number + 1)

    def ask(self, door: Stdio | Http) -> None:
        number = next(self.numbers)
        if isinstance(door, Http):
            door.ask(f"m{number}", {"stream": number % 2 == 0})

    def until_killed(self, door: Stdio | Http, chance: random.Random) -> None:
        def repeat(step: Callable[[Stdio | Http], None]) -> None:
            with contextlib.suppress(*GONE):
                while door.process.poll() is None:
                    step(door)
                    time.sleep(0.005)

        with door.process, ThreadPoolExecutor(4) as pool:
            before = self.answered
            clients = [pool.submit(repeat, s) for s in (self.read, self.ask, *[self.write] * 2)]
            # One kill in ten falls while it starts, and is recovering from the last.
            under_load = chance.random() >= 0.1
            while under_load and self.answered == before and not clients[0].done():
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.15 if under_load else 0.05))
            status = door.process.poll()
            door.process.kill()
            door.reader.join()
            for client in clients:
                client.result()
        if status is not None:
            raise SystemExit(f"parchin ended by itself, with status {status}")


def audit(records: list[Json], ran: list[str], asked: list[str]) -> Json:
    """Compares the log with what reached the tool server and the provider."""
    allowed = [r for r in records if r["kind"] == "decision" and r["verdict"] == "allow"]
    logged = Counter(f"{r['tool']} {r['args']['id']}" for r in allowed)
    approved = {r["call"] for r in records if r["kind"] == "approval" and r["answer"] == "approved"}
    used = Counter(r["call"] for r in allowed if r["tool"] == "write")
    writes = Counter(line for line in ran if line.startswith("write"))
    charged = {r["session"] for r in records if r["kind"] == "model" and r["verdict"] == "allow"}
    ended = {r["call"] for r in records if r["kind"] == "result" and r["outcome"] == "succeeded"}
    sent = [r for r in allowed if not r["args"]["id"].startswith("proposed")]
    return {
        "records": len(records),
        "calls_that_ran": len(ran),
        "calls_cut_off": sum(r["call"] not in ended for r in sent),
        "approved_writes_that_ran": len(writes),
        "model_requests": len(asked),
        "faults": {
            "calls_missing_from_the_log": sorted(Counter(ran) - logged),
            "model_requests_missing_from_the_log": sorted(set(asked) - charged),
            "writes_that_ran_twice": sorted(line for line, times in writes.items() if times > 1),
            "approvals_used_twice": sorted(call for call, times in used.items() if times > 1),
            "writes_with_no_approval": sorted(set(used) - approved),
        },
    }


def run(project: Project, kills: int, seed: int) -> Json:
    chance, load, head = random.Random(seed), Load(), None

    def verify(head: str | None) -> str:
        found = project.json("log", "verify", *(["--head", head] if head else []))
        if not found["ok"]:
            raise SystemExit(f"the log does not verify: {found['problem']}")
        return str(found["head"])

    for kill in range(1, kills + 1):
        load.until_killed(Http(project) if kill % 2 else Stdio(project), chance)
        # Otherwise the next victim is the first to open the store.
        if kill % 25 == 0:
            head = verify(head)
            print(f"{kill} of {kills} kills", file=sys.stderr)
    time.sleep(LEASE_SECONDS)
    project.json("cost")
    verify(head)
    ran = (project.folder / "ran.txt").read_text().splitlines()
    report = audit(project.json("log", "--all"), ran, project.provider.users)
    with contextlib.closing(sqlite3.connect(project.state / "parchin.db")) as store:
        damage = [row for (row,) in store.execute("PRAGMA integrity_check") if row != "ok"]
    report["faults"]["damage_to_the_store"] = damage
    return {"kills": kills, "seed": seed} | report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parchin", nargs="?", type=Path, default=ROOT / "target/release/parchin")
    parser.add_argument("--kills", type=int, default=1_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = run(Project(options.parchin, Path(folder)), options.kills, options.seed)
    print(json.dumps(report, indent=2))
    sys.exit(any(report["faults"].values()))


if __name__ == "__main__":
    main()
