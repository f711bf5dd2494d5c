import os
import subprocess

import pytest
from support import ROOT, Project

pytest_plugins = ["support.proxy", "support.remote"]


@pytest.fixture(scope="session", autouse=True)
def built():
    """The binary is built from the sources, unless PARCHIN_BIN names one."""
    if "PARCHIN_BIN" not in os.environ:
        build = ["cargo", "test", "--workspace", "--test", "cli", "--no-run", "--quiet"]
        subprocess.run(build, cwd=ROOT, check=True)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


@pytest.fixture
def anyio_backend():
    return "asyncio"
