"""Disks that can be filled, and that forget what was not synced when their power is cut: ext4 on a loop device.

Nothing of one outlives the run, however that ends. Its image has no name, its loop device is freed with its mount, and
the mount is in a namespace that only the run's processes are in.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from _rig import wait

_CLONE_NEWNS = 0x20000
_EXT4_IOC_SHUTDOWN = 0x8004587D
_NOLOGFLUSH = struct.pack("I", 2)
# The image is sparse, and `discard` keeps it as small as its files.
_IMAGE_BYTES = 64 * 2**30
_FORMAT = "-q", "-m0", "-N500000", "-Jsize=64", "-Elazy_itable_init=1,lazy_journal_init=1"
# As little as ext4 can promise: no timer commits the journal, and neither a commit nor a rename writes a file's data.
# A cut spares all that has reached the device, so with `nobarrier` a sync need not wait for the machine's own disk.
_OPTIONS = "loop,commit=3600,data=writeback,noauto_da_alloc,nobarrier,discard,noinit_itable"


def why_unavailable(folder: Path) -> str | None:
    """Enters the namespace, and tries a disk in that folder. Call it before any thread starts."""
    if os.geteuid() or ctypes.CDLL(None).unshare(_CLONE_NEWNS):
        return "they need root"
    try:
        _run("mount", "--make-rprivate", "/")
        with tempfile.TemporaryDirectory(dir=folder) as trial:
            Disk(Path(trial)).close(keep=False)
    except OSError as error:
        return str(error)
    return None


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {' '.join(done.stderr.split())}")


class Disk:
    def __init__(self, path: Path) -> None:
        """Mounts a new, empty disk on a folder."""
        self.path = path
        self._filler = path / "filler"
        self._is_full = False
        self._image = tempfile.TemporaryFile(dir=path)  # noqa: SIM115
        self._image.truncate(_IMAGE_BYTES)
        self._image_path = f"/proc/{os.getpid()}/fd/{self._image.fileno()}"
        _run("mkfs.ext4", *_FORMAT, self._image_path)
        self._mount()

    def _mount(self) -> None:
        _run("mount", "--no-canonicalize", "-t", "ext4", "-o", _OPTIONS, self._image_path, self.path)

    def fill(self) -> None:
        """A file takes all the free blocks. They are only reserved, so the image does not grow."""
        self._is_full = True
        with self._filler.open("ab") as filler, contextlib.suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, _IMAGE_BYTES)

    def free(self) -> None:
        self._is_full = False
        self._filler.unlink(missing_ok=True)

    def cut_power(self) -> None:
        """Drops all that has not reached the device, and mounts what is left. No process may have a file open."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._check_own(descriptor)
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, _NOLOGFLUSH)
        finally:
            os.close(descriptor)
        # The system may take a moment to close the files of a killed process.
        wait(lambda: subprocess.run(["umount", self.path], capture_output=True).returncode == 0)
        self._mount()
        self.fill() if self._is_full else self.free()

    def _check_own(self, descriptor: int) -> None:
        """Raises unless a descriptor is on this disk. The call that follows would stop any other ext4 just as well."""
        device = os.fstat(descriptor).st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        if not backing.exists() or backing.read_text().rstrip("\n") != os.readlink(self._image_path):
            raise OSError(f"{self.path} is not on its own loop device, so its power is not cut.")

    def close(self, *, keep: bool) -> None:
        """With `keep`, its files move to the folder that it covered."""
        aside = self.path.with_name(f"{self.path.name}-kept")
        if keep:
            self.free()
            # A doorbell is a named pipe or a socket, which cannot be copied.
            shutil.copytree(self.path, aside, ignore=_special_files)
        _run("umount", "--lazy", self.path)
        self._image.close()
        if keep:
            aside.replace(self.path)


def _special_files(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not ((path := Path(folder, name)).is_file() or path.is_dir())]
