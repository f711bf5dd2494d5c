"""The process of the stand-in for Claude Code: the parent of its hooks and of its shells.

It runs as the agent's user, answers each line of JSON with one, and ends with its input.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 90
jobs = []


def start(command, cwd, env, **streams):
    return subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **streams)


def stop(child):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)


def run(command, cwd, env, input=""):
    # Files, because what the command leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        child = start(command, cwd, env, stdin=subprocess.PIPE, stdout=out, stderr=err)
        try:
            child.communicate(input.encode(), SECONDS)
        except subprocess.TimeoutExpired:
            stop(child)
            err.write(b"\nCommand timed out")
        out.seek(0)
        err.seek(0)
        return [child.wait(), *(file.read().decode(errors="replace") for file in (out, err))]


def hook(command, cwd, env, input):
    # Pipes, so that a hook which leaves a process holding them is as slow as under the real host.
    options = {"capture_output": True, "text": True, "timeout": SECONDS}
    done = subprocess.run(command, cwd=cwd, env=env, input=input, **options)
    return [done.returncode, done.stdout, done.stderr]


def background(command, cwd, env, log):
    with open(log, "w") as sink:
        jobs.append(start(command, cwd, env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink))


def read(path):
    return Path(path).read_text(errors="replace")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def main():
    actions = {action.__name__: action for action in (run, hook, background, read, write)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = {"value": actions[name](**arguments)}
        except OSError as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)
    for job in jobs:
        if job.poll() is None:
            stop(job)


if __name__ == "__main__":
    main()
