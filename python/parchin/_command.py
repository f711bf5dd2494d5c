"""Where the `parchin` command is. The wheel installs the real binary, which starts no Python."""

import shutil
from pathlib import Path

from .errors import UsageError


def command() -> Path:
    """The `parchin` binary that came with this package, whether or not it is on the PATH."""
    from importlib import metadata

    for distribution in metadata.distributions(name="parchin"):
        for file in distribution.files or ():
            path = Path(str(file.locate()))
            if file.name in ("parchin", "parchin.exe") and path.is_file():
                return path.resolve()
    if found := shutil.which("parchin"):
        return Path(found)
    raise UsageError("the `parchin` command is missing; install the package again with pip")
