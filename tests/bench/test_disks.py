"""The fault run's disks forget what was not synced, and leave nothing behind. Each test has a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

import faults
from support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fault run needs Linux")

PRELUDE = """
import os, signal, sys
from pathlib import Path
from faults import disks

def write(path, *, sync):
    with open(path, "w") as file:
        print("text", file=file, flush=True)
        sync and os.fsync(file.fileno())

folder = Path(sys.argv[1])
if why := disks.why_unavailable(folder):
    sys.exit(f"Unavailable: {why}")
disk = disks.Disk(folder)
"""


def run(folder, code):
    command = [sys.executable, "-c", PRELUDE + code, folder]
    done = subprocess.run(command, cwd=Path(faults.__file__).parents[1], capture_output=True, text=True)
    if done.stderr.startswith("Unavailable"):
        pytest.skip(done.stderr)
    assert not done.stderr
    return done.stdout.strip()


def test_a_cut_loses_the_data_names_and_renames_that_were_not_synced(tmp_path):
    code = """
write(folder / "data lost", sync=False)
write(folder / "kept", sync=True)
write(folder / "name lost", sync=False)
os.rename(folder / "kept", folder / "renamed")
disk.cut_power()
print({path.name: "text" in path.read_text() for path in sorted(folder.iterdir()) if path.is_file()})
"""
    assert run(tmp_path, code) == str({"data lost": False, "kept": True})


def test_a_full_disk_stays_full_through_a_cut_until_it_is_freed(tmp_path):
    code = """
disk.fill()
disk.cut_power()
try:
    write(folder / "refused", sync=True)
except OSError as error:
    print(error.strerror)
disk.free()
write(folder / "taken", sync=True)
"""
    assert run(tmp_path, code) == "No space left on device"


def test_the_power_of_another_file_system_is_never_cut(tmp_path):
    code = """
(folder / "other").mkdir()
disk.path = disks.Disk(folder / "other").path
try:
    disk.cut_power()
except OSError as error:
    print(error)
write(disk.path / "still works", sync=True)
"""
    assert "not on its own loop device" in run(tmp_path, code)


def test_a_killed_run_leaves_no_mount_loop_device_or_image(tmp_path):
    def loop_devices():
        found = subprocess.run(["losetup", "--list", "--output=BACK-FILE"], capture_output=True, text=True, check=True)
        return found.stdout.count(str(tmp_path))

    code = "os.system('losetup --list --output=BACK-FILE'); os.kill(os.getpid(), signal.SIGKILL)"
    assert str(tmp_path) in run(tmp_path, code)
    wait_until(lambda: not loop_devices())
    assert not list(tmp_path.iterdir()) and str(tmp_path) not in Path("/proc/mounts").read_text()
