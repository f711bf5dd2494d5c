"""Times a guarded call from Python beside the same call from Rust.

    python3 bench/python_call.py [--profile dev] [--rounds N]

It builds both sides with cargo. A call is judged, logged, run, screened and charged; in Python that
is a function under `@guard.tool`. Each side has a scratch store. They take turns in short batches
on one core, so that both meet the same load. It fails if Python adds more than 20 µs.
"""

import argparse
import asyncio
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
POLICY = 'version = 1\nsession.observation_tokens = 1_000_000_000\ntools.search.effect = "read"'
RESULT = "The shop opens at 9 on weekdays, and at 10 on Saturdays."
BATCH = 50
LIMIT = 20.0


def build(profile: str) -> tuple[Path, Path]:
    """The extension module, and the program that makes the calls in Rust."""
    command = ["cargo", "build", "--workspace", "--lib", "--bench=rust_call", "--locked"]
    command += [f"--profile={profile}", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = {m["target"]["name"]: m for m in map(json.loads, lines.splitlines()) if "fresh" in m}
    return Path(built["parchin_native"]["filenames"][0]), Path(built["rust_call"]["executable"])


def measure(scratch: Path, program: Path, rounds: int) -> dict[str, list[float]]:
    """For each side, the median of each batch, in microseconds."""
    import parchin

    policy = scratch / "parchin.toml"
    policy.write_text(POLICY)
    guard = parchin.Guard(policy, home=scratch / "python", session="bench")
    other = parchin.Guard(policy, home=scratch / "async", session="bench")
    pages = itertools.count(1)

    @guard.tool
    def search(query: str, page: int) -> str:
        return RESULT

    @other.tool("search")
    async def search_async(query: str, page: int) -> str:
        return RESULT

    def python() -> list[int]:
        times = []
        for page in itertools.islice(pages, BATCH):
            start = time.perf_counter_ns()
            search("opening hours", page=page)
            times.append(time.perf_counter_ns() - start)
        return times

    async def python_async() -> list[int]:
        times = []
        for page in itertools.islice(pages, BATCH):
            start = time.perf_counter_ns()
            await search_async("opening hours", page=page)
            times.append(time.perf_counter_ns() - start)
        return times

    command, pipe = [str(program), str(policy), str(scratch / "rust"), RESULT], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as peer, asyncio.Runner() as loop:

        def rust() -> list[int]:
            assert peer.stdin and peer.stdout
            peer.stdin.write(b"%d\n" % BATCH)
            peer.stdin.flush()
            return list(json.loads(peer.stdout.readline()))

        def in_loop() -> list[int]:
            return loop.run(python_async())

        sides = {"Rust": rust, "Python": python, "Python, async": in_loop}
        medians: dict[str, list[float]] = {name: [] for name in sides}
        for order in itertools.islice(itertools.cycle(itertools.permutations(sides)), rounds + 6):
            for name in order:
                medians[name].append(statistics.median(sides[name]()) / 1e3)
    if guard.ledger().results != (rounds + 6) * BATCH:
        raise SystemExit("Some calls were not charged.")
    return {name: values[6:] for name, values in medians.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--rounds", type=int, default=300)
    options = parser.parse_args()
    library, program = build(options.profile)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ.pop("PARCHIN_SESSION", None)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(ROOT / "python/parchin", Path(scratch, "parchin"))
        shutil.copy(library, Path(scratch, "parchin/_native.abi3.so"))
        sys.path.insert(0, scratch)
        medians = measure(Path(scratch), program, options.rounds)

    print(f"Python {sys.version.split()[0]}, {options.profile}; {options.rounds} rounds, in µs")
    print(f"{'':14}{'a call':>8}{'added':>8}  quartiles of the rounds")
    added = {}
    for name, values in medians.items():
        more = [ours - rust for ours, rust in zip(values, medians["Rust"], strict=True)]
        low, added[name], high = statistics.quantiles(more)
        beside = f"{added[name]:8.1f}  {low:.1f} to {high:.1f}" if name != "Rust" else ""
        print(f"{name:14}{statistics.median(values):8.1f}{beside}")
    if added["Python"] > LIMIT:
        raise SystemExit(f"Python adds more than {LIMIT:g} µs.")


if __name__ == "__main__":
    main()
