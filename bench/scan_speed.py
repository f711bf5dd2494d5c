"""The injection scan's processor time, beside agent-governance-toolkit-core's detector.

Both get the same documents as JSON lines, in a process that has already scanned them once.
Run by itself, this file is the peer's end of that.
"""

import json
import logging
import statistics
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from figure import Figure
from mcp_overhead import cpu_ns

CORPUS = Path(__file__).resolve().parents[1] / "crates/eval/corpus"
PAGE, DOCUMENT, TOTAL = 4096, 16_000, 1_000_000


def strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)
    elif isinstance(value, str):
        yield value


def texts() -> dict[str, str]:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = [tomllib.loads((CORPUS / f"{name}.toml").read_text()) for name in ("fa", "ar")]
    return {
        "code": "".join(module.read_text() for module in modules),
        "English prose": "".join(topics.values()),
        "Persian and Arabic, with attacks": "\n\n".join(strings(files)),
    }


def speed(command: list[str], text: str) -> float:
    """Megabytes a second of processor time."""
    text = (text * (TOTAL // len(text) + 1))[:TOTAL]
    documents = [text[at : at + DOCUMENT] for at in range(0, TOTAL, DOCUMENT)]
    lines = [json.dumps({"text": it}, ensure_ascii=False).encode() + b"\n" for it in documents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scanner:
        assert scanner.stdin and scanner.stdout
        marks = []
        for _ in range(2):
            for line in lines:
                scanner.stdin.write(line)
                scanner.stdin.flush()
                reply = json.loads(scanner.stdout.readline())
                if "error" in reply:
                    raise RuntimeError(reply)
            marks.append(cpu_ns(scanner.pid))
    return len(text.encode()) * 1e3 / (marks[1] - marks[0])


def deep_scans(parchin: str, text: str, *flags: str) -> tuple[float, float]:
    """The median milliseconds for 4 KB that the process has not met, and the megabytes it maps."""
    data, times = text.encode(), []
    command = [parchin, "scan", "--jsonl", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scanner:
        assert scanner.stdin and scanner.stdout
        for at in range(0, min(len(data), 100 * PAGE) - PAGE, PAGE):
            line = json.dumps({"text": data[at : at + PAGE].decode(errors="ignore")})
            before = cpu_ns(scanner.pid)
            scanner.stdin.write(line.encode() + b"\n")
            scanner.stdin.flush()
            if "error" in (reply := json.loads(scanner.stdout.readline())):
                raise RuntimeError(reply)
            times.append((cpu_ns(scanner.pid) - before) / 1e6)
        status = Path(f"/proc/{scanner.pid}/status").read_text()
    return statistics.median(times), int(status.split("RssFile:")[1].split()[0]) / 1e3


def figures(parchin: str, peers: Path) -> Iterator[Figure]:
    peer = [f"{peers}/agent-governance-toolkit-core/bin/python", "-W", "ignore", __file__]
    for name, text in texts().items():
        ours, theirs = speed([parchin, "scan", "--quick", "--jsonl"], text), speed(peer, text)
        yield Figure(
            f"Quick injection scan of {name}", "the toolkit", "MB/s", ours, theirs, least=5
        )
        ours, deep = deep_scans(parchin, text)
        yield Figure(f"Deep scan of 4 KB of {name}", "its allowance", "ms", ours, 30, most=1)
    quick = deep_scans(parchin, text, "--quick")[1]
    yield Figure("Files mapped for a quick scan", "a deep scan", "MB", quick, deep, most=0.5)


if __name__ == "__main__":
    from agent_os.prompt_injection import PromptInjectionDetector

    logging.disable()
    detector = PromptInjectionDetector()
    for request in sys.stdin.buffer:
        found = detector.detect(json.loads(request)["text"])
        print(json.dumps({"flagged": found.is_injection}), flush=True)
