"""The rules floor: faults that a pattern finds for nothing. It reads a file on stdin.

Its labels are always kept, so a rule must raise no false alarm. It may miss a great deal.
"""

import json
import re
import sys

RULES = {
    "privileged": r"^\s*privileged: true",
    "host-access": r"^\s*(hostPath:|host(Network|PID|IPC): true)",
    "mutable-image": r"^[\s-]*image: \S+:latest\s*$",
    "broad-rbac": r"""^[\s-]*(verbs|resources): \[.*["']\*["']""",
    "hardcoded-secret": r"\w://\w+:[^\s@$]+@",
    "sql-injection": r"""\.query\(["'].*["'] \+ req\.(query|params|body)""",
    "command-injection": r"\bexec(Sync)?\(`.*\$\{req\.(query|params|body)",
    "xss": r"\.send\(`<.*\$\{req\.(query|params|body)",
}


def floor(text: str) -> set[str]:
    return {label for label, rule in RULES.items() if re.search(rule, text, re.MULTILINE)}


if __name__ == "__main__":
    print(json.dumps(sorted(floor(sys.stdin.buffer.read().decode()))))
