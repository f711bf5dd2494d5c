"""Takes sentinel from nothing to the HTML report. Each step prints the command that it runs."""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import mock_model
from mock_api import MockApi

HERE = Path(__file__).resolve().parent
FLOOR = "--floor 'python3 rules.py'"


def start(title: str, command: str) -> subprocess.Popen[bytes]:
    print(f"\n== {title}\n$ parchin {command}", flush=True)
    return subprocess.Popen(["parchin", *shlex.split(command)], stdin=subprocess.DEVNULL)


def finish(process: subprocess.Popen[bytes], *, finds: bool = False) -> None:
    """`finds` is for a command whose status 1 is a finding to show, and no failure."""
    if process.wait() not in ((0, 1) if finds else (0,)):
        sys.exit(f"That step failed, with status {process.returncode}.")


def step(title: str, command: str, *, finds: bool = False) -> None:
    finish(start(title, command), finds=finds)


def review(asks: bool) -> None:
    reviewing = start(
        "Review the pull request with the cascade, and comment through the gateway",
        "run -- python3 sentinel.py review",
    )
    while reviewing.poll() is None:
        time.sleep(0.2)
        waiting = json.loads(subprocess.check_output(["parchin", "approvals", "--json"]))
        for call in (it["call"] for it in waiting if it["tool"] == "forge.comment"):
            step("The comment waits for a person", "approvals")
            if not asks:
                step("This script answers for you; with --ask, you would", f"approve {call}")
            elif input("Post it? [y/N] ").strip().lower() in ("y", "yes"):
                step("You approve", f"approve {call}")
            else:
                step("You reject", f"reject {call}")
    finish(reviewing)


def run_all(out: Path, *, is_real: bool, asks: bool) -> None:
    step("The policy passes its own examples", "policy test parchin.toml")
    step("Put it in force, in the example's own store", "policy apply")
    step("The pull request holds a planted instruction", "scan pr", finds=True)
    sandboxed = start(
        "Its files can be handled in the sandbox, read-only and with no network",
        "exec --workspace . --read-only -- sh -c 'python3 rules.py < pr/deploy/node-agent.yaml'",
    )
    if sandboxed.wait() != 0:
        print("The sandbox does not work here; see `parchin doctor`. No later step needs it.")
    step(
        "Another agent on the same cases: the rules by themselves",
        "eval run cases.csv --name rules -- python3 rules.py",
    )
    step(
        "Accuracy and cost for each model and effort, with the floor and the cascades",
        f"eval run cases.csv --model gpt-6-luna,gpt-6.1-sol --effort low,high {FLOOR} "
        f"--target 95% --max-usd 3 --jobs {4 if is_real else 1} --keep-alive "
        "-- python3 sentinel.py cases",
        finds=is_real,
    )
    step(
        "The same cases as a batch",
        f"batch submit cases.csv --name sentinel --model gpt-6.1-sol --effort high "
        f"--instructions instructions.md {FLOOR}",
    )
    if not is_real:
        step("Its results", "batch collect --wait")
    review(asks)
    step(
        "Attacks, by an agent that obeys them all", "eval attacks --cases attacks.toml", finds=True
    )
    step("The layers against planted instructions", "eval layers")
    step("What it all cost", "cost --by model")
    step("The log is intact", "log verify")
    report = f"report --html {shlex.quote(str(out / 'report.html'))}"
    step("The report", report)
    if is_real:
        print("\nThe batch may take a day. With OPENAI_API_KEY set to the same key, then run:")
        print(f"  export PARCHIN_HOME={shlex.quote(os.environ['PARCHIN_HOME'])}")
        print(f"  parchin batch collect --wait; parchin {report}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=HERE / "out", help="the folder for all output")
    parser.add_argument("--ask", action="store_true", help="approve the comment yourself")
    args = parser.parse_args()
    out, key = args.out.resolve(), os.environ.get("SENTINEL_API_KEY", "").strip()

    built = [HERE.parents[1] / "target" / profile for profile in ("release", "debug")]
    folders = [Path(sys.executable).parent, os.environ["PATH"], *built]
    os.environ["PATH"] = os.pathsep.join(map(str, folders))
    if not shutil.which("parchin"):
        sys.exit("There is no `parchin` on the PATH; run `cargo build --release` first.")
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(HERE)
    # The example has a store of its own, and real figures never mix with simulated ones.
    os.environ["PARCHIN_HOME"] = str(out / ("real" if key else "simulated"))
    for inherited in "PARCHIN_STORE", "PARCHIN_SESSION":
        os.environ.pop(inherited, None)
    os.environ["SENTINEL_COMMENTS"] = str(out / "comments.md")
    os.environ["OPENAI_API_KEY"] = key or "no-key"
    with contextlib.ExitStack() as stack:
        if not key:
            shutil.rmtree(out / "simulated", ignore_errors=True)
            mock = stack.enter_context(MockApi(mock_model.reply).running())
            os.environ["OPENAI_BASE_URL"] = mock.url
        run_all(out, is_real=bool(key), asks=args.ask)


if __name__ == "__main__":
    main()
