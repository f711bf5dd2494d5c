"""The npm package, packed and installed outside the checkout."""

import shutil

import pytest

from support import PARCHIN, ROOT, Project

TSX = "node_modules/.bin/tsx"


@pytest.fixture(scope="session")
def node_modules(built, tmp_path_factory):
    """The two packed packages, and links to the pinned frameworks."""
    app = Project(tmp_path_factory.mktemp("npm"))
    # Compressing a whole debug build would take a minute, so the package gets a launcher for it.
    launcher = app.write("launcher", f'#!/bin/sh\nexec "{PARCHIN}" "$@"\n')
    packed = app.run(ROOT / "scripts/pack-npm", ".", launcher).stdout.split()
    app.write("package.json", "{}")
    app.run("npm", "install", "--offline", "--no-audit", *(f"./{name}" for name in packed))
    folder, pinned = app.path / "node_modules", ROOT / "target/typescript/node_modules"
    for each in [*pinned.glob("[!.]*"), *pinned.glob(".bin/*")]:
        link = folder / each.relative_to(pinned)
        # npm leaves an empty folder for the scope of an optional peer.
        if link.is_dir() and not any(link.iterdir()):
            link.rmdir()
        link.symlink_to(each)
    return folder


@pytest.fixture
def node_project(project, node_modules):
    """The project, with the TypeScript example and the programs of `typescript/test`."""
    installed = shutil.ignore_patterns("node_modules")
    for folder in "examples/typescript-agent", "typescript/test":
        shutil.copytree(ROOT / folder, project.path, dirs_exist_ok=True, ignore=installed)
    (project.path / "node_modules").symlink_to(node_modules)
    return project
