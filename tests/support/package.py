"""The Python package, from its sources and the extension module of the workspace's own build."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PARCHIN, ROOT


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """A folder to import it from. With PARCHIN_BIN, the library beside that binary is used."""
    if "PARCHIN_BIN" not in os.environ:
        # Naming a test gives each dependency the features that `cargo test` has built it with.
        build = ["cargo", "build", "--workspace", "--lib", "--test", "cli", "--quiet"]
        subprocess.run(build, cwd=ROOT, check=True)
    library = Path(PARCHIN).with_name("libparchin_native.so")
    assert library.exists(), "run `cargo build --workspace` first"
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(ROOT / "python/parchin", folder / "parchin")
    (folder / "parchin/_native.abi3.so").symlink_to(library)
    return folder


@pytest.fixture
def parchin(package, project, monkeypatch):
    """The package, working in `project`. Programs that the project runs can import it too."""
    project.env["PYTHONPATH"] = str(package)
    project.env["PATH"] = f"{Path(PARCHIN).parent}:{project.env['PATH']}"
    for name in [name for name in os.environ if name.startswith(("PARCHIN_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    for name in ("PARCHIN_HOME", "PATH", "USER"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.chdir(project.path)
    monkeypatch.syspath_prepend(package)
    return importlib.import_module("parchin")


@pytest.fixture
def guard(parchin, project):
    """Makes a guard from a policy's text."""
    return lambda policy, **options: parchin.Guard(project.policy(policy)[1], **options)


def python(project, program, *args, **options):
    """Runs a program in a process of its own, and returns what it printed."""
    return project.run(sys.executable, "-c", program, *args, **options).stdout


def raised(kind, function, *args, **kwargs):
    """The exception of this kind that the call must raise."""
    with pytest.raises(kind) as caught:
        function(*args, **kwargs)
    return caught.value
