"""A real sshd on loopback, with scratch keys and no file of the user's or the system's, and scp to it."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import _nats
import _rig

PROGRAM = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")

_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
AuthenticationMethods publickey
PermitUserRC no
DisableForwarding yes
Subsystem sftp internal-sftp
ForceCommand internal-sftp
"""
# Run by root, sshd needs an account and a folder of its own. It gets both in mounts that no other process sees.
_PRIVATE_MOUNTS = 'mount --bind "$0" /etc/passwd && mount -t tmpfs tmpfs /run && mkdir /run/sshd && exec "$@"'


class Sshd:
    def __init__(self, folder: Path, user: str) -> None:
        self.folder, self.user = folder, user
        (self.port,) = _nats.free_ports(1)

    def copy(self, source: Path, port: int | None = None) -> float:
        """The seconds that scp takes for a file or folder, perhaps through a proxy at `port`."""
        target = self.folder / "copy"
        options = {
            "IdentityFile": self.folder / "user",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "GlobalKnownHostsFile": "none",
            "HostKeyAlias": "bench",
            "Port": port or self.port,
        }
        flags = ["-B", "-q", "-r", "-F", "none", *(f"-o{name}={value}" for name, value in options.items())]
        started = time.monotonic()
        subprocess.run(["scp", *flags, source, f"{self.user}@127.0.0.1:{target}"], check=True)
        seconds = time.monotonic() - started
        shutil.rmtree(target) if target.is_dir() else target.unlink()
        return seconds

    def is_listening(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


@contextlib.contextmanager
def sshd() -> Iterator[Sshd]:
    if not (PROGRAM and shutil.which("scp")):
        raise SystemExit("This needs OpenSSH 9's sshd and scp on PATH.")
    is_root = os.geteuid() == 0
    with tempfile.TemporaryDirectory(prefix="agent-comm-bench-") as name:
        server = Sshd(folder := Path(name), "bench" if is_root else getpass.getuser())
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(f"bench {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(_CONFIG.format(port=server.port, folder=folder))
        command = [PROGRAM, "-D", "-f", folder / "config", "-E", folder / "log"]
        if is_root:
            (folder / "passwd").write_text(f"bench:*:0:0::{folder}:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n")
            command = ["unshare", "--mount", "sh", "-c", _PRIVATE_MOUNTS, folder / "passwd", *command]
        with subprocess.Popen(command) as process:
            try:
                _rig.wait(lambda: server.is_listening() or process.poll() is not None)
                if process.poll() is not None:
                    raise SystemExit(f"sshd did not start: {(folder / 'log').read_text()}")
                yield server
            finally:
                process.terminate()
