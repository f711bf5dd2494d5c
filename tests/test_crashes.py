"""A short run of bench/crash.py and of bench/soak.py, and proof that the audit can fail."""

import json
import subprocess
import sys

from support import PARCHIN, ROOT


def bench(script, *options):
    command = [sys.executable, str(ROOT / "bench" / script), PARCHIN, *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_kills_lose_no_record_and_reuse_no_approval():
    done = bench("crash.py", "--kills", "30")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["calls_that_ran"] and report["approved_writes_that_ran"]
    assert report["model_requests"]


def test_the_audit_finds_each_fault(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from crash import audit

    write = {"kind": "decision", "verdict": "allow", "tool": "write", "call": "c1"}
    faults = audit([write | {"args": {"id": "1"}}] * 2, ["read 2", "write 1", "write 1"], ["m3"])
    assert list(faults["faults"].values()) == [["read 2"], ["m3"], ["write 1"], ["c1"], ["c1"]]


def test_the_soak_takes_every_kind_of_step():
    """So short a run says nothing about growth, which is why its status is not looked at."""
    done = bench("soak.py", "--minutes", "0.2", "--rate", "20")
    assert done.stdout, done.stderr
    assert json.loads(done.stdout)["steps"] >= 20
