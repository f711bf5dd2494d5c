import os
import subprocess

import pytest
from support import ROOT, Project

pytest_plugins = [
    "support.npm",
    "support.package",
    "support.proxy",
    "support.remote",
    "support.postgres",
    "support.console",
]


def pytest_addoption(parser):
    explanation = "the store of the tests that are not marked `both_stores`"
    parser.addoption("--store", choices=["sqlite", "postgres"], default="sqlite", help=explanation)


def pytest_configure(config):
    config.addinivalue_line("markers", "both_stores: runs on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "sqlite: looks at the store's file")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores") and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", ["sqlite", "postgres"])


@pytest.fixture(scope="session", autouse=True)
def built():
    """The binary is built from the sources, unless PARCHIN_BIN names one."""
    if "PARCHIN_BIN" not in os.environ:
        build = ["cargo", "test", "--workspace", "--test", "cli", "--no-run", "--quiet"]
        subprocess.run(build, cwd=ROOT, check=True)


@pytest.fixture
def store(request):
    needs_file = request.node.get_closest_marker("sqlite")
    return "sqlite" if needs_file else request.config.getoption("--store")


@pytest.fixture(scope="session")
def new_project(request):
    """Makes a project in a folder, on a store."""

    def make(folder, store):
        project = Project(folder.resolve())
        if store == "postgres":
            request.getfixturevalue("postgres").serve(project)
            project.state.mkdir()
            (project.state / "store.url").write_text(project.env["PARCHIN_STORE"])
        return project

    return make


@pytest.fixture
def project(new_project, tmp_path, store):
    project = new_project(tmp_path, store)
    yield project
    project.end_sessions()


@pytest.fixture
def anyio_backend():
    return "asyncio"
