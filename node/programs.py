"""What starting another program takes on Windows."""

import errno
import os
import shutil
import subprocess
import sys

# The `creationflags` of every program that is started. A service has no console, so each would open a window for its
# own. Such a program is also out of reach of the terminal's Ctrl-C, as `start_new_session` makes it elsewhere.
if sys.platform == "win32":
    NO_WINDOW = subprocess.CREATE_NO_WINDOW
else:
    NO_WINDOW = 0


def on_path(name: str) -> str | None:
    """The program of this name on the PATH. Windows would first try the working folder, which may be anyone's."""
    if sys.platform != "win32":
        return shutil.which(name)
    folders = filter(os.path.isabs, (folder.strip('"') for folder in os.get_exec_path()))
    paths = (os.path.join(folder, name + suffix) for folder in folders for suffix in (".exe", ".cmd", ".bat"))
    return next(filter(os.path.isfile, paths), None)


def git() -> str:
    """Git's program. Raises FileNotFoundError, as starting a missing one does."""
    # cmd.exe would interpret the arguments of a batch file, among which are other people's names for branches.
    if (found := on_path("git")) is None or found.endswith((".cmd", ".bat")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), "git")
    return found
