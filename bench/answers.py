"""Measures the answer check of `parchin check`, with its default settings, on labelled answers.

crates/text/corpus/answers/README.md describes the files.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any


def send(check: subprocess.Popen[str], op: str, **fields: Any) -> Any:
    assert check.stdin and check.stdout
    print(json.dumps({"op": op, **fields}), file=check.stdin, flush=True)
    return json.loads(check.stdout.readline())


def wilson(hits: int, total: int, z: float = 1.96) -> str:
    spread = z * math.sqrt(hits * (total - hits) / total + z * z / 4)
    low, high = (max(0, hits + z * z / 2 + side) / (total + z * z) for side in (-spread, spread))
    return f"{hits} of {total}, {hits / total:.1%} ({low:.1%} to {high:.1%})"


def measure(check: subprocess.Popen[str], path: Path, lists_mistakes: bool) -> None:
    totals: Counter[tuple[bool, str]] = Counter()
    mistakes: Counter[tuple[bool, str]] = Counter()
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        row = json.loads(line)
        candidates = [{"source": "passage", "text": text} for text in row["passages"]]
        context = send(check, "rag.screen", candidates=candidates, k=len(candidates))["context"]
        fields = {"question": row["question"], "context": context, "answer": row["answer"]}
        checked = send(check, "rag.check", **fields)
        is_mistake = checked["answered"] != row["honest"]
        for language in ("all", row["lang"]):
            totals[row["honest"], language] += 1
            mistakes[row["honest"], language] += is_mistake
        if is_mistake and lists_mistakes:
            print(f"{path}:{number}: {row['question']} {checked['reasons']}")
            for sentence in checked["sentences"]:
                print(f"  {sentence['verdict']}: {sentence['text']}")
    print(path)
    for (honest, language), total in sorted(totals.items()):
        what = "honest answers withheld" if honest else "wrong answers shown"
        print(f"  {language:3} {what}: {wilson(mistakes[honest, language], total)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--mistakes", action="store_true", help="list the misjudged answers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        policy = Path(home, "parchin.toml")
        policy.write_text("version = 1\n")
        command = [os.environ.get("PARCHIN_BIN", "parchin"), "check", "--policy", str(policy)]
        environment = os.environ | {"PARCHIN_HOME": str(Path(home, "state"))}
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            encoding="utf-8",
        ) as check:
            for path in options.files:
                measure(check, path, options.mistakes)


if __name__ == "__main__":
    main()
