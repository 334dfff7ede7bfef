"""Small disks that can be filled. They exist only in this process's own mount namespace, so they end with it."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

_CLONE_NEWNS = 0x20000
_ROOMY = "size=50%"


def can_mount() -> bool:
    """Enters the namespace. Call it before any thread starts."""
    if os.geteuid() or not shutil.which("mount") or ctypes.CDLL(None).unshare(_CLONE_NEWNS):
        return False
    return subprocess.run(["mount", "--make-rprivate", "/"], capture_output=True).returncode == 0


class Disk:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"{_ROOMY},mode=700", "tmpfs", path], check=True)

    def fill(self) -> bool:
        """Shrinks it to what it holds. That fails if it grows in the meantime."""
        return any(
            self._resize(f"size={shutil.disk_usage(self._path).used + spare}") for spare in (0, 0, 1 << 16, 1 << 20)
        )

    def free(self) -> None:
        if not self._resize(_ROOMY):
            raise OSError(f"Cannot make {self._path} larger again.")

    def _resize(self, size: str) -> bool:
        return subprocess.run(["mount", "-o", f"remount,{size}", self._path], capture_output=True).returncode == 0

    def remove(self, *, keep: bool) -> None:
        """With `keep`, its files move to the folder that it covered."""
        aside = self._path.with_name(f"{self._path.name}-kept")
        if keep:
            shutil.copytree(self._path, aside)
        subprocess.run(["umount", "--lazy", self._path], check=True)
        if keep:
            aside.replace(self._path)
