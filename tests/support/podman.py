"""A Podman of a project's own, with its store in a scratch folder and BusyBox as its one image."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

IMAGE = "localhost/parchin-test"
SETTINGS = """\
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
cgroups = "no-conmon"
[engine]
lock_type = "file"
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
"""
# The parent group is relative, so that containers stay under the limits that the tests run under.
CLIENT = """\
#!/bin/sh
[ "$1" = run ] && shift && set -- run --cgroups no-conmon --cgroup-parent {group} "$@"
CONTAINERS_CONF={folder}/containers.conf TMPDIR={folder} exec {podman} --storage-driver vfs \\
  --root {folder}/store --runroot {folder}/run --tmpdir {folder}/tmp \\
  --network-config-dir {folder}/net "$@"
"""


class Podman:
    """From the start of a `with` block, it is the `podman` on the project's PATH."""

    def __init__(self, project):
        self.project = project

    def __enter__(self):
        # Podman takes only a short path for its `--runroot`.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="parchin-test-"))
        (folder / "containers.conf").write_text(SETTINGS)
        programs = folder / "image/bin"
        programs.mkdir(parents=True)
        shutil.copy("/bin/busybox", programs)
        for applet in set(self.project.run("/bin/busybox", "--list").stdout.split()) - {"busybox"}:
            (programs / applet).symlink_to("busybox")
        client = folder / "podman"
        podman = shutil.which("podman")
        client.write_text(CLIENT.format(folder=folder, group=folder.name, podman=podman))
        client.chmod(0o755)
        self.project.env["PATH"] = f"{folder}{os.pathsep}{self.project.env['PATH']}"
        self.run("import", shutil.make_archive(folder / "image", "tar", folder / "image"), IMAGE)
        return self

    def __exit__(self, *_):
        self.project.end_sessions()
        self.run("rm", "--all", "--force", "--time", "0")
        groups = ["-depth", "-type", "d", "-path", f"*/{self.folder.name}*", "-delete"]
        subprocess.run(["find", "/sys/fs/cgroup", *groups], capture_output=True)
        shutil.rmtree(self.folder)

    def run(self, *args):
        return self.project.run(self.folder / "podman", *args).stdout

    def containers(self):
        return self.run("ps", "--all", "--quiet").split()
