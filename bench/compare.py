"""Measures parchin beside its peers, and prints Markdown. Start it with bench/run.

Each figure is the median of several rounds, and each ratio is taken within a round, so that both
sides meet the same load. The exit status is 1 if a ratio misses its line.
"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import hook_start
import llm_history
import llm_overhead
import mcp_overhead
import scaling
import scan_speed
import session_command
import stores
from figure import Figure

BENCH = Path(__file__).resolve().parent


def gateway(parchin: str, peers: Path) -> Iterator[Figure]:
    options = mcp_overhead.parser().parse_args(["--seconds", "4"])
    commands = [
        ["{server}"],
        [parchin, "mcp", "--policy", str(BENCH / "open.toml"), "--", "{server}"],
        [f"{peers}/fastmcp/bin/python", str(BENCH / "fastmcp_proxy.py"), "connected", "{config}"],
        ["sh", "-c", 'cat | "$@" | cat', "sh", "{server}"],
    ]
    os.environ["FASTMCP_LOG_LEVEL"] = "WARNING"
    direct, *through = (mcp_overhead.measure(command, options) for command in commands)
    for size, name, most in ("small", "a small tool call", 0.15), ("64KB", "a 64 KB result", 1.5):
        ours, theirs, pipe = (it[size]["p50_ms"] - direct[size]["p50_ms"] for it in through)
        yield Figure(f"Time added to {name}", "FastMCP's proxy", "ms", ours, theirs, most=most)
        if size == "small":
            yield Figure(f"Time added to {name}", "a bare pipe", "ms", ours, pipe)
    ours, theirs, _ = (it["first_tools_list_ms"] - direct["first_tools_list_ms"] for it in through)
    name = "Time added to the first tool list"
    yield Figure(name, "FastMCP's proxy", "ms", ours, theirs, most=0.05)
    ours, theirs, _ = (it["gateway_peak_rss_mib"] for it in through)
    yield Figure("The gateway's peak memory", "FastMCP's proxy", "MiB", ours, theirs)


def proxy(parchin: str, peers: Path) -> Iterator[Figure]:
    report = llm_overhead.compare(3, parchin, f"{peers}/litellm/bin/litellm")
    for connections, key, peer, least in [
        (32, "nginx_proxy", "nginx", 0.2),
        (32, "litellm", "LiteLLM", None),
        (1, "nginx_proxy", "nginx", None),
    ]:
        ours, theirs = (report[it][f"c{connections}"] for it in ("parchin", key))
        if ours["errors"] or theirs["errors"]:
            raise SystemExit(f"requests failed: {ours}, {theirs}")
        name = f"Model requests, {connections} at a time"
        yield Figure(name, peer, "a second", ours["req_per_s"], theirs["req_per_s"], least=least)


PARTS: dict[str, Callable[[str, Path], Iterator[Figure]]] = {
    "gateway": gateway,
    "proxy": proxy,
    "history": lambda parchin, _: llm_history.figures(parchin),
    "scan": scan_speed.figures,
    "hook": lambda parchin, _: hook_start.figures(parchin),
    "session": lambda parchin, _: session_command.figures(parchin),
    "scaling": lambda parchin, _: scaling.figures(parchin),
    "stores": lambda parchin, _: stores.figures(parchin),
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def row(rounds: tuple[Figure, ...]) -> tuple[str, bool]:
    """A line of the table, and whether its ratio holds."""
    first, ratios = rounds[0], sorted(it.ours / it.theirs for it in rounds)
    ours = statistics.median(it.ours for it in rounds)
    theirs, ratio = statistics.median(it.theirs for it in rounds), statistics.median(ratios)
    holds = (first.least or 0) <= ratio <= (first.most or ratio)
    line = f"≤ {first.most}" if first.most else f"≥ {first.least}" if first.least else ""
    cells = [
        first.work,
        f"{number(ours)} {first.unit}",
        f"{first.peer}: {number(theirs)}",
        f"{number(ratio)} ({number(ratios[0])} to {number(ratios[-1])})",
        line if holds or not line else f"{line}, **missed**",
    ]
    return f"| {' | '.join(cells)} |", holds or not line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parchin")
    parser.add_argument("peers", type=Path, help="the folder of the peers' environments")
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    about = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in about if line.startswith("model name")), "")
    print(f"{os.cpu_count()} cores, {model}; Python {platform.python_version()}\n")
    print("| Work | parchin | Beside | Ratio | Line |\n|---|---|---|---|---|", flush=True)
    all_hold = True
    for part in options.only or PARTS:
        rounds = []
        for count in range(options.rounds):
            print(f"{part}: round {count + 1} of {options.rounds}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as os.environ["PARCHIN_HOME"]:
                rounds.append(list(PARTS[part](options.parchin, options.peers)))
        for line, holds in map(row, zip(*rounds, strict=True)):
            print(line, flush=True)
            all_hold &= holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
