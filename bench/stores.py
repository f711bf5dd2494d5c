"""A call and its result with the store in PostgreSQL, on a Unix socket, beside SQLite."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from figure import Figure
from scaling import Load, cost


def figures(parchin: str) -> Iterator[Figure]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.chown(folder, "nobody")

        def run(program: str, *args: str) -> None:
            command = [str(programs / program), "-D", "data", *args]
            subprocess.run(command, user="nobody", cwd=folder, check=True, capture_output=True)

        run("initdb", "--no-sync", "--username=parchin", "--encoding=UTF8", "--no-locale")
        run("pg_ctl", "-l", "log", "-o", f"-h '' -k {folder}", "-w", "start")
        try:
            remote, _ = cost(
                parchin, Load(store=f"postgres:///postgres?user=parchin&host={folder}")
            )
        finally:
            run("pg_ctl", "-m", "immediate", "-w", "stop")
    yield Figure("A call on PostgreSQL", "SQLite", "ms", remote, cost(parchin, Load())[0])
