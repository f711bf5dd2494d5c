"""The build backend: maturin's, after putting the real `parchin` binary among the wheel's scripts.

An entry point would start Python for every hook, and would not be the program that `demo` and the
sandbox start again. maturin packs either a binary or an extension, so this adds the binary.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import maturin

Settings = Mapping[str, Any] | None

DATA = Path("parchin._native.data")
"""maturin packs the folder beside pyproject.toml that is named after the module."""
SHARED_OPTIONS = ("--profile", "--target", "--target-dir", "--jobs")
SHARED_FLAGS = ("--offline", "--frozen")

build_sdist = maturin.build_sdist
prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = maturin.prepare_metadata_for_build_editable


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with _binary(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with _binary(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


@contextlib.contextmanager
def _binary(settings: Settings) -> Iterator[None]:
    if shutil.which("cargo") is None:
        raise SystemExit("Building parchin needs Rust 1.95 (https://rustup.rs) and a C compiler.")
    build = ["cargo", "build", "--locked", "--package=parchin-cli", "--package=parchin-py"]
    build += ["--bin=parchin", "--message-format=json-render-diagnostics"]
    done = subprocess.run([*build, *_cargo_options(settings)], stdout=subprocess.PIPE, check=True)
    messages = (json.loads(line) for line in done.stdout.splitlines())
    [binary] = (message["executable"] for message in messages if message.get("executable"))
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(binary, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)


def _cargo_options(settings: Settings) -> list[str]:
    """Those of maturin's options that the binary must be built with too."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    for option in SHARED_OPTIONS:
        parser.add_argument(option, dest=option)
    parser.set_defaults(**{"--profile": "release"})
    given = maturin.get_maturin_pep517_args(settings)
    values = vars(parser.parse_known_args(given)[0])
    flags = [flag for flag in SHARED_FLAGS if flag in given]
    return [f"{option}={value}" for option, value in values.items() if value] + flags
