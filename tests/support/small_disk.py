"""A node whose home is on a small disk, which only its own processes see."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.nodes import Node, Ran

_MOUNT = 'mount -t tmpfs -o size=48m,mode=700 tmpfs "$0" && echo mounted && exec cat'


class SmallDiskNode(Node):
    """It has no `spool` or `client`: use its command line."""

    def create(self):
        if not shutil.which("unshare"):
            pytest.skip("mounting a small disk needs Linux")
        self.home.mkdir()
        command, pipe = ["unshare", "--mount", "sh", "-c", _MOUNT, self.home], subprocess.PIPE
        holder = self._open.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        if not holder.stdout.readline():
            self.close()
            pytest.skip("mounting a small disk needs root")
        self.command = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt", *self.command]
        self.root = f"/proc/{holder.pid}/root"
        self._filler = Path(f"{self.root}{self.home}/filler")
        self.json("init", "--name", self.name)

    def cli(self, *arguments, stdin=b""):
        done = subprocess.run([*self.command, *map(str, arguments)], input=stdin, capture_output=True, timeout=120)
        return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())

    def fill(self, leaving=0):
        with self._filler.open("ab", 0) as file:
            with contextlib.suppress(OSError):
                while file.write(bytes(1024 * 1024)):
                    pass
            file.truncate(os.fstat(file.fileno()).st_size - leaving)

    def free(self):
        self._filler.unlink()
