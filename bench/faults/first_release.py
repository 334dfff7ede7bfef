"""The first release, from the git history. It runs on this code's dependencies."""

import io
import subprocess
import tarfile
from pathlib import Path

COMMIT = "a9ecf24"

_ROOT = Path(__file__).parents[2]
_INNER = ("crypto", "deploy", "node", "relay", "transports")


def lay_out(site: Path) -> str | None:
    """Makes a folder for PYTHONPATH, with the release as it installs. Returns why not, if it cannot."""
    command = ["git", "-C", _ROOT, "archive", COMMIT, "app", *_INNER]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return f"there is no git history with commit {COMMIT}"
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(site, filter="data")
    package = (site / "app").rename(site / "agent_comm")
    for name in _INNER:
        (site / name).rename(package / name)
    return None
