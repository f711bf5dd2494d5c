"""`python -m parchin` runs the command, for an environment whose scripts are not on the PATH."""

import os
import signal
import subprocess
import sys

from ._command import command

if __name__ == "__main__":
    arguments = [str(command()), *sys.argv[1:]]
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(subprocess.call(arguments))
    os.execv(arguments[0], arguments)
