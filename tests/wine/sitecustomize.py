"""Loaded by every Python process in the rig, to fill a gap of wine's: psutil cannot ask it for a process's program."""

import importlib.abc
import sys


class _PsutilFinder(importlib.abc.MetaPathFinder):
    """Waits for the import, so that a test can still show which processes do without psutil."""

    def find_spec(self, name, path, target=None):
        if name == "psutil._pswindows":
            extension = importlib.import_module("psutil._psutil_windows")
            extension.proc_exe = lambda pid: "".join(extension.proc_cmdline(pid, use_peb=True)[:1])


sys.meta_path.insert(0, _PsutilFinder())
