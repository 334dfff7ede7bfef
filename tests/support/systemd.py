"""A real `systemd --user` in namespaces and a cgroup of its own, with a scratch HOME and loopback alone."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from support import wait_until

SYSTEMD = "/lib/systemd/systemd"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# It stays outside to remove the cgroups, which it does even if the test is killed.
_OUTSIDE = """
cgroup=$1; shift
mkdir "$cgroup" || exit
(echo 0 > "$cgroup/cgroup.procs" && exec unshare --mount --pid --fork --mount-proc --cgroup --net "$@")
find "$cgroup" -depth -type d -exec rmdir {} +
"""
# Process 1. It ends when its input does, and the kernel then ends all the others.
_INSIDE = f"""
set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir -p -m 700 /run/systemd/system "$XDG_RUNTIME_DIR"
mount -t tmpfs tmpfs /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# Without the units that this machine starts for every user
[ ! -d /etc/systemd/user ] || mount -t tmpfs tmpfs /etc/systemd/user
{SYSTEMD} --user --log-target=console </dev/null >&2 &
echo ready
read -r _ || true
"""


class Unavailable(Exception):
    """This machine cannot run it."""


def _own_cgroup():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    own = [line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::")]
    if not (roots and own and os.access(roots[0] + own[0], os.W_OK)):
        raise Unavailable("there is no cgroup2 hierarchy to write to")
    return Path(roots[0] + own[0])


class UserManager(contextlib.AbstractContextManager):
    def __init__(self, user_folder, log):
        if sys.platform != "linux" or os.geteuid():
            raise Unavailable("its namespaces need root on Linux")
        if missing := [name for name in (SYSTEMD, "unshare", "nsenter", "ip") if not shutil.which(name, path=_PATH)]:
            raise Unavailable(f"{missing[0]} is not installed")
        self.cgroup = _own_cgroup() / f"agent-comm-test-{os.urandom(4).hex()}"
        self._environment = {"HOME": str(user_folder), "PATH": _PATH, "XDG_RUNTIME_DIR": "/run/user/0"}
        command = ["sh", "-c", _OUTSIDE, "sh", self.cgroup, "sh", "-c", _INSIDE]
        with log.open("wb") as errors:
            # In a session of its own, Ctrl-C does not end the shell that cleans up.
            self._holder = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=self._environment,
                start_new_session=True,
            )
        if not self._holder.stdout.readline():
            self._holder.communicate()
            raise Unavailable(log.read_text().strip())
        (unshare,) = psutil.Process(self._holder.pid).children()
        (self._first,) = unshare.children()

    def __exit__(self, *_):
        self._holder.communicate(timeout=60)

    def await_start(self):
        wait_until(lambda: self.run("systemctl", "--user", "is-active", "default.target").returncode == 0, 60)

    def processes(self):
        return self._first.children(recursive=True)

    def run(self, *command):
        inside = ["nsenter", f"--target={self._first.pid}", "--mount", "--pid", "--net", "--cgroup"]
        return subprocess.run(
            [*inside, *map(str, command)], env=self._environment, input="", capture_output=True, text=True, timeout=150
        )

    def show(self, unit, name):
        return self.run("systemctl", "--user", "show", "--value", f"--property={name}", unit).stdout.strip()
